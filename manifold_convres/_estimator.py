"""What the regressor and the classifier share: parameters, the fit, and the exports."""

from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from . import _file
from ._fitted import Fitted
from ._model import construct
from ._parallel import serial_blas
from ._spread import Evidence
from ._types import BoolArray, FloatArray, IntArray
from ._validation import check_atlas_parameters, check_points
from .atlas import Atlas, cover, distinct_sites
from .manifolds import Geometry, as_geometry
from .solvers import MAX_DEGREE

if TYPE_CHECKING:
    import torch

    from .nn import ConvResNet

SOLVERS = ("auto", "construct")


@dataclass(eq=False, repr=False)
class AtlasEstimator(BaseEstimator):
    """A function of `k` real outputs, fitted chart by chart. `ManifoldRegressor` documents the parameters."""

    manifold: Any = None
    solver: str = "auto"
    intrinsic_dim: int | None = None
    radius: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: Any = 0
    verbose: bool = False
    degree: int | None = None

    def _check_fit(self, X: Any) -> tuple[Geometry, FloatArray]:
        check_atlas_parameters(self)
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}, not {self.solver!r}.")
        if self.degree is not None:
            check_scalar(self.degree, "degree", Integral, min_val=0, max_val=MAX_DEGREE)
        geometry = as_geometry(self.manifold)
        return geometry, check_points(self, geometry, X, reset=True)

    def _fit(
        self, geometry: Geometry, X: FloatArray, Y: FloatArray, weights: FloatArray
    ) -> tuple[Fitted, FloatArray]:
        """Fit `Y`, (n, k), in each embedding on offer. Return the best fit and its held-out RMSE, (k,)."""
        if not weights.all():
            X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
        with serial_blas():
            fits = [self._fit_embedded(candidate, X, Y, weights) for candidate in geometry.candidates(X)]
        return min(fits, key=lambda fit: np.log(fit[1] + 1e-300).sum())

    def _fit_embedded(
        self, geometry: Geometry, X: FloatArray, Y: FloatArray, weights: FloatArray
    ) -> tuple[Fitted, FloatArray]:
        points = geometry.embed(X)
        first, site = distinct_sites(points)
        sites, mass = np.ascontiguousarray(points[first]), np.bincount(site, weights)
        # Repeated measurements become one heavier sample. Their scatter still counts as error.
        means = Y[first] + _site_means(Y - Y[first][site], site, weights, mass)
        scatter = _site_means((Y - means[site]) ** 2, site, weights, mass)

        rng = np.random.default_rng(self.random_state)
        atlas = cover(sites, self.intrinsic_dim or geometry.dim, self.radius, rng, self.n_jobs)
        model, residuals = construct(
            sites, means, mass, atlas, MAX_DEGREE if self.degree is None else self.degree,
            finest_only=self.radius is not None, n_jobs=self.n_jobs, verbose=bool(self.verbose),
        )  # fmt: skip
        squared_errors = residuals**2 + scatter
        fitted = Fitted(geometry, atlas.dim, atlas.charts, model, Evidence(model, sites, squared_errors))
        return fitted, np.sqrt(mass @ squared_errors / mass.sum())

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted, self.intrinsic_dim_ = fitted, fitted.dim
        self.atlas_ = Atlas(self.radius, self.intrinsic_dim, self.manifold, self.n_jobs, self.random_state)
        self.atlas_._adopt(fitted.geometry, fitted.dim, fitted.levels)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(self.atlas_, name, getattr(self, name))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _check_queries(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        return check_points(self, self._fitted.geometry, X, reset=False)

    def _outputs(self, X: FloatArray) -> FloatArray:
        return self._fitted.model.jets(self._fitted.geometry.embed(X), n_jobs=self.n_jobs)[0]

    def _is_scalar(self) -> bool:
        """Whether results drop the axis of outputs."""
        return len(self._fitted.model.scale) == 1

    def in_support(self, X: Any) -> BoolArray:
        """Return whether each point has samples near enough, for their spacing, to trust the prediction."""
        X = self._check_queries(X)
        return self._fitted.evidence.in_support(self._fitted.geometry.embed(X), self.n_jobs)

    def to_torch(self) -> "torch.nn.Module":
        """Return the fitted function as a torch module, differentiable once in its input."""
        from ._torch import FittedModule

        check_is_fitted(self)
        return FittedModule(self._fitted, self.n_features_in_, self._is_scalar(), self.n_jobs)

    def to_convresnet(self) -> "ConvResNet":
        """Return the whole model as one literal float64 `nn.ConvResNet` of the embedded coordinates.

        Raises
        ------
        ValueError
            If the network would be too large, or if chart membership needs a mesh's connectivity.
        """
        from .nn._assembled import assemble

        check_is_fitted(self)
        if self._fitted.geometry.needs_connectivity:
            raise ValueError(
                "A model fitted on a mesh finds its charts through the mesh's connectivity, which a "
                "ConvResNet cannot do. Use to_torch(), or fit with manifold=None."
            )
        return assemble(self._fitted.model, self._is_scalar())

    def save(self, path: str | PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the model to one file, atomically. `load` returns it, with `metadata` (any JSON) as `metadata_`."""
        check_is_fitted(self)
        _file.write(
            path, self, self._fitted, getattr(self, "metadata_", {}) if metadata is None else metadata
        )


def _site_means(values: FloatArray, site: IntArray, weights: FloatArray, mass: FloatArray) -> FloatArray:
    return np.stack([np.bincount(site, weights * column) / mass for column in values.T], axis=1)
