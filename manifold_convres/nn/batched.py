"""Many small ConvResNets of one shape, evaluated together by batched matrix products.

A stack of `N` networks is a list of tensors, one for each layer and one for the readout, each of shape
(N, inputs + 1, outputs) with the bias in its last row. The channel that carries the input is left alone by
the blocks, so that the readout has an exact linear term.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ._convresnet import ConvResNet, OneSidedConv

_TILE_BUDGET = 2**21  # numbers held at once, in gathered weights and activations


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


def features(weights: Sequence[Tensor], depth: int, z: Tensor) -> Tensor:
    """Map each network's own points, (N, m, K), to its last block's result, (N, m, rows * channels)."""
    _, m, in_features = z.shape
    rows = (weights[-1].shape[1] - 1 - in_features) // weights[0].shape[2]
    hidden = state = z[..., None]
    for index, weight in enumerate(weights[:-1]):
        inputs = windows(hidden, (weight.shape[1] - 1) // hidden.shape[3], rows).flatten(1, 2)
        hidden = affine(weight, inputs).relu_().unflatten(1, (m, rows))
        if (index + 1) % depth == 0:
            hidden = state = hidden if index < depth else state + hidden
    return state.flatten(2)


def forward(weights: Sequence[Tensor], depth: int, z: Tensor) -> Tensor:
    """Map each network's own points, (N, m, K), to its outputs, (N, m, k)."""
    state = features(weights, depth, z)
    learned, direct = weights[-1].split([state.shape[2], z.shape[2] + 1], dim=1)
    return affine(direct, z).baddbmm(state, learned)


def affine(weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.baddbmm(weight[:, -1:], inputs, weight[:, :-1])


def windows(z: Tensor, taps: int, rows: int) -> Tensor:
    """Return what a filter reads from (N, m, all rows, channels), as (N, m, rows, channels * taps)."""
    if taps == 1:
        return z
    if rows > 1:
        z = functional.pad(z, (0, 0, 0, taps - 1))
    return z.unfold(2, taps, 1).flatten(3)


def forward_pairs(weights: Sequence[Tensor], depth: int, z: Tensor, which: Tensor) -> Tensor:
    """Return the outputs, (p, k), of network `which[i]` at the point `z[i]`, in the dtype of `z`, (p, K).

    Each network's points are packed into tiles of one size, so the cost follows the number of pairs however
    unevenly they fall.
    """
    if not len(z):
        return z[:, :1].expand(0, weights[-1].shape[2])
    order = which.argsort(stable=True)
    used, counts = which[order].unique_consecutive(return_counts=True)
    size = min(256, -(-len(z) // len(used)))
    tiles = (counts + size - 1) // size
    shift = (tiles.cumsum(0) - tiles) * size - (counts.cumsum(0) - counts)
    place = torch.empty_like(order)
    place[order] = torch.arange(len(z), device=z.device) + shift.repeat_interleave(counts)
    owners = used.repeat_interleave(tiles)
    packed = z.new_zeros(len(owners) * size, z.shape[1]).index_copy(0, place, z).view(len(owners), size, -1)
    cost = sum(weight[0].numel() for weight in weights) + 4 * size * weights[-1].shape[1]
    step = 1 + _TILE_BUDGET * (64 if z.is_cuda else 1) // cost
    outputs = [
        forward([weight[own].to(z.dtype) for weight in weights], depth, points)
        for own, points in zip(owners.split(step), packed.split(step), strict=True)
    ]
    return torch.cat(outputs).flatten(0, 1)[place]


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
