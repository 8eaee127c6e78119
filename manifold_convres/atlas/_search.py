"""Find the balls that hold a point, in any ambient dimension.

Hyperplanes cut space into cells, and each cell lists the balls that reach it. A query walks down to its
one cell and never backtracks. The cuts follow the centres, so their number grows with the intrinsic
dimension and not with the ambient one.
"""

from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, inlined, kernel, linalg
from ._queries import keep_found
from ._tree import squared_distance

_LEAF_CENTERS = 3
_MOST_COPIES = 48  # bounds the memory where balls are too wide for cuts to separate them


class BallIndex(NamedTuple):
    """A tree of hyperplanes over `C` balls."""

    centers: FloatArray  # (C, D)
    radii: FloatArray  # (C,)
    planes: FloatArray  # (cuts, D + 1): unit normal, then offset
    children: IntArray  # (cuts, 2): a cut, or ~cell
    starts: IntArray  # (cells + 1,) into `balls`
    balls: IntArray

    @classmethod
    def build(cls, centers: FloatArray, radii: FloatArray) -> BallIndex:
        centers, radii = np.array(centers, order="C"), np.array(radii)
        return cls(centers, radii, *(array.copy() for array in _cut(centers, radii)))

    def holding(self, X: FloatArray, rows: IntArray | None = None) -> tuple[IntArray, IntArray]:
        """Return `(rows, balls)`: every pair with `X[row]` strictly inside the ball, grouped by row."""
        return _holding(X, np.arange(len(X), dtype=np.int32) if rows is None else rows, *self)


@inlined
def _height(planes: FloatArray, cut: int, X: FloatArray, row: int) -> float:
    D, plane, x = X.shape[1], planes[np.uint32(cut)], X[np.uint32(row)]
    if D > 3:
        return linalg.dot(X, row, planes, cut) - plane[D]
    along = plane[0] * x[0] + (plane[1] * x[1] if D > 1 else 0.0) + (plane[2] * x[2] if D > 2 else 0.0)
    return along - plane[D]


@kernel
def _grown(array: IntArray, size: int) -> IntArray:
    larger = np.empty(2 * size, np.int32)
    for i in range(len(array)):
        larger[i] = array[i]
    return larger


@kernel
def _place_plane(planes: FloatArray, cut: int, centers: FloatArray, owned: IntArray) -> None:
    """Cut through the mean of the owned centres, across a long chord of them."""
    D, step = centers.shape[1], 1 + len(owned) // 16
    end = owned[0]
    for _ in range(2):
        start, longest = end, 0.0
        for ball in owned[::step]:
            length = squared_distance(centers, ball, centers, start)
            if length > longest:
                end, longest = ball, length
    for axis in range(D):
        planes[cut, axis] = (centers[end, axis] - centers[start, axis]) / np.sqrt(longest + 1e-300)
    planes[cut, D] = offset = 0.0
    for ball in owned[::step]:
        offset += _height(planes, cut, centers, ball)
    planes[cut, D] = offset / len(owned[::step])


@kernel
def _cut(centers: FloatArray, radii: FloatArray) -> tuple[FloatArray, IntArray, IntArray, IntArray]:
    C, D = centers.shape
    planes, children = np.empty((C + 1, D + 1)), np.empty((C + 1, 2), np.int32)
    starts, balls, stack = np.zeros(C + 2, np.int32), np.empty(C, np.int32), np.empty(C, np.int32)
    heights = np.empty(C)
    for ball in range(C):
        stack[ball] = ball
    # A pending cell is a run of the stack. It owns the first of its balls: those centred in it.
    pending = [(0, C, C, 0, 0)]
    cuts = cells = 0
    while pending:
        first, owned, size, parent, side = pending.pop()
        if owned > _LEAF_CENTERS and size < _MOST_COPIES * owned:
            _place_plane(planes, cuts, centers, stack[first : first + owned])
            below = 0
            for i in range(size):
                heights[i] = _height(planes, cuts, centers, stack[first + i])
                below += i < owned and heights[i] < 0
            if 0 < below < owned:
                top = first + size
                if top + 2 * size >= len(stack):
                    stack = _grown(stack, top + 2 * size)
                for half in range(2):
                    start, sign = top, 1.0 - 2 * half
                    for own in (True, False):
                        for i in range(size):
                            ball = stack[first + i]
                            centred = i < owned and (heights[i] >= 0) == half
                            stack[top] = ball
                            top += centred if own else not centred and sign * heights[i] < radii[ball]
                    pending.append((start, owned - below if half else below, top - start, cuts, half))
                children[parent, side] = cuts
                cuts += 1
                continue
        if starts[cells] + size > len(balls):
            balls = _grown(balls, starts[cells] + size)
        for i in range(size):
            balls[starts[cells] + i] = stack[first + i]
        children[parent, side] = ~cells
        starts[cells + 1] = starts[cells] + size
        cells += 1
    return planes[:cuts], children[:cuts], starts[: cells + 1], balls[: starts[cells]]


@kernel
def _grouped(cells: IntArray, n_cells: int) -> IntArray:
    """Order rows by cell, roughly, so that whatever uses the pairs finds its chart still in the cache."""
    width = 1 + n_cells // (len(cells) + 1)
    places, order = np.zeros(n_cells // width + 2, np.int32), np.empty(len(cells), np.int32)
    for cell in cells:
        places[cell // width + 1] += 1
    for group in range(1, len(places)):
        places[group] += places[group - 1]
    for row in range(len(cells)):
        group = cells[row] // width
        order[places[group]] = row
        places[group] += 1
    return order


@kernel
def _holding(
    X: FloatArray,
    wanted: IntArray,
    centers: FloatArray,
    radii: FloatArray,
    planes: FloatArray,
    children: IntArray,
    starts: IntArray,
    balls: IntArray,
) -> tuple[IntArray, IntArray]:
    n = len(wanted)
    cells, room = np.zeros(n, np.int32), 1
    # Many walks at a time: one alone would wait on memory at every cut.
    for first in range(0, n if len(planes) else 0, 32):
        walking = True
        while walking:
            walking = False
            for i in range(np.uint64(first), np.uint64(min(first + 32, n))):
                cut = np.uint32(max(cells[i], 0))
                child = children[cut, np.uint32(_height(planes, cut, X, wanted[i]) >= 0)]
                cells[i] = child if cells[i] >= 0 else cells[i]
                walking |= cells[i] >= 0
    for i in range(n):
        cells[i] = ~cells[i] if len(planes) else 0
        room += starts[cells[i] + 1] - starts[cells[i]]
    rows, found, count = np.empty(room, np.int32), np.empty(room, np.int32), 0
    for i in _grouped(cells, len(starts)):
        row, start, size = wanted[i], np.uint64(starts[cells[i]]), starts[cells[i] + 1] - starts[cells[i]]
        for at in range(np.uint64(size)):
            ball = np.uint32(balls[start + at])
            inside = squared_distance(X, row, centers, ball) < radii[ball] ** 2
            rows[np.uint64(count) + at], found[np.uint64(count) + at] = row, np.int64(ball) if inside else -1
        count = keep_found(found, count, count + size)
    return rows[:count], found[:count]
