"""The scikit-learn interface, and checks on what users pass."""

from ._atlas import Atlas
from ._classifier import ManifoldClassifier
from ._embedding import ManifoldEmbedding
from ._load import load
from ._regressor import ManifoldRegressor
from ._validation import check_points, check_targets, refuse_masked

__all__ = [
    "Atlas",
    "ManifoldClassifier",
    "ManifoldEmbedding",
    "ManifoldRegressor",
    "check_points",
    "check_targets",
    "load",
    "refuse_masked",
]
