"""Tables, grids and mesh files."""

from ._fields import Request, column_names, grid_names, has_text_labels, predict_fields, predict_grid
from ._files import DATA_SUFFIXES, read_table, require_writable, write_table
from ._grids import GridTable, hemispheres, make_grid
from ._meshes import XYZ, MeshTable, is_mesh
from ._table import DAYS, Field, MissingColumnError, Table, counted, folded

__all__ = [
    "DATA_SUFFIXES",
    "DAYS",
    "XYZ",
    "Field",
    "GridTable",
    "MeshTable",
    "MissingColumnError",
    "Request",
    "Table",
    "column_names",
    "counted",
    "folded",
    "grid_names",
    "has_text_labels",
    "hemispheres",
    "is_mesh",
    "make_grid",
    "predict_fields",
    "predict_grid",
    "read_table",
    "require_writable",
    "write_table",
]
