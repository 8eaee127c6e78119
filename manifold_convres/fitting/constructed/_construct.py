"""The constructed solver: charts whose polynomials all approximate one Gaussian process posterior.

1. Learn a prior, and with it the metric in which balls are round.
2. Make the charts as large as pays.
3. Cover the samples and the gaps with such charts. Coarser levels serve far away.
4. Let finer charts take the share of the weight that lowers the held-out error around them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._util import BoolArray, FloatArray, IntArray, lengths
from ...atlas import (
    FULL_COVER,
    SOFT_EDGE,
    Charts,
    Cover,
    SampleTree,
    evenly,
    level_sizes,
    members,
    nearest,
    normaliser,
)
from ...model import Level, Model, Polynomials, blend
from .._gates import stacking_gates
from .._samples import Samples, Slopes
from ._groups import learn_priors
from ._levels import Fit, LevelSolver
from ._linear import Source
from ._options import Options
from ._posterior import Noise
from ._sizes import promising, select_size
from ._suspects import suspects_excess
from ._targets import difficulty, rounding_variance

_THINNING = 40  # from one level for the far field to the next
_FAR = 5  # radii of the cloud, at which the trend has faded to the mean


class Built(NamedTuple):
    """One level of charts."""

    mean: Level
    log_variance: Level
    source: Source


class Construction(NamedTuple):
    """The fit of some outputs. The last three fields are scaled, and in the order of the cover's tree."""

    outputs: IntArray
    model: Model
    log_variance: Model  # of a new observation
    sources: list[Source]  # of its levels
    solver: LevelSolver  # of the first level
    held_out: FloatArray  # (n, 3, k): residuals, and the logs of their variances with and without noise
    excess: FloatArray  # (n, k): as `suspects_excess` returns it

    @property
    def cover(self) -> Cover:
        return self.solver.cover

    @property
    def samples(self) -> Samples:
        return self.solver.samples

    @property
    def residuals(self) -> FloatArray:
        """The held-out residuals, (n, k), in the order and the units of the targets."""
        return self.in_order(self.held_out[:, 0] * self.model.scale)

    @property
    def variances(self) -> FloatArray:
        """The posterior's variance of each."""
        return self.in_order(np.exp(self.held_out[:, 1]) * self.model.scale**2)

    def in_order(self, array: np.ndarray) -> Any:
        """Return the rows of `array` in the order of the targets."""
        ordered = np.empty_like(array)
        ordered[self.cover.tree.order] = array
        return ordered


def construct(
    samples: Samples,
    given: SampleTree,
    options: Options,
    row_weight: float = 1.0,
    scatter: FloatArray | float = 0.0,
    slopes: Slopes | None = None,
) -> list[Construction]:
    """Fit the outputs, in groups that share a prior. A tree of the samples is `given`.

    A new observation has the weight `row_weight`, and at least the variance `scatter` of repeated ones.
    """
    (X, Y, weights), slopes = samples, slopes or Slopes.none(samples)
    offset, scale = (Y.max(axis=0) + Y.min(axis=0)) / 2, np.maximum(np.ptp(Y, axis=0) / 2, options.noise or 0)
    if slopes.values.size:  # equal values may yet have slopes
        scale = np.where(
            scale > 0, scale, np.abs(slopes.orthonormal().values).max(axis=(0, 1)) * np.ptp(X, axis=0).max()
        )
    unit, origin = np.where(scale > 0, scale.clip(1e-150), 1), np.median(evenly(X, 1000), axis=0)
    factor, known, fits = weights.mean() / row_weight, options.noise is not None, []
    rounding = (rounding_variance(Y) if options.noise is None else options.noise**2 / factor) / unit**2
    least = np.maximum(scatter / unit**2, rounding * factor**known)
    samples = Samples(X, (Y - offset) / unit, weights / weights.mean())
    for prior, outputs in learn_priors(samples, given, rounding, options):
        metric = prior.metric / np.linalg.svd(prior.metric)[1][-1] if np.ndim(prior.metric) else None
        prior = prior.in_metric(np.array(1.0) if metric is None else metric)
        model = Model([], offset[outputs], (unit * (scale > 0))[outputs], origin, metric)
        tree = given.moved(model.mapped(X))
        own = Samples(tree.X, samples.Y.take(outputs, axis=1)[tree.order], samples.weights[tree.order])
        directions, values = slopes.directions[tree.order], slopes.values[tree.order][..., outputs]
        own_slopes = Slopes(model.stretched(directions), values / unit[outputs]).orthonormal()
        noise = Noise(factor, least[outputs], rounding[outputs], known, own.Y.var(axis=0))
        covers, chances = _covers(tree, options, prior.distortion), difficulty(own.Y)
        finest = covers[len(covers) > 1]
        # Samples that stray from the finest charts' quadrics may be tracks or layers in a thicker domain.
        spans = replace(finest, bare=False).at(evenly(tree.X, 32)).spans
        layered = options.bare and bool(np.mean(spans > options.dim) > 0.3)
        solvers = [
            LevelSolver(own, own_slopes, cover, prior, noise, options, chances, layered, finest)
            for cover in covers
        ]
        levels, held_out = _fit_levels(solvers)
        first = solvers[len(covers) > 1]
        excess = suspects_excess(first, held_out[:, 0]) if options.robust else 0 * own.Y
        means, log_variances, sources = map(list, zip(*levels, strict=True))
        log_variance = Model(
            log_variances, 2 * np.log(model.scale + 1e-150), np.ones(len(outputs)), origin, metric
        )
        fits.append(
            Construction(
                outputs, replace(model, levels=means), log_variance, sources, first, held_out, excess
            )
        )
    return fits


