"""Polynomials of several coordinates, in few products and few stages."""

import numpy as np

from manifold_convres._types import FloatArray, IntArray
from manifold_convres.nn._arithmetic import EXACT, product
from manifold_convres.nn._signal import Signal, concatenate, constant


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
    table = _chebyshev_table(z, int(exponents.max()), levels)
    half = len(z) // 2
    if half == 0:
        return coef.T @ _terms(table, exponents, 0, len(z), levels)
    left, left_of = np.unique(exponents[:, :half], axis=0, return_inverse=True)
    right, right_of = np.unique(exponents[:, half:], axis=0, return_inverse=True)
    n_outputs = coef.shape[1]
    by_halves = np.zeros((len(left), len(right), n_outputs))
    np.add.at(by_halves, (left_of, right_of), coef)
    inner = by_halves.transpose(2, 0, 1).reshape(-1, len(right))
    bound = np.abs(inner).sum(axis=1)
    sums = (inner / np.where(bound > 0, bound, 1)[:, None]) @ _terms(table, right, half, len(z), levels)
    factors = _terms(table, left, 0, len(z), levels)[np.tile(np.arange(len(left)), n_outputs)]
    return (np.kron(np.eye(n_outputs), np.ones(len(left))) * bound) @ product(factors, sums, levels)


def _chebyshev_table(z: Signal, degree: int, levels: int) -> Signal:
    """Return ``T_a(z_j)`` at index ``a * K + j``. Each stage doubles the degree."""
    table, known = concatenate([constant(np.ones(len(z))), z]), 1

    def rows(degrees: IntArray) -> Signal:
        return table[np.add.outer(degrees * len(z), np.arange(len(z))).ravel()]

    while known < degree:
        new = np.arange(known + 1, min(2 * known, degree) + 1)
        # T_{a+b} = 2 T_a T_b - T_{a-b}, with a and b as near each other as can be.
        table = concatenate(
            [table, 2 * product(rows(new - new // 2), rows(new // 2), levels) - rows(new % 2)]
        )
        known = int(new[-1])
    return table


def _terms(table: Signal, exponents: IntArray, first: int, n_coordinates: int, levels: int) -> Signal:
    """Return the product of table entries for each row of `exponents`, whose columns start at `first`."""
    if exponents.shape[1] == 1:
        return table[exponents[:, 0] * n_coordinates + first]
    half = exponents.shape[1] // 2
    left, left_of = np.unique(exponents[:, :half], axis=0, return_inverse=True)
    right, right_of = np.unique(exponents[:, half:], axis=0, return_inverse=True)
    a = _terms(table, left, first, n_coordinates, levels)[left_of]
    b = _terms(table, right, first + half, n_coordinates, levels)[right_of]
    # A factor T_0 = 1 needs no product, and in many coordinates most factors are of that kind.
    a_varies, b_varies = exponents[:, :half].any(axis=1), exponents[:, half:].any(axis=1)
    both = a_varies & b_varies
    terms = a * ~b_varies + b * (b_varies & ~a_varies)
    return terms + np.eye(len(a))[:, both] @ product(a[both], b[both], levels) if both.any() else terms
