"""Estimate the intrinsic dimension from the principal variances of small patches."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from .._util import FloatArray, IntArray
from ._queries import nearest
from ._tree import SampleTree

_FEW_COLUMNS = 20
_SITES = 48
_WIDE = 0.14  # a direction counts when its variance is this share of the largest


def column_scales(
    X: FloatArray, tolerance: float, blocks: IntArray | None = None
) -> tuple[FloatArray, float]:
    """Return a factor for each column, and the root mean square radius of the cloud after those.

    In few columns, those whose spread is over `tolerance` times below the largest are stretched to match it.
    Columns that share a label in `blocks` are stretched as one.
    """
    some = X[:: 1 + len(X) // 5000]
    some = some - np.median(some, axis=0)
    distances = np.abs(some).max(axis=1)
    # A fill value among the coordinates must not set the scale.
    spread = some[distances <= 1e6 * np.quantile(distances, 0.9, method="higher")].std(axis=0)
    factors, joint = (
        np.ones(len(spread)),
        spread if blocks is None else np.bincount(blocks, spread**2)[blocks] ** 0.5,
    )
    if (len(spread) <= _FEW_COLUMNS or blocks is not None) and spread.any():
        # Nor may a column that is constant but for rounding be blown up.
        real = (joint > 1e-13 * np.abs(X[0])) & (joint < joint.max() / tolerance)
        factors = joint.max() / np.where(real, joint, joint.max())
    return factors, float(np.linalg.norm(spread * factors)) or 1.0


def estimate_dimension(X: FloatArray, tree: SampleTree) -> int:
    """Return the fewest wide directions at any scale: noise adds some at small ones, curvature at large."""
    tree = tree.moved(X := X * column_scales(X, 1)[0])
    n, D = X.shape
    sites = X[np.random.default_rng(0).permutation(n)[:_SITES]]
    counts = {k: _wide_directions(_patches(tree, sites, k)) for k in (12, 24, 48, 128) if k < n / 2}
    # k samples cannot show many more than k / 6 directions of equal variance.
    dim = min((count for k, count in counts.items() if 6 * count <= k), default=0)
    if not dim:
        return _wide_directions(X[None, :: 1 + n // 2048])
    # From close by, tracks across a surface look like a curve, and the layers of a grid like a sheet.
    if dim == 1 < D and n > 64:
        thinned = X[np.random.default_rng(0).permutation(n)[:1000]]
        wide = _wide_directions(_patches(SampleTree.build(thinned), sites, len(thinned) // 8))
        return min(wide, 3) if wide > 1 and not _is_one_strand(thinned) else 1
    return dim + 1 if counts[max(counts)] > dim and _is_in_layers(tree, dim) else dim


def _patches(tree: SampleTree, sites: FloatArray, k: int) -> FloatArray:
    """Return `k` samples around each site, without near repeats, which show no direction."""
    distances, found = nearest(tree, sites, k, np.full(len(sites), -1.0))
    thinned = nearest(tree, sites, k, distances[:, -1] / k)[1]
    return tree.X[np.where(thinned[:, -1:] < 0, found, thinned)]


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


def _is_in_layers(tree: SampleTree, dim: int) -> bool:
    """Whether near neighbours join the points into several separate parts, none of them dominant."""
    n = len(tree.X)
    found = nearest(tree, tree.X, 2 * dim + 1, np.full(n, -1.0))[1]
    graph = csr_array((np.ones(found.size), found.ravel(), np.arange(n + 1) * found.shape[1]), (n, n))
    sizes = np.bincount(connected_components(graph, directed=False)[1])
    return bool(50 <= np.median(sizes) and sizes.max() < 0.3 * n)
