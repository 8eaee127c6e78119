"""The surface of a cloud in over three dimensions, or of very few samples: a graph of near neighbours."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from ..._util import FloatArray
from .._neighbours import Neighbours
from ._geodesics import Links, Located
from ._surface import Forms, Function

_MOST_LINKED, _BLENDED = 50, 12  # with few links, the first eigenfunctions would only mark tight clusters


class GraphSurface:
    """The `Surface` through `points`, to first order. Lengths are those of ``points * stretch``."""

    def __init__(self, points: FloatArray, dim: int, stretch: FloatArray, n_jobs: int | None) -> None:
        self.points, self.dim, self.stretch, self.n_jobs = points, dim, stretch, n_jobs
        self._neighbours, k = (
            Neighbours(points * stretch),
            int(np.clip(len(points) ** 0.5, 2, _MOST_LINKED)),
        )
        self._lengths, self._nearest = self._neighbours.nearest(
            self._neighbours.X, min(k + 1, len(points)), n_jobs
        )

    @cached_property
    def volumes(self) -> FloatArray:
        """A share of the ball that reaches a node's neighbours."""
        ball = np.pi ** (self.dim / 2) / np.exp(gammaln(self.dim / 2 + 1))
        return ball * self._lengths.max(axis=1) ** self.dim / max(self._nearest.shape[1] - 1, 1)

    def forms(self) -> Forms:
        """Return the normalised graph Laplacian. Volumes are too unsure to undo an uneven density."""
        reach = self._lengths.mean(axis=1) + 1e-300
        weights = np.exp(-(self._lengths**2) / (reach[:, None] * reach[self._nearest])) * (self._lengths > 0)
        graph, squares = self._matrix(weights), np.sum(weights * self._lengths**2) / weights.sum()
        graph = graph + graph.T
        degrees = graph.sum(axis=1)
        energy = sparse.csr_array(sparse.diags_array(degrees) - graph) * (2 * self.dim / squares)
        mass, interpolant = (
            sparse.diags_array(degrees, format="csr"),
            partial(_Shepard, self._neighbours, self.stretch),
        )
        return Forms(degrees, mass, energy, sparse.csr_array(energy.shape), interpolant)

    def integrate(self, function: Function) -> FloatArray:
        return self.volumes @ function(self.points)

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return nodes, each moved at random toward some of its neighbours."""
        starts = rng.choice(len(self.points), n, p=self.volumes / self.volumes.sum())
        others = self._nearest[starts[:, None], rng.integers(self._nearest.shape[1], size=(n, self.dim))]
        return (rng.dirichlet(np.ones(self.dim + 1), (n, 1)) @ self.points[np.c_[starts, others]])[:, 0]

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        near = self._matrix(np.ones(self._nearest.shape, bool))
        near = near + near.T
        nodes, starts, ends = map(self._locate, (self.points, A, B))
        return Links.between(nodes, near, near, near).distances(starts, ends, self.n_jobs)

    def _locate(self, X: FloatArray) -> Located:
        return Located.flat(
            X * self.stretch, self._neighbours.nearest(X * self.stretch, 1, self.n_jobs)[1][:, 0]
        )

    def _matrix(self, values: np.ndarray) -> sparse.csr_array:
        N, k = self._nearest.shape
        return sparse.csr_array((values.ravel(), self._nearest.ravel(), k * np.arange(N + 1)), (N, N))


@dataclass(frozen=True)
class _Shepard:
    """Shepard's interpolant, with the weights of Franke and Little, which end at the next nearest node."""

    nodes: Neighbours
    stretch: FloatArray
    values: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        lengths, found = self.nodes.nearest(X * self.stretch, min(_BLENDED, len(self.values)))
        relative = lengths / (1.000001 * lengths.max(axis=1, keepdims=True) + 1e-300)
        weights = ((1 - relative) / (relative + 1e-12)) ** 2
        return np.einsum("nm,nmk->nk", weights / weights.sum(axis=1, keepdims=True), self.values[found])
