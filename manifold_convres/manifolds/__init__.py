"""Users' coordinates and files as points in R^E, with what is known of their geometry."""

from manifold_convres.manifolds._angles import Angles, LonLat
from manifold_convres.manifolds._geometry import Geometry, Tangent
from manifold_convres.manifolds._mesh import Mesh
from manifold_convres.manifolds._quaternions import Quaternions
from manifold_convres.manifolds._resolve import as_geometry, restore_geometry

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
