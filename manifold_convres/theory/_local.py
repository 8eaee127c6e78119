"""The local polynomial of a grid cell, as a linear map of the function's values around its node."""

import functools
import itertools
import math

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import comb, gamma

from .._util import FloatArray, IntArray

_MAX_STENCIL = 10**5


def total_degree(dim: int, degree: int) -> IntArray:
    """Return the exponents (M, dim) of all monomials up to `degree`, lowest degree first."""
    choices = itertools.combinations_with_replacement(range(dim + 1), degree)
    return np.array([np.bincount(np.array(axes, dtype=int), minlength=dim + 1)[1:] for axes in choices])


class LocalFit:
    """Polynomials of degree below `smoothness` in ``y = N z - k``, the coordinate about node `k`.

    Powers of `y`, unlike those of `z`, keep the coefficients about as large as the function.

    Parameters
    ----------
    dim, smoothness : int
    kind : {"least_squares", "taylor"}
        Least squares on the bump's support, or the paper's Taylor polynomial averaged over the ball of radius
        3/4. At a face of the cube the region shrinks to its inner half, so `f` is never needed outside.

    Attributes
    ----------
    exponents : ndarray of shape (M, d)
    stencil : ndarray of shape (S, d)
        Gauss-Legendre nodes in ``[-1, 1]^d``.
    """

    def __init__(self, dim: int, smoothness: int, kind: str) -> None:
        if kind not in ("least_squares", "taylor"):
            raise ValueError(f"polynomials must be 'least_squares' or 'taylor', got {kind!r}.")
        n_nodes = smoothness + 1 if kind == "least_squares" else smoothness + 2
        if n_nodes**dim > _MAX_STENCIL:
            raise ValueError(
                f"Smoothness {smoothness} in {dim} dimensions needs {n_nodes}^{dim} values of f "
                f"for each cell; the limit is {_MAX_STENCIL:,}."
            )
        nodes, weights = leggauss(n_nodes)
        index = np.indices((n_nodes,) * dim).reshape(dim, -1).T
        self.exponents, self.stencil = total_degree(dim, smoothness - 1), nodes[index]
        if kind == "least_squares":
            root = np.sqrt(weights[index].prod(axis=1))
            design = np.column_stack([(self.stencil**powers).prod(axis=1) for powers in self.exponents])
            self._reach, self._map = 2 / 3, np.linalg.pinv(root[:, None] * design) * root
        else:
            # The derivatives are those of the interpolant, whose degree is two more than the result's.
            averaged = _averaged_taylor(self.exponents, index).reshape(-1, *(n_nodes,) * dim)
            for _ in range(dim):
                averaged = np.tensordot(averaged, np.linalg.inv(np.vander(nodes, increasing=True)), (1, 0))
            self._reach, self._map = 3 / 4, averaged.reshape(len(self.exponents), -1)

    def points(self, nodes: IntArray, resolution: int) -> FloatArray:
        """Return where in the cube the cells at `nodes` (m, d) need the function, (m, S, d)."""
        middle, half = self._box(_sides(nodes, resolution))
        return ((nodes + middle)[:, None] + half[:, None] * self.stencil) / resolution

    def coefficients(self, nodes: IntArray, resolution: int, values: FloatArray) -> FloatArray:
        """Return the coefficients (m, M), from the values (m, S) at `points`."""
        coef = values @ self._map.T
        sides, side_of = np.unique(_sides(nodes, resolution), axis=0, return_inverse=True)
        old, new = self.exponents[:, None], self.exponents[None]
        for i, (middle, half) in enumerate(zip(*self._box(sides), strict=True)):
            # Expand the powers of (y - middle) / half by the binomial theorem.
            change = (comb(old, new) * (-middle) ** np.maximum(old - new, 0) / half**old).prod(axis=2)
            coef[side_of == i] = coef[side_of == i] @ change
        return coef

    def _box(self, sides: IntArray) -> tuple[FloatArray, FloatArray]:
        return sides * self._reach / 2, self._reach / (1 + np.abs(sides))


def _sides(nodes: IntArray, resolution: int) -> IntArray:
    """Return, for each axis, the direction that leads into the cube: 0 unless the node is on a face."""
    return (nodes == 0).astype(int) - (nodes == resolution)


def _averaged_taylor(exponents: IntArray, powers: IntArray) -> FloatArray:
    r"""Return the coefficients (M, S) of the averaged Taylor polynomial of each monomial :math:`u^\mu`.

    The polynomial is :math:`\sum_\nu \binom\mu\nu E[u^{\mu - \nu} (y - u)^\nu]`, over the `exponents`
    :math:`\nu`, where `u` has the density :math:`\exp(-1 / (1 - |u|^2))` on the unit ball.
    """
    dim = exponents.shape[1]
    nodes, weights = leggauss(200)
    t = (nodes + 1) / 2
    density = weights * t ** (dim - 1) * np.exp(-1 / (1 - t**2))
    radial = t ** np.arange(powers.sum(axis=1).max() + 1)[:, None] @ density / density.sum()

    @functools.cache
    def binomial(nu: tuple[int, ...]) -> FloatArray:
        return comb(powers, nu).prod(axis=1)

    result = np.zeros((len(exponents), len(powers)))
    for row, kept in enumerate(exponents):
        rest = np.maximum(powers - kept, 0)
        degree = rest.sum(axis=1)
        on_sphere = (gamma((rest + 1) / 2) / math.sqrt(math.pi) * (rest % 2 == 0)).prod(axis=1)
        moment = radial[degree] * on_sphere * gamma(dim / 2) / gamma((degree + dim) / 2)
        for nu in exponents[(exponents >= kept).all(axis=1)]:
            result[row] += binomial(tuple(nu)) * comb(nu, kept).prod() * (-1) ** (nu - kept).sum() * moment
    return result
