"""What the regressor and the classifier share: parameters, the fit, and the exports."""

import re
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._util import BoolArray, FloatArray, IntArray, serial_blas
from ..atlas import distinct_sites
from ..export import write_model
from ..fitting import Samples, calibrate, weight_patterns
from ..fitting.constructed import Construction, Options, construct
from ..fitting.trained import Trainer
from ..manifolds import Geometry, as_geometry
from ..model import MAX_DEGREE, Architecture, Fitted, Group
from ._atlas import Atlas, find_dimension
from ._derivatives import Derivatives, Tangents
from ._gradients import site_slopes
from ._validation import check_atlas_parameters, check_points

if TYPE_CHECKING:
    import torch

    from ..nn import ConvResNet

SOLVERS = ("auto", "construct", "train")
_LARGEST = {"n_blocks": 64, "n_channels": 1024, "depth": 64, "kernel_size": 1024}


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
    n_blocks: int | None = None
    n_channels: int | None = None
    depth: int | None = None
    kernel_size: int | None = None

    def _check_fit(self, X: Any) -> tuple[Geometry, FloatArray]:
        check_atlas_parameters(self)
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}, not {self.solver!r}.")
        if self.degree is not None:
            check_scalar(self.degree, "degree", Integral, min_val=0, max_val=MAX_DEGREE)
        for name, size in self._architecture().items():
            check_scalar(size, name, Integral, min_val=1, max_val=_LARGEST[name])
        _check_device(self.device)
        geometry = as_geometry(self.manifold)
        return geometry, check_points(self, geometry, X, reset=True)

    @serial_blas()
    def _fit(
        self,
        geometry: Geometry,
        X: FloatArray,
        Y: FloatArray,
        weights: FloatArray,
        labels: bool = False,
        noise: float | None = None,
        gradients: FloatArray | None = None,
    ) -> tuple[Fitted, FloatArray]:
        """Fit `Y`, (n, k), which may be `labels`. Return the fit and its held-out residuals, (n, k).

        The weights are (n, k), or (n, 1) for all outputs. A cell of weight zero is not read.
        The `gradients` are (n, k, U), and NaN where unknown.
        """
        self.loss_history_: list[FloatArray] = []
        geometries, dim = geometry.candidates(X), self.intrinsic_dim
        sites: list[FloatArray] = []
        groups, residuals = [], np.zeros(Y.shape)
        for rows, outputs, own in weight_patterns(weights, Y.shape[1], gradients):
            samples = Samples(X[rows], Y[rows].take(outputs, axis=1), own)
            given = None if gradients is None else gradients[rows][:, outputs]
            first, *others = (
                self._construct(candidate, samples, given, dim, labels, noise) for candidate in geometries
            )
            trusted = [first, *(other for other in others if _agree_between(first, other, *samples[:2]))]
            best = min(trusted, key=lambda attempt: np.log(own @ attempt.row_residuals**2 + 1e-300).sum())
            if self.solver != "construct" and noise != 0:
                best = best._replace(fits=[self._train(fit, labels) for fit in best.fits])
            residuals[np.arange(len(X))[rows, None], outputs] = missed = best.row_residuals
            squares = _site_means(missed**2, best.site, own)
            for fit in best.fits:
                groups.append(Group(outputs[fit.outputs], fit.model, calibrate(fit, squares[:, fit.outputs])))
            # The outputs with the most samples settle the embedding and the dimension for all.
            geometries, dim, sites = [best.geometry], best.dim, [*sites, best.sites]
        union = np.unique(np.concatenate(sites), axis=0) if len(sites) > 1 else best.sites
        return Fitted(best.geometry, best.dim, union, groups), residuals

    def _construct(
        self, geometry: Geometry, rows: Samples, gradients: FloatArray | None, dim: int | None, labels: bool, noise: float | None
    ) -> "_Attempt":
        points, Y, weights = geometry.embed(rows.X), rows.Y, rows.weights
        first, site = distinct_sites(points, self.n_jobs)
        sites, means = np.ascontiguousarray(points[first]), Y[first]
        # Repeated measurements become one heavier sample. Their scatter still counts as error.
        if len(first) < len(Y):
            means += _site_means(Y - means[site], site, weights)
        scatter, bare = Y - means[site], type(geometry) is Geometry
        dim, blocks = find_dimension(sites, dim or geometry.dim), geometry.blocks(rows.X.shape[1])
        options = Options(
            dim, MAX_DEGREE if self.degree is None else self.degree, self.radius, bare=bare,
            # A mesh's further coordinates keep its sheets apart, which a metric could undo.
            metric=self.radius is None and (blocks is not None or not geometry.needs_connectivity),
            blocks=blocks, noise=noise, shared=labels, n_jobs=self.n_jobs, verbose=bool(self.verbose),
        )  # fmt: skip
        samples = Samples(sites, means, np.bincount(site, weights).astype(float))
        slopes = None
        if gradients is not None and not np.isnan(gradients).all():
            tangent = Tangents(geometry, sites, dim).at(rows.X, self.n_jobs)
            slopes = site_slopes(tangent, gradients, weights, first, site)
        fits = construct(samples, options, weights.mean(), weights @ scatter**2 / weights.sum(), slopes)
        return _Attempt(geometry, dim, sites, fits, site, scatter)

    def _train(self, fit: Construction, labels: bool) -> Construction:
        trainer = Trainer(
            fit.samples, fit.cover, self._architecture(), labels, self.device,
            np.random.default_rng(self.random_state), self.n_jobs, bool(self.verbose), self.loss_history_,
        )  # fmt: skip
        levels, residuals = trainer.run(fit.model.levels, fit.held_out[:, 0], self.solver == "train")
        held_out = np.concatenate([residuals[:, None], fit.held_out[:, 1:]], axis=1)
        return fit._replace(model=replace(fit.model, levels=levels), held_out=held_out)

    def _architecture(self) -> dict[str, int]:
        return {name: size for name in Architecture._fields if (size := getattr(self, name)) is not None}

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted, self.intrinsic_dim_ = fitted, fitted.dim
        self._derivatives = Derivatives(fitted)
        self.atlas_ = Atlas(self.radius, self.intrinsic_dim, self.manifold, self.n_jobs, self.random_state)
        first = next(group.model for group in fitted.groups if 0 in group.outputs)
        self.atlas_._adopt(
            fitted.geometry,
            fitted.dim,
            [level.charts for level in first.levels],
            [level.gates for level in first.levels],
            first.origin,
            first.metric,
        )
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
        return self._fitted.jets(self._fitted.geometry.embed(X), n_jobs=self.n_jobs)[0]

    def _is_scalar(self) -> bool:
        """Whether results drop the axis of outputs."""
        return self._fitted.n_outputs == 1

    def in_support(self, X: Any) -> BoolArray:
        """Return whether each point has samples near enough, for their spacing, to trust the prediction."""
        X = self._check_queries(X)
        return self._fitted.in_support(self._fitted.geometry.embed(X), self.n_jobs)

    def to_torch(self) -> "torch.nn.Module":
        """Return the fitted function as a torch module, differentiable once in its input."""
        from ..export.torch_module import FittedModule

        check_is_fitted(self)
        return FittedModule(self._fitted, self.n_features_in_, self._is_scalar(), self.n_jobs)

    def to_convresnet(self) -> "ConvResNet":
        """Return the whole model as one literal float64 `nn.ConvResNet` of the embedded coordinates.

        Raises
        ------
        ValueError
            If the network would be too large, or if chart membership needs a mesh's connectivity.
        """
        from ..export.literal import assemble

        check_is_fitted(self)
        if self._fitted.geometry.needs_connectivity:
            raise ValueError(
                "A model fitted on a mesh finds its charts through the mesh's connectivity, which a "
                "ConvResNet cannot do. Use to_torch(), or fit with manifold=None."
            )
        return assemble(self._fitted, self._is_scalar())

    def save(self, path: str | PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the model to one file, atomically. `load` gives `metadata` (any JSON) as `metadata_`."""
        check_is_fitted(self)
        write_model(
            path,
            self._estimator_kind,
            self,
            self._fitted,
            getattr(self, "metadata_", {}) if metadata is None else metadata,
        )


class _Attempt(NamedTuple):
    """A model of the distinct sites, in one embedding."""

    geometry: Geometry
    dim: int
    sites: FloatArray
    fits: list[Construction]
    site: IntArray  # (n,): the site of each row
    scatter: FloatArray  # (n, k): each row's target less its site's mean

    @property
    def row_residuals(self) -> FloatArray:
        residuals = self.scatter.copy()
        for fit in self.fits:
            residuals[:, fit.outputs] += fit.residuals[self.site]
        return residuals

    def values(self, X: FloatArray) -> FloatArray:
        values = np.empty((len(X), self.scatter.shape[1]))
        for fit in self.fits:
            values[:, fit.outputs] = fit.model.jets(self.geometry.embed(X))[0]
        return values


def _check_device(device: Any) -> None:
    if device == "cpu":
        return
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d\d?)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or a name such as 'cuda:1', not {device!r}.")
    from ..nn.device import has_device

    if not has_device(device):
        raise ValueError(
            f"device={device!r} asks for a GPU that torch cannot find. Use device='cpu', or install a CUDA "
            "build of torch on a machine with an NVIDIA GPU."
        )


def _agree_between(first: _Attempt, other: _Attempt, X: FloatArray, Y: FloatArray) -> bool:
    """Whether `other` stays near `first` halfway between neighbouring samples.

    Held-out samples cannot show a leak between close sheets if it happens only away from the vertices.
    """
    row = np.unique(first.site, return_index=True)[1]
    cover = first.fits[0].cover
    patches = row[cover.tree.order[cover.balls.neighbours[:1000, :4]]]
    halfway = ((X[patches[:, :1]] + X[patches]) / 2).reshape(-1, X.shape[1])
    gap = first.values(halfway) - other.values(halfway)
    allowed = 9 * (first.row_residuals**2).mean(axis=0) + 0.02**2 * Y.var(axis=0)
    return bool(((gap**2).mean(axis=0) <= allowed).all())


def _site_means(values: FloatArray, site: IntArray, weights: FloatArray) -> FloatArray:
    shares = weights / np.bincount(site, weights)[site]
    return sparse.coo_array((shares, (site, np.arange(len(site))))) @ values
