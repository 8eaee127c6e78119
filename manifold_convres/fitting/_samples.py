"""The samples, and those of each chart."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, on_threads, split
from ..atlas import BallIndex, Charts, SampledCharts

MOST_SAMPLES = 50_000  # in one chart; more would only lower noise that is already averaged out


class Samples(NamedTuple):
    """Distinct sites, (n, D), their targets, (n, k), scaled into [-1, 1], and positive weights, (n,)."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray


@dataclass(frozen=True)
class Members:
    """The samples of `charts`: chart i has the rows `members[starts[i]:starts[i + 1]]`."""

    samples: Samples
    charts: Charts
    members: IntArray
    starts: IntArray

    @classmethod
    def from_rows(cls, samples: Samples, charts: Charts, members: IntArray) -> "Members":
        """Give each chart one row of `members`."""
        return cls(samples, charts, members.ravel(), np.arange(len(charts) + 1) * members.shape[1])

    @classmethod
    def gather(
        cls,
        samples: Samples,
        level: SampledCharts,
        which: IntArray,
        n_jobs: int | None,
        most: int = MOST_SAMPLES,
    ) -> "Members":
        """Collect the samples of the charts `which`; a random `most` of them where there are more."""
        charts, known, rng = level.charts[which], level.patches[which], np.random.default_rng(0)
        if known.shape[1] >= min(level.size, most):
            known = known[:, np.r_[True, rng.permutation(known.shape[1] - 1) < most - 1]]
            real = known != known[:, :1]
            real[:, 0] = True
            return cls(samples, charts, known[real], np.r_[0, real.sum(axis=1).cumsum()])
        n = len(samples.X)
        rows = np.flatnonzero(rng.random(n) * level.size < most)
        index = BallIndex.build(charts.centers, level.sample_radii[which] * (1 + 1e-9))

        def search(part: slice) -> IntArray:
            found, balls = index.holding(samples.X.take(rows[part], axis=0))
            return balls * np.int64(n) + rows[part][found]

        pairs = on_threads(search, [(part,) for part in split(len(rows), 16_384)], n_jobs)
        if len(rows) < n:  # the draw must leave no chart empty
            pairs.append(np.setdiff1d(np.arange(len(which)) * n + known[:, 0], np.concatenate(pairs)))
        keys = np.concatenate(pairs)
        keys.sort()
        return cls(
            samples, charts, (keys % n).astype(np.int32), keys.searchsorted(np.arange(len(which) + 1) * n)
        )

    def parts(self, members: float) -> list[slice]:
        """Cut the charts into stretches of about so many members."""
        return split(len(self.charts), members * len(self.charts) / max(1, len(self.members)))
