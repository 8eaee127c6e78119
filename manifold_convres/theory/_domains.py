"""Where a function lives: the unit cube, or a manifold that samples points and projects onto itself."""

import math
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .._util import FloatArray, check_counts, unit
from ..manifolds import Angles, Geometry, LonLat, Product, Quaternions, Space
from ._functions import values
from ._reach import estimate_reach


class Torus:
    """The surface of a ring in R^3, whose reach is ``min(minor, major - minor)``.

    Any object with these two methods can be a domain. They have the names that geomstats gives them.
    """

    def __init__(self, major: float = 2.0, minor: float = 1.0) -> None:
        if not 0 < minor < major:
            raise ValueError(f"A torus needs 0 < minor < major, got minor={minor!r} and major={major!r}.")
        self.major, self.minor = major, minor

    def random_point(self, n_samples: int) -> FloatArray:
        """Return points (n, 3), uniform in both angles. As in geomstats, numpy's global seed applies."""
        around, across = np.random.uniform(0, 2 * np.pi, (2, n_samples))  # noqa: NPY002
        ring = self.major + self.minor * np.cos(across)
        return np.column_stack([ring * np.cos(around), ring * np.sin(around), self.minor * np.sin(across)])

    def projection(self, points: FloatArray) -> FloatArray:
        """Return the nearest points of the surface, (n, 3)."""
        core = points * [1, 1, 0] * (self.major / np.hypot(points[:, 0], points[:, 1]))[:, None]
        return core + self.minor * unit(points - core)


class Lifted:
    """A manifold turned at random into `ambient_dim` dimensions, with all distances kept.

    Attributes
    ----------
    basis : ndarray of shape (ambient_dim, D)
        Orthonormal columns. ``X @ basis`` returns lifted points to their own `D` coordinates.
    """

    def __init__(self, manifold: Any, ambient_dim: int, random_state: int = 0) -> None:
        self._manifold = Manifold(manifold)
        if ambient_dim < self._manifold.ambient_dim:
            raise ValueError(
                f"ambient_dim={ambient_dim} is below the manifold's {self._manifold.ambient_dim}."
            )
        rng = np.random.default_rng(random_state)
        self.basis = np.linalg.qr(rng.normal(size=(ambient_dim, self._manifold.ambient_dim))).Q

    def random_point(self, n_samples: int) -> FloatArray:
        """Return points (n, ambient_dim) from the manifold's own sampler."""
        return self._manifold.space.random_point(n_samples).reshape(n_samples, -1) @ self.basis.T

    def projection(self, points: FloatArray) -> FloatArray:
        """Return the nearest points of the manifold, (n, ambient_dim)."""
        return self._manifold.project(points @ self.basis) @ self.basis.T


class Embedded:
    """A closed geometry of this package, as a manifold among its embedded points."""

    def __init__(self, geometry: Geometry) -> None:
        factors = geometry.factors if isinstance(geometry, Product) else [geometry]
        if not all(isinstance(factor, LonLat | Angles | Quaternions | Space) for factor in factors):
            raise ValueError(f"The theorems need a smooth, closed manifold, which {geometry!r} is not.")
        if not all(factor.dim for factor in factors):
            raise ValueError("Say how many angles the domain has, as in Angles(dim=2).")
        self.geometry, self.n_columns = geometry, sum(f.n_columns or f.dim or 0 for f in factors)

    def random_point(self, n_samples: int) -> FloatArray:
        """Return uniform points, (n, E). As in geomstats, numpy's global seed applies."""
        shape = n_samples, self.geometry.n_coordinates(self.n_columns)
        return self.projection(np.random.normal(size=shape))  # noqa: NPY002

    def projection(self, points: FloatArray) -> FloatArray:
        """Return the nearest points of the manifold, (n, E)."""
        return self.geometry.embed(self.rows(points))

    def rows(self, points: FloatArray) -> Any:
        """Return those points in the geometry's own coordinates."""
        return self.geometry.coordinates(points)

    def function(self, f: Any) -> Callable[[Tensor], Tensor]:
        """Return a model or a function of the geometry's coordinates as one of the embedded points."""

        def at(points: FloatArray) -> Tensor:
            return torch.tensor(values(f, self.rows(points)))

        def embedded(x: Tensor) -> Tensor:
            points = x.detach().numpy()
            if not x.requires_grad:
                return at(points)
            # The coordinates have seams and poles, through which autograd cannot see.
            steps = 1e-6 * np.eye(x.shape[1])
            slopes = torch.stack([at(points + step) - at(points - step) for step in steps], dim=1) / 2e-6
            return at(points) + ((x - x.detach()) * slopes).sum(dim=1)

        return embedded


