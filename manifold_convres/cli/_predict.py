"""``manifold-convres predict``."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from .. import load
from .._util import FloatArray
from ..io import (
    DAYS,
    XYZ,
    GridTable,
    MeshTable,
    MissingColumnError,
    Request,
    Table,
    column_names,
    counted,
    grid_names,
    has_text_labels,
    hemispheres,
    make_grid,
    predict_fields,
    read_table,
    require_writable,
    write_table,
)
from ..manifolds import LonLat
from ._outputs import output, picture

_SERIAL = 30_000  # days: the year 2052 from 1970, but 1982 in a spreadsheet


def _columns(options: Namespace, model: Any) -> list[str]:
    """Return the names of the coordinates: as given, as at fit, or the usual ones."""
    if names := options.columns or column_names(model):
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
    if options.grid is None and not (
        options.output.suffix.lower() == ".nc" and isinstance(model.manifold, LonLat)
    ):
        raise ValueError("Say where to predict: give a file of POINTS, or --grid STEP.")
    names = grid_names(model)
    return *make_grid(model, names, options.grid or "1", options.region), names


def _points(options: Namespace, model: Any) -> tuple[Table, FloatArray, list[str]]:
    """Return the file to extend, its points, and the names of their coordinates."""
    if options.grid is not None or options.region:
        raise ValueError("Give either a file of POINTS or --grid and --region, not both.")
    names = _columns(options, model)
    try:
        letters = hemispheres(model.manifold, names, model.n_features_in_)
        table = read_table(options.points, names, options.decimal, letters)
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
    known = model.metadata_.get("attributes", {})
    for name, label, column in zip(column_names(model), labels, X.T, strict=False):
        if known.get(name) == DAYS != table.attributes.get(label) and (column > _SERIAL).any():
            raise ValueError(
                f"{label!r} held dates, but here has a spreadsheet's day numbers. Write 2024-01-31."
            )
    return table, X, labels


def _extend(options: Namespace, model: Any) -> FloatArray:
    """Write the points with their new columns, report, and return the points."""
    with output(options.output, [options.model, options.points]) as temporary:
        table, X, labels = (_points if options.points else _grid)(options, model)
        require_writable(options.output, table, has_text_labels(model))
        if not len(rows := np.flatnonzero(np.isfinite(X).all(axis=1))):
            raise ValueError(f"No row of {table.path} has a value for each of {', '.join(labels)}.")
        request = Request(*(getattr(options, name) for name in Request._fields))
        with table.pointing_at(rows):
            fields, supported = predict_fields(model, X, labels, request, isinstance(table, GridTable))
        names = write_table(temporary, table, fields)

    print(f"points: {len(rows):,}")
    if len(rows) < len(X):
        print(f"left empty: {counted(len(X) - len(rows), 'row')} without coordinates")
    if far := int(np.sum(~supported)):
        fate = "are left empty" if options.mask else "get rough guesses"
        print(f"far from the samples: {counted(far, 'point')}, which {fate}")
    print(f"saved: {options.output} (added {', '.join(names)})")
    return X[rows]


def run(options: Namespace) -> None:
    """Load the model, evaluate it at the points, and write them out with the new columns."""
    with (
        picture(options.plot, [options.model, options.points, options.output]) as draw,
        warnings.catch_warnings(),
    ):
        # The columns were matched by name when they were read.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        model = load(options.model)
        draw(model, _extend(options, model))
