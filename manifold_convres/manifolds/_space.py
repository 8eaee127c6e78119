"""geomstats spaces, described by plain numbers so that a saved model needs neither pickle nor geomstats."""

import math
import sys
from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np

from .._util import BoolArray, FloatArray
from ._factors import FACTORS, Flat, Frames, PositiveDefinite, Projectors, Rotations
from ._geometry import Geometry, State, Tangent, refuse_rows, require_columns

# Relative distances from the space. Samples may be rounded, as far as three decimals. Queries, such as
# the iterates of an optimiser, may be a little further off.
_SAMPLE_TOLERANCE = 3e-3
_QUERY_TOLERANCE = 3e-2
# Each Newton step squares the distance: this many take the largest one allowed to rounding error.
NEWTON_STEPS = 5


def _factors_of(space: Any) -> list[Flat] | None:
    """Return the factors of a geomstats space in the order of its flattened points, or None if unknown."""
    names = {kind.__name__ for kind in type(space).__mro__}
    if "_SpecialOrthogonalVectors" in names or (space.intrinsic and "_Hypersphere" in names):
        raise ValueError(
            "This geomstats space uses intrinsic coordinates, which have seams. Use its embedded form "
            "(intrinsic=False, or point_type='matrix'), or LonLat, Angles or Quaternions."
        )
    if names & {"ProductManifold", "NFoldManifold"}:
        parts = space.factors if "ProductManifold" in names else [space.base_manifold] * space.n_copies
        found = [_factors_of(part) for part in parts]
        return [factor for factors in found if factors for factor in factors] if all(found) else None
    if "_Hypersphere" in names:
        return [Frames(space.dim + 1, 1)]
    if "_SpecialOrthogonalMatrices" in names:
        return [Rotations(space.n, space.n)]
    if "Stiefel" in names:
        return [Frames(space.n, space.p)]
    if "Grassmannian" in names:
        return [Projectors(space.n, space.n, space.p)]
    if "SPDMatrices" in names:
        return [PositiveDefinite(space.n, space.n)]
    if "Euclidean" in names:
        return [Flat(space.dim, 1)]
    return None


def _tensor(points: FloatArray) -> Any:
    """Under its torch backend, geomstats takes only tensors."""
    return sys.modules["geomstats.backend"].array(points)


def _belongs(space: Any, points: FloatArray, tolerance: float) -> BoolArray:
    """Ask geomstats at several tolerances: a larger one is stricter for an open set, or for a rank."""
    found = np.zeros(len(points), dtype=bool)
    for atol in (tolerance, 1e-6, sys.modules["geomstats.backend"].atol, 0.0):
        if not found.all():
            found[~found] = np.asarray(space.belongs(_tensor(points[~found]), atol=atol))
    return found


def _squared_norms(X: FloatArray) -> FloatArray:
    return np.einsum("nij,nij->n", X, X)


