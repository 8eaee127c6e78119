"""Cover the samples, and the gaps between them, with charts whose r/2 balls hold about equally many."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm, qmc

from .._util import BoolArray, FloatArray, IntArray, lengths, on_threads, split, unit
from ._balls import Balls, Sizes, balls_at, balls_over
from ._charts import Charts
from ._frames import chart_frames, monomials
from ._neighbours import Neighbours
from ._queries import graded, nearest
from ._search import BallIndex
from ._tree import SampleTree, distances_to, evenly

FINEST = 18  # samples in the r/2 ball of a chart of the first level, on a surface
FEW_COLUMNS = 4  # up to which charts can fill the space around a cloud, and not only follow its surface
_GROWTH = 3  # from one level to the next
_OVERLAP = 2.0  # the samples that a chart is fitted to, over those in its r/2 ball
LARGE = 50_000  # samples from which the time of a fit matters as much as its last per cent of error
_INNER = 0.56, 0.68  # the share of a ball's volume that counts as well covered, in a small and a large fit
_MOST_SEARCHED = 64  # a larger ball gets its radius from a part of the samples
_SURROUNDINGS = 3.5  # radii of the cloud, up to which the gaps' charts go on


class Patches(NamedTuple):
    """`C` charts: the first four fields of their `Balls`, and their `Frames` in units of `sample_radii`."""

    centers: FloatArray
    supports: FloatArray
    sample_radii: FloatArray
    gaps: FloatArray
    axes: FloatArray
    widths: FloatArray
    surface: FloatArray
    spans: IntArray

    def take(self, which: Any) -> Patches:
        return Patches(*(array[which] for array in self))

    @classmethod
    def concatenate(cls, parts: list[Patches]) -> Patches:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def n_axes(self) -> int:
        """How many axes any of the charts uses."""
        return 1 + int(np.flatnonzero(np.ones(len(self.widths)) @ self.widths).max(initial=0))

    def charts(self, full_cover: float = 1.0) -> Charts:
        """Return the charts alone."""
        frames = self.axes[:, : self.n_axes] * (self.widths[:, : self.n_axes, None] > 0)
        return Charts(self.centers, 2 * self.supports, frames, np.zeros(len(frames)), full_cover)

    def ring(self, tangents: int, span: int, share: float, count: int = 8) -> FloatArray:
        """Return points on the quadric, (C, m, D), at this `share` of r/2 along the first `span` axes.

        On a circle there are `count` of them.
        """
        extents = np.minimum(self.widths, (self.supports / self.sample_radii)[:, None])
        z = share * _directions(span, extents.shape[1], count) * extents[:, None]
        if self.surface.size:
            z[..., span:] = monomials(z[..., :tangents]) @ self.surface[..., span:]
        return self.centers[:, None] + self.sample_radii[:, None, None] * (z @ self.axes)


def level_sizes(n: int, dim: int) -> list[int]:
    """Return the samples in an r/2 ball of each level, finest first. The last is one chart of all `n`."""
    size, sizes = round(FINEST * 1.5 ** (np.clip(dim, 2, 60) - 2)), []
    if dim <= 3:
        size = min(size // (1 + (dim == 1)), max(3 * dim, 6, n // 6))
    while 2 * size < 0.7 * n:
        sizes.append(size)
        size *= _GROWTH
    return [*sizes, n]


@dataclass
class Cover:
    """Makes charts whose r/2 balls hold `size` samples of `tree`, or else have one given `radius` r."""

    tree: SampleTree
    size: int
    dim: int
    n_jobs: int | None
    radius: float | None = None
    normals: bool = True  # whether charts may use normal coordinates
    bare: bool = False  # whether the manifold is known only from the samples
    falloff: int = 5  # as in `chart_frames`
    flat: float = 0.03  # heights below this share of a chart's size are ignored
    islands: bool = False  # as in `Sizes`

    @property
    def is_whole(self) -> bool:
        """Whether one chart holds every sample."""
        return self.size >= len(self.tree.X) and self.radius is None

    @property
    def tangents(self) -> int:
        """How many axes of a chart are tangent. A bare curve may be a track across a surface."""
        return min(max(self.dim, 1 + self.bare), self.tree.X.shape[1])

    @cached_property
    def balls(self) -> Balls:
        """Balls that have every sample well inside."""
        return self._over(np.ones(len(self.tree.X), bool))

    def around_samples(self, seeds: BoolArray | None = None) -> Patches:
        """Return charts that have every sample well inside, or only the `seeds` among them."""
        return (
            self.whole()
            if self.is_whole
            else self.patches(self.balls if seeds is None else self._over(seeds))
        )

    def with_gaps(self) -> tuple[Patches, BoolArray]:
        """Return charts that also cover the gaps and the surroundings, and which of them are to get weight.

        Each round makes centres of those points on the rims of the last round's balls that no ball covers
        well. The outermost charts get no weight, so that the level fades smoothly where it ends.
        """
        X, rounds, indices = self.tree.X, [self.around_samples()], []
        (low, high, _), limit = self.tree.extent(), _SURROUNDINGS * self.tree.radii[0] + 1e-300
        budget, fresh = 8 * len(rounds[0].gaps) + 1000, rounds[0]
        # Among very many balls, eight points a rim miss a few holes. A learned surface can afford none.
        count = 16 if len(X) > LARGE / 5 or not self.normals else 8
        while len(fresh.gaps) and budget > 0 and not self.is_whole and self.radius is None:
            rings = {
                span: fresh.take(fresh.spans == span).ring(self.tangents, span, 0.97, count)
                for span in np.unique(fresh.spans)
            }
            # In three dimensions and more, the surroundings would take many times the charts of the cloud.
            rims = np.concatenate(
                [(r.clip(low, high) if span > 2 else r).reshape(-1, len(low)) for span, r in rings.items()]
            )
            indices.append(
                BallIndex.build(fresh.centers, _INNER[0] ** (1 / 3 / max(self.dim, 2)) * fresh.supports)
            )
            for index in indices[::-1]:
                tasks = [(index, rims[part]) for part in split(len(rims), 16_384)]
                rims = np.concatenate(on_threads(_outside, tasks, self.n_jobs))
            if not len(rims):
                break
            points, done = SampleTree.build(rims), np.zeros(len(rims), bool)
            balls = balls_over(self._searched[0], points, done, self._sizes, self.n_jobs)
            balls = balls if self.normals else self._for_graph(balls, rounds[0], len(rounds) == 1)
            if not len(balls.gaps):
                break
            fresh = self.patches(balls)
            if len(low) > FEW_COLUMNS and fresh.surface.size:
                # The rims of curved charts drift off the manifold, into ever more room.
                fresh = fresh.take(lengths(fresh.surface[:, 0]) < 0.08)
            rounds.append(fresh)
            budget, fresh = budget - len(fresh.gaps), fresh.take(lengths(fresh.centers - X[0]) < limit)
        patches = Patches.concatenate(rounds)
        return patches, lengths(patches.centers - X[0]) < limit

    def whole(self, room: float = 1.45) -> Patches:
        """Return one chart whose r/2 ball is `room` times as wide as the cloud."""
        X, center = self.tree.X, self.tree.extent().mean(axis=0)[None]
        radius = np.array([room * distances_to(X, np.arange(len(X))[None], center).max() or 1.0])
        return self.patches(Balls(center, radius, radius, np.zeros(1), np.zeros((1, 0), int)))

    def at(self, centers: FloatArray) -> Patches:
        """Return the charts with these centres."""
        return self.patches(balls_at(self._searched[0], centers, self._sizes))

    @cached_property
    def is_even(self) -> bool:
        """Whether the samples leave no more gaps than random ones: no tracks, holes or edges."""
        patches = self.at(evenly(self.tree.X, 512))
        ring = patches.ring(self.tangents, self.tangents, 1.0)
        points = ring.reshape(-1, ring.shape[2])
        gaps = nearest(self.tree, points, 1, np.full(len(points), -1.0))[0].reshape(ring.shape[:2])
        # A ball that should hold seven random samples is empty about twice in a thousand.
        empty = gaps > (7 / self.size) ** (1 / self.tangents) * patches.supports[:, None]
        return bool(empty.mean() < 0.006)

    def patches(self, balls: Balls) -> Patches:
        """Return the charts of these balls."""
        X = self.tree.X
        dim = self.tangents

        def block(part: slice) -> Patches:
            centers, supports, radii, gaps, _ = balls.take(part)
            rows = graded(
                self.tree,
                centers,
                radii,
                np.full(len(radii), -1.0),
                500 if self.is_whole else 16 * dim * (1 + (self.falloff > 2)),
                1.5,
            )
            offsets = (X.take(rows, axis=0) - centers[:, None]) / radii[:, None, None]
            # No samples say where a bare cloud's surface runs through a gap, or beside a track.
            unknown = self.is_whole | (self.bare and X.shape[1] <= FEW_COLUMNS) & (
                (gaps > 0.6 * radii) | (self.dim == 1)
            )
            flat = np.where(unknown, 0.0, self.flat) if self.normals else np.full(len(gaps), np.inf)
            return Patches(
                centers,
                supports,
                radii,
                gaps,
                *chart_frames(offsets, rows >= 0, dim, flat, X.shape[1] <= FEW_COLUMNS, self.falloff),
            )

        parts = split(len(balls.gaps), min(1000, 2**13 / X.shape[1]))
        return Patches.concatenate(on_threads(block, [(part,) for part in parts], self.n_jobs))

    @staticmethod
    def _for_graph(balls: Balls, inner: Patches, first: bool) -> Balls:
        """Keep the balls that close a small hole in a learned surface, or make its `first` margin.

        They look no farther past their rims than the nearest `inner` chart, or they might see another sheet.
        """
        limits = inner.sample_radii[Neighbours(inner.centers).nearest(balls.centers, 1)[1][:, 0]]
        radii = np.clip(limits, 1.000001 * balls.supports, balls.sample_radii)
        return balls._replace(sample_radii=radii).take((balls.gaps < balls.supports / 2) | first)

    @cached_property
    def _searched(self) -> tuple[SampleTree, IntArray]:
        """The tree that gives the radii, and the rows that its samples have in the full one."""
        n, most = len(self.tree.X), max(_MOST_SEARCHED, 20 * self.dim)
        if self.size <= most or self.radius:
            return self.tree, np.arange(n)
        rows = evenly(np.arange(n), max(n * most // self.size, 1))
        tree = SampleTree.build(self.tree.X[rows])
        return tree, rows[tree.order]

    @cached_property
    def _sizes(self) -> Sizes:
        n = len(self._searched[1])
        held = min(max(round(self.size * n / len(self.tree.X)), 1), n, 256)
        fitted = min(round(_OVERLAP * max(held, 12)), n)
        # A learned surface has no coarser level that could stand in where three balls fail to meet.
        inner = float(np.interp(n * self.normals, [0, LARGE], _INNER)) ** (1 / max(self.dim, 2))
        return Sizes(held, fitted, (self.radius or 0.0) / 2, inner, self.islands)

    def _over(self, seeds: BoolArray) -> Balls:
        tree, rows = self._searched
        # A sample of the thinned tree stands for those that follow it in the full one.
        wanted = np.zeros(len(rows), bool)
        wanted[np.argsort(rows)[(np.flatnonzero(seeds) * len(rows)) // len(seeds)]] = True
        balls = balls_over(tree, tree, ~wanted, self._sizes, self.n_jobs)
        return balls._replace(neighbours=rows.astype(np.int32)[balls.neighbours])


def _outside(index: BallIndex, points: FloatArray) -> FloatArray:
    return np.delete(points, index.holding(points)[0], axis=0)


@cache
def _directions(span: int, size: int, count: int) -> FloatArray:
    """Return unit vectors of length `size`, spread over the sphere of the first `span` axes."""
    turns = np.arange(count // 2) * 2 * np.pi / count
    half = (
        np.c_[np.cos(turns), np.sin(turns)]
        if span == 2
        else unit(norm.ppf(qmc.Halton(span, rng=0).random(16 if span > 1 else 1)))
    )
    return np.pad(np.r_[half, -half], [(0, 0), (0, size - span)])
