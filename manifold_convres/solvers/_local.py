"""Some charts of one level, with their samples, coordinate boxes and terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._parallel import on_threads, split
from .._types import FloatArray, IntArray
from ..atlas import BallIndex, Charts, Level
from ._least_squares import Block, extents
from ._polynomials import Polynomials
from ._priors import THINNEST, WARPS, choose_terms

MOST_SAMPLES = 50_000  # in one chart; more would only lower noise that is already averaged out


class Samples(NamedTuple):
    """Distinct sites, (n, D), their targets, (n, k), scaled into [-1, 1], and positive weights, (n,)."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray


@dataclass(frozen=True)
class Patches:
    """The samples of `charts`: chart i has the rows `members[starts[i]:starts[i + 1]]`."""

    samples: Samples
    charts: Charts
    members: IntArray
    starts: IntArray

    @classmethod
    def from_rows(cls, samples: Samples, charts: Charts, members: IntArray) -> "Patches":
        """Give each chart one row of `members`."""
        return cls(samples, charts, members.ravel(), np.arange(len(charts) + 1) * members.shape[1])

    @classmethod
    def gather(
        cls, samples: Samples, level: Level, which: IntArray, n_jobs: int | None, most: int = MOST_SAMPLES
    ) -> "Patches":
        """Collect the samples of the charts `which`; a random `most` of them where there are more."""
        charts, known, rng = level.charts[which], level.patches[which], np.random.default_rng(0)
        if known.shape[1] >= min(level.size, most):
            known = known[:, np.r_[True, rng.permutation(known.shape[1] - 1) < most - 1]]
            real = known != known[:, :1]
            real[:, 0] = True
            return cls(samples, charts, known[real], np.r_[0, real.sum(axis=1).cumsum()])
        n = len(samples.X)
        rows = np.flatnonzero(rng.random(n) * level.size < most)
        index = BallIndex.build(charts.centers, level.reach[which] * (1 + 1e-9))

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


class Design:
    """The box that each chart's polynomial lives on, and the terms that suit the box's shape."""

    def __init__(self, patches: Patches, n_terms: int, degree: int, dim: int) -> None:
        self.patches, self.n_terms, charts = patches, n_terms, patches.charts
        low, high = extents(patches.samples.X, patches.members, patches.starts, charts.centers, charts.frames)
        # The polynomial should carry on past the samples at a boundary, and in many dimensions, where
        # most new points are outermost in some coordinate.
        room = np.minimum(np.clip(0.25 + 0.15 * dim, 1, 1.6) * (high - low) / 2, charts.radii[:, None] / 2)
        low, high = np.minimum(low, -room), np.maximum(high, room)
        self.middles, self.widths = (low + high) / 2, (high - low) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = 2 * np.log2(self.widths.max(axis=1, keepdims=True) / self.widths)
        # Coarser steps for thin coordinates keep the number of distinct shapes small.
        steps = np.fmin(np.where(steps < 3, steps.round(), 2 * (steps / 2).round()), THINNEST)
        self.widths[steps == THINNEST] = np.inf
        rising = np.ascontiguousarray(np.minimum.accumulate(steps[:, ::-1], axis=1)[:, ::-1], dtype=np.uint8)
        _, first, self.shapes = np.unique(rising.view(f"S{rising.shape[1]}")[:, 0], True, True)
        self.steps = rising[first].astype(np.int64)
        terms = np.array([choose_terms(tuple(shape), n_terms, degree) for shape in self.steps.tolist()])
        self.terms = terms[:, : max(2, 1 + np.count_nonzero(terms.any(axis=(0, 2))))].copy()

    def block(self, part: slice, warp: int) -> Block:
        """Return what the kernels need to fit a stretch of the charts."""
        patches, (knee, edge) = self.patches, WARPS[warp]
        starts = patches.starts[part.start : part.stop + 1]
        X, Y, weights = patches.samples
        return Block(
            X, Y, weights, patches.members[starts[0] : starts[-1]], starts - starts[0],
            patches.charts.centers[part], patches.charts.frames[part],
            self.middles[part], edge / self.widths[part], self.shapes[part], self.terms, knee,
        )  # fmt: skip

    def polynomials(self, warp: int, coefficients: FloatArray) -> Polynomials:
        knee, edge = WARPS[warp]
        return Polynomials(self.middles, edge / self.widths, knee, self.terms, self.shapes, coefficients)