def _project(factor: Flat, X: FloatArray, tolerance: float) -> tuple[FloatArray, BoolArray]:
    """Return the nearest points of `factor`, and whether `X` was within `tolerance` of them."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = factor.step(X)
        moved, size = _squared_norms(nearest - X), _squared_norms(X)
        near = moved <= tolerance**2 * size
        unsettled = np.flatnonzero(near & (moved > 1e-18 * size))
        for _ in range(NEWTON_STEPS - 1):
            nearest[unsettled] = factor.step(nearest[unsettled])
        return nearest, near & factor.admits(nearest)


class Space(Geometry):
    """A geomstats space. Points come in its shape or flat, and derivatives use the Frobenius metric.

    Parameters
    ----------
    name : str
        The name of the geomstats class.
    shape : tuple of int
        The shape of one point.
    dim : int
        Intrinsic dimension.
    factors : list
        The closed forms whose product the space is. If empty, tangent planes are learned from the samples.
    """

    def __init__(self, name: str, shape: tuple[int, ...], dim: int, factors: list[Flat]) -> None:
        self.name, self.shape, self.dim, self.factors = name, shape, dim, factors
        self.n_columns = math.prod(shape)
        self._source: Any = None

    @classmethod
    def from_geomstats(cls, space: Any) -> Space:
        """Describe a geomstats manifold."""
        name = type(space).__name__.lstrip("_")
        described = cls(name, tuple(map(int, space.shape)), int(space.dim), _factors_of(space) or [])
        described._source = space
        return described

    def factor_blocks(self, rows: Any) -> Iterator[tuple[Flat, Any]]:
        """Yield each factor with its part of the last axis of `rows`, as matrices."""
        start = 0
        for factor in self.factors:
            stop = start + factor.rows * factor.columns
            yield factor, rows[..., start:stop].reshape(*rows.shape[:-1], factor.rows, factor.columns)
            start = stop

    def _nearest(self, X: FloatArray, tolerance: float) -> FloatArray:
        require_columns(X, math.prod(self.shape), self, f"or points of shape {self.shape}")
        nearest, on_space = X, np.ones(len(X), dtype=bool)
        if self.factors:
            blocks, near = zip(*(_project(*part, tolerance) for part in self.factor_blocks(X)), strict=True)
            nearest = np.hstack([block.reshape(len(X), -1) for block in blocks])
            on_space = np.all(near, axis=0)
        elif self._source is not None:
            on_space = _belongs(self._source, X.reshape(-1, *self.shape), tolerance)
        remedy = "Project them onto it first, or leave manifold=None to learn the shape from the points."
        refuse_rows(~on_space, X, f"are not on {self!r}", remedy)
        return nearest

    def flatten(self, X: Any) -> Any:
        if len(self.shape) < 2 or np.ndim(X) < 3:
            return X
        if np.shape(X)[1:] != self.shape:
            raise ValueError(f"Points of {self!r} have shape {self.shape}, but X has shape {np.shape(X)}.")
        return np.asanyarray(X).reshape(len(X), math.prod(self.shape))

    def candidates(self, X: FloatArray) -> list[Geometry]:
        self._nearest(X, _SAMPLE_TOLERANCE)
        return [self]

    def embed(self, X: FloatArray) -> FloatArray:
        return self._nearest(X, _QUERY_TOLERANCE)

    def coordinates(self, points: FloatArray) -> FloatArray | None:
        blocks = [
            factor.closest(part).reshape(len(points), -1) for factor, part in self.factor_blocks(points)
        ]
        return np.hstack(blocks) if blocks else None

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray | None:
        if not hasattr(self._source, "metric"):  # a model file holds no metric
            return None
        starts, ends = (_tensor(self.embed(X).reshape(-1, *self.shape)) for X in (A, B))
        return np.array([self._source.metric.dist(start, ends) for start in starts]).reshape(len(A), len(B))

    def tangent(self, X: FloatArray) -> Tangent | None:
        if not self.factors:
            return None
        basis = np.zeros((len(X), sum(factor.dim for factor in self.factors), X.shape[1]))
        curvature, start = [], 0
        for (factor, points), (_, vectors) in zip(
            self.factor_blocks(self.embed(X)), self.factor_blocks(basis), strict=True
        ):
            vectors[:, start : start + factor.dim] = factor.basis(points)
            curvature.append(factor.curvature(points).reshape(len(X), -1))
            start += factor.dim
        return Tangent(basis.mT, basis, np.hstack(curvature))

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {
            "name": np.array(self.name),
            "shape": np.array(self.shape),
            "dim": np.array(self.dim),
            "factors": np.array([type(factor).__name__ for factor in self.factors], dtype=str),
            "sizes": np.array([astuple(factor) for factor in self.factors], dtype=int).reshape(-1, 3),
        }

    @classmethod
    def from_state(cls, state: State) -> Space:
        kinds, sizes = state["factors"].tolist(), state["sizes"].tolist()
        factors = [FACTORS[kind](*size) for kind, size in zip(kinds, sizes, strict=True)]
        return cls(str(state["name"]), tuple(state["shape"].tolist()), int(state["dim"]), factors)

    def __repr__(self) -> str:
        return f"{self.name}(dim={self.dim}, shape={self.shape})"
