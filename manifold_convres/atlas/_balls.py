"""Balls that hold about equally many samples, and so grow with the distance from the data."""

from typing import Any, NamedTuple

import numpy as np

from .._util import BoolArray, FloatArray, IntArray, kernel, leaf, on_threads, split
from ._queries import find_nearest, nearest, room_to_search, within
from ._tree import SampleTree

_ISLAND = 6.0  # the distance to other samples, over an island's width


class Sizes(NamedTuple):
    """How large balls are."""

    held: int  # samples in an r/2 ball
    fitted: int  # samples that its chart is fitted to
    support: float  # a given r/2, or zero
    inner: float  # the share of r/2 within which a point is well covered
    islands: bool  # whether a few samples that lie far from all others get a ball to themselves


class Balls(NamedTuple):
    """`C` balls."""

    centers: FloatArray  # (C, D)
    supports: FloatArray  # (C,): half the chart radius r
    sample_radii: FloatArray  # (C,): a chart's own samples lie this near its centre
    gaps: FloatArray  # (C,): the distance to the nearest of them
    neighbours: IntArray  # (C, fitted): the nearest samples

    def take(self, which: Any) -> Balls:
        return Balls(*(array[which] for array in self))


def balls_at(tree: SampleTree, centers: FloatArray, sizes: Sizes) -> Balls:
    """Return the balls with these centres."""
    distances, found = nearest(tree, centers, sizes.fitted, np.full(len(centers), -1.0))
    supports, radii, gaps = np.array([_radii(row, sizes) for row in distances]).reshape(-1, 3).T.copy()
    return Balls(centers, supports, radii, gaps, found)


def balls_over(
    tree: SampleTree, points: SampleTree, done: BoolArray, sizes: Sizes, n_jobs: int | None
) -> Balls:
    """Make centres of `points`, coarsest first, until all that are not `done` are well inside a ball."""

    def claim(part: slice) -> tuple[IntArray, FloatArray, IntArray]:
        order = part.start + np.argsort(-points.scales[part], kind="stable")
        return _claim(tree, points, order, part.start, done[part].copy(), sizes)

    # Long stretches of a tree's order are compact, so few balls are wasted where two meet.
    tasks = [(part,) for part in split(len(done), max(8192, len(done) / 64))]
    rows, radii, found = map(np.concatenate, zip(*on_threads(claim, tasks, n_jobs), strict=True))
    order = np.argsort(rows)
    supports, sample_radii, gaps = radii[order].T.copy()
    return Balls(points.X[rows[order]], supports, sample_radii, gaps, found[order])


@leaf
def _radii(distances: FloatArray, sizes: Sizes) -> tuple[float, float, float]:
    for k in range(3, sizes.held * sizes.islands):
        if distances[k] > _ISLAND * distances[k - 1]:
            return 2 * distances[k - 1], 2 * distances[k - 1], distances[0]
    support = sizes.support if sizes.support else max(distances[sizes.held - 1], 1e-150)
    return support, 1.000001 * max(support, distances[-1]), distances[0]


@kernel
def _claim(
    tree: SampleTree, points: SampleTree, order: IntArray, first: int, done: BoolArray, sizes: Sizes
) -> tuple[IntArray, FloatArray, IntArray]:
    rows, radii = np.empty(len(order), np.int64), np.empty((len(order), 3))
    found = np.empty((len(order), sizes.fitted), np.int32)
    covered, distances, count = np.empty(len(points.X), np.int64), np.full(sizes.fitted, np.inf), 0
    pending, kept = room_to_search(tree, sizes.fitted)
    for i in order:
        if not done[i - first]:
            find_nearest(tree, points.X, i, -1.0, distances, found[count], pending, kept)
            rows[count] = i
            radii[count, 0], radii[count, 1], radii[count, 2] = _radii(distances, sizes)
            for j in covered[: within(points, points.X, i, sizes.inner * radii[count, 0], covered)]:
                if first <= j < first + len(done):
                    done[j - first] = True
            count += 1
    return rows[:count].copy(), radii[:count].copy(), found[:count].copy()
