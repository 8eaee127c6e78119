"""Rotations given as unit quaternions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from .._util import FloatArray, lengths
from ._factors import Rotations
from ._geometry import Geometry, State, Tangent, arcs, refuse_rows, require_columns

# Wide enough for quaternions printed with two decimals.
_NORM_TOLERANCE = 0.03


@dataclass(frozen=True)
class Quaternions(Geometry):
    """Rotations in three dimensions, with rows of unit quaternions; q and -q are one rotation.

    The embedding is the rotation matrix, row by row. Derivatives use the round metric of the unit
    quaternions, in which a rotation by an angle t has length t / 2. A gradient has four components, in the
    order of the columns, and is orthogonal to its quaternion.

    Parameters
    ----------
    scalar_first : bool
        Whether the columns are (w, x, y, z) or, as in SciPy, (x, y, z, w).
    """

    scalar_first: bool = False
    dim, n_columns = 3, 4

    def _unit(self, X: FloatArray) -> FloatArray:
        """Check `X` and return its normalised columns, of shape (4, n)."""
        require_columns(X, 4, self, "w, x, y, z" if self.scalar_first else "x, y, z, w")
        norm = lengths(X)
        remedy = "Check the columns, or divide each row by its norm."
        refuse_rows(np.abs(norm - 1) > _NORM_TOLERANCE, X, "are not unit quaternions", remedy)
        return X.T / norm

    def embed(self, X: FloatArray) -> FloatArray:
        return np.stack(self.matrix_entries(self._unit(X)), axis=1)

    def matrix_entries(self, columns: Any) -> list[Any]:
        """Return the nine entries of the rotation matrices, from the four `columns` in NumPy or in torch."""
        x, y, z, w = (*columns[1:], columns[0]) if self.scalar_first else columns
        halves = [
            *(0.5 - y * y - z * z, x * y - z * w, x * z + y * w),
            *(x * y + z * w, 0.5 - x * x - z * z, y * z - x * w),
            *(x * z - y * w, y * z + x * w, 0.5 - x * x - y * y),
        ]
        return [2 * half for half in halves]

    def coordinates(self, points: FloatArray) -> FloatArray:
        matrices = Rotations(3, 3).closest(points.reshape(-1, 3, 3))
        return Rotation.from_matrix(matrices).as_quat(canonical=True, scalar_first=bool(self.scalar_first))

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        angles = arcs(self._unit(A).T, self._unit(B).T)
        return np.minimum(angles, np.pi - angles)

    def n_coordinates(self, n_features: int) -> int:
        return 9

    def unit_lengths(self, n_features: int) -> FloatArray:
        return np.full(9, 8**-0.5)

    def tangent(self, X: FloatArray) -> Tangent:
        x, y, z, w = np.roll(self._unit(X), -bool(self.scalar_first), axis=0)
        # The products q i, q j and q k: each turns the body about one of its own axes, at twice unit speed.
        basis = np.array([[w, z, -y, -x], [-z, w, x, -y], [y, -x, w, -z]]).transpose(2, 0, 1)
        points = self.embed(X)
        frame = 2 * np.cross(points.reshape(-1, 3, 1, 3), np.eye(3)).swapaxes(2, 3).reshape(-1, 9, 3)
        return Tangent(frame, np.roll(basis, bool(self.scalar_first), axis=2), -8 * points)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"scalar_first": np.array(bool(self.scalar_first))}

    @classmethod
    def from_state(cls, state: State) -> Quaternions:
        return cls(bool(state["scalar_first"]))
