"""Users' coordinates and files as points in R^E, with what is known of their geometry."""

from ._angles import Angles, LonLat
from ._geometry import Geometry, PointError, Tangent, refuse_rows
from ._product import Product
from ._quaternions import Quaternions
from ._resolve import as_geometry, restore_geometry
from ._space import NEWTON_STEPS, Space
from .mesh import (
    MAX_FILE_BYTES,
    MESH_SUFFIXES,
    PLY_TYPES,
    VTK_SUFFIXES,
    Mesh,
    import_pyvista,
    require_readable,
)

__all__ = [
    "MAX_FILE_BYTES",
    "MESH_SUFFIXES",
    "NEWTON_STEPS",
    "PLY_TYPES",
    "VTK_SUFFIXES",
    "Angles",
    "Geometry",
    "LonLat",
    "Mesh",
    "PointError",
    "Product",
    "Quaternions",
    "Space",
    "Tangent",
    "as_geometry",
    "import_pyvista",
    "refuse_rows",
    "require_readable",
    "restore_geometry",
]
