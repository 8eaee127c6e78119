"""The public atlas: geometry alone, with no target."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._util import FloatArray, serial_blas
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
from ..manifolds import Geometry, as_geometry
from ._validation import all_or_nothing, check_atlas_parameters, check_points


def find_dimension(sites: FloatArray, given: int | None) -> int:
    """Return the `given` intrinsic dimension, or else estimate it."""
    D = sites.shape[1]
    if given is not None and given > D:
        raise ValueError(
            f"intrinsic_dim={given} exceeds the {D} coordinates of X (n_features={D}). "
            "Lower it, or leave it as None to have it estimated."
        )
    return int(given or estimate_dimension(sites))


@dataclass(eq=False, repr=False)
class Atlas(BaseEstimator):
    """Tangent-plane charts on a point cloud, with a smooth partition of unity.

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

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cover the points `X`, of shape (n, D). `y` is ignored."""
        check_atlas_parameters(self)
        geometry = as_geometry(self.manifold)
        X = check_points(self, geometry, X, reset=True)
        geometry = geometry.candidates(X)[0]
        with serial_blas():
            points = geometry.embed(X)
            sites = points[distinct_sites(points, self.n_jobs)[0]]
            dim, tree = find_dimension(sites, self.intrinsic_dim or geometry.dim), SampleTree.build(sites)
            covers = [Cover(tree, size, dim, self.n_jobs) for size in level_sizes(len(sites), dim)]
            if self.radius is not None:
                coarser = [
                    c for c in covers if c.is_whole or np.median(c.balls.supports) > 0.75 * self.radius
                ]
                covers = [replace(covers[0], radius=self.radius), *coarser]
            levels = [cover.around_samples().charts(FULL_COVER) for cover in covers]
        levels.append(replace(levels[-1], radii=np.array([np.inf])))
        return self._adopt(
            geometry, dim, levels, [np.ones(len(level)) for level in levels], np.zeros(sites.shape[1])
        )

    def _adopt(
        self,
        geometry: Geometry,
        dim: int,
        levels: list[Charts],
        gates: list[FloatArray],
        origin: FloatArray,
        metric: FloatArray | None = None,
    ) -> Self:
        """Report the charts whose gates are open. Shut ones only take part in normalising the weights."""
        self._geometry, self.intrinsic_dim_, self._levels, self._gates = geometry, dim, levels, gates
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

    def _embed(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        X = check_points(self, self._geometry, X, reset=False)
        points = self._geometry.embed(X) - self._origin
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
