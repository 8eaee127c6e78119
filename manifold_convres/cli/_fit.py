"""``manifold-convres fit``."""

import time
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from .. import ManifoldRegressor
from .._util import FloatArray, IntArray
from ..io import (
    DATA_SUFFIXES,
    XYZ,
    GridTable,
    MeshTable,
    Table,
    counted,
    folded,
    hemispheres,
    is_mesh,
    read_table,
)
from ..manifolds import Angles, Geometry, LonLat, Mesh, Product, Quaternions
from ._outputs import output, picture


class _Samples(NamedTuple):
    """What to fit, and where in the file it came from."""

    table: Table
    manifold: Geometry | None
    columns: list[str]
    targets: list[str]
    rows: IntArray
    n_skipped: int
    X: FloatArray
    y: FloatArray
    weights: FloatArray | None
    gradients: FloatArray | None


def _coordinates(options: Namespace) -> list[str]:
    """Return the names of the coordinate columns: none if the samples are the vertices of a mesh."""
    angular = options.lonlat or options.angles
    names = [*(angular or options.quaternions or []), *(options.coords or [])]
    if not (names or options.mesh or is_mesh(options.data)):
        raise ValueError(
            "Say where the samples are, with --lonlat, --angles, --quaternions, --coords or --mesh."
        )
    if options.mesh and (angular or options.quaternions):
        raise ValueError("--mesh goes with --coords, or stands alone.")
    if options.radians and not angular:
        raise ValueError("--radians goes with --lonlat or --angles.")
    last = (options.lonlat or [""])[-1]
    if options.lonlat and folded(names[0]).startswith("lat") and folded(last).startswith("lon"):
        raise ValueError(
            f"The columns look swapped: longitude comes first, as in --lonlat {last},{names[0]}."
        )
    if len({*names, *options.target}) < len(names) + len(options.target):
        raise ValueError(f"A column is named twice among {', '.join(names + options.target)}.")
    return names


def _manifold(options: Namespace, table: Table) -> Geometry | None:
    if options.lonlat or options.angles or options.quaternions:
        angular = (LonLat if options.lonlat else Angles)(degrees=not options.radians)
        known = Quaternions() if options.quaternions else angular
        return Product(known, len(table.labels(options.coords))) if options.coords else known
    if options.mesh:
        return Mesh.load(options.mesh)
    return table.mesh if isinstance(table, MeshTable) and options.coords in (None, XYZ) else None


def _refuse_gaps(table: Table, values: FloatArray, labels: list[str], rows: IntArray) -> None:
    bad = ~np.isfinite(values[rows])
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"A cell is empty or infinite in {counted(bad.any(axis=1).sum(), 'row')} with a target, first "
            f"in column {labels[column]!r}, {table.where(rows[row])}. Mend it, or remove the row."
        )


def _gradients(cells: FloatArray, k: int) -> FloatArray:
    if cells.shape[1] % k:
        raise ValueError(f"--gradients takes equally many columns for each of the {k} targets, in turn.")
    return cells.reshape(len(cells), k, -1) if k > 1 else cells


