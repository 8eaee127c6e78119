"""Choose readers and writers by suffix."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..manifolds import MAX_FILE_BYTES, MESH_SUFFIXES, require_readable
from ._frames import FrameTable, read_parquet, read_sheets, write_parquet
from ._grids import GridTable, read_netcdf
from ._meshes import FIELD_SUFFIXES, MeshTable, is_mesh, read_mesh_table, write_mesh
from ._table import (
    Field,
    MissingColumnError,
    Table,
    check_size,
    read_npz,
    scalar_columns,
    unused_name,
    write_npz,
)
from ._text import Style, TextTable, decode, write_text

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xyz", ".npz", ".parquet")
_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".grd")
_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DATA_SUFFIXES = (
    ".csv",
    ".tsv",
    ".xyz",
    ".parquet",
    ".xlsx",
    ".zip",
    *_PACKERS,
    *_NETCDF_SUFFIXES,
    *MESH_SUFFIXES,
)
_DECIMALS = {"point": ".", "comma": ","}


def read_table(
    path: Path, wanted: Sequence[str], decimal: str | None, hemispheres: Mapping[str, str] | None = None
) -> Table:
    """Read a file that has the `wanted` columns. `TextTable` describes the other parameters."""
    require_readable(path)
    suffix, options = path.suffix.lower(), (wanted, _DECIMALS.get(decimal or ""), hemispheres or {})
    if is_mesh(path):
        return read_mesh_table(path, wanted)
    if suffix in _NETCDF_SUFFIXES:
        return read_netcdf(path, wanted)
    if suffix in (".npz", ".parquet"):
        return read_npz(path) if suffix == ".npz" else read_parquet(path)
    if suffix not in (".xlsx", ".xlsm"):
        text, encoding = decode(path, _unpacked(path))
        return TextTable(path, text, encoding, *options)
    tables, errors = {}, []
    for name, text in read_sheets(path).items():
        try:
            tables[name] = TextTable(path, text, "utf-8", *options)
        except MissingColumnError as error:
            errors.append(error)
    if len(tables) > 1:
        raise ValueError(
            f"The sheets {', '.join(map(repr, tables))} of {path} all have the columns. Keep one."
        )
    if not tables:
        raise errors[0] if errors else ValueError(f"{path} is empty.")
    return tables.popitem()[1]


def _unpacked(path: Path) -> bytes:
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [
                    m for m in archive.infolist() if not (m.is_dir() or m.filename.startswith("__MACOSX"))
                ]
                if len(members) != 1:
                    raise ValueError(f"{path} holds {len(members)} files. Unpack it, and name the table.")
                check_size(path, members[0].file_size)
                return archive.read(members[0])
        if suffix not in _PACKERS:
            return path.read_bytes()
        with _PACKERS[suffix](path) as file:  # measured first, so that too much is never held
            check_size(path, file.seek(MAX_FILE_BYTES + 1))
            file.seek(0)
            return file.read()
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def require_writable(path: Path, table: Table, text: bool) -> None:
    """Refuse, before any work is done, a format that cannot hold `table`, or new values that are `text`."""
    if text and path.suffix.lower() in (".nc", ".ply"):
        raise ValueError(f"{path} holds only numbers, but the classes are text. Write a .csv or .npz file.")
    extra = FIELD_SUFFIXES if isinstance(table, MeshTable) else (".nc",) * isinstance(table, GridTable)
    if path.suffix.lower() not in _TABLE_SUFFIXES + extra:
        raise ValueError(
            f"Cannot write the values for {table.path} to {path}: end its name in one of "
            f"{', '.join(extra + _TABLE_SUFFIXES)}. NetCDF needs a grid, and a mesh needs a mesh as input."
        )


def write_table(path: Path, table: Table, fields: Mapping[str, Field]) -> list[str]:
    """Write `table` and, after its own columns, the new `fields`. Return the names that these got."""
    suffix = path.suffix.lower()
    if isinstance(table, GridTable) and suffix == ".nc":
        return table.write(path, fields)
    if isinstance(table, MeshTable) and suffix in FIELD_SUFFIXES:
        return write_mesh(path, table, fields)
    taken = list(table.names if isinstance(table, TextTable) else table.arrays)
    new = {unused_name(name, taken): field.values for name, field in fields.items()}
    n_rows = len(next(iter(new.values())))
    if suffix == ".npz":
        write_npz(path, table.typed() | new)
    elif suffix == ".parquet":
        write_parquet(path, table.frame if isinstance(table, FrameTable) else _columns(table, n_rows), new)
    else:
        columns: list[tuple[str, Any]]
        if isinstance(table, TextTable):
            columns, style = list(zip(table.names, table.columns, strict=True)), table.style
        else:
            columns, style = list(_columns(table, n_rows).items()), Style("," if suffix == ".csv" else "\t")
        if suffix == ".csv" and style.delimiter not in ",;":
            style = style._replace(delimiter=";" if style.decimal == "," else ",")
        elif suffix == ".tsv" or (suffix != ".csv" and style.delimiter == " "):
            style = style._replace(delimiter="\t")
        write_text(path, [*columns, *new.items()], style)
    return list(new)


def _columns(table: Table, n_rows: int) -> dict[str, Any]:
    return scalar_columns(
        {name: array for name, array in table.typed().items() if array.shape[:1] == (n_rows,)}
    )
