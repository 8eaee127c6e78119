"""One Gaussian process prior for the whole function: a metric, two Materns, a linear trend and noise."""

from typing import NamedTuple

import numpy as np

from ..._util import FloatArray
from ._variogram import matern


class Parameters(NamedTuple):
    """The variogram, in units of the targets' spread and the cloud's size."""

    noise: float
    sill: float
    other_sill: float
    trend: float  # the variance of the slope
    smoothness: float
    other_smoothness: float
    other_length: float
    length: float


#: Each parameter has a log-normal prior, with this median and this spread of its log, and these limits.
MEDIANS = np.log(Parameters(0.004, 1, 0.05, 0.05, 3.0, 1.0, 1, 2))
SPREADS = np.array(Parameters(30, 30, 30, 30.0, 1.5, 0.7, 2, 1.5))
LOWEST = np.log(Parameters(1e-30, 1e-30, 1e-30, 1e-30, 0.3, 0.3, 1e-8, 1e-8))
HIGHEST = np.log(Parameters(1e30, 1e30, 1e30, 1e30, 60, 6, 100, 100))
#: The prior of charts that observe only their own samples, and adapt it to those.
SMOOTH = np.log(Parameters(1e-6, 1, 1e-30, 1e-30, 10, 1, 1, 0.5))
VARIANCES = np.arange(8) < 4
_TREND_LENGTH = 1000  # a Gaussian variogram this long is that of a plane


class Prior(NamedTuple):
    """A variogram of the distances between the points `X @ metric`."""

    logs: FloatArray  # of the `Parameters`
    metric: FloatArray  # (D, D), or one number
    size: float = 1.0  # of the cloud, in that metric
    distortion: float = 1.0  # the most by which the learned part of the metric favours one direction

    @property
    def parameters(self) -> Parameters:
        return Parameters(*np.exp(self.logs).tolist())

    @property
    def unit(self) -> float:
        """The unit of distance in the `mixtures`: the length of the first Matern."""
        return self.size * self.parameters.length

    def in_metric(self, metric: FloatArray) -> Prior:
        """Return the same prior for a `metric` that is a multiple of its own."""
        ratio = float(np.linalg.norm(metric) / np.linalg.norm(self.metric))
        return self._replace(metric=metric, size=self.size * ratio)

    def mixtures(self, smoother: float = 1.0, derivatives: bool = False) -> FloatArray:
        """Return the variogram without its noise, as weights to `tabulate`. `smoother` scales its smoothness.

        With `derivatives`, those in the logs of `Parameters[1:-1]` follow.
        """
        parts = self._components(smoother)
        rows = [parts.sum(axis=0), *parts[: 3 * derivatives]]
        for index, part in ((4, 0), (5, 1), (6, 1)) if derivatives else ():
            moved = self._replace(logs=self.logs + 1e-6 * (np.arange(8) == index))
            rows.append((moved._components(smoother)[part] - parts[part]) / 1e-6)
        return np.array(rows)

    def _components(self, smoother: float) -> FloatArray:
        p = self.parameters
        return np.array(
            [
                p.sill * matern(smoother * p.smoothness, 1),
                p.other_sill * matern(min(smoother * p.other_smoothness, 12), p.other_length / p.length),
                p.trend * _TREND_LENGTH**2 * matern(6, _TREND_LENGTH / p.length),
            ]
        )
