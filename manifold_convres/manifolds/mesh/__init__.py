"""A triangle mesh as the manifold."""

from ._files import (
    MAX_FILE_BYTES,
    MESH_SUFFIXES,
    VTK_SUFFIXES,
    from_pyvista,
    import_pyvista,
    require_readable,
)
from ._mesh import NEAR, ON, Mesh
from ._ply import PLY_TYPES

__all__ = [
    "MAX_FILE_BYTES",
    "MESH_SUFFIXES",
    "NEAR",
    "ON",
    "PLY_TYPES",
    "VTK_SUFFIXES",
    "Mesh",
    "from_pyvista",
    "import_pyvista",
    "require_readable",
]
