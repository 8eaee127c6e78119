"""A model's Lipschitz constant, its adversarial risk, and the bound between them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from torch import Tensor

from .._util import FloatArray, check_counts, unit
from ._domains import climb
from ._functions import as_points, as_torch, call, value_and_gradient


class Robustness(NamedTuple):
    """The two sides of ``R(radius) <= R(0) + L_loss * Lip(model) * radius``."""

    risk: float
    """R(0), the mean loss at the points as given."""
    adversarial_risk: float
    """The mean of the worst losses that were found: at most R(radius)."""
    lipschitz: float
    """An estimate, from below, of the model's Lipschitz constant within `radius` of the points."""
    bound: float
    """The right-hand side. It rests on that estimate, so it is no certificate."""


def estimate_lipschitz(
    model: Any, X: ArrayLike, radius: float = 0.0, *, n_steps: int = 20, random_state: int = 0
) -> float:
    """Return the steepest slope found within `radius` of the points: a lower bound on the Lipschitz constant.

    The slope is taken in the ambient space, since a perturbation need not stay on the manifold. A ReLU
    network's gradient is constant between kinks, so the search in each ball is random, with shrinking steps.

    Parameters
    ----------
    model : approximation, fitted regressor, or torch function
        It has one output.
    X : array of shape (n, D)
    radius : float
    n_steps : int
    random_state : int

    Examples
    --------
    >>> round(estimate_lipschitz(lambda x: x[:, 0] ** 2, [[0.0], [1.0]], radius=0.5), 2)
    3.0
    """
    function, points = as_torch(model), as_points(X)
    _check_search(radius, n_steps)
    _, slopes = climb(
        lambda trial: np.linalg.norm(value_and_gradient(function, trial)[1], axis=1),
        points,
        radius * np.geomspace(2, 0.1, n_steps if radius else 0),
        lambda trial: _into_balls(trial, points, radius),
        np.random.default_rng(random_state),
    )
    return float(slopes.max())


def adversarial_risk(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    radius: float,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    n_steps: int = 20,
) -> float:
    """Return the mean, over the points, of the worst loss found within the Euclidean distance `radius`.

    Projected gradient steps push the prediction up and, in a second run, down. For a loss that grows with
    the distance from the target, the worst case is at one of these two ends.

    Parameters
    ----------
    model : approximation, fitted regressor, or torch function
        It has one output.
    X : array of shape (n, D)
    y : array of shape (n,)
    radius : float
    loss : callable, optional
        Maps tensors of predictions and targets to the losses (n,). The absolute error by default.
    n_steps : int

    Examples
    --------
    >>> round(adversarial_risk(lambda x: 3 * x[:, 0] + 4 * x[:, 1], [[0.0, 0.0]], [0.0], radius=0.1), 6)
    0.5
    """
    function, points = as_torch(model), as_points(X)
    _check_search(radius, n_steps)
    targets = torch.tensor(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")).flatten()
    if len(targets) != len(points):
        raise ValueError(f"y must hold one number for each of the {len(points)} points, got {len(targets)}.")

    def losses(predictions: FloatArray) -> FloatArray:
        found = torch.tensor(predictions)
        result = (found - targets).abs() if loss is None else loss(found, targets)
        if result.shape != targets.shape:
            raise ValueError(f"loss must return one number for each point, got shape {tuple(result.shape)}.")
        return result.numpy()

    with torch.no_grad():
        worst = losses(call(function, torch.tensor(points)).numpy())
    rng = np.random.default_rng(0)
    for sign in (1, -1) if radius else ():
        # A start off the point escapes a gradient that happens to vanish there.
        trial = points + 0.1 * radius * unit(rng.normal(size=points.shape))
        for step in np.geomspace(1, 0.2, n_steps + 1) * radius:
            predictions, gradient = value_and_gradient(function, trial)
            worst = np.maximum(worst, losses(predictions))
            trial = _into_balls(trial + sign * step * unit(gradient), points, radius)
    return float(worst.mean())


def robustness(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    radius: float,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    loss_lipschitz: float | None = None,
    n_steps: int = 20,
) -> Robustness:
    """Return the risk, the adversarial risk, the Lipschitz estimate, and the bound that links them.

    The arguments are those of `adversarial_risk`. A `loss` of your own needs `loss_lipschitz`, its Lipschitz
    constant in the prediction.
    """
    if loss is not None and loss_lipschitz is None:
        raise ValueError("The bound needs loss_lipschitz, the Lipschitz constant of your loss.")
    function = as_torch(model)
    risk, attacked = (adversarial_risk(function, X, y, r, loss=loss, n_steps=n_steps) for r in (0, radius))
    lipschitz = estimate_lipschitz(function, X, radius, n_steps=n_steps)
    slope = lipschitz * (1 if loss_lipschitz is None else loss_lipschitz)
    return Robustness(risk, attacked, lipschitz, risk + slope * radius)


def _check_search(radius: float, n_steps: int) -> None:
    check_counts(n_steps=n_steps)
    if not 0 <= radius < math.inf:
        raise ValueError(f"radius must be finite and not negative, got {radius!r}.")


def _into_balls(X: FloatArray, centers: FloatArray, radius: float) -> FloatArray:
    offset = X - centers
    return centers + offset * radius / np.maximum(np.linalg.norm(offset, axis=1, keepdims=True), radius)
