"""Functions on manifolds to try the estimators on: generated ones, and small real ones."""

from ._dataset import Dataset
from ._generated import make_mesh_field, make_rotations, make_sphere, make_swiss_roll, make_torus
from ._lift import lift
from ._real import load_backbone_energy, load_geoid, load_scalp_potential

__all__ = [
    "Dataset",
    "lift",
    "load_backbone_energy",
    "load_geoid",
    "load_scalp_potential",
    "make_mesh_field",
    "make_rotations",
    "make_sphere",
    "make_swiss_roll",
    "make_torus",
]
