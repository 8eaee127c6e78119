"""Predict samples across gaps of every size, to score a prior.

On a track, a sample's neighbours predict it whatever the prior says of the space beside the track. So each
target here is predicted from coarser samples alone (Vecchia's factorisation of the likelihood), or from
around a ball that is left out with it.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, lengths, on_threads, split
from ...atlas import SampleTree, evenly, graded, nearest
from ._kriging import krige
from ._prior import Prior
from ._targets import difficulty
from ._variogram import differentiate, tabulate

_TARGETS, _NEIGHBOURS = 700, 20
_BALLS = 4  # balls that are left out for each sample of a coarse set, whose own misses are too few
_PARTS = 16


@dataclass
class Design:
    """`T` targets, each followed by up to `m` samples that predict it."""

    rows: IntArray  # (T, 1 + m)
    counts: IntArray  # (T,)
    offsets: FloatArray  # (T, 1 + m, D), from the target; in fewer dimensions if D exceeds 1 + m
    variances: FloatArray  # (T, 1 + m): inverse weights
    shares: FloatArray  # (T,): below one where the targets are not independent

    def take(self, which: slice) -> Design:
        return Design(*(getattr(self, field.name)[which].copy() for field in fields(self)))

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest distance from a target."""
        distances = lengths(self.offsets[:, 1:]) + 1e-150
        return distances.min(), distances.max()

    def krige(self, prior: Prior, y: FloatArray, derivatives: bool, n_jobs: int | None) -> Misses:
        """Predict the first column of `y`, (T, 1 + m), from the others."""
        Z = np.dot(self.offsets.reshape(y.size, -1), prior.metric / prior.unit).reshape(self.offsets.shape)
        axes = len(prior.metric) if derivatives and np.ndim(prior.metric) else 0
        mixtures, (near, far) = prior.mixtures(1, derivatives), self.extent
        stretches = np.linalg.svd(np.atleast_2d(prior.metric / prior.unit), compute_uv=False)
        mixtures = np.r_[mixtures, mixtures[: 1 * derivatives]]
        tables = tabulate(mixtures, near * stretches[-1] / 30, 2 * far * stretches[0])
        if derivatives:
            differentiate(tables[-1])
        shared = tables, prior.parameters.noise, axes
        parts = split(len(Z), max(256, len(Z) / 2 + 1))
        tasks = [(Z[part], y[part], self.variances[part], self.counts[part], *shared) for part in parts]
        weights, *rest = map(np.concatenate, zip(*on_threads(krige, tasks, n_jobs), strict=True))
        return Misses(prior, self, np.einsum("Tm,Tm->T", weights, y - y[:, 1:2]), weights, *rest)


class Misses(NamedTuple):
    """How a prior predicts the targets of a design. Derivatives are of the errors and the log variances."""

    prior: Prior
    design: Design
    errors: FloatArray  # (T,)
    weights: FloatArray  # (T, 1 + m): of the samples in each error
    variances: FloatArray  # (T,)
    by_tables: FloatArray  # (T, 2, 1 + tables): in the log noise, along each further table, in log distance
    by_metric: FloatArray  # (T, 2, D, D): in the log of the metric, in the lower triangle


