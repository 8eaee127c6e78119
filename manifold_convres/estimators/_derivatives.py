"""Derivatives of a fitted function along its manifold."""

from dataclasses import dataclass

import numpy as np

from .._util import FloatArray, serial_blas, split
from ..fitting.constructed import learn_retraction
from ..manifolds import Geometry, Tangent
from ..model import Fitted, Retraction


@dataclass
class Tangents:
    """The tangent planes of a geometry. A bare cloud's surface is learned from `sites` when first needed."""

    geometry: Geometry
    sites: FloatArray
    dim: int
    _retraction: Retraction | None = None

    def at(self, X: FloatArray, n_jobs: int | None, curvature: bool = False) -> Tangent:
        """Return the geometry's own tangent planes, or else those of a surface fitted to the samples."""
        if (known := self.geometry.tangent(X)) is not None:
            return known
        n, D = X.shape
        if self.dim == D:
            identity = np.broadcast_to(np.eye(D), (n, D, D))
            return Tangent(identity, identity, np.zeros((n, D)))
        if self._retraction is None:
            with serial_blas():
                self._retraction = learn_retraction(self.sites, self.dim, n_jobs)
        return self._retraction.tangent(X, curvature, n_jobs)


class Derivatives:
    """The gradient and the Laplacian of `fitted`."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.tangent = fitted, Tangents(fitted.geometry, fitted.sites, fitted.dim).at

    def gradient(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return tangent gradients, (n, k, U), in the user's terms."""
        blocks = []
        for part in self._parts(X):
            frame, basis, _ = self.tangent(X[part], n_jobs)
            slopes = self.fitted.jets(self.fitted.geometry.embed(X[part]), frame.mT, n_jobs)[1:-1]
            blocks.append(slopes.transpose(1, 2, 0) @ basis)
        return np.concatenate(blocks)

    def laplacian(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the Laplacian, (n, k): the tangent Hessian's trace, plus the slope along the curvature."""
        blocks = []
        for part in self._parts(X):
            frame, _, curvature = self.tangent(X[part], n_jobs, curvature=True)
            points = self.fitted.geometry.embed(X[part])
            trace = self.fitted.jets(points, frame.mT, n_jobs)[-1]
            blocks.append(trace + self.fitted.jets(points, curvature[:, None], n_jobs)[1])
        return np.concatenate(blocks)

    def _parts(self, X: FloatArray) -> list[slice]:
        return split(len(X), 2**21 / (self.fitted.dim * self.fitted.sites.shape[1]))
