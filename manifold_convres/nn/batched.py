"""Many small ConvResNets of one shape, evaluated together by batched matrix products.

A stack of `N` networks is a list of tensors, one for each layer and one for the readout, each of shape
(N, inputs + 1, outputs) with the bias in its last row. The channel that carries the input is left alone by
the blocks, so that the readout has an exact linear term.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from .._util import IntArray
from ._convresnet import ConvResNet, OneSidedConv

Taps = IntArray | None


def random_stack(
    count: int,
    in_features: int,
    out_features: int,
    n_blocks: int,
    n_channels: int,
    depth: int,
    kernel_size: int | None,
    generator: torch.Generator | None = None,
) -> list[Tensor]:
    """Return `count` float32 networks for inputs of about unit size, with a readout of zero.

    Without a `kernel_size`, the first filter spans the input and later ones have length one. One row then
    holds all that the readout needs, and every weight acts on every coordinate.
    """
    rows, taps = (1, 1) if kernel_size is None else (in_features, min(kernel_size, in_features))
    weights = []
    for layer in range(n_blocks * depth):
        inputs = taps * n_channels if layer else taps if kernel_size else in_features
        weight = torch.randn(count, inputs + 1, n_channels, generator=generator, dtype=torch.float32)
        weight /= math.sqrt(inputs)
        if not layer:
            # Kinks in every direction, spread evenly over the input's range.
            weight[:, :-1] /= weight[:, :-1].square().sum(dim=1, keepdim=True).sqrt()
            weight[:, -1] = torch.linspace(-1.5, 1.5, n_channels + 2, dtype=torch.float32)[1:-1]
        elif layer >= depth and (layer + 1) % depth == 0:
            weight *= 0.3  # later blocks start as small corrections
        weights.append(weight)
    return [*weights, weights[0].new_zeros(count, rows * n_channels + in_features + 1, out_features)]


def features(weights: Sequence[Tensor], depth: int, z: Tensor, taps: Taps = None) -> Tensor:
    """Map each network's own points, (N, m, K), to its last block's result, (N, m, rows * channels)."""
    rows = (weights[-1].shape[1] - 1 - z.shape[2]) // weights[0].shape[2]
    hidden = state = z[..., None]
    for index, weight in enumerate(weights[:-1]):
        hidden = convolve(weight, hidden, rows, taps).relu()
        if (index + 1) % depth == 0:
            hidden = state = hidden if index < depth else state + hidden
    return state.flatten(2)


def forward(weights: Sequence[Tensor], depth: int, z: Tensor, taps: Taps = None) -> Tensor:
    """Map each network's own points, (N, m, K), to its outputs, (N, m, k)."""
    state = features(weights, depth, z, taps)
    learned, direct = weights[-1].split([state.shape[2], z.shape[2] + 1], dim=1)
    return affine(direct, z).baddbmm(state, learned)


def affine(weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.baddbmm(weight[:, -1:], inputs, weight[:, :-1])


def convolve(weight: Tensor, z: Tensor, rows: int, taps: Taps = None) -> Tensor:
    """Map (N, m, all rows, channels) to (N, m, rows, outputs). By default a filter reads successive rows."""
    if rows == 1:
        return affine(weight, z.flatten(2))[:, :, None]
    count = (weight.shape[1] - 1) // z.shape[3]
    offsets = list(range(count)) if taps is None else taps[:count].tolist()
    z, filters = functional.pad(z, (0, 0, 0, max(offsets))), weight[:, :-1].unflatten(1, (-1, count))
    if z.dtype != torch.float32 or z.shape[0] > 1:
        windows = torch.cat([z[:, :, offset : offset + rows] for offset in offsets], dim=3).flatten(1, 2)
        result = torch.baddbmm(weight[:, -1:], windows, filters.transpose(1, 2).flatten(1, 2))
        return result.unflatten(1, (z.shape[1], rows))
    # For one network in float32, torch's convolution is twice as fast. It takes a run of taps at a time.
    starts, parts = [tap for tap in range(count) if offsets[tap] - 1 not in offsets], []
    for start, stop in pairwise([*starts, count]):
        run = z[0, :, None, offsets[start] : offsets[stop - 1] + rows].permute(0, 3, 1, 2)
        own = filters[0, :, None, start:stop].permute(3, 0, 1, 2)
        parts.append(functional.conv2d(run, own, None if start else weight[0, -1]))
    return sum(parts[1:], parts[0])[:, :, 0].mT[None]


def forward_pairs(weights: Sequence[Tensor], depth: int, z: Tensor, which: Tensor) -> Tensor:
    """Return the outputs, (p, k), of network `which[i]` at the point `z[i]`, in the dtype of `z`, (p, K)."""
    return forward([weight.index_select(0, which).to(z.dtype) for weight in weights], depth, z[:, None])[:, 0]


def unstack(weights: Sequence[Tensor], depth: int, in_features: int) -> ConvResNet:
    """Return a copy of one network, given as its matrices (inputs + 1, outputs), as a plain `ConvResNet`."""
    *hidden, readout = (weight.detach() for weight in weights)
    n_channels, layers = hidden[0].shape[1], []
    for index, weight in enumerate(hidden):
        taps = weight[:-1].T.reshape(n_channels, n_channels if index else 1, -1)
        # Channel zero is the input's: only the first layer reads it, and no layer writes it.
        columns = (1, 0) if index else (0, n_channels)
        layers.append(
            OneSidedConv(functional.pad(taps, (0, 0, *columns, 1, 0)), functional.pad(weight[-1], (1, 0)))
        )
    learned = readout[: -1 - in_features].T.reshape(readout.shape[1], -1, n_channels)
    matrix = functional.pad(learned, (1, 0, 0, in_features - learned.shape[1]))
    matrix[:, :, 0] = readout[-1 - in_features : -1].T
    blocks = [layers[start : start + depth] for start in range(0, len(layers), depth)]
    return ConvResNet.from_layers(in_features, blocks, matrix, readout[-1].clone())
