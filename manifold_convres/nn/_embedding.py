"""`Geometry.embed` in plain torch operations."""

import math

import numpy as np
import torch
from torch import Tensor

from ..manifolds import NEWTON_STEPS, Angles, Geometry, LonLat, Mesh, Product, Quaternions, Space
from ..manifolds.mesh import NEAR, ON
from ._blend import Constants


def is_eager(X: Tensor) -> bool:
    """Whether the numbers of `X` can be read: it is not being exported, compiled or transformed."""
    return not torch.compiler.is_compiling() and torch.func.debug_unwrap(X) is X


class Embedding(torch.nn.Module):
    """Maps rows of `n_features` columns to a geometry's embedded points. It checks nothing."""

    def __init__(self, geometry: Geometry, n_features: int) -> None:
        super().__init__()
        self.geometry, self.mesh = geometry, _MeshEmbedding(geometry) if isinstance(geometry, Mesh) else None
        if isinstance(geometry, Product):
            self.counts = geometry.counts(n_features)
            self.factors = torch.nn.ModuleList(map(Embedding, geometry.factors, self.counts, strict=True))

    def forward(self, X: Tensor) -> Tensor:
        match geometry := self.geometry:
            case Product():
                return torch.cat(
                    [f(part) for f, part in zip(self.factors, X.split(self.counts, 1), strict=True)], 1
                )
            case LonLat():
                lon, lat = (X * (math.pi / 180 if geometry.degrees else 1)).unbind(1)
                return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], 1)
            case Angles():
                radians = X * (math.pi / 180 if geometry.degrees else 1)
                return torch.cat([radians.cos(), radians.sin()], 1)
            case Quaternions():
                unit = X / X.square().sum(1, keepdim=True).sqrt()
                return torch.stack(geometry.matrix_entries(unit.unbind(1)), 1)
            case Space() if geometry.factors:
                parts = []
                for factor, points in geometry.factor_blocks(X):
                    for _ in range(NEWTON_STEPS):
                        points = factor.step(points)
                    parts.append(torch.flatten(points, 1))
                return torch.cat(parts, 1)
        return self.mesh(X) if self.mesh else X


class _MeshEmbedding(Constants):
    def __init__(self, mesh: Mesh) -> None:
        state, loose = mesh.state(), np.setdiff1d(np.arange(len(mesh.vertices)), mesh.faces)
        super().__init__(coordinates=state["coordinates"], faces=mesh.faces, loose=loose)
        self.mesh, self.size, self.has_loose = mesh, mesh.size, len(loose) > 0

    def forward(self, X: Tensor) -> Tensor:
        if is_eager(X):
            face = torch.as_tensor(
                self.mesh.barycentric(X.detach().cpu().double().numpy())[0], device=X.device
            )
        else:  # no search tree of boxes has a fixed number of steps, so every face is tried
            corners = self.coordinates[self.faces, :3]
            face = (X.detach()[:, None] - _closest(X.detach()[:, None], corners)).square().sum(2).argmin(1)
        points = _closest(X, self.coordinates[self.faces[face]])
        offsets = X - points[:, :3]
        squares = offsets.square().sum(1, keepdim=True) / self.size**2
        kept = offsets * (1 - NEAR / squares.clamp(min=NEAR**2).sqrt()) * (squares > NEAR**2)
        points = torch.cat([points[:, :3] + kept, points[:, 3:]], 1)
        if not self.has_loose:
            return points
        gaps, vertex = (X[:, None] - self.coordinates[self.loose, :3]).square().sum(2).min(1)
        alone = (squares > ON**2) & (gaps[:, None] < (ON * self.size) ** 2)
        return torch.where(alone, self.coordinates[self.loose[vertex]], points)


def _closest(X: Tensor, corners: Tensor) -> Tensor:
    """Return the points of triangles, (..., 3, E), that are closest to `X` in the first three coordinates."""
    origin, sides = corners[..., 0, :], corners[..., 1:, :] - corners[..., :1, :]
    a, b, p = sides[..., 0, :3], sides[..., 1, :3], X - origin[..., :3]
    aa, ab, bb, ap, bp = ((u * v).sum(-1) for u, v in ((a, a), (a, b), (b, b), (a, p), (b, p)))
    flat = aa * bb - ab * ab <= 1e-14 * aa * bb
    determinant, tiny = torch.where(flat, 1, aa * bb - ab * ab), torch.finfo(X.dtype).tiny ** 0.25
    s, t = (bb * ap - ab * bp) / determinant, (aa * bp - ab * ap) / determinant
    cc, cp = aa - 2 * ab + bb, aa - ab - ap + bp
    u, v, w = ((along / (length + tiny)).clamp(0, 1) for along, length in ((ap, aa), (bp, bb), (cp, cc)))
    on_a, on_b, on_c = u * (u * aa - 2 * ap), v * (v * bb - 2 * bp), w * (w * cc - 2 * cp) + aa - 2 * ap
    inside, third = (
        (s > -1e-12) & (t > -1e-12) & (s + t < 1 + 1e-12) & ~flat,
        on_c < torch.minimum(on_a, on_b),
    )
    s = torch.where(inside, s, torch.where(third, 1 - w, u * (on_a <= on_b)))
    t = torch.where(inside, t, torch.where(third, w, v * (on_a > on_b)))
    return origin + s[..., None] * sides[..., 0, :] + t[..., None] * sides[..., 1, :]
