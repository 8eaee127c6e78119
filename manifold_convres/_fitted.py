"""A fitted function on a manifold, in the user's coordinates: everything that a model file holds."""

from dataclasses import dataclass, field

import numpy as np

from ._model import Model
from ._parallel import serial_blas, split
from ._spread import Evidence
from ._surface import Surface
from ._types import FloatArray
from .atlas import Charts
from .manifolds import Geometry, Tangent


@dataclass(frozen=True)
class Fitted:
    """The geometry, its dimension and atlas, the function on the embedded points, and the data behind it."""

    geometry: Geometry
    dim: int
    levels: list[Charts]
    model: Model
    evidence: Evidence
    _surface: list[Surface] = field(default_factory=list, init=False)  # learned when first needed

    def tangent(self, X: FloatArray, n_jobs: int | None, curvature: bool = False) -> Tangent:
        """Return the geometry's own tangent planes, or else those of a surface fitted to the samples."""
        if (known := self.geometry.tangent(X)) is not None:
            return known
        n, D = X.shape
        if self.dim == D:
            identity = np.broadcast_to(np.eye(D), (n, D, D))
            return Tangent(identity, identity, np.zeros((n, D)))
        if not self._surface:
            with serial_blas():
                self._surface.append(Surface.learn(self.evidence.sites, self.dim, n_jobs))
        return self._surface[0].tangent(X, curvature, n_jobs)

    def gradient(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return tangent gradients, (n, k, U), in the user's terms."""
        blocks = []
        for part in self._parts(X):
            frame, basis, _ = self.tangent(X[part], n_jobs)
            slopes = self.model.jets(self.geometry.embed(X[part]), frame.mT, n_jobs)[1:-1]
            blocks.append(slopes.transpose(1, 2, 0) @ basis)
        return np.concatenate(blocks)

    def laplacian(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the Laplacian, (n, k): the tangent Hessian's trace, plus the slope along the curvature."""
        blocks, model = [], self.model.constructed()
        for part in self._parts(X):
            frame, _, curvature = self.tangent(X[part], n_jobs, curvature=True)
            points = self.geometry.embed(X[part])
            trace = model.jets(points, frame.mT, n_jobs)[-1]
            blocks.append(trace + model.jets(points, curvature[:, None], n_jobs)[1])
        return np.concatenate(blocks)

    def raw_gradient(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the derivatives, (n, k, D), in the columns of `X`, normal directions included."""
        points = self.geometry.embed(X)
        n, E = points.shape
        slopes = self.model.jets(points, np.broadcast_to(np.eye(E), (n, E, E)), n_jobs)[1:-1]
        return self.geometry.pull_back(X, slopes.transpose(1, 2, 0))

    def _parts(self, X: FloatArray) -> list[slice]:
        return split(len(X), 2**21 / (self.dim * self.evidence.sites.shape[1]))
