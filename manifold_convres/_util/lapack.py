"""The few LAPACK and BLAS routines that compiled kernels call, from SciPy, in place and on one triangle.

Arrays are C-contiguous. A symmetric matrix or its Cholesky factor L lives in the upper triangle, and each
right-hand side is a row.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ._kernels import kernel
from ._types import FloatArray

#: Added to a matrix's diagonal, relative to it: a little more than the rounding of a factorisation.
JITTER = 2e-15
_L, _N, _T = (np.int32(ord(letter)) for letter in "LNT")


def _routine(library: str, name: str, arguments: int) -> Any:
    # Linked by name: an address compiled into a kernel would keep it out of the cache.
    symbol = f"manifold_convres_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


_dsyrk, _dtrsm, _dgemm = (
    _routine("blas", "dsyrk", 10),
    _routine("blas", "dtrsm", 11),
    _routine("blas", "dgemm", 13),
)
_dpotrf, _dsytrd = _routine("lapack", "dpotrf", 5), _routine("lapack", "dsytrd", 10)


def _by_reference(_: Any, value: Any) -> Any:
    """Pass a number by reference, as Fortran expects: a double, or else a C int."""
    kind = types.float64 if isinstance(value, types.Float) else types.int32

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, context.cast(builder, arguments[0], value, kind))
        return builder.bitcast(slot, cgutils.voidptr_t)

    return types.voidptr(value), generate


_at: Any = intrinsic(_by_reference)


@kernel
def gram(B: FloatArray) -> FloatArray:
    """Return B B'."""
    (size, width), out = B.shape, np.zeros((len(B), len(B)))
    _dsyrk(
        _at(_L), _at(_T), _at(size), _at(width), _at(1.0),
        B.ctypes, _at(width), _at(0.0), out.ctypes, _at(size),
    )  # fmt: skip
    return out


@kernel
def multiply(A: FloatArray, B: FloatArray, transpose: bool) -> FloatArray:
    """Return A B' if `transpose`, or else A B."""
    rows, depth = A.shape
    columns, how = (len(B), _T) if transpose else (B.shape[1], _N)
    out = np.empty((rows, columns))
    _dgemm(
        _at(how), _at(_N), _at(columns), _at(rows), _at(depth), _at(1.0),
        B.ctypes, _at(B.shape[1]), A.ctypes, _at(depth), _at(0.0), out.ctypes, _at(columns),
    )  # fmt: skip
    return out


@kernel
def cholesky(A: FloatArray) -> bool:
    """Replace A by its factor, and say whether it has one."""
    info = np.zeros(1, np.int32)
    _dpotrf(_at(_L), _at(len(A)), A.ctypes, _at(len(A)), info.ctypes)
    return info[0] == 0


@kernel
def factor(K: FloatArray, ridge: float) -> FloatArray:
    """Return the Cholesky factor of K + ridge, with the least jitter that works, and zeros below it."""
    # The eigenvalues of the rounding errors grow with the size, and a factor that barely exists is unstable.
    least = JITTER * max(1, len(K) / 20)
    L, jitter, largest = np.zeros_like(K), least, 0.0
    for i in range(len(K)):
        largest = max(largest, K[i, i])
    for _ in range(12):
        for i in range(len(K)):
            for j in range(i, len(K)):
                L[i, j] = K[i, j]
            # Rounding in the large entries can leave a small one negative.
            L[i, i] += ridge + jitter * K[i, i] + (jitter - least) * largest / 900
        if cholesky(L):
            break
        jitter *= 30
    return L


@kernel
def dot(A: FloatArray, i: int, B: FloatArray, j: int) -> float:
    """Return the product of row i of A and row j of B."""
    total = 0.0
    for a in range(A.shape[1]):
        total += A[i, a] * B[j, a]
    return total


@kernel
def substitute(L: FloatArray, rows: FloatArray, transpose: bool) -> None:
    """Replace each row v by the solution of L x = v, or of L' x = v."""
    count, width = rows.shape
    _dtrsm(
        _at(_L), _at(_L), _at(_T if transpose else _N), _at(_N), _at(width), _at(count), _at(1.0),
        L.ctypes, _at(len(L)), rows.ctypes, _at(max(width, 1)),
    )  # fmt: skip


@kernel
def tridiagonalise(A: FloatArray, rows: FloatArray) -> FloatArray:
    """Return the diagonal and off-diagonal of Q' A Q, and replace each row v by Q' v. A is overwritten."""
    size = len(A)
    bands, scales, work = np.zeros((2, size)), np.zeros(size), np.empty(32 * size)
    _dsytrd(
        _at(_L), _at(size), A.ctypes, _at(size), bands[0].ctypes, bands[1].ctypes,
        scales.ctypes, work.ctypes, _at(len(work)), _at(0),
    )  # fmt: skip
    for i in range(size - 1):
        A[i, i + 1] = 1.0  # row i now holds the i-th Householder vector
        for row in range(len(rows)):
            overlap = 0.0
            for j in range(i + 1, size):
                overlap += A[i, j] * rows[row, j]
            for j in range(i + 1, size):
                rows[row, j] -= scales[i] * overlap * A[i, j]
    return bands
