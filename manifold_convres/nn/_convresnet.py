"""The paper's network class: padding, residual blocks of one-sided convolutions, a linear readout."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._util import check_counts


class NetworkSize(NamedTuple):
    """The bounds that place a network in the paper's class C(M, L, J, K, kappa_1, kappa_2)."""

    n_blocks: int
    """M, the number of residual blocks."""
    depth: int
    """L, the most layers in one block."""
    width: int
    """J, the most channels in one layer."""
    kernel_size: int
    """K, the longest filter."""
    max_weight: float
    """kappa_1, the largest magnitude in a filter or its bias."""
    max_readout: float
    """kappa_2, the largest magnitude in the readout."""
    n_weights: int
    """Entries of all layers, zeros included, counting a shared layer each time that it is used."""
    n_stored: int
    """Entries held in memory, where a shared layer counts once."""


class OneSidedConv(torch.nn.Module):
    """One layer, ``relu(W * Z + b)``: row ``i`` reads rows ``i`` to ``i + K - 1``, and zeros past the end.

    Parameters
    ----------
    weight : Tensor of shape (out_channels, in_channels, K)
        The filter, laid out as for ``torch.nn.Conv1d``.
    bias : Tensor of shape (out_channels,)
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(weight)
        self.bias = torch.nn.Parameter(bias)
        self.kernel_size = weight.shape[2]

    def forward(self, z: Tensor, n_rows: int) -> Tensor:
        """Map (n, rows, channels) to the first `n_rows` rows of the result; absent channels are zero."""
        # A matrix product, since float64 convolutions are slow in torch and missing in onnxruntime.
        if self.kernel_size > 1:
            z = functional.pad(z, (0, 0, 0, n_rows + self.kernel_size - 1 - z.shape[1]))
            z = z.unfold(1, self.kernel_size, 1).flatten(2)
        return functional.linear(z, self.weight.flatten(1)[:, : z.shape[2]], self.bias).relu_()

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, kernel_size={self.kernel_size}"


class ResidualBlock(torch.nn.Module):
    """``Z + layers(Z)``. A ReLU ends the last layer too, and nothing follows the addition."""

    def __init__(self, layers: Iterable[OneSidedConv]) -> None:
        super().__init__()
        layers = list(layers)
        self.layers = torch.nn.ModuleList(layers)
        self.kernel_sizes = [layer.kernel_size for layer in layers]
        self.lookahead = sum(self.kernel_sizes) - len(layers)

    def forward(self, z: Tensor, n_rows: int) -> Tensor:
        """Map (n, rows, channels) to the first `n_rows` rows of the result; absent channels are zero."""
        hidden, lookahead = z, self.lookahead
        for layer, kernel_size in zip(self.layers, self.kernel_sizes, strict=True):
            lookahead -= kernel_size - 1
            hidden = layer(hidden, min(z.shape[1], n_rows + lookahead))
        return hidden + functional.pad(z[:, :n_rows], (0, hidden.shape[2] - z.shape[2]))


class ConvResNet(torch.nn.Module):
    """A convolutional residual network of the class in Liu et al. (ICML 2022).

    The input becomes the first channel of a ``D x n_channels`` matrix, whose other channels are zero. Each
    block adds to that matrix the result of `depth` one-sided, stride-one convolutions, each with a ReLU. One
    linear map reads the output from the last matrix.

    Parameters
    ----------
    in_features : int
        The ambient dimension `D`.
    n_blocks, n_channels, depth : int
        Residual blocks, channels of every layer, and layers in a block.
    kernel_size : int, optional
        Filter length. By default 3, or more where the first row could not otherwise see every coordinate,
        and at most `D`.
    out_features : int
        Outputs `k`. The network maps (n, D) to (n,) for one output, and to (n, k) for more.

    Attributes
    ----------
    blocks : ModuleList of ResidualBlock
    readout_weight : Parameter of shape (k, rows, n_channels)
        Weights of the leading rows. Later rows have weight zero, and what only they need is not computed.
    readout_bias : Parameter of shape (k,)

    Examples
    --------
    >>> ConvResNet(3, n_blocks=2, n_channels=8)(torch.zeros(5, 3)).shape
    torch.Size([5])
    """

    def __init__(
        self,
        in_features: int,
        n_blocks: int = 4,
        n_channels: int = 32,
        depth: int = 2,
        kernel_size: int | None = None,
        out_features: int = 1,
    ) -> None:
        check_counts(in_features=in_features, n_blocks=n_blocks, n_channels=n_channels, depth=depth)
        if kernel_size is None:
            kernel_size = min(in_features, max(3, math.ceil((in_features - 1) / (n_blocks * depth)) + 1))
        check_counts(kernel_size=kernel_size, out_features=out_features)

        def random_layer(block: int, layer: int) -> OneSidedConv:
            # He's scale, counting only inputs that are not padding. Blocks add nonnegative numbers, which
            # do not cancel, so each one's last layer shrinks by their count to keep the state near one.
            fan_in = min(kernel_size, in_features) * (1 if block == layer == 0 else n_channels)
            scale = 1 / n_blocks if layer == depth - 1 else 1.0
            weight = torch.randn(n_channels, n_channels, kernel_size) * scale * math.sqrt(2 / fan_in)
            # Spread the kinks over the input's range: with no bias they would all pass through the origin.
            return OneSidedConv(weight, (torch.rand(n_channels) - 0.5) * scale)

        self._assemble(
            in_features,
            [[random_layer(block, layer) for layer in range(depth)] for block in range(n_blocks)],
            torch.randn(out_features, in_features, n_channels) * 0.3 / math.sqrt(in_features * n_channels),
            torch.zeros(out_features),
            squeeze=True,
        )

    @classmethod
    def from_layers(
        cls,
        in_features: int,
        blocks: Sequence[Sequence[OneSidedConv]],
        readout_weight: Tensor,
        readout_bias: Tensor,
        squeeze: bool = True,
    ) -> ConvResNet:
        """Return the network with given weights. A layer may stand in many places, and is stored once.

        Parameters
        ----------
        in_features : int
        blocks : sequence of sequences of OneSidedConv
            Each block starts and ends with `n_channels` channels, and may have any widths between.
        readout_weight : Tensor of shape (k, rows, n_channels)
        readout_bias : Tensor of shape (k,)
        squeeze : bool
            Whether a single output has shape (n,), rather than (n, 1).
        """
        network = cls.__new__(cls)
        network._assemble(in_features, blocks, readout_weight, readout_bias, squeeze)
        return network

    def _assemble(
        self,
        in_features: int,
        blocks: Sequence[Sequence[OneSidedConv]],
        readout_weight: Tensor,
        readout_bias: Tensor,
        squeeze: bool,
    ) -> None:
        super().__init__()
        self.in_features = int(in_features)
        self.out_features, n_rows, self.n_channels = readout_weight.shape
        self.squeeze = squeeze and self.out_features == 1
        residual_blocks = [ResidualBlock(layers) for layers in blocks]
        self.blocks = torch.nn.ModuleList(residual_blocks)
        self.readout_weight = torch.nn.Parameter(readout_weight)
        self.readout_bias = torch.nn.Parameter(readout_bias)
        # The rows of each block's result that can reach the readout.
        self._n_rows: list[int] = []
        for block in reversed(residual_blocks):
            self._n_rows.append(n_rows)
            n_rows = min(self.in_features, n_rows + block.lookahead)
        self._n_rows.reverse()
        self._n_input_rows = n_rows

    def forward(self, x: Tensor) -> Tensor:
        """Map points (n, D) to (n,) or (n, k), in the dtype of the weights."""
        if x.ndim != 2 or x.shape[1] != self.in_features:
            raise ValueError(f"Expected points of shape (n, {self.in_features}), got {tuple(x.shape)}.")
        z = x.to(self.readout_weight.dtype)[:, : self._n_input_rows, None]
        for block, n_rows in zip(self.blocks, self._n_rows, strict=True):
            z = block(z, n_rows)
        y = functional.linear(z.flatten(1), self.readout_weight.flatten(1), self.readout_bias)
        return y[:, 0] if self.squeeze else y

    def size(self) -> NetworkSize:
        """Return the number of blocks, the depth, the width and the weight bounds."""
        layers = [layer for layer in self.modules() if isinstance(layer, OneSidedConv)]
        blocks = [block for block in self.blocks if isinstance(block, ResidualBlock)]
        entries = {id(layer): layer.weight.numel() + layer.bias.numel() for layer in layers}
        readout = torch.cat([self.readout_weight.flatten(), self.readout_bias])
        return NetworkSize(
            n_blocks=len(blocks),
            depth=max(len(block.layers) for block in blocks),
            width=max(len(layer.bias) for layer in layers),
            kernel_size=max(layer.kernel_size for layer in layers),
            max_weight=max(weights.abs().max().item() for weights in self.blocks.parameters()),
            max_readout=readout.abs().max().item(),
            n_weights=len(readout) + sum(entries[id(layer)] for block in blocks for layer in block.layers),
            n_stored=len(readout) + sum(entries.values()),
        )

    def __repr__(self) -> str:
        # torch would print every layer, and a constructed network has tens of thousands.
        size = self.size()
        return (
            f"ConvResNet(in_features={self.in_features}, n_blocks={size.n_blocks}, n_channels={size.width}, "
            f"depth={size.depth}, kernel_size={size.kernel_size}, out_features={self.out_features})"
        )
