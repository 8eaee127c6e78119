"""Join per-chart functions into one, through the gated partition of unity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from .._util import FloatArray, IntArray, jets
from ..atlas import BallIndex, Charts, partition


class Pieces(Protocol):
    """One function of `k` outputs for each open chart of a level."""

    def __getitem__(self, slots: IntArray) -> Self: ...

    def check(self, count: int, K: int, D: int, k: int) -> None:
        """Raise ValueError unless there are `count` pieces of `k` outputs, on frames of shape (K, D)."""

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
class Level:
    """A level of charts, a gate in [0, 1] for each, and a piece for each chart whose gate is not zero."""

    charts: Charts
    gates: FloatArray
    pieces: Pieces

    @classmethod
    def gated(cls, charts: Charts, which: IntArray, gates: FloatArray, pieces: Pieces) -> Level:
        """Make a level from gates and pieces for the charts `which`, in rising order; the others are shut."""
        everywhere = np.zeros(len(charts))
        everywhere[which] = gates
        if 0 < 10 * np.count_nonzero(gates) < len(charts):
            # Shut charts count only where they overlap open ones. Without the rest, the search is quick.
            opened = charts[which[gates > 0]]
            near = np.unique(BallIndex.build(opened.centers, 1.5 * opened.radii).holding(charts.centers)[0])
            charts, everywhere = charts[near], everywhere[near]
        return cls(charts, everywhere, pieces if gates.all() else pieces[np.flatnonzero(gates)])

    def within(self, axis: int, low: float, high: float) -> Level:
        """Return the part of the level that reaches the slab from `low` to `high` along a coordinate axis."""
        middles, supports = self.charts.centers[:, axis], self.charts.radii / 2
        near = np.flatnonzero((middles + supports >= low) & (middles - supports <= high))
        gates = self.gates[near]
        return Level(self.charts[near], gates, self.pieces[self.slots[near[gates > 0]]])

    def joined(self, other: Level) -> Level | None:
        """Return a level with the outputs of both, if they weigh their charts alike."""
        ours, theirs = ([*level.charts.arrays, level.gates] for level in (self, other))
        alike = all(np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))
        alike &= self.charts.full_cover == other.charts.full_cover
        return Level(self.charts, self.gates, _Joined(self.pieces, other.pieces)) if alike else None

    def check(self, D: int, k: int) -> None:
        """Raise ValueError unless the arrays describe a level of `k` outputs in `D` dimensions."""
        self.charts.check(D)
        if self.gates.shape != (len(self.charts),) or not ((self.gates >= 0) & (self.gates <= 1)).all():
            raise ValueError("the gates do not match their charts")
        self.pieces.check(int(np.count_nonzero(self.gates)), self.charts.frames.shape[1], D, k)

    @cached_property
    def slots(self) -> IntArray:
        """The piece of each open chart."""
        return np.cumsum(self.gates > 0, dtype=np.int32) - 1


@dataclass(frozen=True)
class _Joined:
    """The outputs of some pieces, followed by as many of others."""

    first: Pieces
    second: Pieces

    def __getitem__(self, slots: IntArray) -> _Joined:
        return _Joined(self.first[slots], self.second[slots])

    def check(self, count: int, K: int, D: int, k: int) -> None:
        for pieces in (self.first, self.second):
            pieces.check(count, K, D, k // 2)

    def jets(self, *pairs: Any) -> FloatArray:
        return np.concatenate([self.first.jets(*pairs), self.second.jets(*pairs)], axis=2)


def blend(levels: Sequence[Level], X: FloatArray, directions: FloatArray | None = None) -> FloatArray:
    r"""Return the jet, (J, n, k), of :math:`\sum_i \rho_i(x)\, f_i(x)` along `directions`, (n, t, D)."""
    weights = partition([level.charts for level in levels], [level.gates for level in levels], X, directions)
    result: Any = None
    for level, (rows, which, rho) in zip(levels, weights, strict=False):
        values = level.pieces.jets(level.charts, X, rows, which, level.slots.take(which), directions)
        result = np.zeros((len(rho), len(X), values.shape[2])) if result is None else result
        jets.add_products(result, rows, rho, values)
    return result
