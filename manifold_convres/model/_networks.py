"""The ConvResNets of trained charts, as plain arrays, and the kernel that evaluates them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._util import FloatArray, IntArray, kernel, linalg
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
        :math:`c_g` and :math:`V_g`. A wide chart has one factor, (G, 1, 1), on all `D` columns.
    weights : list of ndarray of shape (G, F, inputs + 1, outputs)
        Every layer and then the readout, laid out as in `nn.batched`.
    depth : int
        Layers in a block.
    bounds : ndarray of shape (G, 2, k)
    owners : ndarray of shape (A,)
        The ensemble of each chart. Charts along a jump share one, which then sees a long stretch of it.
    taps : ndarray of shape (T,)
        The rows that a filter reads, counted from its own. One of length t has the first t.
    device : str
        Where they were trained.
    """

    origins: FloatArray
    axes: FloatArray
    weights: list[FloatArray]
    depth: int
    bounds: FloatArray
    owners: IntArray
    taps: IntArray
    device: str

    def __getitem__(self, slots: IntArray) -> Networks:
        used, owners = np.unique(self.owners[slots], return_inverse=True)
        return replace(
            self, origins=self.origins[used], axes=self.axes[used], weights=[w[used] for w in self.weights],
            bounds=self.bounds[used], owners=owners,
        )  # fmt: skip

    def check(self, count: int, K: int, D: int, k: int) -> None:
        """Raise ValueError unless there are networks of `k` outputs for `count` charts in `D` dimensions."""
        (G, F, _, width), K = self.weights[0].shape, self.n_inputs
        heights, rows = [weight.shape[2] - 1 for weight in self.weights], self._rows
        shapes = [(G, F, height + 1, width) for height in heights[:-1]] + [(G, F, rows * width + K + 1, k)]
        if (
            [array.shape for array in (self.origins, self.axes, self.bounds, self.owners, *self.weights)]
            != [(G, D), (G, 1, 1) if self.is_wide else (G, K, D), (G, 2, k), (count,), *shapes]
            or (rows != K and (rows, heights[0]) != (1, K))
            or any(height % width for height in heights[1:-1])
            or self.taps.ndim != 1
            or not np.isin(self.taps, range(K)).all()
            or max(heights[0], *(height // width for height in heights[:-1])) > len(self.taps)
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
        z, axes = (X[rows] - self.origins[owners])[:, None], self.axes[owners]
        z = z if directions is None else np.concatenate([z, directions[rows]], axis=1)
        z = np.ascontiguousarray(z * axes if self.is_wide else np.einsum("pKD,pJD->pJK", axes, z))
        sizes = np.array([weight.shape[2:] for weight in self.weights])
        jet = _ensembles(z, owners, self._flat, sizes, self.taps, self._rows, self.depth, self.bounds)[
            :, back
        ]
        return jet if directions is None else np.concatenate([jet, np.zeros_like(jet[:1])])

    @property
    def is_wide(self) -> bool:
        """Whether the networks read the ambient columns, and not coordinates along axes."""
        return self.axes.shape[1:] == (1, 1)

    @property
    def n_inputs(self) -> int:
        return self.origins.shape[1] if self.is_wide else self.axes.shape[1]

    @property
    def _rows(self) -> int:
        """How many rows of the last block the readout reads."""
        return (self.weights[-1].shape[2] - 1 - self.n_inputs) // max(self.weights[0].shape[3], 1)

    @cached_property
    def _flat(self) -> FloatArray:
        return np.concatenate(
            [w.reshape(*w.shape[:2], w.shape[2] * w.shape[3]) for w in self.weights], axis=2, dtype=float
        )


@kernel
def _convolve(inputs: FloatArray, weight: FloatArray, taps: IntArray, rows: int) -> FloatArray:
    """Return the filter's response, (J, rows, outputs), to `inputs`, (J, all rows, channels)."""
    J, length, channels = inputs.shape
    count = len(weight) // channels
    windows = np.zeros((J * rows, len(weight)))
    for j, row in np.ndindex(J, rows):
        for tap in range(count):
            for channel in range(channels * (row + taps[tap] < length)):
                windows[j * rows + row, channel * count + tap] = inputs[j, row + taps[tap], channel]
    return linalg.multiply(windows, weight, False).reshape(J, rows, -1)


@kernel
def _ensembles(
    z: FloatArray,
    owners: IntArray,
    weights: FloatArray,
    sizes: IntArray,
    taps: IntArray,
    rows: int,
    depth: int,
    bounds: FloatArray,
) -> FloatArray:
    """Return values and slopes, (J, p, k), of ensemble `owners[i]`, from those of input `z[i]`, (J, K)."""
    (n, J, K), F, width, k = z.shape, weights.shape[1], sizes[0, 1], sizes[-1, 1]
    result, state, hidden = np.zeros((J, n, k)), np.empty((J, rows, width)), np.empty((J, rows, width))
    for i in range(n):
        for member in range(F):
            start, state[:] = 0, 0.0
            for layer in range(len(sizes) - 1):
                size = sizes[layer, 0] * width
                weight = weights[owners[i], member, start : start + size].reshape(-1, width)
                out = _convolve(hidden if layer else z[i].reshape(J, K, 1), weight[:-1], taps, rows)
                start += size
                for row in range(rows):
                    for unit in range(width):
                        out[0, row, unit] += weight[-1, unit]
                        for j in range(J):
                            hidden[j, row, unit] = out[j, row, unit] * (out[0, row, unit] > 0)
                            if (layer + 1) % depth == 0:
                                state[j, row, unit] += hidden[j, row, unit]
                                hidden[j, row, unit] = state[j, row, unit]
            readout = weights[owners[i], member, start:].reshape(-1, k)
            value = linalg.multiply(np.hstack((state.reshape(J, -1), z[i])), readout[:-1], False)
            for output in range(k):
                free = value[0, output] + readout[-1, output]
                clipped = min(max(free, bounds[owners[i], 0, output]), bounds[owners[i], 1, output])
                result[0, i, output] += clipped / F
                for j in range(1, J):
                    result[j, i, output] += value[j, output] * (clipped == free) / F
    return result
