"""Learn a function from samples on a manifold, with an atlas of ConvResNets."""

from .estimators import Atlas, ManifoldClassifier, ManifoldEmbedding, ManifoldRegressor, load

__all__ = ["Atlas", "ManifoldClassifier", "ManifoldEmbedding", "ManifoldRegressor", "load"]
