"""The numbers that pictures show, and their colours. Still pictures and pages share them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.utils import column_or_1d

from .._util import FloatArray
from ..estimators import check_targets
from ..manifolds import Geometry
from ._subject import call, one_output, require_regressor


class Quantity(NamedTuple):
    """Values (m,), NaN where there are none, with their colour scale. For classes, the values count them."""

    title: str
    values: FloatArray
    cmap: str = "viridis"
    limits: tuple[float, float] | tuple[None, None] = (None, None)
    classes: tuple[str, ...] = ()


def predicted(model: Any, points: FloatArray, output: int | None) -> Quantity:
    """The model's values, left out where it has no samples nearby."""
    if not is_classifier(model):
        result = Quantity("Prediction", one_output(call(model.predict, points), output, model))
    elif output is None:
        codes = np.searchsorted(model.classes_, call(model.predict, points))
        result = _categories("Predicted class", codes, tuple(map(str, model.classes_)), "tab10")
    else:
        chance = one_output(call(model.predict_proba, points), output, model)
        result = Quantity(f"Probability of {model.classes_[output]}", chance, limits=(0, 1))
    return result._replace(values=np.where(call(model.in_support, points), result.values, np.nan))


def uncertainty(model: Any, points: FloatArray, output: int | None) -> Quantity:
    """The standard deviation of a new observation."""
    require_regressor(model, "spread")
    values = one_output(call(model.predict, points, return_std=True)[1], output, model)
    return Quantity("Spread (one standard deviation)", values, "magma_r", (0, _top(values)))


def errors(model: Any, X: FloatArray, y: Any, output: int | None) -> Quantity:
    """Prediction minus `y`; the length of that for a vector field; or where a classifier is wrong."""
    guess = call(model.predict, X)
    if is_classifier(model):
        if len(y := column_or_1d(y)) != len(X):
            raise ValueError(f"X has {len(X)} rows but y has {len(y)}. They must match.")
        wrong = guess != y
        return _categories(f"Errors ({wrong.mean():.2%})", wrong, ("right", "wrong"), "OrRd")
    guess, y = guess.reshape(len(X), -1), check_targets(y, len(X)).reshape(len(X), -1)
    if guess.shape != y.shape:
        raise ValueError(f"y has {y.shape[1]} columns, but the model has {guess.shape[1]} outputs.")
    values = one_output(guess - y, output, model)
    title, top = f"Error (RMSE {np.sqrt(np.mean(values**2)):.3g})", _top(np.abs(values))
    if output is None and model.vector_field:
        return Quantity(title, values, "magma_r", (0, top))
    return Quantity(title, values, "RdBu_r", (-top, top))


def nearest_values(geometry: Geometry, X: FloatArray, values: FloatArray, points: FloatArray) -> FloatArray:
    """Give each of `points` the value at the nearest row of `X`, or NaN if that is far for their spacing."""
    samples, targets = geometry.embed(X), geometry.embed(points)
    tree, size = KDTree(samples), np.ptp(targets, axis=0).max()
    spacing = np.quantile(tree.query(samples[:: 1 + len(X) // 1000], [6])[0].clip(max=size), 0.75)
    rows = tree.query(targets, distance_upper_bound=np.clip(1.25 * spacing, size / 150, size / 9))[1]
    return np.append(values, np.nan)[rows]


def _categories(title: str, codes: np.ndarray, classes: tuple[str, ...], cmap: str) -> Quantity:
    limits = (-0.5, len(classes) - 0.5)
    return Quantity(title, codes.astype(float), cmap if len(classes) <= 10 else "turbo", limits, classes)


def _top(sizes: FloatArray) -> float:
    # A few outliers would otherwise leave the rest of the picture in one colour.
    return float(np.quantile(sizes, 0.99) or sizes.max() or 1)
