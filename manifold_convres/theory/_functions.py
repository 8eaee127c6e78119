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
    """Return the values (n,) of a torch function at the float64 points `x`, after checking them."""
    if isinstance(function, torch.nn.Module):
        x = x.to(next(function.parameters(), x).dtype)
    return _checked(torch.as_tensor(function(x)), x)


def _checked(y: Tensor, x: Tensor) -> Tensor:
    if y.shape not in ((len(x),), (len(x), 1)):
        raise ValueError(f"A function must map {tuple(x.shape)} to ({len(x)},), but gave {tuple(y.shape)}.")
    y = y.reshape(-1).double()
    if not y.isfinite().all():
        raise ValueError(f"The function is NaN or infinite at {x[~y.isfinite()][0].tolist()}.")
    return y


def values(model: Any, X: FloatArray) -> FloatArray:
    """Return the values (n,) of a model or a torch function."""
    x = torch.tensor(X)
    if hasattr(model, "predict"):
        return _checked(torch.tensor(model.predict(X)), x).numpy()
    with torch.no_grad():
        return call(as_torch(model), x).detach().numpy()


@torch.enable_grad()
def value_and_gradient(function: Any, X: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the values (n,) of a torch function, and its gradient (n, D) in the ambient space."""
    x = torch.tensor(X, requires_grad=True)
    y = call(function, x)
    if not y.requires_grad:
        raise ValueError("The gradient is needed, so the function must compute its result from x with torch.")
    return y.detach().numpy(), torch.autograd.grad(y.sum(), x, materialize_grads=True)[0].numpy()
