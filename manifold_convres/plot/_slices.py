"""Three angles, and rotations, as four square slices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from .._util import FloatArray, IntArray
from ..manifolds import Angles, Geometry, Quaternions, Space
from ._flat import grid
from ._view import BLANK, View, new_axes, plain

_STEP, _PITCH = 3, 450  # in degrees: of a pixel, and from one slice to the next
_EULER = "first turn, about z", "third turn, about z", "second turn, about y"


def has_slices(geometry: Geometry) -> bool:
    """Whether the manifold is three angles, or the rotations of space."""
    matrices = isinstance(geometry, Space) and geometry.name.startswith("SpecialOrthogonal")
    return geometry.dim == 3 and (matrices or isinstance(geometry, Angles | Quaternions))


class Slices(View):
    """Two angles as x and y, in degrees, at four values of the third. Rotations go by their Euler angles."""

    def __init__(self, geometry: Geometry, names: Sequence[str], ax: Axes | None) -> None:
        self.geometry, self.ax, angles = geometry, new_axes(ax), isinstance(geometry, Angles)
        names, cuts = (names, [-90, 0, 90, 180]) if angles else (_EULER, [30, 70, 110, 150])
        line = np.arange(-180, 180 + _PITCH, _STEP) + _STEP / 2
        places = grid(line, line)
        (column, row), within = (part.T for part in np.divmod(places + 180, _PITCH))
        seen = (within < 360).all(axis=0)
        self._places, self.pixels = places[seen], np.where(seen, seen.cumsum() - 1, -1).reshape(len(line), -1)
        self._angles = np.c_[within.T - 180, np.take(cuts, (column + 2 * (1 - row)).astype(int))][seen]
        self.points = self._rows(self._angles)

        ticks = np.add.outer([0, _PITCH], [-120, 0, 120]).ravel()
        for axis, name in zip((self.ax.xaxis, self.ax.yaxis), names, strict=False):
            axis.set_ticks(ticks, ["\N{MINUS SIGN}120°", "0°", "120°"] * 2, fontsize="small")
            axis.set_label_text(plain(name))
        for (x, y), cut in zip(grid(_PITCH * np.arange(2), _PITCH * np.arange(2)[::-1]), cuts, strict=True):
            self.ax.text(x, y + 190, plain(f"{names[2]}: {cut}°"), ha="center", va="bottom", fontsize="small")
        self.ax.set_frame_on(False)

    def _rows(self, degrees: FloatArray) -> Any:
        if isinstance(self.geometry, Angles):
            return self.geometry.from_degrees(degrees)
        matrices = Rotation.from_euler("ZYZ", degrees[:, [0, 2, 1]], degrees=True).as_matrix()
        return self.geometry.coordinates(matrices.reshape(-1, 9))

    def paint(self, values: FloatArray, **style: Any) -> ScalarMappable:
        where: dict[str, Any] = {"origin": "lower", "extent": (-180, 180 + _PITCH) * 2}
        self.ax.imshow(
            self.image(np.full(len(self.points), float(BLANK))), cmap="gray", vmin=0, vmax=1, **where
        )
        painted = self.ax.imshow(self.image(values), **where, **style)
        self.ax.set_ylim(top=250 + _PITCH)
        return painted

    def arrows(self, rows: IntArray, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the vectors' parts along the slices."""
        tangent: Any = self.geometry.tangent(self.points[rows])
        here, *ahead = (
            self.geometry.embed(self._rows(self._angles[rows] + step)) for step in np.eye(3, 3, -1)
        )
        along = np.linalg.pinv(np.stack(ahead, axis=2) - here[..., None])
        return self._places[rows], (along @ tangent.frame @ tangent.basis @ vectors[..., None])[..., 0]

    def mark(self, X: FloatArray, **style: Any) -> None:
        """Mark each point on the slice that is nearest to it."""
        nearest = KDTree(self.geometry.embed(self.points)).query(self.geometry.embed(X))[1]
        self.ax.scatter(*self._places[nearest].T, **style)
