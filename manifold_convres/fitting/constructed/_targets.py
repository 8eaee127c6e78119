"""What the targets say before any fit: their rounding, and where they are hard to predict."""

import numpy as np
from scipy.ndimage import median_filter

from ..._util import FloatArray
from ...atlas import evenly


def rounding_variance(Y: FloatArray) -> FloatArray:
    """Return the variance, (k,), that rounding left in each output whose values lie on a lattice.

    Neighbours that were rounded to the same value would otherwise pass for exact.
    """
    steps = np.diff(np.sort(evenly(Y, 5000), axis=0), axis=0)
    step = steps.min(axis=0, where=steps > 0, initial=1e300)
    on_lattice = (np.abs(steps / step - np.round(steps / step)) < 0.01).all(axis=0)
    # Two or three values are classes or plateaus, and a lattice without ties is a ramp.
    rounded = on_lattice & ((steps > 0).sum(axis=0) >= 3) & ((steps == 0).sum(axis=0) > 0.2 * len(steps))
    return np.where(rounded, step, 0) ** 2 / 12


def difficulty(Y: FloatArray) -> FloatArray:
    """Return chances, (n,), for samples in a tree's order: half even, and half where the targets vary most.

    A few rough places often hold most of the squared error, and an even choice of samples would miss them.
    """
    steps = np.diff(Y, n=min(2, len(Y) - 1), axis=0) ** 2
    # A median passes over the long steps from one cell to the next, and over lone outliers.
    local = median_filter((steps / (steps.mean(axis=0) + 1e-300)).sum(axis=1), 9)
    return 1 + np.resize(local / (local.mean() + 1e-300), len(Y))
