"""Arithmetic from ReLU layers: the square, the product, and what follows from them.

`levels` is the number `m` of sawtooth functions in a square. Each divides the error by four, until float64
runs out at `EXACT`. All operations act entry by entry.
"""

import math

import numpy as np

from .._util import check_counts
from ._builder import NetworkBuilder
from ._convresnet import ConvResNet
from ._signal import Signal, concatenate, constant, relu

EXACT = 26
"""The levels at which the error of a square, 4^-27, is below the rounding error of float64."""


def clip(t: Signal, low: float = -1.0, high: float = 1.0) -> Signal:
    """Return `t` limited to ``[low, high]``, in two layers."""
    return high - relu(high - low - relu(t - low))


def square(t: Signal, levels: int = EXACT) -> Signal:
    r"""Return :math:`|t| - \sum_{k \le m} g_k(|t|) / 4^k`, where :math:`g_k` is the k-fold tent map.

    On ``[-1, 1]`` this interpolates :math:`t^2` at the multiples of :math:`2^{-m}`: it is too large by at
    most :math:`4^{-m-1}`, and its slope is off by at most :math:`2^{-m}`. It takes ``m + 2`` layers of three
    channels an entry.
    """
    check_counts(levels=levels)
    each = np.eye(len(t))
    # The channels are g, relu(g - 1/2), and the sum so far times 4^k. That factor makes every level the same
    # layer, which is then stored once; being a power of two, it adds no rounding.
    level = np.array([[2.0, -4.0, 0.0], [2.0, -4.0, 0.0], [-2.0, 4.0, 4.0]])
    shift = np.repeat([0.0, -0.5, 0.0], len(t))
    layers = [
        (np.kron(np.ones((3, 2)), each), shift),
        *[(np.kron(level, each), shift)] * (levels - 1),
        (np.kron(level[2] / 4.0**levels, each), np.zeros(len(t))),
    ]
    return relu(concatenate([t, -t]), then=layers)


def product(a: Signal, b: Signal, levels: int = EXACT) -> Signal:
    """Return ``square((a + b) / 2) - square((a - b) / 2)``, for `a` and `b` in ``[-1, 1]``.

    The value is within ``4^(-m-1)`` of ``a * b``, and each partial derivative within ``2^-m``. Outside that
    range the result is meaningless: divide by a bound first, and multiply it back.
    """
    squares = square(concatenate([a + b, a - b]) / 2, levels)
    return squares[: len(squares) // 2] - squares[len(squares) // 2 :]


def gated(value: Signal, gate: Signal) -> Signal:
    """Return `value` limited to ``[-2 gate, 2 gate]``: exactly zero where `gate` is, whatever the rounding.

    A product with a factor ``gate >= 0`` already lies in that range, but cancels to zero only if its two
    squares round alike.
    """
    limit = 2 * (gate + np.zeros(len(value)))
    limit = concatenate([limit, limit])
    pair = relu(limit - relu(limit - relu(concatenate([value, -value]))))
    return pair[: len(value)] - pair[len(value) :]


def quotient(numerator: Signal, denominator: Signal, low: float, high: float, levels: int = EXACT) -> Signal:
    """Return ``numerator / denominator``, for one denominator in ``[low, high]`` and results in ``[-1, 1]``.

    With ``e = 1 - denominator / high``, the reciprocal is ``(1 + e)(1 + e^2)(1 + e^4)... / high``
    (Goldschmidt's division). The error is about that of a product, times ``high / denominator``.
    """
    if not 0 < low <= high:
        raise ValueError(f"The denominator's range needs 0 < low <= high, got [{low}, {high}].")
    result, shortfall = numerator / high, 1 - denominator / high
    # After j factors the relative error is e^(2^j) <= exp(-2^j low / high).
    for _ in range(math.ceil(math.log2(high / low * (levels + 1) * math.log(4)))):
        products = product(concatenate([result, shortfall]), shortfall, levels)
        # Passing through a ReLU pair keeps the terms of all earlier rounds from being carried along.
        result = result + products[:-1]
        result, shortfall = relu(result) - relu(-result), products[-1]
    return result


def reciprocal(t: Signal, low: float, high: float, levels: int = EXACT) -> Signal:
    """Return ``1 / t`` for one number `t` in ``[low, high]``."""
    return quotient(constant(low), t, low, high, levels) / low


def multiplication_network(levels: int = EXACT, bound: float = 1.0) -> ConvResNet:
    """Return the ConvResNet that maps pairs (n, 2) to their products (n,).

    Parameters
    ----------
    levels : int
        Sawtooth levels `m`. The error is at most ``bound^2 * 4^(-m-1)``, and the depth grows as `m`.
    bound : float
        The largest magnitude of a factor.

    Examples
    --------
    >>> import torch
    >>> multiplication_network(levels=4)(torch.tensor([[0.5, -0.25]])).item()
    -0.125
    """
    if not 0 < bound < math.inf:
        raise ValueError(f"bound must be positive and finite, got {bound!r}.")
    builder = NetworkBuilder(2)
    x = builder.input / bound
    return builder.compile(builder.store(product(x[0], x[1], levels)) * bound**2)
