"""The constructed solver: a penalised polynomial in each chart, at the radii that the data support."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._knobs import P
from .._parallel import on_workers
from .._types import FloatArray, IntArray
from ..atlas import FULL_COVER, Charts, Cover, Level, normaliser
from ._blend import Layer, blend
from ._gates import stack, sum_over
from ._least_squares import Block, solve
from ._local import Design, Patches, Samples
from ._polynomials import Polynomials
from ._priors import WARPS, deviations
from ._tuning import Menu, tune

_TUNED_OUTPUTS = 6


class Fit(NamedTuple):
    """Polynomials on the charts `which` of a level, and their held-out residuals at the samples."""

    which: IntArray
    patches: Patches
    polynomials: Polynomials
    rows: IntArray  # these three describe each pair of a sample and a chart whose support holds it
    owners: IntArray
    bumps: FloatArray
    held_out: FloatArray

    def sums(self, gates: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return, at each sample, the sum of gated bumps, (n,), and of gated bumps times residuals, (n, k)."""
        n = len(self.patches.samples.X)
        weights = self.bumps if gates is None else self.bumps * gates[self.owners]
        weighted = [np.bincount(self.rows, weights * column, n) for column in self.held_out.T]
        return np.bincount(self.rows, weights, n), np.stack(weighted, axis=1)

    def residuals(self) -> tuple[FloatArray, np.ndarray]:
        """Return the blended residuals, (n, k), and where they are known."""
        total, weighted = self.sums()
        return weighted / np.maximum(total, 1e-300)[:, None], total >= FULL_COVER


