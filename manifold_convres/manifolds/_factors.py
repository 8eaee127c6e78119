"""Closed forms for the matrix manifolds that geomstats spaces are products of.

geomstats checks and projects points at many times the cost of a prediction, and offers no curvature.
Points here are stacks of matrices, of shape (..., rows, columns), with the Frobenius metric.
"""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np

from .._util import BoolArray, FloatArray


def _symmetric(A: FloatArray) -> FloatArray:
    return (A + A.mT) / 2


def _unit_matrices(shape: tuple[int, int], entries: Any, mirror: int = 0) -> FloatArray:
    """Return a matrix of unit norm for each entry (i, j), with `mirror` times that entry at (j, i)."""
    entries = list(entries)
    matrices = np.zeros((len(entries), *shape))
    for matrix, (i, j) in zip(matrices, entries, strict=True):
        matrix[i, j] = 1
        if mirror:
            matrix[j, i] = mirror
    return matrices / np.linalg.norm(matrices, axis=(1, 2), keepdims=True)


@dataclass(frozen=True)
class Flat:
    """All matrices of one shape. As the base class, it is also the interface of a factor."""

    rows: int
    columns: int
    rank: int = 0

    @property
    def dim(self) -> int:
        """Intrinsic dimension."""
        return self.rows * self.columns

    def step(self, X: Any) -> Any:
        """Take one Newton step towards the nearest point of the manifold, in NumPy or in torch."""
        return X

    def admits(self, X: FloatArray) -> BoolArray:
        """Tell which fixed points of `step` belong to the manifold."""
        return np.ones(len(X), dtype=bool)

    def closest(self, X: FloatArray) -> FloatArray:
        """Return the nearest points of the manifold, from any distance."""
        return X

    def basis(self, X: FloatArray) -> FloatArray:
        """Return orthonormal tangent vectors, of shape (n, dim, rows, columns) or without the first axis."""
        return np.eye(self.dim).reshape(-1, self.rows, self.columns)

    def curvature(self, X: FloatArray) -> FloatArray:
        """Return the mean curvature vector, which is the Laplacian of the position."""
        return np.zeros_like(X)


class Frames(Flat):
    """Matrices with orthonormal columns: the Stiefel manifold, and with one column the sphere."""

    @property
    def dim(self) -> int:
        return self.rows * self.columns - self.columns * (self.columns + 1) // 2

    def step(self, X: FloatArray) -> FloatArray:
        # Newton-Schulz iteration for the polar factor. A copy keeps NumPy off its slow path for X'X.
        return 1.5 * X - 0.5 * X @ (1.0 * X.mT @ X)

    def admits(self, X: FloatArray) -> BoolArray:
        # The step also fixes singular values of zero.
        return np.abs(np.einsum("nij,nij->n", X, X) - self.columns) < 0.5

    def closest(self, X: FloatArray) -> FloatArray:
        left, _, right = np.linalg.svd(X, full_matrices=False)
        return left @ right

    def basis(self, X: FloatArray) -> FloatArray:
        shape, p = (self.rows, self.columns), self.columns
        within = _unit_matrices(shape, combinations(range(p), 2), mirror=-1)
        outward = _unit_matrices(shape, product(range(p, self.rows), range(p)))
        if p < self.rows:
            X = np.concatenate([X, np.linalg.qr(X, mode="complete").Q[..., p:]], axis=2)
        return X[:, None] @ np.concatenate([within, outward])

    def curvature(self, X: FloatArray) -> FloatArray:
        return -(self.rows - (self.columns + 1) / 2) * X


class Rotations(Frames):
    """Orthogonal matrices with determinant one."""

    def admits(self, X: FloatArray) -> BoolArray:
        return np.linalg.det(X) > 0.5

    def closest(self, X: FloatArray) -> FloatArray:
        left, _, right = np.linalg.svd(X)
        right[:, -1] *= np.sign(np.linalg.det(left @ right))[:, None]
        return left @ right


class Projectors(Flat):
    """Orthogonal projectors of a given rank: the Grassmannian."""

    @property
    def dim(self) -> int:
        return self.rank * (self.rows - self.rank)

    def step(self, X: FloatArray) -> FloatArray:
        # McWeeny's iteration 3 S^2 - 2 S^3 sends each eigenvalue to the nearer of 0 and 1.
        S = _symmetric(X)
        return 3 * (square := S @ S) - 2 * square @ S

    def admits(self, X: FloatArray) -> BoolArray:
        # The iteration also fixes eigenvalues of one half, which part the trace from the squared norm.
        trace, square = np.einsum("nii->n", X), np.einsum("nij,nij->n", X, X)
        return (np.abs(trace - self.rank) < 0.1) & (np.abs(square - self.rank) < 0.1)

    def closest(self, X: FloatArray) -> FloatArray:
        leading = np.linalg.eigh(_symmetric(X)).eigenvectors[..., -self.rank :]
        return leading @ leading.mT

    def basis(self, X: FloatArray) -> FloatArray:
        Q, nullity = np.linalg.eigh(X).eigenvectors[:, None], self.rows - self.rank
        pairs = product(range(nullity), range(nullity, self.rows))
        return Q @ _unit_matrices((self.rows, self.rows), pairs, mirror=1) @ Q.mT

    def curvature(self, X: FloatArray) -> FloatArray:
        return self.rank * np.eye(self.rows) - self.rows * X


class PositiveDefinite(Flat):
    """Symmetric positive definite matrices: an open cone among the symmetric ones."""

    @property
    def dim(self) -> int:
        return self.rows * (self.rows + 1) // 2

    def step(self, X: FloatArray) -> FloatArray:
        return _symmetric(X)

    def admits(self, X: FloatArray) -> BoolArray:
        # Rounding to float32 can push the smallest eigenvalue just below zero.
        X = X + 1e-6 * np.einsum("nii->n", X)[:, None, None] * np.eye(self.rows)
        try:
            np.linalg.cholesky(X)
        except np.linalg.LinAlgError:
            return np.linalg.eigvalsh(X)[:, 0] > 0
        return super().admits(X)

    def closest(self, X: FloatArray) -> FloatArray:
        sizes, axes = np.linalg.eigh(_symmetric(X))
        return axes * np.maximum(sizes, 1e-12 * np.abs(sizes).max(axis=1, keepdims=True))[:, None] @ axes.mT

    def basis(self, X: FloatArray) -> FloatArray:
        entries = combinations_with_replacement(range(self.rows), 2)
        return _unit_matrices((self.rows, self.rows), entries, mirror=1)


FACTORS = {kind.__name__: kind for kind in (Flat, Frames, Rotations, Projectors, PositiveDefinite)}
