"""Pictures of a fit, its errors and its atlas: on a world map, a square of angles, a mesh or a cloud."""

from ._atlas import atlas, partition, tangent_planes
from ._convergence import convergence
from ._fields import error, field, gradient, prediction, spread
from ._overview import check_path, overview, save
from ._page import page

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
