"""Cover the samples with r/2 balls, at every scale from a few dozen samples to the whole cloud."""

from typing import NamedTuple

import numpy as np

from .._knobs import P
from .._parallel import kernel, on_threads, split
from .._types import BoolArray, FloatArray, IntArray
from ._charts import Charts
from ._dimension import estimate_dimension
from ._frames import chart_frames, principal_axes
from ._neighbours import Neighbours

_MOST_COORDINATES = 512


class Level(NamedTuple):
    """Charts, with what a solver needs to find their samples."""

    charts: Charts
    reach: FloatArray  # (C,): a chart's samples lie this near its centre, between r/2 and r
    patches: IntArray  # (C, k): those samples, or a random part of them
    size: int  # how many samples a chart has in all


class Cover(NamedTuple):
    """Levels of charts, finest first. The last is one chart around the whole cloud."""

    dim: int
    levels: list[Level]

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
    dim = dim or estimate_dimension(everything)
    rank = rng.permutation(n)

    def thinned(size: int, patch: int) -> tuple[IntArray, Neighbours, int]:
        """Keep `patch` samples of every `size`, so that a coarse level costs little."""
        patch = min(size, max(patch, size * P.nothin // n))
        kept = np.flatnonzero(rank < n * patch / size).astype(np.int32)
        return kept, everything if len(kept) == n else Neighbours(X[kept], everything.axes), patch

    levels = []
    size = round(P.k0 * P.kd ** (min(dim, 40) - 2)) if dim > 1 else P.k0
    patch = max(P.patch, 24 * dim)
    if radius is not None:
        centres, held = _pick_at_radius(everything, rank, radius)
        size = min(n, max(held, size // 2))
        kept, neighbours, k = thinned(size, patch)
        distances, patches = neighbours.nearest(X[centres], k, n_jobs)
        reach = np.maximum(radius, distances[:, min(k, P.k0 // 2) - 1] * 1.001)
        # Radii differ in what they hold, so the size is one that no patch equals: solvers must search.
        levels.append(
            _level(X, X[centres], np.full(len(centres), radius), reach, kept[patches], size + 1, dim, n_jobs)
        )
        size *= P.grow
    while size < P.last * n:
        kept, neighbours, k = thinned(size, patch)
        support, covered = (share ** (1 / max(dim, 2)) for share in (P.shares0 if not levels else P.shares))
        centres, reach, patches = _pick(neighbours, rank[kept].argsort(), k, covered, n_jobs)
        levels.append(
            _level(X, X[kept[centres]], 2 * support * reach, reach, kept[patches], size, dim, n_jobs)
        )
        size *= P.grow
    return Cover(dim, [*levels, _whole(X, np.flatnonzero(rank < 4096).astype(np.int32), dim)])


def _pick(
    neighbours: Neighbours, order: IntArray, k: int, covered: float, n_jobs: int | None
) -> tuple[IntArray, FloatArray, IntArray]:
    """Make centres of samples, in `order`, until each is within `covered` times the reach of one."""
    done = np.zeros(len(order), dtype=bool)
    found = []
    # Batches this small seldom hold two neighbours, so few searches are wasted.
    batch = max(8, 2 * len(order) // k)
    while len(order := order[~done[order]]):
        candidates = np.sort(order[:batch])
        distances, patches = neighbours.nearest(neighbours.X[candidates], k, n_jobs)
        reach = distances.max(axis=1)
        new = _claim(candidates, patches, distances <= covered * reach[:, None], done)
        found.append((candidates[new], reach[new], patches[new]))
    centres, reach, patches = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(centres)
    return centres[order], reach[order], patches[order]


@kernel
def _claim(candidates: IntArray, patches: IntArray, near: BoolArray, done: BoolArray) -> BoolArray:
    new = np.zeros(len(candidates), np.bool_)
    for i in range(len(candidates)):
        if not done[candidates[i]]:
            new[i] = done[candidates[i]] = True
            for j in range(patches.shape[1]):
                done[patches[i, j]] |= near[i, j]
    return new


def _pick_at_radius(neighbours: Neighbours, rank: IntArray, radius: float) -> tuple[IntArray, int]:
    """Return centres within 0.35 r of every sample, and how many samples a typical chart holds."""
    done = np.zeros(len(rank), dtype=bool)
    centres = []
    for sample in rank.argsort():
        if not done[sample]:
            centres.append(sample)
            done[neighbours.within(neighbours.X[sample], 0.35 * radius)] = True
    held = np.median([len(neighbours.within(neighbours.X[centre], radius)) for centre in centres[:32]])
    return np.sort(centres), int(held)


def _level(
    X: FloatArray,
    centers: FloatArray,
    radii: FloatArray,
    reach: FloatArray,
    patches: IntArray,
    size: int,
    dim: int,
    n_jobs: int | None,
) -> Level:
    def block(part: slice) -> tuple[FloatArray, FloatArray]:
        return chart_frames(X.take(patches[part], axis=0) - centers[part, None], radii[part] / 2, dim)

    blocks = split(len(centers), 200_000 / patches.shape[1] / X.shape[1])
    frames, narrowing = map(
        np.concatenate, zip(*on_threads(block, [(b,) for b in blocks], n_jobs), strict=True)
    )
    frames = np.ascontiguousarray(frames[:, frames.any(axis=(0, 2))])
    return Level(Charts(centers, radii, frames, narrowing), reach, patches, size)


def _whole(X: FloatArray, patch: IntArray, dim: int) -> Level:
    """One chart with every direction in which the cloud extends, and room around it."""
    center = X[patch].mean(axis=0, keepdims=True)
    offsets = X[patch] - center
    frame = principal_axes(offsets[None], min(*X.shape, _MOST_COORDINATES))[0]
    spread = np.abs(offsets @ frame.T).max(axis=0)
    frame = frame[: max(dim, np.count_nonzero(spread > 1e-7 * spread[0]))]
    offsets = X - center
    reach = np.array([1.001 * np.sqrt(np.einsum("nD,nD->n", offsets, offsets).max()) or 1.0])
    return Level(
        Charts(center, 4 * reach, np.array(frame[None], order="C"), np.zeros(1)), reach, patch[None], len(X)
    )
