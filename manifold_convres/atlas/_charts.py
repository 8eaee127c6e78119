"""A set of charts: their balls, tangent frames and bumps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._util import FloatArray, IntArray, inlined, leaf
from ._search import BallIndex
from ._tree import squared_distance

#: Values for `Charts.full_cover`. The first lets no weight leak from a level; the second ends it gradually.
FULL_COVER, SOFT_EDGE = 1e-3, 0.1


@dataclass(frozen=True)
class Charts:
    r"""`C` charts that hold about the same number of samples each.

    With :math:`v = x - c_i` and the first axis :math:`u_i` of its frame, chart i has the bump

    .. math:: b_i = \max(0, 1 - \delta_i)^3, \quad
              \delta_i = \frac{|v|^2 + \kappa_i (|v|^2 - (u_i \cdot v)^2)}{(r_i / 2)^2}.

    Attributes
    ----------
    centers : ndarray of shape (C, D)
    radii : ndarray of shape (C,)
        The chart radius :math:`r_i`. An infinite one makes the bump 1 everywhere.
    frames : ndarray of shape (C, K, D)
        Orthonormal rows: the tangent plane, then the normal directions that the chart needs, then zeros.
    narrowing : ndarray of shape (C,)
        :math:`\kappa_i`. It is zero except in files of format 1, whose charts were narrowed to tracks.
    full_cover : float
        Where the bumps sum to this or more, later levels get only the weight that the gates refuse.
    """

    centers: FloatArray
    radii: FloatArray
    frames: FloatArray
    narrowing: FloatArray
    full_cover: float = FULL_COVER

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, which: IntArray | slice) -> Charts:
        centers, radii, frames, narrowing = (np.array(array[which]) for array in self.arrays)
        return Charts(centers, radii, frames, narrowing, self.full_cover)

    def check(self, D: int) -> None:
        """Raise ValueError unless the arrays describe charts in `D` dimensions."""
        C, K = self.frames.shape[:2]
        found = [array.shape for array in self.arrays]
        if found != [(C, D), (C,), (C, K, D), (C,)] or not C * K or not self.full_cover > 0:
            raise ValueError("the arrays of a level of charts do not match")

    @cached_property
    def index(self) -> BallIndex:
        """The search tree over the r/2 balls."""
        return BallIndex.build(self.centers, self.radii / 2)

    @property
    def arrays(self) -> tuple[FloatArray, ...]:
        """What `bump` needs."""
        return self.centers, self.radii, self.frames, self.narrowing

    def bumps(self, X: FloatArray, rows: IntArray, charts: IntArray) -> FloatArray:
        """Return the bump for each pair of a row of `X` and a chart."""
        found = np.empty((1, len(rows)))
        _bumps(found, X, np.empty((len(X), 0, X.shape[1])), rows, charts, self.arrays)
        return found[0]


@leaf
def _bumps(
    out: FloatArray, X: FloatArray, none: FloatArray, rows: IntArray, charts: IntArray, arrays: Any
) -> None:
    for pair in range(len(rows)):
        bump(out, pair, X, none, rows[pair], charts[pair], arrays)


@inlined
def bump(
    out: FloatArray, pair: int, X: FloatArray, directions: FloatArray, row: int, chart: int, arrays: Any
) -> None:
    """Write the jet of a chart's bump at a row of `X` to a column of `out`."""
    (centers, radii, frames, narrowing), (t, D) = arrays, directions.shape[1:]
    outer, inner, along = 4 / radii[chart] ** 2, 0.0, 0.0
    if narrowing[chart]:
        inner, outer = outer * narrowing[chart], outer * (1 + narrowing[chart])
        for axis in range(D):
            along += (X[row, axis] - centers[chart, axis]) * frames[chart, 0, axis]
    rest = max(1 - outer * squared_distance(X, row, centers, chart) + inner * along * along, 0.0)
    second = 0.0
    for j in range(t):
        toward = length = turn = 0.0
        for axis in range(D):
            step = directions[row, j, axis]
            toward, length = toward + step * (X[row, axis] - centers[chart, axis]), length + step * step
            if inner:
                turn += step * frames[chart, 0, axis]
        rate = 2 * (outer * toward - inner * along * turn)
        out[1 + j, pair] = -3 * rest * rest * rate
        second += 6 * rest * (rate * rate - rest * (outer * length - inner * turn * turn))
    out[len(out) - 1, pair] = second
    out[0, pair] = rest * rest * rest
