"""The atlas: its balls, its tangent planes and its partition of unity."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, PolyCollection
from scipy import sparse

from .._util import FloatArray, IntArray
from ..atlas import Charts
from ..estimators import Atlas
from ..manifolds import Mesh
from ._flat import Line
from ._solid import Cloud, Direction, camera
from ._subject import Subject, atlas_of, call
from ._view import View, new_axes, plain

_LEGIBLE = 500  # the most charts that can be told apart in one picture
_INK = (0.1, 0.15, 0.25)


def atlas(
    model: Any,
    X: Any = None,
    *,
    level: int | None = None,
    view: Direction | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Axes:
    """Draw the balls of one level of charts: those of radius r/2, in which the charts have weight.

    On a cloud, every ball has its colour, and some are outlined.

    Parameters
    ----------
    model : Atlas, ManifoldRegressor or ManifoldClassifier
    X : array of shape (n, D), optional
        The points that a map should frame, or that make up a cloud. By default, an estimator's
        samples. An `Atlas` keeps none, so it needs `X` on a cloud.
    level : int, optional
        An index into ``atlas.levels_``. By default the finest level with at most 500 charts.
    view, ax, title
        As in `prediction`.
    """
    fitted = atlas_of(model)
    level, caption = _level(fitted, level)
    canvas, charts = Subject.of(model, X).view(view, ax), fitted._open[level]
    points = call(fitted._embed, canvas.points)
    rows, balls = charts.index.holding(points)
    bumps = sparse.csc_array((charts.bumps(points, rows, balls), (rows, balls)), (len(points), len(charts)))
    if isinstance(canvas, Line):
        _curves(canvas, bumps)
    else:
        colours = 0.5 + 0.5 * _mix(bumps)
        if not isinstance(canvas, Cloud):
            colours[_rims(canvas, bumps), :3] *= 0.55
        canvas.paint(np.where(bumps.sum(axis=1)[:, None] > 0, colours, np.nan))
        if isinstance(canvas, Cloud):
            _circles(canvas, fitted.levels_[level], fitted.metric_, bumps)
    canvas.ax.set_title(plain(caption if title is None else title))
    return canvas.ax


def partition(
    model: Any,
    X: Any = None,
    *,
    view: Direction | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Axes:
    """Draw the partition of unity: each chart has a colour, and colours mix by the charts' weights.

    Over one coordinate, the weights are drawn as curves. The parameters are as in `atlas`.
    """
    canvas = Subject.of(model, X).view(view, ax)
    weights = sparse.csc_array(call(atlas_of(model).partition_of_unity, canvas.points))
    if isinstance(canvas, Line):
        _curves(canvas, weights)
    else:
        canvas.paint(_mix(weights))
    canvas.ax.set_title(plain("Partition of unity" if title is None else title))
    return canvas.ax


def tangent_planes(
    model: Any,
    *,
    level: int | None = None,
    view: Direction | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Axes:
    """Draw a square of each chart's tangent plane in space, or a segment if the manifold is a curve.

    The parameters are as in `atlas`. Beyond three dimensions, the leading principal axes are shown.
    """
    fitted = atlas_of(model)
    level, caption = _level(fitted, level)
    charts = fitted.levels_[level]
    if np.isinf(charts.radii).any():
        raise ValueError("The last level is one chart of infinite radius, with no plane to draw.")
    E = 3 if isinstance(fitted._manifold.geometry, Mesh) else charts.centers.shape[1]
    to_screen = camera(getattr(fitted._manifold.geometry, "vertices", fitted.centers_), view)
    centers = charts.centers[:, :E] @ to_screen
    sides = charts.frames[:, : min(2, fitted.intrinsic_dim_)]
    sides = (sides if fitted.metric_ is None else sides @ np.linalg.inv(fitted.metric_))[..., :E] @ to_screen
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])[:, : sides.shape[1]]
    corners = centers[:, None] + charts.radii[:, None, None] / 5 * (signs @ sides)
    colours = _palette(len(charts))
    if sides.shape[1] == 2:
        colours[:, :3] *= 0.6 + 0.4 * np.abs(np.cross(sides[:, 0], sides[:, 1])[:, 2:]).clip(max=1)
    back_first = centers[:, 2].argsort()
    edges = {"edgecolors": _INK, "linewidths": 0.4} if sides.shape[1] == 2 else {"linewidths": 2}
    ax = new_axes(ax)
    ax.add_collection(PolyCollection(corners[back_first, :, :2], color=colours[back_first]))
    ax.collections[-1].set(**edges)
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.autoscale_view()
    ax.set_title(plain(caption if title is None else title))
    return ax


def _level(fitted: Atlas, level: int | None) -> tuple[int, str]:
    sizes = [len(charts) for charts in fitted.levels_]
    if level is None:
        level = next(i for i, size in enumerate(sizes) if size <= _LEGIBLE)
    if level not in range(-len(sizes), len(sizes)):
        raise ValueError(f"There is no level {level!r}: this atlas has {len(sizes)}, counted from zero.")
    return level, f"Level {level % len(sizes)}: {sizes[level]:,} of {sum(sizes):,} charts"


def _palette(count: int) -> FloatArray:
    # Without grey, which stands for no chart at all.
    return colormaps["tab10"](np.resize([0, 1, 2, 3, 4, 6, 8, 9], count))


def _mix(weights: sparse.csc_array) -> FloatArray:
    """Return a colour, (m, 4), for each row of the charts' weights."""
    mixed = weights @ _palette(weights.shape[1])
    return (mixed / np.maximum(mixed[:, 3:], 1e-300)).clip(0, 1)


