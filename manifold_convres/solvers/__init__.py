"""Weights for the charts, and the blend of the charts into one function."""

from ._blend import Layer, blend
from ._construct import construct_layers
from ._local import Samples
from ._networks import Architecture, Networks
from ._polynomials import MAX_DEGREE, Polynomials, saturate
from ._train import Trainer

__all__ = [
    "MAX_DEGREE",
    "Architecture",
    "Layer",
    "Networks",
    "Polynomials",
    "Samples",
    "Trainer",
    "blend",
    "construct_layers",
    "saturate",
]
