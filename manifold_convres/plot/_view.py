"""What every picture is drawn on: pixels, each of which shows one point of the manifold.

A picture therefore costs one prediction per pixel at most, however many samples, faces or charts there are.
"""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.projections.geo import GeoAxes

from .._util import FloatArray, IntArray
from ..manifolds import Geometry

#: The manifold where there is nothing to show on it.
BLANK = "0.88"
#: A larger cloud is thinned to this many points.
MAX_DOTS = 200_000


class View:
    """A manifold, laid out on matplotlib axes.

    Attributes
    ----------
    ax : Axes
    geometry : Geometry
    points : ndarray of shape (m, D)
        The points that can be seen, in the user's coordinates.
    pixels : ndarray of shape (H, W)
        The row of `points` at each pixel, from the bottom left, or -1 for the background.
    """

    ax: Axes
    geometry: Geometry
    points: FloatArray
    pixels: IntArray

    def paint(self, values: FloatArray, **style: Any) -> ScalarMappable | None:
        """Show values, (m,), or colours, (m, 4), at `points`. NaN is left blank."""
        raise NotImplementedError

    def arrows(self, rows: IntArray, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return where `points[rows]` are on the axes, and their tangent `vectors` as seen there."""
        raise NotImplementedError

    def mark(self, X: FloatArray, **style: Any) -> None:
        """Put a marker at each of the user's points, in this style of `Axes.scatter`."""
        raise NotImplementedError

    def image(self, values: FloatArray) -> FloatArray:
        """Spread values at `points` over the pixels, with NaN in the background."""
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[self.pixels]

    def lattice(self, count: int) -> IntArray:
        """Return rows of `points` spread over the picture, about `count` along its longer side."""
        step = max(1, max(self.pixels.shape) // count)
        rows = self.pixels[step // 2 :: step, step // 2 :: step]
        return np.unique(rows[rows >= 0])


def plain(text: object) -> str:
    """Keep matplotlib from reading users' text as a formula."""
    # ``parse_math=False`` would stay on the label, and spoil a formula that the user sets later.
    return str(text).replace("$", r"\$") if rcParams["text.parse_math"] else str(text)


def thinning(n: int) -> int:
    """Return the step that leaves at most `MAX_DOTS` of `n` points."""
    return -(-n // MAX_DOTS)


def new_axes(ax: Axes | None, projection: str | None = None, any_map: bool = False) -> Axes:
    """Return `ax`, which may be map axes if `any_map`, or else the axes of a new pyplot figure."""
    if ax is not None:
        if ax.name != "rectilinear" and not (any_map and isinstance(ax, GeoAxes)):
            raise ValueError(
                f"Pass ordinary axes, not {ax.name!r} ones. matplotlib's map axes serve LonLat alone, and "
                "view=(elevation, azimuth) turns a mesh or a cloud."
            )
        return ax
    # Imported here, so that saving a file never starts a window system.
    from matplotlib import pyplot

    return pyplot.figure(layout="compressed").add_subplot(projection=projection)
