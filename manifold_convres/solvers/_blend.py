"""Join per-chart functions into one, through the gated partition of unity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from .. import _jets
from .._parallel import kernel
from .._types import FloatArray, IntArray
from ..atlas import FULL_COVER, BallIndex, Charts, normaliser


class Pieces(Protocol):
    """One function of `k` outputs for each open chart of a layer."""

    def __getitem__(self, slots: IntArray) -> Self: ...

    def check(self, count: int, K: int, k: int) -> None:
        """Raise ValueError unless there are `count` pieces, of `K` coordinates and `k` outputs."""

    def jets(
        self,
        charts: Charts,
        X: FloatArray,
        rows: IntArray,
        which: IntArray,
        slots: IntArray,
        directions: FloatArray | None,
    ) -> FloatArray:
        """Return jets, (J, pairs, k), of piece `slots[p]`, on chart `which[p]`, at `X[rows[p]]`."""


@dataclass(frozen=True)
class Layer:
    """A level of charts, a gate in [0, 1] for each, and a piece for each chart whose gate is not zero."""

    charts: Charts
    gates: FloatArray
    pieces: Pieces

    @classmethod
    def gated(cls, charts: Charts, which: IntArray, gates: FloatArray, pieces: Pieces) -> "Layer":
        """Make a layer from gates and pieces for the charts `which`, in rising order; the others are shut."""
        everywhere = np.zeros(len(charts))
        everywhere[which] = gates
        if 0 < 10 * np.count_nonzero(gates) < len(charts):
            # Shut charts count only where they overlap open ones. Without the rest, the search is quick.
            opened = charts[which[gates > 0]]
            near = np.unique(BallIndex.build(opened.centers, 1.5 * opened.radii).holding(charts.centers)[0])
            charts, everywhere = charts[near], everywhere[near]
        return cls(charts, everywhere, pieces if gates.all() else pieces[np.flatnonzero(gates)])

    def within(self, axis: int, low: float, high: float) -> "Layer":
        """Return the part of the layer that reaches the slab from `low` to `high` along a coordinate axis."""
        middles, supports = self.charts.centers[:, axis], self.charts.radii / 2
        near = np.flatnonzero((middles + supports >= low) & (middles - supports <= high))
        gates = self.gates[near]
        return Layer(self.charts[near], gates, self.pieces[self.slots[near[gates > 0]]])

    def check(self, D: int, k: int) -> None:
        """Raise ValueError unless the arrays describe a layer of `k` outputs in `D` dimensions."""
        self.charts.check(D)
        if self.gates.shape != (len(self.charts),) or not (self.gates >= 0).all():
            raise ValueError("the gates do not match their charts")
        self.pieces.check(int(np.count_nonzero(self.gates)), self.charts.frames.shape[1], k)

    @cached_property
    def slots(self) -> IntArray:
        """The piece of each open chart."""
        return np.cumsum(self.gates > 0, dtype=np.int32) - 1


def blend(layers: Sequence[Layer], X: FloatArray, directions: FloatArray | None = None) -> FloatArray:
    r"""Return the jet, (J, n, k), of :math:`\sum_i \rho_i(x)\, f_i(x)` along `directions`, (n, t, D).

    Layers take weight in turn. Chart i has :math:`\rho_i = \ell\, q\, g_i b_i`: its gate g and bump b, its
    level's `normaliser` q, and the weight :math:`\ell` that earlier layers have left.
    """
    J = 1 if directions is None else directions.shape[1] + 2
    result, left, active = None, _jets.constant(np.ones(len(X)), J), np.arange(len(X))
    for layer in layers:
        n = len(active)
        rows, which = layer.charts.index.holding(X)
        bumps = layer.charts.bumps(X, rows, which, directions)
        gates = layer.gates.take(which)
        total, refused = _sum_by_row(bumps, rows, n), _sum_by_row(bumps * (1 - gates), rows, n)
        if not gates.all():
            open_ = np.flatnonzero(gates)
            rows, which, bumps, gates = rows[open_], which[open_], bumps.take(open_, axis=1), gates[open_]
        values = layer.pieces.jets(layer.charts, X, rows, which, layer.slots.take(which), directions)
        share = _jets.product(left, normaliser(total))
        weighted = _sum_by_row(_jets.product((bumps * gates)[..., None], values), rows, n)
        part = _jets.product(share[..., None], weighted)
        if result is None:
            result = part
        else:
            result[:, active] += part
        more = np.flatnonzero((total[0] < FULL_COVER) | (refused[0] > 0))
        if not len(more):
            break
        left = left[:, more] - _jets.product(share[:, more], total[:, more] - refused[:, more])
        X, active, directions = X[more], active[more], None if directions is None else directions[more]
    assert result is not None
    return result


def _sum_by_row(jets: FloatArray, rows: IntArray, n: int) -> FloatArray:
    sums = np.zeros((len(jets), n, *jets.shape[2:]))
    _accumulate(np.ascontiguousarray(np.atleast_3d(jets)), rows, np.atleast_3d(sums))
    return sums


@kernel
def _accumulate(jets: FloatArray, rows: IntArray, sums: FloatArray) -> None:
    for order in range(len(jets)):
        for pair in range(len(rows)):
            for output in range(jets.shape[2]):
                sums[order, rows[pair], output] += jets[order, pair, output]