def _covers(tree: SampleTree, options: Options, distortion: float) -> list[Cover]:
    """Return the covers on offer, finest first. The first of several is finer than usually needed."""
    cover = Cover(tree, 0, options.dim, options.n_jobs, options.radius, not options.graph, options.bare)
    # Only distant samples show the plane around a track, but a graph needs the truest tangent plane.
    cover = cover if options.graph else replace(cover, falloff=2)
    # A direction that the metric has shrunk, as it does one with a plain trend, must not pass for flat.
    cover = replace(cover, flat=cover.flat / max(1, distortion / 5))
    if options.radius is not None:
        centers = evenly(tree.X, 32)
        starts = members(tree, centers, np.full(len(centers), options.radius / 2))[1]
        return [replace(cover, size=int(np.median(np.diff(starts))))]
    covers = [
        replace(cover, size=size)
        for size in level_sizes(len(tree.X), options.dim)
        if size >= options.smallest
    ]
    finer = replace(cover, size=max(covers[0].size // 3, options.dim + 2), islands=True)
    return [finer, *covers] if len(covers) > 1 else covers


def _fit_levels(solvers: list[LevelSolver]) -> tuple[list[Built], FloatArray]:
    """Return the levels, in the order in which they take weight, and what they say of held-out samples."""
    *finer, top = select_size(solvers)
    (X, Y, _), (patches, open_) = top.samples, top.cover.with_gaps()
    fit = top.trial if top.cover.is_whole else top.fit(patches.take(open_), show=True)
    if top.options.graph and not (sound := _on_one_sheet(fit)).all():
        patches, open_ = patches.take(open_).take(sound), np.ones(sound.sum(), bool)
        fit = top.fit(patches)
    charts = patches.charts(SOFT_EDGE if top.cover.is_whole else FULL_COVER)
    levels, (total, sums) = [_built(charts, open_ * 1.0, fit), *_far_field(top)], fit.sums(len(X))
    held_out, outside = sums / np.maximum(total, 1e-300)[:, None, None], total < 1e-9
    if outside.any():
        means, log_variances = (blend(kind, X[outside])[0] for kind in list(zip(*levels, strict=True))[:2])
        held_out[outside] = np.stack([Y[outside] - means, log_variances, log_variances], axis=1)
    futile = 0
    for solver in reversed(finer):
        # A small ball holds those noisy points that lie alike across a surface, which predict each other.
        if not solver.options.graph if solver.cover.islands else futile < 2:
            seeds = promising(solver, solvers[1].cover, held_out[:, 0])
            if seeds.any() and (found := _refine(solver, seeds, held_out)):
                levels, held_out = [found[0], *levels], found[1]
            else:
                futile += 1
    if top.options.noise == 0 and len(X) > 1:
        levels.insert(0, _interpolating([*finer[1:], top][0]))
    return levels, held_out


def _on_one_sheet(fit: Fit) -> BoolArray:
    """Return the charts of a surface to keep. A ball off the samples may reach another sheet."""
    (_, supports, _, gaps, *_), units = fit.patches, np.ptp(fit.solver.samples.X, axis=0) / 2
    misses = np.bincount(fit.owners, lengths(fit.held_out[:, 0] * units), len(gaps))
    misses = misses / (np.bincount(fit.owners, minlength=len(gaps)).clip(1) * supports)
    return (gaps == 0) | (misses < max(0.01, 3 * np.median(misses)))


def _refine(solver: LevelSolver, seeds: BoolArray, held_out: FloatArray) -> tuple[Built, FloatArray] | None:
    """Fit finer charts around `seeds`. If they gain, return them, gated, and the new `held_out`."""
    n, weights = len(held_out), solver.samples.weights
    patches = solver.cover.around_samples(seeds)
    fit = solver.fit(patches, show=True)
    total, sums = fit.sums(n)
    rows, starts = members(solver.cover.tree, patches.centers, patches.sample_radii)
    own = sums[:, 0] / np.maximum(total, 1e-300)[:, None]
    gates = stacking_gates(rows, starts, own, held_out[:, 0], weights * (total > FULL_COVER))
    (taken, sums), q = fit.sums(n, gates), normaliser(total, SOFT_EDGE)[0][:, None, None]
    blended = q * sums + (1 - q * taken[:, None, None]) * held_out
    before, after = (weights[fit.rows] @ held[fit.rows, 0] ** 2 for held in (held_out, blended))
    if not (after < 0.98 * before).any():
        return None
    return _built(patches.charts(SOFT_EDGE), gates, fit, np.flatnonzero(gates)), blended


def _interpolating(solver: LevelSolver) -> Built:
    """Return a chart for each sample that holds no other, and whose polynomial passes through it."""
    (X, Y, _), rows = solver.samples, np.arange(len(solver.samples.X), dtype=np.int32)
    alone = nearest(solver.cover.tree, X, 2, np.full(len(X), -1.0))[0][:, 1]
    patches = solver.cover.at(X)._replace(supports=alone.copy())
    fit, charts = solver.fit(patches), patches.charts(SOFT_EDGE)
    fit.means.coefficients[..., 0] += Y - fit.means.jets(charts, X, rows, rows, rows, None)[0]
    built = _built(charts, np.ones(len(X)), fit)
    return built._replace(source=built.source._replace(exact=True))


def _far_field(top: LevelSolver) -> list[Built]:
    """Return ever coarser levels, for points far from the samples. The last is constant."""
    (X, Y, weights), size, coarser = top.samples, top.cover.size * _THINNING, []
    while 2 * size < len(X):
        coarser.append(replace(top.cover, size=size, radius=None).around_samples())
        size *= _THINNING
    whole = replace(top.cover, size=len(X), radius=None)
    coarser += [whole.whole()] * (not top.cover.is_whole) + [whole.whole(_FAR)]
    levels = [_built(p.charts(SOFT_EDGE), np.ones(len(p.gaps)), top.fit_thinned(p)) for p in coarser]
    last, mean = levels[-1][1], np.average(Y, axis=0, weights=weights)
    rim = blend([last], last.charts.centers + 0.35 * last.charts.radii[0] * last.charts.frames[:, 0])[0]
    log_variance = np.maximum(rim, np.log(np.average((Y - mean) ** 2, axis=0, weights=weights) + 1e-300))
    infinite, K = replace(last.charts, radii=np.array([np.inf])), last.charts.frames.shape[1]
    constant, spread = (
        Level(infinite, np.ones(1), Polynomials.constant(c, K)) for c in (mean[None], log_variance)
    )
    return [*levels, Built(constant, spread, Source(None, np.zeros(1, int)))]


def _built(charts: Charts, gates: FloatArray, fit: Fit, kept: IntArray | None = None) -> Built:
    means, log_variances = (pieces if kept is None else pieces[kept] for pieces in fit[:2])
    source = Source(fit.without_pairs(), np.arange(len(fit.patches.gaps)) if kept is None else kept)
    return Built(Level(charts, gates, means), Level(charts, gates, log_variances), source)
