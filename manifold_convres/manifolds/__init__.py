"""Users' coordinates and files as points in R^E, with what is known of their geometry."""

from manifold_convres.manifolds._geometry import Geometry, Tangent
from manifold_convres.manifolds._resolve import as_geometry, restore_geometry

__all__ = ["Geometry", "Tangent", "as_geometry", "restore_geometry"]
