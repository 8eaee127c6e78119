"""Values and gradients of whatever a user passes as a function or a model."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from torch import Tensor

from .._util import FloatArray


def as_points(X: ArrayLike, n_features: int | None = None) -> FloatArray:
    """Return finite float64 points (n, D). Matrices, as geomstats gives them, are flattened."""
    points = check_array(X, dtype=np.float64, allow_nd=True, input_name="X")
    points = points.reshape(len(points), -1)
    if n_features not in (None, points.shape[1]):
        raise ValueError(f"X has {points.shape[1]} coordinates for each point; the domain has {n_features}.")
    return points


def as_torch(model: Any) -> Any:
    """Return the differentiable form of an approximation, a fitted estimator, or a torch function."""
    if hasattr(model, "to_torch"):
        return model.to_torch()
    if not callable(model):
        raise ValueError(f"Expected a function of a torch tensor or a model with to_torch(), got {model!r}.")
    return model


def call(function: Any, x: Tensor) -> Tensor:
    """Return the outputs (n, k) of a torch function at the float64 points `x`, after checking them."""
    if isinstance(function, torch.nn.Module):
        x = x.to(next(function.parameters(), x).dtype)
    y = torch.as_tensor(function(x))
    if y.shape[:1] != (len(x),) or y.ndim > 2:
        raise ValueError(f"A function must map {tuple(x.shape)} to ({len(x)},), but gave {tuple(y.shape)}.")
    if (bad := ~(y := y.reshape(len(x), -1).double()).isfinite().all(dim=1)).any():
        raise ValueError(f"The function is NaN or infinite at {x[bad][0].tolist()}.")
    return y


def _single(function: Any, x: Tensor) -> Tensor:
    if (y := call(function, x)).shape[1] > 1:
        raise ValueError(f"A function must map {tuple(x.shape)} to ({len(x)},), but gave {tuple(y.shape)}.")
    return y[:, 0]


def gradient(y: Tensor, x: Tensor) -> FloatArray:
    """Return the gradient (n, D) of the values `y` (n,) in their points."""
    if not y.requires_grad:
        raise ValueError("The gradient is needed, so the function must compute its result from x with torch.")
    return torch.autograd.grad(y.sum(), x, retain_graph=True, materialize_grads=True)[0].numpy()


def values(model: Any, X: FloatArray) -> FloatArray:
    """Return the values (n,) of a model or a torch function."""
    function = (lambda _: model.predict(X)) if hasattr(model, "predict") else as_torch(model)
    with torch.no_grad():
        return _single(function, torch.tensor(X)).detach().numpy()


@torch.enable_grad()
def value_and_gradient(function: Any, X: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the values (n,) of a torch function, and its gradient (n, D) in the ambient space."""
    x = torch.tensor(X, requires_grad=True)
    y = _single(function, x)
    return y.detach().numpy(), gradient(y, x)
