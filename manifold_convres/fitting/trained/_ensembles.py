"""Ensembles of ConvResNets along discontinuities, in front of the other charts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._util import FloatArray, IntArray, on_workers, split, thread_count
from ...atlas import FULL_COVER, Charts, Cover, normaliser, principal_axes
from ...model import Architecture, Level, Networks
from .._gates import stacking_gates
from ._training_sets import Batch, Settings, Training, joined

# A jump needs depth: one layer bends the border, the next steepens it.
_JUMPS = Settings(Architecture(2, 24, 2, None), steps=500, rate=0.02, folds=6, rotated=True, huber=0.5)
_LABELS = Settings(Architecture(2, 24, 2, None), steps=400, rate=0.01, folds=6)

_GROUP = 3000  # the most samples along a discontinuity that one ensemble learns
_GAIN = 0.9  # of their squared error, to which a trial must bring it
_MOST_AXES = 16
_BLOCK = {"cpu": 2**19, "cuda": 2**28}  # activations in one descent: within the cache, or about a gigabyte

Group = tuple[IntArray, IntArray]  # charts, and their samples


@dataclass
class EnsembleTrainer(Training):
    """Adds a trained level on balls of `cover`."""

    cover: Cover

    @cached_property
    def charts(self) -> Charts:
        """The finest charts, around the samples `cover.balls.neighbours`."""
        return self.cover.patches(self.cover.balls).charts(FULL_COVER)

    def run(
        self, broken: IntArray, levels: list[Level], residuals: FloatArray
    ) -> tuple[list[Level], FloatArray]:
        """Train on the `broken` charts if a trial gains. Return all levels and held-out residuals, (n, k)."""
        settings = _LABELS if self.labels else _JUMPS
        groups = list(_groups(np.arange(len(broken)), self.charts.centers[broken], self._patches[broken]))
        if len(groups) > 2 and not self._passes_trial(broken, groups, residuals, settings):
            return levels, residuals
        level, residuals = self._level(broken, groups, residuals, settings)
        return [level, *levels] if level.gates.any() else levels, residuals

    @property
    def _patches(self) -> IntArray:
        return self.cover.balls.neighbours

    def _passes_trial(
        self, which: IntArray, groups: list[Group], residuals: FloatArray, settings: Settings
    ) -> bool:
        """Whether a short training gains on the worst group."""
        relative = residuals**2 / (np.mean(residuals**2, axis=0) + 1e-300)
        charts, members = max(groups, key=lambda group: relative[group[1]].sum())
        short, worst = settings._replace(steps=settings.steps * 2 // 5, folds=3), np.sort(which[charts])
        after = replace(self, history=[])._level(worst, [(np.arange(len(worst)), members)], residuals, short)[
            1
        ]
        new, old = (np.sum(errors[members] ** 2, axis=0) for errors in (after, residuals))
        return bool((new < _GAIN * old).any())

    def _level(
        self, which: IntArray, groups: list[Group], residuals: FloatArray, settings: Settings
    ) -> tuple[Level, FloatArray]:
        """Train an ensemble for each group of the charts `which`, and open the gates of those that gain."""
        X, Y, _ = self.samples
        folds, owners = self.rng.permutation(len(X)) % settings.folds, np.empty(len(which), np.int64)
        for index, (charts, _) in enumerate(groups):
            owners[charts] = index
        networks = self._train([members for _, members in groups], folds, settings, owners)

        # Each sample in a chart's support, predicted by the one network of that chart which never saw it.
        sites = np.unique(np.concatenate([members for _, members in groups]))
        rows, charts = self.charts.index.holding(X[sites])
        rows = sites[rows]
        bumps = self.charts.bumps(X, rows, charts)
        shares = bumps * normaliser(np.bincount(rows, bumps), FULL_COVER)[0][rows]
        trained = np.isin(charts, which)
        rows, slots, shares = rows[trained], which.searchsorted(charts[trained]), shares[trained]
        errors = Y[rows]
        for fold in range(settings.folds):
            own = folds[rows] == fold
            member = replace(networks, weights=[weight[:, fold, None] for weight in networks.weights])
            errors[own] -= member.jets(self.charts, X, rows[own], which[slots[own]], slots[own], None)[0]

        def blended(gates: FloatArray) -> tuple[FloatArray, FloatArray]:
            weights, sums = shares * gates[slots], np.zeros(Y.shape)
            np.add.at(sums, rows, weights[:, None] * errors)
            return np.bincount(rows, weights, len(X)).astype(float)[:, None], sums

        taken, sums = blended(np.ones(len(which)))
        gates = self._gates(which, groups, sums / np.maximum(taken, 1e-300), residuals, taken[:, 0] > 0)
        taken, sums = blended(gates)
        return Level.gated(self.charts, which, gates, networks), sums + (1 - taken) * residuals

    def _gates(
        self,
        which: IntArray,
        groups: list[Group],
        new: FloatArray,
        old: FloatArray,
        known: np.ndarray,
    ) -> FloatArray:
        """Gate each group as a whole, then shut the charts in which the networks are twice as bad.

        One sample on the wrong side of a jump would decide a single chart's gate, and against the networks
        just where the full ensemble, which has seen that sample, is right.
        """
        gates = np.zeros(len(which))
        starts = np.cumsum([0, *(len(members) for _, members in groups)])
        found = stacking_gates(
            np.concatenate([m for _, m in groups]), starts, new, old, self.samples.weights * known
        )
        for (charts, _), gate in zip(groups, found, strict=True):
            # An ensemble is better than the single networks that were validated.
            gates[charts] = np.clip(3 * gate - 0.3, 0, 1)
        patches, balance = self._patches[which], 1 / ((old[known] ** 2).mean(axis=0) + 1e-300)
        worse = (self.samples.weights * known * ((new**2 - 4 * old**2) @ balance))[patches]
        gates[(worse.sum(axis=1) > 0) & (np.sign(worse).sum(axis=1) > 0)] = 0
        return gates

    def _train(
        self, groups: list[IntArray], folds: IntArray, settings: Settings, owners: IntArray
    ) -> Networks:
        from ._descent import descend

        shape = settings.architecture._replace(**self.architecture)
        # Adam moves every weight alike, so the same rate would move a larger network's output further.
        rate = settings.rate * min(1, settings.architecture.n_units / shape.n_units)
        settings, seed = settings._replace(architecture=shape, rate=rate), int(self.rng.integers(2**63))
        G, m, threads = (
            len(groups),
            max(map(len, groups)),
            thread_count(self.n_jobs) if self.device == "cpu" else 1,
        )
        origins, axes, *arrays = joined([self._training_set(members, m, folds) for members in groups])
        width = shape.n_units * (axes.shape[1] if shape.kernel_size else 1) + self.samples.Y.shape[1]
        size = _BLOCK[self.device.partition(":")[0]] / (settings.folds * m * width)
        # Many threads would queue for the interpreter between short operations, so they get longer ones.
        parts = split(G, max(size, min(size * threads / 2, G / threads)))
        tasks = [(Batch(*(array[part] for array in arrays)), settings, seed, self.device) for part in parts]
        label = f"Training {G * settings.folds:,} networks on {m:,} points" * self.verbose
        outcomes = on_workers(descend, tasks, self.n_jobs if self.device == "cpu" else 1, label)
        self.history.append(np.sum([outcome.losses for outcome in outcomes], axis=0) / G)
        weights, bounds = (
            joined([outcome.weights for outcome in outcomes]),
            Batch(*arrays).bounds.astype(float),
        )
        return Networks(
            origins, axes, weights, shape.depth, bounds, owners, np.arange(axes.shape[1]), self.device
        )

    def _training_set(self, members: IntArray, m: int, folds: IntArray) -> list[np.ndarray]:
        """Return the origin and the axes that standardise some samples, then a `Batch` of `m` of them."""
        (X, Y, weights), rows = self.samples, np.resize(members, (1, m))
        origin = X[members].mean(axis=0)[None]
        frames = principal_axes(X[rows] - origin, min(X.shape[1], m, _MOST_AXES))
        z = (X[rows] - origin) @ frames.mT
        size, bounds = np.sqrt(np.sum(z**2) / (2 * m)) + 1e-300, np.quantile(Y[members], [0, 1], axis=0)[None]
        numbers = z / size, Y[rows], weights[rows] * (np.arange(m) < len(members)), bounds
        return [origin, frames / size, *(array.astype(np.float32) for array in numbers), folds[rows]]


def _groups(charts: IntArray, centers: FloatArray, patches: IntArray) -> Iterator[Group]:
    """Halve a set of charts until each part has few enough samples. Yield its charts and those samples."""
    members = np.unique(patches[charts])
    if len(members) <= max(_GROUP, 8 * patches.shape[1]):
        yield charts, members
        return
    centred = centers[charts] - centers[charts].mean(axis=0)
    for half in np.array_split(charts[np.argsort(centred @ principal_axes(centred[None], 1)[0, 0])], 2):
        yield from _groups(half, centers, patches)
