"""Compile a fitted model, with its chart determination and partition of unity, to one literal ConvResNet."""

from collections.abc import Iterator

import numpy as np
import torch

from .._util import FloatArray, IntArray
from ..atlas import Charts
from ..model import Fitted, Level, Model, Networks, Polynomials
from ..nn import (
    EXACT,
    MAX_WIDTH,
    ConvResNet,
    NetworkBuilder,
    Signal,
    chebyshev_series,
    check_size,
    clip,
    concatenate,
    constant,
    layer_widths,
    polynomial_step,
    product,
    quotient,
    relu,
    square,
    squared_distance,
)
from ..nn.batched import convolve
from ._literal_link import add_link

# A layer's size is the square of its width, so many outputs are cheaper in several blocks than in one.
_OUTPUTS_PER_BLOCK = 3
_REMEDY = "to_torch() gives the same function at any size."


def assemble(fitted: Fitted, scalar: bool) -> ConvResNet:
    """Return the float64 network that maps embedded points (n, D) to the model's values.

    Each chart is a block that adds its bump ``b``, its gated bump ``g b``, and ``g b f`` to three sums. After
    the charts of a level, one block divides by the sum of bumps, adds the level's share to the result, and
    empties the sums for the next level. Groups of outputs follow each other, and the link comes last.

    Parameters
    ----------
    fitted : Fitted
    scalar : bool
        Whether the one output has shape (n,), rather than (n, 1).
    """
    groups = fitted.groups
    _check_size([group.model for group in groups])
    builder, outputs = NetworkBuilder(len(groups[0].model.origin)), []
    for group in groups:
        outputs.append(_add_model(builder, group.model))
    order = np.argsort(np.concatenate([group.outputs for group in groups]))
    return builder.compile(add_link(builder, concatenate(outputs)[order], fitted.link), squeeze=scalar)


def _add_model(builder: NetworkBuilder, model: Model) -> Signal:
    """Add the blocks of one model, and return its outputs."""
    middle, n_outputs = model.levels[-1].charts.centers[0], len(model.scale)
    x = builder.input - model.origin
    # At map coordinates near 1e6, each chart's ``A x - A c`` would otherwise cancel most of its digits.
    x = builder.store((x if model.metric is None else model.metric.T @ x) - middle) + middle
    sums, result, spent = builder.register(2 + n_outputs), builder.register(n_outputs), builder.register()
    trained = builder.register(n_outputs)
    for level in model.levels:
        bound = np.ones(n_outputs)
        for chart in _charts_in_turn(builder, x, level, trained, model.origin):
            for increment, chart_bound in _chart_blocks(x, level, chart, trained):
                builder.add_block((sums, increment))
                bound = np.maximum(bound, chart_bound)
        scale = np.r_[1, bound]
        shares = product(_normalised(sums[1:] / scale, sums[0], level.charts), 1 - spent) * scale
        builder.add_block((spent, shares[0]), (result, shares[1:]), (sums, -sums))
    if model.linear_limit is not None:
        result = builder.store(_saturate(result, model.linear_limit))
    return result * model.scale + model.offset


def _charts_in_turn(
    builder: NetworkBuilder, x: Signal, level: Level, trained: Signal, shift: FloatArray
) -> Iterator[int]:
    """Yield a level's charts. Before trained ones, add blocks that put their ensemble in `trained`.

    The coordinates `x` of a wide chart are the input less `shift`.
    """
    pieces = level.pieces
    if not isinstance(pieces, Networks):
        yield from range(len(level.charts))
        return
    yield from np.flatnonzero(level.gates == 0)
    n_members = pieces.weights[0].shape[1]
    for owner, (origin, axes, bounds) in enumerate(
        zip(pieces.origins, pieces.axes, pieces.bounds, strict=True)
    ):
        for member in range(n_members):
            weights = [weight[owner, member].astype(float) for weight in pieces.weights]
            if pieces.is_wide and len(weights[0]) - 1 < len(x):
                value = _convolved(builder, weights, pieces, (origin + shift).mean(), axes.item())
            else:
                value = _trained(
                    (x - origin) * axes.item() if pieces.is_wide else axes @ (x - origin),
                    weights,
                    pieces.depth,
                )
            value = clip(value, *bounds) / n_members
            builder.add_block((trained, value if member else value - trained))
        yield from np.flatnonzero(level.gates)[pieces.owners == owner]


def _trained(z: Signal, weights: list[FloatArray], depth: int) -> Signal:
    """The layers of `batched.forward`, with all rows of a layer side by side."""
    rows, channels = (len(weights[-1]) - 1 - len(z)) // weights[0].shape[1], 1
    hidden = state = z
    for index, weight in enumerate(weights[:-1]):
        units = torch.eye(len(hidden), dtype=torch.float64).view(1, len(hidden), -1, channels)
        matrix = convolve(torch.tensor(np.r_[weight[:-1], 0 * weight[-1:]])[None], units, rows)[0].numpy()
        hidden = relu(matrix.reshape(len(hidden), -1).T @ hidden + np.tile(weight[-1], rows))
        channels = weight.shape[1]
        if (index + 1) % depth == 0:
            hidden = state = hidden if index < depth else state + hidden
    return weights[-1][:-1].T @ concatenate([state, z]) + weights[-1][-1]


