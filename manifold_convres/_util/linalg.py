"""Dense algebra on the matrices of one chart, for kernels. At these sizes BLAS spends its time on packing.

A symmetric matrix or its Cholesky factor L lives in the upper triangle, and each right-hand side is a row.
All the work is done on strips: `LANES` columns of a matrix, copied side by side.
"""

from functools import partial

import numpy as np

from ._kernels import inlined, kernel, leaf
from ._types import FloatArray
from .lanes import LANES, WIDE, get, lane, load, on_stack, put, spread, store, total, transpose

#: Added to a matrix's diagonal, relative to it: a little more than the rounding of a factorisation.
JITTER = 2e-15
_ROWS = 8 if WIDE else 4  # of a product at a time, whose sums must fit in the registers
_DEPTH = 128  # rows of a strip in a product, so that the other factor's part stays in the cache
_strided = partial(leaf, strided=True)


@inlined
def dot(A: FloatArray, i: int, B: FloatArray, j: int) -> float:
    """Return the product of row i of A and row j of B."""
    sums = spread(0.0)
    for a in range(0, A.shape[1], LANES):
        sums += load(A[i], a) * load(B[j], a)
    return total(sums)


@inlined
def _product(tile: FloatArray, A: FloatArray, i: int, strip: FloatArray, depth: int) -> None:
    """Set `tile` to `A[i : i + LANES, :depth] @ strip[:depth]`. Rows that A lacks are arbitrary."""
    sums = on_stack(_ROWS)
    for first in range(0, min(LANES, len(A) - i), _ROWS):
        for r in range(_ROWS):
            put(sums, r, 0.0)
        for p in range(np.uint64(depth)):
            for r in range(_ROWS):
                put(sums, r, get(sums, r) + A[np.uint64(min(i + first + r, len(A) - 1)), p] * get(strip, p))
        for r in range(_ROWS):
            put(tile, first + r, get(sums, r))


@leaf
def to_strip(strip: FloatArray, A: FloatArray, i: int) -> None:
    """Copy `LANES` rows of A, from row i on, to the columns of a strip with `LANES` rows to spare."""
    tile = on_stack(LANES)
    for p in range(0, A.shape[1], LANES):
        for r in range(LANES):
            put(tile, r, load(A[min(i + r, len(A) - 1)], p))
        transpose(tile)
        for r in range(LANES):
            put(strip, p + r, get(tile, r))


@leaf
def from_strip(strip: FloatArray, A: FloatArray, i: int) -> None:
    """Undo `to_strip`."""
    tile = on_stack(LANES)
    for p in range(0, A.shape[1], LANES):
        for r in range(LANES):
            put(tile, r, get(strip, p + r))
        transpose(tile)
        for r in range(LANES):
            if i + r < len(A):
                store(A[i + r], p, get(tile, r))


@_strided
def multiply_into(out: FloatArray, A: FloatArray, B: FloatArray, transposed: bool, upper: bool) -> None:
    """Write what `multiply` returns, or only its `upper` triangle."""
    strip, tile = on_stack(_DEPTH), on_stack(LANES)
    for first in range(0, max(A.shape[1], 1), _DEPTH):
        part = A[:, first : first + _DEPTH]
        for j in range(0, out.shape[1], LANES):
            if transposed:
                to_strip(strip, B[:, first : first + _DEPTH], j)
            for p in range(0 if transposed else part.shape[1]):
                put(strip, p, load(B[first + p], j))
            for i in range(0, j + 1 if upper else len(A), LANES):
                _product(tile, part, i, strip, part.shape[1])
                for r in range(LANES):
                    if i + r < len(A):
                        store(out[i + r], j, get(tile, r) + load(out[i + r], j) if first else get(tile, r))


@kernel
def multiply(A: FloatArray, B: FloatArray, transposed: bool) -> FloatArray:
    """Return A B' if `transposed`, or else A B."""
    out = np.empty((len(A), len(B) if transposed else B.shape[1]))
    if len(A) < LANES // 2:
        _multiply_few(out, A, B, transposed)
    else:
        multiply_into(out, A, B, transposed, False)
    return out


@leaf
def _multiply_few(out: FloatArray, A: FloatArray, B: FloatArray, transposed: bool) -> None:
    """For a few rows of A, strips cost more to copy than to use."""
    for j in range(len(B) if transposed else 0):
        for i in range(len(A)):
            out[i, j] = dot(A, i, B, j)
    for i in range(0 if transposed else len(A)):
        for first in range(0, max(len(B), 1), 2 * LANES):
            for j in range(0, B.shape[1], LANES):
                sums = load(out[i], j) if first else spread(0.0)
                for p in range(np.uint64(first), np.uint64(min(first + 2 * LANES, len(B)))):
                    sums += A[i, p] * load(B[p], j)
                store(out[i], j, sums)


@kernel
def gram(B: FloatArray) -> FloatArray:
    """Return B B'."""
    out = np.zeros((len(B), len(B)))
    multiply_into(out, B, B, True, True)
    return out


@leaf
def mirror(A: FloatArray) -> None:
    """Copy the upper triangle to the lower."""
    strip = on_stack(len(A) + LANES)
    for j in range(0, len(A), LANES):
        for p in range(j):
            put(strip, p, load(A[p], j))
        from_strip(strip, A[:, :j], j)
        for i in range(j, min(j + LANES, len(A))):
            for p in range(j, i):
                A[i, p] = A[p, i]


