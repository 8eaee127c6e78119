"""Tables, grids and mesh files."""

from ._files import (
    DATA_SUFFIXES,
    XYZ,
    MeshTable,
    is_mesh,
    make_grid,
    read_table,
    require_writable,
    write_table,
)
from ._table import MissingColumnError, Table, counted, folded

__all__ = [
    "DATA_SUFFIXES",
    "XYZ",
    "MeshTable",
    "MissingColumnError",
    "Table",
    "counted",
    "folded",
    "is_mesh",
    "make_grid",
    "read_table",
    "require_writable",
    "write_table",
]
