"""Tangent planes and curvature of a bare point cloud, from a fit of the cloud to itself."""

from dataclasses import dataclass

import numpy as np

from .._util import FloatArray, on_threads, split
from ..atlas import Neighbours
from ..manifolds import Tangent
from ._model import Model

_FEW_COORDINATES = 8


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
            images = self.model.jets(X, basis, n_jobs)[1:-1].transpose(1, 0, 2)
            parts = [(images[part], dim) for part in split(n, 4096)]
            basis = np.concatenate(on_threads(_leading_directions, parts, n_jobs))
        bend = np.zeros((n, D))
        if curvature:
            bend = self.model.jets(X, basis, n_jobs)[-1]
            bend -= np.einsum("nd,ndD->nD", np.einsum("ndD,nD->nd", basis, bend), basis)
        basis = basis @ self.axes
        return Tangent(basis.mT, basis, np.einsum("nA,AD->nD", bend, self.axes))


def _leading_directions(vectors: FloatArray, count: int) -> FloatArray:
    return np.linalg.svd(vectors, full_matrices=False).Vh[:, :count]
