"""One wide chart for a cloud that is too sparse for its curvature, such as signals or images.

Tangent planes say little there. The chart keeps the ambient columns in their order, and its ConvResNet
convolves over them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, on_threads
from ...atlas import Charts, evenly
from ...model import Architecture, Level, Networks
from .._samples import Samples
from ._training_sets import Schedule, Training

_FEWEST_COLUMNS, _FEWEST_SAMPLES = 21, 200
_MOST_CONVOLVED = 5000  # columns
_POOR = 0.15  # a held-out error, over the targets' spread, from which constructed charts may be beaten
_FOLDS = 10  # each network of the ensemble leaves out one
_TRIAL = 6  # a trial takes this many times fewer steps
_GAIN = 0.9  # of the squared error, to which a trial must bring it
_PLACED = 0.7  # the same for a readout at each row, which a short trial flatters
_ALONE = 0.8  # the gate from which the constructed charts are dropped
_CORRELATED = 0.2


def is_sparse(samples: Samples, residuals: FloatArray) -> bool:
    """Whether the samples have many columns, and the constructed charts left much unexplained."""
    n, D = samples.X.shape
    poor = (residuals.std(axis=0) > _POOR * samples.Y.std(axis=0)).any()
    return bool(D >= _FEWEST_COLUMNS and n >= _FEWEST_SAMPLES and poor)


def filter_taps(X: FloatArray, length: int) -> IntArray | None:
    """Return the columns that a filter reads, from its first; None if their order means nothing.

    In an image, columns also correlate with those one row on, and a filter is three pixels square.
    """
    some, D = evenly(X, 500) - evenly(X, 500).mean(axis=0), X.shape[1]

    def correlation(lag: int) -> float:
        return np.vdot(some[:, lag:], some[:, :-lag]) / (np.vdot(some, some) + 1e-300) * D / (D - lag)

    if D > _MOST_CONVOLVED or correlation(1) < _CORRELATED:
        return None
    peaks = {w: correlation(w) - correlation(w - 2) for w in range(5, D // 4 + 1) if D % w == 0}
    if max(peaks.values(), default=0) > _CORRELATED / 2:
        return (np.arange(3)[:, None] * max(peaks, key=peaks.__getitem__) + np.arange(3)).ravel()
    return np.arange(min(length, D))


class _Member(NamedTuple):
    """One network, its residuals, (n, k), which are NaN outside its fold, and its losses."""

    networks: Networks
    residuals: FloatArray
    losses: FloatArray


@dataclass
class WideTrainer(Training):
    """Trains the wide chart, on samples from whose columns `origin` has been subtracted."""

    origin: FloatArray

    def run(
        self, levels: list[Level], residuals: FloatArray, thorough: bool
    ) -> tuple[list[Level], FloatArray]:
        """Put the wide chart before `levels` if it gains. Samples that no network left out get NaN."""
        (n, D), taps = self.samples.X.shape, self._taps
        channels = 128 if taps is None else max(16, 8 * round(4 * min(1, 700 / D / len(taps)) ** 0.5))
        shape = Architecture(2 if taps is None else 3, channels, 2, None)._replace(**self.architecture)
        schedule = Schedule(shape, taps, int(np.clip(0.4 * n, 800, 6000)) * (1 + thorough), self.labels)
        # Where a feature lies may matter or not, which only a trial can tell.
        rivals = [schedule._replace(placed=placed) for placed in [False, True][: 1 + (taps is not None)]]
        trials = self._train([own._replace(steps=own.steps // _TRIAL) for own in rivals], [0, 0], "Trial")
        shares = [self._stack(trial.residuals, residuals)[1] for trial in trials]
        if min(shares) > _GAIN and not thorough:
            return levels, residuals
        first, second = self._train(
            [rivals[-1 if shares[-1] < _PLACED * shares[0] else 0]] * 2, [0, 1], "Training"
        )
        self.history.append((first.losses + second.losses) / 2)
        new = np.fmin(first.residuals, second.residuals)
        if not (gate := self._stack(new, residuals)[0]):
            return levels, residuals
        joined = [
            np.hstack(pair) for pair in zip(first.networks.weights, second.networks.weights, strict=True)
        ]
        gate, networks = 1.0 if gate >= _ALONE else gate, replace(first.networks, weights=joined)
        blended = gate * new + (1 - gate) * residuals
        return [Level(self._chart, np.array([gate]), networks), *(levels if gate < 1 else [])], blended

    @cached_property
    def _taps(self) -> IntArray | None:
        return filter_taps(self.samples.X, self.architecture.get("kernel_size", 5))

    @cached_property
    def _chart(self) -> Charts:
        # A filter must see the same numbers wherever it stands, so the user's columns then share one origin.
        middle = self.samples.X.mean(axis=0)
        middle = middle if self._taps is None else (middle + self.origin).mean() - self.origin
        return Charts(middle[None], np.array([np.inf]), np.zeros((1, 1, len(middle))), np.zeros(1))

    @cached_property
    def _folds(self) -> IntArray:
        return self.rng.permutation(len(self.samples.X)) % _FOLDS

    def _train(self, schedules: list[Schedule], folds: list[int], label: str) -> list[_Member]:
        """Train a network for each schedule, without the samples of its fold."""
        from ._minibatches import descend_in_batches

        (X, Y, weights), centers, held = self.samples, self._chart.centers, [self._folds == f for f in folds]
        factor = 1 / np.sqrt(np.mean((X - centers) ** 2, keepdims=True))[None]
        z, seeds = ((X - centers) * factor[0]).astype(np.float32), self.rng.integers(2**62, size=2).tolist()
        tasks = [
            (z, Y, weights, held[i], schedule, seeds[i], self.device, label * (self.verbose and not i))
            for i, schedule in enumerate(schedules)
        ]
        room = np.ptp(Y, axis=0) * (2 if self.labels else 0.5)  # a wide margin tells how sure a label is
        bounds, members = np.array([[Y.min(axis=0) - room, Y.max(axis=0) + room]]), []
        taps = np.arange(X.shape[1]) if self._taps is None else self._taps
        depth = schedules[0].architecture.depth
        outcomes = on_threads(descend_in_batches, tasks, self.n_jobs)
        for (arrays, losses), own in zip(outcomes, held, strict=False):
            networks = Networks(
                centers, factor, arrays, depth, bounds, np.zeros(1, np.int64), taps, self.device
            )
            residuals, rows = np.full(Y.shape, np.nan), np.flatnonzero(own)
            residuals[rows] = Y[rows] - networks.jets(self._chart, X, rows, 0 * rows, 0 * rows, None)[0]
            members.append(_Member(networks, residuals, losses))
        return members

    def _stack(self, new: FloatArray, old: FloatArray) -> tuple[float, float]:
        """Return the share of `new` residuals that blends best with `old`, and the share of error left."""
        _, Y, weights = self.samples
        new = Y - np.clip(Y - new, -1, 1) if self.labels else new  # a score past its label is no error
        new, old = ((errors * np.sqrt(weights)[:, None])[~np.isnan(new)] for errors in (new, old))
        gate = float(np.clip(np.vdot(old, old - new) / (np.vdot(old - new, old - new) + 1e-300), 0, 1))
        return gate, float(np.sum((gate * new + (1 - gate) * old) ** 2) / (np.vdot(old, old) + 1e-300))
