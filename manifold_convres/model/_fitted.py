"""A fitted function on a manifold, in the user's coordinates: everything that a model file holds."""

from dataclasses import dataclass

import numpy as np

from .._util import FloatArray
from ..manifolds import Geometry
from ._error_bars import ErrorBars
from ._model import Model


@dataclass(frozen=True)
class Fitted:
    """The geometry, its dimension, the function on the embedded points, and the data behind it."""

    geometry: Geometry
    dim: int
    model: Model
    error_bars: ErrorBars

    def check(self, n_features: int) -> None:
        """Raise ValueError unless the parts fit each other, and points of `n_features` columns."""
        D, (k,), bars = self.geometry.n_coordinates(n_features), self.model.scale.shape, self.error_bars
        found = bars.sites.shape, bars.squared_errors.shape, self.model.offset.shape
        if found != ((len(bars.sites), D), (len(bars.sites), k), (k,)) or not 1 <= self.dim <= D:
            raise ValueError("its geometry, samples and outputs do not match")
        if bars.model is not self.model or not np.isposinf(self.model.levels[-1].charts.radii).all():
            raise ValueError("its levels are incomplete")
        for level in self.model.levels:
            level.check(D, k)

    def raw_gradient(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the derivatives, (n, k, D), in the columns of `X`, normal directions included."""
        points = self.geometry.embed(X)
        n, E = points.shape
        slopes = self.model.jets(points, np.broadcast_to(np.eye(E), (n, E, E)), n_jobs)[1:-1]
        return self.geometry.pull_back(X, slopes.transpose(1, 2, 0))
