"""Fit charts of one size."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._util import FloatArray, IntArray, on_threads, on_workers, split
from ...atlas import FEW_COLUMNS, FINEST, LARGE, Cover, Patches, distances_to, evenly, graded, members
from ...model import Polynomials
from .._samples import Samples, Slopes
from ._basis import LINEAR_LIMIT, UNUSED, Basis, basis
from ._directions import with_directions
from ._mixture import Mixture, choose_mixture
from ._observations import Block
from ._options import Options
from ._posterior import Noise
from ._prior import Prior
from ._solve import solve

_MOST_TERMS = 1000
_CROWDED = 130  # samples in an r/2 ball from which they are cheaper as a sufficient statistic


class Fit(NamedTuple):
    """Polynomials for the mean and the log variance on some charts, and what they say of held-out samples.

    `rows` and the next three fields describe each pair of a sample and a chart whose r/2 ball holds it.
    """

    means: Polynomials
    log_variances: Polynomials
    rows: IntArray
    owners: IntArray
    bumps: FloatArray
    held_out: FloatArray  # (pairs, 3, k), as `solve` returns it
    solver: LevelSolver  # as it was tuned then
    patches: Patches
    thinned: bool

    def without_pairs(self) -> Fit:
        """Return the fit without its pairs, which take most of its memory."""
        return self._replace(**{name: getattr(self, name)[:0].copy() for name in self._fields[2:6]})

    def sums(self, n: int, gates: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return at each of `n` samples the sum of gated bumps, (n,), and of those times `held_out`."""
        weights, k = self.bumps if gates is None else self.bumps * gates[self.owners], self.held_out.shape[2]
        blending = sparse.coo_array((weights, (self.rows, np.arange(len(weights)))), (n, len(weights)))
        sums = blending @ self.held_out.reshape(len(weights), 3 * k)
        return np.bincount(self.rows, weights, n).astype(float), sums.reshape(n, 3, k)


