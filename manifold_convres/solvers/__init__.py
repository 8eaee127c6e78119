"""Weights for the charts, and the blend of the charts into one function."""

from ._blend import Layer, blend
from ._construct import Constructor
from ._local import Samples
from ._polynomials import MAX_DEGREE, Polynomials, saturate

__all__ = ["MAX_DEGREE", "Constructor", "Layer", "Polynomials", "Samples", "blend", "saturate"]
