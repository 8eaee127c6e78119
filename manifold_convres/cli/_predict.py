"""``manifold-convres predict``."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from manifold_convres import load
from manifold_convres._types import FloatArray
from manifold_convres.cli._files import (
    XYZ,
    is_mesh,
    make_grid,
    output,
    read_table,
    require_writable,
    write_table,
)
from manifold_convres.cli._table import MissingColumnError, Table
from manifold_convres.manifolds import LonLat, Mesh

_GLOBE = (-180, 180, -90, 90)


def _remembered_columns(model: Any) -> list[str]:
    """Return the names of the coordinates at fit, or the usual ones for a model saved from Python."""
    usual = (
        ["lon", "lat"]
        if isinstance(model.manifold, LonLat)
        else XYZ
        if isinstance(model.manifold, Mesh)
        else []
    )
    return list(model.metadata_.get("columns") or getattr(model, "feature_names_in_", usual))


def _points(options: Namespace, model: Any) -> tuple[Table, FloatArray, list[str]]:
    """Return the table to extend, its points in the model's coordinates, and the names of those."""
    if options.points is None:
        if options.grid is None and options.output.suffix.lower() != ".nc":
            raise ValueError("Say where to predict: give a file of POINTS, or --grid STEP.")
        if not isinstance(model.manifold, LonLat):
            raise ValueError("A grid needs a model fitted with --lonlat. Give a file of POINTS instead.")
        grid = make_grid(1.0 if options.grid is None else options.grid, options.region or _GLOBE)
        X, labels = grid.numbers(["lon", "lat"]), ["lon", "lat"]
        return grid, X if model.manifold.degrees else np.radians(X), labels
    if options.grid is not None or options.region:
        raise ValueError("Give either a file of POINTS or --grid and --region, not both.")
    vertices = is_mesh(options.points) and model.n_features_in_ == 3
    names = options.columns or (XYZ if vertices else _remembered_columns(model))
    if not names:
        raise ValueError(
            f"{options.model} does not remember the names of its coordinates. Give them with --columns."
        )
    try:
        table = read_table(options.points, names, options.decimal)
        X, labels = table.numbers(names), table.labels(names)
    except MissingColumnError as error:
        raise ValueError(f"{error} Name the coordinates with --columns.") from error
    if X.shape[1] != model.n_features_in_:
        raise ValueError(
            f"The model takes {model.n_features_in_} coordinates, but {', '.join(names)} are {X.shape[1]}."
        )
    return table, X, labels


def _evaluate(model: Any, X: FloatArray, axes: list[str], std: bool, gradient: bool) -> dict[str, np.ndarray]:
    """Return the new columns by name."""
    if (std or gradient) and is_classifier(model):
        raise ValueError("--std and --gradient need a regressor, and this model is a classifier.")
    values, spread = model.predict(X, return_std=True) if std else (model.predict(X), None)
    values = values.reshape(len(X), -1)
    targets = model.metadata_.get("targets") or range(values.shape[1])
    tags = [f"_{target}" for target in targets] if values.shape[1] > 1 else [""]
    fields = {f"prediction{tag}": values[:, j] for j, tag in enumerate(tags)}
    if spread is not None:
        fields |= {f"prediction{tag}_std": spread.reshape(len(X), -1)[:, j] for j, tag in enumerate(tags)}
    if gradient:
        slopes = model.predict_gradient(X).reshape(len(X), len(tags), -1)
        axes = ["east", "north"] if isinstance(model.manifold, LonLat) else axes
        fields |= {
            f"gradient{tag}_{axis}": slopes[:, j, i]
            for j, tag in enumerate(tags)
            for i, axis in enumerate(axes)
        }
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


def run(options: Namespace) -> None:
    """Load the model, evaluate it at the points, and write them out with the new columns."""
    with output(options.output, [options.model, options.points]) as temporary:
        model = load(options.model)
        table, X, labels = _points(options, model)
        require_writable(options.output, table)
        rows = np.flatnonzero(np.isfinite(X).all(axis=1))
        if not len(rows):
            raise ValueError(f"No row of {table.path} has a value for each of {', '.join(labels)}.")
        with table.pointing_at(rows), warnings.catch_warnings():
            # The columns were matched by name when they were read.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            fields = _evaluate(model, X[rows], labels, options.std, options.gradient)
            supported = model.in_support(X[rows])
        if options.points is None:
            # A grid goes where the data does not, so a map needs this to mask it.
            fields["in_support"] = supported
        names = write_table(temporary, table, {name: _scatter(v, rows, len(X)) for name, v in fields.items()})

    print(f"points: {len(rows):,}")
    if len(rows) < len(X):
        print(f"left empty: {len(X) - len(rows):,} rows without coordinates")
    if not supported.all():
        print(f"far from the samples: {np.sum(~supported):,} points, whose values are rough guesses")
    print(f"saved: {options.output} (added {', '.join(names)})")
