"""Known geometries times each other, and times plain columns such as elevation or time."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from .._util import FloatArray, IntArray
from ._geometry import Geometry, State, Tangent


@dataclass(frozen=True)
class Column(Geometry):
    """One plain column, as a factor of a `Product`."""

    dim = n_columns = 1

    def coordinates(self, points: FloatArray) -> FloatArray:
        return points

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        return np.abs(A - B.T)

    def tangent(self, X: FloatArray) -> Tangent:
        return Tangent(np.ones((len(X), 1, 1)), np.ones((len(X), 1, 1)), np.zeros((len(X), 1)))


class Product(Geometry):
    """A product of geometries, which take their columns in turn. The scale of each factor is learned.

    A gradient holds those of the factors in turn, each in its own units, and the Laplacian is their sum.

    Parameters
    ----------
    *factors
        Each is a number of plain columns, or whatever `manifold=` takes. One may be `Angles()`, which takes
        the columns that the others leave.

    Examples
    --------
    >>> from manifold_convres.manifolds import LonLat
    >>> Product(LonLat(), 1).embed(np.array([[90.0, 0, 1500]])).tolist()
    [[0.0, 1.0, 0.0, 1500.0]]
    """

    def __init__(self, *factors: Any) -> None:
        from ._resolve import as_geometry

        self.factors: list[Geometry] = []
        for factor in factors:
            if isinstance(factor, Integral) and int(factor) > 0:
                self.factors += [Column()] * int(factor)
            elif isinstance(factor, Integral | None):
                raise ValueError(f"A factor is a geometry or a positive number of columns, not {factor!r}.")
            else:
                self.factors += factor.factors if isinstance(factor, Product) else [as_geometry(factor)]
        if not self.factors or sum(factor.n_columns is None for factor in self.factors) > 1:
            raise ValueError("A Product needs factors, and at most one Angles(), which takes all the angles.")
        self.dim = sum(factor.dim or 0 for factor in self.factors)
        self.needs_connectivity = any(factor.needs_connectivity for factor in self.factors)

    def counts(self, n_features: int) -> list[int]:
        """Return how many of `n_features` columns each factor takes."""
        given = [factor.n_columns for factor in self.factors]
        rest = n_features - sum(filter(None, given))
        if rest < 1 if None in given else rest:
            least = f"at least {n_features - rest + 1}" if None in given else n_features - rest
            raise ValueError(f"{self!r} needs {least} columns, but X has {n_features}.")
        return [count or rest for count in given]

    def _parts(self, X: FloatArray) -> Iterator[tuple[Geometry, FloatArray]]:
        parts = np.split(X, np.cumsum(self.counts(X.shape[1]))[:-1], axis=1)
        return zip(self.factors, map(np.ascontiguousarray, parts), strict=True)

    def candidates(self, X: FloatArray) -> list[Geometry]:
        factors: list[Any] = []
        for factor, part in self._parts(X):
            chosen = factor.candidates(part)[-1]  # the fewest coordinates that keep a mesh's sheets apart
            if type(chosen) is not Geometry and chosen.tangent(part[:1]) is None:
                raise ValueError(
                    f"The tangent planes of {factor!r} are unknown. Give its columns as a number."
                )
            factors.append(part.shape[1] if type(chosen) is Geometry else chosen)  # such as a solid mesh
        return [Product(*factors)]

    def embed(self, X: FloatArray) -> FloatArray:
        return np.hstack([factor.embed(part) for factor, part in self._parts(X)])

    def coordinates(self, points: FloatArray) -> FloatArray:
        counts = [factor.n_coordinates(factor.n_columns or factor.dim or 0) for factor in self.factors]
        parts = map(np.ascontiguousarray, np.split(points, np.cumsum(counts)[:-1], axis=1))
        rows: list[Any] = [factor.coordinates(part) for factor, part in zip(self.factors, parts, strict=True)]
        return np.hstack(rows)

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray | None:
        squares = np.zeros((len(A), len(B)))
        for (factor, a), (_, b) in zip(self._parts(A), self._parts(B), strict=True):
            if (own := factor.distances(a, b)) is None:
                return None
            squares += own**2
        return np.sqrt(squares)

    def n_coordinates(self, n_features: int) -> int:
        return len(self.blocks(n_features))

    def unit_lengths(self, n_features: int) -> FloatArray:
        pairs = zip(self.factors, self.counts(n_features), strict=True)
        return np.concatenate([factor.unit_lengths(count) for factor, count in pairs])

    def blocks(self, n_features: int) -> IntArray:
        pairs = zip(self.factors, self.counts(n_features), strict=True)
        return np.arange(len(self.factors)).repeat([factor.n_coordinates(count) for factor, count in pairs])

    def tangent(self, X: FloatArray) -> Tangent:
        tangents: list[Any] = [factor.tangent(part) for factor, part in self._parts(X)]
        frames, bases, curvatures = zip(*tangents, strict=True)
        return Tangent(block_diag(*frames), block_diag(*bases), np.hstack(curvatures))

    def state(self) -> dict[str, np.ndarray]:
        parts = {f"{i}.{key}": value for i, f in enumerate(self.factors) for key, value in f.state().items()}
        return super().state() | {"count": np.array(len(self.factors))} | parts

    @classmethod
    def from_state(cls, state: State) -> Product:
        from ._resolve import restore_geometry

        parts: dict[int, dict[str, np.ndarray]] = {}
        for name, value in state.items():
            if "." in name:
                parts.setdefault(int(name.partition(".")[0]), {})[name.partition(".")[2]] = value
        return cls(*(restore_geometry(parts[i]) for i in range(int(state["count"]))))

    def __repr__(self) -> str:
        return f"Product({', '.join('1' if isinstance(f, Column) else repr(f) for f in self.factors)})"
