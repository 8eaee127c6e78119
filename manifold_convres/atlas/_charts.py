"""A set of charts: their balls, tangent frames and bumps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from .._util import FloatArray, IntArray, jets, kernel, split
from ._search import BallIndex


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
        :math:`\kappa_i`. It is zero unless the samples lie along one track of a surface, which says
        nothing of the function beside the track.
    """

    centers: FloatArray
    radii: FloatArray
    frames: FloatArray
    narrowing: FloatArray

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, which: IntArray | slice) -> "Charts":
        return Charts(*(np.array(getattr(self, field.name)[which]) for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["Charts"]) -> "Charts":
        """Join sets of charts, padding their frames to the same number of rows."""
        K = max(part.frames.shape[1] for part in parts)
        frames = [np.pad(part.frames, [(0, 0), (0, K - part.frames.shape[1]), (0, 0)]) for part in parts]
        centers, radii, narrowing = zip(*((p.centers, p.radii, p.narrowing) for p in parts), strict=True)
        return cls(*map(np.concatenate, (centers, radii, frames, narrowing)))

    def check(self, D: int) -> None:
        """Raise ValueError unless the arrays describe charts in `D` dimensions."""
        C, K = self.frames.shape[:2]
        if [getattr(self, f.name).shape for f in fields(self)] != [
            (C, D),
            (C,),
            (C, K, D),
            (C,),
        ] or not C * K:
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

    def total(self, X: FloatArray) -> FloatArray:
        """Return the sum of the bumps at each point."""
        totals = []
        for part in split(len(X), 65_536):
            rows, charts = self.index.holding(X[part])
            totals.append(np.bincount(rows, self.bumps(X[part], rows, charts)[0], len(X[part])))
        return np.concatenate(totals)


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
