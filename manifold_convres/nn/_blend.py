"""The partition of unity of `atlas.partition`, in plain torch operations."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._util import FloatArray
from ..atlas import Charts

#: Maps points (p, D), and the chart and the piece of each, to values (p, k).
Pieces = Callable[[Tensor, Tensor, Tensor], Tensor]


class Constants(torch.nn.Module):
    """A module whose arrays follow it to any device, and are not trained."""

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name, array in arrays.items():
            dtype = torch.float64 if np.asarray(array).dtype.kind == "f" else torch.long
            self.register_buffer(name, torch.tensor(np.array(array), dtype=dtype), persistent=False)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)


def true_places(mask: Tensor) -> Tensor:
    """Return indices that include those at which a flat `mask` is true. Under `vmap` they must be all."""
    try:
        return mask.nonzero()[:, 0]
    except RuntimeError:
        return torch.arange(mask.shape[0], device=mask.device)


class GatedCharts(Constants):
    """One level's charts and gates. A point visits only the charts that hold it."""

    def __init__(self, charts: Charts, gates: FloatArray) -> None:
        _, _, planes, children, starts, balls = charts.index
        super().__init__(
            planes=planes, branches=children, starts=starts, balls=balls, centers=charts.centers,
            first_axes=charts.frames[:, 0], narrowing=charts.narrowing, steepness=4 / charts.radii**2,
            gates=gates, slots=(np.cumsum(gates > 0) - 1).clip(0),
        )  # fmt: skip
        self.full_cover, self.longest, self.depth = charts.full_cover, int(np.diff(starts).max()), 0
        cuts = np.arange(min(len(planes), 1))
        while len(cuts := cuts[cuts >= 0]):
            cuts, self.depth = children[cuts].ravel(), self.depth + 1

    def forward(self, X: Tensor, left: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return rows, charts and weights of the pairs, and what is then `left` of each row's weight."""
        rows, charts, listed = self._candidates(X.detach(), left > 0)
        near = true_places(listed & (self._distances(X.detach(), rows, charts) < 1))
        rows, charts = rows[near], charts[near]
        bumps = (1 - self._distances(X, rows, charts)).relu() ** 3 * listed[near]
        gated = bumps * self.gates[charts]
        total, refused = (torch.zeros_like(left).index_add(0, rows, b) for b in (bumps, bumps - gated))
        share = left / (total + self.full_cover / 3 * (1 - total / self.full_cover).relu() ** 3)
        left = (left - share * (total - refused)) * ((total < self.full_cover) | (refused > 0))
        open_ = true_places(gated > 0)
        return rows[open_], charts[open_], (share[rows] * gated)[open_], left

    def _candidates(self, X: Tensor, active: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Walk down the `BallIndex`. Return pairs of a row and a chart, and whether its cell lists it."""
        node = torch.full_like(active, 0 if self.depth else -1, dtype=torch.long)
        for _ in range(self.depth):
            cut = node.clamp(min=0)
            side = ((self.planes[cut, :-1] * X).sum(dim=1) >= self.planes[cut, -1]).long()
            node = torch.where(node < 0, node, self.branches[cut, side])
        places = self.starts[-1 - node, None] + torch.arange(self.longest, device=X.device)
        listed = ((places < self.starts[-node, None]) & active[:, None]).flatten()
        pairs = true_places(listed)
        return pairs // self.longest, self.balls[places.flatten()[pairs] * listed[pairs]], listed[pairs]

    def _distances(self, X: Tensor, rows: Tensor, charts: Tensor) -> Tensor:
        offsets = X.index_select(0, rows) - self.centers.index_select(0, charts)
        squares, along = (
            (offsets * offsets).sum(dim=1),
            (offsets * self.first_axes.index_select(0, charts)).sum(dim=1),
        )
        return (squares + self.narrowing[charts] * (squares - along * along)) * self.steepness[charts]


def blend(levels: Iterable[Any], pieces: Iterable[Pieces], X: Tensor, k: int) -> Tensor:
    r"""Return :math:`\sum_i \rho_i(x)\, f_i(x)`, (n, k), over `levels` of `GatedCharts`."""
    left, result = torch.ones_like(X[:, 0]), X.new_zeros(X.shape[0], k)
    for level, own in zip(levels, pieces, strict=True):
        rows, charts, weights, left = level(X, left)
        values = own(X.index_select(0, rows), charts, level.slots[charts])
        result = result.index_add(0, rows, weights[:, None] * values)
    return result
