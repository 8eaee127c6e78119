"""Error bars, and whether there is data near a point, from the samples and their held-out errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ._model import Model
from ._parallel import split
from ._types import BoolArray, FloatArray, IntArray
from .atlas import Neighbours

_AVERAGED = 32  # neighbours whose squared errors make a local variance
_SUPPORTING = 12  # a sample supports points about as far away as its twelfth neighbour


@dataclass(frozen=True)
class Evidence:
    """The distinct sites, (n, D), and the mean squared held-out error, (n, k), of the samples at each."""

    model: Model
    sites: FloatArray
    squared_errors: FloatArray

    def in_support(self, X: FloatArray, n_jobs: int | None) -> BoolArray:
        distances, nearest = self._neighbours.nearest(X, 1, n_jobs)
        return distances[:, 0] <= 1.25 * self._spacing(nearest[:, 0], n_jobs) * (1 + 1e-9)

    def variance(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the variance, (n, k), of a new observation about the prediction.

        It is a calibrated local mean of squared held-out errors. In gaps wider than those among the
        samples, it grows at the function's typical slope, up to the function's whole variance.
        """
        factor, slope, ceiling = self._calibration
        blocks = []
        for part in split(len(X), 2**22 / _AVERAGED / len(factor)):
            distances, found = self._neighbours.nearest(X[part], min(_AVERAGED, len(self.sites)), n_jobs)
            gap = distances[:, 0].copy()
            # Only a point far from its nearest sample, compared with the others, can be in a gap.
            lonely = gap > 0.25 * distances[:, -1]
            gap[lonely] -= 0.6 * self._spacing(found[lonely, 0], n_jobs)
            growth = slope * np.where(lonely, gap.clip(0), 0)[:, None]
            blocks.append(factor * self._local(distances, found) + ceiling * np.tanh(growth) ** 2)
        return np.concatenate(blocks)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.sites)

    def _spacing(self, sites: IntArray, n_jobs: int | None) -> FloatArray:
        distinct, back = np.unique(sites, return_inverse=True)
        k = min(_SUPPORTING + 1, len(self.sites))
        return self._neighbours.nearest(self.sites[distinct], k, n_jobs)[0].max(axis=1, initial=0)[back]

    def _local(self, distances: FloatArray, found: IntArray) -> FloatArray:
        # The farthest neighbour has next to no weight, so the mean does not jump when it is replaced.
        weights = (1.001 - distances / (distances.max(axis=1, keepdims=True) + 1e-300)) ** 1.5
        return np.einsum(
            "nj,njk->nk", weights / weights.sum(axis=1, keepdims=True), self.squared_errors[found]
        )

    @cached_property
    def _calibration(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The factor that makes 95% intervals hold, the typical slope per unit of spread, and the variance."""
        n, k = self.squared_errors.shape
        if n < 3:
            return np.ones(k), np.ones(k), self.model.scale**2
        rows = np.arange(0, n, 1 + n // 4000)
        distances, found = self._neighbours.nearest(self.sites[rows], min(_AVERAGED + 1, n))
        ratios = self.squared_errors[rows] / (self._local(distances[:, 1:], found[:, 1:]) + 1e-300)
        factor = np.clip(np.quantile(ratios, 0.95, axis=0) / 1.96**2, 0.5, 4)
        here, there = (self.model.jets(self.sites[found[:, j]])[0] for j in (0, -1))
        spread = here.std(axis=0)
        slopes = (here - there) / (spread + 1e-300) / distances[:, -1:]
        return factor, np.sqrt(np.mean(slopes**2, axis=0) / 2), spread**2
