"""A fitted function on a manifold, in the user's coordinates: everything that a model file holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._util import BoolArray, FloatArray, IntArray
from ..manifolds import Geometry
from ._error_bars import ErrorBars
from ._link import Angle, Link
from ._model import Model
from ._sample_errors import SampleErrors

_NORMAL_95 = 1.96


@dataclass(frozen=True)
class Group:
    """The outputs, (k,), that share a metric and charts, their model, and its error bars."""

    outputs: IntArray
    model: Model
    error_bars: ErrorBars | SampleErrors

    def moments(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the means and the variances of new observations, (2, n, k)."""
        if not (isinstance(self.error_bars, ErrorBars) and self._joined):
            return np.stack([self.model.jets(X, n_jobs=n_jobs)[0], self.error_bars.variance(X, n_jobs)])
        means, logs = np.split(self._joined.jets(X, n_jobs=n_jobs)[0], 2, axis=1)
        return np.stack([means, self.error_bars.variance(X, n_jobs, logs)])

    @cached_property
    def _joined(self) -> Model | None:
        return (
            self.model.joined(self.error_bars.log_variance)
            if isinstance(self.error_bars, ErrorBars)
            else None
        )


@dataclass(frozen=True)
class Fitted:
    """The geometry, its dimension, the embedded distinct sites, (n, D), and the function on them.

    The groups give the outputs themselves, or else the latent values of a `link`.
    """

    geometry: Geometry
    dim: int
    sites: FloatArray
    groups: list[Group]
    link: Link | None = None

    @property
    def n_outputs(self) -> int:
        return sum(len(group.outputs) for group in self.groups) // (1 + isinstance(self.link, Angle))

    def jets(
        self, points: FloatArray, directions: FloatArray | None = None, n_jobs: int | None = 1
    ) -> FloatArray:
        """Return the jets of all outputs at embedded points, as `Model.jets` does."""
        latent = self._gather(lambda group: group.model.jets(points, directions, n_jobs))
        return self.link.jets(latent) if self.link else latent

    def moments(self, points: FloatArray, n_jobs: int | None) -> tuple[FloatArray, FloatArray]:
        """Return the predictions, (n, k), and the variance of a new observation about each.

        Through a link it is that of the narrowest normal distribution whose 95% interval holds the true one.
        """
        latent, variance = self._gather(lambda group: group.moments(points, n_jobs))
        if not self.link:
            return latent, variance
        values = self.link.jets(latent[None])[0]
        low, high = self.link.interval(latent, _NORMAL_95 * variance**0.5)
        return values, (np.maximum(high - values, values - low) / _NORMAL_95) ** 2

    def interval(self, points: FloatArray, width: float, n_jobs: int | None) -> tuple[FloatArray, FloatArray]:
        """Return the outputs, each (n, k), at `width` latent standard deviations below and above the mean."""
        means, variance = self._gather(lambda group: group.moments(points, n_jobs))
        spreads = width * variance**0.5
        return self.link.interval(means, spreads) if self.link else (means - spreads, means + spreads)

    def in_support(self, points: FloatArray, n_jobs: int | None) -> BoolArray:
        """Return whether the samples support every output at each point."""
        return np.all([group.error_bars.in_support(points, n_jobs) for group in self.groups], axis=0)

    def check(self, n_features: int) -> None:
        """Raise ValueError unless the parts fit each other, and points of `n_features` columns."""
        D, outputs = self.geometry.n_coordinates(n_features), np.concatenate([g.outputs for g in self.groups])
        if (
            self.sites.shape[1:] != (D,)
            or not 1 <= self.dim <= D
            or sorted(outputs) != list(range(len(outputs)))
        ):
            raise ValueError("its geometry, samples and outputs do not match")
        if self.link:
            self.link.check(len(outputs))
        for group in self.groups:
            group.model.check(D, len(group.outputs))
            group.error_bars.check(D, len(group.outputs))

    def _gather(self, function: Callable[[Group], FloatArray]) -> FloatArray:
        if len(self.groups) == 1:
            return function(self.groups[0])
        order = np.argsort(np.concatenate([group.outputs for group in self.groups]))
        return np.concatenate([function(group) for group in self.groups], axis=-1)[..., order]
