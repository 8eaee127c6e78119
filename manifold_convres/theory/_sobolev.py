"""The distance between a model and a function in the Sobolev spaces W^{s,p}, for s from 0 to 1."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from .._util import FloatArray, unit
from ._domains import Cube, Manifold, ball_volume, on_domain
from ._functions import as_torch, value_and_gradient, values

_OCTAVES = 16
_FAR_POINTS = 2000


def sobolev_error(
    model: Any,
    f: Any,
    domain: Any,
    s: float = 0.0,
    p: float = math.inf,
    *,
    n_points: int = 2000,
    random_state: int = 0,
) -> float:
    r"""Estimate the norm of ``e = model - f`` in :math:`W^{s,p}` from random points of the domain.

    The `p`-th power of the norm is :math:`\int |e|^p`, plus :math:`\int |\nabla e|^p` if ``s = 1``, or plus
    :math:`\iint |e(x) - e(y)|^p / |x - y|^{sp + d}` if ``0 < s < 1``. For infinite `p` it is the larger
    of the two suprema, which samples bound from below. Gradients are tangent, and measured by their length.

    Parameters
    ----------
    model, f : approximation, fitted regressor, or torch function
        Each takes the domain's flat coordinates (n, D), and has one output.
    domain : int or manifold
        As for `approximate`.
    s : float
        From 0, for values, to 1, for gradients too.
    p : float
        From 1 to ``inf``.
    n_points : int
        A fractional `s` also evaluates 17 neighbours of each point.
    random_state : int

    Examples
    --------
    >>> round(sobolev_error(lambda x: 3 * x[:, 0], lambda x: x[:, 0], domain=1, s=1), 2)
    2.0
    """
    if not 0 <= s <= 1:
        raise ValueError(f"s must be from 0 to 1, got {s!r}.")
    if not p >= 1:
        raise ValueError(f"p must be from 1 to inf, got {p!r}.")
    if n_points < 20:
        raise ValueError(f"n_points must be at least 20, got {n_points!r}.")
    (domain, model, f), rng = on_domain(domain, model, f), np.random.default_rng(random_state)

    def error(X: FloatArray) -> FloatArray:
        return values(model, X) - values(f, X)

    X = domain.sample(n_points, rng)
    at_points, volumes = error(X), domain.volumes(X)
    if p == math.inf:
        # The largest errors can sit in thin slivers, so look again around the worst points, at every scale.
        worst = rng.choice(np.argsort(np.abs(at_points))[-10:], n_points // 2)
        nearby = domain.step(X[worst], domain.extent * 10 ** rng.uniform(-4, -1.5, (len(worst), 1)), rng)
        X, at_points = np.r_[X, nearby], np.r_[at_points, error(nearby)]
        volumes = np.r_[volumes, np.zeros(len(nearby))]
    terms = [(np.abs(at_points), volumes)]
    if s == 1:
        slope = domain.tangential(X, _gradient(model, X) - _gradient(f, X))
        terms.append((np.linalg.norm(slope, axis=1), volumes))
    elif s > 0:
        terms += _difference_quotients(error, domain, X, at_points, volumes, s, p, rng)
    size, weight = (np.concatenate(parts) for parts in zip(*terms, strict=True))
    largest = float(size.max())
    return (
        largest
        if p == math.inf or largest == 0
        else largest * float(weight @ (size / largest) ** p) ** (1 / p)
    )


def _gradient(model: Any, X: FloatArray) -> FloatArray:
    if hasattr(model, "predict_gradient"):
        return model.predict_gradient(X).reshape(X.shape)
    return value_and_gradient(as_torch(model), X)[1]


def _difference_quotients(
    error: Callable[[FloatArray], FloatArray],
    domain: Cube | Manifold,
    X: FloatArray,
    at_points: FloatArray,
    volumes: FloatArray,
    s: float,
    p: float,
    rng: np.random.Generator,
) -> list[tuple[FloatArray, FloatArray]]:
    """Return samples of ``|e(x) - e(y)| / |x - y|^s``, and their weights under ``dx dy / |x - y|^d``.

    Independent pairs are almost never close, and close pairs matter most. In polar coordinates about `x` the
    measure is uniform in the logarithm of the distance, so each point gets one neighbour in every octave.
    """
    top = math.sqrt(domain.dim) if isinstance(domain, Cube) else domain.reach / 4
    lengths = top * 2.0 ** -(np.arange(_OCTAVES + 1)[:, None] + rng.random((_OCTAVES + 1, len(X))))
    # Below the last octave the error is taken as linear, and the rest of the integral is known.
    lengths[-1] = top * 2.0**-_OCTAVES
    spans = np.r_[np.full(_OCTAVES, math.log(2)), 1 / (p * (1 - s))]
    weights = np.outer(spans * domain.dim * ball_volume(domain.dim), volumes).ravel()
    start = np.tile(np.arange(len(X)), _OCTAVES + 1)
    Y = X[start] + lengths.reshape(-1, 1) * unit(domain.tangential(X[start], rng.normal(size=X[start].shape)))
    if isinstance(domain, Cube):
        inside = ((Y >= 0) & (Y <= 1)).all(axis=1)
        start, Y, weights, far = start[inside], Y[inside], weights[inside], []
    else:
        Y[:] = domain.project(Y)
        distance = pdist(X[:_FAR_POINTS])
        i, j = (index[distance > top] for index in np.triu_indices(len(X[:_FAR_POINTS]), 1))
        distance, share = distance[distance > top], min(1, _FAR_POINTS / len(X))
        quotients = np.abs(at_points[i] - at_points[j]) / distance**s
        far = [(quotients, 2 * volumes[i] * volumes[j] / share**2 / distance**domain.dim)]
    return [(np.abs(error(Y) - at_points[start]) / np.linalg.norm(Y - X[start], axis=1) ** s, weights), *far]