@dataclass
class Constructor:
    """Fits an atlas's levels to samples.

    Attributes
    ----------
    degree : int
        The highest total degree of any term.
    finest_only : bool
        Give the finest charts all the weight, instead of choosing among radii.
    verbose : bool
        Show a progress bar for each level.
    """

    samples: Samples
    cover: Cover
    degree: int
    finest_only: bool
    n_jobs: int | None
    verbose: bool

    def run(self) -> tuple[list[Layer], FloatArray]:
        """Return the layers, finest first, and their blend's held-out residuals, (n, k)."""
        X, Y, weights = self.samples
        levels = self.cover.levels
        trials = self._climb()
        top = len(trials) - 1
        layers = [self._constant(np.average(Y, axis=0, weights=weights))]
        layers[:0] = self._fallbacks(top, trials[top][0])

        residuals = Y
        for index in range(top, -1, -1):
            level, (menu, fit, useful) = levels[index], trials[index]
            if len(fit.which) < len(level.charts):
                which = (
                    np.arange(len(level.charts))
                    if useful or index == top
                    else self._suspects(level, residuals)
                )
                if not len(which):
                    continue
                fit = self._fit(level, which, menu)
            own, known = fit.residuals()
            if index == top:
                layers.insert(0, Layer(level.charts, np.ones(len(level.charts)), fit.polynomials))
                residuals = own
                residuals[~known] = Y[~known] - blend(layers, X[~known])[0]
                continue
            gates = stack(fit.patches, own, residuals, known)[0]
            if P.v:
                print(
                    "gates",
                    index,
                    len(fit.which),
                    len(level.charts),
                    gates.mean().round(2),
                    (gates == 0).mean().round(2),
                    (gates == 1).mean().round(2),
                )
            if not gates.any():
                continue
            layer = Layer.gated(level.charts, fit.which, gates, fit.polynomials)
            layers.insert(0, layer)
            everywhere = fit.sums()[0] if len(fit.which) == len(level.charts) else level.charts.total(X)
            taken, weighted = fit.sums(gates)
            q = normaliser(everywhere[None])[0, :, None]
            residuals = q * weighted + (1 - q * taken[:, None]) * residuals
        return layers, residuals

    def _climb(self) -> list[tuple[Menu, Fit, bool]]:
        """Try ever larger charts while they predict better.

        Returns each level's menu, a fit of some of its charts, and whether it beats the next level in part.
        """
        X = self.samples.X
        small = len(X) <= P.small
        trials: list[tuple[Menu, Fit, bool]] = []
        for level in self.cover.levels:
            probes = self._probes(level)
            menu = self._tune(level, probes, trials[-1][0] if trials else None)
            fit = self._fit(level, np.arange(len(level.charts)) if small else probes, menu)
            share = 0.0
            if trials:
                finer_menu, finer, _ = trials[-1]
                (fine, fine_known), (coarse, coarse_known) = finer.residuals(), fit.residuals()
                share = stack(fit.patches, fine, coarse, fine_known & coarse_known)[1]
                trials[-1] = finer_menu, finer, share > 0.25
            if P.v:
                print(
                    "level",
                    level.size,
                    len(level.charts),
                    "K",
                    level.charts.frames.shape[1],
                    "M",
                    fit.polynomials.terms.shape,
                    "probes",
                    len(probes),
                    "share",
                    round(share, 2),
                    "loo",
                    (lambda r, k: np.sqrt(np.mean(r[k] ** 2)) / self.samples.Y.std())(*fit.residuals()),
                    menu.warp,
                    [(*p, float(np.log10(r).round(1)), float(h.round(1))) for p, r, h in zip(*menu[1:])],
                )
            if share < 0.5 or small:
                trials.append((menu, fit, True))
            if share > (P.enough if small else P.enough2) or self.finest_only:
                break
        return trials

    def _n_terms(self, level: Level) -> int:
        """More samples and more dimensions support more terms, up to a budget of arithmetic."""
        wanted = P.cM * P.dM ** min(self.cover.dim - 2, 4) * np.sqrt(level.size)
        affordable = np.sqrt(P.budget / (len(level.charts) * level.size))
        count = max(P.M0, min(wanted, max(affordable, 100 * min(self.cover.dim, 4)), 2000, 3 * level.size))
        return int(max(count, 1.5 * level.charts.frames.shape[1]))

    def _probes(self, level: Level) -> IntArray:
        """Return the charts around the first few of a fixed list of sites, so that levels can be compared."""
        X, n_terms = self.samples.X, self._n_terms(level)
        cost = min(level.size, n_terms) ** 2 * (n_terms + level.size / 8) + 20 * level.size * n_terms
        count = int(np.clip(P.probe * max(1, len(X) / 20_000) / cost, 3, 4 * len(X) / level.size + 1))
        sites = X[np.random.default_rng(0).integers(len(X), size=min(count, 256))]
        rows, charts = level.charts.index.holding(sites)
        order = np.lexsort((-level.charts.bumps(sites, rows, charts)[0], rows))
        return np.unique(
            np.r_[charts[order][np.diff(rows, prepend=-1) > 0], np.zeros(int(not len(rows)), int)]
        )

    def _design(self, patches: Patches, n_terms: int) -> Design:
        return Design(patches, n_terms, self.degree, self.cover.dim)

    def _tune(self, level: Level, probes: IntArray, finer: Menu | None, thin: bool = False) -> Menu:
        Y = self.samples.Y
        if Y.shape[1] > _TUNED_OUTPUTS:
            Y = Y.take(np.linspace(0, Y.shape[1] - 1, _TUNED_OUTPUTS).astype(int), axis=1)
        patches = Patches.gather(self.samples._replace(Y=Y), level, probes, self.n_jobs, *[P.thin] * thin)
        return tune(
            self._design(patches, P.M0 if thin else self._n_terms(level)), finer, self.cover.dim, self.n_jobs
        )

    def _fit(self, level: Level, which: IntArray, menu: Menu, thin: bool = False) -> Fit:
        patches = Patches.gather(self.samples, level, which, self.n_jobs, *[P.thin] * thin)
        design = self._design(patches, P.M0 if thin else self._n_terms(level))
        priors = list(dict.fromkeys(menu.priors))
        order = np.argsort([priors.index(prior) for prior in menu.priors], kind="stable")
        spread = deviations(design.terms, design.steps, priors, menu.warp)
        candidates = (
            spread,
            np.array([priors.index(menu.priors[m]) for m in order]),
            menu.ridges[order],
            menu.handicaps[order],
        )
        parts = patches.parts(min(len(patches.members) / 4 + 500, 30_000))
        tasks = [
            (design.block(part, menu.warp), patches.charts[part], part.start, candidates) for part in parts
        ]
        label = f"{len(which):,} charts of {len(patches.members) // len(which):,} samples" * (
            self.verbose and not thin
        )
        coefficients, *pairs = map(
            np.concatenate, zip(*on_workers(_solve_block, tasks, self.n_jobs, label), strict=True)
        )
        at, owners, bumps, held_out = pairs
        polynomials = Polynomials(
            design.middles,
            design.scales(menu.warp),
            WARPS[menu.warp][0],
            design.terms,
            design.shapes,
            coefficients,
        )
        return Fit(
            which, patches, polynomials, patches.members[patches.starts[owners] + at], owners, bumps, held_out
        )

    def _fallbacks(self, top: int, menu: Menu) -> list[Layer]:
        """Fit the levels above `top` cheaply, on part of their samples: they serve only in gaps and far away."""
        layers = []
        for level in self.cover.levels[top + 1 :]:
            C = len(level.charts)
            menu = self._tune(level, np.arange(0, C, -(-C // 6)), menu, thin=True)
            layers.append(
                Layer(level.charts, np.ones(C), self._fit(level, np.arange(C), menu, thin=True).polynomials)
            )
        return layers

    def _suspects(self, level: Level, residuals: FloatArray) -> IntArray:
        """Return the charts in which coarser ones leave unusually large residuals."""
        k = level.patches.shape[1]
        patches = Patches(
            self.samples, level.charts, level.patches.ravel(), np.arange(len(level.charts) + 1) * k
        )
        squares = sum_over(patches, residuals**2 * self.samples.weights[:, None])
        return np.flatnonzero((squares > P.odd * np.median(squares, axis=0) + 1e-20 * k).any(axis=1))

    def _constant(self, mean: FloatArray) -> Layer:
        charts = self.cover.charts[-1]
        zero = np.zeros(charts.frames.shape[:2])
        terms, shapes = np.zeros((1, 1, 3), np.uint16), np.zeros(1, np.int64)
        return Layer(charts, np.ones(1), Polynomials(zero, zero, 0.0, terms, shapes, mean.reshape(1, -1, 1)))


def _solve_block(
    block: Block, charts: Charts, first: int, candidates: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, ...]:
    """Return coefficients, and for each member in its chart's support: its place, chart, bump and residual."""
    owners = np.arange(len(charts), dtype=np.int32).repeat(np.diff(block.starts))
    bumps = charts.bumps(block.X, block.members, owners)[0]
    coefficients, held_out = solve(block, bumps > 0, *candidates)
    inside = np.flatnonzero(bumps)
    owners = owners[inside]
    return (
        coefficients,
        (inside - block.starts[owners]).astype(np.int32),
        first + owners,
        bumps[inside],
        held_out[inside],
    )