def _convolved(
    builder: NetworkBuilder, weights: list[FloatArray], networks: Networks, middle: float, factor: float
) -> Signal:
    """Add the blocks of a wide chart's network, as real convolutions of ``(input - middle) * factor``."""
    (*hidden, readout), taps, depth = weights, networks.taps, networks.depth
    D, channels, layers = networks.n_inputs, weights[0].shape[1], []
    for weight in hidden:
        filters = np.zeros((channels, (len(weight) - 1) // len(taps), taps.max() + 1))
        filters[..., taps] = weight[:-1].T.reshape(channels, -1, len(taps))
        layers.append((filters, weight[-1]))
    # Past its end a filter must read zeros of the scaled input, so a first layer splits that by sign.
    signs = np.array([1.0, -1.0])
    split, first = (factor * signs[:, None, None], -middle * factor * signs), layers[0]
    blocks = [layers[start : start + depth] for start in range(0, len(layers), depth)]
    blocks[0][:1] = split, (first[0] * signs[:, None], first[1])
    learned = readout[: -1 - D].T.reshape(-1, D, channels).mT
    return (
        builder.convolve(blocks, learned)
        + factor * readout[-1 - D : -1].T @ (builder.input - middle)
        + readout[-1]
    )


def _chart_blocks(
    x: Signal, level: Level, chart: int, trained: Signal
) -> Iterator[tuple[Signal, FloatArray]]:
    """Yield what each block of a chart adds to the sums, (2 + k,), and a bound (k,) on its piece."""
    n_outputs = len(trained)
    bump, gate, place = _bump(x, level.charts, chart), level.gates[chart], np.eye(2 + n_outputs)
    increment = bump * (place[0] + gate * place[1])
    if not gate:
        yield increment, np.zeros(n_outputs)
        return
    for outputs in np.array_split(np.arange(n_outputs), -(-n_outputs // _OUTPUTS_PER_BLOCK)):
        values, bound = _piece(x, level, chart, outputs, trained)
        increment += place[:, 2 + outputs] * gate * bound @ product(values / bound, bump)
        yield increment, place[2:, 2 + outputs] @ bound
        increment = constant(0)


def _bump(x: Signal, charts: Charts, chart: int) -> Signal:
    if np.isinf(charts.radii[chart]):
        return constant(1)
    center = charts.centers[chart]
    if charts.narrowing[chart]:
        # Stretching every direction but the first axis makes the narrowed ball round again.
        along = np.outer(charts.frames[chart, 0], charts.frames[chart, 0])
        stretch = along + np.sqrt(1 + charts.narrowing[chart]) * (np.eye(len(x)) - along)
        x, center = stretch @ (x - center), np.zeros(len(x))
    return polynomial_step(squared_distance(x, center, charts.radii[chart] / 2))


def _piece(
    x: Signal, level: Level, chart: int, outputs: IntArray, trained: Signal
) -> tuple[Signal, FloatArray]:
    """Return some outputs of a chart's function, and a positive bound on each that holds for every `x`."""
    pieces, slot = level.pieces, level.slots[chart]
    if isinstance(pieces, Networks):
        return trained[outputs], np.abs(pieces.bounds[pieces.owners[slot]][:, outputs]).max(axis=0, initial=1)
    assert isinstance(pieces, Polynomials)
    coef = pieces.coefficients[slot, outputs].T
    bound = np.maximum(np.abs(coef).sum(axis=0), 1)
    exponents = np.zeros((len(coef), pieces.scales.shape[1]), dtype=int)
    for term, (parent, axis, degree) in enumerate(pieces.terms[pieces.shapes[slot]]):
        exponents[term] = exponents[parent]
        exponents[term, axis] += degree
    used = exponents.any(axis=0)
    if not used.any():
        return constant(coef.sum(axis=0)), bound
    along = level.charts.frames[chart, used] @ (x - level.charts.centers[chart])
    z = _saturate((along - pieces.middles[slot, used]) * pieces.scales[slot, used], pieces.linear_limit)
    return chebyshev_series(z, exponents[:, used], coef), bound


def _saturate(t: Signal, linear_limit: float) -> Signal:
    """The layers of `model.saturate`."""
    width = 1.5 * (1 - linear_limit)
    t = clip(t, -linear_limit - width, linear_limit + width)
    past = (relu(t - linear_limit) - relu(-t - linear_limit)) / width
    return t - width / 3 * product(square(past), past)


def _normalised(sums: Signal, total: Signal, charts: Charts) -> Signal:
    """Return `sums`, each no larger than the `total` of bumps, times that total's `atlas.normaliser`."""
    padded = total + charts.full_cover / 3 * polynomial_step(relu(total) / charts.full_cover)
    return quotient(sums, padded, charts.full_cover / 3, len(charts))


def _check_size(models: list[Model]) -> None:
    """Refuse a large network, judging by the layout of one open and one shut chart in each level."""
    n_features, levels = len(models[0].origin), [(level, len(m.scale)) for m in models for level in m.levels]
    if (width := max(3 * n_features, 6 * sum(len(model.scale) for model in models))) > MAX_WIDTH:
        # Even one block is too wide to lay out. Its widest square is then nearly all of it.
        n_layers = EXACT * sum(len(level.charts) for level, _ in levels)
        check_size(n_layers * width**2, n_layers, width, _REMEDY)
    x, n_weights, n_layers = NetworkBuilder(1).register(n_features), 0, 0
    for level, n_outputs in levels:
        trained = NetworkBuilder(1).register(n_outputs)
        if isinstance(level.pieces, Networks):
            n_weights += sum(weight.size for weight in level.pieces.weights)
        for alike in (np.flatnonzero(level.gates), np.flatnonzero(level.gates == 0)):
            if len(alike):
                widths = np.array(layer_widths(next(_chart_blocks(x, level, alike[0], trained))[0]))
                n_blocks = len(alike) * (-(-n_outputs // _OUTPUTS_PER_BLOCK) if level.gates[alike[0]] else 1)
                n_weights += n_blocks * int(widths[1:] @ widths[:-1])
                n_layers, width = n_layers + n_blocks * len(widths), max(width, widths.max())
    check_size(n_weights, n_layers, width, _REMEDY)