@dataclass
class Scales:
    """Makes designs for the samples `X`."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
    tree: SampleTree

    @cached_property
    def design(self) -> Design:
        """The design for distances in `X` itself."""
        return self._design(self.tree)

    def of(self, outputs: IntArray) -> Scales:
        """Return the scales that some outputs would have alone."""
        if len(outputs) in (0, self.Y.shape[1]):
            return self
        return Scales(self.X, self.Y[:, outputs], self.weights, self.tree)

    def left_out(self) -> Design:
        """Return the design in which a few samples are predicted from their nearest neighbours."""
        some, m = evenly(self.tree.X, _TARGETS // 3), min(_NEIGHBOURS, len(self.X))
        places = nearest(self.tree, some, 1 + m, np.full(len(some), -1.0))[1]
        return self._of(self.tree, places, np.ones(len(some)))

    def design_in(self, metric: FloatArray) -> Design:
        """Return the design for distances in `X @ metric`."""
        return self._design(SampleTree.build(self.X @ metric))

    def evening(self, groups: FloatArray) -> FloatArray | None:
        """Return a metric in which near samples lie alike along all columns, unless they already do.

        Each row of `groups` that is not zero marks columns that are scaled together.
        """
        groups, logs, design = groups[groups.any(axis=1)], np.zeros(self.X.shape[1]), self.design
        for _ in range(4):
            finest = design.offsets[-len(design.rows) // 4 :, 1 : 2 + len(logs)] * np.exp(logs)
            squares = groups @ np.median((finest**2).mean(axis=1), axis=0) / groups.sum(axis=1)
            wanted = groups.T @ np.log(np.maximum(squares / (squares.max() + 1e-300), 1e-2)) / 2
            if np.ptp(wanted[np.ptp(self.X, axis=0) > 0]) < 1.5:
                break
            logs += wanted - wanted.mean()
            design = self.design_in(np.diag(np.exp(logs)))
        return np.diag(np.exp(logs)) if logs.any() else None

    def sum_by_part(self, design: Design, values: FloatArray) -> FloatArray:
        """Add up a value of each target over compact parts of the cloud with equally many samples."""
        return np.bincount(self._parts[design.rows[:, 0]], values, _PARTS).astype(float)

    @cached_property
    def _parts(self) -> IntArray:
        parts = np.empty(len(self.X), int)
        parts[self.tree.order] = np.arange(len(parts)) * _PARTS // len(parts)
        return parts

    def _design(self, tree: SampleTree) -> Design:
        """Take equally many targets from each octave of scale, as far as it has them."""
        n, m = len(self.X), min(_NEIGHBOURS, len(self.X))
        nodes = np.flatnonzero((tree.scales < tree.scales[0]) & (tree.scales > 0))
        octaves = np.log2(tree.scales[0] / tree.scales[nodes]).astype(np.int16)
        counts, total = np.bincount(octaves), int(_TARGETS * np.clip(n / 20_000, 1, 9) ** 0.5)
        most = 1 + np.minimum(counts, np.arange(1, 2 + total)[:, None]).sum(axis=1).searchsorted(total)
        chances = difficulty(self.Y[tree.order])
        found, shares = [np.zeros((0, 1 + m), int)], [np.zeros(0)]
        for octave in np.flatnonzero(counts):
            alike = nodes[octaves == octave]
            own, hard = evenly(alike, most), np.ones(min(most, len(alike)))
            if len(alike) > 2 * most:  # hard places are drawn more often, and then count for less
                own = evenly(alike, most, chances[alike])
                hard = np.minimum(chances[own] / chances[alike].mean(), len(alike) / most) ** -0.5
            more = evenly(
                nodes[octaves > octave],
                min(_BALLS * len(own), min(most, counts.max()) - len(own)) * (len(own) >= 4),
            )
            radii = 0.7 * np.resize(tree.scales[own], len(more))
            found.append(np.c_[own, nearest(tree, tree.X[own], m, tree.scales[own])[1]])
            found.append(np.c_[more, graded(tree, tree.X[more], radii, radii, m, 3.0)])
            shares.append(np.r_[hard, np.ones(len(more))] * (len(own) / (len(own) + len(more))) ** 0.5)
        return self._of(tree, np.concatenate(found), np.concatenate(shares))

    def _of(self, tree: SampleTree, places: IntArray, share: FloatArray) -> Design:
        places, share = places[places[:, 1] >= 0], share[places[:, 1] >= 0]
        rows, parts = tree.order[places], []
        for part in split(len(rows), 2**17 / self.X.shape[1]):
            offsets = self.X.take(rows[part], axis=0) - self.X[rows[part, :1]]
            parts.append(np.linalg.qr(offsets.mT).R.mT if self.X.shape[1] > 1 + _NEIGHBOURS else offsets)
        return Design(
            rows,
            (places[:, 1:] >= 0).sum(axis=1),
            np.ascontiguousarray(np.concatenate(parts)),
            1 / self.weights[rows],
            share,
        )
