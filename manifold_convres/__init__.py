"""Learn a function from samples on a manifold, with an atlas of ConvResNets."""

from ._classifier import ManifoldClassifier
from ._load import load
from ._regressor import ManifoldRegressor
from .atlas import Atlas

__all__ = ["Atlas", "ManifoldClassifier", "ManifoldRegressor", "load"]
