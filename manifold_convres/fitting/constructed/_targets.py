"""What the targets say of their own errors before any fit: rounding, and lone absurd values."""

import numpy as np
from scipy.ndimage import median_filter

from ..._util import BoolArray, FloatArray
from ...atlas import Neighbours, evenly
from .._samples import Samples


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


def without_spikes(samples: Samples) -> tuple[Samples, BoolArray | slice]:
    """Take the weight from lone targets far beyond the bulk. Also return the rows that keep theirs."""
    X, Y, weights = samples
    low, high = np.quantile(Y[:: 1 + len(Y) // 5000], [0.02, 0.98], axis=0)
    excess = np.abs(Y - (low + high) / 2) / np.where(high > low, high - low, np.inf)
    if not len(far := np.flatnonzero((excess > 10).any(axis=1))):
        return samples, slice(None)
    around = Neighbours(X).nearest(X[far], min(5, len(X)))[1]
    lone = ((excess[far] > 10) & (np.median(excess[around], axis=1) < 1)).any(axis=1)
    weights = weights.copy()
    weights[far[lone]] *= 1e-30
    return Samples(X, Y, weights), weights == samples.weights


def difficulty(Y: FloatArray) -> FloatArray:
    """Return chances, (n,), for samples in a tree's order: half even, and half where the targets vary most.

    A few rough places often hold most of the squared error, and an even choice of samples would miss them.
    """
    steps = np.diff(Y, n=min(2, len(Y) - 1), axis=0) ** 2
    # A median passes over the long steps from one cell to the next, and over lone outliers.
    local = median_filter((steps / (steps.mean(axis=0) + 1e-300)).sum(axis=1), 9)
    return 1 + np.resize(local / (local.mean() + 1e-300), len(Y))
