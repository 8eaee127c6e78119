"""Tune and fit the polynomials of one level of charts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._util import BoolArray, FloatArray, IntArray, on_workers
from ...atlas import FULL_COVER, Charts, Cover, SampledCharts
from ...model import Polynomials
from .._samples import MOST_SAMPLES, Members, Samples
from ._least_squares import Block, solve
from ._local import Design
from ._overshoot import OvershootPenalty, without_spikes
from ._priors import deviations
from ._tuning import PriorMixture, Search, tune

_FEWEST_TERMS, _MOST_TERMS = 80, 2000
_FIT_BUDGET = 2e10  # multiplications for a level, beyond which its charts get fewer terms
_PROBE_BUDGET = 4e7  # multiplications to score one prior
_LARGE = 50_000  # samples from which the time of a fit matters as much as its last per cent of error
_TUNED_OUTPUTS = 6


class Fit(NamedTuple):
    """Polynomials on the charts `which` of a level, and their leave-one-out residuals.

    The last four fields describe each pair of a sample and a chart whose support holds it.
    """

    which: IntArray
    patches: Members
    polynomials: Polynomials
    rows: IntArray
    owners: IntArray
    bumps: FloatArray
    held_out: FloatArray

    def sums(self, gates: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return at each sample the sum of gated bumps, (n,), and of those times the residuals, (n, k)."""
        n = len(self.patches.samples.X)
        weights = self.bumps if gates is None else self.bumps * gates[self.owners]
        blending = sparse.coo_array((weights, (self.rows, np.arange(len(weights)))), (n, len(weights)))
        return np.bincount(self.rows, weights, n).astype(float), blending @ self.held_out

    def residuals(self) -> tuple[FloatArray, BoolArray]:
        """Return the blended residuals, (n, k), and where they are known."""
        total, weighted = self.sums()
        return weighted / np.maximum(total, 1e-300)[:, None], total >= FULL_COVER


