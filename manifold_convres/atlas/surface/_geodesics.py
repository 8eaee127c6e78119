"""Shortest paths, by marching a front over links between nodes.

Dijkstra's paths zigzag from node to node. Here a front arrives between two linked nodes, from the point that
their two distances imply, which is exact in a plane.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._util import BoolArray, FloatArray, IntArray, kernel, on_threads, split, thread_count

_WIDEST = np.cos(np.radians(70))  # nodes farther apart than this, seen from a point, may lie on two fronts

Rows = tuple[IntArray, IntArray, FloatArray]  # of a sparse matrix of lengths


class Located(NamedTuple):
    """`n` points, their tangent planes, and the cells that hold them."""

    points: FloatArray  # (n, D)
    frames: FloatArray  # (n, d, D); with d = 0, links are straight
    cells: IntArray

    @classmethod
    def flat(cls, points: FloatArray, cells: IntArray) -> Located:
        return cls(np.ascontiguousarray(points), np.empty((len(points), 0, points.shape[1])), cells)


class Links(NamedTuple):
    """The graph over `N` nodes, and how other points join it."""

    nodes: Located
    graph: Rows
    seen: sparse.csr_array  # (cells, N): the nodes to which a point of a cell is linked
    near: sparse.csr_array  # (cells, cells): those whose points are linked to each other

    @classmethod
    def between(
        cls, nodes: Located, linked: sparse.csr_array, seen: sparse.csr_array, near: sparse.csr_array
    ) -> Links:
        return cls(nodes, _rows(linked.sorted_indices(), nodes, nodes), seen, near)

    def distances(self, A: Located, B: Located, n_jobs: int | None) -> FloatArray:
        """Return the distances, (len(A), len(B)). It marches once from each point of the smaller set."""
        if len(A.cells) > len(B.cells):
            return self.distances(B, A, n_jobs).T
        targets, m = _rows(self.seen[B.cells], B, self.nodes), len(B.cells)
        in_cells = sparse.csr_array((np.ones(m, bool), (B.cells, np.arange(m))), (self.near.shape[0], m))
        result = np.empty((len(A.cells), m))

        def march(part: slice) -> None:
            own = Located(A.points[part], A.frames[part], A.cells[part])
            _march(self.graph, _rows(self.seen[own.cells], own, self.nodes), targets, result[part])
            direct = self.near[own.cells] @ in_cells
            result[part][direct.tocoo().coords] = _rows(direct, own, B)[2]

        parts = split(len(A.cells), min(16, -(-len(A.cells) // thread_count(n_jobs))))
        on_threads(march, [(part,) for part in parts], n_jobs)
        return result


def _rows(linked: sparse.csr_array, A: Located, B: Located) -> Rows:
    starts, ends = linked.indptr.astype(np.int64), linked.indices.astype(np.int32)
    return starts, ends, _arcs(starts, ends, A.points, A.frames, B.points, B.frames)


@kernel
def _arcs(
    starts: IntArray, ends: IntArray, A: FloatArray, at_A: FloatArray, B: FloatArray, at_B: FloatArray
) -> FloatArray:
    """Return the lengths of circular arcs that leave the tangent planes as their chords do."""
    arcs = np.empty(len(ends))
    for i in range(len(A)):
        for link in range(starts[i], starts[i + 1]):
            j, square, along = ends[link], 0.0, 0.0
            for axis in range(A.shape[1]):
                square += (A[i, axis] - B[j, axis]) ** 2
            for t in range(at_A.shape[1]):
                here = there = 0.0
                for axis in range(A.shape[1]):
                    here += at_A[i, t, axis] * (A[i, axis] - B[j, axis])
                    there += at_B[j, t, axis] * (A[i, axis] - B[j, axis])
                along += (here * here + there * there) / 2
            s = (1 - along / (square + 1e-300)) * (at_A.shape[1] > 0)  # the squared sine of that angle
            arcs[link] = np.sqrt(square) * (1 + s / 6 + 3 * s * s / 40 + 5 * s**3 / 112)
    return arcs


@kernel
def _march(graph: Rows, sources: Rows, targets: Rows, result: FloatArray) -> None:
    starts, ends, steps = graph
    for source in range(len(result)):
        distances, done = np.full(len(starts) - 1, np.inf), np.zeros(len(starts) - 1, np.bool_)
        front = [(np.float64(0), np.int64(0))][:0]
        for link in range(sources[0][source], sources[0][source + 1]):
            distances[sources[1][link]], done[sources[1][link]] = sources[2][link], True
            heapq.heappush(front, (sources[2][link], np.int64(sources[1][link])))
        left = np.zeros(len(done), np.bool_)
        while front:
            i = heapq.heappop(front)[1]
            if left[i]:
                continue
            if not done[i]:
                distances[i] = _arrival(graph, graph, i, distances, done)
            done[i] = left[i] = True
            for link in range(starts[i], starts[i + 1]):
                j = ends[link]
                if not done[j] and distances[i] + steps[link] < distances[j]:
                    distances[j] = distances[i] + steps[link]
                    heapq.heappush(front, (distances[j], np.int64(j)))
        for target in range(result.shape[1]):
            result[source, target] = _arrival(graph, targets, target, distances, done)


@kernel
def _arrival(graph: Rows, links: Rows, i: int, distances: FloatArray, done: BoolArray) -> float:
    """Return the distance of point `i`, from its best node a and the best b that brackets the path."""
    (starts, ends, steps), a, to_a, best = links, 0, 0.0, np.inf
    for link in range(starts[i], starts[i + 1]):
        if done[ends[link]] and distances[ends[link]] + steps[link] < best:
            a, to_a, best = ends[link], steps[link], distances[ends[link]] + steps[link]
    second, found = np.inf, best
    for link in range(starts[i], starts[i + 1]):
        b, to_b = ends[link], steps[link]
        if not (done[b] and b != a and distances[b] + to_b < second):
            continue
        low, high = graph[0][a], graph[0][a + 1] - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if graph[1][middle] < b else (low, middle)
        side = graph[2][low]
        if graph[1][low] != b or to_a**2 + to_b**2 - side**2 <= 2 * _WIDEST * to_a * to_b:
            continue
        # With a at the origin and b on the x axis, the point lies above that axis, and the source below.
        x, source_x = (
            (to_a**2 - to_b**2 + side**2) / (2 * side),
            (distances[a] ** 2 - distances[b] ** 2 + side**2) / (2 * side),
        )
        y, source_y = np.sqrt(to_a**2 - x**2), np.sqrt(distances[a] ** 2 - source_x**2)
        if 0 <= x + (source_x - x) * y / (y + source_y) <= side:
            second, found = distances[b] + to_b, np.hypot(x - source_x, y + source_y)
    return found
