"""A ball tree with one sample in each node, which sees the cloud at every scale."""

import heapq
from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, kernel


class SampleTree(NamedTuple):
    """Samples in preorder: sample i is near the middle of the cell of samples `i` to `stops[i]`.

    The rest of the cell is cut in two across its longest chord. The samples of large cells are thus spread
    evenly over the cloud, however unevenly it was sampled, and make nested sets.
    """

    X: FloatArray  # (n, D)
    order: IntArray  # (n,): the row that each sample came from
    stops: IntArray  # (n,)
    radii: FloatArray  # (n,): from each sample to the farthest of its cell
    scales: FloatArray  # (n,): that radius, or the distance to an ancestor if more. It falls with depth

    @classmethod
    def build(cls, X: FloatArray) -> "SampleTree":
        X = np.array(X, dtype=np.float64, order="C")
        return cls(X, *_build(X))


def evenly(items: np.ndarray, count: int, chances: FloatArray | None = None) -> np.ndarray:
    """Return up to `count` items at equal steps. In a tree's order, that is a stratified sample."""
    count = min(count, len(items))
    places = (np.arange(count) + 0.5) / max(count, 1)
    if chances is None or not count:
        return items[(places * len(items)).astype(int)]
    return items[np.unique(chances.cumsum().searchsorted(places * chances.sum()).clip(max=len(items) - 1))]


@kernel
def _square(X: FloatArray, i: int, Y: FloatArray, j: int) -> float:
    total = 0.0
    for axis in range(X.shape[1]):
        total += (X[i, axis] - Y[j, axis]) ** 2
    return total


@kernel
def _swap(X: FloatArray, order: IntArray, nearest: FloatArray, i: int, j: int) -> None:
    order[i], order[j], nearest[i], nearest[j] = order[j], order[i], nearest[j], nearest[i]
    for axis in range(X.shape[1]):
        X[i, axis], X[j, axis] = X[j, axis], X[i, axis]


@kernel
def _extreme(X: FloatArray, start: int, stop: int, Y: FloatArray, j: int, sign: float) -> int:
    """Return the row of a cell that is farthest from `Y[j]`, or with a negative `sign` the nearest."""
    best, most = start, -np.inf
    for i in range(start, stop):
        square = sign * _square(X, i, Y, j)
        if square > most:
            best, most = i, square
    return best


@kernel
def _build(X: FloatArray) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    n, D = X.shape
    order, stops, radii, scales = np.arange(n), np.empty(n, np.int64), np.empty(n), np.empty(n)
    nearest, ends, pending = np.full(n, np.inf), np.empty((3, D)), [(0, n, np.inf)]
    while pending:
        start, stop, above = pending.pop()
        for axis in range(D):
            total = 0.0
            for i in range(start, stop):
                total += X[i, axis]
            ends[2, axis] = total / (stop - start)
        _swap(X, order, nearest, start, _extreme(X, start, stop, ends, 2, -1.0))
        far, most = start, 0.0
        for i in range(start + 1, stop):
            square = _square(X, i, X, start)
            nearest[i] = min(nearest[i], square)
            if square > most:
                far, most = i, square
        stops[start], radii[start] = stop, np.sqrt(most)
        scales[start] = min(above, np.sqrt(max(most, nearest[start] if start else 0.0)))
        other, middle = _extreme(X, start + 1, stop, X, far, 1.0), start + 1
        for axis in range(D if middle < stop else 0):
            ends[0, axis], ends[1, axis] = X[far, axis], X[other, axis]
        for i in range(start + 1, stop):
            if _square(X, i, ends, 0) < _square(X, i, ends, 1):
                _swap(X, order, nearest, i, middle)
                middle += 1
        if middle == start + 1:  # rounding hides every difference
            middle = (start + 1 + stop) // 2
        for low, high in ((middle, stop), (start + 1, middle)):
            if low < high:
                pending.append((low, high, scales[start]))
    return order, stops, radii, scales


@kernel
def nearest(tree: SampleTree, points: FloatArray, k: int, above: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return distances and indices, (n, k), of the samples nearest to each point, in rising order.

    Only samples whose scale exceeds the point's entry of `above` count. If they are too few, -1 follows.
    """
    X, _, stops, radii, scales = tree
    distances, found = np.full((len(points), k), np.inf), np.full((len(points), k), -1)
    for row in range(len(points)):
        pending = [(0, np.sqrt(_square(X, 0, points, row)))]
        while pending:
            i, distance = pending.pop()
            if distance - radii[i] >= distances[row, -1] or scales[i] <= above[row]:
                continue
            if distance < distances[row, -1]:
                at = k - 1
                while at and distances[row, at - 1] > distance:
                    distances[row, at], found[row, at] = distances[row, at - 1], found[row, at - 1]
                    at -= 1
                distances[row, at], found[row, at] = distance, i
            child = i + 1
            while child < stops[i]:
                pending.append((child, np.sqrt(_square(X, child, points, row))))
                if child > i + 1 and pending[-1][1] > pending[-2][1]:
                    pending[-1], pending[-2] = pending[-2], pending[-1]
                child = stops[child]
    return distances, found


@kernel
def within(tree: SampleTree, points: FloatArray, row: int, radius: float, out: IntArray) -> int:
    """Write the samples within `radius` of `points[row]` to `out`, while they fit. Return their number."""
    X, _, stops, radii, _ = tree
    i = count = 0
    while i < len(X):
        distance = np.sqrt(_square(X, i, points, row))
        stop = stops[i] if distance + radii[i] <= radius else i + (distance <= radius)
        for j in range(min(stop - i, len(out) - count)):
            out[count + j] = i + j
        count += stop - i
        i = stops[i] if distance - radii[i] > radius else max(stop, i + 1)
    return count


@kernel
def graded(
    tree: SampleTree, points: FloatArray, radii: FloatArray, hollow: FloatArray, k: int, power: float
) -> IntArray:
    """Return `k` samples, (C, k), around each ball: dense close by, and ever sparser with the distance.

    Samples within `hollow` of the centre are left out. If the others are too few, -1 follows.
    """
    X, _, stops, cells, scales = tree
    found = np.full((len(points), k), -1)
    for row in range(len(points)):
        waiting, count = [(0.0, 0, np.sqrt(_square(X, 0, points, row)))], 0
        while waiting and count < k:
            _, i, distance = heapq.heappop(waiting)
            if distance > hollow[row]:
                found[row, count] = i
                count += 1
            child = i + 1
            while child < stops[i]:
                distance = np.sqrt(_square(X, child, points, row))
                if distance + cells[child] > hollow[row]:
                    remoteness = max(distance - 0.5 * cells[child], radii[row]) / radii[row]
                    heapq.heappush(waiting, (-scales[child] / remoteness**power, child, distance))
                child = stops[child]
    return found


@kernel
def members(tree: SampleTree, centers: FloatArray, radii: FloatArray) -> tuple[IntArray, IntArray]:
    """Return `(found, starts)`, where ball i holds the samples `found[starts[i]:starts[i + 1]]`."""
    found, starts = np.empty(64 * len(centers), np.int64), np.zeros(len(centers) + 1, np.int64)
    for i in range(len(centers)):
        starts[i + 1] = starts[i] + within(tree, centers, i, radii[i], found[starts[i] :])
        if starts[i + 1] > len(found):
            found = np.concatenate((found[: starts[i]], np.empty(starts[i + 1], np.int64)))
            within(tree, centers, i, radii[i], found[starts[i] :])
    return found[: starts[-1]], starts