@dataclass
class LevelSolver:
    """Fits charts of `cover` to `samples`, which are in the order of its tree."""

    samples: Samples
    slopes: Slopes
    cover: Cover
    prior: Prior
    noise: Noise
    options: Options
    chances: FloatArray  # (n,): of each sample to be probed
    layered: bool  # as in `Block`
    finest: Cover
    mixture: Mixture = field(init=False)

    @property
    def costliness(self) -> float:
        """From zero for a small fit to one for a large fit, in which every step must be worth its time."""
        return min(1, len(self.samples.X) / LARGE)

    @property
    def n_probes(self) -> int:
        """How many charts a search can afford: some 600 samples' worth, and more in a large fit."""
        n, size = len(self.samples.X), max(self.cover.size, FINEST)
        return int(np.clip(600 * max(1, n / 20_000) ** 0.5 / size**0.8 / FINEST**0.2, 3, 2 + 1.5 * n / size))

    @cached_property
    def probes(self) -> Patches:
        """A few charts, spread over the samples."""
        return (
            self.cover.whole()
            if self.cover.is_whole
            else self.cover.at(evenly(self.samples.X, self.n_probes, self.chances))
        )

    @cached_property
    def trial(self) -> Fit:
        """The fit of the `probes`."""
        return self.fit(self.probes)

    def tune(self, patches: Patches, start: Mixture | None = None) -> None:
        """Choose the `mixture` on `patches`, searching from the variants of `start`."""
        seen = []
        for _, block in self.blocks(patches):  # remote samples say nothing of a variant, and cost time
            remote = np.arange(block.outer.shape[1]) >= block.nearby[:, None]
            seen.append(block._replace(outer=np.where(remote, -1, block.outer)))
        work = len(self.samples.X) / LARGE * (len(seen[0].basis.terms) / 45) ** 1.5
        self.mixture = choose_mixture(
            self.prior, self._size, seen, start, self.noise, self.options, 0.4 * min(1, work)
        )
        plain = self.options.graph or self.options.isolated or self.cover.islands or self._projected
        if self.cover.dim == 2 and self.cover.size < 2 * FINEST and not plain:
            share = 0.6 - 0.25 * self.costliness
            directed = with_directions(self.mixture.components, seen, self.noise, share, self.options.n_jobs)
            self.mixture = self.mixture._replace(components=directed)

    def fit(self, patches: Patches, show: bool = False) -> Fit:
        """Solve the charts under the `mixture`."""
        label = f"{len(patches.gaps):,} charts of {self.cover.size:,} samples" * (
            show and self.options.verbose
        )
        return self._solve(patches, False, label)

    def fit_thinned(self, patches: Patches) -> Fit:
        """Solve charts that serve only far from the data, on a few samples each."""
        return self._solve(patches, True, "")

    @cached_property
    def _size(self) -> float:
        return float(np.median(self.probes.sample_radii))

    @cached_property
    def _projected(self) -> bool:
        """Whether samples observe the polynomial. With many normals, nodes cannot tell where they lie."""
        normals = np.count_nonzero(self.probes.widths, axis=1).mean() - max(self.cover.dim, 2)
        bent = normals > (0.6 if self.cover.size > 2 * FINEST else 1.8)
        return bool(self.cover.size > _CROWDED or bent or self.slopes.values.size)

    def _basis(self, thinness: tuple[int, ...], thinned: bool) -> Basis:
        """More samples and more coordinates support more terms, up to a budget of multiplications."""
        n, dim = len(self.samples.X), min(max(self.cover.dim, 2), 6)
        size, widths = (
            FINEST if thinned else max(self.cover.size, FINEST),
            [0.75**t for t in thinness if t < UNUSED],
        )
        normals = min(sum(widths[dim:]), 3)
        # The finest charts on a surface get degree eight, which has 45 terms.
        wanted = (
            45.5 * np.sqrt(size / FINEST) * 1.5 ** sum(widths[2:dim]) * (1 + normals * (FINEST / size) ** 0.4)
        )
        # Slopes resolve more detail. Only a small fit can afford terms in proportion to its observations.
        wanted *= (1 + self.slopes.values.shape[1] * (not thinned)) ** (1 if n < 200 else 0.8)
        budget = (4e8 + 1.2e5 * n) * 3.0 ** (dim - 2 + normals / 3)
        solves = 10 if self.cover.is_whole else 3 * n / size + 40
        affordable = max(min(np.cbrt(budget / solves), np.sqrt(0.4 * budget / n)), 120)
        count = min(wanted * (1.2 if size > _CROWDED else 1), affordable, _MOST_TERMS)
        return basis(thinness, int(max(count, 1.5 * len(widths) + 1)), self.options.degree)

    def blocks(self, patches: Patches, thinned: bool = False) -> Iterator[tuple[IntArray, Block]]:
        """Yield blocks of charts that share a basis, with their places in `patches`."""
        projected, tree = not thinned and self._projected, self.cover.tree
        widths, thinness = _domains(patches, projected)
        in_gap, n = patches.gaps > patches.sample_radii / 2, len(tree.X)
        places = np.where(thinned, 3, in_gap * (1 + (patches.gaps > 2 * self._size)))
        kinds = np.ascontiguousarray(np.c_[thinness, places] + 1, np.uint8)
        kinds = kinds.view(f"S{kinds.shape[1]}")[:, 0]
        # Outer samples, and how fast they thin out: among samples, in a gap, in a wide one, and far away.
        # The long edge of a wide gap needs many, to average out the detail that does not reach across it.
        outers = [(24 - 8 * self.costliness, 1.5), (96, 2.5), (96 + min(n / 200, 400), 4.0), (96, 1.5)]

        # In many columns a large chart bends far round, and its nodes off the manifold would pass for gaps.
        bent = projected and tree.X.shape[1] > FEW_COLUMNS and self.cover.size > 2 * self.finest.size
        filled = bent and self.finest.is_even

        def block(which: IntArray, terms: Basis) -> tuple[IntArray, Block]:
            p, (count, power) = patches.take(which), outers[places[which[0]]]
            radii = np.full(len(which), -1.0) if thinned else p.sample_radii
            count *= np.clip(self.cover.dim / 2, 1, 4) ** 0.5 * (thinned or not self.options.isolated)
            outer = graded(tree, p.centers, p.sample_radii, radii, round(count), power)
            (X, Y, weights), (own, starts) = self.samples, members(tree, p.centers, radii)
            if self.cover.islands:  # an island answers to its own samples
                outer[np.diff(starts) < self.cover.size] = -1
            distances = distances_to(tree.X, outer, p.centers)
            # A chart in a gap must be judged by samples as far apart as the gap is wide.
            limits = np.inf if thinned else (p.sample_radii + 2 * p.gaps**2 / p.sample_radii)[:, None]
            outer = np.take_along_axis(outer, distances.argsort(axis=1), axis=1)
            return which, Block(
                X, Y, weights, tree.scales, self.slopes.directions, self.slopes.values, own, starts, outer,
                (distances < limits).sum(axis=1), p, widths[which], terms, projected, self.cover.dim,
                self.cover.tangents, self.layered, filled and not places[which[0]],
            )  # fmt: skip

        tasks = []
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            terms = self._basis(tuple(thinness[alike[0]].tolist()), thinned)
            most = np.clip(len(kinds) / 2 + 0.5, 1, 12_000 / self.cover.size / (1 + tree.X.shape[1] / 30))
            tasks += [(alike[part], terms) for part in split(len(alike), most)]
        yield from on_threads(block, tasks, self.cover.n_jobs if len(kinds) > 200 else 1)

    def _solve(self, patches: Patches, thinned: bool, label: str) -> Fit:
        blocks, components, lever = (
            list(self.blocks(patches, thinned)),
            self.mixture.components,
            self.mixture.lever,
        )
        tasks = [(block._replace(lever=lever), components, self.noise) for _, block in blocks]
        results = on_workers(_solve_block, tasks, self.cover.n_jobs, label)
        means, log_variances, places, owners, held_out = zip(*results, strict=True)
        rows = np.concatenate([block.members[at] for (_, block), at in zip(blocks, places, strict=True)])
        charts = np.concatenate([which[at] for (which, _), at in zip(blocks, owners, strict=True)])
        bumps = patches.charts().bumps(self.samples.X, rows, charts)
        pieces = _polynomials(blocks, means), _polynomials(blocks, log_variances)
        fit = Fit(*pieces, rows, charts, bumps, np.concatenate(held_out), copy(self), patches, thinned)
        if self.options.graph and len(rows):
            fit.held_out[:, 0] = self._normal_parts(fit)
        return fit

    def _normal_parts(self, fit: Fit) -> FloatArray:
        """Return a surface's misses across itself. Along a chart's normal they grow with the chart's tilt."""
        (X, Y, _), charts, found = self.samples, fit.patches.charts(), []
        units = np.ptp(X, axis=0) / (np.ptp(Y, axis=0) + 1e-300) + 1e-300
        for part in split(len(fit.rows), 2**20 / X.shape[1]):
            owners, misses = fit.owners[part].astype(np.int32), (fit.held_out[part, 0] * units)[..., None]
            pairs, along = np.arange(len(owners), dtype=np.int32), fit.patches.axes[owners, : self.cover.dim]
            slopes = fit.means.jets(charts, X[fit.rows[part]], pairs, owners, owners, along)[1:-1] * units
            tangents = slopes.swapaxes(0, 1)
            shares = np.linalg.solve(tangents @ tangents.mT + 1e-6 * np.eye(len(slopes)), tangents @ misses)
            found.append((misses - tangents.mT @ shares)[..., 0] / units)
        return np.concatenate(found)


