r"""Variograms as tables, so that any of them costs the same few operations.

Every isotropic variogram that is valid in all dimensions is a mixture of Gaussian ones,

.. math:: \gamma(r) = \sum_j w_j\, (1 - e^{-r^2 / (2 \ell_j^2)}).

The squared lengths here are the powers of two. A table holds a polynomial for each sixteenth of an octave of
:math:`r^2`, and is exact to rounding, which very smooth functions need.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev, polynomial

from ..._util import FloatArray, inlined, leaf
from ..._util.lanes import LANES, Vector, get, load, on_stack, put, split_bits, store, transpose

_LOWEST, _HIGHEST, _PIECES, _TERMS = -72, 40, 16, LANES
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
    padded = np.zeros((*weights.shape[:-1], count + 2 * (high - low)))
    padded[..., high - low : count + high - low] = weights[..., ::-1]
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


@leaf
def differentiate(table: FloatArray) -> None:
    """Replace a table by that of its derivative in the log of the distance."""
    for piece in range(len(table)):
        middle = _PIECES + piece % _PIECES + 0.5
        for power in range(_TERMS):
            higher = (power + 1) * table[piece, power + 1] if power + 1 < _TERMS else 0.0
            table[piece, power] = 2 * (middle * higher + power * table[piece, power])


@inlined
def look_up(table: FloatArray, squares: Vector) -> Vector:
    """Return the variogram at squared distances. The leading bits of a double name its piece."""
    (pieces, t), c = split_bits(min(max(squares, 2.0**_LOWEST), 0.99 * 2.0**_HIGHEST)), on_stack(LANES)
    for r, piece in enumerate(pieces):
        put(c, r, get(table, piece - (1023 + _LOWEST) * _PIECES))
    transpose(c)
    t -= 1.5
    u = t * t
    low = get(c, 0) + t * get(c, 1) + u * (get(c, 2) + t * get(c, 3))
    return low + u * u * (get(c, 4) + t * get(c, 5) + u * (get(c, 6) + t * get(c, 7)))


@leaf
def apply_variogram(table: FloatArray, squares: FloatArray) -> None:
    """Replace squared distances, (n,), by their variogram."""
    for j in range(0, len(squares), LANES):
        store(squares, j, look_up(table, load(squares, j)))
