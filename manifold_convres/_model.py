"""The one record that describes a fitted function. Evaluating, saving and compiling all read it."""

from dataclasses import dataclass, replace

import numpy as np

from . import _jets
from ._parallel import has_remote_workers, kernel, on_threads, on_workers, split, thread_count
from ._types import FloatArray
from .atlas import Cover
from .solvers import Layer, Networks, Samples, blend, construct_layers, saturate

#: Outputs saturate a quarter of the targets' range beyond it, and are untouched up to this share of the way.
OUTPUT_KNEE = 0.88
_HEADROOM = 1.5


@dataclass(frozen=True)
class Model:
    """The function `offset + scale * saturate(blend(layers, x), OUTPUT_KNEE)` of embedded points.

    Attributes
    ----------
    layers : list of Layer
        In the order in which they take weight, which is mostly from fine to coarse. The last
        is one constant chart of infinite radius.
    offset, scale : ndarray of shape (k,)
    """

    layers: list[Layer]
    offset: FloatArray
    scale: FloatArray

    def constructed(self) -> "Model":
        """Return the model without its trained layers."""
        return replace(
            self, layers=[layer for layer in self.layers if not isinstance(layer.pieces, Networks)]
        )

    def jets(self, X: FloatArray, directions: FloatArray | None = None, n_jobs: int | None = 1) -> FloatArray:
        """Return the jet, (J, n, k), at `X`, (n, D), along `directions`, (n, t, D); without them, values."""
        rows = 1 if directions is None else directions.shape[1] + 2
        largest = min(65_536, 2**21 / (rows * (X.shape[1] + 8 * len(self.scale))))
        parts = split(len(X), min(largest, max(1000, len(X) / thread_count(n_jobs) + 1)))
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
            layers = [layer.within(axis, *X[rows[[0, -1]], axis]) for layer in self.layers]
            local = replace(self, layers=[layer for layer in layers if layer.gates.any()])
            tasks.append((local, X[rows], None if directions is None else directions[rows]))
        return np.concatenate(on_workers(Model._jets, tasks, n_jobs), axis=1)[:, np.argsort(order)]

    def _jets(self, X: FloatArray, directions: FloatArray | None) -> FloatArray:
        # Writable C arrays are the one signature that the kernels are compiled for.
        along = None if directions is None else np.require(directions, np.float64, ["C", "W"])
        inner = blend(self.layers, np.require(X, np.float64, ["C", "W"]), along)
        jet = _jets.compose(inner, *_saturated(np.ascontiguousarray(inner[0]))) * self.scale
        jet[0] += self.offset
        return jet


def construct(
    sites: FloatArray,
    Y: FloatArray,
    weights: FloatArray,
    cover: Cover,
    degree: int,
    *,
    finest_only: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Model, FloatArray]:
    """Fit constructed charts to targets `Y`, (n, k). Return the model and its held-out residuals, (n, k)."""
    low, high = Y.min(axis=0), Y.max(axis=0)
    offset, scale = (low + high) / 2, _HEADROOM * (high - low) / 2
    samples = Samples(sites, np.ascontiguousarray((Y - offset) / np.where(scale > 0, scale, 1)), weights)
    layers, residuals = construct_layers(samples, cover, degree, finest_only, n_jobs, verbose)
    return Model(layers, offset, scale), scale * (samples.Y - _saturated(samples.Y - residuals)[0])


@kernel
def _saturated(values: FloatArray) -> FloatArray:
    out = np.empty((3, *values.shape))
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            out[0, i, j], out[1, i, j], out[2, i, j] = saturate(values[i, j], OUTPUT_KNEE)
    return out
