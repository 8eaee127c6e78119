"""The partition of unity over levels of gated charts."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._util import FloatArray, IntArray, jets
from ._charts import Charts


def partition(
    levels: Sequence[Charts], gates: Sequence[FloatArray], X: FloatArray, directions: FloatArray | None = None
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    r"""Yield, level by level, each pair of a row of `X` and a chart with weight there, and that weight's jet.

    Levels take weight in turn. Chart i has :math:`\rho_i = \ell\, q\, g_i b_i`: its gate g and bump b, its
    level's `normaliser` q, and the weight :math:`\ell` that earlier levels have left. It stops once no weight
    is left.
    """
    left = jets.constant(np.ones(len(X)), 1 if directions is None else directions.shape[1] + 2)
    active = np.arange(len(X), dtype=np.int32)
    for charts, level_gates in zip(levels, gates, strict=True):
        rows, which = charts.index.holding(X)
        bumps, gate = charts.bumps(X, rows, which, directions), level_gates.take(which)
        total, refused = (jets.sum_by_row(b, rows, len(X)) for b in (bumps, bumps * (1 - gate)))
        if not gate.all():
            open_ = np.flatnonzero(gate)
            rows, which, bumps, gate = rows[open_], which[open_], bumps.take(open_, axis=1), gate[open_]
        share = jets.product(left, normaliser(total, charts.full_cover))
        yield active.take(rows), which, jets.product(share.take(rows, axis=1), bumps * gate)
        more = np.flatnonzero((total[0] < charts.full_cover) | (refused[0] > 0))
        if not len(more):
            return
        left = left[:, more] - jets.product(share[:, more], total[:, more] - refused[:, more])
        X, active, directions = X[more], active[more], None if directions is None else directions[more]


def normaliser(total: FloatArray, full_cover: float) -> FloatArray:
    r"""Return the jet of q from that of :math:`S = \sum_i b_i`, where :math:`\tau` is `full_cover`.

    .. math:: q = 1 / (S + \tau \max(0, 1 - S / \tau)^3 / 3)

    A level's pieces of the partition are :math:`q\,b_i`. They sum to one where :math:`S \ge \tau`, and
    fade smoothly, in favour of coarser levels, where the level ends.
    """
    lack = np.maximum(1 - total[0] / full_cover, 0)
    padded = jets.compose(
        total, total[0] + full_cover / 3 * lack * lack * lack, 1 - lack * lack, 2 / full_cover * lack
    )
    q = 1 / padded[0]
    return jets.compose(padded, q, -q * q, 2 * q * q * q)
