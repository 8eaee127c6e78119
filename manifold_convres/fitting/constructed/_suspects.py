"""How far the worst-fitted samples lie from the posterior of all the others.

Held-out residuals understate that, since a bad sample also raises the variance of the charts that hold it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._util import BoolArray, FloatArray
from ...atlas import evenly, nearest
from .._samples import Samples
from ._levels import LevelSolver

_NEIGHBOURS = 16
_FEWEST = 3 * _NEIGHBOURS  # samples; with fewer, too little lies beyond a neighbourhood to say what is usual
_STANDS_OUT = 6.0  # times the median of its neighbours' residuals: four standard deviations of normal noise
_TOGETHER, _ALONE = 0.3, 0.1  # the share of the squared residuals that all suspects, or one, must hold
_EXACT = 1e-3  # of the targets' spread: smaller misses are no sign of a bad sample


def suspects_excess(solver: LevelSolver, residuals: FloatArray) -> FloatArray:
    """Return the suspects' misses in standard deviations, (n, k), and zero for the other samples."""
    (X, Y, weights), excess = solver.samples, np.zeros(residuals.shape)
    least = _EXACT * Y.std(axis=0) + 1e-150
    if len(X) < _FEWEST or not (suspect := _suspects(solver, residuals, least)).any():
        return excess
    ignored = suspect.any(axis=1)
    noise = solver.noise._replace(least=solver.noise.rounding)  # bad rows also raise the scatter of repeats
    others = replace(solver, samples=Samples(X, Y, np.where(ignored, 1e-12, 1) * weights), noise=noise)
    rows = np.flatnonzero(ignored).astype(np.int32)
    patches, own = solver.cover.at(X[rows]), np.arange(len(rows), dtype=np.int32)
    others.tune(patches.take(evenly(own, solver.n_probes)), solver.mixture)
    fit, charts = others.fit(patches), patches.charts()
    mean, log_variance = (pieces.jets(charts, X, rows, own, own, None)[0] for pieces in fit[:2])
    variance = np.exp(log_variance) * np.maximum(1 / weights[rows, None] / solver.noise.factor, 1)
    # Where the function is harder than elsewhere, as at a peak, misses have far heavier tails.
    variance *= np.maximum(variance / (1.5 * np.median(np.abs(residuals), axis=0) + least) ** 2, 1)
    excess[rows] = suspect[rows] * (Y[rows] - mean) / np.sqrt(variance + least**2)
    return excess


def _suspects(solver: LevelSolver, residuals: FloatArray, least: FloatArray) -> BoolArray:
    """Return the cells whose residuals stand out from those around them, in the outputs where they matter."""
    (X, Y, weights), suspect = solver.samples, np.zeros(residuals.shape, bool)
    scaled = np.abs(residuals) * np.sqrt(weights)[:, None]
    large = scaled > _STANDS_OUT * (np.median(evenly(scaled, 2000), axis=0) + least)
    totals = np.einsum("nk,nk->k", scaled, scaled)
    large &= _matter(scaled * large, totals, Y.shape[1])
    places = np.flatnonzero(large.any(axis=1))
    around = nearest(solver.cover.tree, X[places], 1 + _NEIGHBOURS, np.full(len(places), -1.0))[1][:, 1:]
    for output in np.flatnonzero(large[places].any(axis=0)):
        own, y, sizes = large[places, output], Y[:, output].copy(), scaled[:, output].copy()
        rows, near, misses = places[own], around[own], np.abs(residuals[:, output])
        # A miss within the spread of the neighbours' values may be detail. Equal values show no spread.
        beyond = misses[rows] > 2 * y[near[:, :8]].std(axis=1)
        rows, near = rows[beyond], near[beyond]
        equal = (y[near] == np.median(y[near], axis=1, keepdims=True)).mean(axis=1) > 0.4
        rows = rows[(sizes[rows] > _STANDS_OUT * (np.median(sizes[near], axis=1) + least[output])) & ~equal]
        suspect[rows, output] = _matter(sizes[rows], totals[output], Y.shape[1])
    return suspect


def _matter(sizes: FloatArray, totals: Any, k: int) -> Any:
    """Whether suspects of these `sizes` are worth another fit, in each output.

    Each of `k` outputs is another chance for one real extreme to stand out, so that must hold `k` times more.
    """
    squares = sizes * sizes
    return (squares.sum(axis=0) > _TOGETHER * totals) | (squares.max(axis=0, initial=0) > k * _ALONE * totals)
