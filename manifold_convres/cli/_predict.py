"""``manifold-convres predict``."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .. import load
from .._util import FloatArray
from ..io import (
    XYZ,
    MeshTable,
    MissingColumnError,
    Table,
    counted,
    make_grid,
    read_table,
    require_writable,
    write_table,
)
from ..manifolds import LonLat, Product
from ._outputs import output, picture

_GLOBE = (-180, 180, -90, 90)


def _columns(options: Namespace, model: Any) -> list[str]:
    """Return the names of the coordinates: as given, as at fit, or the usual ones."""
    names = options.columns or model.metadata_.get("columns") or list(getattr(model, "feature_names_in_", ()))
    if names:
        return names
    if isinstance(model.manifold, LonLat):
        return ["lon", "lat"]
    if model.n_features_in_ == 3:
        return XYZ
    raise ValueError(
        f"{options.model} does not remember the names of its coordinates. Give them with --columns."
    )


def _grid(options: Namespace, model: Any) -> tuple[Table, FloatArray, list[str]]:
    """Return a grid to fill, its points in the model's units, and the names of their coordinates."""
    if options.grid is None and options.output.suffix.lower() != ".nc":
        raise ValueError("Say where to predict: give a file of POINTS, or --grid STEP.")
    if not isinstance(model.manifold, LonLat):
        raise ValueError("A grid needs a model fitted with --lonlat alone. Give a file of POINTS instead.")
    grid = make_grid(1.0 if options.grid is None else options.grid, options.region or _GLOBE)
    return grid, model.manifold.from_degrees(grid.numbers(["lon", "lat"])), ["lon", "lat"]


def _points(options: Namespace, model: Any) -> tuple[Table, FloatArray, list[str]]:
    """Return the file to extend, its points, and the names of their coordinates."""
    if options.grid is not None or options.region:
        raise ValueError("Give either a file of POINTS or --grid and --region, not both.")
    names = _columns(options, model)
    try:
        table = read_table(options.points, names, options.decimal)
        in_space = isinstance(table, MeshTable) and model.n_features_in_ == 3 and not options.columns
        if in_space and not set(names) <= set(table.arrays):
            names = XYZ
        X, labels = table.numbers(names), table.labels(names)
    except MissingColumnError as error:
        raise ValueError(f"{error} Name the coordinates with --columns.") from error
    if X.shape[1] != model.n_features_in_:
        raise ValueError(
            f"The model takes {model.n_features_in_} coordinates, but {', '.join(names)} are {X.shape[1]}."
        )
    return table, X, labels


def _is_text(labels: np.ndarray) -> bool:
    """Labels from pandas are objects, which no file of ours may hold."""
    return labels.dtype.kind not in "biuf"


def _directions(manifold: Any, axes: list[str]) -> list[str]:
    """Return the names of a gradient's components."""
    if isinstance(manifold, Product):
        ends = np.cumsum([0, *manifold.counts(len(axes))])
        return [
            name
            for i, f in enumerate(manifold.factors)
            for name in _directions(f, axes[ends[i] : ends[i + 1]])
        ]
    return ["east", "north"] if isinstance(manifold, LonLat) else axes


def _evaluate(model: Any, X: FloatArray, axes: list[str], options: Namespace) -> dict[str, np.ndarray]:
    """Return the new columns by name."""
    std, gradient = options.std, options.gradient
    if (std or gradient or options.interval) and is_classifier(model):
        raise ValueError("--std, --interval and --gradient need a regressor, and this model is a classifier.")
    if (options.divergence or options.curl) and not getattr(model, "vector_field", False):
        raise ValueError("--divergence and --curl need a model that was fitted with --vector-field.")
    values, spread = model.predict(X, return_std=True) if std else (model.predict(X), None)
    values = (values.astype(str) if _is_text(values) else values).reshape(len(X), -1)
    targets = model.metadata_.get("targets") or range(values.shape[1])
    tags = [f"_{target}" for target in targets] if values.shape[1] > 1 else [""]
    fields = {f"prediction{tag}": values[:, j] for j, tag in enumerate(tags)}
    ends = model.predict_interval(X) if options.interval else (None, None)
    for kind, array in zip(("std", "low", "high"), (spread, *ends), strict=True):
        if array is not None:
            fields |= {
                f"prediction{tag}_{kind}": array.reshape(len(X), -1)[:, j] for j, tag in enumerate(tags)
            }
    if gradient:
        slopes = model.predict_gradient(X).reshape(len(X), len(tags), -1)
        fields |= {
            f"gradient{tag}_{axis}": slopes[:, j, i]
            for j, tag in enumerate(tags)
            for i, axis in enumerate(_directions(model.manifold, axes))
        }
    if options.divergence:
        fields["divergence"] = model.predict_divergence(X)
    if options.curl:
        curl = model.predict_curl(X)
        names = [f"curl_{axis}" for axis in _directions(model.manifold, axes)] if curl.ndim > 1 else ["curl"]
        fields |= dict(zip(names, curl.reshape(len(X), -1).T, strict=True))
    return fields


def _scatter(values: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Put `values` in their `rows`, leaving the others empty."""
    if len(rows) == n_rows:
        return values
    full = (
        np.full(n_rows, np.nan)
        if values.dtype.kind in "iuf"
        else np.full(n_rows, "", values.astype(str).dtype)
    )
    full[rows] = values
    return full


def _extend(options: Namespace, model: Any) -> FloatArray:
    """Write the points with their new columns, report, and return the points."""
    with output(options.output, [options.model, options.points]) as temporary:
        table, X, labels = (_points if options.points else _grid)(options, model)
        require_writable(options.output, table, is_classifier(model) and _is_text(model.classes_))
        n_rows, rows = len(X), np.flatnonzero(np.isfinite(X).all(axis=1))
        if not len(rows):
            raise ValueError(f"No row of {table.path} has a value for each of {', '.join(labels)}.")
        X = X[rows]
        with table.pointing_at(rows):
            fields = _evaluate(model, X, labels, options)
            supported = model.in_support(X)
        if not options.points:
            # A grid goes where the data does not, so a map needs this to mask it.
            fields["in_support"] = supported
        names = write_table(temporary, table, {name: _scatter(v, rows, n_rows) for name, v in fields.items()})

    print(f"points: {len(X):,}")
    if len(X) < n_rows:
        print(f"left empty: {counted(n_rows - len(X), 'row')} without coordinates")
    if not supported.all():
        print(f"far from the samples: {counted(int(np.sum(~supported)), 'point')}, which get rough guesses")
    print(f"saved: {options.output} (added {', '.join(names)})")
    return X


def run(options: Namespace) -> None:
    """Load the model, evaluate it at the points, and write them out with the new columns."""
    others = [options.model, options.points, options.output]
    with picture(options.plot, others) as draw, warnings.catch_warnings():
        # The columns were matched by name when they were read.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        model = load(options.model)
        draw(model, _extend(options, model))
