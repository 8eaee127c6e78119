"""A fitted function in plain torch operations. The classes of `model` have the formulas."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import ModuleList

from ..atlas import Charts
from ..model import Angle, Fitted, Level, Model, Networks, Polynomials, Warp
from ..nn import Constants, Embedding, GatedCharts, blend, is_eager, true_places
from ..nn.batched import forward, forward_pairs

_CHUNK = 4096  # rows, whose pairs with their charts stay in the cache
_FEW_ENSEMBLES = 16  # up to which each takes its own points; more gather their weights for each point


class FittedModule(torch.nn.Module):
    """Maps points, (n, D), to a fitted estimator's outputs, in the input's dtype.

    It computes in the dtype and on the device of its buffers, and has no parameters. Its derivatives are
    those of that function in every column of the input, off the manifold as well.
    """

    def __init__(self, fitted: Fitted, n_features: int, scalar: bool) -> None:
        super().__init__()
        self.n_features, self.scalar, self.embedding = (
            n_features,
            scalar,
            Embedding(fitted.geometry, n_features),
        )
        self.groups = ModuleList(_Model(group.model) for group in fitted.groups)
        order = np.argsort(np.concatenate([group.outputs for group in fitted.groups]))
        self.link = _Link(order, fitted.link)

    def forward(self, X: Tensor) -> Tensor:
        if X.ndim < 2 or X.shape[1:].numel() != self.n_features:
            raise ValueError(f"X must have shape (n, {self.n_features}), not {tuple(X.shape)}.")
        rows = X.flatten(1).to(self.get_buffer("groups.0.origin"))
        if eager := is_eager(X):
            if not X.isfinite().all():
                raise ValueError(
                    f"X contains NaN or inf, first in row {int((~X.isfinite()).nonzero()[0, 0])}."
                )
            self.embedding.geometry.embed(
                rows.detach().cpu().double().numpy()
            )  # refuses points off the manifold
        parts = rows.split(_CHUNK * (1 if rows.is_cpu else 64)) if eager else [rows]
        latent = [
            torch.cat([group(points) for group in self.groups], 1) for points in map(self.embedding, parts)
        ]
        values = self.link(torch.cat(latent)).to(X.device, X.dtype if X.is_floating_point() else rows.dtype)
        return values[:, 0] if self.scalar else values


class _Model(Constants):
    def __init__(self, model: Model) -> None:
        metric = {} if model.metric is None else {"metric": model.metric}
        super().__init__(origin=model.origin, offset=model.offset, scale=model.scale, **metric)
        self.levels = ModuleList(GatedCharts(level.charts, level.gates) for level in model.levels)
        self.pieces = ModuleList(map(_pieces, model.levels))
        self.has_metric, self.linear_limit = bool(metric), model.linear_limit

    def forward(self, X: Tensor) -> Tensor:
        X = (X - self.origin) @ self.metric if self.has_metric else X - self.origin
        values = blend(self.levels, self.pieces, X, len(self.scale))
        return self.offset + self.scale * (
            _saturate(values, self.linear_limit) if self.linear_limit else values
        )


def _pieces(level: Level) -> torch.nn.Module:
    if isinstance(level.pieces, Networks):
        return _Networks(level.pieces)
    assert isinstance(level.pieces, Polynomials)
    return _Polynomials(level.pieces, level.charts)


class _Polynomials(Constants):
    def __init__(self, pieces: Polynomials, charts: Charts) -> None:
        # Each term is a product of a few entries of a table that has a row for each degree.
        K, (parents, axes, degrees) = pieces.scales.shape[1], pieces.terms.astype(int).transpose(2, 0, 1)
        terms = np.broadcast_to(np.arange(parents.shape[1]), parents.shape)
        factors: list[np.ndarray] = []
        while not factors or terms.any():
            factors.append(np.take_along_axis(degrees * K + axes, terms, axis=1))
            terms = np.take_along_axis(parents, terms, axis=1)
        super().__init__(
            centers=charts.centers, frames=charts.frames, middles=pieces.middles, scales=pieces.scales,
            factors=np.array(factors), shapes=pieces.shapes, coefficients=pieces.coefficients,
        )  # fmt: skip
        self.degree, self.linear_limit = int(degrees.max()), pieces.linear_limit

    def forward(self, X: Tensor, charts: Tensor, slots: Tensor) -> Tensor:
        along = _times(self.frames, charts, X - self.centers[charts])
        u = _saturate((along - self.middles[slots]) * self.scales[slots], self.linear_limit)
        chebyshev = [torch.ones_like(u), u]
        for _ in range(self.degree - 1):
            chebyshev.append(2 * u * chebyshev[-1] - chebyshev[-2])
        table, shapes = torch.cat(chebyshev, 1), self.shapes[slots]
        first, *others = (table.gather(1, factor.index_select(0, shapes)) for factor in self.factors)
        return _times(self.coefficients, slots, math.prod(others, start=first))


class _Networks(Constants):
    def __init__(self, pieces: Networks) -> None:
        weights = {f"weight_{index}": weight for index, weight in enumerate(pieces.weights)}
        super().__init__(
            origins=pieces.origins, axes=pieces.axes, bounds=pieces.bounds, owners=pieces.owners, **weights
        )
        self.names, self.depth, self.taps, self.is_wide = (
            list(weights),
            pieces.depth,
            pieces.taps,
            pieces.is_wide,
        )

    def forward(self, X: Tensor, charts: Tensor, slots: Tensor) -> Tensor:
        owners, weights = self.owners[slots], [getattr(self, name) for name in self.names]
        offsets, (G, F) = X - self.origins[owners], weights[0].shape[:2]
        z = offsets * self.axes[owners, 0] if self.is_wide else _times(self.axes, owners, offsets)
        if G > _FEW_ENSEMBLES:
            members = [
                forward_pairs([w[:, member] for w in weights], self.depth, z, owners) for member in range(F)
            ]
            values = torch.stack(members)
        else:
            values = z.new_zeros(F, z.shape[0], self.bounds.shape[2])
            for owner in range(G):
                own = true_places(owners == owner)
                found = forward([w[owner] for w in weights], self.depth, z[own].expand(F, -1, -1), self.taps)
                values = values.index_add(1, own, found * (owners[own] == owner)[:, None])
        return values.clamp(self.bounds[owners, 0], self.bounds[owners, 1]).mean(0)


class _Link(Constants):
    def __init__(self, order: np.ndarray, link: Warp | Angle | None) -> None:
        super().__init__(order=order, **vars(link) if link else {})
        self.kind = type(link)

    def forward(self, latent: Tensor) -> Tensor:
        z = latent[:, self.order]
        if self.kind is Angle:
            cos, sin = z.chunk(2, 1)
            return self.middles + torch.atan2(sin, cos) * self.period / (2 * math.pi)
        if self.kind is Warp:
            rates = torch.where(self.rates == 0, 1, self.rates)
            z = torch.where(self.rates * z < 0, (rates * z).clamp(max=0).expm1() / rates, z)
            return (self.origins + z).clamp(self.low, self.high)
        return z


def _times(matrices: Tensor, which: Tensor, vectors: Tensor) -> Tensor:
    """Return `matrices[which[p]] @ vectors[p]`. A lone chart's may be too large to copy for each point."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices.index_select(0, which) * vectors[:, None]).sum(2)


def _saturate(t: Tensor, linear_limit: float) -> Tensor:
    width = 1.5 * (1 - linear_limit)
    t = t.clamp(-linear_limit - width, linear_limit + width)
    return t - ((t - linear_limit).relu() ** 3 - (-t - linear_limit).relu() ** 3) / (3 * width**2)
