"""Two harms that held-out error alone does not prevent: swings between samples, and smeared spikes."""

import numpy as np

from ..._util import FloatArray
from ...atlas import Charts, Neighbours, SampledCharts
from ...model import Polynomials
from .._samples import Samples

_POINTS = 4  # for each of the finest charts
_MOST_CHARTS = 10_000


class OvershootPenalty:
    """Points between the samples, each with generous bounds from the targets of the finest chart there.

    On a structured mesh or a grid, a field that varies only across the rows is predicted exactly from the
    rest of a sample's row, whatever the fit does between rows. These points see what that misses.
    """

    def __init__(self, samples: Samples, finest: SampledCharts, dim: int) -> None:
        # Where a chart is not flat, a point between two samples may lie between two sheets.
        flat = np.flatnonzero(~finest.charts.frames[:, dim:].any(axis=(1, 2)))
        flat = flat[:: 1 + len(flat) // _MOST_CHARTS]
        centers, patches = finest.charts.centers[flat, None], finest.patches[flat]
        chords, tangents = samples.X[patches[:, -_POINTS:]] - centers, finest.charts.frames[flat, :dim]
        # Halfway along the tangent plane, a curved sheet has a quarter of the height.
        halfway = centers + (chords + chords @ tangents.mT @ tangents) / 4
        self.points = halfway.reshape(-1, samples.X.shape[1])
        low = high = samples.Y[patches[:, 0]]
        for column in patches.T:
            low, high = np.minimum(low, targets := samples.Y.take(column, axis=0)), np.maximum(high, targets)
        self.middle, self.tolerance = (low + high) / 2, 0.75 * (high - low)
        self.per_chart = min(_POINTS, patches.shape[1])

    def overshoots(self, charts: Charts, polynomials: Polynomials) -> FloatArray:
        """Return the root mean square, (C, k), by which each chart's polynomial leaves the bounds."""
        rows, which = charts.index.holding(self.points)
        bumps = charts.bumps(self.points, rows, which)[0]
        values = polynomials.jets(charts, self.points, rows, which, which, None)[0]
        near = rows // self.per_chart
        excess = (np.abs(values - self.middle[near]) - self.tolerance[near]).clip(0)
        squares = np.stack(
            [np.bincount(which, bumps * column**2, len(charts)) for column in excess.T], axis=1
        )
        return np.sqrt(squares / (np.bincount(which, bumps, len(charts))[:, None] + 1e-300))


def without_spikes(samples: Samples) -> Samples:
    """Take the weight from lone targets far beyond the bulk, such as a -9999, which wide charts would smear.

    The finest charts still fit them, and get the weight wherever they prove to be part of the function.
    """
    X, Y, weights = samples
    low, high = np.quantile(Y[:: 1 + len(Y) // 5000], [0.02, 0.98], axis=0)
    excess = np.abs(Y - (low + high) / 2) / np.where(high > low, high - low, np.inf)
    if not len(far := np.flatnonzero((excess > 10).any(axis=1))):
        return samples
    around = Neighbours(X).nearest(X[far], min(5, len(X)))[1]
    lone = ((excess[far] > 10) & (np.median(excess[around], axis=1) < 1)).any(axis=1)
    weights = weights.copy()
    weights[far[lone]] *= 1e-30
    return Samples(X, Y, weights)
