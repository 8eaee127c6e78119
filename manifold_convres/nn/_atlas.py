"""An atlas of ConvResNets as one torch module, for training in a loop of your own."""

from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._util import check_counts
from ._convresnet import ConvResNet
from .batched import forward_pairs, random_stack, unstack

_SPREAD = 6.0  # takes a chart's support, a quarter of the cube either way, to the span of the first kinks


class ConvResNetAtlas(torch.nn.Module):
    r"""The paper's model :math:`\sum_i \rho_i(x)\, f_i(\phi_i(x))`, with a trainable ConvResNet per chart.

    A point visits only the charts that hold it, and all their networks run as one batch. The module is
    differentiable in its parameters. For derivatives in the input, use a fitted estimator's `to_torch`.

    Parameters
    ----------
    atlas : Atlas
        Fitted. It supplies the charts and the partition of unity.
    n_blocks, depth : int
        Residual blocks, and layers in a block.
    n_channels : int
        Channels of every layer, besides the one that carries the input to the readout.
    kernel_size : int, optional
        The length of every filter. By default the first filter spans the chart's coordinates, and later ones
        have length one, which is faster and fits better.
    out_features : int
        Outputs `k`. The module maps (n, D) to (n,) for one output, and to (n, k) for more.

    Attributes
    ----------
    weights : ParameterList
        One tensor, (C, inputs + 1, outputs), for each layer and for the readout, which starts at zero.

    Examples
    --------
    >>> from manifold_convres import Atlas
    >>> t = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    >>> circle = np.c_[np.cos(t), np.sin(t)]
    >>> ConvResNetAtlas(Atlas().fit(circle))(circle).shape
    torch.Size([200])
    """

    def __init__(
        self,
        atlas: Any,
        n_blocks: int = 2,
        n_channels: int = 16,
        depth: int = 2,
        kernel_size: int | None = None,
        out_features: int = 1,
    ) -> None:
        super().__init__()
        check_is_fitted(atlas)
        check_counts(n_blocks=n_blocks, n_channels=n_channels, depth=depth, out_features=out_features)
        if kernel_size is not None:
            check_counts(kernel_size=kernel_size)
        self.atlas, self.depth, self.out_features = atlas, depth, out_features
        # The charts around the whole cloud serve only far away, and would widen every first layer.
        K = self.n_coordinates = max(level.frames.shape[1] for level in atlas.levels_[:-2] or atlas.levels_)
        frames = [np.pad(level.frames, ((0, 0), (0, K), (0, 0)))[:, :K] for level in atlas.levels_]
        self._axes = np.concatenate(frames) * (_SPREAD / 2 / atlas.radii_)[:, None, None]
        self._centers = np.concatenate([level.centers for level in atlas._open])
        self.weights = torch.nn.ParameterList(
            random_stack(len(self._axes), K, out_features, n_blocks, n_channels, depth, kernel_size)
        )

    def forward(self, X: Any) -> Tensor:
        """Map points (n, D), an array or a tensor, to (n,) or (n, k), of the weights' dtype and device."""
        if isinstance(X, Tensor):
            if X.requires_grad and torch.is_grad_enabled():
                raise ValueError(
                    "ConvResNetAtlas is not differentiable in its input. Pass X.detach(), or use to_torch() "
                    "of a fitted estimator."
                )
            X = X.detach().cpu().double().numpy()
        partition, weights = self.atlas.partition_of_unity(X).tocoo(), list(self.weights)
        z = self._coordinates(self.atlas._embed(X)[partition.row], partition.col)
        rows, charts = (torch.tensor(a, dtype=torch.long, device=z.device) for a in partition.coords)
        parts = z.new_tensor(partition.data)[:, None] * forward_pairs(weights, self.depth, z, charts)
        y = z.new_zeros(partition.shape[0], self.out_features).index_add(0, rows, parts)
        return y[:, 0] if self.out_features == 1 else y

    def chart_inputs(self, X: Any, i: int) -> Tensor:
        r"""Return what the network of chart `i` reads, :math:`6\, (\phi_i(x) - 1/2)`, of shape (n, K)."""
        points = self.atlas._embed(X)
        return self._coordinates(points, np.full(len(points), i))

    def chart_network(self, i: int) -> ConvResNet:
        """Return a copy of the network of chart `i`, as a plain `ConvResNet` of `chart_inputs`."""
        return unstack([weight[i] for weight in self.weights], self.depth, self.n_coordinates)

    def _coordinates(self, points: np.ndarray, charts: np.ndarray) -> Tensor:
        z = np.einsum("pKD,pD->pK", self._axes[charts], points - self._centers[charts])
        return self.weights[0].new_tensor(z)
