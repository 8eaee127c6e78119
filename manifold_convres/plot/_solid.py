"""Meshes and clouds, seen from one side through a depth buffer.

matplotlib's 3-D axes sort whole polygons, which takes many seconds on a large mesh, hides the wrong
parts of a coarse one, and cannot colour the inside of a face.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.spatial import KDTree
from sklearn.decomposition import PCA

from .._util import FloatArray, IntArray, kernel
from ..manifolds import Geometry, Mesh
from ._view import BLANK, View, new_axes, thinning

Direction = tuple[float, float]
_SIDE = 480


def leading_axes(points: FloatArray) -> FloatArray:
    """Return the matrix, (E, 3), that takes points into space: their principal axes if E is over 3."""
    n, E = points.shape
    if E <= 3 or n < 3:
        return np.eye(E, 3)
    return PCA(3, random_state=0).fit(points[:: 1 + n // 5000]).components_.T


def camera(points: FloatArray, view: Direction | None) -> FloatArray:
    """Return the matrix, (E, 3), that takes points to (right, up, towards the viewer)."""
    into_space = leading_axes(points)
    elevation, azimuth = np.radians((30, -60) if view is None else view)
    toward = np.r_[np.cos(elevation) * np.r_[np.cos(azimuth), np.sin(azimuth)], np.sin(elevation)]
    if view is None:
        variances, axes = np.linalg.eigh(np.cov((points @ into_space).T, bias=True))
        if variances[0] <= 0.08 * variances[1] or points.shape[1] < 3:
            # From a fixed side, a plate could be seen edge on.
            toward = axes[:, 0] * np.copysign(1, axes[:, 0] @ toward) if points.shape[1] > 2 else np.eye(3)[2]
            azimuth = np.arctan2(toward[1], toward[0]) if toward[2] < 0.99 else -np.pi / 2
    right = np.r_[-np.sin(azimuth), np.cos(azimuth), 0]
    right -= (right @ toward) * toward
    return into_space @ np.c_[right, np.cross(toward, right), toward]


class Solid(View):
    """Triangles in orthographic projection.

    Attributes
    ----------
    camera : ndarray of shape (E, 3)
    """

    camera: FloatArray
    _light: FloatArray
    _screen: FloatArray

    def _render(self, corners: FloatArray, ax: Axes | None) -> tuple[IntArray, FloatArray]:
        """Set up the axes around triangles (F, 3, 3), and return the face and its weights at each pixel."""
        low, high = corners[..., :2].min(axis=(0, 1)), corners[..., :2].max(axis=(0, 1))
        # A sliver would leave no room for the title and the colour bar.
        pad = np.maximum(0.5 * (high - low).max() - (high - low), 0) / 2
        low, high = low - pad, high + pad
        pixel = (high - low).max() / _SIDE or 1.0
        W, H = np.ceil((high - low) / pixel).astype(int) + 4
        low = low - 2 * pixel
        self._extent = (low[0], low[0] + W * pixel, low[1], low[1] + H * pixel)
        self.ax = new_axes(ax)
        self.ax.set_axis_off()
        return _rasterise(np.ascontiguousarray((corners - np.r_[low, 0]) / pixel), H, W)

    def paint(self, values: FloatArray, **style: Any) -> ScalarMappable:
        where: dict[str, Any] = {"origin": "lower", "extent": self._extent}
        covered = self.image(np.ones(len(self.points)))
        self.ax.imshow(covered * float(BLANK), cmap="gray", vmin=0, vmax=1, **where)
        painted = self.ax.imshow(self.image(values), **where, **style)
        shadow = np.zeros((*self.pixels.shape, 4))
        shadow[..., 3] = np.nan_to_num(self.image(1 - self._light))
        self.ax.imshow(shadow, **where)
        return painted

    def arrows(self, rows: IntArray, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._screen[rows, :2], vectors @ self.camera[:, :2]

    def mark(self, X: FloatArray, **style: Any) -> None:
        """Mark the points, faintly where they lie well behind what is seen."""
        screen = self.geometry.embed(X)[:, : len(self.camera)] @ self.camera
        front = self._screen[KDTree(self._screen[:, :2]).query(screen[:, :2])[1], 2]
        hidden = front - screen[:, 2] > 0.1 * (self._extent[1] - self._extent[0])
        style["alpha"] = np.where(hidden, 0.3, 1.0)
        self.ax.scatter(screen[:, 0], screen[:, 1], **style)


class MeshView(Solid):
    """A mesh, of which each pixel shows its own point."""

    geometry: Mesh

    def __init__(self, mesh: Mesh, view: Direction | None, ax: Axes | None) -> None:
        self.geometry, self.camera = mesh, camera(mesh.vertices, view)
        corners = (mesh.vertices @ self.camera)[mesh.faces]
        face, weights = self._render(corners, ax)
        seen = face >= 0
        self.pixels = np.where(seen, seen.cumsum().reshape(seen.shape) - 1, -1)
        self._corners, self._weights = mesh.faces[face[seen]], weights[seen]
        self.points = self.interpolate(mesh.vertices)
        self._screen = self.points @ self.camera
        a, b, c = corners[face[seen]].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        self._light = 0.6 + 0.4 * np.abs(normals @ [-0.28, 0.36, 0.88]) / np.linalg.norm(normals, axis=1)

    def interpolate(self, values: FloatArray) -> FloatArray:
        """Take values at the vertices to `points`, linearly."""
        return np.einsum("mc,mc...->m...", self._weights, values[self._corners])


class Cloud(Solid):
    """Points as dots that just close the gaps between them, darker with distance.

    Attributes
    ----------
    rows : ndarray of shape (m,)
        The rows of `X` that can be seen.
    """

    def __init__(self, geometry: Geometry, X: FloatArray, view: Direction | None, ax: Axes | None) -> None:
        step = thinning(len(X))
        embedded = geometry.embed(X[::step])
        self.geometry, self.camera = geometry, camera(embedded, view)
        screen = embedded @ self.camera
        size = np.ptp(screen[:, :2], axis=0).max() or 1.0
        spacing = KDTree(screen).query(screen, [7])[0].clip(max=size)
        radii = spacing.clip(max=2 * np.median(spacing)).clip(size / 160, size / 28)[..., None, None]
        # Each dot is a low cone, so that of two at the same depth the nearer centre wins the pixel.
        turn = np.linspace(0, 2 * np.pi, 7 if len(X) > 10_000 else 13)
        rim = np.c_[np.cos(turn), np.sin(turn), np.full(len(turn), -2)]
        cone = np.stack([0 * rim[1:], rim[:-1], rim[1:]], axis=1)
        face, _ = self._render((screen[:, None, None] + radii * cone).reshape(-1, 3, 3), ax)
        rows, pixels = np.unique(face // len(cone), return_inverse=True)
        # The margin is background, so the first of these is always -1.
        self.rows, self.pixels = step * rows[1:], pixels.reshape(face.shape) - 1
        self.points, self._screen = X[self.rows], screen[rows[1:]]
        depth = self._screen[:, 2].max() - self._screen[:, 2]
        self._light = 1 - 0.3 * depth / max(depth.max(), size / 2)

    def arrows(self, rows: IntArray, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        if (tangent := self.geometry.tangent(self.points[rows])) is not None:
            vectors = np.einsum("nEd,ndU,nU->nE", tangent.frame, tangent.basis, vectors)
        return super().arrows(rows, vectors)


@kernel
def _rasterise(corners: FloatArray, H: int, W: int) -> tuple[IntArray, FloatArray]:
    face, weights, nearest = np.full((H, W), -1), np.zeros((H, W, 3)), np.full((H, W), -np.inf)
    for f in range(len(corners)):
        ax, ay, az = corners[f, 0, 0], corners[f, 0, 1], corners[f, 0, 2]
        bx, by, bz = corners[f, 1, 0] - ax, corners[f, 1, 1] - ay, corners[f, 1, 2] - az
        cx, cy, cz = corners[f, 2, 0] - ax, corners[f, 2, 1] - ay, corners[f, 2, 2] - az
        area = bx * cy - by * cx
        if abs(area) < 1e-12:
            continue
        for row in range(int(ay + min(0, by, cy)), int(ay + max(0, by, cy)) + 1):
            for column in range(int(ax + min(0, bx, cx)), int(ax + max(0, bx, cx)) + 1):
                x, y = column + 0.5 - ax, row + 0.5 - ay
                b, c = (x * cy - y * cx) / area, (bx * y - by * x) / area
                z = az + b * bz + c * cz
                # The slack keeps a pixel on a shared edge from falling between both faces.
                if min(b, c, 1 - b - c) > -1e-9 and z > nearest[row, column]:
                    face[row, column], nearest[row, column] = f, z
                    weights[row, column] = 1 - b - c, b, c
    return face, weights