@dataclass
class LevelSolver:
    """Fits any level of `cover` to `samples`, with terms of total degree up to `degree`.

    A `subsampled` fit uses few of each chart's samples and few terms. It is for levels that serve only in
    gaps and away from the data.
    """

    samples: Samples
    cover: Cover
    degree: int
    n_jobs: int | None
    verbose: bool

    @cached_property
    def despiked(self) -> Samples:
        """The samples as all but the finest charts see them."""
        return without_spikes(self.samples)

    def probes(
        self, level: SampledCharts, residuals: FloatArray, known: BoolArray, times: int = 1
    ) -> IntArray:
        """Sample charts where `residuals` are `known`, half of them where those are large.

        They number about `times` as many as a search for the mixture can afford.
        """
        X, n_terms = self.samples.X, self._n_terms(level)
        cost = min(level.size, n_terms) ** 2 * (n_terms + level.size / 8) + 20 * level.size * n_terms
        # Whoever has climbed past the second level faces a costly fit, which a poor mixture would waste.
        stake = len(X) / _LARGE * (2 if level.size > 3 * self.cover.levels[0].size else 0.5)
        affordable = _PROBE_BUDGET * min(max(1, stake), 16) / cost
        count = times * int(
            np.clip(affordable, 3, min(len(X) / level.size * (4 if level.size < 50 else 1) + 1, 128))
        )
        errors = (residuals[known] ** 2).sum(axis=1) + 1e-300
        chances = 1 + errors / errors.mean()
        sites = X[np.random.default_rng(0).choice(np.flatnonzero(known), count, p=chances / chances.sum())]
        rows, charts = level.charts.index.holding(sites)
        order = np.lexsort((-level.charts.bumps(sites, rows, charts)[0], rows))
        return np.unique(charts[order][np.diff(rows[order], prepend=-1) > 0] if len(rows) else [0])

    def tune(
        self,
        level: SampledCharts,
        probes: IntArray,
        finer: tuple[SampledCharts, PriorMixture] | None,
        subsampled: bool = False,
        far_field: bool = False,
    ) -> PriorMixture:
        """Draw up the level's mixture on the charts `probes`, starting from that of a `finer` level.

        A `far_field` level serves only far from the samples.
        """
        search = Search(
            start=finer and finer[1],
            widening=2 * np.log2(level.size / finer[0].size) / self.cover.dim if finer else 0,
            # Along a track the data may look as smooth as they like. That says nothing of the way across.
            cautious=far_field or (finer is not None and self.cover.levels[0].on_tracks),
            component_cost=(2.0 if subsampled else 0.4) * min(1, len(self.samples.X) / _LARGE),
        )
        samples = self._samples(level)._replace(Y=self._tuned_targets)
        if subsampled:
            n_terms = min(int(1.4 * _subsample_size(level)), _FEWEST_TERMS)
        else:
            n_terms = self._n_terms(level, noisy=finer is not None and finer[1].is_smooth_under(1e-4))
        return tune(self._design(samples, level, probes, n_terms, subsampled), search, self.n_jobs)

    def fit(
        self, level: SampledCharts, which: IntArray, mixture: PriorMixture, subsampled: bool = False
    ) -> Fit:
        """Solve the charts `which` of the level."""
        design = self._design(self._samples(level), level, which, mixture.n_terms, subsampled)
        patches, priors = design.patches, list(dict.fromkeys(mixture.priors))
        index = np.array([priors.index(prior) for prior in mixture.priors])
        order = np.argsort(index, kind="stable")
        spread = deviations(design.terms, design.steps, priors, mixture.coordinate_map)
        candidates = spread, index[order], mixture.ridges[order], mixture.neg_log_weights[order]
        parts = patches.parts(min(len(patches.members) / 4 + 500, 30_000))
        tasks = [
            (design.block(part, mixture.coordinate_map), patches.charts[part], part.start, candidates)
            for part in parts
        ]
        shown = self.verbose and not subsampled
        label = f"{len(which):,} charts of {len(patches.members) // len(which):,} samples" if shown else ""
        results = on_workers(_solve_block, tasks, self.n_jobs, label)
        coefficients, places, owners, bumps, held_out = map(np.concatenate, zip(*results, strict=True))
        polynomials = design.polynomials(mixture.coordinate_map, coefficients)
        if not subsampled and level is not self.cover.levels[0]:
            held_out += np.copysign(self._overshoot.overshoots(patches.charts, polynomials)[owners], held_out)
        rows = patches.members[patches.starts[owners] + places]
        return Fit(which, patches, polynomials, rows, owners, bumps, held_out)

    @cached_property
    def _overshoot(self) -> OvershootPenalty:
        return OvershootPenalty(self.samples, self.cover.levels[0], self.cover.dim)

    @cached_property
    def _tuned_targets(self) -> FloatArray:
        """A few outputs that span the range from the smoothest to the roughest."""
        Y, patches = self.samples.Y, self.cover.levels[0].patches[:2000]
        if Y.shape[1] <= _TUNED_OUTPUTS:
            return Y
        here, there = Y[patches[:, 0]], Y[patches[:, min(1, patches.shape[1] - 1)]]
        order = np.argsort(np.abs(here - there).mean(axis=0) + (Y[0] == Y).all(axis=0))
        return Y.take(order[np.linspace(0, len(order) - 1, _TUNED_OUTPUTS).astype(int)], axis=1)

    def _samples(self, level: SampledCharts) -> Samples:
        return self.samples if level is self.cover.levels[0] else self.despiked

    def _design(
        self, samples: Samples, level: SampledCharts, which: IntArray, n_terms: int, subsampled: bool
    ) -> Design:
        patches = Members.gather(
            samples, level, which, self.n_jobs, _subsample_size(level) if subsampled else MOST_SAMPLES
        )
        return Design(patches, n_terms, self.degree, self.cover.dim)

    def _n_terms(self, level: SampledCharts, noisy: bool = False) -> int:
        """More samples and more coordinates support more terms, up to a budget. Noise hides the finest."""
        dim, frames = self.cover.dim, level.charts.frames
        normals = min(frames[:: 1 + len(frames) // 500].any(axis=2).sum(axis=1).mean() - dim, 6)
        unit = 1.5 ** min(dim - 2 + normals / 3, 4) * np.sqrt(level.size)
        affordable = np.sqrt(_FIT_BUDGET / (len(frames) * level.size))
        count = np.clip(affordable, min(10 * unit, _FEWEST_TERMS * min(dim, 4)), (10 if noisy else 14) * unit)
        count = min(max(count, _FEWEST_TERMS), _MOST_TERMS, 4 * level.size)
        return int(max(count, 1.5 * frames.shape[1]))


def _subsample_size(level: SampledCharts) -> int:
    return int(np.clip(12_000 // len(level.charts), 32, 2000))


def _solve_block(
    block: Block, charts: Charts, first: int, candidates: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, ...]:
    """Return coefficients, and the place, chart, bump and residual of each member inside its support."""
    owners = np.arange(len(charts), dtype=np.int32).repeat(np.diff(block.starts))
    bumps = charts.bumps(block.X, block.members, owners)[0]
    inside = np.flatnonzero(bumps)
    places = (inside - block.starts[owners[inside]]).astype(np.uint32)
    coefficients, held_out = solve(block, places, inside.searchsorted(block.starts), *candidates)
    return coefficients, places, first + owners[inside], bumps[inside], held_out
