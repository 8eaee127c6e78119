"""Polynomials of several coordinates, in few products and few stages."""

import numpy as np

from .._util import FloatArray, IntArray
from ._arithmetic import EXACT, product
from ._signal import Signal, concatenate, constant


def chebyshev_series(z: Signal, exponents: IntArray, coef: FloatArray, levels: int = EXACT) -> Signal:
    """Return ``sum_t coef[t] * prod_j T_{exponents[t, j]}(z_j)``.

    The sum is taken as ``sum_a L_a * (sum_b coef_ab R_b)``, where `L` and `R` are the terms in the first and
    in the second half of the coordinates. That needs far fewer products than there are terms, and the
    coefficients enter one layer alone, so that charts share the others.

    Parameters
    ----------
    z : Signal of length K
        Coordinates in ``[-1, 1]``.
    exponents : ndarray of shape (M, K)
    coef : ndarray of shape (M, k)
    levels : int

    Returns
    -------
    Signal of length k
    """
    table = _chebyshev_table(z, exponents.max(axis=0), levels)
    half = len(z) // 2
    if half == 0:
        return coef.T @ _terms(table, exponents, levels)
    left, left_of = np.unique(exponents[:, :half], axis=0, return_inverse=True)
    right, right_of = np.unique(exponents[:, half:], axis=0, return_inverse=True)
    n_outputs = coef.shape[1]
    by_halves = np.zeros((len(left), len(right), n_outputs))
    np.add.at(by_halves, (left_of, right_of), coef)
    inner = by_halves.transpose(2, 0, 1).reshape(-1, len(right))
    bound = np.abs(inner).sum(axis=1)
    sums = (inner / np.where(bound > 0, bound, 1)[:, None]) @ _terms(table[half:], right, levels)
    factors = _terms(table[:half], left, levels)[np.tile(np.arange(len(left)), n_outputs)]
    return (np.kron(np.eye(n_outputs), np.ones(len(left))) * bound) @ product(factors, sums, levels)


def _chebyshev_table(z: Signal, degrees: IntArray, levels: int) -> list[Signal]:
    """Return, for each coordinate, ``T_0`` to ``T_degree`` of it. Each stage doubles the degree."""
    table, known = concatenate([constant(np.ones(len(z))), z]), 1
    row = np.arange((degrees.max() + 2) * len(z)).reshape(-1, len(z))
    wanted = np.arange(degrees.max() + 1)[:, None] <= degrees
    while known < degrees.max():
        new, axis = np.nonzero(wanted[known + 1 : 2 * known + 1])
        new += known + 1
        row[new, axis] = len(table) + np.arange(len(new))
        # T_{a+b} = 2 T_a T_b - T_{a-b}, with a and b as near each other as can be.
        a, b, gap = (table[row[degree, axis]] for degree in (new - new // 2, new // 2, new % 2))
        table, known = concatenate([table, 2 * product(a, b, levels) - gap]), 2 * known
    return [table[row[: degree + 1, axis]] for axis, degree in enumerate(degrees)]


def _terms(table: list[Signal], exponents: IntArray, levels: int) -> Signal:
    """Return the product of table entries for each row of `exponents`."""
    if len(table) == 1:
        return table[0][exponents[:, 0]]
    half = exponents.shape[1] // 2
    left, left_of = np.unique(exponents[:, :half], axis=0, return_inverse=True)
    right, right_of = np.unique(exponents[:, half:], axis=0, return_inverse=True)
    a = _terms(table[:half], left, levels)[left_of]
    b = _terms(table[half:], right, levels)[right_of]
    # A factor T_0 = 1 needs no product, and in many coordinates most factors are of that kind.
    a_varies, b_varies = exponents[:, :half].any(axis=1), exponents[:, half:].any(axis=1)
    both = a_varies & b_varies
    terms = a * ~b_varies + b * (b_varies & ~a_varies)
    return terms + np.eye(len(a))[:, both] @ product(a[both], b[both], levels) if both.any() else terms
