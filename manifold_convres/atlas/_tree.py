"""A ball tree with one sample in each node, which sees the cloud at every scale."""

from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, inlined, kernel, leaf
from .._util.lanes import LANES, load, spread, store, total

_DISTORTION = 1.25  # the most by which a cell may grow or shrink, against the whole cloud, and be kept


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
    def build(cls, X: FloatArray) -> SampleTree:
        X = np.array(X, dtype=np.float64, order="C")
        return cls(X, *_build(X))

    def moved(self, X: FloatArray) -> SampleTree:
        """Return the tree of the same rows in other coordinates. The cells stay if they keep their shape."""
        points, radii = X.take(self.order, axis=0), np.empty(len(X))
        if self.radii[0] and _measure(points, self.stops, self.radii, radii):
            return SampleTree(points, self.order, self.stops, radii, self.scales * (radii[0] / self.radii[0]))
        return SampleTree.build(X)

    def extent(self) -> FloatArray:
        """Return the least, the greatest and the mean of each coordinate, (3, D)."""
        _extent(self.X, found := np.empty((3, self.X.shape[1])))
        return found


def evenly(items: np.ndarray, count: int, chances: FloatArray | None = None) -> np.ndarray:
    """Return up to `count` items at equal steps. In a tree's order, that is a stratified sample."""
    count = min(count, len(items))
    places = (np.arange(count) + 0.5) / max(count, 1)
    if chances is None or not count:
        return items[(places * len(items)).astype(int)]
    return items[np.unique(chances.cumsum().searchsorted(places * chances.sum()).clip(max=len(items) - 1))]


@inlined
def squared_distance(X: FloatArray, i: int, Y: FloatArray, j: int) -> float:
    """Return the squared distance between row i of X and row j of Y."""
    D, x, y = X.shape[1], X[np.uint64(i)], Y[np.uint64(j)]
    if D > 3:
        sums = spread(0.0)
        for axis in range(0, D, LANES):
            step = load(x, axis) - load(y, axis)
            sums += step * step
        return total(sums)
    return (
        (x[0] - y[0]) ** 2 + ((x[1] - y[1]) ** 2 if D > 1 else 0.0) + ((x[2] - y[2]) ** 2 if D > 2 else 0.0)
    )


@kernel
def distances_to(X: FloatArray, rows: IntArray, centers: FloatArray) -> FloatArray:
    """Return the distances, (C, m), from each centre to its `rows` of X. That to row -1 is infinite."""
    found = np.full(rows.shape, np.inf)
    for i, j in np.ndindex(rows.shape):
        if rows[i, j] >= 0:
            found[i, j] = np.sqrt(squared_distance(X, rows[i, j], centers, i))
    return found


@leaf
def _extent(X: FloatArray, out: FloatArray) -> None:
    for axis in range(0, X.shape[1], LANES):
        low, high, sums = spread(np.inf), spread(-np.inf), spread(0.0)
        for i in range(len(X)):
            x = load(X[i], axis)
            low, high, sums = min(low, x), max(high, x), sums + x
        for row, found in enumerate((low, high, sums / len(X))):
            store(out[row], axis, found)


@leaf
def _measure(X: FloatArray, stops: IntArray, before: FloatArray, radii: FloatArray) -> bool:
    """Write the cells' radii, unless they are out of proportion to those `before`."""
    for start in range(len(X)):
        most = 0.0
        for i in range(start + 1, stops[start]):
            most = max(most, squared_distance(X, i, X, start))
        radii[start] = np.sqrt(most)
        expected = before[start] / before[0] * radii[0]
        if not expected / _DISTORTION <= radii[start] <= expected * _DISTORTION:
            return False
    return True


@inlined
def _swap(X: FloatArray, order: IntArray, nearest: FloatArray, one: int, other: int) -> None:
    i, j = np.uint64(one), np.uint64(other)
    order[i], order[j], nearest[i], nearest[j] = order[j], order[i], nearest[j], nearest[i]
    for axis in range(X.shape[1]):
        X[i, axis], X[j, axis] = X[j, axis], X[i, axis]


@inlined
def _extreme(X: FloatArray, start: int, stop: int, Y: FloatArray, j: int, sign: float) -> int:
    """Return the row of a cell that is farthest from `Y[j]`, or with a negative `sign` the nearest."""
    best, most = start, -np.inf
    for i in range(start, stop):
        square = sign * squared_distance(X, i, Y, j)
        if square > most:
            best, most = i, square
    return best


@kernel
def _build(X: FloatArray) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    n, D = X.shape
    order, stops, radii, scales = np.arange(n), np.empty(n, np.int64), np.empty(n), np.empty(n)
    stops[0], scales[0] = n, np.inf
    _divide(X, order, stops, radii, scales, np.full(n, np.inf), np.empty((3, D)))
    return order, stops, radii, scales


@leaf
def _divide(
    X: FloatArray,
    order: IntArray,
    stops: IntArray,
    radii: FloatArray,
    scales: FloatArray,
    nearest: FloatArray,
    ends: FloatArray,
) -> None:
    """Divide each cell in turn. It leaves its parts their `stops`, and its scale as a bound on theirs."""
    for start in range(len(X)):
        stop = stops[start]
        for axis in range(0, X.shape[1], LANES):
            sums = spread(0.0)
            for i in range(start, stop):
                sums += load(X[np.uint64(i)], axis)
            store(ends[2], axis, sums / (stop - start))
        _swap(X, order, nearest, start, _extreme(X, start, stop, ends, 2, -1.0))
        far, most = start, 0.0
        for i in range(start + 1, stop):
            square = squared_distance(X, i, X, start)
            nearest[np.uint64(i)] = min(nearest[np.uint64(i)], square)
            if square > most:
                far, most = i, square
        radii[start] = np.sqrt(most)
        scales[start] = min(scales[start], np.sqrt(max(most, nearest[start] if start else 0.0)))
        other, middle = _extreme(X, start + 1, stop, X, far, 1.0), start + 1
        for axis in range(X.shape[1] if middle < stop else 0):
            ends[0, axis], ends[1, axis] = X[far, axis], X[other, axis]
        for i in range(start + 1, stop):
            nearer = squared_distance(X, i, ends, 0) < squared_distance(X, i, ends, 1)
            _swap(X, order, nearest, i, middle)  # always, which spares an unpredictable branch
            middle += nearer
        if middle == start + 1:  # rounding hides every difference
            middle = (start + 1 + stop) // 2
        for low, high in ((middle, stop), (start + 1, middle)):
            if low < high:
                stops[low], scales[low] = high, scales[start]
