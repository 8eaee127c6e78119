"""Cover the samples with r/2 balls, at every scale from a few dozen samples to the whole cloud."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._util import BoolArray, FloatArray, IntArray, kernel, on_threads, split
from ._charts import Charts
from ._dimension import estimate_dimension
from ._frames import MOST_NARROWING, chart_frames, principal_axes
from ._neighbours import Neighbours
from ._search import BallIndex

_FINEST = 36  # samples in a chart of the finest level, on a curve or a surface
_GROWTH = 3  # from one level to the next
_SUPPORTED, _COVERED = 0.43, 0.24  # the shares of a chart's samples in its r/2 ball, and well inside that
_MOST_COORDINATES = 512


class SampledCharts(NamedTuple):
    """Charts, with what a solver needs to find their samples."""

    charts: Charts
    sample_radii: FloatArray  # (C,): a chart's samples lie this near its centre
    patches: (
        IntArray  # (C, k): those samples, or a random part of them, nearest first; padded with the nearest
    )
    size: int  # how many samples a chart has in all

    @property
    def on_tracks(self) -> bool:
        """Whether many of the charts have their samples along lines."""
        return bool(np.mean(self.charts.narrowing > 0) > 0.1)


class Cover(NamedTuple):
    """Levels of charts, finest first. The last is one chart around the whole cloud."""

    dim: int
    levels: list[SampledCharts]

    @property
    def charts(self) -> list[Charts]:
        """Every level, and then the chart of infinite radius."""
        whole = self.levels[-1].charts
        infinite = Charts(whole.centers, np.array([np.inf]), whole.frames[:, : self.dim].copy(), np.zeros(1))
        return [*(level.charts for level in self.levels), infinite]


def cover(
    X: FloatArray, dim: int | None, radius: float | None, rng: np.random.Generator, n_jobs: int | None
) -> Cover:
    """Build the levels of an atlas on distinct sites `X`, of shape (n, D)."""
    n, D = X.shape
    if dim is not None and dim > D:
        raise ValueError(
            f"intrinsic_dim={dim} exceeds the {D} coordinates of X (n_features={D}). "
            "Lower it, or leave it as None to have it estimated."
        )
    everything = Neighbours(X)
    dim = int(dim or estimate_dimension(everything))
    rank = rng.permutation(n)
    levels, size = [], round(_FINEST * 1.5 ** (np.clip(dim, 2, 60) - 2))
    if dim <= 3 and n >= 20:
        size = min(size, max(6 * dim, 12, n // 3))
    if radius is not None:
        centers, held = _centers_at_radius(everything, rank, radius)
        size = min(n, max(held, size // 2))
        levels.append(_Scale(everything, rank, size, dim, n_jobs).level_at_radius(centers, radius))
        size *= _GROWTH
    while size < 0.7 * n:
        levels.append(_Scale(everything, rank, size, dim, n_jobs).level(finest=not levels))
        size *= _GROWTH
    # Only the finest charts need follow a track round its bends. Wider ones would bulge far to its sides.
    for level in levels[1:]:
        level.charts.narrowing[level.charts.narrowing > 0] = MOST_NARROWING
    return Cover(dim, [*levels, _whole(X, np.flatnonzero(rank < 4096).astype(np.int32), dim)])


class _Scale:
    """Makes charts of `size` samples, from the samples of least `rank`, so that coarse levels cost little."""

    def __init__(
        self, everything: Neighbours, rank: IntArray, size: int, dim: int, n_jobs: int | None
    ) -> None:
        n = len(rank)
        self.size, self.dim, self.n_jobs = size, dim, n_jobs
        self.k = min(size, max(20 * max(dim, 2), min(size * 4000 // n, 400)))
        self.kept = np.flatnonzero(rank < n * self.k / size).astype(np.int32)
        self.order = rank[self.kept].argsort()
        self.neighbours = (
            everything if self.k == size else Neighbours(everything.X[self.kept], everything.axes)
        )
        self.support, self.covered = (share ** (1 / max(dim, 2)) for share in (_SUPPORTED, _COVERED))

    def level(self, finest: bool) -> SampledCharts:
        """Make centres of samples until each is well inside a ball, then of points in the gaps left."""
        X, order, batches = self.neighbours.X, self.order, []
        done = np.zeros(len(X), dtype=bool)
        while len(order := order[~done[order]]):
            # Batches this small seldom hold two neighbours, so few searches are wasted.
            batch, order = np.split(order, [max(8, 2 * len(X) // self.k)])
            batches.append(self._claim(X[np.sort(batch)], done, finest))
        centers, sample_radii, patches = map(np.concatenate, zip(*batches, strict=True))
        order = np.argsort(patches[:, 0])
        found = self._charts(centers[order], sample_radii[order], patches[order])
        if len(gaps := self._gaps(found)):
            found = _joined([found, self._charts(*self._claim(gaps, np.zeros(len(X), dtype=bool), finest))])
        return found._replace(patches=self.kept[found.patches])

    def level_at_radius(self, centers: FloatArray, radius: float) -> SampledCharts:
        distances, patches = self.neighbours.nearest(centers, self.k, self.n_jobs)
        sample_radii = np.maximum(radius, 1.001 * distances[:, : _FINEST // 2].max(axis=1))
        found = self._charts(centers, sample_radii, patches, np.full(len(centers), float(radius)))
        # These balls differ in what they hold. A size that no patch has makes solvers search them.
        return found._replace(patches=self.kept[patches], size=self.size + 1)

    def _claim(
        self, points: FloatArray, done: BoolArray, finest: bool
    ) -> tuple[FloatArray, FloatArray, IntArray]:
        distances, patches = self.neighbours.nearest(points, self.k, self.n_jobs)
        sample_radii = distances.max(axis=1)
        if finest:
            # An island of few samples gets charts of its own size. One that reached the next island could
            # not resolve it. It ends at a jump in distance that chance gives once in a million times.
            jumps = np.maximum(1e6 ** (1 / (self.dim * np.arange(1, self.k - 2))), 4)
            ends = distances[:, 3:] > jumps * distances[:, 2:-1]
            for island in np.flatnonzero(ends.any(axis=1)):
                count = 3 + ends[island].argmax()
                patches[island, count:], sample_radii[island] = (
                    patches[island, 0],
                    2 * distances[island, :count].max(),
                )
        new = _accept(patches, distances <= self.covered * sample_radii[:, None], done)
        return points[new], sample_radii[new], patches[new]

    def _charts(
        self,
        centers: FloatArray,
        sample_radii: FloatArray,
        patches: IntArray,
        radii: FloatArray | None = None,
    ) -> SampledCharts:
        X, r = self.neighbours.X, 2 * self.support * sample_radii if radii is None else radii

        def block(part: slice) -> SampledCharts:
            offsets = X.take(patches[part], axis=0) - centers[part, None]
            charts = Charts(centers[part], r[part], *chart_frames(offsets, r[part] / 2, self.dim))
            return SampledCharts(charts, sample_radii[part], patches[part], self.size)

        parts = split(len(centers), 200_000 / self.k / X.shape[1])
        return _joined(on_threads(block, [(part,) for part in parts], self.n_jobs))

    def _gaps(self, level: SampledCharts) -> FloatArray:
        """Return points on the rims of supports, toward their outer samples, that no ball covers well."""
        X, charts = self.neighbours.X, level.charts
        index, wide = (
            BallIndex.build(charts.centers, 0.85 * charts.radii / 2),
            np.flatnonzero(charts.narrowing == 0),
        )

        def block(part: slice) -> FloatArray:
            start, outer = charts.centers[wide[part], None], X.take(level.patches[wide[part], -8:], axis=0)
            rim = (start + self.support * (outer - start)).reshape(-1, X.shape[1])
            return np.delete(rim, index.holding(rim)[0], axis=0)

        parts = split(len(wide), 20_000 / X.shape[1])
        return np.concatenate(on_threads(block, [(part,) for part in parts], self.n_jobs))


@kernel
def _accept(patches: IntArray, near: BoolArray, done: BoolArray) -> BoolArray:
    """Accept each candidate whose nearest sample is not `done`, and mark the samples that are near it."""
    new = np.zeros(len(patches), np.bool_)
    for i in range(len(patches)):
        if not done[patches[i, 0]]:
            new[i] = done[patches[i, 0]] = True
            for j in range(patches.shape[1]):
                done[patches[i, j]] |= near[i, j]
    return new


def _joined(parts: list[SampledCharts]) -> SampledCharts:
    charts, sample_radii, patches, sizes = zip(*parts, strict=True)
    return SampledCharts(
        Charts.concatenate(charts), np.concatenate(sample_radii), np.concatenate(patches), sizes[0]
    )


def _centers_at_radius(neighbours: Neighbours, rank: IntArray, radius: float) -> tuple[FloatArray, int]:
    """Return centres within 0.35 r of every sample, and how many samples a typical chart holds."""
    done = np.zeros(len(rank), dtype=bool)
    centres = []
    for sample in rank.argsort():
        if not done[sample]:
            centres.append(sample)
            done[neighbours.within(neighbours.X[sample], 0.35 * radius)] = True
    held = np.median([len(neighbours.within(neighbours.X[centre], radius)) for centre in centres[:32]])
    return neighbours.X[np.sort(centres)], int(held)


def _whole(X: FloatArray, patch: IntArray, dim: int) -> SampledCharts:
    """Return one chart with every direction in which the cloud extends, and room around it."""
    center = X[patch].mean(axis=0, keepdims=True)
    offsets = X[patch] - center
    frame = principal_axes(offsets[None], min(*X.shape, _MOST_COORDINATES))[0]
    spread = np.abs(offsets @ frame.T).max(axis=0)
    frame = frame[: max(dim, np.count_nonzero(spread > 1e-7 * spread[0]))]
    sample_radii = np.array([1.001 * cdist(center, X).max() or 1.0])
    return SampledCharts(
        Charts(center, 4 * sample_radii, frame[None].copy(), np.zeros(1)), sample_radii, patch[None], len(X)
    )
