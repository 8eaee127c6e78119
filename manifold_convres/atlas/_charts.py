"""A set of charts: their balls, tangent frames and bumps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._util import FloatArray, IntArray, jets, kernel
from ._search import BallIndex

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

    def __getitem__(self, which: IntArray | slice) -> "Charts":
        arrays = self.centers, self.radii, self.frames, self.narrowing
        centers, radii, frames, narrowing = (np.array(array[which]) for array in arrays)
        return Charts(centers, radii, frames, narrowing, self.full_cover)

    def check(self, D: int) -> None:
        """Raise ValueError unless the arrays describe charts in `D` dimensions."""
        C, K = self.frames.shape[:2]
        found = [array.shape for array in (self.centers, self.radii, self.frames, self.narrowing)]
        if found != [(C, D), (C,), (C, K, D), (C,)] or not C * K or not self.full_cover > 0:
            raise ValueError("the arrays of a level of charts do not match")

    @cached_property
    def index(self) -> BallIndex:
        """The search tree over the r/2 balls."""
        return BallIndex.build(self.centers, self.radii / 2)

    def bumps(
        self, X: FloatArray, rows: IntArray, charts: IntArray, directions: FloatArray | None = None
    ) -> FloatArray:
        """Return the jet of the bump for each pair of a row of `X` and a chart, of shape (J, pairs)."""
        along = np.empty((len(X), 0, X.shape[1])) if directions is None else directions
        delta = _distances(X, along, rows, charts, self.centers, self.radii, self.frames, self.narrowing)
        rest = np.maximum(1 - delta[0], 0)
        if directions is None:
            return (rest * rest * rest)[None]
        return jets.compose(delta, rest * rest * rest, -3 * rest * rest, 6 * rest)


@kernel
def _distances(
    X: FloatArray,
    directions: FloatArray,
    rows: IntArray,
    charts: IntArray,
    centers: FloatArray,
    radii: FloatArray,
    frames: FloatArray,
    narrowing: FloatArray,
) -> FloatArray:
    t, D = directions.shape[1:]
    delta = np.zeros((t + 2 if t else 1, len(rows)))
    for pair in range(len(rows)):
        row, chart = rows[pair], charts[pair]
        inner, outer = (
            4 * narrowing[chart] / radii[chart] ** 2,
            4 * (1 + narrowing[chart]) / radii[chart] ** 2,
        )
        square = along = 0.0
        for axis in range(D):
            v = X[row, axis] - centers[chart, axis]
            square += v * v
            along += v * frames[chart, 0, axis] if inner else 0.0
        delta[0, pair] = outer * square - inner * along * along
        for j in range(t):
            toward = length = turn = 0.0
            for axis in range(D):
                step = directions[row, j, axis]
                toward += step * (X[row, axis] - centers[chart, axis])
                length += step * step
                turn += step * frames[chart, 0, axis]
            delta[1 + j, pair] = 2 * (outer * toward - inner * along * turn)
            delta[t + 1, pair] += 2 * (outer * length - inner * turn * turn)
    return delta
