r"""Variograms as tables, so that any of them costs the same few operations.

Every isotropic variogram that is valid in all dimensions is a mixture of Gaussian ones,

.. math:: \gamma(r) = \sum_j w_j\, (1 - e^{-r^2 / (2 \ell_j^2)}).

The squared lengths here are the powers of two. A table holds a polynomial for each sixteenth of an octave of
:math:`r^2`, and is exact to rounding, which very smooth functions need.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev, polynomial

from ..._util import FloatArray, kernel

_LOWEST, _HIGHEST, _PIECES, _TERMS = -72, 40, 16, 8
_OCTAVES = np.arange(_LOWEST, _HIGHEST)


def matern(smoothness: float, length: float) -> FloatArray:
    """Return the weights w of a Matern variogram of unit sill: its squared lengths are gamma distributed."""
    log_square = _OCTAVES * np.log(2) - 2 * np.log(length)
    exponents = smoothness * (log_square - np.exp(np.minimum(log_square, 50)))
    weights = np.exp(np.maximum(exponents - exponents.max(), -150))
    return weights / weights.sum()


def tabulate(weights: FloatArray, shortest: float = 1e-150, longest: float = 1e150) -> FloatArray:
    """Return tables, (..., pieces, terms), of `weights`, (..., lengths). Other distances get zero."""
    count, tables = len(_OCTAVES), np.zeros((*weights.shape, _PIECES * _TERMS))
    low, high = np.clip(2 * np.log2([shortest, longest]) - _LOWEST, 0, count - 1).astype(int)
    # Doubling a squared length shifts its table by one octave, so the mixture is a convolution.
    padded = np.pad(weights[..., ::-1], [(0, 0)] * (weights.ndim - 1) + [(high - low,) * 2])
    windows = sliding_window_view(padded, count + high - low, axis=-1)[..., ::-1, :]
    tables[..., low : high + 1, :] = windows.copy() @ _gaussian()[low : count + high]
    return tables.reshape(*weights.shape[:-1], -1, _TERMS)


@cache
def _gaussian() -> FloatArray:
    """Return the table of the Gaussian variogram of unit length, with a row for each octave."""
    nodes, count = chebyshev.chebpts1(_TERMS) / 2, len(_OCTAVES)
    squares = 2.0 ** np.arange(1 - count, count)[:, None] * (1 + (np.arange(_PIECES) + 0.5) / _PIECES)
    middles = squares[..., None] / 2
    steps = 2.0 ** np.arange(1 - count, count)[:, None, None] * nodes / _PIECES / 2
    # Interpolating the change from the middle of each piece keeps the digits that the values would lose.
    changes = -np.exp(-np.minimum(middles, 700)) * np.expm1(-np.clip(steps, -30, 30))
    pieces = changes @ np.linalg.inv(polynomial.polyvander(nodes, _TERMS - 1)).T
    pieces[..., :1] -= np.expm1(-middles)
    pieces[np.abs(pieces) < 1e-100] = 0
    return pieces.reshape(len(pieces), -1)


@kernel
def locate(square: float) -> tuple[Any, float]:
    """Return the piece of a table that holds a squared distance, and the place in it, from -1/2 to 1/2."""
    bits = np.float64(min(max(square, 2.0**_LOWEST), 0.99 * 2.0**_HIGHEST)).view(np.int64)
    return np.uint64((bits >> 48) - (1023 + _LOWEST) * _PIECES), (bits & (2**48 - 1)) * 2.0**-48 - 0.5


@kernel
def look_up(table: FloatArray, piece: int, t: float) -> float:
    """Return the variogram at a place that `locate` gave."""
    u = t * t
    low = table[piece, 0] + t * table[piece, 1] + u * (table[piece, 2] + t * table[piece, 3])
    return low + u * u * (table[piece, 4] + t * table[piece, 5] + u * (table[piece, 6] + t * table[piece, 7]))


@kernel
def look_up_slope(table: FloatArray, piece: int, t: float) -> float:
    """Return the variogram's derivative in the log of the squared distance."""
    slope = 0.0
    for power in range(_TERMS - 1, 0, -1):
        slope = slope * t + power * table[piece, power]
    return slope * (_PIECES + piece % np.uint64(_PIECES) + 0.5 + t)
