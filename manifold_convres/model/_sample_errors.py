"""The error bars of a file of format 1, which holds the samples' held-out errors in place of a posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from .._util import BoolArray, FloatArray, IntArray, on_threads, split
from ..atlas import Neighbours
from ._blend import blend
from ._model import Model

_AVERAGED = 32  # neighbours whose squared errors make a local variance
_SUPPORTING = 12  # a sample supports points about as far away as its twelfth neighbour
_CONSULTED = 16  # nearest samples whose spacing counts


@dataclass(frozen=True)
class SampleErrors:
    """The distinct sites, (n, D), and the mean squared held-out error, (n, k), of the samples at each."""

    model: Model
    sites: FloatArray
    squared_errors: FloatArray

    def in_support(self, X: FloatArray, n_jobs: int | None) -> BoolArray:
        """Return whether each point is about as near to the samples as they are to each other."""
        supported = np.empty(len(X), dtype=bool)
        for rows, distances, found in self._nearest(X, _CONSULTED, n_jobs):
            supported[rows] = self._gaps(distances, found, n_jobs) == 0
        return supported

    def variance(self, X: FloatArray, n_jobs: int | None) -> FloatArray:
        """Return the variance, (n, k), of a new observation about the prediction.

        It is a calibrated local mean of squared held-out errors. In gaps wider than those among the
        samples, it grows at the function's typical slope, up to the function's whole variance. It
        is never much less than the charts differ, which shows errors between the rows of a grid that
        leaving out one sample hides.
        """
        factor, slope, ceiling = self._calibration
        variance = np.empty((len(X), len(factor)))
        for rows, distances, found in self._nearest(X, _AVERAGED, n_jobs):
            growth = slope * self._gaps(distances, found, n_jobs)[:, None]
            variance[rows] = factor * self._local(distances, found) + ceiling * np.tanh(growth) ** 2
        return np.maximum(variance, 4 * _disagreement(self.model, X, n_jobs))

    def check(self, D: int, k: int) -> None:
        """Raise ValueError unless the arrays describe `k` outputs in `D` dimensions."""
        self.model.check(D, k)
        if (self.sites.shape[1:], self.squared_errors.shape) != ((D,), (len(self.sites), k)):
            raise ValueError("its samples and their errors do not match")

    def _nearest(
        self, X: FloatArray, k: int, n_jobs: int | None
    ) -> Iterator[tuple[IntArray, FloatArray, IntArray]]:
        """Yield blocks of rows, with the distances and indices of their `k` nearest sites."""
        # Searches that follow each other along a line find the tree still in the cache.
        order = np.argsort(X @ np.ones(X.shape[1]))
        for part in split(len(X), 2**21 / k / self.squared_errors.shape[1]):
            yield order[part], *self._neighbours.nearest(X[order[part]], min(k, len(self.sites)), n_jobs)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.sites)

    def _gaps(self, distances: FloatArray, found: IntArray, n_jobs: int | None) -> FloatArray:
        """Return how much farther each point is from the samples than they are, nearby, from each other."""
        distances, found = distances[:, :_CONSULTED], found[:, :_CONSULTED]
        gaps = np.zeros(len(found))
        # A point that is much nearer to one sample than to the others needs no second look.
        lonely = np.flatnonzero(distances[:, 0] > 0.25 * distances[:, -1])
        sites, back = np.unique(found[lonely], return_inverse=True)
        around = self._neighbours.nearest(self.sites[sites], min(_SUPPORTING + 1, len(self.sites)), n_jobs)[0]
        # A quantile keeps a few isolated samples from vouching for the whole void around them.
        spacing = np.sort(around.max(axis=1)[back], axis=1)[:, 2 * found.shape[1] // 3]
        gaps[lonely] = distances[lonely, 0] - 1.25 * spacing
        return gaps.clip(0)

    def _local(self, distances: FloatArray, found: IntArray) -> FloatArray:
        # The farthest neighbour has next to no weight, so the mean does not jump when it is replaced.
        weights = (1.001 - distances / (distances.max(axis=1, keepdims=True) + 1e-300)) ** 1.5
        return np.einsum(
            "nj,njk->nk", weights / weights.sum(axis=1, keepdims=True), self.squared_errors[found]
        )

    @cached_property
    def _calibration(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The factor that makes 95% intervals hold, the typical slope over the spread, and the variance."""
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


@dataclass(frozen=True)
class _WithSquares:
    """Pieces whose outputs are followed by their squares."""

    pieces: Any

    def jets(self, *arguments: Any) -> FloatArray:
        values = self.pieces.jets(*arguments)
        return np.concatenate([values, values * values], axis=2)


def _disagreement(model: Model, X: FloatArray, n_jobs: int | None) -> FloatArray:
    """Return the variance, (n, k), of the charts' values under the partition of unity."""
    levels = [replace(level, pieces=cast(Any, _WithSquares(level.pieces))) for level in model.levels]
    tasks = [(levels, np.array(X[part], order="C")) for part in split(len(X), 32_768 / len(model.scale))]
    mean, square = np.split(np.concatenate(on_threads(blend, tasks, n_jobs), axis=1)[0], 2, axis=1)
    return np.clip(square - mean * mean - 1e-15, 0, 1 / 16) * model.scale**2
