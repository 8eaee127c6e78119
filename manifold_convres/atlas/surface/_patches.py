"""Overlapping patches of a cloud, each a graph over its tangent plane."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, on_threads, split
from .._balls import Balls, Sizes, balls_at, balls_over
from .._frames import principal_axes
from .._queries import members
from .._tree import SampleTree, evenly
from ._polynomials import Monomials, monomials, orthonormaliser

#: By dimension, the samples in a patch, and in the smaller one that serves where that is not smooth.
SIZES = {1: (64, 24), 2: (64, 24), 3: (128, 48)}
FEWEST_NODES = {dim: sizes[0] for dim, sizes in SIZES.items()}
SMOOTH = 3e-3  # the most by which a polynomial may miss a smooth patch, in radii
_BLURRED = 0.12  # the roughness from which noise hides the tangent plane
_INNER = 0.45  # of a patch's radius, within which a sample is well covered
_MOST_DEGREE = 6


class Patches(NamedTuple):
    """`C` patches of `m` samples, with coordinates ``u = axes @ (x - centre)`` in the unit ball."""

    centers: FloatArray  # (C, D)
    radii: FloatArray  # (C,)
    axes: FloatArray  # (C, d, D)
    rows: IntArray  # (C, m)
    roughness: FloatArray  # (C,): the root mean square by which a polynomial misses the samples, in radii

    def take(self, which: Any) -> Patches:
        return Patches(*(array[which] for array in self))

    @property
    def terms(self) -> Monomials:
        return _terms(self.axes.shape[1], self.rows.shape[1])

    def locate(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the samples' offsets from the centres, (C, m, D), and their coordinates, (C, m, d)."""
        offsets = X[self.rows] - self.centers[:, None]
        return offsets, offsets @ self.axes.mT


def cover(tree: SampleTree, dim: int, n_jobs: int | None) -> list[Patches]:
    """Return blocks of patches that have every sample well inside: large ones where they are smooth."""
    done, blocks = np.zeros(len(tree.X), bool), []
    for size in SIZES[dim]:
        if done.all():
            break
        balls = balls_over(tree, tree, done, Sizes(size, size, 0.0, _INNER, False), n_jobs)
        parts = split(len(balls.gaps), 2**19 / size / 2**dim / (30 + tree.X.shape[1]))
        for block in on_threads(_patches, [(tree.X, balls.take(part), dim) for part in parts], n_jobs):
            block = block if size == SIZES[dim][1] else block.take(block.roughness < SMOOTH)
            done[members(tree, block.centers, _INNER * block.radii)[0]] = True
            blocks += [block] * bool(len(block.radii))
    return blocks


def is_resolved(X: FloatArray, dim: int) -> bool:
    """Whether nearly all patches are smooth."""
    return bool(np.quantile(_probe(X, dim)[0], 0.9) < SMOOTH)


def is_noisy(X: FloatArray, dim: int) -> bool:
    """Whether patches are rough, and by about as much in small ones: detail would shrink with them."""
    large, small = np.median(_probe(X, dim), axis=1)
    level = small > 0.86 * (SIZES[dim][0] / SIZES[dim][1]) ** (1 / dim) * large
    return bool(large > 3 * SMOOTH and (level or noise_thinning(X, dim) > 1))


def noise_thinning(X: FloatArray, dim: int) -> int:
    """Return by what factor a cloud must be thinned for its small patches to be much wider than its noise."""
    order, factor, before = np.random.default_rng(0).permutation(len(X)), 1, np.inf
    while dim in SIZES and len(X) >= 3 * factor * SIZES[dim][0]:
        roughness = np.median(_probe(X[order[: len(X) // factor]], dim)[1])
        if roughness < _BLURRED:
            return factor
        if roughness > before:  # folds, which thinning does not help
            break
        # Noise falls by the root of three, except from the roughness of a ball that it fills.
        factor, before = 3 * factor, 0.8 * roughness if roughness < 0.3 else np.inf
    return 1


def taper(u: FloatArray) -> FloatArray:
    """Return weights that fall toward the rim of the unit ball."""
    return 1.1 - np.minimum(np.einsum("...d,...d->...", u, u), 1)


def _probe(X: FloatArray, dim: int) -> list[FloatArray]:
    """Return the roughness of some patches of each size."""
    tree = SampleTree.build(X)
    balls = [balls_at(tree, evenly(tree.X, 128), Sizes(m, m, 0.0, _INNER, False)) for m in SIZES[dim]]
    return [_patches(tree.X, own, dim).roughness for own in balls]


def _terms(dim: int, size: int) -> Monomials:
    """Return the most monomials that `size` samples determine well."""
    return monomials(dim, max(p for p in range(_MOST_DEGREE + 1) if 2.2 * math.comb(p + dim, dim) <= size))


def _patches(X: FloatArray, balls: Balls, dim: int) -> Patches:
    radii = balls.supports[:, None, None]
    offsets = (X[balls.neighbours] - balls.centers[:, None]) / radii
    weights = taper(offsets) ** 2
    middles = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ offsets
    frames = principal_axes((offsets - middles) * np.sqrt(weights)[..., None], dim)
    values = _terms(dim, offsets.shape[1]).at(offsets @ frames.mT)
    basis = orthonormaliser(values, np.ones(weights.shape)) @ values
    squares = ((offsets - basis.mT @ (basis @ offsets)) ** 2).sum(axis=(1, 2))
    roughness = np.sqrt(squares / (values.shape[2] - values.shape[1]))
    return Patches(balls.centers, balls.supports, frames / radii, balls.neighbours, roughness)
