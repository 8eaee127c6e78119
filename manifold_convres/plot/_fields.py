"""Functions on the manifold, in colour: samples, predictions, errors, spreads and gradients."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from sklearn.utils import check_array

from .._util import FloatArray
from ..estimators import refuse_masked
from ..manifolds import as_geometry
from ._flat import Line, Sheet
from ._quantities import Quantity, errors, nearest_values, predicted, uncertainty
from ._solid import Cloud, Direction, MeshView
from ._subject import Subject, call, check_output, require_regressor, skin_of
from ._view import View, plain

_MARKED = 1000  # the most samples that leave a map legible


def prediction(
    model: Any,
    X: Any = None,
    *,
    output: int | None = None,
    view: Direction | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the fitted function. Where `in_support` is false, the manifold is left grey.

    On a map, up to 1,000 samples are marked.

    Parameters
    ----------
    model : ManifoldRegressor or ManifoldClassifier
    X : array of shape (n, D), optional
        The points that a map should frame, or that make up a cloud. By default, the model's samples.
    output : int, optional
        The column of the prediction, or the class whose probability to draw. By default the first column,
        the length of a vector field, or the predicted class.
    view : (float, float), optional
        The elevation and azimuth, in degrees, from which a mesh or a cloud is seen.
    ax : Axes, optional
        By default a new figure. Ordinary axes serve every manifold, and map axes serve `LonLat`.
    **style
        `title`; `label` for the colour bar; ``colorbar=False``; and `cmap`, `vmin`, `vmax` or `norm`.
    """
    canvas = Subject.of(model, X).view(view, ax)
    return _with_samples(canvas, model, predicted(model, canvas.points, output), style)


