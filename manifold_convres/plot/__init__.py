"""Pictures of a fit, its errors and its atlas: on a world map, a square of angles, a mesh or a cloud."""

from manifold_convres.plot._atlas import atlas, partition, tangent_planes
from manifold_convres.plot._convergence import convergence
from manifold_convres.plot._fields import error, field, gradient, prediction, spread
from manifold_convres.plot._overview import check_path, overview, save
from manifold_convres.plot._page import page

__all__ = [
    "atlas",
    "check_path",
    "convergence",
    "error",
    "field",
    "gradient",
    "overview",
    "page",
    "partition",
    "prediction",
    "save",
    "spread",
    "tangent_planes",
]
