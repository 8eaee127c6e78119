"""The surface of a triangle mesh, taken as the flat triangles that it is."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ..._util import FloatArray, split
from ...manifolds import Mesh
from ._geodesics import Links, Located
from ._simplices import draw, gauss_rule, linear_forms, simplex_volumes
from ._surface import Forms, Function

_LINKS = 1e7  # that a path may choose among: they set how many points each edge gets


class MeshSurface:
    """The `Surface` of `mesh`, whose triangles are quartered until there are `least` of them."""

    def __init__(self, mesh: Mesh, least: int, n_jobs: int | None) -> None:
        self._given, self._mesh, self.n_jobs = mesh, mesh.subdivided(least), n_jobs
        self.points, self._triangles = self._mesh.welded
        self._areas = simplex_volumes(self.points[self._triangles])

    @cached_property
    def volumes(self) -> FloatArray:
        return np.bincount(self._triangles.ravel(), self._areas.repeat(3) / 3).astype(float)

    def forms(self) -> Forms:
        mass, energy = linear_forms(self.points, self._triangles, self._areas)
        return Forms(self.volumes, mass, energy, sparse.csr_array(energy.shape), partial(_Linear, self._mesh))

    def integrate(self, function: Function) -> FloatArray:
        (barycentric, shares), total = gauss_rule(2), np.zeros(1)
        for part in split(len(self._areas), 2**16):
            nodes = (barycentric @ self.points[self._triangles[part]]).reshape(-1, 3)
            total = total + np.outer(self._areas[part], shares).ravel() @ function(nodes)
        return total

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        which, barycentric = draw(self._areas, 2, n, rng)
        return (barycentric @ self.points[self._triangles[which]])[:, 0]

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        starts, ends = (
            Located.flat(self._given.coordinates(X), self._given.barycentric(X)[0]) for X in (A, B)
        )
        return self._links.distances(starts, ends, self.n_jobs)

    @cached_property
    def _links(self) -> Links:
        """Put Steiner points along the edges, and link all the nodes around each triangle."""
        points, triangles = self._given.welded
        V, F = len(points), len(triangles)
        count = int(np.clip(np.sqrt(_LINKS / F) / 3 - 1, 1, 10))
        sides = np.sort([triangles, np.roll(triangles, 1, axis=1)], axis=0)
        keys, edges = np.unique(sides[0] * V + sides[1], return_inverse=True)
        low, high = (points[ends, None] for ends in np.divmod(keys, V))
        steiner = low + (high - low) * (np.arange(1, count + 1) / (count + 1))[:, None]
        around = np.c_[triangles, (V + count * edges.reshape(F, 3, 1) + np.arange(count)).reshape(F, -1)]
        nodes = Located.flat(np.r_[points, steiner.reshape(-1, 3)], np.zeros(0, int))
        starts = around.shape[1] * np.arange(F + 1)
        seen = sparse.csr_array((np.ones(around.size, bool), around.ravel(), starts), (F, len(nodes.points)))
        return Links.between(
            nodes, (seen.T @ seen).tocsr(), seen, sparse.eye_array(F, dtype=bool, format="csr")
        )


@dataclass(frozen=True)
class _Linear:
    mesh: Mesh
    values: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        faces, weights = self.mesh.barycentric(X)
        return np.einsum("nc,nck->nk", weights, self.values[self.mesh.welded[1][faces]])