class Cube:
    """The unit cube of `dim` dimensions. `Manifold` documents the methods."""

    extent = 1.0

    def __init__(self, dim: int) -> None:
        self.dim = self.ambient_dim = dim

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        return rng.random((n, self.dim))

    def tangential(self, X: FloatArray, vectors: FloatArray) -> FloatArray:
        return vectors

    def step(self, X: FloatArray, length: float | FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.clip(X + length * unit(rng.normal(size=X.shape)), 0, 1)

    def volumes(self, X: FloatArray) -> FloatArray:
        return np.full(len(X), 1 / len(X))


class Manifold:
    """A user's manifold, with flat points, seeded samples, and the geometry that its projection implies."""

    def __init__(self, space: Any) -> None:
        if not (hasattr(space, "random_point") and hasattr(space, "projection")):
            raise ValueError(
                "domain must be the dimension of a unit cube, a geometry, or an object with the "
                f"methods random_point(n_samples) and projection(points); got {space!r}."
            )
        self.space = space
        probe = self._draw(100, seed=0)
        self._shape = probe.shape[1:]
        probe = probe.reshape(len(probe), -1)
        self.ambient_dim = probe.shape[1]
        self.extent = float(np.linalg.norm(probe - probe.mean(axis=0), axis=1).max())
        if not np.abs(self.project(probe) - probe).max() < 1e-9 * self.extent:
            raise ValueError("The domain's projection moves its own random points; both must be in float64.")
        # At a point of the manifold, the derivative of the nearest-point map projects on the tangent space.
        projector = self.tangential(probe[:1], np.eye(self.ambient_dim))
        self.dim = round(np.trace(projector))
        if not 0 < self.dim < self.ambient_dim or np.abs(projector @ projector.T - projector).max() > 1e-3:
            raise ValueError(
                "The domain must be a compact manifold inside a space of higher dimension, and its "
                "projection must return the nearest point. For a solid, pass the dimension of a unit cube."
            )

    def _draw(self, n: int, seed: int) -> FloatArray:
        # geomstats takes no generator, so borrow the global one and hand it back as it was.
        state = np.random.get_state()  # noqa: NPY002
        try:
            np.random.seed(seed)  # noqa: NPY002
            return np.asarray(self.space.random_point(n), dtype=float)
        finally:
            np.random.set_state(state)  # noqa: NPY002

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Return random points (n, D): some from the space's own sampler, and the rest from random walks."""
        walked = self._walkers[rng.integers(len(self._walkers), size=n // 2)]
        walked = self.step(walked, self.reach * rng.random((len(walked), 1)) ** (1 / self.dim), rng)
        drawn = self._draw(max(2, n - len(walked)), int(rng.integers(2**32))).reshape(-1, self.ambient_dim)
        return rng.permutation(np.concatenate([walked, drawn])[:n])

    @cached_property
    def _walkers(self) -> FloatArray:
        # A sampler may leave out much of the manifold: that of geomstats misses most rotations.
        rng, X = np.random.default_rng(0), self._draw(2000, seed=0).reshape(-1, self.ambient_dim)
        for _ in range(20):
            X = self.step(X, self.reach, rng)
        return X

    def project(self, X: FloatArray) -> FloatArray:
        """Return the nearest points (n, D)."""
        return np.asarray(self.space.projection(X.reshape(-1, *self._shape)), dtype=float).reshape(X.shape)

    def tangential(self, X: FloatArray, vectors: FloatArray) -> FloatArray:
        """Return the part of `vectors` (n, D) that is tangent at the manifold's points `X`."""
        length = 1e-6 * self.extent
        step = length * unit(vectors)
        direction = (self.project(X + step) - self.project(X - step)) / (2 * length)
        return direction * np.linalg.norm(vectors, axis=1, keepdims=True)

    def step(self, X: FloatArray, length: float | FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return points of the manifold about `length` away from `X`, in random directions."""
        return self.project(X + length * unit(self.tangential(X, rng.normal(size=X.shape))))

    def volumes(self, X: FloatArray) -> FloatArray:
        """Return the volume (n,) that each sample stands for, since a sampler need not be uniform."""
        neighbours = 10
        distance = KDTree(X).query(X, [neighbours + 1])[0][:, 0]
        return ball_volume(self.dim) * distance**self.dim / neighbours

    @cached_property
    def reach(self) -> float:
        """The reach, estimated from samples and their exact tangent spaces."""
        rng = np.random.default_rng(0)
        X = self._draw(2000, seed=0).reshape(-1, self.ambient_dim)
        spans = [self.tangential(X, rng.normal(size=X.shape)) for _ in range(self.dim + 2)]
        frames = np.linalg.svd(np.stack(spans, axis=1), full_matrices=False).Vh[:, : self.dim]
        reach = estimate_reach(X, frames=frames)
        if reach > 2 * self.extent:
            raise ValueError("The domain is too flat to close up: it must be compact, and have no boundary.")
        return reach


def on_domain(domain: Any, *functions: Any) -> tuple[Any, ...]:
    """Return the cube for an integer, or else the manifold; then the `functions`, as those of its points."""
    if isinstance(domain, Integral):
        check_counts(domain=domain)
        return Cube(int(domain)), *functions
    if isinstance(domain, Geometry):
        return Manifold(embedded := Embedded(domain)), *map(embedded.function, functions)
    return Manifold(domain), *functions


def climb(
    score: Callable[[FloatArray], FloatArray],
    X: FloatArray,
    steps: FloatArray,
    project: Callable[[FloatArray], FloatArray],
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Take random `steps`, each kept only if it gains. Return the points (n, D) and their scores (n,)."""
    X, best = X.copy(), score(X)
    for step in steps:
        trial = project(X + step * unit(rng.normal(size=X.shape)))
        found = score(trial)
        X[found > best] = trial[found > best]
        best = np.maximum(best, found)
    return X, best


def ball_volume(dim: int) -> float:
    """Return the volume of the unit ball."""
    return math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)
