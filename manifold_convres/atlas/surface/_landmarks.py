"""The samples that serve as nodes."""

import numpy as np

from ..._util import FloatArray, IntArray, lengths, split
from .._neighbours import Neighbours
from .._tree import SampleTree
from ._patches import FEWEST_NODES

NEAR = 24  # samples whose ball gives the local spacing
_THIN = 0.3  # the least spread of a neighbourhood, over its largest
_ASIDE = 0.35  # the distance to its mean, over its radius, that shows a boundary; a half disc has 0.42


def landmarks(sites: FloatArray, dim: int, most: int, n_jobs: int | None) -> FloatArray:
    """Return `most` evenly spread sites and those of the boundary, less any that crowd along a track.

    There, as on a grid's rings around a pole, the nearest samples do not show every direction.
    """
    tree, few = SampleTree.build(sites), dim <= 3 and len(sites) > 4 * NEAR
    kept = np.zeros(len(sites), bool)
    kept[np.argsort(-tree.scales, kind="stable")[:most]] = True
    if few and not kept.all():
        neighbours = Neighbours(tree.X)
        for part in split(len(sites), 2**17 / sites.shape[1]):
            patches = _around(neighbours, np.arange(part.start, part.stop), n_jobs)
            kept[part] |= lengths(patches.mean(axis=1)) > _ASIDE * lengths(patches[:, -1])
    X, scales, suspects = tree.X[kept], tree.scales[kept], np.ones(kept.sum(), bool)
    while few and dim > 1 and len(X) > NEAR:
        rows, neighbours, crowded = np.flatnonzero(suspects), Neighbours(X), np.zeros(len(X), bool)
        for own in (rows[part] for part in split(len(rows), 2**17 / X.shape[1]) if len(rows)):
            patches = _around(neighbours, own, n_jobs)
            centred = patches - patches.mean(axis=1, keepdims=True)
            variances = np.linalg.eigvalsh(
                centred.mT @ centred if X.shape[1] < NEAR else centred @ centred.mT
            )
            suspects[own] = variances[:, -dim] < _THIN**2 * variances[:, -1]
            crowded[own] = suspects[own] & (scales[own] < lengths(patches[:, -1]) / 6)
        if not crowded.any() or np.sum(~crowded) < FEWEST_NODES[dim]:
            break
        X, scales, suspects = X[~crowded], scales[~crowded], suspects[~crowded]
    return X


def _around(neighbours: Neighbours, rows: IntArray, n_jobs: int | None) -> FloatArray:
    X = neighbours.X
    return X[neighbours.nearest(X[rows], NEAR, n_jobs)[1]] - X[rows, None]
