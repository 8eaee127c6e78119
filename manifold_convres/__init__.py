"""Learn a function from samples on a manifold, with an atlas of ConvResNets."""

from ._load import load
from ._regressor import ManifoldRegressor
from .atlas import Atlas

__all__ = ["Atlas", "ManifoldRegressor", "load"]
