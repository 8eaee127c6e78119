"""A model's Lipschitz constant, its adversarial risk, and the bound between them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from torch import Tensor
from torch.nn.functional import one_hot

from .._util import BoolArray, FloatArray, check_counts, unit
from ._domains import climb
from ._functions import as_points, as_torch, call, gradient

_RIVALS = 3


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


class ClassRobustness(NamedTuple):
    """The fields of `Robustness`, and the shares of the points that keep their class."""

    risk: float
    adversarial_risk: float
    lipschitz: float
    bound: float
    accuracy: float
    adversarial_accuracy: float
    """Under the attacks that were tried, so an upper bound."""


def estimate_lipschitz(
    model: Any, X: ArrayLike, radius: float = 0.0, *, n_steps: int = 20, random_state: int = 0
) -> float:
    """Return the steepest slope found within `radius` of the points: a lower bound on the Lipschitz constant.

    The slope is taken in the ambient space, since a perturbation need not stay on the manifold. A ReLU
    network's gradient is constant between kinks, so the search in each ball is random, with shrinking steps.

    Parameters
    ----------
    model : approximation, fitted estimator, or torch function
        For several outputs, the slope is the spectral norm of the Jacobian.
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

    @torch.enable_grad()
    def steepness(trial: FloatArray) -> FloatArray:
        x = torch.tensor(trial, requires_grad=True)
        jacobians = np.stack([gradient(output, x) for output in call(function, x).T], axis=1)
        return np.linalg.norm(jacobians, 2, axis=(1, 2))

    _, slopes = climb(
        steepness,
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
    the distance from the target, the worst case is at one of these two ends. For classes they lower the
    margin, which is the score of the true class less the highest other: against each of three rivals in turn.

    Parameters
    ----------
    model : approximation, fitted estimator, or torch function
        It has one output, or a score for each class.
    X : array of shape (n, D)
    y : array of shape (n,)
        Values, a classifier's labels, or the column of each point's true score.
    radius : float
    loss : callable, optional
        Maps tensors of predictions and targets, or of scores and columns, to the losses (n,). By default the
        absolute error, or the hinge loss ``max(0, 1 - margin)``.
    n_steps : int

    Examples
    --------
    >>> round(adversarial_risk(lambda x: 3 * x[:, 0] + 4 * x[:, 1], [[0.0, 0.0]], [0.0], radius=0.1), 6)
    0.5
    """
    return float(_Attack(model, X, y, loss).run(radius, n_steps)[0].mean())


def robustness(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    radius: float,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    loss_lipschitz: float | None = None,
    n_steps: int = 20,
) -> Robustness | ClassRobustness:
    """Return the risk, the adversarial risk, the Lipschitz estimate, and the bound that links them.

    The arguments are those of `adversarial_risk`. A `loss` of your own needs `loss_lipschitz`, its Lipschitz
    constant in the prediction.
    """
    if loss is not None and loss_lipschitz is None:
        raise ValueError("The bound needs loss_lipschitz, the Lipschitz constant of your loss.")
    attack = _Attack(model, X, y, loss)
    (losses, right), (worst, still_right) = (attack.run(r, n_steps) for r in (0, radius))
    risk, lipschitz = float(losses.mean()), estimate_lipschitz(attack.function, X, radius, n_steps=n_steps)
    own = math.sqrt(2) if attack.has_classes else 1  # a margin is the difference of two scores
    bound = risk + (own if loss_lipschitz is None else loss_lipschitz) * lipschitz * radius
    sides = risk, float(worst.mean()), lipschitz, bound
    if attack.has_classes:
        return ClassRobustness(*sides, float(right.mean()), float(still_right.mean()))
    return Robustness(*sides)


class _Attack:
    """Projected gradient steps on each point's prediction, or on its margin."""

    def __init__(self, model: Any, X: ArrayLike, y: ArrayLike, loss: Any) -> None:
        self.function, self.points, self.loss = as_torch(model), as_points(X), loss
        classes, labels = getattr(model, "classes_", None), np.ravel(y)
        if classes is not None and len(classes) == 2:  # one score serves both
            second = self.function
            self.function = lambda x: second(x)[:, None] * x.new_tensor([-1, 1])
        with torch.no_grad():
            self.clean = call(self.function, torch.tensor(self.points))
        (n, k), self.has_classes = self.clean.shape, self.clean.shape[1] > 1
        if len(labels) != n:
            raise ValueError(f"y must hold one number for each of the {n} points, got {len(labels)}.")
        if not self.has_classes:
            self.targets = torch.tensor(
                check_array(labels, dtype=np.float64, ensure_2d=False, input_name="y")
            )
            return
        classes = np.arange(k) if classes is None else classes
        if not (known := np.isin(labels, classes)).all():
            raise ValueError(
                f"y has {labels[~known][:1].item()!r}, which is none of the model's {k} classes."
            )
        self.targets = torch.tensor(classes.searchsorted(labels))

    @torch.enable_grad()
    def run(self, radius: float, n_steps: int) -> tuple[FloatArray, BoolArray]:
        """Return the worst loss found at each point, and whether its class always stayed right."""
        _check_search(radius, n_steps)
        (worst, right), rng = self._judge(self.clean), np.random.default_rng(0)
        for aim in self._aims() if radius else ():
            # A start off the point escapes a gradient that happens to vanish there.
            trial = self.points + 0.1 * radius * unit(rng.normal(size=self.points.shape))
            for step in np.geomspace(1, 0.2, n_steps + 1) * radius:
                outputs = call(self.function, x := torch.tensor(trial, requires_grad=True))
                losses, correct = self._judge(outputs.detach())
                worst, right = np.maximum(worst, losses), right & correct
                uphill = unit(gradient((outputs * aim).sum(dim=1), x))
                trial = _into_balls(trial + step * uphill, self.points, radius)
        return worst, right

    def _aims(self) -> list[Any]:
        """Return the combinations of outputs to raise: the one and its negative, or rivals less the truth."""
        if not self.has_classes:
            return [1, -1]
        k = self.clean.shape[1]
        rivals = self._others(self.clean).topk(min(_RIVALS, k - 1)).indices
        return [one_hot(rival, k) - one_hot(self.targets, k) for rival in rivals.T]

    def _others(self, scores: Tensor) -> Tensor:
        return scores.scatter(1, self.targets[:, None], -math.inf)

    def _judge(self, outputs: Tensor) -> tuple[FloatArray, BoolArray]:
        if self.has_classes:
            margins = outputs.gather(1, self.targets[:, None])[:, 0] - self._others(outputs).amax(dim=1)
            losses = (1 - margins).relu()
        else:
            outputs = outputs[:, 0]
            losses = (outputs - self.targets).abs()
        right = (losses < 1).numpy()
        losses = losses if self.loss is None else self.loss(outputs, self.targets)
        if losses.shape != self.targets.shape:
            raise ValueError(f"loss must return one number for each point, got shape {tuple(losses.shape)}.")
        return losses.numpy(), right


def _check_search(radius: float, n_steps: int) -> None:
    check_counts(n_steps=n_steps)
    if not 0 <= radius < math.inf:
        raise ValueError(f"radius must be finite and not negative, got {radius!r}.")


def _into_balls(X: FloatArray, centers: FloatArray, radius: float) -> FloatArray:
    offset = X - centers
    return centers + offset * radius / np.maximum(np.linalg.norm(offset, axis=1, keepdims=True), radius)