def spread(
    model: Any,
    X: Any = None,
    *,
    output: int | None = None,
    view: Direction | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the standard deviation of a new observation. The parameters are as in `prediction`."""
    canvas = Subject.of(model, X).view(view, ax)
    return _with_samples(canvas, model, uncertainty(model, canvas.points, output), style)


def error(
    model: Any,
    X: Any,
    y: Any,
    *,
    output: int | None = None,
    view: Direction | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw prediction minus `y` at the points `X`, best held out from the fit. See `prediction`."""
    subject = Subject.of(model, X, y)
    canvas, quantity = subject.view(view, ax), errors(model, subject.X, y, output)
    _show_samples(subject, quantity, canvas, style)
    if quantity.classes and quantity.values.any() and not isinstance(canvas, Line):
        # A few wrong points would hide behind, or between, the many right ones.
        canvas.mark(subject.X[quantity.values > 0], marker="x", color="darkred", s=16, linewidths=1)
    return canvas.ax


def field(
    X: Any,
    values: Any,
    manifold: Any = None,
    *,
    view: Direction | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw any `values`, (n,), at points `X`, (n, D), of `manifold`. The rest is as in `prediction`.

    Each value colours the patch that is nearest to its point. At all the vertices of a mesh, in their order,
    values are interpolated instead. NaN and masked values are left grey.
    """
    refuse_masked(X, "X")
    names, geometry = tuple(map(str, getattr(X, "columns", ()))), as_geometry(manifold)
    X = check_array(geometry.flatten(X), dtype=np.float64, order="C", input_name="X")
    values = np.ma.asarray(values, dtype=np.float64).filled(np.nan)
    if values.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(
            f"X has {len(X)} rows but values has shape {values.shape}. Give one column to match."
        )
    # A mesh's candidates would be lifted, which is slow and of no use here.
    if not (skin := skin_of(geometry)):
        geometry = geometry.candidates(X)[0]
    subject = Subject(geometry, X, names, skin)
    return _show_samples(subject, Quantity("", values.ravel()), subject.view(view, ax), style)


def gradient(
    model: Any,
    X: Any = None,
    *,
    output: int | None = None,
    arrows: int = 22,
    view: Direction | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the fitted function under arrows that point uphill, or a vector field over its length.

    About `arrows` of them fit across the picture. Over one coordinate, the derivative is drawn as a curve.
    The other parameters are as in `prediction`.
    """
    require_regressor(model, "gradient")
    if arrows < 1:
        raise ValueError(f"arrows must be at least 1, not {arrows}.")
    canvas = Subject.of(model, X).view(view, ax)
    if isinstance(canvas, Line):
        return show(canvas, Quantity("Derivative", _vectors(model, canvas.points, output)[:, 0]), **style)
    title = "Vector field" if model.vector_field else "Prediction and gradient"
    values = predicted(model, canvas.points, output)._replace(title=title)
    show(canvas, values, **style)
    rows = canvas.lattice(arrows)
    rows = rows[np.isfinite(values.values[rows])]
    if len(rows):
        _quiver(canvas.ax, *canvas.arrows(rows, _vectors(model, canvas.points[rows], output)), arrows)
    return canvas.ax


def _vectors(model: Any, points: FloatArray, output: int | None) -> FloatArray:
    if model.vector_field:
        return call(model.predict, points)
    slopes = call(model.predict_gradient, points)
    slopes = slopes.reshape(len(points), -1, slopes.shape[-1])
    return slopes[:, check_output(output, slopes.shape[1])]


def _quiver(ax: Axes, starts: FloatArray, vectors: FloatArray, across: int) -> None:
    """Draw `vectors`, given in the coordinates of the axes, as they appear through its projection."""
    largest = np.abs(vectors).max()
    if not largest:
        return
    ax.apply_aspect()
    step = 1e-6 * np.ptp(ax.get_xlim()) / largest
    seen = ax.transData.transform(starts + step * vectors) - ax.transData.transform(starts)
    lengths = np.linalg.norm(seen, axis=1, keepdims=True)
    longest = np.quantile(lengths, 0.9) or lengths.max()
    # The longest tenth are cut to the spacing, so that they do not run over their neighbours.
    u, v = (seen / np.maximum(lengths, longest)).T
    side = "width" if ax.bbox.width >= ax.bbox.height else "height"
    ax.quiver(
        *starts.T, u, v, scale=1.1 * across, scale_units=side, units=side, width=0.09 / across,
        pivot="middle", color="black", edgecolor="white", linewidth=0.3,
    )  # fmt: skip


def _with_samples(canvas: View, model: Any, quantity: Quantity, style: dict[str, Any]) -> Axes:
    show(canvas, quantity, **style)
    if isinstance(canvas, Sheet) and len(model._fitted.sites) <= _MARKED:
        size = min(9, 2000 / len(model._fitted.sites))
        canvas.mark(Subject.of(model).X, s=size, color="black", edgecolors="white", linewidths=size / 20)
    return canvas.ax


def _show_samples(subject: Subject, quantity: Quantity, canvas: View, style: dict[str, Any]) -> Axes:
    X, values = subject.X, quantity.values
    if isinstance(canvas, Line):
        canvas.scatter(X, values)
        return _name(canvas.ax, quantity, style.get("title"), style.get("label", ""))
    if isinstance(canvas, Cloud):
        values = values[canvas.rows]
    elif (
        isinstance(canvas, MeshView) and not quantity.classes and np.array_equal(X, canvas.geometry.vertices)
    ):
        values = canvas.interpolate(values)
    else:
        values = nearest_values(subject.geometry, X, values, canvas.points)
    return show(canvas, quantity._replace(values=values), **style)


def colours_of(quantity: Quantity) -> Colormap:
    """Return the colour map, which for classes has one colour each."""
    cmap, count = colormaps[quantity.cmap], len(quantity.classes)
    if not count:
        return cmap
    return ListedColormap(cmap(np.arange(count))) if cmap.N <= 10 else cmap.resampled(count)


def show(
    canvas: View,
    quantity: Quantity,
    title: str | None = None,
    label: str = "",
    colorbar: bool = True,
    **style: Any,
) -> Axes:
    """Paint a quantity at the points of a view, with its title and colour bar."""
    limits = {} if "norm" in style else dict(zip(("vmin", "vmax"), quantity.limits, strict=True))
    painted = canvas.paint(quantity.values, **{"cmap": colours_of(quantity)} | limits | style)
    if painted is None:
        return _name(canvas.ax, quantity, title, label)
    if colorbar:
        low, high = painted.get_clim()
        beyond = int((quantity.values < low).any()) + 2 * int((quantity.values > high).any())
        # An inset keeps the height of the picture, whatever its aspect.
        bar = canvas.ax.figure.colorbar(
            painted,
            canvas.ax.inset_axes((1.04, 0.05, 0.035, 0.9)),
            extend=("neither", "min", "max", "both")[beyond],
        )
        bar.set_label(plain(label))
        if quantity.classes:
            ticks = range(0, len(quantity.classes), 1 + len(quantity.classes) // 20)
            bar.set_ticks(ticks, labels=[plain(quantity.classes[i]) for i in ticks])
    return _name(canvas.ax, quantity, title)


def _name(ax: Axes, quantity: Quantity, title: str | None, ylabel: str | None = None) -> Axes:
    ax.set_title(plain(quantity.title if title is None else title))
    if ylabel is not None:
        ax.set_ylabel(plain(ylabel))
        if quantity.classes:
            ax.set_yticks(range(len(quantity.classes)), [plain(name) for name in quantity.classes])
    return ax
