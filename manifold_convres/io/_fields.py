"""What a model adds to a file or a grid: its values, spreads and derivatives, with their names and units."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._util import BoolArray, FloatArray
from ._grids import axes_of, make_grid
from ._table import Field


class Request(NamedTuple):
    """What to add to the predictions, and whether to leave out those outside the support."""

    std: bool = False
    interval: bool = False
    gradient: bool = False
    divergence: bool = False
    curl: bool = False
    mask: bool = False


def predict_grid(model: Any, step: Any, region: Sequence[Any] | None = None, **options: bool) -> Any:
    """Return a model's predictions on a regular grid, as an ``xarray.Dataset``.

    Parameters
    ----------
    model : ManifoldRegressor or ManifoldClassifier
        Of up to three columns: plain ones, `LonLat` or `Angles`.
    step : number, str, or one for each column
        Angles are in degrees; "1m" is a minute of arc, and "30s" half of one.
    region : sequence, optional
        The low and the high end of each column in turn: (west, east, south, north) on a map. By default the
        globe, whole turns, and the range of the samples in a plain column.
    **options
        `std`, `interval`, `gradient`, `divergence` and `curl` add variables. `mask` leaves out the values
        where `in_support` is false.

    Examples
    --------
    >>> from manifold_convres import ManifoldRegressor
    >>> X = np.random.default_rng(0).random((100, 2))
    >>> grid = predict_grid(ManifoldRegressor().fit(X, X[:, 0] + X[:, 1]), 0.25)
    >>> dict(grid.prediction.sizes), grid.prediction.sel(x=0.5, y=0.25).round(3).item()
    ({'y': 5, 'x': 5}, 0.75)
    """
    check_is_fitted(model)
    names = grid_names(model)
    table, X = make_grid(model, names, step, region)
    return table.dataset(predict_fields(model, X, names, Request(**options), on_grid=True)[0])


def column_names(model: Any) -> list[str]:
    """Return the names that the model's columns had when it was fitted, if they had any."""
    metadata = getattr(model, "metadata_", {})
    return metadata.get("columns") or list(map(str, getattr(model, "feature_names_in_", ())))


def grid_names(model: Any) -> list[str]:
    """Return a name for each of the model's columns: its own, or else the usual one."""
    axes, names = axes_of(model.manifold, model.n_features_in_), column_names(model)
    usual = [f"angle_{i + 1}" if axis.kind == "angle" else "xyz"[i % 3] for i, axis in enumerate(axes)]
    return names if len(names) == len(axes) else usual


def has_text_labels(model: Any) -> bool:
    """Labels from pandas are objects, which no file of ours may hold."""
    return is_classifier(model) and model.classes_.dtype.kind not in "biuf"


def predict_fields(
    model: Any, X: FloatArray, names: Sequence[str], request: Request, on_grid: bool
) -> tuple[dict[str, Field], BoolArray]:
    """Return the new columns, empty where `X` is, and whether each complete row of `X` is in the support."""
    if any(request[:3]) and is_classifier(model):
        raise ValueError("--std, --interval and --gradient need a regressor, and this model is a classifier.")
    if (request.divergence or request.curl) and not getattr(model, "vector_field", False):
        raise ValueError("--divergence and --curl need a model that was fitted with --vector-field.")
    complete: Any = np.isfinite(X).all(axis=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # they were matched by name
        supported, fields = model.in_support(X[complete]), dict(_fields(model, X[complete], names, request))
    inside = np.zeros(len(X), bool)
    inside[complete] = supported
    shown = inside if request.mask else complete
    fields = {
        name: f._replace(values=_spread(f.values[shown[complete]], shown)) for name, f in fields.items()
    }
    if on_grid:  # a grid goes where the data does not
        fields["in_support"] = Field(inside, {"long_name": "whether samples are near"})
    return fields, supported


def _fields(model: Any, X: FloatArray, names: Sequence[str], request: Request) -> Iterator[tuple[str, Field]]:
    metadata, n = getattr(model, "metadata_", {}), len(X)
    values, spread = model.predict(X, return_std=True) if request.std else (model.predict(X), None)
    values = (values.astype(str) if has_text_labels(model) else values).reshape(n, -1)
    k, known = values.shape[1], metadata.get("attributes", {})
    targets = metadata.get("targets") or (list(map(str, range(k))) if k > 1 else ["the target"])
    about = [
        (f"_{t}" * (k > 1), known.get(t, {}).get("long_name", t), known.get(t, {}).get("units"))
        for t in targets
    ]
    joined = k > 1 and (metadata.get("one_array") or getattr(model, "vector_field", False))

    low, high = model.predict_interval(X) if request.interval else (None, None)
    for end, meaning, array in (
        ("", "prediction", values),
        ("_std", "standard deviation of a new observation", spread),
        ("_low", "lower end of the 95% interval", low),
        ("_high", "upper end of the 95% interval", high),
    ):
        for (tag, target, unit), column in zip(
            about, [] if array is None else array.reshape(n, k).T, strict=False
        ):
            group = f"prediction{end}" if joined else None
            yield f"prediction{tag}{end}", Field(column, _attributes(f"{meaning} of {target}", unit), group)

    directions = list(_directions(model, names, known))
    slopes = model.predict_gradient(X).reshape(n, k, -1).transpose(1, 2, 0) if request.gradient else []
    for (tag, target, unit), own in zip(about, slopes, strict=False):
        for (axis, per), column in zip(directions, own, strict=True):
            attributes = _attributes(f"gradient of {target} along {axis}", unit, per)
            yield f"gradient{tag}_{axis}", Field(column, attributes, "gradient" + tag * (not joined))
    unit, per = about[0][2], directions[0][1]
    if request.divergence:
        yield "divergence", Field(model.predict_divergence(X), _attributes("divergence", unit, per))
    if request.curl:
        curl = model.predict_curl(X)
        for (axis, _), column in zip(directions, curl.reshape(n, -1).T, strict=False):
            group = "curl" if curl.ndim > 1 else None
            yield f"curl_{axis}" if group else "curl", Field(column, _attributes("curl", unit, per), group)


def _directions(model: Any, names: Sequence[str], known: Any) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each component of a gradient, and the unit that it is per."""
    for name, axis in zip(names, axes_of(model.manifold, len(names)), strict=True):
        if axis.kind in ("lon", "lat"):
            yield "east" if axis.kind == "lon" else "north", "rad"
        elif axis.kind == "angle":
            yield name, "degree" if axis.per_degree == 1 else "rad"
        else:
            yield name, known.get(name, {}).get("units", "").partition(" since")[0] or None


def _attributes(meaning: str, unit: str | None, per: str | None = "") -> dict[str, str]:
    if unit is None or per is None:
        return {"long_name": meaning}
    return {"long_name": meaning, "units": f"{unit} {per}-1" if per else unit}


def _spread(values: np.ndarray, rows: BoolArray) -> np.ndarray:
    """Put `values` in their `rows`, leaving the others empty."""
    if rows.all():
        return values
    numeric = values.dtype.kind in "iuf"
    full = np.full(len(rows), np.nan) if numeric else np.full(len(rows), "", values.astype(str).dtype)
    full[rows] = values
    return full
