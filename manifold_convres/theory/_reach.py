"""The reach of a manifold, from a cloud of its points."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.utils import check_array

from .._util import FloatArray, check_counts
from ..estimators import Atlas
from ._local import total_degree

_BASE_POINTS = 1000


def estimate_reach(X: ArrayLike, intrinsic_dim: int | None = None, frames: ArrayLike | None = None) -> float:
    r"""Estimate the largest distance below which every point has one nearest point on the manifold.

    This is Federer's formula :math:`\inf |y - x|^2 / (2\, \mathrm{dist}(y - x, T_x))`, with `x` among
    1,000 of the samples and `y` among all. It sees both curvature and sheets that pass close to each other.
    The cloud must resolve both: a point's few dozen nearest neighbours should lie well within the reach.

    Parameters
    ----------
    X : array of shape (n, D)
    intrinsic_dim : int, optional
        Estimated by default.
    frames : array of shape (n, d, D), optional
        Orthonormal rows that span each tangent space. By default they come from local cubic fits, and
        whatever the misfit of those could explain is not counted as bending.

    Returns
    -------
    float
        Infinite for a flat cloud. Samples can miss the tightest place, so the error tends to be upward.

    Examples
    --------
    >>> angles = np.linspace(0, 6.28, 500)
    >>> round(estimate_reach(3 * np.column_stack([np.cos(angles), np.sin(angles)])), 2)
    3.0
    """
    points = check_array(X, dtype=np.float64, input_name="X")
    if frames is None:
        points = np.unique(points, axis=0)
    chosen = np.random.default_rng(0).permutation(len(points))[:_BASE_POINTS]
    points = points - points.mean(axis=0)
    if frames is None:
        dim = Atlas().fit(points).intrinsic_dim_ if intrinsic_dim is None else intrinsic_dim
        tangents, misfit, spacing = _fit_tangents(points, points[chosen], dim)
    else:
        frames = np.asarray(frames, dtype=float)
        if frames.ndim != 3 or frames.shape[::2] != points.shape:
            raise ValueError(f"frames must have shape (n, d, D) for X {points.shape}, got {frames.shape}.")
        tangents, misfit, spacing = frames[chosen], np.zeros(len(chosen)), np.ones(len(chosen))

    rounding = 1e-7 * np.abs(points).max()
    curvature = 0.0
    for x, frame, error, patch in zip(points[chosen], tangents, misfit, spacing, strict=True):
        distance = cdist(x[None], points)[0]
        along = cdist((frame @ x)[None], points @ frame.T)[0]
        # Without this allowance, noise or a slightly tilted plane would pass for a sharp bend at near pairs.
        height = (
            np.sqrt(np.maximum(distance**2 - along**2, 0)) - rounding - error * (6 + 6 * distance / patch)
        )
        curvature = (2 * height[height > 0] / distance[height > 0] ** 2).max(initial=curvature)
    return float(1 / curvature) if curvature else math.inf


def _fit_tangents(X: FloatArray, bases: FloatArray, dim: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the tangent frames (m, d, D) at `bases`, each fit's RMS misfit (m,), and its radius (m,)."""
    check_counts(intrinsic_dim=dim)
    if dim > X.shape[1]:
        raise ValueError(f"intrinsic_dim={dim} exceeds the {X.shape[1]} columns of X.")
    n_neighbours = 3 * math.comb(dim + 3, 3)
    if len(X) < 2 * n_neighbours:
        raise ValueError(f"Reach in {dim} dimensions needs {2 * n_neighbours} distinct points, got {len(X)}.")
    distances, neighbours = KDTree(X).query(bases, n_neighbours)
    radius = distances[:, -1]
    patches = (X[neighbours] - bases[:, None]) / radius[:, None, None]
    # A plane through a curved patch tilts by about the patch's size; the slope of a cubic does far better.
    planes = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), full_matrices=False).Vh[:, :dim]
    exponents = total_degree(dim, 3)
    design = ((patches @ planes.mT)[:, :, None] ** exponents).prod(axis=3)
    coef = np.linalg.pinv(design) @ patches
    misfit = np.sqrt(((design @ coef - patches) ** 2).sum(axis=(1, 2)) / (n_neighbours - len(exponents)))
    return np.linalg.qr(coef[:, exponents.sum(axis=1) == 1].mT).Q.mT, misfit * radius, radius
