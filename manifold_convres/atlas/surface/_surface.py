"""What the three kinds of surface offer."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ..._util import FloatArray

Function = Callable[[FloatArray], FloatArray]


class Forms(NamedTuple):
    """The Laplace-Beltrami operator, as quadratic forms of the values at `N` nodes."""

    lumped: FloatArray  # (N,): a diagonal that is near the mass
    mass: sparse.csr_array  # (N, N): the integral of the square
    energy: sparse.csr_array  # (N, N): that of the squared gradient
    penalty: sparse.csr_array  # (N, N): on what the energy does not see
    interpolant: Callable[[FloatArray], Function]  # from values, (N, k), to a function that follows them


class Surface(Protocol):
    """A manifold, with `N` nodes among its `points`, (N, D)."""

    points: FloatArray

    @property
    def volumes(self) -> FloatArray:
        """The quadrature weight of each node."""

    def forms(self) -> Forms:
        """Return the Laplace-Beltrami operator, with no flux through a boundary."""

    def integrate(self, function: Function) -> FloatArray:
        """Return the integral, (k,), of a function from points, (n, D), to values, (n, k)."""

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return `n` points, even over the manifold."""

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return the lengths of the shortest paths, (len(A), len(B))."""
