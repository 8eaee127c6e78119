"""Functions on manifolds to try the estimators on: generated ones, and small real ones."""

from manifold_convres.datasets._dataset import Dataset
from manifold_convres.datasets._generated import (
    make_mesh_field,
    make_rotations,
    make_sphere,
    make_swiss_roll,
    make_torus,
)
from manifold_convres.datasets._lift import lift
from manifold_convres.datasets._real import load_backbone_energy, load_geoid, load_scalp_potential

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
