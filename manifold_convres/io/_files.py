"""Choose readers and writers by suffix."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from .._util import FloatArray
from ..manifolds import MESH_SUFFIXES, Mesh, require_readable
from ._meshes import FIELD_SUFFIXES, scalar_columns, write_mesh
from ._table import Table, read_npz, unused_name, write_npz
from ._text import Style, TextTable, write_text

MAX_GRID_POINTS = 60_000_000
XYZ = ["x", "y", "z"]
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xyz", ".npz")
DATA_SUFFIXES = (".csv", ".tsv", ".xyz", ".nc", *MESH_SUFFIXES)
_DECIMALS = {"point": ".", "comma": ","}


@dataclass
class MeshTable(Table):
    """The vertices of a mesh, as the columns x, y and z, with its point data."""

    mesh: Mesh


@dataclass
class GridTable(Table):
    """A regular grid, as the columns lon and lat in degrees, with longitude running fastest."""

    lon: FloatArray
    lat: FloatArray


def is_mesh(path: Path) -> bool:
    """Tell whether `path` names a mesh file."""
    return path.suffix.lower() in MESH_SUFFIXES


def read_table(path: Path, wanted: Sequence[str], decimal: str | None) -> Table:
    """Read a mesh, an NPZ file or a text table that has the `wanted` columns."""
    require_readable(path)
    if is_mesh(path):
        mesh = Mesh.load(path)
        arrays = dict(zip(XYZ, mesh.vertices.T, strict=True))
        for name, values in mesh.point_data.items():
            arrays[unused_name(name, arrays) if name in arrays else name] = values
        return MeshTable(path, arrays, mesh)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    return TextTable(path, wanted, _DECIMALS.get(decimal or ""))


def make_grid(step: float, region: Sequence[float]) -> GridTable:
    """Return the nodes, `step` degrees apart, of the `region` west, east, south, north."""
    west, east, south, north = region
    east += 360 * (east < west)
    if not (0 < step < np.inf and 0 <= east - west <= 360 and -90 <= south <= north <= 90):
        raise ValueError("--grid needs a positive step, and --region WEST EAST SOUTH NORTH, in degrees.")
    counts = np.floor(np.array([east - west, north - south]) / step + 1e-6) + 1
    if counts.prod() > MAX_GRID_POINTS:
        raise ValueError(
            f"The grid would have {counts.prod():,.0f} points; the limit is {MAX_GRID_POINTS:,}. "
            "Use a larger step or a smaller --region."
        )
    lon, lat = (np.round(low + step * np.arange(n), 10) for low, n in zip((west, south), counts, strict=True))
    return GridTable(Path("the grid"), {"lon": np.tile(lon, len(lat)), "lat": lat.repeat(len(lon))}, lon, lat)


def require_writable(path: Path, table: Table, text: bool) -> None:
    """Refuse, before any work is done, a format that cannot hold `table`, or new values that are `text`."""
    if text and path.suffix.lower() in (".nc", ".ply"):
        raise ValueError(f"{path} holds only numbers, but the classes are text. Write a .csv or .npz file.")
    extra = (
        FIELD_SUFFIXES if isinstance(table, MeshTable) else (".nc",) if isinstance(table, GridTable) else ()
    )
    if path.suffix.lower() not in _TABLE_SUFFIXES + extra:
        raise ValueError(
            f"Cannot write the values for {table.path} to {path}: end its name in one of "
            f"{', '.join(extra + _TABLE_SUFFIXES)}. NetCDF needs --grid, and a mesh needs a mesh as input."
        )


def _write_netcdf(path: Path, grid: GridTable, fields: Mapping[str, np.ndarray]) -> None:
    with netcdf_file(path, "w", version=2) as file:
        file.Conventions = "CF-1.8"
        for name, values, long_name, units in (
            ("lat", grid.lat, "latitude", "degrees_north"),
            ("lon", grid.lon, "longitude", "degrees_east"),
        ):
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "d", (name,))
            axis[:], axis.standard_name, axis.units = values, long_name, units
        for name, values in fields.items():
            plain = unused_name(re.sub(r"[^A-Za-z0-9_]", "_", name), file.variables)
            variable = file.createVariable(plain, "b" if values.dtype == bool else "d", ("lat", "lon"))
            variable[:] = values.reshape(variable.shape)


def write_table(path: Path, table: Table, fields: Mapping[str, np.ndarray]) -> list[str]:
    """Write `table` and, after its own columns, the new `fields`. Return the names that these got."""
    suffix = path.suffix.lower()
    taken = list(table.names if isinstance(table, TextTable) else table.arrays)
    new = {unused_name(name, taken): values for name, values in fields.items()}
    if isinstance(table, GridTable) and suffix == ".nc":
        _write_netcdf(path, table, new)
    elif isinstance(table, MeshTable) and suffix in FIELD_SUFFIXES:
        write_mesh(path, table.path, table.mesh.vertices, table.mesh.faces, table.mesh.point_data | new)
    elif suffix == ".npz":
        write_npz(path, (table.typed() if isinstance(table, TextTable) else table.arrays) | new)
    else:
        columns: list[tuple[str, Any]]
        if isinstance(table, TextTable):
            columns, style = list(zip(table.names, table.columns, strict=True)), table.style
        else:
            n_rows = len(next(iter(new.values())))
            rows = {name: values for name, values in table.arrays.items() if values.shape[:1] == (n_rows,)}
            columns, style = list(scalar_columns(rows).items()), Style("," if suffix == ".csv" else "\t")
        if suffix == ".csv" and style.delimiter not in ",;":
            style = style._replace(delimiter=";" if style.decimal == "," else ",")
        elif suffix == ".tsv" or (suffix != ".csv" and style.delimiter == " "):
            style = style._replace(delimiter="\t")
        write_text(path, [*columns, *new.items()], style)
    return list(new)
