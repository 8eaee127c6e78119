"""Tangent planes and curvature of a bare point cloud, from a fit of the cloud to itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._util import FloatArray, kernel, lengths, linalg
from ..atlas import Neighbours
from ..atlas.surface import landmarks
from ..manifolds import Tangent
from ._model import Model

_FEW_COORDINATES = 8
_NEAR, _MOST_STEPS, _CLOSE = 12, 20, 1e-6


@dataclass(frozen=True)
class Retraction:
    r"""A map G from near the manifold onto it, with G(x) = x on it.

    Each chart fits all D coordinates as polynomials of its d tangent ones. So the range of G's Jacobian is
    the tangent plane, and the normal part of G's Laplacian along that plane is the mean curvature vector.
    """

    origin: FloatArray  # (D,)
    axes: FloatArray  # (A, D): the directions that the cloud spans, in which the rest is expressed
    model: Model
    centers: Neighbours
    frames: FloatArray
    samples: FloatArray

    @cached_property
    def nodes(self) -> Neighbours:
        """Samples on the manifold, with no crowds along tracks."""
        some = landmarks(self.samples, self.frames.shape[1], len(self.samples), 1)
        return Neighbours(self.model.jets(some)[0])

    def project(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the closest points, (n, D): the least distance to G(z), for z near the nearest node.

        z stays in the ball of that node's neighbours, so that the manifold ends just past its last samples.
        """
        X, nodes, k = (X - self.origin) @ self.axes.T, self.nodes.X, min(_NEAR, len(self.nodes.X))
        starts = nodes[self.nodes.nearest(X, 1, n_jobs)[1][:, 0]]
        limits = self.nodes.nearest(starts, k, n_jobs)[0].max(axis=1, keepdims=True) + 1e-300
        frames = self.frames[self.centers.nearest(starts, 1, n_jobs)[1][:, 0]]
        found, rows = np.empty(X.shape), np.arange(len(X))
        u, rates = np.zeros(frames.shape[:2]), np.ones((len(X), 1))
        steps, before = u, u
        for _ in range(_MOST_STEPS):
            jet = self.model.jets(starts[rows] + (u[:, None] @ frames[rows])[:, 0], frames[rows], n_jobs)
            found[rows], pulls = jet[0], np.einsum("dnA,nA->nd", jet[1:-1], X[rows] - jet[0])
            # Barzilai and Borwein's rate: far from a curved surface, whole steps would overshoot.
            bend = np.sum(steps * (before - pulls), axis=1, keepdims=True)
            rates = np.divide(lengths(steps)[:, None] ** 2, bend, out=rates, where=bend > 0)
            ahead = u + rates * pulls
            ahead *= limits[rows] / np.maximum(lengths(ahead)[:, None], limits[rows])
            going = lengths(ahead - u) > _CLOSE * limits[rows, 0]
            rows, u, steps, before, rates = (array[going] for array in (rows, ahead, ahead - u, pulls, rates))
            if not len(rows):
                break
        return self.origin + found @ self.axes

    def tangent(self, X: FloatArray, curvature: bool, n_jobs: int | None) -> Tangent:
        """Return the tangent planes at `X`, (n, D). Their curvature is left at zero unless asked for."""
        X = np.einsum("nD,AD->nA", X - self.origin, self.axes)
        (n, D), dim = X.shape, self.frames.shape[1]
        few = D <= _FEW_COORDINATES
        # The Jacobian maps any directions into the plane. In many dimensions, start from d good ones.
        basis = (
            np.broadcast_to(np.eye(D), (n, D, D))
            if few
            else self.frames[self.centers.nearest(X, 1, n_jobs)[1][:, 0]]
        )
        for _ in range(1 if few else 2):
            basis = _leading_directions(self.model.jets(X, basis, n_jobs)[1:-1], dim)
        bend = np.zeros((n, D))
        if curvature:
            bend = self.model.jets(X, basis, n_jobs)[-1]
            bend -= np.einsum("nd,ndD->nD", np.einsum("ndD,nD->nd", basis, bend), basis)
        basis = basis @ self.axes
        return Tangent(basis.mT, basis, np.einsum("nA,AD->nD", bend, self.axes))


@kernel
def _leading_directions(vectors: FloatArray, count: int) -> FloatArray:
    """Return orthonormal bases, (n, count, D), for `vectors`, (t, n, D), by Gram-Schmidt with pivoting."""
    t, n, D = vectors.shape
    bases, rest = np.empty((n, count, D)), np.empty((t + count, D))
    for row in range(n):
        size = 1e-100
        for i, axis in np.ndindex(t, D):
            rest[i, axis], size = vectors[i, row, axis], max(size, abs(vectors[i, row, axis]))
        for i, axis in np.ndindex(count, D):  # far from the samples G is constant, and any plane will do
            rest[t + i, axis] = 1e-7 * size * (i == axis)
        for j in range(count):
            best, most = 0, 0.0
            for i in range(len(rest)):
                if linalg.dot(rest, i, rest, i) > most:
                    best, most = i, linalg.dot(rest, i, rest, i)
            for axis in range(D):
                bases[row, j, axis] = rest[best, axis] / np.sqrt(most)
            for i in range(len(rest) * (j + 1 < count)):
                along = linalg.dot(rest, i, bases[row], j)
                for axis in range(D):
                    rest[i, axis] -= along * bases[row, j, axis]
    return bases
