"""One term of the paper's sum, a local polynomial times its bump: as layers, and in closed form.

The closed form is the same piecewise linear function as the layers. It costs O(1) a product, and autograd
through it stays right at kinks, where autograd through literal ReLUs does not.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import nn
from .._util import FloatArray, IntArray


def square(t: Tensor, levels: int) -> Tensor:
    """Return what `nn.square` computes: the interpolant of ``t^2`` at the multiples of ``2^-levels``."""
    t, n_pieces = t.abs(), 2.0**levels
    piece = (t.detach() * n_pieces).floor().clamp(max=n_pieces - 1)
    return (piece / n_pieces) ** 2 + (2 * piece + 1) / n_pieces * (t - piece / n_pieces)


def unit_clip(t: Tensor) -> Tensor:
    """Return `t` limited to ``[0, 1]``, with slope zero at both kinks.

    A term of weight zero is then flat as well, so leaving it out does not change the gradient.
    """
    return torch.where((t > 0) & (t < 1), t, t.detach().clamp(0, 1))


def _term[Value: (Tensor, nn.Signal)](
    y: Sequence[Value],
    factors: Sequence[Value],
    coef: Any,
    exponents: IntArray,
    times: Callable[[Value, Value], Value],
) -> Value:
    """Return ``sum_t coef[t] y^exponents[t]`` times the `factors`, with `times` for every product."""
    known: dict[tuple[int, ...], Value] = {}

    def monomial(axes: tuple[int, ...]) -> Value:
        if axes not in known:
            half = len(axes) // 2
            known[axes] = times(monomial(axes[:half]), monomial(axes[half:])) if half else y[axes[0]]
        return known[axes]

    polynomial = y[0] * 0 + coef[0]
    for weight, powers in zip(coef[1:], exponents[1:], strict=True):
        axes = tuple(axis for axis, power in enumerate(powers) for _ in range(power))
        polynomial = polynomial + monomial(axes) * weight
    return times(polynomial, functools.reduce(times, factors))


def active_cells(z: Tensor, resolution: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the bumps that are not zero at `z` (n, d): their row of `z`, node, and `d` trapezoid factors."""
    rows = torch.arange(len(z))
    nodes = torch.zeros((len(z), 0), dtype=torch.long)
    factors: list[Tensor] = []
    for axis in range(z.shape[1]):
        position = (resolution * z[rows, axis]).clamp(-2, resolution + 2)
        below = position.detach().floor()
        # The two trapezoids come from one ramp, so that their slopes cancel even at its kinks.
        upper = unit_clip(3 * (position - below) - 1)
        node, factor = torch.stack([below, below + 1]).long(), torch.stack([1 - upper, upper])
        side, kept = torch.where((factor > 0) & (node >= 0) & (node <= resolution))
        rows, nodes = rows[kept], torch.column_stack([nodes[kept], node[side, kept]])
        factors = [*(earlier[kept] for earlier in factors), factor[side, kept]]
    return rows, nodes, factors


def closed_form(
    y: Tensor, factors: list[Tensor], coef: FloatArray, exponents: IntArray, levels: int
) -> Tensor:
    """Return the terms (m,) at coordinates `y` (m, d), for coefficients (m, M) of absolute sum below 1."""

    def times(a: Tensor, b: Tensor) -> Tensor:
        return square((a + b) / 2, levels) - square((a - b) / 2, levels)

    return _term(y.unbind(1), factors, torch.from_numpy(coef.T), exponents, times)


def layers(
    y: list[nn.Signal], chart_weight: list[nn.Signal], coef: FloatArray, exponents: IntArray, levels: int
) -> nn.Signal:
    """Return the terms of `G` cells side by side, from `d` local coordinates and at most one chart weight."""
    # Other ways to write the trapezoid are not exactly zero outside its support.
    factors = [nn.relu(1 - nn.relu(3 * t - 1) - nn.relu(-3 * t - 1)) for t in y] + chart_weight
    times = functools.partial(nn.product, levels=levels)
    term = _term([nn.clip(t) for t in y], factors, coef.T, exponents, times)
    smallest = functools.reduce(lambda u, v: nn.relu(u - nn.relu(u - v)), factors)
    # Each product at most doubles the bound |a (x) b| <= 2 |b|, so this gate only removes rounding.
    return nn.gated(term, 2.0 ** (len(factors) - 1) * smallest)
