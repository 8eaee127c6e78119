"""The charts of the two theorems: the cube as its own chart, and tangent planes over a cover by balls."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .. import nn
from .._util import FloatArray, IntArray
from ..estimators import Atlas
from ._cells import square, unit_clip
from ._domains import Cube, Manifold, ball_volume, climb

Function = Callable[[FloatArray], FloatArray]

_MAX_CHARTS = 30_000
_MAX_ROUNDS = 30


class CubeChart:
    """The identity, with weight one. `TangentCharts` documents the methods."""

    extent = math.inf

    def __init__(self, domain: Cube) -> None:
        self.domain = domain

    def __len__(self) -> int:
        return 1

    def target(self, f: Function, charts: IntArray, z: FloatArray) -> FloatArray:
        return f(z.reshape(-1, self.domain.dim)).reshape(z.shape[:2])

    def locate(self, x: Tensor, levels: int) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        return torch.arange(len(x)), torch.zeros(len(x), dtype=torch.long), x, []

    def layers(
        self, x: nn.Signal, taken: nn.Signal, charts: IntArray, levels: int
    ) -> tuple[list[nn.Signal], list[nn.Signal], nn.Signal]:
        return [x[np.full(len(charts), axis)] for axis in range(len(x))], [], nn.constant(0)


class TangentCharts:
    r"""Balls of radius `r` on a manifold, each projected by :math:`\phi_i(x) = 1/2 + V_i (x - c_i) / (2r)`.

    Parameters
    ----------
    domain : Manifold
    radius : float
    split : int, optional
        If given, chart `i` fits :math:`f \rho_i`, as in the paper, for a partition of unity with this many
        bounded derivatives, and its weight is its step :math:`b_i`. Otherwise it fits `f`, and has the weight
        :math:`\min(b_i, 1 - \sum_{k<i} b_k)`, or zero: a partition of unity that needs no division.
    rng : Generator

    Attributes
    ----------
    centers : ndarray of shape (C, D)
    frames : ndarray of shape (C, d, D)
    extent : float
        The radius of the disc in the cube on which a chart's function is needed.
    ramp_width : float
        The part of :math:`r^2` over which the step falls.
    """

    def __init__(self, domain: Manifold, radius: float, split: int | None, rng: np.random.Generator) -> None:
        self.domain, self.radius, self.split = domain, radius, split
        self.extent, self.ramp_width = (1 / 4, 1 / 4) if split else (1 / 2, 3 / 4)
        self._cover(rng)
        # Fail here rather than in some later call: the corners are the hardest points to reach.
        corners = np.array(list(itertools.product([0.0, 1.0], repeat=domain.dim)))
        some = rng.permutation(len(self))[:500]
        self.inverse(some, np.broadcast_to(corners, (len(some), *corners.shape)))

    def __len__(self) -> int:
        return len(self.centers)

    def _cover(self, rng: np.random.Generator) -> None:
        """Cover samples, and add to them until a search finds no hole in the cover."""
        domain, radius = self.domain, self.radius
        samples = domain.sample(4000, rng)
        fewest = domain.volumes(samples).sum() / (ball_volume(domain.dim) * (radius / 2) ** domain.dim)
        if fewest > _MAX_CHARTS:
            raise ValueError(
                f"This manifold needs over {fewest:.1e} charts of radius {radius:.3g}, and the limit is "
                f"{_MAX_CHARTS:,}. Pass a larger radius, below its reach of {domain.reach:.3g}."
            )
        samples = np.concatenate([samples, domain.sample(10 * math.ceil(fewest), rng)])
        # Atlas sets centres closer than r / 2, for safety. Steps that reach to r do not need that margin.
        spacing = radius if self.split else 1.3 * radius
        for _ in range(_MAX_ROUNDS):
            level = Atlas(radius=spacing, intrinsic_dim=domain.dim).fit(samples).levels_[0]
            self.centers, self.frames = level.centers, level.frames[:, : domain.dim]
            self._tree = KDTree(self.centers)
            fresh = domain.sample(max(5000, 5 * len(self)), rng)
            # A hole can be too small for samples to hit, so walk the barest of them towards it.
            barest = fresh[np.argsort(self._bareness(fresh))[-len(fresh) // 10 :]]
            steps = np.geomspace(0.2, 0.02, 20) * radius * math.sqrt(domain.ambient_dim / domain.dim)
            peaks, bareness = climb(self._bareness, barest, np.minimum(steps, radius), domain.project, rng)
            if bareness.max() < 0:
                return
            fresh = np.concatenate([fresh, peaks])
            samples = np.concatenate([samples, fresh[KDTree(samples).query(fresh)[0] > 0.07 * radius]])
            if len(samples) > 50 * _MAX_CHARTS:
                break
        raise ValueError(
            f"Balls of radius {radius / 2:.3g} do not cover the manifold, even with {len(self):,} of them. "
            "It must be compact; if it is, pass a larger radius."
        )

    def _bareness(self, X: FloatArray) -> FloatArray:
        """Return a number (n,) that is negative where the partition of unity is safe."""
        if self.split:
            return self._tree.query(X)[0] / self.radius - 0.48
        distance = self._tree.query(X, 2 ** (self.domain.dim + 1))[0] / self.radius
        return 1.05 - np.clip((1 - distance**2) / self.ramp_width, 0, 1).sum(axis=1)

    def inverse(self, charts: IntArray, z: FloatArray) -> FloatArray:
        """Return the manifold's points (m, S, D) that have the coordinates `z` (m, S, d) in `charts` (m,)."""
        centers, frames = self.centers[charts, None], self.frames[charts]
        goal = (2 * z - 1) * self.radius
        tolerance = 1e-14 * (self.radius + np.abs(centers).max())
        x = centers + goal @ frames
        for _ in range(200):
            x = self.domain.project(x.reshape(-1, x.shape[2])).reshape(x.shape)
            miss = goal - (x - centers) @ frames.mT
            if np.abs(miss).max() <= tolerance:
                return x
            x = x + miss @ frames
        raise ValueError(
            f"A chart of radius {self.radius:.3g} has no inverse on the whole of its cube. On a manifold "
            f"without boundary, a radius of a quarter of the reach, {self.domain.reach / 4:.3g}, is safe."
        )

    def _near(self, X: FloatArray, radius: float) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the point, the chart and the distance of each pair within `radius`, in that order."""
        pairs = KDTree(X).sparse_distance_matrix(self._tree, radius, output_type="ndarray")
        pairs = pairs[np.argsort(pairs["i"] * len(self) + pairs["j"])]
        return pairs["i"].copy(), pairs["j"].copy(), pairs["v"]

    def target(self, f: Function, charts: IntArray, z: FloatArray) -> FloatArray:
        """Return the values (m, S) that `charts` (m,) should have at the coordinates `z` (m, S, d)."""
        X = self.inverse(charts, z).reshape(-1, self.domain.ambient_dim)
        values = f(X)
        if self.split:
            point, chart, distance = self._near(X, self.radius / 2)
            bump = np.maximum(1 - (2 * distance / self.radius) ** 2, 0) ** self.split
            total = np.bincount(point, bump, len(X))
            if not total.all():
                raise ValueError("The cover has a hole where the domain's sampler seldom draws a point.")
            values = (
                values * np.bincount(point, bump * (chart == charts[point // z.shape[1]]), len(X)) / total
            )
        return values.reshape(z.shape[:2])

    def locate(self, x: Tensor, levels: int) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return the point, chart, coordinates (m, d) and weight of each pair in which a chart has weight."""
        point, chart = map(torch.from_numpy, self._near(x.detach().numpy(), self.radius)[:2])
        offset = (x[point] - torch.tensor(self.centers)[chart]) / self.radius
        weight = unit_clip((1 - square(offset, levels).sum(dim=1)) / self.ramp_width)
        if not self.split and len(point):
            rank = torch.arange(len(point)) - torch.searchsorted(point, point)
            steps = x.new_zeros(len(x), int(rank.max()) + 2).index_put((point, rank + 1), weight)
            weight = unit_clip(steps.cumsum(dim=1)).diff(dim=1)[point, rank]
        point, chart, offset, weight = (part[weight > 0] for part in (point, chart, offset, weight))
        z = (1 + (torch.tensor(self.frames)[chart] * offset[:, None]).sum(dim=2)) / 2
        return point, chart, z, [weight]

    def layers(
        self, x: nn.Signal, taken: nn.Signal, charts: IntArray, levels: int
    ) -> tuple[list[nn.Signal], list[nn.Signal], nn.Signal]:
        """Return the coordinates and the weight for each entry of the sorted `charts`, and each chart's step.

        `taken` is the sum of the steps of all earlier charts.
        """
        distinct, index = np.unique(charts, return_inverse=True)
        distances = [nn.squared_distance(x, self.centers[i], self.radius, levels) for i in distinct]
        weight = steps = nn.ramp_step(nn.concatenate(distances), self.ramp_width)
        if not self.split:
            weight = nn.relu(steps - nn.relu(np.tri(len(steps)) @ steps + taken - 1))
        maps = self.frames[charts].transpose(1, 0, 2) / (2 * self.radius)
        z = [rows @ x + (1 / 2 - (rows * self.centers[charts]).sum(axis=1)) for rows in maps]
        return z, [weight[index]], steps
