"""The trained solver: levels of ConvResNets, fitted by gradient descent, in front of the constructed ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._util import FloatArray, IntArray, on_threads, on_workers, split, thread_count
from ...atlas import FULL_COVER, Charts, Cover, Neighbours, normaliser, principal_axes
from ...model import Architecture, Level, Networks, blend
from .._gates import stacking_gates
from ._discontinuities import charts_at_discontinuities
from ._training_sets import Batch, Settings, Training, TrainingSet, points_around

# A smooth function gains from width alone. A jump needs depth: one layer bends the border, the next steepens.
_SMOOTH = Settings(Architecture(1, 48, 1, None), steps=80, rate=0.1, folds=1, smooth=True)
_JUMPS = Settings(Architecture(2, 24, 2, None), steps=500, rate=0.02, folds=6, rotated=True, huber=0.5)
_LABELS = Settings(Architecture(2, 24, 2, None), steps=400, rate=0.01, folds=6)

_AROUND = 12  # points that each site contributes to the smooth networks, itself included
_MOST_POINTS = 1024  # of those, in one chart
_GROUP = 3000  # the most samples along a discontinuity that one ensemble learns
_GAIN = 0.9  # of their squared error, to which a trial must bring it
_MOST_AXES = 16
_CHUNK = 2**25  # numbers in the training sets that are held at once
_BLOCK = {"cpu": 2**19, "cuda": 2**28}  # activations in one descent: within the cache, or about a gigabyte


@dataclass
class Trainer(Training):
    """Adds trained levels, on the balls of `cover`, to constructed ones."""

    cover: Cover

    @cached_property
    def charts(self) -> Charts:
        """The finest charts, around the samples `cover.balls.neighbours`."""
        return self.cover.patches(self.cover.balls).charts(FULL_COVER)

    def run(
        self, levels: list[Level], residuals: FloatArray, everywhere: bool
    ) -> tuple[list[Level], FloatArray]:
        """Train at discontinuities, or `everywhere`. Return all levels and held-out residuals, (n, k)."""
        broken = charts_at_discontinuities(self.samples, self.cover, residuals)
        if everywhere and len(residuals) > 1:
            X, levels = self.samples.X, [self._smooth_level(levels), *levels]
            # The networks never saw the sites, so what they miss there adds to the constructed start's error.
            residuals = residuals + self._values(levels[1:], X) - self._values(levels, X)
        settings = _LABELS if self.labels else _JUMPS
        if len(broken) and self._passes_trial(broken, residuals, settings):
            level, residuals = self._discontinuous_level(broken, residuals, settings)
            levels = [level, *levels] if level.gates.any() else levels
        return levels, residuals

    def _smooth_level(self, start: list[Level]) -> Level:
        """Fit a network in every finest chart to the function `start`, at points between the samples.

        The samples alone leave a ReLU network free to kink anywhere between them, which on smooth data
        multiplies its error several times.
        """
        patches, (X, Y, _) = self.cover.balls.neighbours, self.samples
        (C, k), D, neighbours = patches.shape, X.shape[1], Neighbours(X)
        probes = np.arange(0, C, 1 + C // 64)
        distances = np.linalg.norm(X[patches[probes]] - self.charts.centers[probes, None], axis=2)
        inside = max(np.mean(distances < self.charts.radii[probes, None] / 2), 0.3)
        around = int(np.clip(_MOST_POINTS / (inside * k), 3, _AROUND))
        m = round(inside * k * around)

        def examples(sites: IntArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
            points = points_around(neighbours, sites, self.cover.dim, around, rng)
            return points, blend(start, points.reshape(-1, D))[0].reshape(len(sites), around, -1)

        def training_set(
            part: slice, members: IntArray, points: FloatArray, values: FloatArray
        ) -> TrainingSet:
            offsets = points[members] - self.charts.centers[part, None, None]
            squares = np.einsum("CkaD,CkaD->Cka", offsets, offsets).reshape(len(members), -1)
            member, copy = np.divmod(squares.argpartition(m - 1, axis=1)[:, :m], around)
            chosen = np.take_along_axis(members, member, axis=1), copy
            # Copy zero, the site itself, is the fold that is held out.
            frames, folds = self.charts.frames[part], copy > 0
            return TrainingSet.of(
                points[chosen], frames, values[chosen], np.ones(copy.shape), folds, room=0.5
            )

        def chunks() -> Iterator[list[TrainingSet]]:
            for chunk in split(C, _CHUNK / (m * (D + Y.shape[1] + 4))):
                sites, members = np.unique(patches[chunk], return_inverse=True)
                parts = split(len(sites), 2**17 / (around * (D + Y.shape[1])))
                tasks = [(sites[part], np.random.default_rng(self.rng.integers(2**63))) for part in parts]
                points, values = map(
                    np.concatenate, zip(*on_threads(examples, tasks, self.n_jobs), strict=True)
                )
                members, first = members.reshape(-1, k), chunk.start
                parts = split(len(members), 2**19 / (k * around * D))
                jobs = [(slice(first + p.start, first + p.stop), members[p], points, values) for p in parts]
                yield on_threads(training_set, jobs, self.n_jobs)

        return Level(self.charts, np.ones(C), self._train(chunks(), _SMOOTH, np.arange(C)))

    def _passes_trial(self, which: IntArray, residuals: FloatArray, settings: Settings) -> bool:
        """Whether the charts `which` are quick to train, or a short training gains on their worst group."""
        patches = self.cover.balls.neighbours
        groups = list(_groups(np.arange(len(which)), self.charts.centers[which], patches[which]))
        if len(groups) < 3:
            return True
        relative = residuals**2 / (np.mean(residuals**2, axis=0) + 1e-300)
        charts, members = max(groups, key=lambda group: relative[group[1]].sum())
        short = settings._replace(steps=settings.steps * 2 // 5, folds=3)
        after = replace(self, history=[])._discontinuous_level(np.sort(which[charts]), residuals, short)[1]
        return bool(
            (np.sum(after[members] ** 2, axis=0) < _GAIN * np.sum(residuals[members] ** 2, axis=0)).any()
        )

    def _discontinuous_level(
        self, which: IntArray, residuals: FloatArray, settings: Settings
    ) -> tuple[Level, FloatArray]:
        """Train ensembles on the samples of the charts `which`, and open the gates of those that gain."""
        patches, (X, Y, mass) = self.cover.balls.neighbours, self.samples
        folds, owners = self.rng.permutation(len(X)) % settings.folds, np.empty(len(which), np.int64)
        groups = list(_groups(np.arange(len(which)), self.charts.centers[which], patches[which]))
        m = max(len(members) for _, members in groups)

        def training_set(members: IntArray) -> TrainingSet:
            rows = np.resize(members, (1, m))
            frames = principal_axes(X[rows] - X[members].mean(axis=0), min(X.shape[1], m, _MOST_AXES))
            return TrainingSet.of(
                X[rows], frames, Y[rows], mass[rows] * (np.arange(m) < len(members)), folds[rows], 0
            )

        for index, (charts, _) in enumerate(groups):
            owners[charts] = index
        parts = split(len(groups), _CHUNK / (m * (_MOST_AXES + Y.shape[1])))
        networks = self._train(
            ([training_set(members) for _, members in groups[part]] for part in parts), settings, owners
        )

        # Each sample in a chart's support, predicted by the one network of that chart which never saw it.
        sites = np.unique(np.concatenate([members for _, members in groups]))
        rows, charts = self.charts.index.holding(X[sites])
        rows = sites[rows]
        bumps = self.charts.bumps(X, rows, charts)[0]
        shares = bumps * normaliser(np.bincount(rows, bumps).astype(float)[None], FULL_COVER)[0, rows]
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
        groups: list[tuple[IntArray, IntArray]],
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
        patches, balance = self.cover.balls.neighbours[which], 1 / ((old[known] ** 2).mean(axis=0) + 1e-300)
        worse = (self.samples.weights * known * ((new**2 - 4 * old**2) @ balance))[patches]
        gates[(worse.sum(axis=1) > 0) & (np.sign(worse).sum(axis=1) > 0)] = 0
        return gates

    def _train(self, chunks: Iterator[list[TrainingSet]], settings: Settings, owners: IntArray) -> Networks:
        from ._descent import descend

        shape = settings.architecture._replace(**self.architecture)
        # Adam moves every weight alike, so the same rate would move a larger network's output further.
        rate = settings.rate * min(1, settings.architecture.n_units / shape.n_units)
        settings, seed = settings._replace(architecture=shape, rate=rate), int(self.rng.integers(2**63))
        frames, outcomes, threads = [], [], thread_count(self.n_jobs) if self.device == "cpu" else 1
        for training_sets in chunks:
            arrays = _joined([training_set.batch for training_set in training_sets])
            batch = Batch(*arrays)
            frames += [
                (training_set.origins, training_set.axes, training_set.batch.bounds)
                for training_set in training_sets
            ]
            G, m, K = batch.z.shape
            width = shape.n_units * (K if shape.kernel_size else 1) + batch.Y.shape[2]
            size = _BLOCK[self.device.partition(":")[0]] / (settings.folds * m * width)
            # Many threads would queue for the interpreter between short operations, so they get longer ones.
            parts = split(G, max(size, min(size * threads / 2, G / threads)))
            tasks = [
                (Batch(*(array[part] for array in arrays)), settings, seed, self.device) for part in parts
            ]
            label = f"Training {G * settings.folds:,} networks on {m:,} points" * self.verbose
            outcomes += on_workers(descend, tasks, self.n_jobs if self.device == "cpu" else 1, label)
        origins, axes, bounds = _joined(frames)
        self.history.append(np.sum([outcome.losses for outcome in outcomes], axis=0) / len(origins))
        weights = _joined([outcome.weights for outcome in outcomes])
        taps = np.arange(axes.shape[1])
        return Networks(origins, axes, weights, shape.depth, bounds.astype(float), owners, taps, self.device)

    def _values(self, levels: list[Level], X: FloatArray) -> FloatArray:
        tasks = [(levels, X[part]) for part in split(len(X), 8192)]
        return np.concatenate(on_threads(blend, tasks, self.n_jobs), axis=1)[0]


def _groups(charts: IntArray, centers: FloatArray, patches: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Halve a set of charts until each part has few enough samples. Yield its charts and those samples."""
    members = np.unique(patches[charts])
    if len(members) <= max(_GROUP, 8 * patches.shape[1]):
        yield charts, members
        return
    centred = centers[charts] - centers[charts].mean(axis=0)
    for half in np.array_split(charts[np.argsort(centred @ principal_axes(centred[None], 1)[0, 0])], 2):
        yield from _groups(half, centers, patches)


def _joined(records: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(arrays) for arrays in zip(*records, strict=True)]
