"""The one interface between users' coordinates and the points in R^E that the atlas sees."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._util import BoolArray, FloatArray, IntArray

State = Mapping[str, np.ndarray]


class Tangent(NamedTuple):
    """The tangent planes at `n` points, as the embedding and as the user see them.

    Attributes
    ----------
    frame : ndarray of shape (n, E, d)
        Derivative of `embed` along an orthonormal basis of the tangent plane.
    basis : ndarray of shape (n, d, U)
        That basis in the user's terms: the user's gradient is ``ambient_gradient @ frame @ basis``.
    curvature : ndarray of shape (n, E)
        Laplace-Beltrami operator of `embed`: the Laplacian of a function is
        ``trace(frame.T @ ambient_hessian @ frame) + ambient_gradient @ curvature``.
    """

    frame: FloatArray
    basis: FloatArray
    curvature: FloatArray


class Geometry:
    """What is known about the space that the rows of ``X`` lie on. This base class is the bare cloud.

    Attributes
    ----------
    dim : int or None
        Intrinsic dimension, or None if it has to be estimated.
    n_columns : int or None
        How many columns of ``X`` it takes, or None for any number.
    needs_connectivity : bool
        Whether `embed` looks points up on a mesh, which no literal network can do.
    """

    dim: int | None = None
    needs_connectivity: bool = False
    n_columns: int | None = None

    def flatten(self, X: Any) -> Any:
        """Turn points in the space's own shape into rows. Anything else passes untouched."""
        return X

    def candidates(self, X: FloatArray) -> list[Geometry]:
        """Check the whole training set `X`, of shape (n, D), and return the embeddings worth fitting."""
        return [self]

    def embed(self, X: FloatArray) -> FloatArray:
        """Map finite float64 points of shape (n, D) to shape (n, E), refusing those off the manifold."""
        return X

    def coordinates(self, points: FloatArray) -> FloatArray | None:
        """Return the manifold's closest points to `points`, (n, E), as rows of ``X``, if it is known."""
        return None

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray | None:
        """Return the geodesic distances, (len(A), len(B)), between rows of ``X``, if they have a formula."""
        return None

    def quadrature(self, count: int) -> tuple[FloatArray, FloatArray] | None:
        """Return about `count` rows of ``X`` and their weights, which integrate over a closed manifold."""
        return None

    def n_coordinates(self, n_features: int) -> int:
        """Return the number E of columns that `embed` makes of `n_features`."""
        return n_features

    def unit_lengths(self, n_features: int) -> FloatArray:
        """Return the factors, (E,), on embedded coordinates that give lengths in the user's units."""
        return np.ones(self.n_coordinates(n_features))

    def blocks(self, n_features: int) -> IntArray | None:
        """Return the factor, (E,), of each embedded coordinate, if the factors have no common unit."""
        return None

    def tangent(self, X: FloatArray) -> Tangent | None:
        """Return the tangent planes at `X`, or None if they have to be learned from the samples."""
        return None

    def state(self) -> dict[str, np.ndarray]:
        """Return plain arrays from which `restore_geometry` rebuilds this geometry."""
        return {"kind": np.array(type(self).__name__)}

    @classmethod
    def from_state(cls, state: State) -> Geometry:
        """Invert `state`."""
        return cls()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class PointError(ValueError):
    """Some rows cannot be used. The message names each as "at index i", for file readers to reword."""


def arcs(A: FloatArray, B: FloatArray) -> FloatArray:
    """Return the angles, (len(A), len(B)), between unit vectors; unlike an arccosine, to full precision."""
    return 2 * np.arctan2(cdist(A, B), cdist(A, -B))


def require_columns(X: FloatArray, count: int, owner: Geometry, meaning: str) -> None:
    """Refuse `X` unless it has the `count` columns that `owner` expects."""
    if X.shape[1] != count:
        more = f" For further columns, use Product({owner!r}, {X.shape[1] - count})." * (X.shape[1] > count)
        raise ValueError(f"{owner!r} needs {count} columns ({meaning}), but X has {X.shape[1]}.{more}")


def refuse_rows(bad: BoolArray | np.bool_, X: FloatArray, finding: str, remedy: str) -> None:
    """Raise if any row is `bad`, giving their count, the first of them and the remedy."""
    if bad.any():
        first = int(bad.argmax())
        values = ", ".join(f"{value:.8g}" for value in X[first, :9]) + (", ..." if X.shape[1] > 9 else "")
        raise PointError(
            f"{bad.sum()} of {len(X)} points {finding}; the first is ({values}), at index {first}. {remedy}"
        )
