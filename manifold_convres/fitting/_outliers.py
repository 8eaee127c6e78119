"""Tell codes for missing values, and lone bad readings, from real extremes.

A suspect is far from what the other samples make plausible. Before a fit, that is beyond a wide break in the
distribution of the targets, which a heavy tail does not have. After one, it is far out in their posterior.
It stays if a nearby suspect of similar excess supports it. Copies of one number do not support each other, as
that is how a code looks, unless they form a plateau of a number that is no usual code.
"""

from collections.abc import Callable

import numpy as np

from .._util import BoolArray, FloatArray, IntArray
from ..atlas import Neighbours

_FEWEST = 12  # samples, with fewer than which nothing is known to be typical
_FAR, _BREAK = 8.0, 4.0  # a suspect lies this many widths from the bulk, and this many times the last value
_IMPLAUSIBLE = 5.0  # standard deviations, which normal noise exceeds less than once in a million
_NARROW = 0.02  # of the range
_SIMILAR = 10.0  # readings support each other if their excesses are within this factor
_USUAL_CODES = [99, 99.9, 99.99, 999, 999.9, 9999, 9999.9, 99_999, 999_999, 32_767, 32_768, 65_535]
_RARE = 0.2  # if more of the samples than this are suspect, and no usual code, they are the signal
_NEIGHBOURS = 8


def find_outliers(points: Callable[[], FloatArray], Y: FloatArray, known: BoolArray) -> BoolArray:
    """Return which of the `known` cells of `Y`, (n, k), to discount. Only suspects need the `points`."""
    outliers = np.zeros(Y.shape, bool)
    for output, (column, cells) in enumerate(zip(Y.T, np.broadcast_to(known, Y.shape).T, strict=True)):
        if len(y := column[cells]) < _FEWEST or not np.ptp(y):
            continue
        excess = _excess(y)
        suspects = np.unique(np.r_[_beyond_break(excess), _beyond_break(-excess), _end_codes(y)])
        common = np.count_nonzero(~(codes := is_usual_code(y[suspects]))) > _RARE * len(y)
        if len(suspects := suspects[codes] if common else suspects):
            outliers[np.flatnonzero(cells)[_unsupported(points()[cells], y, excess, suspects)], output] = True
    return outliers


def find_lone_misses(X: FloatArray, Y: FloatArray, excess: FloatArray) -> BoolArray:
    """Return which cells of `Y`, (n, k), to discount, given their `excess` over the others' posterior."""
    outliers = np.zeros(Y.shape, bool)
    for output in np.flatnonzero((suspect := np.abs(excess) > _IMPLAUSIBLE).any(axis=0)):
        rows = _unsupported(X, Y[:, output], excess[:, output], np.flatnonzero(suspect[:, output]))
        # A number that is refuted in several places, and in a quarter of them all, is a code.
        value = np.unique(Y[:, output], return_inverse=True)[1]
        refuted, copies = (np.bincount(found, minlength=len(X)) for found in (value[rows], value))
        outliers[:, output] = (4 * refuted > copies + 8)[value]
        outliers[rows, output] = True
    return outliers


def is_usual_code(values: FloatArray) -> BoolArray:
    """Return whether each value is, up to its sign, one that files use for missing data."""
    return np.isin(np.abs(values).round(2), _USUAL_CODES) | (np.abs(values) >= 1e19)


def _excess(y: FloatArray) -> FloatArray:
    """Return distances from the bulk, in its widths: the shortest range with 2/3 of the distinct values."""
    values = np.unique(np.r_[y[:: 1 + len(y) // 5000], y.min(), y.max()])
    plain = values[~is_usual_code(values)]
    values = plain if 2 * len(plain) >= len(values) else values
    count = -(-2 * len(values) // 3) - 1
    first = (values[count:] - values[: len(values) - count]).argmin()
    low, high = values[first], values[first + count]
    return (y - (low + high) / 2) / max(high - low, 1e-150 * np.ptp(y))


def _beyond_break(excess: FloatArray) -> IntArray:
    tail = np.r_[_FAR / _BREAK, np.sort(excess[excess > _FAR / _BREAK])]
    breaks = tail[1:][tail[1:] > _BREAK * tail[:-1]]
    return np.flatnonzero(excess >= breaks.min(initial=np.inf))


def _end_codes(y: FloatArray) -> IntArray:
    """Return the copies of a usual code that ends the range. Repeated, it needs only a narrow break."""
    found = [np.zeros(0, np.int64)]
    for end, gap in ((y.min(), 0), (y.max(), -1)):
        if is_usual_code(end) and len(copies := np.flatnonzero(y == end)) > 2:
            steps = np.diff(np.unique(y))  # whole percentages may well end at 99, one step from the rest
            found += [copies] * bool(steps[gap] > max(_NARROW * np.ptp(y), 3 * np.median(steps)))
    return np.concatenate(found)


def _unsupported(X: FloatArray, y: FloatArray, excess: FloatArray, suspects: IntArray) -> IntArray:
    """Return the suspects to discount. All copies of a number share the verdict of their majority."""
    near = Neighbours(X).nearest(X[suspects], 1 + _NEIGHBOURS)[1]
    ratios, copies = excess[near] / excess[suspects, None], y[near] == y[suspects, None]
    similar = ~copies & (ratios > 1 / _SIMILAR) & (ratios < _SIMILAR) & (np.abs(excess[near]) > 2)
    plateau = (copies.mean(axis=1) > 0.5) & ~is_usual_code(y[suspects])
    value = np.unique(y[suspects], return_inverse=True)[1]
    return suspects[(np.bincount(value, similar.any(axis=1) | plateau) < np.bincount(value) / 2)[value]]
