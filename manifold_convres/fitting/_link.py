"""Choose the link between the targets and what the charts fit."""

from collections.abc import Callable

import numpy as np

from .._util import FloatArray
from ..model import Angle, Warp
from ._samples import Samples, weight_patterns
from .constructed import learn_rates

_HEAP = 0.05  # the share of the targets at one end of their range that marks a bound
_SKEWED = 1.0  # with less skewness than this, no transform is tried


def find_bounds(Y: FloatArray) -> FloatArray:
    """Return lower and upper bounds, (2, k): the ends of the range at which many targets, not NaN, sit."""
    bounds = np.repeat([[-np.inf], [np.inf]], Y.shape[1], axis=1)
    for output, column in enumerate(Y.T):
        for end, y in enumerate((column, -column)):
            at_end = np.count_nonzero(y == (least := np.nanmin(y)))
            if at_end < max(4, _HEAP * np.count_nonzero(~np.isnan(y))) or not (above := y[y > least]).size:
                continue
            # Rounded values tie too, but no more at the end than one step from it.
            if at_end > 2 * np.count_nonzero(above == above.min()) or not np.ptp(above):
                bounds[end, output] = least * (1 - 2 * end)
    return bounds


def choose_angle(Y: FloatArray, period: float) -> Angle:
    """Return angles from zero, or around zero for an output that has negative values."""
    return Angle(np.where(np.nanmin(Y, axis=0) < 0, 0.0, period / 2), float(period))


def choose_warp(
    points: Callable[[], FloatArray],
    Y: FloatArray,
    weights: FloatArray,
    bounds: FloatArray | None,
    additive: bool,
    n_jobs: int | None,
) -> Warp | None:
    """Return the `bounds`, with a transform for each output whose likelihood asks for one, or else None.

    By default the bounds are found. Noise that is known to be `additive` rules out a transform.
    """
    (origins, rates), heaps = np.zeros((2, Y.shape[1])), find_bounds(Y)
    bounds = heaps if bounds is None else bounds
    for rows, outputs, own in [] if additive else weight_patterns(weights, Y.shape[1]):
        centred = Y[rows][:, outputs] - Y[rows][:, outputs].mean(axis=0)
        centred /= np.abs(centred).max(axis=0) + 1e-300
        squares = centred * centred
        skewness = (squares * centred).mean(axis=0) / (squares.mean(axis=0) ** 1.5 + 1e-300)
        # A heap at a bound makes a skew that no logarithm mends.
        heaped = np.isfinite(heaps[(skewness < 0) * 1, outputs])
        if len(skewed := outputs[tried := (np.abs(skewness) > _SKEWED) & ~heaped]):
            signs = np.sign(skewness[tried])
            mirrored = Y[rows][:, skewed] * signs
            rates[skewed] = signs * learn_rates(Samples(points()[rows], mirrored, own), n_jobs)
            origins[skewed] = signs * mirrored.max(axis=0) * (rates[skewed] != 0)
    return Warp(origins, rates, *bounds) if rates.any() or np.isfinite(bounds).any() else None
