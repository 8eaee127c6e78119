"""A fitted function inside torch's autograd."""

from typing import Any

import numpy as np
import torch

from ..model import Fitted


class FittedModule(torch.nn.Module):
    """Maps points, (n, D), to a fitted estimator's outputs, in the input's dtype and on its device.

    It runs the estimator's own kernels, which visit only the charts that hold each point. Its gradient is
    the exact derivative of that function in every column of the input, off the manifold as well. It has no
    parameters and no second derivative.
    """

    def __init__(self, fitted: Fitted, n_features: int, scalar: bool, n_jobs: int | None) -> None:
        super().__init__()
        self.fitted, self.n_features, self.scalar, self.n_jobs = fitted, n_features, scalar, n_jobs

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        if X.ndim < 2 or X.shape[1:].numel() != self.n_features:
            raise ValueError(f"X must have shape (n, {self.n_features}), not {tuple(X.shape)}.")
        if not X.isfinite().all():
            raise ValueError(f"X contains NaN or inf, first in row {int((~X.isfinite()).nonzero()[0, 0])}.")
        values = _Evaluate.apply(X.flatten(1) if X.is_floating_point() else X.flatten(1).double(), self)
        return values[:, 0] if self.scalar else values


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: torch.Tensor, module: FittedModule) -> torch.Tensor:
        ctx.module, ctx.points = module, np.array(X.detach().cpu().double().numpy(), order="C")
        ctx.save_for_backward(X)
        points = module.fitted.geometry.embed(ctx.points)
        return torch.from_numpy(module.fitted.jets(points, n_jobs=module.n_jobs)[0]).to(X)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        slopes = torch.from_numpy(ctx.module.fitted.raw_gradient(ctx.points, ctx.module.n_jobs)).to(upstream)
        return (upstream[..., None] * _Slopes.apply(*ctx.saved_tensors, slopes)).sum(dim=1), None


class _Slopes(torch.autograd.Function):
    """Ties the slopes to the input. Autograd would otherwise take them for constants, of derivative zero."""

    @staticmethod
    def forward(ctx: Any, X: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
        return slopes.clone()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> None:
        raise NotImplementedError(
            "The module of to_torch() has no second derivative in its input. Use predict_laplacian, or "
            "differences of its gradient."
        )
