"""Chart determination: the squared distance to a centre, then a soft step."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ._arithmetic import EXACT, clip, product, square
from ._builder import NetworkBuilder
from ._convresnet import ConvResNet
from ._signal import Signal, relu


def squared_distance(x: Signal, center: ArrayLike, radius: float, levels: int = EXACT) -> Signal:
    """Return ``|x - center|^2 / radius^2`` inside the ball, and a number of at least one outside it."""
    # A coordinate that gets clipped adds one by itself, so the input needs no bound, and the error is
    # relative to the ball rather than to the whole cloud.
    return square(clip((x - center) / radius), levels).sum()


def ramp_step(delta: Signal, width: float) -> Signal:
    """Return the paper's step: one up to ``delta = 1 - width``, then linear, and exactly zero from one on."""
    return relu(1 - relu(1 - relu(1 - delta) / width))


def polynomial_step(delta: Signal, levels: int = EXACT) -> Signal:
    """Return the estimator's step ``relu(1 - delta)^3``, which has two continuous derivatives."""
    inside = relu(1 - delta)
    return relu(product(square(inside, levels), inside, levels))


def chart_determination_network(
    centers: ArrayLike,
    radii: ArrayLike,
    step: Literal["polynomial", "ramp"] = "polynomial",
    ramp_width: float = 0.25,
    levels: int = EXACT,
) -> ConvResNet:
    """Return the ConvResNet that maps points (n, D) to a soft indicator of each chart, (n, C).

    Parameters
    ----------
    centers : array of shape (C, D)
    radii : float or array of shape (C,)
        The chart radii `r`.
    step : {"polynomial", "ramp"}
        The estimator's ``relu(1 - |x - c|^2 / (r / 2)^2)^3``, which ends at ``r / 2``; or the paper's linear
        ramp in the squared distance, which ends at `r`. Both are exactly zero beyond their end.
    ramp_width : float
        The part of ``r^2`` over which the ramp falls, in (0, 1].
    levels : int
        Sawtooth levels of each square.

    Examples
    --------
    >>> import torch
    >>> chart_determination_network([[0, 0], [3, 0]], 2, step="ramp")(torch.tensor([[0.5, 0.0]])).tolist()
    [[1.0, 0.0]]
    """
    centers, radii = np.asarray(centers, dtype=float), np.asarray(radii, dtype=float)
    if centers.ndim != 2 or centers.size == 0 or not np.isfinite(centers).all():
        raise ValueError(f"centers must be a finite array of shape (C, D), got shape {centers.shape}.")
    if radii.shape not in ((), (len(centers),)) or not (radii > 0).all():
        raise ValueError(f"radii must be one positive number, or one for each of {len(centers)} centres.")
    if step not in ("polynomial", "ramp"):
        raise ValueError(f"step must be 'polynomial' or 'ramp', got {step!r}.")
    if not 0 < ramp_width <= 1:
        raise ValueError(f"ramp_width must be in (0, 1], got {ramp_width!r}.")

    builder = NetworkBuilder(centers.shape[1])
    indicators = builder.register(len(centers))
    for chart, (center, radius) in enumerate(zip(centers, np.broadcast_to(radii, len(centers)), strict=True)):
        if step == "ramp":
            inside = ramp_step(squared_distance(builder.input, center, radius, levels), ramp_width)
        else:
            inside = polynomial_step(squared_distance(builder.input, center, radius / 2, levels), levels)
        builder.add_block((indicators, inside * (np.arange(len(centers)) == chart)))
    return builder.compile(indicators, squeeze=False)
