"""Where the search for a metric starts, and how far it may go."""

from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray
from ...atlas import column_scales, evenly
from ._options import Options

UNITS = 6.0  # columns whose spreads differ by more than this factor are taken to have other units
_FULL, _MOST = (
    6,
    20,
)  # columns up to which the metric is a full matrix, and up to which it is a scale for each
_SIGNIFICANT = 2.0
_CURVED = 0.1  # of its widest spread: a cloud that is this thick has the full `bend`


class MetricSearch(NamedTuple):
    """What a metric may do to a cloud whose columns have been scaled. By default, nothing."""

    changes: FloatArray = np.zeros((0, 0, 0))  # (count, D, D): symmetric; its log may move along each
    bend: float = 0.0  # how far the cloud spreads in more directions than it has dimensions, up to one
    significant: float = (
        0.0  # standard errors, over the parts of the cloud, by which it must lower the misses
    )
    original: FloatArray | None = None  # the metric that undoes the scaling


def plan_metric(X: FloatArray, options: Options) -> tuple[FloatArray, MetricSearch]:
    """Return factors on the columns, (D,), that give the cloud unit size, and the search from there."""
    D, blocks = X.shape[1], options.blocks if options.metric else None
    tolerance = 1 if blocks is not None else UNITS if options.bare and options.metric else np.inf
    units, size = column_scales(X, tolerance, blocks)
    # Among many columns, a scale for each makes sense only if they are variables of their own.
    if not options.metric or not 1 < D <= (
        np.clip(2 * options.dim, _FULL, _MOST) if blocks is None else _MOST
    ):
        return units / size, MetricSearch()
    if blocks is not None:
        return units / size, MetricSearch(_scalings(blocks))
    changes = _scalings(np.arange(D)) if D > _FULL else _symmetric(D)
    significant = _SIGNIFICANT * max(1, D / _FULL)  # more scales gain more by chance
    if np.ptp(units):  # either the columns have no common unit, and so no shape, or the cloud is thin
        original = np.diag(np.exp(np.log(units).mean()) / units)
        return units / size, MetricSearch(changes, 0.0, significant / 2, original)
    spreads = np.r_[np.linalg.svdvals(evenly(X, 1000) - X.mean(axis=0)), np.zeros(D + 1)]
    bend = min(spreads[options.dim] / (_CURVED * spreads[0] + 1e-300), 1)
    return units / size, MetricSearch(changes, float(bend), significant)


def _scalings(blocks: IntArray) -> FloatArray:
    return (np.unique(blocks)[:, None, None] == blocks) * np.eye(len(blocks))


def _symmetric(D: int) -> FloatArray:
    entries = np.eye(D * D).reshape(D, D, D, D)[np.tril_indices(D)]
    return np.maximum(entries, entries.mT)
