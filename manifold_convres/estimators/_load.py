"""Open a saved estimator."""

from os import PathLike
from typing import Any

from ..export import read_model
from ._classifier import ManifoldClassifier
from ._regressor import ManifoldRegressor


def load(path: str | PathLike[str]) -> Any:
    """Return the estimator that `save` wrote to `path`. Nothing in the file is run as code.

    Raises
    ------
    ValueError
        If the file is damaged, too large, of another format, or from a newer release.
    """
    classes = {cls._estimator_kind: cls for cls in (ManifoldRegressor, ManifoldClassifier)}
    estimator, fitted = read_model(path, classes)
    return estimator._adopt(fitted)
