"""Estimate the intrinsic dimension from the principal variances of small patches."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from .._util import FloatArray
from ._neighbours import Neighbours

_SITES = 48
_WIDE = 0.14  # a direction counts when its variance is this share of the largest


def estimate_dimension(neighbours: Neighbours) -> int:
    """Return the fewest wide directions at any scale: noise adds some at small ones, curvature at large."""
    X = neighbours.X
    n, D = X.shape
    sites = X[np.random.default_rng(0).permutation(n)[:_SITES]]
    patches = X[neighbours.nearest(sites, min(n, 128))[1]]
    counts = {k: _wide_directions(patches[:, :k]) for k in (12, 24, 48, 128) if k < n / 2}
    # k samples cannot show many more than k / 6 directions of equal variance.
    dim = min((count for k, count in counts.items() if 6 * count <= k), default=0)
    if not dim:
        return _wide_directions(X[None, :: 1 + n // 2048])
    # From close by, tracks across a surface look like a curve, and the layers of a grid like a sheet.
    if dim == 1 < D and n > 64:
        thinned = X[np.random.default_rng(0).permutation(n)[:1000]]
        wide = _wide_directions(thinned[Neighbours(thinned).nearest(sites, len(thinned) // 8)[1]])
        return min(wide, 3) if wide > 1 and not _is_one_strand(thinned) else 1
    return dim + 1 if counts[max(counts)] > dim and _is_in_layers(neighbours, dim) else dim


def _wide_directions(patches: FloatArray) -> int:
    centred = patches - patches.mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(
        centred.mT @ centred if centred.shape[1] > centred.shape[2] else centred @ centred.mT
    )
    return max(1, round(np.median((variances > _WIDE * variances[:, -1:]).sum(axis=1))))


def _is_one_strand(points: FloatArray) -> bool:
    """Whether one path holds most of the shortest tree through the points."""
    distances = pdist(points)
    tree = minimum_spanning_tree(squareform(distances / distances.min(where=distances > 0, initial=np.inf)))
    end = np.argmax(dijkstra(tree, directed=False, indices=0))
    return bool(dijkstra(tree, directed=False, indices=end).max() > 0.6 * tree.sum())


def _is_in_layers(neighbours: Neighbours, dim: int) -> bool:
    """Whether near neighbours join the points into several separate parts, none of them dominant."""
    n = len(neighbours.X)
    found = neighbours.nearest(neighbours.X, 2 * dim + 1)[1]
    graph = csr_array((np.ones(found.size), found.ravel(), np.arange(n + 1) * found.shape[1]), (n, n))
    sizes = np.bincount(connected_components(graph, directed=False)[1])
    return bool(50 <= np.median(sizes) and sizes.max() < 0.3 * n)
