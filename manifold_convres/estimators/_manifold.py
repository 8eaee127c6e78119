"""The manifold under some samples: known from its geometry, or learned from them."""

import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._util import FloatArray, IntArray, serial_blas, split
from ..atlas import Neighbours, column_scales
from ..atlas.surface import (
    FEWEST_NODES,
    GraphSurface,
    MeshSurface,
    SmoothSurface,
    Surface,
    is_noisy,
    is_resolved,
    landmarks,
    orient,
)
from ..fitting.constructed import learn_retraction
from ..manifolds import Geometry, Mesh, Tangent
from ..model import Retraction

_TRIANGLES = 20_000  # the fewest over which a mesh is measured
_WHOLE = 0.9  # the share of a closed manifold from which the samples stand for all of it
_ORIENTED = 20_000  # sites


@dataclass
class Manifold:
    """The manifold of `geometry`, in rows of `n_features` columns, with the embedded, distinct `sites`.

    What must be learned is learned when first needed.
    """

    geometry: Geometry
    sites: FloatArray
    dim: int
    n_features: int
    n_jobs: int | None
    _surfaces: dict[tuple[int, int], Surface] = field(default_factory=dict)

    def tangent(self, X: FloatArray, curvature: bool = False) -> Tangent:
        """Return the geometry's own tangent planes, or else those of a surface fitted to the samples."""
        if (known := self.geometry.tangent(X)) is not None:
            return known
        n, D = X.shape
        if self.dim == D:
            identity = np.broadcast_to(np.eye(D), (n, D, D))
            return Tangent(identity, identity, np.zeros((n, D)))
        return self._retraction.tangent(X, curvature, self.n_jobs)

    def closest(self, points: FloatArray) -> FloatArray:
        """Return the rows of the manifold's closest points to embedded ones."""
        if (known := self.geometry.coordinates(points)) is not None:
            return known
        return points.copy() if self.dim == points.shape[1] else self._retraction.project(points, self.n_jobs)

    def surface(self, enough: int = 10_000, most: int = sys.maxsize) -> Surface:
        """Return the surface through `place`d sites: `enough` if those resolve it, and otherwise `most`."""
        key = min(enough, len(self.sites)), min(most, len(self.sites))
        if key not in self._surfaces:
            self._surfaces[key] = self._build(*key)
        return self._surfaces[key]

    def forget(self) -> None:
        """Free the surfaces."""
        self._surfaces.clear()

    def place(self, points: FloatArray) -> FloatArray:
        """Return embedded points in the coordinates of the `surface`."""
        if isinstance(self.geometry, Mesh):
            return np.ascontiguousarray(points[:, :3])
        return (self.closest(points) if self._is_noisy else points) * self._scales

    def volumes(self, X: FloatArray) -> FloatArray:
        """Return the volume, (n,), that each of the rows `X` of all samples stands for."""
        points, site = np.unique(self.geometry.embed(X), axis=0, return_inverse=True)
        if isinstance(self.geometry, Mesh):
            least = 0 if len(points) >= len(self.geometry.welded[0]) else max(16 * len(points), _TRIANGLES)
            surface: Surface = MeshSurface(self.geometry, least, self.n_jobs)
        else:
            surface = self.surface(len(points))
        nodes = self._nearest(surface.points, self.place(points))
        counts = np.bincount(nodes, minlength=len(surface.points))
        volumes = surface.volumes[nodes] / counts[nodes]
        if not counts.all():
            spare = self._embed(self._rows(surface.points[counts == 0]))
            np.add.at(volumes, self._nearest(points, spare), surface.volumes[counts == 0])
        return (volumes / np.bincount(site))[site]

    def integrate(self, function: Any) -> FloatArray:
        """Return the integral, (k,), of a `function` of embedded points."""
        if rule := self.geometry.quadrature(max(200_000, 20 * len(self.sites))):
            nodes, weights = rule
            share = _WHOLE - 2 / np.sqrt(len(self.sites) + 10)  # few samples measure roughly
            if self.dim > 3 or self.surface(2000, 2000).volumes.sum() > share * weights.sum():
                parts = split(len(nodes), 2**18)
                return np.sum([weights[part] @ function(self._embed(nodes[part])) for part in parts], axis=0)
        return self.surface().integrate(lambda nodes: function(self._embed(self._rows(nodes))))

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return `n` rows, even over the surface."""
        return self._rows(self.surface().sample(n, rng))

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return the geodesic distances between rows."""
        if (known := self.geometry.distances(A, B)) is not None:
            return known
        found = self.surface().distances(*(self.place(self.geometry.embed(X)) for X in (A, B)))
        return (found + found.T) / 2 if np.array_equal(A, B) else found

    def handedness(self, X: FloatArray, tangent: Tangent) -> FloatArray:
        """Return 1 where the two `tangent` directions turn anticlockwise on a surface, and otherwise -1."""
        if tangent.basis.shape[2] == 2:
            return np.sign(np.linalg.det(tangent.basis))
        if isinstance(self.geometry, Mesh) and self.geometry.is_orientable:
            return np.ones(len(X))
        if isinstance(self.geometry, Mesh) or self._orientation[1] is None:
            raise ValueError("The surface has only one side, like a Moebius strip, so a curl has no sign.")
        nodes, frames = self._orientation
        nearest = nodes.nearest(self.geometry.embed(X), 1, self.n_jobs)[1][:, 0]
        return np.where(np.linalg.det(frames[nearest] @ tangent.frame) < 0, -1.0, 1.0)

    @cached_property
    def _retraction(self) -> Retraction:
        with serial_blas():
            return learn_retraction(self.sites, self.dim, self.n_jobs)

    @cached_property
    def _orientation(self) -> tuple[Neighbours, Any]:
        nodes = Neighbours(landmarks(self.sites, 2, _ORIENTED, self.n_jobs))
        frames = np.linalg.qr(self.tangent(self._rows(nodes.X * self._scales)).frame).Q.mT
        return nodes, orient(nodes, frames, about_origin=type(self.geometry) is not Geometry)

    @cached_property
    def _scales(self) -> FloatArray:
        """Factors on the coordinates, so that a long, thin domain has neighbours in every direction."""
        blocks, D = self.geometry.blocks(self.n_features), self.sites.shape[1]
        return column_scales(self.sites, 5, blocks)[0] if self.dim == D or blocks is not None else np.ones(D)

    @property
    def _is_smooth(self) -> bool:
        return self.dim <= 3 and len(self.sites) >= FEWEST_NODES[self.dim]

    @cached_property
    def _is_noisy(self) -> bool:
        learned = self.dim < self.sites.shape[1] and self.geometry.coordinates(self.sites[:1]) is None
        return learned and self._is_smooth and is_noisy(self.sites, self.dim)

    @serial_blas()
    def _build(self, enough: int, most: int) -> Surface:
        if isinstance(self.geometry, Mesh):
            return MeshSurface(self.geometry, _TRIANGLES, self.n_jobs)
        if len(self.sites) < 2:
            raise ValueError("One sample spans no manifold (n_samples=1). Give at least two distinct points.")
        points = self.place(self.sites)
        nodes = landmarks(points, self.dim, enough if self._is_smooth else most, self.n_jobs)
        if self._is_smooth and enough < most and not is_resolved(nodes, self.dim):
            nodes = landmarks(points, self.dim, most, self.n_jobs)
        stretch = self.geometry.unit_lengths(self.n_features) / self._scales
        return (SmoothSurface if self._is_smooth else GraphSurface)(nodes, self.dim, stretch, self.n_jobs)

    def _rows(self, nodes: FloatArray) -> FloatArray:
        """Invert `place` and the embedding."""
        if isinstance(self.geometry, Mesh):
            return nodes
        known = self.geometry.coordinates(points := nodes / self._scales)
        return points if known is None else known

    def _embed(self, rows: FloatArray) -> FloatArray:
        """Embed our own rows. On a space without a formula they are only near enough, and are not checked."""
        return rows if self.geometry.coordinates(self.sites[:1]) is None else self.geometry.embed(rows)

    def _nearest(self, among: FloatArray, points: FloatArray) -> IntArray:
        return Neighbours(among).nearest(points, 1, self.n_jobs)[1][:, 0]
