"""The manifold as something to measure: volumes, the Laplace-Beltrami operator, geodesics and orientation."""

from ._graph import GraphSurface
from ._landmarks import landmarks
from ._mesh import MeshSurface
from ._orientation import orient
from ._patches import FEWEST_NODES, is_noisy, is_resolved, noise_thinning
from ._smooth import SmoothSurface
from ._spectrum import spectrum
from ._surface import Surface

__all__ = [
    "FEWEST_NODES",
    "GraphSurface",
    "MeshSurface",
    "SmoothSurface",
    "Surface",
    "is_noisy",
    "is_resolved",
    "landmarks",
    "noise_thinning",
    "orient",
    "spectrum",
]
