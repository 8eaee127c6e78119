"""The partition of unity over levels of gated charts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._util import FloatArray, IntArray, inlined, jets, leaf
from .._util.lanes import on_stack
from ._charts import Charts, bump


def partition(
    levels: Sequence[Charts], gates: Sequence[FloatArray], X: FloatArray, directions: FloatArray | None = None
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    r"""Yield, level by level, each pair of a row of `X` and a chart with weight there, and that weight's jet.

    Levels take weight in turn. Chart i has :math:`\rho_i = \ell\, q\, g_i b_i`: its gate g and bump b, its
    level's `normaliser` q, and the weight :math:`\ell` that earlier levels have left. It stops once no weight
    is left.
    """
    along = np.empty((len(X), 0, X.shape[1])) if directions is None else directions
    left = np.zeros((len(X), 1 if directions is None else directions.shape[1] + 2))
    left[:, 0], active = 1, np.arange(len(X), dtype=np.int32)
    for charts, level_gates in zip(levels, gates, strict=True):
        rows, which = charts.index.holding(X, active)
        rho = np.empty((left.shape[1], len(rows)))
        count = _weigh(rho, left, X, along, rows, which, charts.arrays, level_gates, charts.full_cover)
        yield rows[:count], which[:count], rho[:, :count]
        if not len(active := left[:, 0].nonzero()[0].astype(np.int32)):
            return


def normaliser(total: Any, full_cover: float) -> tuple[Any, Any, Any]:
    r"""Return q and its two derivatives in :math:`S = \sum_i b_i`, where :math:`\tau` is `full_cover`.

    .. math:: q = 1 / (S + \tau \max(0, 1 - S / \tau)^3 / 3)

    A level's pieces of the partition are :math:`q\,b_i`. They sum to one where :math:`S \ge \tau`, and
    fade smoothly, in favour of coarser levels, where the level ends.
    """
    lack = np.maximum(1 - total / full_cover, 0.0)
    q, slope = 1 / (total + full_cover / 3 * lack * lack * lack), 1 - lack * lack
    return q, -q * q * slope, 2 * q * q * (q * slope * slope - lack / full_cover)


_normaliser = inlined(normaliser)


@leaf
def _weigh(
    rho: FloatArray,
    left: FloatArray,
    X: FloatArray,
    directions: FloatArray,
    rows: IntArray,
    which: IntArray,
    arrays: Any,
    gates: FloatArray,
    full_cover: float,
) -> int:
    """Write the weights' jets, (J, pairs), and take them from those `left`, (n, J).

    The pairs that have any weight move to the front. Return their number.
    """
    J, work = len(rho), on_stack(len(rho)).T
    total, taken, q, share, part = work[0], work[1], work[2], work[3], work[4]
    pair = count = 0
    while pair < len(rows):
        row, first, refused = np.uint32(rows[pair]), count, False
        for order in range(J):
            total[order] = taken[order] = 0.0
        while pair < len(rows) and rows[pair] == row:
            chart = np.uint32(which[pair])
            bump(rho, np.uint64(count), X, directions, row, chart, arrays)
            for order in range(J):
                total[order] += rho[order, np.uint64(count)]
                rho[order, np.uint64(count)] *= gates[chart]
                taken[order] += rho[order, np.uint64(count)]
            rows[count], which[count], refused = row, chart, refused or gates[chart] < 1
            pair, count = pair + 1, count + (gates[chart] > 0)
        value, slope, bend = _normaliser(total[0], full_cover)
        jets.compose_into(q, total, value, slope, bend)
        jets.product_into(share, left[row], q)
        for own in range(first, count):
            jets.product_into(rho[:, own], share, rho[:, own])
        jets.product_into(part, share, taken)
        for order in range(J):
            left[row, order] = left[row, order] - part[order] if refused or total[0] < full_cover else 0.0
    return count
