"""Smooth functions on known manifolds, with their exact tangent gradients."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from .._util import FloatArray, check_count, check_length, unit
from ._dataset import Dataset


def make_sphere(
    n_samples: int = 2000, *, dim: int = 2, noise: float = 0.0, random_state: int | None = 0
) -> Dataset:
    r"""Sample :math:`f = \sin(5 x_1) \cos(3 x_D) + x_2^2` uniformly on the unit sphere.

    Parameters
    ----------
    n_samples : int
        Number of points `n`.
    dim : int
        Dimension `d` of the sphere; 1 is the circle.
    noise : float
        Standard deviation of the Gaussian noise in `y`.
    random_state : int or None
        Seed of the points and the noise.

    Returns
    -------
    Dataset
        `X` has shape (n, d + 1).

    Examples
    --------
    >>> make_sphere(500, noise=0.1)
    <Dataset on a 2-manifold; X: (500, 3), y: (500,), truth: (500,), gradient: (500, 3)>
    """
    check_count(n_samples, "n_samples")
    check_count(dim, "dim")
    rng = np.random.default_rng(random_state)
    X = unit(rng.normal(size=(n_samples, dim + 1)))
    f, slope = _ripple(X)
    return _observe(X, f, _along_surface(slope, normal=X), dim, noise, rng)


def make_torus(n_samples: int = 2000, *, noise: float = 0.0, random_state: int | None = 0) -> Dataset:
    r"""Sample :math:`f = \sin 2u \cos v + \cos(u - 3v) / 2` on a ring with radii 1 and 0.4.

    The angles, `u` round the axis and `v` round the tube, are uniform.

    Parameters
    ----------
    n_samples, noise, random_state
        As in `make_sphere`.

    Returns
    -------
    Dataset
        `X` has shape (n, 3), and `coordinates` holds (u, v) in degrees.
    """
    check_count(n_samples, "n_samples")
    rng = np.random.default_rng(random_state)
    angles = rng.uniform(-np.pi, np.pi, (n_samples, 2))
    u, v = angles.T
    tube = 0.4
    ring = 1 + tube * np.cos(v)
    X = np.c_[ring * np.cos(u), ring * np.sin(u), tube * np.sin(v)]
    X_u = np.c_[-X[:, 1], X[:, 0], np.zeros(n_samples)]
    X_v = tube * np.c_[-np.sin(v) * np.cos(u), -np.sin(v) * np.sin(u), np.cos(v)]
    f = np.sin(2 * u) * np.cos(v) + np.cos(u - 3 * v) / 2
    f_u = 2 * np.cos(2 * u) * np.cos(v) - np.sin(u - 3 * v) / 2
    f_v = -np.sin(2 * u) * np.sin(v) + 3 * np.sin(u - 3 * v) / 2
    gradient = _rise_along(X_u, f_u) + _rise_along(X_v, f_v)
    return replace(_observe(X, f, gradient, 2, noise, rng), coordinates=np.degrees(angles))


def make_swiss_roll(n_samples: int = 2000, *, noise: float = 0.0, random_state: int | None = 0) -> Dataset:
    r"""Sample :math:`f = \sin(3t/2) \cos 3h + t/10` uniformly on a rolled-up sheet.

    The sheet is :math:`(t \cos t, t \sin t) / 5\pi` for `t` from :math:`\pi` to :math:`5\pi`, at heights `h`
    from -1/2 to 1/2. It has a boundary, and its two turns lie 0.4 apart with unlike values.

    Parameters
    ----------
    n_samples, noise, random_state
        As in `make_sphere`.

    Returns
    -------
    Dataset
        `X` has shape (n, 3), and `coordinates` holds (t, h).
    """
    check_count(n_samples, "n_samples")
    rng = np.random.default_rng(random_state)
    share, h = rng.uniform((0, -0.5), (1, 0.5), (n_samples, 2)).T
    end = 5 * np.pi
    grid = np.linspace(np.pi, end, 1000)
    arc_length = (grid * np.hypot(1, grid) + np.arcsinh(grid)) / 2
    t = np.interp(arc_length[0] + share * np.ptp(arc_length), arc_length, grid)
    X = np.c_[t * np.cos(t) / end, t * np.sin(t) / end, h]
    X_t = np.c_[np.cos(t) - t * np.sin(t), np.sin(t) + t * np.cos(t), np.zeros(n_samples)] / end
    f = np.sin(1.5 * t) * np.cos(3 * h) + t / 10
    gradient = _rise_along(X_t, 1.5 * np.cos(1.5 * t) * np.cos(3 * h) + 0.1)
    gradient[:, 2] = -3 * np.sin(1.5 * t) * np.sin(3 * h)
    return replace(_observe(X, f, gradient, 2, noise, rng), coordinates=np.c_[t, h])


def make_rotations(n_samples: int = 2000, *, noise: float = 0.0, random_state: int | None = 0) -> Dataset:
    r"""Sample :math:`f = \sin(\operatorname{tr} R) + R_{12} R_{23}` on Haar-uniform rotations of space.

    Parameters
    ----------
    n_samples, noise, random_state
        As in `make_sphere`.

    Returns
    -------
    Dataset
        `X` has shape (n, 9): each matrix, row by row. `coordinates` holds unit quaternions, scalar last.
    """
    check_count(n_samples, "n_samples")
    rng = np.random.default_rng(random_state)
    # Uniform unit quaternions are Haar-uniform rotations.
    quaternions = unit(rng.normal(size=(n_samples, 4)))
    R = Rotation.from_quat(quaternions).as_matrix()
    trace = np.trace(R, axis1=1, axis2=2)
    f = np.sin(trace) + R[:, 0, 1] * R[:, 1, 2]
    slope = np.cos(trace)[:, None, None] * np.eye(3)
    slope[:, 0, 1], slope[:, 1, 2] = R[:, 1, 2], R[:, 0, 1]
    # The tangent space at R is R times the skew-symmetric matrices.
    gradient = (slope - R @ slope.mT @ R) / 2
    data = _observe(R.reshape(-1, 9), f, gradient.reshape(-1, 9), 3, noise, rng)
    return replace(data, coordinates=quaternions)


def make_mesh_field(n_samples: int = 2000, *, noise: float = 0.0, random_state: int | None = 0) -> Dataset:
    r"""Sample the function of `make_sphere` at the vertices of a closed triangle mesh with four lobes.

    In the direction of the unit vector `s`, the surface lies at the radius :math:`1 + 3 s_1 s_2 s_3 / 2`.

    Parameters
    ----------
    n_samples : int
        Number of vertices `n`, at least 4.
    noise, random_state
        As in `make_sphere`.

    Returns
    -------
    Dataset
        `X` holds the (n, 3) vertices in random order, and `faces` the (2n - 4, 3) triangles, anticlockwise
        from outside. `gradient` is tangent to the smooth surface on which the vertices lie.
    """
    check_count(n_samples, "n_samples", minimum=4)
    rng = np.random.default_rng(random_state)
    # A golden-angle spiral is even enough to give well-shaped triangles for any n.
    index = rng.permutation(n_samples) + 0.5
    z, turn = 1 - 2 * index / n_samples, np.pi * (3 - np.sqrt(5)) * index
    spiral = np.c_[np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z]
    s = Rotation.from_quat(rng.normal(size=4)).apply(spiral)
    faces = ConvexHull(s).simplices.astype(np.intp)
    inward = np.linalg.det(s[faces]) < 0
    faces[inward] = faces[inward, ::-1]

    radius = 1 + 1.5 * s.prod(axis=1, keepdims=True)
    radius_slope = 1.5 * s[:, [1, 2, 0]] * s[:, [2, 0, 1]]
    X = radius * s
    normal = unit(X - _along_surface(radius_slope, normal=s))
    f, slope = _ripple(X)
    return replace(_observe(X, f, _along_surface(slope, normal), 2, noise, rng), faces=faces)


def _observe(
    X: FloatArray, truth: FloatArray, gradient: FloatArray, dim: int, noise: float, rng: np.random.Generator
) -> Dataset:
    check_length(noise, "noise")
    return Dataset(X, truth + noise * rng.normal(size=len(X)), dim, truth, gradient)


def _ripple(X: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the function of `make_sphere`, (n,), and its gradient in the whole space, (n, D)."""
    a, b = 5 * X[:, 0], 3 * X[:, -1]
    slope = np.zeros_like(X)
    slope[:, 0] = 5 * np.cos(a) * np.cos(b)
    slope[:, 1] = 2 * X[:, 1]
    slope[:, -1] -= 3 * np.sin(a) * np.sin(b)  # On the circle, the last column is also the second.
    return np.sin(a) * np.cos(b) + X[:, 1] ** 2, slope


def _along_surface(vectors: FloatArray, normal: FloatArray) -> FloatArray:
    return vectors - np.vecdot(vectors, normal)[:, None] * normal


def _rise_along(velocity: FloatArray, derivative: FloatArray) -> FloatArray:
    """Return the part of the gradient along a coordinate line; orthogonal lines' parts add up."""
    return (derivative / np.vecdot(velocity, velocity))[:, None] * velocity