def _solve_block(*arguments: Any) -> Any:
    """Other processes find this function by its name, and have their own compiled `solve`."""
    return solve(*arguments)


def _domains(patches: Patches, projected: bool) -> tuple[FloatArray, IntArray]:
    """Return the half widths, (C, K), of the polynomials' domains, and their thinness in octaves."""
    size = (patches.sample_radii if projected else patches.supports)[:, None]
    widths = np.minimum(patches.widths[:, : patches.n_axes] * patches.sample_radii[:, None], size)
    with np.errstate(divide="ignore"):
        octaves = np.where(widths > 0, np.minimum(np.floor(np.log2(size / widths) + 0.3), 6), UNUSED)
    # Few distinct shapes keep the bases few.
    octaves = np.minimum.accumulate(octaves[:, ::-1], axis=1)[:, ::-1]
    return np.where(octaves == 0, size, widths) / LINEAR_LIMIT, octaves.astype(np.uint8)


def _polynomials(blocks: list[tuple[IntArray, Block]], coefficients: tuple[FloatArray, ...]) -> Polynomials:
    """Join the blocks' coefficients, padded to one number of terms, in the order of the charts."""
    bases, M = {id(block.basis): block.basis for _, block in blocks}, max(c.shape[2] for c in coefficients)
    terms = np.array([np.pad(b.terms[:M], [(0, max(M - len(b.terms), 0)), (0, 0)]) for b in bases.values()])
    C, k, K = sum(map(len, coefficients)), coefficients[0].shape[1], blocks[0][1].widths.shape[1]
    scales, shapes, padded = np.empty((C, K)), np.empty(C, np.int64), np.zeros((C, k, M))
    for (which, block), part in zip(blocks, coefficients, strict=True):
        scales[which], shapes[which] = (
            1 / np.where(block.widths > 0, block.widths, np.inf),
            list(bases).index(id(block.basis)),
        )
        padded[which, :, : part.shape[2]] = part
    return Polynomials(np.zeros((C, K)), scales, LINEAR_LIMIT, terms, shapes, padded)
