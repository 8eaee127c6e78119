r"""Ordinary kriging of many targets, each from its own few samples. Each lane of a vector holds one target.

The miss is :math:`e = b^T y`, with variance :math:`v = -b^T \Gamma b`. If a holds the samples' dual weights,
then :math:`de = a^T d\Gamma\, b` and :math:`dv = -b^T d\Gamma\, b`.

Here a target's m points are in the order: its samples but the nearest, the target, the nearest. Differences
from that last one do not see the unknown constant. Pairs i > j are listed row by row.
"""

import numpy as np

from ..._util import FloatArray, IntArray, inlined, kernel, leaf
from ..._util.lanes import LANES, Vector, get, load, on_stack, put, spread, where_less
from ..._util.linalg import JITTER, from_strip, to_strip
from ._variogram import look_up


@kernel
def krige(
    Z: FloatArray,
    y: FloatArray,
    variances: FloatArray,
    counts: IntArray,
    tables: FloatArray,
    noise: float,
    axes: int,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the last four fields of `Misses`, for the variogram `tables[0]`; the others are derivatives."""
    (T, m, D), P = Z.shape, len(tables)
    weights, v = np.empty((T, m)), np.empty((T, 1))
    by_tables, by_metric = np.zeros((T, 2 * P)), np.zeros((T, 2 * axes * axes))
    found = weights, v, by_tables, by_metric
    _groups(Z.reshape(T, m * D), y, variances, counts.astype(np.float64), tables, noise, axes, *found)
    return weights, v.reshape(T), by_tables.reshape(T, 2, P), by_metric.reshape(T, 2, axes, axes)


@leaf
def _groups(
    Z: FloatArray,
    Y: FloatArray,
    variances: FloatArray,
    counts: FloatArray,
    tables: FloatArray,
    noise: float,
    axes: int,
    weights: FloatArray,
    v: FloatArray,
    by_tables: FloatArray,
    by_metric: FloatArray,
) -> None:
    m, D, P = Y.shape[1], Z.shape[1] // Y.shape[1], len(tables)
    strip, z = on_stack(max(m * D, 2 * axes * axes, 2 * P) + LANES), on_stack(m * D)
    y, noises, live, a, b = on_stack(m), on_stack(m), on_stack(m), on_stack(m), on_stack(m)
    squares, G, of_miss, of_variance = (
        on_stack(m * m // 2), on_stack(m * m // 2), on_stack(m * m // 2), on_stack(m * m // 2)
    )  # fmt: skip
    for t in range(0, len(Y), LANES):
        _take(z, Z, t, D, strip)
        _take(y, Y, t, 1, strip)
        _take(noises, variances, t, 1, strip)
        top, pairs = spread(1e-300), 0
        for i in range(m):
            put(live, i, where_less((i + 2) % m - 0.5, load(counts, t), 1.0))
            put(noises, i, noise * get(noises, i))
            for j in range(i):
                square = spread(0.0)
                for axis in range(D):
                    step = get(z, i * D + axis) - get(z, j * D + axis)
                    square += step * step
                put(squares, pairs, square)
                put(G, pairs, look_up(tables[0], square) + (get(noises, i) + get(noises, j)) / 2)
                top, pairs = max(top, get(G, pairs) * get(live, i) * get(live, j)), pairs + 1
        variance = _solve(G, y, live, 15 * JITTER * top, a, b)
        put(strip, 0, variance)
        from_strip(strip, v, t)
        for i in range(m):
            put(strip, (i + 2) % m, get(b, i))
        from_strip(strip, weights, t)
        if P == 1:
            continue
        de, dv, pairs, inverse = spread(0.0), spread(0.0), 0, 1 / variance
        for i in range(m):
            de -= get(a, i) * get(b, i) * get(noises, i)
            dv += get(b, i) * get(b, i) * get(noises, i) * inverse
            for j in range(i):
                put(of_miss, pairs, get(a, i) * get(b, j) + get(a, j) * get(b, i))
                put(of_variance, pairs, -2 * get(b, i) * inverse * get(b, j))
                pairs += 1
        for p in range(P):
            for pair in range(pairs * (p > 0)):
                change = look_up(tables[p], get(squares, pair))
                put(G, pair, change)
                de, dv = de + get(of_miss, pair) * change, dv + get(of_variance, pair) * change
            put(strip, p, de)
            put(strip, P + p, dv)
            de = dv = spread(0.0)
        from_strip(strip, by_tables, t)
        for pair in range(pairs * (axes > 0)):  # the last table was of the slope
            put(G, pair, get(G, pair) / (get(squares, pair) + 1e-300))
        for entry in range(axes * axes):
            (p, q), de, dv, pair = divmod(entry, axes), spread(0.0), spread(0.0), 0
            for i in range(m * (q <= p)):
                for j in range(i):
                    step = (get(z, i * D + p) - get(z, j * D + p)) * (get(z, i * D + q) - get(z, j * D + q))
                    step *= get(G, pair)
                    de, dv, pair = (
                        de + get(of_miss, pair) * step,
                        dv + get(of_variance, pair) * step,
                        pair + 1,
                    )
            put(strip, entry, de)
            put(strip, axes * axes + entry, dv)
        from_strip(strip, by_metric, t)


@inlined
def _take(out: FloatArray, rows: FloatArray, t: int, width: int, strip: FloatArray) -> None:
    """Read the targets from `t` on, with `width` numbers for each point, and put their points in order."""
    to_strip(strip, rows, t)
    for i in range(len(out)):
        put(out, i - 2 * width if i >= 2 * width else i - 2 * width + len(out), get(strip, i))


@leaf
def _solve(
    G: FloatArray, y: FloatArray, live: FloatArray, jitter: Vector, a: FloatArray, b: FloatArray
) -> Vector:
    """Set a and b, and return v. The covariance is L D L'; the target, and then y, are further rows of L."""
    m = len(y)
    L, inverses, row = on_stack(m * m // 2), on_stack(m), on_stack(m)
    pin, variance = (m - 1) * (m - 2) // 2, jitter
    for i in range(m):
        first = i * (i - 1) // 2
        pivot = 2 * get(G, pin + min(i, m - 2))
        for j in range(min(i, m - 2)):
            x = get(y, j) - get(y, i) if i == m - 1 else get(G, pin + i) + get(G, pin + j) - get(G, first + j)
            for p in range(j):
                x -= get(row, p) * get(L, j * (j - 1) // 2 + p)
            put(row, j, x)
            put(L, first + j, x * get(inverses, j))
            pivot -= x * get(L, first + j)
        # A sample that is padding, or that rounding leaves nothing to add, is left out.
        put(inverses, i, where_less(0.0, (pivot + jitter) * get(live, i), 1 / (pivot + jitter)))
        if i == m - 2:
            variance += max(pivot, 0.0)
    for j in range(m - 2):
        put(a, j, get(L, pin + j))
        put(b, j, 0 - get(L, (m - 2) * (m - 3) // 2 + j))
    rest_of_a, rest_of_b = spread(0.0), spread(-1.0)
    for j in range(m - 3, -1, -1):
        rest_of_a, rest_of_b = rest_of_a - get(a, j), rest_of_b - get(b, j)
        for p in range(j):
            put(a, p, get(a, p) - get(L, j * (j - 1) // 2 + p) * get(a, j))
            put(b, p, get(b, p) - get(L, j * (j - 1) // 2 + p) * get(b, j))
    put(a, m - 2, 0.0)
    put(b, m - 2, 1.0)
    put(a, m - 1, rest_of_a)
    put(b, m - 1, rest_of_b)
    return variance
