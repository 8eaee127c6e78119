"""Nearest samples, samples that are the same site, and the space between samples."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from .._util import BoolArray, FloatArray, IntArray, thread_count
from ._queries import nearest
from ._tree import SampleTree

_SEARCH_AXES = 20
_MOST_JOINED = 400


class Neighbours:
    """A k-d tree over the leading principal axes of `X`, where it stays fast in many dimensions."""

    def __init__(self, X: FloatArray, axes: FloatArray | None = None) -> None:
        self.X = X
        if axes is None and X.shape[1] > _SEARCH_AXES:
            sample = X[:: 1 + len(X) // 1000]
            axes = randomized_svd(sample - sample.mean(axis=0), _SEARCH_AXES, n_iter=2, random_state=0)[2]
        self.axes = axes
        self.tree = cKDTree(self._project(X), balanced_tree=False, compact_nodes=X.shape[1] > 3)

    def _project(self, X: FloatArray) -> FloatArray:
        # Unlike BLAS, einsum rounds a row the same way in every batch.
        return X if self.axes is None else np.einsum("nD,aD->na", X - self.X[0], self.axes)

    def nearest(self, points: FloatArray, k: int, n_jobs: int | None = 1) -> tuple[FloatArray, IntArray]:
        """Return true distances and indices, each (n, k), of the samples nearest along the tree's axes."""
        threads = thread_count(n_jobs) if points.size * k > 50_000 else 1
        distances, found = (
            a.reshape(len(points), k) for a in self.tree.query(self._project(points), k, workers=threads)
        )
        if self.axes is not None:
            for j in range(k):
                offsets = self.X[found[:, j]] - points
                distances[:, j] = np.sqrt(np.einsum("nD,nD->n", offsets, offsets))
        return distances, found.astype(np.int32)


def distinct_sites(X: FloatArray, n_jobs: int | None = 1) -> tuple[IntArray, IntArray, SampleTree]:
    """Merge rows that differ by rounding alone, such as longitudes 0 and 360, or a float32 copy.

    Returns
    -------
    first : ndarray of shape (sites,)
        One row for each site, sorted along a line, which keeps neighbours close in memory.
    site : ndarray of shape (n,)
        The site of each row.
    tree : SampleTree
        Of the sites.
    """
    sample = X[:: 1 + len(X) // 1000]
    middle = np.median(sample, axis=0)
    tolerance = 1e-12 * np.quantile(np.abs(sample - middle).max(axis=1), 0.9, method="lower")
    line = np.random.default_rng(0).normal(size=X.shape[1])
    height = (X - middle) @ (line / np.abs(line).sum())
    order = np.argsort(height)
    close = np.flatnonzero(np.diff(height[order]) <= tolerance)
    new = np.ones(len(X), dtype=bool)
    new[close + 1] = np.abs(X[order[close + 1]] - X[order[close]]).max(axis=1) > tolerance
    site = np.empty(len(X), dtype=np.intp)
    site[order] = np.cumsum(new) - 1
    first = order[new]
    tree = SampleTree.build(sites := X.take(first, axis=0))
    if (groups := _twin_groups(sites, tree, n_jobs)) is None:
        return first, site, tree
    _, kept, merged = np.unique(groups, return_index=True, return_inverse=True)
    return first[kept], merged[site], SampleTree.build(sites[kept])


def _twin_groups(X: FloatArray, tree: SampleTree, n_jobs: int | None) -> IntArray | None:
    """Label sites so that those far closer than their neighbours share a label, if many are.

    A twin with a copy of its target would predict it exactly, and make noise look like signal.
    """

    def are_twins(distances: FloatArray) -> BoolArray:
        twins = distances < 1e-3 * distances[:, -1:]
        return twins * (twins[:, 1].mean() >= 0.03)  # more than even a random curve has

    if len(X) < 16:
        return None
    some, neighbours = X[:: 1 + len(X) // 500].copy(), cache(lambda: Neighbours(X))
    wide = X.shape[1] > _SEARCH_AXES
    first = (
        neighbours().nearest(some, 16, n_jobs) if wide else nearest(tree, some, 16, np.full(len(some), -1.0))
    )
    if not are_twins(first[0]).any():
        return None
    distances, found = neighbours().nearest(X, 16, n_jobs)
    if not (twins := are_twins(distances)).any():
        return None
    pairs = sparse.coo_array((twins[twins], (np.nonzero(twins)[0], found[twins])), (len(X), len(X)))
    return connected_components(pairs, directed=False)[1]


def between_sites(X: FloatArray, dim: int) -> tuple[FloatArray, FloatArray]:
    """Return points between distinct sites, and the share of the space that each stands for.

    They lie on the edges of the Gabriel graph of a few hundred sites: those whose ball holds no other.
    """
    X = X[np.random.default_rng(0).permutation(len(X))[:_MOST_JOINED]]
    squares = cdist(X, X, "sqeuclidean")
    joined = np.array([(row[:, None] + squares).min(axis=0) >= row for row in squares])
    first, second = np.nonzero(np.triu(joined, len(X) > 1))
    volumes = ((squares[first, second] + 1e-300) / (squares[first, second].max() + 1e-300)) ** (dim / 2)
    points = [(1 - t) * X[first] + t * X[second] for t in (1 / 6, 1 / 2, 5 / 6)]
    return np.concatenate(points), np.tile(volumes / volumes.sum() / 3, 3)
