"""Monomials on a patch."""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel


class Monomials(NamedTuple):
    """`M` monomials of `d` coordinates, by rising degree. Each is an earlier one times a coordinate."""

    parents: IntArray
    axes: IntArray
    degrees: IntArray
    derivatives: FloatArray  # (d, M, M): from a polynomial's coefficients to those of its derivatives

    def at(self, u: FloatArray) -> FloatArray:
        """Return the values, (C, M, n), at the points of each patch, (C, n, d)."""
        return _values(np.ascontiguousarray(u.mT), self.parents, self.axes)

    def with_derivatives(self, coefficients: FloatArray) -> FloatArray:
        """Return coefficients, (C, M, k), and then those of their derivatives, (C, 1 + d, M, k)."""
        return np.concatenate([coefficients[:, None], self.derivatives @ coefficients[:, None]], axis=1)


@cache
def monomials(dim: int, degree: int) -> Monomials:
    """Return all monomials up to a total degree."""
    terms = [axes for p in range(degree + 1) for axes in combinations_with_replacement(range(dim), p)]
    derivatives = np.zeros((dim, len(terms), len(terms)))
    for index, axes in enumerate(terms):
        for at, axis in enumerate(axes):
            derivatives[axis, terms.index(axes[:at] + axes[at + 1 :]), index] += 1
    table = np.array([(terms.index(axes[:-1]), max(axes, default=0), len(axes)) for axes in terms])
    parents, last, degrees = table.T.copy()
    return Monomials(parents, last, degrees, derivatives)


def orthonormaliser(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the triangular matrices, (C, M, M), that make the rows of `values` orthonormal in turn."""
    gram = (values * weights[:, None]) @ values.mT
    gram += np.eye(gram.shape[1]) * (1e-14 * gram[:, :1, :1] + 1e-300)
    return np.linalg.inv(np.linalg.cholesky(gram))


@kernel
def _values(u: FloatArray, parents: IntArray, axes: IntArray) -> FloatArray:
    out = np.empty((len(u), len(parents), u.shape[2]))
    for patch in range(len(u)):
        out[patch, 0] = 1.0
        for term in range(1, len(parents)):
            row, parent, factor = out[patch, term], out[patch, parents[term]], u[patch, axes[term]]
            for i in range(len(row)):
                row[i] = parent[i] * factor[i]
    return out
