"""An atlas of ConvResNets as one torch module, for training in a loop of your own."""

from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._util import check_counts
from ._blend import Constants, GatedCharts, blend
from ._convresnet import ConvResNet
from ._embedding import Embedding, is_eager
from .batched import forward_pairs, random_stack, unstack

_SPREAD = 6.0  # takes a chart's support, a quarter of the cube either way, to the span of the first kinks


class ConvResNetAtlas(Constants):
    r"""The paper's model :math:`\sum_i \rho_i(x)\, f_i(\phi_i(x))`, with a trainable ConvResNet per chart.

    A point visits only the charts that hold it, and all their networks run as one batch. The module is
    differentiable in its parameters and its input.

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
        check_is_fitted(atlas)
        check_counts(n_blocks=n_blocks, n_channels=n_channels, depth=depth, out_features=out_features)
        if kernel_size is not None:
            check_counts(kernel_size=kernel_size)
        # The charts around the whole cloud serve only far away, and would widen every first layer.
        K = max(level.frames.shape[1] for level in atlas.levels_[:-2] or atlas.levels_)
        frames = [np.pad(level.frames, ((0, 0), (0, K), (0, 0)))[:, :K] for level in atlas.levels_]
        super().__init__(
            axes=np.concatenate(frames) * (_SPREAD / 2 / atlas.radii_)[:, None, None],
            centers=np.concatenate([level.centers for level in atlas._open]),
            origin=atlas._origin,
            metric=np.empty(0) if atlas.metric_ is None else atlas.metric_,
        )
        self.atlas, self.depth, self.out_features, self.n_coordinates = atlas, depth, out_features, K
        self.embedding = Embedding(atlas._manifold.geometry, atlas.n_features_in_)
        self.levels = torch.nn.ModuleList(map(GatedCharts, atlas._levels, atlas._gates, strict=True))
        self.firsts = np.cumsum([0, *map(len, atlas.levels_[:-1])]).tolist()
        self.weights = torch.nn.ParameterList(
            random_stack(len(atlas.radii_), K, out_features, n_blocks, n_channels, depth, kernel_size)
        )

    def forward(self, X: Any) -> Tensor:
        """Map points (n, D), an array or a tensor, to (n,) or (n, k), of the weights' dtype and device."""
        pieces = [partial(self._networks, first) for first in self.firsts]
        y = blend(self.levels, pieces, self._points(X), self.out_features).to(self.weights[0].dtype)
        return y[:, 0] if self.out_features == 1 else y

    def chart_inputs(self, X: Any, i: int) -> Tensor:
        r"""Return what the network of chart `i` reads, :math:`6\, (\phi_i(x) - 1/2)`, of shape (n, K)."""
        points = self._points(X)
        return self._coordinates(points, torch.full((len(points),), i, device=points.device))

    def chart_network(self, i: int) -> ConvResNet:
        """Return a copy of the network of chart `i`, as a plain `ConvResNet` of `chart_inputs`."""
        return unstack([weight[i] for weight in self.weights], self.depth, self.n_coordinates)

    def _points(self, X: Any) -> Tensor:
        if not isinstance(X, Tensor) or is_eager(X):
            self.atlas._embed(X.detach().cpu().double().numpy() if isinstance(X, Tensor) else X)  # its checks
        X = X if isinstance(X, Tensor) else torch.tensor(np.asarray(X, float))
        points = self.embedding(X.flatten(1).to(self.origin)) - self.origin
        return points @ self.metric if self.metric.ndim == 2 else points

    def _networks(self, first: int, points: Tensor, _: Tensor, slots: Tensor) -> Tensor:
        charts = first + slots
        return forward_pairs(list(self.weights), self.depth, self._coordinates(points, charts), charts)

    def _coordinates(self, points: Tensor, charts: Tensor) -> Tensor:
        return (self.axes[charts] * (points - self.centers[charts])[:, None]).sum(2).to(self.weights[0].dtype)
