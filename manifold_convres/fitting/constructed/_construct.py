"""The constructed solver: a penalised polynomial in each chart, at the radii that the data support.

One rule picks the radius. Climb to larger charts while they predict held-out samples better. Then walk
back down, and let each finer chart take the share of the weight that lowers the held-out error around it.
"""

from dataclasses import dataclass

import numpy as np

from ..._util import FloatArray, IntArray
from ...atlas import Cover, SampledCharts, normaliser
from ...model import Level, Model, Polynomials, blend, saturated
from .._gates import stacking_gates, sum_over
from .._samples import MOST_SAMPLES, Members, Samples
from ._levels import Fit, LevelSolver
from ._tuning import PriorMixture

_HEADROOM = 1.5  # the range at which outputs saturate, over that of the targets
_SMALL = 5000  # up to this many samples, every chart is fitted on the way up
_EXACT = 2e-9  # of the range of the targets: no other radius could do usefully better


@dataclass(frozen=True)
class _Trial:
    """A level, its mixture, and a fit of some of its charts."""

    level: SampledCharts
    mixture: PriorMixture
    fit: Fit

    @property
    def whole(self) -> bool:
        return len(self.fit.which) == len(self.level.charts)


def _construct_levels(
    samples: Samples, cover: Cover, degree: int, finest_only: bool, n_jobs: int | None, verbose: bool
) -> tuple[list[Level], FloatArray]:
    """Return the levels, in the order in which they take weight, and their held-out residuals, (n, k).

    With `finest_only`, the finest charts take all the weight that they can.
    """
    X, Y, _ = samples
    solver = LevelSolver(samples, cover, degree, n_jobs, verbose)
    *finer, top = _select_levels(solver, finest_only)

    fit = top.fit if top.whole else solver.fit(top.level, np.arange(len(top.level.charts)), top.mixture)
    levels = [Level(top.level.charts, np.ones(len(fit.which)), fit.polynomials)]
    if finer and not top.level.on_tracks:
        levels += _patch_holes(solver, finer[-1], X[fit.sums()[0] < 0.05])
    levels += _fallbacks(solver, cover.levels[len(finer) + 1 :], (top.level, top.mixture))
    residuals, known = fit.residuals()
    residuals[~known] = Y[~known] - blend(levels, X[~known])[0]

    for trial in reversed(finer):
        charts, fit = trial.level.charts, trial.fit
        if not trial.whole:
            which = _promising(trial, residuals)
            if not len(which):
                continue
            fit = solver.fit(trial.level, which, trial.mixture)
        own, known = fit.residuals()
        gates = stacking_gates(fit.patches, own, residuals, known)
        if gates.any():
            levels.insert(0, gated := Level.gated(charts, fit.which, gates, fit.polynomials))
            total = fit.sums()[0] if len(fit.which) == len(charts) else gated.charts.total(X)
            (taken, weighted), q = fit.sums(gates), normaliser(total[None])[0, :, None]
            residuals = q * weighted + (1 - q * taken[:, None]) * residuals
    return levels, residuals


def _select_levels(solver: LevelSolver, finest_only: bool) -> list[_Trial]:
    """Try ever larger charts, and return the levels up to the last that is worth fitting."""
    Y = solver.samples.Y
    small = len(Y) <= _SMALL
    trials: list[_Trial] = []
    fine, fine_known = np.ones_like(Y), np.ones(len(Y), dtype=bool)
    for level in solver.cover.levels:
        if trials and level.size > MOST_SAMPLES:
            break
        probes = solver.probes(level, fine, fine_known)
        mixture = solver.tune(level, probes, (trials[-1].level, trials[-1].mixture) if trials else None)
        # A fit costs a tenth of a search, so the comparison of levels can afford more charts.
        tried = np.arange(len(level.charts)) if small else solver.probes(level, fine, fine_known, times=5)
        fit = solver.fit(level, tried, mixture)
        coarse, known = fit.residuals()
        beaten = False
        if trials:
            both = fine_known & known
            gates = stacking_gates(fit.patches, fine, coarse, both)
            worse = _is_worse(coarse[both], fine[both])
            beaten = _is_beaten(gates, mixture, trials[-1].mixture, small, worse)
            if beaten and not (small or trials[-1].level.on_tracks):
                break
        trials.append(_Trial(level, mixture, fit))
        exact = known.any() and np.mean(coarse[known] ** 2) < _EXACT**2
        # Charts along tracks leave the space between them to coarser ones, however well they do.
        if finest_only or ((beaten or exact) and not level.on_tracks):
            break
        if known.any():
            fine, fine_known = coarse, known
    return trials


