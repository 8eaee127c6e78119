"""Some charts of one level, with their samples, coordinate boxes and terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._knobs import P
from .._parallel import on_threads, split
from .._types import FloatArray, IntArray
from ..atlas import BallIndex, Charts, Level
from ._least_squares import Block, extents
from ._priors import THINNEST, WARPS, choose_terms

_MOST_SAMPLES = 50_000  # in one chart; more would only lower noise that is already averaged out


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
    def gather(
        cls, samples: Samples, level: Level, which: IntArray, n_jobs: int | None, most: int = _MOST_SAMPLES
    ) -> "Patches":
        """Collect the samples of charts `which`; a random `most` of them where there are more."""
        charts, known = level.charts[which], level.patches[which]
        if known.shape[1] >= min(level.size, most):
            if known.shape[1] > most:
                known = known[:, np.random.default_rng(0).permutation(known.shape[1])[:most]]
            return cls(samples, charts, known.ravel(), np.arange(len(which) + 1) * known.shape[1])
        n = len(samples.X)
        rows = np.flatnonzero(np.random.default_rng(0).random(n) * level.size < most).astype(np.int32)
        index = BallIndex.build(charts.centers, level.reach[which] * (1 + 1e-9))

        def search(part: slice) -> IntArray:
            found, balls = index.holding(samples.X.take(rows[part], axis=0))
            return balls * np.int64(n) + rows[part][found]

        pairs = np.concatenate(on_threads(search, [(part,) for part in split(len(rows), 16_384)], n_jobs))
        pairs.sort()
        return cls(
            samples, charts, (pairs % n).astype(np.int32), pairs.searchsorted(np.arange(len(which) + 1) * n)
        )

    def span(self, part: slice) -> slice:
        """Return the stretch of `members` that belongs to a stretch of charts."""
        return slice(self.starts[part.start], self.starts[part.stop])

    def owners(self, part: slice) -> IntArray:
        """Return the chart of each member in a stretch of charts."""
        return np.arange(part.start, part.stop, dtype=np.int32).repeat(
            np.diff(self.starts[part.start : part.stop + 1])
        )

    def parts(self, members: float) -> list[slice]:
        """Cut the charts into stretches of about so many members."""
        return split(len(self.charts), members * len(self.charts) / max(1, len(self.members)))


class Design:
    """The box that each chart's polynomial lives on, and the terms that suit the box's shape."""

    def __init__(self, patches: Patches, n_terms: int, degree: int, dim: int) -> None:
        self.patches = patches
        charts = patches.charts
        low, high = extents(patches.samples.X, patches.members, patches.starts, charts.centers, charts.frames)
        # At a boundary the support reaches past the samples, and the polynomial should carry on there.
        room = np.minimum(P.box * (high - low) / 2, charts.radii[:, None] / 2)
        low, high = np.minimum(low, -room), np.maximum(high, room)
        self.middles, self.widths = (low + high) / 2, (high - low) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = 2 * np.log2(self.widths.max(axis=1, keepdims=True) / self.widths)
        # Coarser steps for thin coordinates keep the number of distinct shapes small.
        steps = np.fmin(np.where(steps < 3, steps.round(), 2 * (steps / 2).round()), THINNEST)
        self.widths[steps == THINNEST] = np.inf
        steps = np.ascontiguousarray(np.minimum.accumulate(steps[:, ::-1], axis=1)[:, ::-1], dtype=np.uint8)
        _, first, self.shapes = np.unique(
            steps.view(f"S{steps.shape[1]}")[:, 0], return_index=True, return_inverse=True
        )
        self.steps = steps[first].astype(np.int64)
        terms = np.array([choose_terms(tuple(shape), n_terms, degree) for shape in self.steps.tolist()])
        self.terms = np.ascontiguousarray(terms[:, : max(2, 1 + np.count_nonzero(terms.any(axis=(0, 2))))])

    def scales(self, warp: int, part: slice = slice(None)) -> FloatArray:
        return WARPS[warp][1] / self.widths[part]

    def block(self, part: slice, warp: int) -> Block:
        patches, charts = self.patches, self.patches.charts
        starts = patches.starts[part.start : part.stop + 1]
        return Block(
            *patches.samples, patches.members[patches.span(part)], starts - starts[0], charts.centers[part],
            charts.frames[part], self.middles[part], self.scales(warp, part), self.shapes[part], self.terms, WARPS[warp][0],
        )  # fmt: skip
