"""Users' coordinates and files as points in R^E, with what is known of their geometry."""

from ._angles import Angles, LonLat
from ._geometry import Geometry, Tangent
from ._mesh import Mesh
from ._quaternions import Quaternions
from ._resolve import as_geometry, restore_geometry

__all__ = [
    "Angles",
    "Geometry",
    "LonLat",
    "Mesh",
    "Quaternions",
    "Tangent",
    "as_geometry",
    "restore_geometry",
]