def _is_beaten(
    gates: FloatArray, mixture: PriorMixture, finer: PriorMixture, small: bool, worse: bool
) -> bool:
    """Whether to stop at a level with `mixture`, given the `gates` that the next finer level would get."""
    if small:  # while noise dominates, gates alone are a coin toss
        return bool(gates.mean() > 0.5 and (worse or not mixture.is_smooth_under(0.05)))
    if mixture.priors[0].is_rough and finer.priors[0].is_rough:
        # Larger charts gain little here, so a large fit pays for them only if they clearly do.
        return bool(np.mean(gates < 0.3) < 0.3)
    return bool(gates.mean() > 0.6 and worse)


def _is_worse(these: FloatArray, those: FloatArray) -> bool:
    """Whether some output's residuals are larger by a fifth, or by more than chance would make them."""
    excess = these**2 - those**2
    chance = 2 * np.sqrt((excess**2).sum(axis=0))
    return bool((excess.sum(axis=0) > np.minimum(chance, 0.2 * (those**2).sum(axis=0))).any())


def _promising(trial: _Trial, residuals: FloatArray) -> IntArray:
    """Return the charts that may improve on `residuals`.

    That is all of them if the sampled ones often do. Otherwise it is those where the residuals are larger
    than either model's usually are.
    """
    level, size = trial.level, trial.level.patches.shape[1]
    own, known = trial.fit.residuals()
    if np.mean(stacking_gates(trial.fit.patches, own, residuals, known) > 0.5) > 0.3:
        return np.arange(len(level.charts))
    patches = Members.from_rows(trial.fit.patches.samples, level.charts, level.patches)
    squares = sum_over(patches, residuals**2) / size
    usual = np.maximum(np.median(squares, axis=0), np.median(trial.fit.held_out**2, axis=0) + _EXACT**2)
    return np.flatnonzero((squares > 2 * usual).any(axis=1))


def _patch_holes(solver: LevelSolver, finer: _Trial, rims: FloatArray) -> list[Level]:
    """Return the `finer` charts at the `rims` of a level's holes, where they far outdo a thin fit."""
    charts = finer.level.charts
    if not len(which := np.unique(charts.index.holding(rims)[1])):
        return []
    pieces = (
        finer.fit.polynomials[which]
        if finer.whole
        else solver.fit(finer.level, which, finer.mixture).polynomials
    )
    return [Level(charts[which], np.ones(len(which)), pieces)]


def _fallbacks(
    solver: LevelSolver, coarser: list[SampledCharts], finer: tuple[SampledCharts, PriorMixture]
) -> list[Level]:
    """Return thin fits of the `coarser` levels that serve only in gaps and far away, and last the mean."""
    levels = []
    for level in coarser:
        every = np.arange(len(level.charts))
        # Only flat charts of the next size fill ordinary gaps. Others also span voids, or several sheets.
        far_field = (
            level is not coarser[0] or len(every) == 1 or level.charts.frames.shape[1] > solver.cover.dim
        )
        mixture = solver.tune(
            level, every[:: 1 + len(every) // 6], finer, subsampled=True, far_field=far_field
        )
        finer = level, mixture
        polynomials = solver.fit(level, every, mixture, subsampled=True).polynomials
        levels.append(Level(level.charts, np.ones(len(every)), polynomials))
    infinite = solver.cover.charts[-1]
    mean = np.average(solver.despiked.Y, axis=0, weights=solver.despiked.weights)
    return [*levels, Level(infinite, np.ones(1), Polynomials.constant(mean, infinite.frames.shape[1]))]


def construct(
    sites: FloatArray,
    Y: FloatArray,
    weights: FloatArray,
    cover: Cover,
    degree: int,
    *,
    finest_only: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Model, FloatArray]:
    """Fit constructed charts to targets `Y`, (n, k). Return the model and its held-out residuals, (n, k)."""
    low, high = Y.min(axis=0), Y.max(axis=0)
    offset, scale = (low + high) / 2, _HEADROOM * (high - low) / 2
    samples = Samples(sites, np.ascontiguousarray((Y - offset) / np.where(scale > 0, scale, 1)), weights)
    levels, residuals = _construct_levels(samples, cover, degree, finest_only, n_jobs, verbose)
    return Model(levels, offset, scale), scale * (samples.Y - saturated(samples.Y - residuals)[0])
