"""The public atlas: geometry alone, with no target."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._parallel import serial_blas
from .._types import FloatArray
from .._validation import all_or_nothing, check_atlas_parameters, check_points
from ..manifolds import Geometry, as_geometry
from ._charts import FULL_COVER, Charts, normaliser
from ._cover import cover
from ._neighbours import distinct_sites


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
        Decides which samples become centres.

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
            rng, dim = np.random.default_rng(self.random_state), self.intrinsic_dim or geometry.dim
            found = cover(points[distinct_sites(points)[0]], dim, self.radius, rng, self.n_jobs)
        return self._adopt(geometry, found.dim, found.charts)

    def _adopt(self, geometry: Geometry, dim: int, levels: list[Charts]) -> Self:
        self._geometry, self.intrinsic_dim_, self.levels_ = geometry, dim, levels
        self.centers_ = np.concatenate([level.centers for level in levels])
        self.radii_ = np.concatenate([level.radii for level in levels])
        return self

    def _embed(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        X = check_points(self, self._geometry, X, reset=False)
        return np.require(self._geometry.embed(X), np.float64, ["C", "W"])

    def partition_of_unity(self, X: Any) -> sparse.csr_matrix:
        """Return every chart's weight at every point: a sparse (n, C) matrix whose rows sum to one."""
        points = self._embed(X)
        left, active, blocks = np.ones(len(points)), np.arange(len(points)), []
        for level in self.levels_:
            rows, charts = level.index.holding(here := points[active])
            bumps = level.bumps(here, rows, charts)[0]
            total = np.bincount(rows, bumps, len(active)).astype(float)
            share = left * normaliser(total[None])[0]
            blocks.append(
                sparse.csr_matrix((share[rows] * bumps, (active[rows], charts)), (len(points), len(level)))
            )
            left, active = (left - share * total).clip(0)[total < FULL_COVER], active[total < FULL_COVER]
        return sparse.hstack(blocks, format="csr")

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
        along = (points - self.centers_[i]) @ frame[frame.any(axis=1)].T
        return np.clip(0.5 + along / (2 * self.radii_[i]), 0, 1)