def _rims(canvas: View, bumps: sparse.csc_array) -> IntArray:
    """Return the points whose pixel lies in other balls than the next pixel does.

    This traces the true outline of each ball, over a pole, across the date line or along a mesh.
    """
    signature = canvas.image((bumps > 0) @ np.random.default_rng(0).random(bumps.shape[1]))
    right, up = (np.abs(np.diff(signature, axis=axis, append=np.nan)) > 1e-9 for axis in (1, 0))
    return canvas.pixels[right | up]


def _circles(canvas: Cloud, charts: Charts, metric: FloatArray | None, bumps: sparse.csc_array) -> None:
    """Outline some of the balls in front. A cloud has no surface to trace them on, or to hide the rest."""
    centers, diameters = (charts.centers @ canvas.camera)[:, :2], charts.radii
    seen = bumps.T @ np.bincount(canvas.pixels[canvas.pixels >= 0])
    seen /= diameters**2
    free = seen > 0.4 * seen.max()
    chosen: list[np.intp] = []
    while free.any() and len(chosen) < _LEGIBLE:
        chosen.append(i := np.where(free, seen, -1).argmax())
        free &= np.linalg.norm(centers - centers[i], axis=1) > (diameters + diameters[i]) / 2.5
    # In a learned metric, a ball looks like an ellipse.
    axes, sizes, _ = np.linalg.svd(
        (canvas.camera if metric is None else np.linalg.solve(metric, canvas.camera))[:, :2].T
    )
    angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
    canvas.ax.add_collection(
        EllipseCollection(
            sizes[0] * diameters[chosen], sizes[-1] * diameters[chosen], angle,
            units="xy", offsets=centers[chosen],
            offset_transform=canvas.ax.transData, facecolors="none", edgecolors=[_INK], linewidths=0.7,
        )
    )  # fmt: skip
    reach = diameters[chosen, None] * 0.51
    canvas.ax.update_datalim(np.vstack([centers[chosen] - reach, centers[chosen] + reach]))
    canvas.ax.autoscale(tight=True)


def _curves(canvas: Line, weights: sparse.csc_array) -> None:
    """Draw each column where it is not zero. For speed, columns of one colour share a line."""
    x, colours = np.append(canvas.points[:, 0], np.nan), _palette(8)
    weights.eliminate_zeros()
    weights.sort_indices()
    column = np.repeat(np.arange(weights.shape[1]), np.diff(weights.indptr))
    for i, colour in enumerate(colours):
        mine = column % len(colours) == i
        rows, values = weights.indices[mine], weights.data[mine]
        breaks = 1 + np.flatnonzero((np.diff(rows) != 1) | (np.diff(column[mine]) != 0))
        canvas.ax.plot(x[np.insert(rows, breaks, -1)], np.insert(values, breaks, np.nan), color=colour)