@leaf
def _forward(L: FloatArray, strip: FloatArray) -> None:
    """Solve for the strip's columns with a lower triangle."""
    tile = on_stack(LANES)
    for i in range(0, len(L), LANES):
        _product(tile, L, i, strip, i)
        for r in range(min(LANES, len(L) - i)):
            x, row = get(strip, i + r) - get(tile, r), np.uint64(i + r)
            for s in range(r):
                x -= L[row, np.uint64(i + s)] * get(strip, i + s)
            put(strip, i + r, x * (1 / L[row, row]))


@_strided
def substitute(L: FloatArray, rows: FloatArray, transposed: bool) -> None:
    """Replace each row v by the solution of L x = v, or of L' x = v."""
    strip = on_stack(len(L) + LANES)
    for i in range(0, len(rows), LANES):
        to_strip(strip, rows, i)
        if transposed:
            _forward(L[::-1, ::-1], strip[: len(L)][::-1])
        else:
            _forward(L.T, strip)
        from_strip(strip, rows, i)


@leaf
def _cholesky(L: FloatArray, K: FloatArray, relative: float, ridge: float) -> bool:
    """Write the factor of K, with its diagonal raised, and say whether it has one."""
    n, strip, tile = len(K), on_stack(len(K) + LANES), on_stack(LANES)
    for j in range(0, n, LANES):
        stop = min(j + LANES, n)
        for p in range(stop):
            put(strip, p, load(K[p], j))
        _forward(L.T[:j, :j], strip)
        _product(tile, strip.T, 0, strip, j)
        for r in range(stop - j):
            x = get(strip, j + r) - get(tile, r)
            for s in range(r):
                x -= strip[j + s, r] * get(strip, j + s)
            pivot = lane(x, r) + (ridge + relative * K[j + r, j + r])
            if not pivot > 0:
                return False
            put(strip, j + r, x * (1 / np.sqrt(pivot)))
            tile[r, 0] = np.sqrt(pivot)
        for p in range(n):
            store(L[p], j, get(strip, p) if p < stop else spread(0.0))
        for i in range(j, stop):
            for p in range(j, i + 1):
                L[i, p] = tile[i - j, 0] if p == i else 0.0
    return True


@kernel
def factor(K: FloatArray, ridge: float) -> FloatArray:
    """Return the Cholesky factor of K + ridge, with the least jitter that works, and zeros below it."""
    # The eigenvalues of the rounding errors grow with the size, and a factor that barely exists is unstable.
    least = JITTER * max(1, len(K) / 20)
    L, jitter, largest = np.empty_like(K), least, 0.0
    for i in range(len(K)):
        largest = max(largest, K[i, i])
    for _ in range(12):
        # Rounding in the large entries can leave a small one negative.
        if _cholesky(L, K, jitter, ridge + (jitter - least) * largest / 900):
            return L
        jitter *= 30
    L[:] = np.nan
    return L


@kernel
def tridiagonalise(A: FloatArray, rows: FloatArray) -> FloatArray:
    """Return the diagonal and off-diagonal of Q' A Q, and replace each row v by Q' v. A is overwritten."""
    mirror(A)
    bands, count = np.zeros((2, len(A))), -(-len(A) // LANES)
    _reflect(A, rows, bands, np.empty((count, count * LANES, LANES)), np.zeros((4, count * LANES)))
    return bands


@leaf
def _reflect(
    A: FloatArray, rows: FloatArray, bands: FloatArray, strips: FloatArray, work: FloatArray
) -> None:
    """Apply Householder's reflections 1 - u u'. One pass ends the last, A -= v w' + w v', and forms A u."""
    n, v, w, u, p = len(A), work[0], work[1], work[2], work[3]
    for b in range(len(strips)):
        for r in range(len(v)):
            put(strips[b], r, load(A[r], b * LANES) if r < n else spread(0.0))
    for i in range(n):
        first = i // LANES
        for b in range(first, len(strips)):
            j = b * LANES
            store(u, j, get(strips[b], i) - v[i] * load(w, j) - w[i] * load(v, j))
        bands[0, i] = u[i]
        for j in range(max(first - 1, 0) * LANES, i + 1):
            u[j] = 0.0
        if i == n - 1:
            return
        sums = spread(0.0)
        for j in range(first * LANES, n, LANES):
            sums += load(u, j) * load(u, j)
        length = np.copysign(np.sqrt(total(sums)), u[i + 1])
        bands[1, i], u[i + 1] = -length, u[i + 1] + length
        scale, sums = 1 / np.sqrt(length * u[i + 1]) if abs(length) > 1e-150 else 0.0, spread(0.0)
        for j in range(first * LANES, n, LANES):
            store(u, j, load(u, j) * scale)
        for b in range(first, len(strips)):
            strip, j = strips[b], b * LANES
            of_v, of_w, even, odd = load(v, j), load(w, j), spread(0.0), spread(0.0)
            for half in range(np.uint64(i + 1) // np.uint64(2), np.uint64(n + 1) // np.uint64(2)):
                r, s = half + half, half + half + np.uint64(1)
                one, two = (
                    get(strip, r) - v[r] * of_w - w[r] * of_v,
                    get(strip, s) - v[s] * of_w - w[s] * of_v,
                )
                put(strip, r, one)
                put(strip, s, two)
                even, odd = even + u[r] * one, odd + u[s] * two
            store(p, j, even + odd)
            sums += (even + odd) * load(u, j)
        for j in range(first * LANES, n, LANES):
            store(w, j, load(p, j) - total(sums) / 2 * load(u, j))
            store(v, j, load(u, j))
        for row in range(len(rows)):
            overlap = dot(rows, row, work, 2)
            for j in range(first * LANES, n, LANES):
                store(rows[row], j, load(rows[row], j) - overlap * load(u, j))
