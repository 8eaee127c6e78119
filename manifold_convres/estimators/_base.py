"""What the regressor and the classifier share: parameters, checks and the exports."""

import re
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._util import BoolArray, FloatArray
from ..export import write_model
from ..manifolds import Geometry, as_geometry
from ..model import MAX_DEGREE, Fitted
from ._atlas import Atlas
from ._fit import architecture_of
from ._manifold import Manifold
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

    if TYPE_CHECKING:
        n_features_in_ = 0

    def _check_fit(self, X: Any) -> tuple[Geometry, FloatArray]:
        check_atlas_parameters(self)
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}, not {self.solver!r}.")
        if self.degree is not None:
            check_scalar(self.degree, "degree", Integral, min_val=0, max_val=MAX_DEGREE)
        for name, size in architecture_of(self).items():
            check_scalar(size, name, Integral, min_val=1, max_val=_LARGEST[name])
        _check_device(self.device)
        geometry = as_geometry(self.manifold)
        return geometry, check_points(self, geometry, X, reset=True)

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted, self.intrinsic_dim_ = fitted, fitted.dim
        self._manifold = Manifold(fitted.geometry, fitted.sites, fitted.dim, self.n_features_in_, self.n_jobs)
        self.atlas_ = Atlas(self.radius, self.intrinsic_dim, self.manifold, self.n_jobs, self.random_state)
        first = next(group.model for group in fitted.groups if 0 in group.outputs)
        self.atlas_._adopt(
            self._manifold,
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
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        self._manifold.n_jobs = self.n_jobs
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

    def to_torch(self) -> torch.nn.Module:
        """Return the fitted function as a module of plain torch operations."""
        from ..export.torch_module import FittedModule

        check_is_fitted(self)
        return FittedModule(self._fitted, self.n_features_in_, self._is_scalar())

    def to_convresnet(self) -> ConvResNet:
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
