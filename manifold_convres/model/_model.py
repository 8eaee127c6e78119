"""The one record that describes a fitted function. Evaluating, saving and compiling all read it."""

from dataclasses import dataclass, replace

import numpy as np

from .._util import FloatArray, has_remote_workers, jets, kernel, on_threads, on_workers, split, worker_count
from ._blend import Level, blend
from ._polynomials import saturate

_FEW = 1000  # points, for which another thread does not pay


@dataclass(frozen=True)
class Model:
    """The function `offset + scale * blend(levels, (x - origin) @ metric)` of embedded points.

    Attributes
    ----------
    levels : list of Level
        In the order in which they take weight, from fine to coarse. The last is one constant chart of
        infinite radius.
    offset, scale : ndarray of shape (k,)
    origin : ndarray of shape (D,)
    metric : ndarray of shape (D, D), or None for the identity
        It shrinks no direction, so a chart lies within the Euclidean ball of its radius.
    linear_limit : float, optional
        Only in files of format 1, whose blend passes through `saturate`.
    """

    levels: list[Level]
    offset: FloatArray
    scale: FloatArray
    origin: FloatArray
    metric: FloatArray | None = None
    linear_limit: float | None = None

    def mapped(self, X: FloatArray) -> FloatArray:
        """Return embedded points, (n, D), in the coordinates of the charts."""
        return self.stretched(X - self.origin)

    def check(self, D: int, k: int) -> None:
        """Raise ValueError unless the arrays describe `k` outputs in `D` dimensions."""
        shapes = [
            array.shape for array in (self.offset, self.scale, self.origin, self.metric) if array is not None
        ]
        if (
            shapes != [(k,), (k,), (D,), (D, D)][: len(shapes)]
            or not np.isposinf(self.levels[-1].charts.radii).all()
        ):
            raise ValueError("the arrays of a model do not match")
        for level in self.levels:
            level.check(D, k)

    def joined(self, other: Model) -> Model | None:
        """Return both as one model, which searches once, if they have the same charts and gates."""
        levels = [ours.joined(theirs) for ours, theirs in zip(self.levels, other.levels, strict=False)]
        if len(self.levels) != len(other.levels) or not all(levels):
            return None
        offset, scale = np.r_[self.offset, other.offset], np.r_[self.scale, other.scale]
        return replace(self, levels=[level for level in levels if level], offset=offset, scale=scale)

    def stretched(self, vectors: FloatArray) -> FloatArray:
        """Return vectors, (..., D), in the coordinates of the charts."""
        # Unlike BLAS, einsum rounds a row the same way in every batch.
        return vectors if self.metric is None else np.einsum("...D,DE->...E", vectors, self.metric)

    def jets(self, X: FloatArray, directions: FloatArray | None = None, n_jobs: int | None = 1) -> FloatArray:
        """Return the jet, (J, n, k), at `X`, (n, D), along `directions`, (n, t, D); without them, values."""
        X, directions = self.mapped(X), None if directions is None else self.stretched(directions)
        rows = 1 if directions is None else directions.shape[1] + 2
        largest = min(65_536, 2**21 / (rows * (X.shape[1] + 8 * len(self.scale))))
        if len(X) <= min(largest, _FEW):
            return self._jets(X, directions)
        parts = split(len(X), min(largest, max(_FEW, len(X) / worker_count(n_jobs) + 1)))
        if len(parts) > 1 and has_remote_workers():
            return self._jets_remotely(X, directions, parts, n_jobs)
        tasks = [(X[part], None if directions is None else directions[part]) for part in parts]
        return np.concatenate(on_threads(self._jets, tasks, n_jobs), axis=1)

    def _jets_remotely(
        self, X: FloatArray, directions: FloatArray | None, parts: list[slice], n_jobs: int | None
    ) -> FloatArray:
        """Cut the points into slabs, and send with each only the charts that reach into it."""
        axis = np.ptp(X, axis=0).argmax()
        order, tasks = np.argsort(X[:, axis]), []
        for part in parts:
            rows = order[part]
            levels = [level.within(axis, *X[rows[[0, -1]], axis]) for level in self.levels]
            local = replace(self, levels=[level for level in levels if level.gates.any()])
            tasks.append((local, X[rows], None if directions is None else directions[rows]))
        return np.concatenate(on_workers(Model._jets, tasks, n_jobs), axis=1)[:, np.argsort(order)]

    def _jets(self, X: FloatArray, directions: FloatArray | None) -> FloatArray:
        # Writable C arrays are the one signature that the kernels are compiled for.
        along = None if directions is None else np.array(directions, np.float64, order="C")
        jet = blend(self.levels, np.array(X, np.float64, order="C"), along)
        if self.linear_limit is not None:
            jet = jets.compose(jet, *_saturated(np.ascontiguousarray(jet[0]), self.linear_limit))
        jet *= self.scale
        jet[0] += self.offset
        return jet


@kernel
def _saturated(values: FloatArray, linear_limit: float) -> FloatArray:
    out = np.empty((3, *values.shape))
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            out[0, i, j], out[1, i, j], out[2, i, j] = saturate(values[i, j], linear_limit)
    return out
