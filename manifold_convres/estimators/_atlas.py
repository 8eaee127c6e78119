"""The public atlas: geometry alone, with no target."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._util import BoolArray, FloatArray, serial_blas
from ..atlas import (
    FULL_COVER,
    Charts,
    Cover,
    SampleTree,
    distinct_sites,
    estimate_dimension,
    level_sizes,
    partition,
)
from ..manifolds import Space, as_geometry
from ._manifold import Manifold
from ._validation import all_or_nothing, check_atlas_parameters, check_points

_SPARSE = 3000


def find_dimension(sites: FloatArray, tree: SampleTree, given: int | None) -> int:
    """Return the `given` intrinsic dimension, or else estimate it."""
    D = sites.shape[1]
    if given is not None and given > D:
        raise ValueError(
            f"intrinsic_dim={given} exceeds the {D} coordinates of X (n_features={D}). "
            "Lower it, or leave it as None to have it estimated."
        )
    return int(given or estimate_dimension(sites, tree))


def learn_manifold(estimator: Any, X: Any) -> tuple[Manifold, FloatArray]:
    """Return the manifold under the points `X`, for an estimator without targets, and the checked points."""
    geometry = as_geometry(estimator.manifold)
    X = check_points(estimator, geometry, X, reset=True)
    geometry = geometry.candidates(X)[0]
    with serial_blas():
        points = geometry.embed(X)
        first, _, tree = distinct_sites(points, estimator.n_jobs)
        sites, given = points[first], estimator.intrinsic_dim or geometry.dim
        dim = find_dimension(sites, tree, given)
        if len(sites) > _SPARSE and not given:  # among dense samples, noise passes for further dimensions
            some = np.random.default_rng(0).choice(sites, _SPARSE, replace=False)
            dim = min(dim, estimate_dimension(some, SampleTree.build(some)))
    return Manifold(geometry, sites, dim, X.shape[1], estimator.n_jobs), X


@dataclass(eq=False, repr=False)
class Atlas(BaseEstimator):
    """Tangent-plane charts on a point cloud, a smooth partition of unity, and the manifold itself.

    Balls of radius r/2 cover the samples. Levels of coarser charts follow, and take the weight wherever
    finer ones end. The last chart has infinite radius.

    Parameters
    ----------
    radius : float, optional
        The radius r of the finest charts. By default each holds a few dozen samples.
    intrinsic_dim : int, optional
        Estimated by default.
    manifold : optional
        What is known of the geometry, as for `ManifoldRegressor`. Centres are then embedded points.
    n_jobs : int, optional
    random_state : int, default 0
        Has no effect, since the cover involves no random choice.

    Attributes
    ----------
    intrinsic_dim_ : int
    centers_ : ndarray of shape (C, D)
    radii_ : ndarray of shape (C,)
    levels_ : list of Charts
        The same charts by level, with their tangent frames.
    volumes_ : ndarray of shape (n,)
        Quadrature weights of the samples, computed when first read.

    Examples
    --------
    >>> t = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    >>> circle = np.c_[np.cos(t), np.sin(t)]
    >>> atlas = Atlas(radius=0.2).fit(circle)
    >>> atlas.intrinsic_dim_, np.allclose(atlas.partition_of_unity(circle).sum(axis=1), 1)
    (1, True)
    """

    radius: float | None = None
    intrinsic_dim: int | None = None
    manifold: Any = None
    n_jobs: int | None = None
    random_state: Any = 0

    _samples = cast(tuple[FloatArray, BoolArray] | None, None)  # all rows, and those that count

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cover the points `X`, of shape (n, D). `y` is ignored."""
        check_atlas_parameters(self)
        manifold, X = learn_manifold(self, X)
        sites, dim, self._samples = manifold.sites, manifold.dim, (X.copy(), np.ones(len(X), bool))
        with serial_blas():
            tree = SampleTree.build(sites)
            covers = [Cover(tree, size, dim, self.n_jobs) for size in level_sizes(len(sites), dim)]
            if self.radius is not None:
                coarser = [
                    c for c in covers if c.is_whole or np.median(c.balls.supports) > 0.75 * self.radius
                ]
                covers = [replace(covers[0], radius=self.radius), *coarser]
            levels = [cover.around_samples().charts(FULL_COVER) for cover in covers]
        levels.append(replace(levels[-1], radii=np.array([np.inf])))
        return self._adopt(
            manifold, levels, [np.ones(len(level)) for level in levels], np.zeros(sites.shape[1])
        )

    def _adopt(
        self,
        manifold: Manifold,
        levels: list[Charts],
        gates: list[FloatArray],
        origin: FloatArray,
        metric: FloatArray | None = None,
    ) -> Self:
        """Report the charts whose gates are open. Shut ones only take part in normalising the weights."""
        self._manifold, self.intrinsic_dim_, self._levels, self._gates = manifold, manifold.dim, levels, gates
        self.__dict__.pop("volumes_", None)
        self._origin, self.metric_ = origin, metric
        self._open = [level[np.flatnonzero(open_)] for level, open_ in zip(levels, gates, strict=True)]
        back = None if metric is None else np.linalg.inv(metric)
        self.levels_ = [
            replace(level, centers=origin + (level.centers if back is None else level.centers @ back))
            for level in self._open
        ]
        self.centers_ = np.concatenate([level.centers for level in self.levels_])
        self.radii_ = np.concatenate([level.radii for level in self.levels_])
        return self

    @cached_property
    def volumes_(self) -> FloatArray:
        """The volume, (n,), that each sample stands for, so that ``volumes_ @ f`` integrates f."""
        check_is_fitted(self)
        if self._samples is None:
            raise AttributeError("This model does not keep its rows. Use Atlas().fit(X).volumes_.")
        X, used = self._samples
        volumes = np.zeros(len(X))
        volumes[used] = self._manifold.volumes(X[used])
        return volumes

    def project(self, X: Any) -> FloatArray:
        """Return the manifold's closest points, (n, D), which removes the noise across it."""
        X = self._check(X)
        geometry = self._manifold.geometry
        # Points off a known space are welcome here, so those are not embedded, which would refuse them.
        return self._manifold.closest(X if isinstance(geometry, Space) else geometry.embed(X))

    def sample(self, n: int, random_state: Any = None) -> FloatArray:
        """Return `n` new points, (n, D), evenly at random over the part of the manifold that has samples."""
        check_is_fitted(self)
        check_scalar(n, "n", Integral, min_val=1)
        return self._manifold.sample(n, np.random.default_rng(random_state))

    def geodesic_distances(self, A: Any, B: Any = None) -> FloatArray:
        """Return the lengths, (len(A), len(B)), of the shortest paths along the manifold; by default B is A.

        Between separate pieces they are infinite.
        """
        A = self._check(A)
        return self._manifold.distances(A, A if B is None else self._check(B))

    def _check(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        return check_points(self, self._manifold.geometry, X, reset=False)

    def _embed(self, X: Any) -> FloatArray:
        X = self._check(X)
        points = self._manifold.geometry.embed(X) - self._origin
        return np.ascontiguousarray(points if self.metric_ is None else points @ self.metric_)

    def partition_of_unity(self, X: Any) -> sparse.csr_matrix:
        """Return every chart's weight at every point: a sparse (n, C) matrix whose rows sum to one."""
        points = self._embed(X)
        columns = np.cumsum(np.concatenate(self._gates) > 0) - 1
        starts = np.cumsum([0, *map(len, self._levels)])
        pairs = [
            (rows, columns[start + charts], rho[0].clip(0))
            for start, (rows, charts, rho) in zip(
                starts, partition(self._levels, self._gates, points), strict=False
            )
        ]
        rows, charts, weights = map(np.concatenate, zip(*pairs, strict=True))
        return sparse.csr_matrix((weights, (rows, charts)), (len(points), len(self.radii_)))

    def chart_coordinates(self, X: Any, i: int) -> FloatArray:
        r"""Return :math:`\phi_i(x) = 1/2 + V_i (x - c_i) / (2 r_i)`, of shape (n, K).

        K is the intrinsic dimension, or more where the chart is not flat. Points beyond the chart's ball
        are clipped to the unit cube.
        """
        points, C = self._embed(X), len(self.radii_)
        if not -C <= i < C:
            raise IndexError(f"There is no chart {i}: this atlas has {C}.")
        ends = np.cumsum([len(level) for level in self.levels_])
        level = int(ends.searchsorted(i % C, side="right"))
        frame = self.levels_[level].frames[i % C - ends[level]]
        along = (points - self._open[level].centers[i % C - ends[level]]) @ frame[frame.any(axis=1)].T
        return np.clip(0.5 + along / (2 * self.radii_[i]), 0, 1)
