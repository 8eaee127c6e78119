"""From rows of a table to a fitted function: distinct sites, the embedding, bad rows, and the solvers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import erfcx

from .._util import BoolArray, FloatArray, IntArray, serial_blas
from ..atlas import distinct_sites
from ..fitting import Samples, calibrate, find_lone_misses, weight_patterns
from ..fitting.constructed import Construction, Options, construct, one_sided_charts
from ..fitting.trained import (
    EnsembleTrainer,
    EveryChartTrainer,
    WideTrainer,
    charts_at_discontinuities,
    is_sparse,
)
from ..manifolds import Geometry
from ..model import MAX_DEGREE, Architecture, Fitted, Group
from ._atlas import find_dimension
from ._gradients import check_agreement, site_slopes
from ._manifold import Manifold

_IMPUTATIONS = 2  # of values beyond a bound; more gain nothing on rain
_START_DEGREE = 3  # of constructed charts that serve only where trained ones end
_REFITS = 3  # without outliers; each may show smaller ones


class Rows(NamedTuple):
    """What to fit. A cell of weight zero is not read."""

    X: FloatArray
    Y: FloatArray  # (n, k)
    weights: FloatArray  # (n, k), or (n, 1) for all outputs
    gradients: FloatArray | None = None  # (n, k, U), and NaN where unknown
    noise: float | None = None
    labels: bool = False  # whether the outputs are the scores of classes
    censored: FloatArray | None = None  # (n, k): 1 where the latent value may be any higher, -1 any lower

    def take(self, rows: Any, outputs: IntArray, weights: FloatArray) -> Rows:
        gradients, censored = (
            a if a is None else a[rows][:, outputs] for a in (self.gradients, self.censored)
        )
        Y = self.Y[rows].take(outputs, axis=1)
        return Rows(self.X[rows], Y, weights, gradients, self.noise, self.labels, censored)


class Outcome(NamedTuple):
    """A fit, its held-out values, the cells that it discounted, and the losses of its training."""

    fitted: Fitted
    held_out: FloatArray  # (n, k); NaN where a wide chart learned from the row
    outliers: BoolArray
    history: list[FloatArray]


@serial_blas()
def fit_rows(estimator: Any, geometry: Geometry, rows: Rows) -> Outcome:
    """Fit `rows` with the parameters of `estimator`."""
    fitter = _Fitter(estimator, geometry.candidates(rows.X), estimator.intrinsic_dim)
    groups, sites = [], []
    held_out, kept = np.full(rows.Y.shape, np.nan), np.zeros(rows.Y.shape, bool)
    for places, outputs, attempt in fitter.attempts(rows, _REFITS):
        if estimator.solver != "construct" and rows.noise != 0:
            bare = type(attempt.geometry) is Geometry
            attempt = attempt._replace(fits=[fitter.train(fit, rows.labels, bare) for fit in attempt.fits])
        held_out[places[:, None], outputs] = attempt.Y - (missed := attempt.residuals)
        kept[places[:, None], outputs] = True
        squares = _site_means(missed**2, attempt.site, attempt.weights)
        groups += [
            Group(outputs[f.outputs], f.model, calibrate(f, squares[:, f.outputs])) for f in attempt.fits
        ]
        sites.append(attempt.sites)
    union = np.unique(np.concatenate(sites), axis=0) if len(sites) > 1 else sites[0]
    fitted = Fitted(attempt.geometry, attempt.dim, union, groups)
    return Outcome(fitted, held_out, (rows.weights > 0) & ~kept, fitter.history)


def construct_linear(estimator: Any, manifold: Manifold, rows: Rows) -> tuple[Construction, IntArray]:
    """Return the constructed fit of `rows` as they are, under one prior, and the site of each row."""
    fitter = _Fitter(replace(estimator, solver="construct"), [manifold.geometry], manifold.dim, shared=True)
    attempt = fitter.construct(manifold.geometry, rows, False)
    return attempt.fits[0], attempt.site


def architecture_of(estimator: Any) -> dict[str, int]:
    """Return the fields of `Architecture` that the user has set."""
    return {name: size for name in Architecture._fields if (size := getattr(estimator, name)) is not None}


class _Attempt(NamedTuple):
    """A model of the distinct sites of `n` rows, in one embedding."""

    geometry: Geometry
    dim: int
    sites: FloatArray
    fits: list[Construction]
    site: IntArray  # (n,): the site of each row
    Y: FloatArray  # (n, k)
    weights: FloatArray  # (n,)
    scatter: FloatArray  # (n, k): each row's target less its site's mean

    @property
    def residuals(self) -> FloatArray:
        residuals = self.scatter.copy()
        for fit in self.fits:
            residuals[:, fit.outputs] += fit.residuals[self.site]
        return residuals

    @property
    def outliers(self) -> BoolArray:
        """The cells to discount, (n, k): at a site that the others refute, those that pull its mean away."""
        found = np.zeros(self.scatter.shape, bool)
        for fit in (fit for fit in self.fits if fit.excess.any()):
            lone = fit.in_order(find_lone_misses(fit.samples.X, fit.samples.Y, fit.excess))
            pulling = self.scatter[:, fit.outputs] * fit.residuals[self.site] >= 0
            found[:, fit.outputs] = lone[self.site] & pulling
        return found

    def imputed(self, Y: FloatArray, side: FloatArray) -> FloatArray:
        """Return the targets, with those at a bound moved to their held-out mean beyond it (as in EM)."""
        misses, variances = self.residuals, np.empty(self.Y.shape)
        for fit in self.fits:
            variances[:, fit.outputs] = fit.variances[self.site]
        # Samples at the bound predict each other too well, so those off it also set the spread.
        off = (misses**2 * (side == 0)).sum(axis=0) / np.maximum((side == 0).sum(axis=0), 1)
        means, spreads = self.Y - misses, np.sqrt(variances + off / 2) + 1e-150
        z = side * (means - Y) / spreads
        return np.where(side, means + side * spreads * np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2)), Y)

    def values(self, X: FloatArray) -> FloatArray:
        values = np.empty((len(X), self.scatter.shape[1]))
        for fit in self.fits:
            values[:, fit.outputs] = fit.model.jets(self.geometry.embed(X))[0]
        return values


@dataclass
class _Fitter:
    """Runs the solvers. The outputs with the most samples settle the embedding and the dimension for all."""

    estimator: Any
    geometries: list[Geometry]
    dim: int | None
    shared: bool = False  # as in `Options`
    history: list[FloatArray] = field(default_factory=list)

    def attempts(self, rows: Rows, refits: int) -> Iterator[tuple[IntArray, IntArray, _Attempt]]:
        """Yield a constructed fit for each set of outputs that share their rows, after those two."""
        for used, outputs, weights in weight_patterns(rows.weights, rows.Y.shape[1], rows.gradients):
            own, places = rows.take(used, outputs, weights[:, None]), np.arange(len(rows.X))[used]
            first, *others = (self.construct(geometry, own, refits > 0) for geometry in self.geometries)
            trusted = [first, *(other for other in others if _agree_between(first, other, own.X, own.Y))]
            best = min(trusted, key=lambda attempt: np.log(weights @ attempt.residuals**2 + 1e-300).sum())
            self.geometries, self.dim = [best.geometry], best.dim
            if (outliers := best.outliers).any():
                for inner in self.attempts(own._replace(weights=own.weights * ~outliers), refits - 1):
                    yield places[inner[0]], outputs[inner[1]], inner[2]
                continue
            yield places, outputs, best if own.censored is None else self._uncensored(best, own, own.censored)

    def _uncensored(self, best: _Attempt, rows: Rows, sides: FloatArray) -> _Attempt:
        """Refit with values beyond their bound for targets at one, while that lowers the held-out error."""

        def error(attempt: _Attempt) -> float:
            misses = rows.Y - attempt.Y + attempt.residuals
            return np.log(attempt.weights @ (misses**2 * (sides * misses >= 0)) + 1e-300).mean()

        for _ in range(_IMPUTATIONS * bool(sides.any())):
            attempt = self.construct(best.geometry, rows._replace(Y=best.imputed(rows.Y, sides)), False)
            if not error(attempt) < error(best):
                break
            best = attempt
        return best

    def train(self, fit: Construction, labels: bool, bare: bool) -> Construction:
        user, (levels, residuals) = self.estimator, (fit.model.levels, fit.held_out[:, 0])
        rng, everywhere = np.random.default_rng(user.random_state), user.solver == "train"
        given = (
            fit.samples,
            architecture_of(user),
            labels,
            user.device,
            rng,
            user.n_jobs,
            bool(user.verbose),
            self.history,
        )
        if bare and is_sparse(fit.samples, residuals):
            wide = WideTrainer(*given, fit.model.origin)
            levels, residuals = wide.run(levels, residuals, everywhere)
        if levels[0] is fit.model.levels[0] and len(residuals) > 1:
            broken, solver = charts_at_discontinuities(fit.samples, fit.cover, residuals), fit.solver
            if everywhere:
                trainer = EveryChartTrainer(*given, fit.cover, solver.slopes, solver.mixture.lever)
                levels, residuals = trainer.run(levels, residuals)
            if len(broken):
                levels, residuals = EnsembleTrainer(*given, fit.cover).run(broken, levels, residuals)
            if len(broken) and not (everywhere or labels):
                levels, residuals = one_sided_charts(solver, broken, levels, residuals)
        held_out = np.concatenate([residuals[:, None], fit.held_out[:, 1:]], axis=1)
        return fit._replace(model=replace(fit.model, levels=levels), held_out=held_out)

    def construct(self, geometry: Geometry, rows: Rows, robust: bool) -> _Attempt:
        user, points, Y, weights = self.estimator, geometry.embed(rows.X), rows.Y, rows.weights[:, 0]
        first, site, tree = distinct_sites(points, user.n_jobs)
        sites, means = points.take(first, axis=0), Y.take(first, axis=0)
        # Repeated measurements become one heavier sample. Their scatter still counts as error.
        if len(first) < len(Y):
            means += _site_means(Y - means[site], site, weights)
        dim, blocks = find_dimension(sites, tree, self.dim or geometry.dim), geometry.blocks(rows.X.shape[1])
        degree = _START_DEGREE if user.solver == "train" else MAX_DEGREE
        options = Options(
            dim, degree if user.degree is None else user.degree, user.radius,
            # A mesh's further coordinates keep its sheets apart, which a metric could undo.
            metric=user.radius is None and (blocks is not None or not geometry.needs_connectivity),
            bare=type(geometry) is Geometry, blocks=blocks, noise=rows.noise,
            shared=self.shared or rows.labels, robust=robust and not rows.labels and rows.noise != 0,
            n_jobs=user.n_jobs, verbose=bool(user.verbose),
        )  # fmt: skip
        samples, scatter = Samples(sites, means, np.bincount(site, weights).astype(float)), Y - means[site]
        slopes = None
        if rows.gradients is not None and not np.isnan(rows.gradients).all():
            tangent = Manifold(geometry, sites, dim, rows.X.shape[1], user.n_jobs).tangent(rows.X)
            slopes = site_slopes(tangent, rows.gradients, weights, first, site)
            check_agreement(samples, slopes)
        fits = construct(samples, tree, options, weights.mean(), weights @ scatter**2 / weights.sum(), slopes)
        return _Attempt(geometry, dim, sites, fits, site, Y, weights, scatter)


def _agree_between(first: _Attempt, other: _Attempt, X: FloatArray, Y: FloatArray) -> bool:
    """Whether `other` stays near `first` halfway between neighbouring samples.

    Held-out samples cannot show a leak between close sheets if it happens only away from the vertices.
    """
    row = np.unique(first.site, return_index=True)[1]
    cover = first.fits[0].cover
    patches = row[cover.tree.order[cover.balls.neighbours[:1000, :4]]]
    halfway = ((X[patches[:, :1]] + X[patches]) / 2).reshape(-1, X.shape[1])
    gap = first.values(halfway) - other.values(halfway)
    allowed = 9 * (first.residuals**2).mean(axis=0) + 0.02**2 * Y.var(axis=0)
    return bool(((gap**2).mean(axis=0) <= allowed).all())


def _site_means(values: FloatArray, site: IntArray, weights: FloatArray) -> FloatArray:
    shares = weights / np.bincount(site, weights)[site]
    return sparse.coo_array((shares, (site, np.arange(len(site))))) @ values
