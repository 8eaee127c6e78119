"""A trained network in every chart around the samples, in front of the constructed charts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, lengths, on_threads, on_workers, split
from ...atlas import FINEST, SOFT_EDGE, Cover, Neighbours, Patches, evenly, graded, level_sizes, normaliser
from ...model import Architecture, Level, Networks
from .._samples import Slopes
from ._training_sets import Training, joined

if TYPE_CHECKING:
    from ._readouts import Observed, Shared

_OVERLAP, _FAR = 3, 12  # a chart sees this many times the samples of its r/2 ball, and this many beyond
_LARGEST = 1500  # samples in an r/2 ball
_TAPER = 1.3  # times r/2: where a sample's weight has fallen to a quarter
_STEP = 0.15  # of a chart's size: a ReLU network's slope is only right on average, over such a step
_IDLE = 0.2  # charts grow while noise leaves them less than this share of their degrees of freedom
_STEPS, _BATCH, _POOL = (
    40,
    800,
    20_000,
)  # of descent; the samples in one; those in all charts that it draws on
_BLOCK = {"cpu": 2**19, "cuda": 2**26}  # activations in one solve


class _Charts(NamedTuple):
    """What `G` charts observe, in the coordinates ``z = axes @ (x - centre)`` and about their `means`."""

    seen: Observed
    rows: IntArray  # (G, m)
    bumps: FloatArray  # (G, m)
    axes: FloatArray  # (G, K, D)
    means: FloatArray  # (G, 1, k)


@dataclass
class EveryChartTrainer(Training):
    """Trains on the values and `slopes`, in charts at least as large as those of `cover`."""

    cover: Cover
    slopes: Slopes
    lever: float  # the noise of a value over that of a slope

    def run(self, levels: list[Level], residuals: FloatArray) -> tuple[list[Level], FloatArray]:
        """Return all levels and held-out residuals, (n, k)."""
        from ._readouts import solve_readouts

        cover, (n, D) = self._choose_cover(), self.samples.X.shape
        patches = cover.around_samples()
        charts, C = patches.charts(SOFT_EDGE), len(patches.gaps)
        K, some = charts.frames.shape[1], patches.take(evenly(np.arange(C), max(_POOL // cover.size, 1)))
        shared = self._learn(cover, self._observe(cover, some, K).seen, _STEPS)
        self.history.append(shared.losses)

        width = _OVERLAP * cover.size * (1 + self.slopes.values.shape[1]) * (len(shared.root) + D / 8)
        parts = split(C, _BLOCK[self.device.partition(":")[0]] / width)
        blocks = on_threads(self._observe, [(cover, patches.take(part), K) for part in parts], self.n_jobs)
        tasks = [(shared, block.seen, self.device) for block in blocks]
        label = f"Training {C:,} networks" * self.verbose
        solved = on_workers(solve_readouts, tasks, self.n_jobs if self.device == "cpu" else 1, label)
        rows, bumps, axes, means = joined([block[1:] for block in blocks])
        readouts, held_out, _ = joined(solved)
        readouts[:, -1:] += means

        low, high = self.samples.Y[rows].min(axis=1), self.samples.Y[rows].max(axis=1)
        bounds = np.stack([1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low], axis=1)
        weights = [*(weight[None].repeat(C, axis=0) for weight in shared.weights[:-1]), readouts[:, None]]
        weights = [weight.astype(np.float32) for weight in weights]
        networks = Networks(
            charts.centers, axes, weights, shared.depth, bounds, np.arange(C), np.arange(K), self.device
        )
        held_out = self.samples.Y[rows] - np.clip(
            self.samples.Y[rows] - held_out, bounds[:, :1], bounds[:, 1:]
        )
        shares = bumps * normaliser(np.bincount(rows.ravel(), bumps.ravel(), n), SOFT_EDGE)[0][rows]
        blended = residuals.copy()
        np.add.at(blended, rows, shares[..., None] * (held_out - residuals[rows]))
        return [Level(charts, np.ones(C), networks), *levels], blended

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.samples.X)

    def _choose_cover(self) -> Cover:
        """Return the finest cover whose networks are not idle for noise, as a few of its charts show."""
        from ._readouts import solve_readouts

        X, cover = self.samples.X, self.cover
        for size in level_sizes(len(X), cover.dim)[1:] if cover.radius is None else []:
            probes = cover.at(evenly(X, max(2000 // (_OVERLAP * cover.size), 3)))
            seen = self._observe(cover, probes, probes.n_axes).seen
            usage = solve_readouts(self._learn(cover, seen, 0), seen, self.device).usage
            if size > _LARGEST or np.quantile(usage, 0.8) > _IDLE:
                break
            cover = replace(cover, size=size)
        return cover

    def _learn(self, cover: Cover, seen: Observed, steps: int) -> Shared:
        from ._readouts import learn_shared

        _, m, K = seen.z.shape
        width = np.clip(64 * (cover.size / FINEST) ** 0.3 * 1.2 ** (K - 2), 64, 192)
        shape = Architecture(1, int(width), 1, None)._replace(**self.architecture)
        return learn_shared(
            seen,
            shape,
            steps,
            max(_BATCH * 64 // (m * int(width)), 1),
            int(self.rng.integers(2**63)),
            self.device,
        )

    def _observe(self, cover: Cover, patches: Patches, K: int) -> _Charts:
        """Gather each chart's nearest samples, and a few far ones, which give the slope across a track."""
        from ._readouts import Observed

        (X, Y, weights), centers = self.samples, patches.centers
        distances, near = self._neighbours.nearest(centers, min(len(X), _OVERLAP * max(cover.size, FINEST)))
        reach = 1.000001 * distances.max(axis=1)
        far = graded(cover.tree, centers, reach + 1e-300, reach, _FAR, 1.5)
        rows, real = np.c_[near, np.where(far < 0, near[:, :1], far)], np.c_[near, far] >= 0
        offsets = X[rows] - centers[:, None]
        relative = lengths(offsets) / patches.supports[:, None]
        # A ball of a given radius may hold hardly any samples.
        widened = relative / (_TAPER * np.maximum(relative[:, : FINEST // 3].max(axis=1, keepdims=True), 1))
        mass = real * weights[rows] / (1 + widened**4) ** 2
        shares = (mass / mass.sum(axis=1, keepdims=True))[:, None]
        frames = patches.axes[:, :K] * (patches.widths[:, :K, None] > 0)
        z, means = offsets @ frames.mT, shares @ Y[rows]
        size = np.sqrt((shares @ z**2).sum(axis=2, keepdims=True) / cover.tangents) + 1e-150
        step = np.minimum(self.lever, _STEP * size)[..., None]
        steps = step * self.slopes.directions[rows] @ (frames / size).mT[:, None]
        values = np.concatenate([(Y[rows] - means)[:, :, None], step * self.slopes.values[rows]], axis=2)
        bumps = real * np.maximum(1 - relative**2, 0) ** 3
        return _Charts(Observed(z / size, steps, values, np.sqrt(mass)), rows, bumps, frames / size, means)
