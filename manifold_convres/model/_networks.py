"""The ConvResNets of trained charts, as plain arrays, and the kernel that evaluates them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, kernel
from ..atlas import Charts


class Architecture(NamedTuple):
    """The shape of each network, as `nn.ConvResNetAtlas` describes it."""

    n_blocks: int
    n_channels: int
    depth: int
    kernel_size: int | None

    @property
    def n_units(self) -> int:
        """ReLU units in one row of a network."""
        return self.n_blocks * self.depth * self.n_channels


@dataclass(frozen=True)
class Networks:
    r"""`G` ensembles of `F` ConvResNets each, which serve `A` charts.

    Ensemble g gives the mean of its networks, each clipped to `bounds[g]`, at :math:`z = V_g (x - c_g)`.

    Attributes
    ----------
    origins : ndarray of shape (G, D)
    axes : ndarray of shape (G, K, D)
        :math:`c_g` and :math:`V_g`.
    weights : list of ndarray of shape (G, F, inputs + 1, outputs)
        Every layer and then the readout, laid out as in `nn.batched`.
    depth : int
        Layers in a block.
    bounds : ndarray of shape (G, 2, k)
    owners : ndarray of shape (A,)
        The ensemble of each chart. Charts along a jump share one, which then sees a long stretch of it.
    device : str
        Where they were trained.
    """

    origins: FloatArray
    axes: FloatArray
    weights: list[FloatArray]
    depth: int
    bounds: FloatArray
    owners: IntArray
    device: str

    def __getitem__(self, slots: IntArray) -> "Networks":
        used, owners = np.unique(self.owners[slots], return_inverse=True)
        return replace(
            self, origins=self.origins[used], axes=self.axes[used], weights=[w[used] for w in self.weights],
            bounds=self.bounds[used], owners=owners,
        )  # fmt: skip

    def check(self, count: int, K: int, D: int, k: int) -> None:
        """Raise ValueError unless there are networks of `k` outputs for `count` charts in `D` dimensions."""
        (G, F, _, width), K = self.weights[0].shape, self.axes.shape[1]
        heights, rows = [weight.shape[2] - 1 for weight in self.weights], self._rows
        shapes = [(G, F, height + 1, width) for height in heights[:-1]] + [(G, F, rows * width + K + 1, k)]
        if (
            [array.shape for array in (self.origins, self.axes, self.bounds, self.owners, *self.weights)]
            != [(G, D), (G, K, D), (G, 2, k), (count,), *shapes]
            or (rows != K and (rows, heights[0]) != (1, K))
            or any(height % width for height in heights[1:-1])
            or min(F, self.depth, *heights) < 1
            or (len(self.weights) - 1) % self.depth
            or not np.isin(self.owners, range(G)).all()
        ):
            raise ValueError("the arrays of a level's networks do not match")

    def jets(
        self,
        charts: Charts,
        X: FloatArray,
        rows: IntArray,
        which: IntArray,
        slots: IntArray,
        directions: FloatArray | None,
    ) -> FloatArray:
        """Return jets, (J, pairs, k), of piece `slots[p]` at `X[rows[p]]`. ReLU networks do not bend."""
        # Charts that share an ensemble need it only once at each point.
        pairs, back = np.unique(self.owners[slots] * len(X) + rows, return_inverse=True)
        owners, rows = np.divmod(pairs, max(len(X), 1))
        axes = self.axes[owners]
        z = np.einsum("pKD,pD->pK", axes, X[rows] - self.origins[owners])[:, None]
        if directions is not None:
            z = np.concatenate([z, directions[rows] @ axes.mT], axis=1)
        z = np.ascontiguousarray(z)
        sizes = np.array([weight.shape[2:] for weight in self.weights])
        jet = _ensembles(z, owners, self._flat, sizes, self._rows, self.depth, self.bounds)[:, back]
        return jet if directions is None else np.concatenate([jet, np.zeros_like(jet[:1])])

    @property
    def _rows(self) -> int:
        """How many rows of the last block the readout reads."""
        return (self.weights[-1].shape[2] - 1 - self.axes.shape[1]) // max(self.weights[0].shape[3], 1)

    @cached_property
    def _flat(self) -> FloatArray:
        return np.concatenate(
            [w.reshape(*w.shape[:2], w.shape[2] * w.shape[3]) for w in self.weights], axis=2, dtype=float
        )


@kernel
def _convolve(inputs: FloatArray, weight: FloatArray, taps: int, out: FloatArray) -> None:
    """Add to `out`, (J, rows, outputs), the filter's response to `inputs`, (J, rows, channels)."""
    for j in range(len(out)):
        for row in range(out.shape[1]):
            for tap in range(min(taps, inputs.shape[1] - row)):
                for channel in range(inputs.shape[2]):
                    value = inputs[j, row + tap, channel]
                    if value != 0:
                        for output in range(out.shape[2]):
                            out[j, row, output] += value * weight[channel * taps + tap, output]


@kernel
def _ensembles(
    z: FloatArray,
    owners: IntArray,
    weights: FloatArray,
    sizes: IntArray,
    rows: int,
    depth: int,
    bounds: FloatArray,
) -> FloatArray:
    """Return values and slopes, (J, p, k), of ensemble `owners[i]`, from those of input `z[i]`, (J, K)."""
    (n, J, K), F, width, k = z.shape, weights.shape[1], sizes[0, 1], sizes[-1, 1]
    result, value = np.zeros((J, n, k)), np.empty((J, 1, k))
    state, hidden, out = np.empty((J, rows, width)), np.empty((J, rows, width)), np.empty((J, rows, width))
    for i in range(n):
        for member in range(F):
            start, state[:] = 0, 0.0
            for layer in range(len(sizes) - 1):
                size = sizes[layer, 0] * width
                weight = weights[owners[i], member, start : start + size].reshape(-1, width)
                inputs = hidden if layer else z[i].reshape(J, K, 1)
                start, out[:] = start + size, 0.0
                _convolve(inputs, weight, (len(weight) - 1) // inputs.shape[2], out)
                for row in range(rows):
                    for unit in range(width):
                        out[0, row, unit] += weight[-1, unit]
                        for j in range(J):
                            hidden[j, row, unit] = out[j, row, unit] * (out[0, row, unit] > 0)
                            if (layer + 1) % depth == 0:
                                state[j, row, unit] += hidden[j, row, unit]
                                hidden[j, row, unit] = state[j, row, unit]
            readout, value[:] = weights[owners[i], member, start:].reshape(-1, k), 0.0
            _convolve(state.reshape(J, 1, -1), readout, 1, value)
            _convolve(z[i].reshape(J, 1, K), readout[rows * width :], 1, value)
            for output in range(k):
                free = value[0, 0, output] + readout[-1, output]
                clipped = min(max(free, bounds[owners[i], 0, output]), bounds[owners[i], 1, output])
                result[0, i, output] += clipped / F
                for j in range(1, J):
                    result[j, i, output] += value[j, 0, output] * (clipped == free) / F
    return result
