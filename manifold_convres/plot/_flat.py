"""Manifolds that unroll: the world map, the square of two angles, and a line."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.projections.geo import GeoAxes
from matplotlib.ticker import MaxNLocator

from .._util import FloatArray, IntArray
from ..manifolds import Angles, Geometry, LonLat
from ._view import BLANK, View, new_axes, plain

GLOBE = (-180.0, 180.0, -90.0, 90.0)
_PIXELS = 160_000
Region = tuple[float, float, float, float]


def region_of(lonlat: FloatArray) -> Region:
    """Return (west, east, south, north) in degrees around the points, or `GLOBE` if they are widespread."""
    given, lat = lonlat[(lonlat[:, 0] % 360).argsort()].T
    lon = given % 360
    # The region is what the widest gap leaves, so that it can lie across the date line.
    gaps = np.diff(lon, append=lon[0] + 360)
    west, width = given[(gaps.argmax() + 1) % len(lon)], 360 - gaps.max()
    if width > 240 and np.ptp(lat) > 90:
        return GLOBE
    margin = 0.04 * max(width * np.cos(np.radians(lat.mean())), np.ptp(lat)) or 1.0
    west, east = (-180, 180) if width > 240 else (west - margin, west + width + margin)
    margin = max(margin, (min(east - west, 90) / 3 - np.ptp(lat)) / 2)
    return west, east, max(lat.min() - margin, -90), min(lat.max() + margin, 90)


def grid(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the nodes of a grid, (len(y) * len(x), 2), row by row."""
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)


def _middles(size: int, parts: float) -> IntArray:
    count = max(1, round(parts))
    return (2 * np.arange(count) + 1) * size // (2 * count)


class Sheet(View):
    """Two angles as x and y. Ordinary axes are in the user's units; matplotlib's map axes are in radians."""

    geometry: LonLat | Angles

    def __init__(
        self, geometry: LonLat | Angles, X: FloatArray, names: Sequence[str], ax: Axes | None
    ) -> None:
        self.geometry, self._sphere = geometry, isinstance(geometry, LonLat)
        region = region_of(geometry.in_degrees(X)) if self._sphere else (-180.0, 180.0, -180.0, 180.0)
        self.ax = new_axes(ax, "mollweide" if region == GLOBE else None, any_map=self._sphere)
        self._projected = isinstance(self.ax, GeoAxes)
        west, east, south, north = GLOBE if self._projected else region
        stretch = 1 / max(np.cos(np.radians(south + north) / 2), 0.3)
        aspect = np.clip((east - west) / (north - south) / stretch, 0.05, 20)
        W, H = int(np.sqrt(_PIXELS * aspect)), int(np.sqrt(_PIXELS / aspect))
        x, y = np.linspace(west, east, W + 1), np.linspace(south, north, H + 1)
        self.points = geometry.from_degrees(grid((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2))
        self.pixels = np.arange(W * H).reshape(H, W)
        self._x, self._y, self._corner = self._on_axes(x), self._on_axes(y), np.array([west, south])

        self.ax.set_facecolor(BLANK)
        if self._projected:
            self.ax.set(xticks=[], yticks=np.radians([-60, -30, 0, 30, 60]))
            self.ax.tick_params(labelsize="small")
            return
        self.ax.set_aspect(stretch)
        self.ax.set_xlabel(plain(names[0]))
        self.ax.set_ylabel(plain(names[1]))
        if geometry.degrees and east - west == 360:
            for axis in (self.ax.xaxis, self.ax.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 1.5, 3, 4.5, 9, 10]))

    def _on_axes(self, degrees: FloatArray) -> FloatArray:
        return np.radians(degrees) if self._projected else self.geometry.from_degrees(degrees)

    def paint(self, values: FloatArray, **style: Any) -> ScalarMappable:
        if self._projected:
            return self.ax.pcolormesh(self._x, self._y, self.image(values), rasterized=True, **style)
        extent = (self._x[0], self._x[-1], self._y[0], self._y[-1])
        return self.ax.imshow(
            self.image(values), origin="lower", extent=extent, aspect=self.ax.get_aspect(), **style
        )

    def lattice(self, count: int) -> IntArray:
        if not self._projected:
            return super().lattice(count)
        # Parallels shorten towards the poles, so they get fewer points.
        (H, W), rows = self.pixels.shape, []
        for row in _middles(H, count / 2):
            rows.append(self.pixels[row, _middles(W, count * np.cos(self._y[row]))])
        return np.concatenate(rows)

    def arrows(self, rows: IntArray, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        degrees = self.geometry.in_degrees(self.points[rows])
        if self._sphere:
            vectors = np.c_[vectors[:, 0] / np.cos(np.radians(degrees[:, 1])), vectors[:, 1]]
        return self._on_axes(degrees), vectors

    def mark(self, X: FloatArray, **style: Any) -> None:
        x, y = (self.geometry.in_degrees(X) - self._corner).T % 360 + self._corner[:, None]
        inside = (self._on_axes(x) <= self._x[-1]) & (self._on_axes(y) <= self._y[-1])
        self.ax.scatter(self._on_axes(x[inside]), self._on_axes(y[inside]), **style)


class Line(View):
    """One angle or one coordinate, over which values are drawn as a curve."""

    def __init__(self, geometry: Geometry, X: FloatArray, names: Sequence[str], ax: Axes | None) -> None:
        self.geometry, self.ax = geometry, new_axes(ax)
        if isinstance(geometry, Angles):
            self.points = geometry.from_degrees(np.linspace(-180, 180, 2000))[:, None]
        else:
            self.points = np.linspace(X.min(), X.max(), 2000)[:, None]
        self.pixels = np.arange(len(self.points))[None]
        self.ax.set_xlabel(plain(names[0]))

    def paint(self, values: FloatArray, **style: Any) -> None:
        self.ax.plot(self.points[:, 0], values)

    def scatter(self, X: FloatArray, values: FloatArray) -> None:
        """Show values at points of the user's own."""
        x = X[:, 0]
        if isinstance(self.geometry, Angles):
            x = self.geometry.from_degrees((self.geometry.in_degrees(x) + 180) % 360 - 180)
        self.ax.plot(x, values, ".", markersize=3, rasterized=True)
