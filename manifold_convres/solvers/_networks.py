"""The ConvResNets of trained charts, as plain arrays. Torch is imported only once they are evaluated."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._types import FloatArray, IntArray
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
        Every layer and then the readout, laid out as in `nn._stack`.
    depth : int
        Layers in a block.
    bounds : ndarray of shape (G, 2, k)
    owners : ndarray of shape (A,)
        The ensemble of each chart. Charts along a jump share one, which then sees a long stretch of it.
    device : str
        Where to evaluate, if this machine has it; otherwise on the CPU.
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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tensors"}

    def check(self, count: int, K: int, k: int) -> None:
        """Raise ValueError unless there are networks of `k` outputs for `count` charts."""
        G, F = self.weights[0].shape[:2]
        if (
            (self.owners.shape, self.bounds.shape) != ((count,), (G, 2, k))
            or self.origins.shape != self.axes.shape[::2]
            or any(array.shape[:2] != (G, F) or array.ndim != 4 for array in self.weights)
            or (len(self.origins), self.weights[-1].shape[3]) != (G, k)
            or self.depth < 1
            or (len(self.weights) - 1) % self.depth
            or not np.isin(self.owners, range(G)).all()
        ):
            raise ValueError("the arrays of a layer's networks do not match")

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
        J, (G, _, k) = 1 if directions is None else directions.shape[1] + 2, self.bounds.shape
        if not len(rows):
            return np.zeros((J, 0, k))
        owners, back = self.owners[slots], None
        if len(self.owners) > G:
            pairs, back = np.unique(rows * np.int64(G) + owners, return_inverse=True)
            rows, owners = np.divmod(pairs, G)
        from ._device import evaluate

        axes = self.axes[owners]
        z = np.einsum("pKD,pD->pK", axes, X[rows] - self.origins[owners])
        values, slopes = evaluate(self._tensors, self.depth, z, owners, self.bounds[owners], J > 1)
        jet = np.zeros((J, len(rows), k))
        jet[0] = values
        if directions is not None:
            jet[1:-1] = (slopes @ axes @ directions[rows].mT).transpose(2, 0, 1)
        return jet if back is None else jet[:, back]

    @cached_property
    def _tensors(self) -> list[Any]:
        from ._device import placed

        return placed(self.weights, self.device)
