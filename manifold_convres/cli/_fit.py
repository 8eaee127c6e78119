"""``manifold-convres fit``."""

import time
from argparse import Namespace

import numpy as np

from manifold_convres import ManifoldRegressor
from manifold_convres._types import FloatArray
from manifold_convres.cli._files import DATA_SUFFIXES, XYZ, MeshTable, is_mesh, output, read_table
from manifold_convres.cli._table import Table, folded
from manifold_convres.manifolds import Angles, Geometry, LonLat, Mesh, Quaternions


def _coordinates(options: Namespace) -> list[str]:
    """Return the names of the coordinate columns: none if the samples are the vertices of a mesh."""
    angular = options.lonlat or options.angles
    names = angular or options.quaternions or options.coords or []
    if not (names or options.mesh or is_mesh(options.data)):
        raise ValueError(
            "Say where the samples are, with --lonlat, --angles, --quaternions, --coords or --mesh."
        )
    if options.mesh and (angular or options.quaternions):
        raise ValueError("--mesh goes with --coords, or stands alone.")
    if options.radians and not angular:
        raise ValueError("--radians goes with --lonlat or --angles.")
    if options.lonlat and folded(names[0]).startswith("lat") and folded(names[-1]).startswith("lon"):
        raise ValueError(
            f"The columns look swapped: longitude comes first, as in --lonlat {names[-1]},{names[0]}."
        )
    if len({*names, *options.target}) < len(names) + len(options.target):
        raise ValueError(f"A column is named twice among {', '.join(names + options.target)}.")
    return names


def _manifold(options: Namespace, table: Table) -> Geometry | None:
    if options.lonlat or options.angles:
        return (LonLat if options.lonlat else Angles)(degrees=not options.radians)
    if options.quaternions:
        return Quaternions()
    if options.mesh:
        return Mesh.load(options.mesh)
    return table.mesh if isinstance(table, MeshTable) and options.coords in (None, XYZ) else None


def _refuse_gaps(table: Table, values: FloatArray, labels: list[str], rows: np.ndarray) -> None:
    bad = ~np.isfinite(values[rows])
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"{bad.any(axis=1).sum():,} rows with a target have an empty or infinite cell; the first is "
            f"in column {labels[column]!r}, {table.where(rows[row])}. Mend or remove them."
        )


def run(options: Namespace) -> None:
    """Read the samples, fit, save the model and report on it."""
    names, weight = _coordinates(options), [options.weight] if options.weight else []
    if options.output.suffix.lower() in DATA_SUFFIXES and options.output.exists():
        raise ValueError(
            f"{options.output} is a data file, which the model would replace. Choose another name."
        )
    with output(options.output, [options.data, options.mesh]) as temporary:
        wanted = [*names, *options.target, *weight]
        table = read_table(options.data, wanted, options.decimal)
        manifold = _manifold(options, table)
        values, labels = table.numbers(wanted), table.labels(wanted)
        columns, targets = table.labels(names), table.labels(options.target)
        if not names and isinstance(manifold, Mesh):
            if len(values) != len(manifold.vertices):
                raise ValueError(
                    f"{options.data} has {len(values):,} rows but {options.mesh} has {len(manifold.vertices):,} "
                    "vertices. Give a row for each vertex, or name the positions with --coords."
                )
            values, labels, columns = np.hstack([manifold.vertices, values]), XYZ + labels, XYZ
        X, y, weights = np.split(values, [len(columns), len(columns) + len(targets)], axis=1)
        rows = np.flatnonzero(~np.isnan(y).any(axis=1))
        if not len(rows):
            raise ValueError(f"No row of {options.data} has a value for {' and '.join(targets)}.")
        _refuse_gaps(table, values, labels, rows)

        model = ManifoldRegressor(
            manifold, solver=options.solver, vector_field=options.vector_field, verbose=not options.quiet
        )
        start = time.perf_counter()
        with table.pointing_at(rows):
            model.fit(X[rows], y[rows] if targets[1:] else y[rows, 0], weights[rows, 0] if weight else None)
        seconds = time.perf_counter() - start
        model.save(temporary, metadata={"columns": names or XYZ, "targets": targets})

    errors = np.atleast_1d(model.cv_rmse_)
    print(f"points: {len(rows):,}")
    if empty := len(y) - len(rows) - len(table.remarks):
        print(f"skipped: {empty:,} rows with an empty target")
    for row in table.remarks:
        print(f"skipped: the units or totals {table.where(row)}")
    print(f"dimension: {model.intrinsic_dim_}")
    print(f"charts: {len(model.atlas_.radii_):,}")
    for name, error, spread in zip(targets, errors, y[rows].std(axis=0), strict=False):
        print(f"cross-validated error: {error:.4g} (RMSE of {name}, whose spread is {spread:.4g})")
    print(f"saved: {options.output} (fitted in {seconds:.1f} s)")
