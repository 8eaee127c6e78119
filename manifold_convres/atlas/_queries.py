"""Find samples in a tree: the nearest, those in a ball, or some at every distance."""

import numpy as np

from .._util import FloatArray, IntArray, inlined, kernel, leaf
from .._util.lanes import LANES, load, spread, store, where_less
from ._tree import SampleTree, squared_distance

_SCANNED = 96  # a cell with no more coordinates than this is quicker to read whole than to prune


@kernel
def nearest(tree: SampleTree, points: FloatArray, k: int, above: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return distances and indices, (n, k), of the samples nearest to each point, in rising order.

    Only samples whose scale exceeds the point's entry of `above` count. If they are too few, -1 follows.
    """
    distances, found = np.empty((len(points), k)), np.empty((len(points), k), np.int64)
    pending, kept = room_to_search(tree, k)
    for row in range(len(points)):
        distances[row, -1] = distances[row - 1, -1] if row else np.inf
        find_nearest(tree, points, row, above[row], distances[row], found[row], pending, kept)
    return distances, found


@kernel
def room_to_search(tree: SampleTree, k: int) -> tuple[FloatArray, FloatArray]:
    """Return the last two arguments of `find_nearest`."""
    return np.empty((len(tree.X) + 1, 2)), np.empty((6, 2 * k + _SCANNED + 1))


@leaf
def find_nearest(
    tree: SampleTree,
    points: FloatArray,
    row: int,
    above: float,
    distances: FloatArray,
    found: IntArray,
    pending: FloatArray,
    kept: FloatArray,
) -> None:
    """Write what `nearest` returns for one row. The last of the `distances` holds a guess at itself."""
    k = len(found)
    count = _candidates(tree, points, row, above, k, distances[-1] * (1.1 + 4 / k), pending, kept)
    if count < k:
        count = _candidates(tree, points, row, above, k, np.inf, pending, kept)
    _sort_first(kept, count, min(k, count))
    for j in range(k):
        distances[j], found[j] = (np.sqrt(kept[0, j]), int(kept[1, j])) if j < count else (np.inf, -1)


@leaf
def _candidates(
    tree: SampleTree,
    points: FloatArray,
    row: int,
    above: float,
    k: int,
    bound: float,
    pending: FloatArray,
    kept: FloatArray,
) -> int:
    """Count samples within `bound`, which tightens whenever twice `k` are `kept`, with their squares."""
    (X, _, stops, radii, scales), count, top = tree, 0, 1
    pending[0, 0], pending[0, 1] = 0, -np.inf  # a cell, and the distance to its middle
    while top:
        top -= 1
        i = int(pending[top, 0])
        if pending[top, 1] - radii[i] >= bound or scales[i] <= above:
            continue
        child = stops[i] if (stops[i] - i) * X.shape[1] <= _SCANNED else i + 1
        for j in range(np.uint64(child - i)):
            kept[2, j] = squared_distance(X, np.uint64(i) + j, points, row)
        for j in range(np.uint64(child - i)):
            square, passes = kept[2, j], scales[np.uint64(i) + j] > above
            kept[0, np.uint64(count)], kept[1, np.uint64(count)] = square, i + np.int64(j)
            count += (square < bound * bound) & passes
        if count >= 2 * k:
            _sort_first(kept, count, k)
            count, bound = k, np.sqrt(kept[0, k - 1])
        if child < stops[i]:
            other = stops[child] if stops[child] < stops[i] else child
            one, two = squared_distance(X, child, points, row), squared_distance(X, other, points, row)
            near = top + (other != child)
            pending[top, 0], pending[top, 1] = child if one > two else other, np.sqrt(max(one, two))
            pending[near, 0], pending[near, 1] = other if one > two else child, np.sqrt(min(one, two))
            top = near + 1
    return count


@leaf
def _sort_first(kept: FloatArray, count: int, k: int) -> None:
    """Bring the `k` least of `count` keys to the front, with their items. Counting ranks needs no branch."""
    keys, items, ranks, ties = kept[0], kept[1], kept[2], kept[3]
    keys[count] = np.inf
    for i in range(0, count, LANES):
        own, even, odd = load(keys, i), spread(0.0), spread(0.0)
        for j in range(np.uint64(count + 1) // np.uint64(2)):
            even += where_less(keys[j + j], own, 1.0)
            odd += where_less(keys[j + j + np.uint64(1)], own, 1.0)
        store(ranks, i, even + odd)
        store(ties, i, spread(0.0))
    for i in range(count):
        rank = np.uint64(int(ranks[i]))
        place, ties[rank] = np.uint64(int(ranks[i] + ties[rank])), ties[rank] + 1
        kept[4, place], kept[5, place] = keys[i], items[i]
    for i in range(k):
        keys[i], items[i] = kept[4, i], kept[5, i]


@inlined
def keep_found(found: IntArray, start: int, stop: int) -> int:
    """Close up the entries from `start` to `stop` that are not -1, and return where they end."""
    for at in range(np.uint64(start), np.uint64(stop)):
        found[np.uint64(start)] = item = found[at]
        start += item >= 0
    return start


@leaf
def within(tree: SampleTree, points: FloatArray, row: int, radius: float, out: IntArray) -> int:
    """Write the samples within `radius` of `points[row]` to `out`, which has room for all. Count them."""
    X, _, stops, radii, _ = tree
    i = count = 0
    while i < len(X):
        distance, stop = np.sqrt(squared_distance(X, i, points, row)), stops[i]
        if distance - radii[i] <= radius:
            whole = distance + radii[i] <= radius
            stop = stop if whole or (stop - i) * X.shape[1] <= _SCANNED else i + 1
            for j in range(i, stop):
                inside = whole or squared_distance(X, j, points, row) <= radius * abs(radius)
                out[np.uint64(count + j - i)] = j if inside else -1
            count = keep_found(out, count, count + stop - i)
        i = stop
    return count


@kernel
def members(tree: SampleTree, centers: FloatArray, radii: FloatArray) -> tuple[IntArray, IntArray]:
    """Return `(found, starts)`, where ball i holds the samples `found[starts[i]:starts[i + 1]]`."""
    found, starts = np.empty(len(tree.X) + 64 * len(centers), np.int64), np.zeros(len(centers) + 1, np.int64)
    for i in range(len(centers)):
        if starts[i] + len(tree.X) > len(found):
            found = np.concatenate((found[: starts[i]], np.empty(starts[i] + len(tree.X), np.int64)))
        starts[i + 1] = starts[i] + within(tree, centers, i, radii[i], found[starts[i] :])
    return found[: starts[-1]].copy(), starts


@kernel
def graded(
    tree: SampleTree, points: FloatArray, radii: FloatArray, hollow: FloatArray, k: int, power: float
) -> IntArray:
    """Return `k` samples, (C, k), around each ball: dense close by, and ever sparser with the distance.

    Their spacing grows with this `power` of it, a multiple of a half. Samples within `hollow` of the centre
    are left out. If the others are too few, -1 follows.
    """
    found, waiting = np.full((len(points), k), -1), np.empty((len(tree.X) + 1, 2))
    for row in range(len(points)):
        _grade(tree, points, row, radii[row], hollow[row], round(2 * power), found[row], waiting)
    return found


@leaf
def _grade(
    tree: SampleTree,
    points: FloatArray,
    row: int,
    radius: float,
    hollow: float,
    power: int,
    found: IntArray,
    waiting: FloatArray,
) -> None:
    """Open the cells that look largest first. Each is `waiting` with that size, in rising order."""
    (X, _, stops, cells, scales), count, top, inverse = tree, 0, 1, 1 / radius
    waiting[0, 1] = 0
    while top and count < len(found):
        top -= 1
        found[count] = i = int(waiting[top, 1])
        count += squared_distance(X, i, points, row) > hollow * abs(hollow)
        child = i + 1
        while child < stops[i]:
            distance = np.sqrt(squared_distance(X, child, points, row))
            if distance + cells[child] > hollow:
                remoteness, factor = max((distance - 0.5 * cells[child]) * inverse, 1.0), 1.0
                for _ in range(power):
                    factor *= remoteness
                size, at = scales[child] ** 2 / factor, top
                while at > 0 and waiting[at - 1, 0] >= size:
                    waiting[at, 0], waiting[at, 1], at = waiting[at - 1, 0], waiting[at - 1, 1], at - 1
                waiting[at, 0], waiting[at, 1], top = size, child, top + 1
            child = stops[child]
    if count < len(found):
        found[count] = -1