def _read_samples(options: Namespace) -> _Samples:
    names, weight = _coordinates(options), options.weight or []
    wanted = [*names, *options.target, *weight]
    angular = [] if options.radians else options.lonlat or options.angles or []
    letters = hemispheres(LonLat() if options.lonlat else Angles(), angular, len(angular))
    table = read_table(options.data, wanted + (options.gradients or []), options.decimal, letters)
    if isinstance(table, GridTable) and names:
        table.require_spanned(names)
    manifold, values, labels = _manifold(options, table), table.numbers(wanted), table.labels(wanted)
    n_coordinates, targets = len(table.labels(names)), table.labels(options.target)
    if not names and isinstance(manifold, Mesh):
        own = isinstance(table, MeshTable) and not options.mesh
        places = table.numbers(XYZ) if own else manifold.vertices
        if len(values) != len(places):
            raise ValueError(
                f"{options.data} has {len(values):,} rows but {options.mesh} has "
                f"{len(manifold.vertices):,} vertices. Give a row for each, or positions with --coords."
            )
        values, labels, n_coordinates = np.hstack([places, values]), XYZ + labels, 3
    X, y, weights = np.split(values, [n_coordinates, n_coordinates + len(targets)], axis=1)
    rows = np.flatnonzero(~(np.any if options.vector_field else np.all)(np.isnan(y), axis=1))
    if not len(rows):
        raise ValueError(f"No row of {options.data} has a value for {' and '.join(targets)}.")
    if weights.shape[1] not in (0, 1, len(targets)):
        raise ValueError(f"--weight takes one column, or one for each of the {len(targets)} targets.")
    if (empty := np.isnan(y[rows]).all(axis=0)).any():
        raise ValueError(f"No row of {options.data} has a value for {targets[empty.argmax()]}.")
    if weights.shape[1] > 1:
        weights = np.where(np.isnan(y), 0, weights)
    _refuse_gaps(table, np.hstack([X, np.where(np.isnan(y), 0, y), weights]), labels, rows)
    weights = weights[rows] if weights.shape[1] > 1 else weights[rows].ravel()
    gradients = (
        _gradients(table.numbers(options.gradients)[rows], len(targets)) if options.gradients else None
    )
    arguments = X[rows], y[rows] if targets[1:] else y[rows, 0], weights if weight else None
    return _Samples(table, manifold, names or XYZ, targets, rows, len(y) - len(rows), *arguments, gradients)


def _report(model: ManifoldRegressor, samples: _Samples) -> None:
    print(f"points: {len(samples.rows):,}")
    if empty := samples.n_skipped - len(samples.table.remarks):
        print(f"skipped: {counted(empty, 'row')} with an empty target")
    for row in samples.table.remarks:
        print(f"skipped: the units or totals {samples.table.where(row)}")
    if missing := int(np.isnan(samples.y).sum()):
        print(f"not measured: {counted(missing, 'empty cell')} among the targets")
    for row in model.outliers_:
        print(f"discounted: an outlier {samples.table.where(samples.rows[row])}")
    print(f"dimension: {model.intrinsic_dim_}")
    print(f"charts: {len(model.atlas_.radii_):,}")
    names, spreads = (
        samples.targets,
        np.atleast_1d(np.nanstd(np.delete(samples.y, model.outliers_, axis=0), axis=0)),
    )
    if model.vector_field:
        names, spreads = ["the vector"], np.atleast_1d(np.linalg.norm(spreads))
    errors = np.atleast_1d(model.cv_rmse_, model.expected_rmse())
    for name, spread, error, between in zip(names, spreads, *errors, strict=True):
        print(f"cross-validated error: {error:.4g} (RMSE of {name}, whose spread is {spread:.4g})")
        print(f"expected error between the samples: {between:.4g}")


def run(options: Namespace) -> None:
    """Read the samples, fit, save the model and report on it."""
    if options.output.suffix.lower() in DATA_SUFFIXES and options.output.exists():
        raise ValueError(
            f"{options.output} is a data file, which the model would replace. Choose another name."
        )
    inputs = [options.data, options.mesh]
    # The picture comes last and on its own, so that a failure to draw cannot cost the model.
    with picture(options.plot, [*inputs, options.output]) as draw:
        with output(options.output, inputs) as temporary:
            samples = _read_samples(options)
            model = ManifoldRegressor(
                samples.manifold,
                options.solver,
                verbose=not options.quiet,
                vector_field=options.vector_field,
                bounds=tuple(options.bounds) if options.bounds else "auto",
                period=options.period,
                noise=options.noise,
            )
            start = time.perf_counter()
            with samples.table.pointing_at(samples.rows):
                model.fit(samples.X, samples.y, samples.weights, samples.gradients)
            seconds = time.perf_counter() - start
            metadata = {
                "columns": samples.columns,
                "targets": samples.targets,
                "attributes": samples.table.attributes,
            }
            model.save(temporary, metadata | {"one_array": len(options.target) == 1})
        _report(model, samples)
        print(f"saved: {options.output} (fitted in {seconds:.1f} s)")
        draw(model, label=", ".join(samples.targets if options.vector_field else samples.targets[:1]))
