"""Learn a function from samples on a manifold, with an atlas of ConvResNets."""

from .estimators import Atlas, ManifoldClassifier, ManifoldRegressor, load

__all__ = ["Atlas", "ManifoldClassifier", "ManifoldRegressor", "load"]
