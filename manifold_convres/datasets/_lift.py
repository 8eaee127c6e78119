"""A curved, isometric embedding in a space of higher dimension."""

from dataclasses import replace

import numpy as np

from .._util import check_count, check_length
from ._dataset import Dataset


def lift(
    data: Dataset,
    ambient_dim: int,
    *,
    bend_radius: float = 1.0,
    jitter: float = 0.0,
    random_state: int | None = 0,
) -> Dataset:
    r"""Bend a data set into `ambient_dim` dimensions, keeping every length along its manifold.

    The points are turned into more columns, :math:`z = W x` with :math:`W^T W = I`, and then each
    :math:`z_j` is wound on to a circle, :math:`r_j (\cos(z_j / r_j), \sin(z_j / r_j))`. Neither step
    stretches anything, so the gradient keeps its length. Unlike a plain rotation, the result lies in no
    subspace of the old dimension.

    Parameters
    ----------
    data : Dataset
        Points of shape (n, D), less than ``pi * bend_radius`` from the origin.
    ambient_dim : int
        The new number of columns, at least `D`.
    bend_radius : float
        The length, in the units of `X`, over which a circle turns by one radian. Smaller bends more.
    jitter : float
        Standard deviation of Gaussian noise in every new column, which moves the points off the manifold.
        `truth` and `gradient` stay those of the unmoved points.
    random_state : int or None
        Seed of the embedding and the jitter. Data sets lifted with one seed share the embedding.

    Returns
    -------
    Dataset
        `X` and `gradient` have shape (n, ambient_dim); the rest is unchanged.

    Examples
    --------
    >>> from manifold_convres.datasets import make_torus
    >>> lift(make_torus(500), 100).gradient.shape
    (500, 100)
    """
    D = data.X.shape[1]
    check_count(ambient_dim, "ambient_dim", minimum=D)
    check_length(bend_radius, "bend_radius")
    check_length(jitter, "jitter")
    extent = np.linalg.norm(data.X, axis=1).max()
    if extent >= np.pi * bend_radius:
        raise ValueError(
            f"The points reach {extent:.3g} from the origin, so bend_radius={bend_radius} could wind them "
            f"on to each other. Raise it above {extent / np.pi:.3g}."
        )
    rng = np.random.default_rng(random_state)
    n_bent = min(ambient_dim // 2, ambient_dim - D)
    W = np.linalg.qr(rng.normal(size=(ambient_dim - n_bent, D))).Q
    bent, straight = W[:n_bent], W[n_bent:]
    radii = bend_radius * np.linalg.norm(bent, axis=1)
    phase = data.X @ bent.T / radii
    cos, sin = np.cos(phase), np.sin(phase)
    X = np.hstack([radii * cos, radii * sin, data.X @ straight.T])
    if jitter:
        X += jitter * rng.normal(size=X.shape)
    gradient = data.gradient
    if gradient is not None:
        speed = gradient @ bent.T
        gradient = np.hstack([-sin * speed, cos * speed, gradient @ straight.T])
    return replace(data, X=X, gradient=gradient)
