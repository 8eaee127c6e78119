"""The layers that turn latent values into a model's outputs."""

import numpy as np
from numpy.polynomial.chebyshev import chebinterpolate

from ..model import Angle, Link, Warp
from ..nn import NetworkBuilder, Signal, chebyshev_series, clip, concatenate, gated, relu, square

_SQUARINGS, _DEGREE = 6, 12
_VANISHES = -40.0  # where the exponential is below rounding
_FOLDS = 36
_STEEP = 1e18


def add_link(builder: NetworkBuilder, latent: Signal, link: Link | None) -> Signal:
    """Add a block for each output of `link`, and return the outputs."""
    if isinstance(link, Angle):
        k = len(link.middles)
        angles = concatenate([builder.store(_arctangent(latent[j], latent[k + j])) for j in range(k)])
        return angles * (link.period / (2 * np.pi)) + link.middles
    return concatenate([_warped(builder, latent[j], link, j) for j in range(len(latent))]) if link else latent


def _warped(builder: NetworkBuilder, z: Signal, warp: Warp, output: int) -> Signal:
    rate, low, high = warp.rates[output], warp.low[output], warp.high[output]
    y = warp.origins[output] + (builder.store(_elu(z * rate)) / rate if rate else z)
    y = low + builder.store(relu(y - low)) if np.isfinite(low) else y
    return high - builder.store(relu(high - y)) if np.isfinite(high) else y


def _elu(t: Signal) -> Signal:
    """Take the exponential of a small share of `t` by a polynomial, and square it repeatedly."""
    coefficients = chebinterpolate(lambda u: np.exp(_VANISHES * u / 2**_SQUARINGS), _DEGREE)
    power = chebyshev_series(
        clip(t / _VANISHES, 0, 1), np.arange(_DEGREE + 1)[:, None], coefficients[:, None]
    )
    for _ in range(_SQUARINGS):
        power = square(power)
    return power - 1 + relu(t)


def _arctangent(cos: Signal, sin: Signal) -> Signal:
    """Fold the plane onto ever narrower sectors, and unfold the angle. Its jump becomes a very steep step."""
    sines, turns = [], np.pi / 2.0 ** np.arange(1, _FOLDS + 1)
    for turn in turns:
        sines.append(sin)
        cos, sin = relu(cos) - relu(-cos), relu(sin) + relu(-sin)
        cos, sin = np.cos(turn) * cos + np.sin(turn) * sin, np.cos(turn) * sin - np.sin(turn) * cos
    angle = 0 * sin
    for sine, turn in zip(sines[::-1], turns[::-1], strict=True):
        angle = gated(_STEEP * sine, (turn + angle) / 2)
    return angle
