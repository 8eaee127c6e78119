r"""Hidden layers that all charts share, and a readout for each chart, both learned from the samples.

A readout a minimises :math:`|y - \Phi a|^2 + \lambda\, a^T C^{-1} a`, for the units' activations
:math:`\Phi`. The penalty is the paper's smoothness constraint: C favours those sums of units whose gradient
changes slowly. The hidden layers and C descend on the marginal likelihood, which also sets each chart's
:math:`\lambda`.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import norm, qmc
from torch import Tensor

from ..._util import FloatArray
from ...model import Architecture
from ...nn.batched import features, random_stack
from ...nn.device import isolated
from ._optimisers import Adam

_BANDS, _WAVES = 5, 48  # octaves of frequency in the penalty, and plane waves in each
_NODES = 8  # for each unit: points at which the units are matched to those waves
_RATES = 0.02, 0.3  # of the hidden layers, and of the penalty's log amplitudes
_DRIFT = 0.05  # the prior standard deviation of a hidden weight about its start
_RIDGES = np.geomspace(1e-9, 1e3, 25)


class Observed(NamedTuple):
    """`m` samples in each of `G` charts, each with a value and `t` slopes. Those of no weight are padding."""

    z: FloatArray  # (G, m, K)
    steps: FloatArray  # (G, m, t, K): a slope is observed as the rise along its step, which also weighs it
    Y: FloatArray  # (G, m, 1 + t, k)
    roots: FloatArray  # (G, m): of the weights

    def take(self, charts: slice | np.ndarray) -> Observed:
        return Observed(*(array[charts] for array in self))


class Shared(NamedTuple):
    """What the charts share."""

    weights: list[FloatArray]  # as in `nn.batched`, for one network; its readout only gives a shape
    depth: int
    root: FloatArray  # (P, P): of C, for the P units, inputs and bias
    losses: FloatArray  # (steps, 2): training and held-out loss, over the variance in the charts


class Readouts(NamedTuple):
    """Those of `G` charts."""

    weights: FloatArray  # (G, P, k)
    held_out: FloatArray  # (G, m, k): the residual of each value, with its sample left out
    usage: FloatArray  # (G,): the degrees of freedom that the samples determine, over P


def learn_shared(
    seen: Observed, shape: Architecture, steps: int, batch: int, seed: int, device: str
) -> Shared:
    """Take `steps` of descent, each on `batch` of the charts."""
    rng, (G, _, K) = np.random.default_rng(seed), seen.z.shape
    with isolated():
        generator = torch.Generator().manual_seed(seed)
        *hidden, readout = (w.to(device, torch.float64) for w in random_stack(1, K, 1, *shape, generator))
        P, mass = readout.shape[1], seen.roots.ravel() ** 2
        nodes = rng.choice(seen.z.reshape(-1, K), _NODES * P, p=mass / mass.sum())
        nodes += 0.15 * (nodes.std(axis=0) + 1e-3) * rng.normal(size=nodes.shape)
        if shape.kernel_size is None:  # kinks in evenly spread directions, each within the samples' range
            directions = norm.ppf(qmc.Halton(K, rng=rng).random(shape.n_channels)).T
            hidden[0][0, :-1] = readout.new_tensor(directions / (nodes @ directions).std(axis=0))
        frequencies = rng.normal(size=(K, _BANDS * _WAVES)) * (2.0 ** np.arange(_BANDS) / 8).repeat(_WAVES)
        waves = readout.new_tensor(np.cos(nodes @ frequencies + rng.uniform(0, 2 * np.pi, _BANDS * _WAVES)))
        points, logs = readout.new_tensor(nodes), readout.new_tensor([[[*-1.5 * np.arange(_BANDS), -5]]])

        def penalty_root(weights: list[Tensor], logs: Tensor) -> Tensor:
            """C sums the combinations of units that form each wave, single units, and any affine function."""
            units, amplitudes = _activations(weights, shape.depth, points), logs.flatten().exp()
            identity = torch.eye(P, dtype=units.dtype, device=device)
            sums = torch.linalg.solve(units.T @ units + 1e-7 * len(units) * identity, units.T @ waves)
            sums = sums * amplitudes[:-1].repeat_interleave(_WAVES)
            alone = amplitudes[-1] ** 2 + 1e-12 + 10 * (torch.arange(P, device=device) >= P - K - 1)
            return torch.linalg.cholesky(sums @ sums.T + alone * identity)

        optimisers, losses = (Adam(hidden, False), Adam([logs], False)), []
        start = [weight.clone() for weight in hidden]
        for step in range(steps):
            *live, live_logs = (weight.detach().requires_grad_() for weight in (*hidden, logs))
            part, weights = seen.take(rng.permutation(G)[:batch]), [*live, readout]
            design = _design(weights, shape.depth, part) @ penalty_root(weights, live_logs)
            ridge = _Ridge(design.detach(), part)
            *gradients, of_logs = torch.autograd.grad(design, [*live, live_logs], ridge.gradient())
            # Without a prior, the hidden layers of a few large charts would learn their noise.
            share = len(part.z) / G / _DRIFT**2
            gradients = [g + share * (w - w0) for g, w, w0 in zip(gradients, hidden, start, strict=True)]
            pace = min(1, 1.5 * (1 - step / steps))
            optimisers[0].step(hidden, gradients, pace * _RATES[0] / (shape.n_blocks * shape.depth))
            optimisers[1].step([logs], [of_logs], pace * _RATES[1])
            losses.append(ridge.losses())
        weights = [weight.float().double() for weight in (*hidden, readout)]  # as a model file holds them
        arrays = [array.cpu().numpy() for array in (*weights, penalty_root(weights, logs))]
        return Shared(arrays[:-1], shape.depth, arrays[-1], np.array([loss.tolist() for loss in losses]))


def solve_readouts(shared: Shared, seen: Observed, device: str) -> Readouts:
    """Return the readouts that fit the charts' samples."""
    with isolated():
        *weights, root = (torch.tensor(array, device=device) for array in (*shared.weights, shared.root))
        ridge = _Ridge(_design(weights, shared.depth, seen) @ root, seen)
        readouts = root @ (ridge.axes @ ridge.coefficients)
        held_out = ridge.held_out() / root.new_tensor(seen.roots[..., None]).clamp(min=1e-150)
        usage = (ridge.sizes * ridge.inverses).mean(dim=1).amax(dim=1)
        return Readouts(*(array.cpu().numpy() for array in (readouts, held_out, usage)))


def _activations(weights: list[Tensor], depth: int, z: Tensor) -> Tensor:
    """Return what a readout reads, (..., P), at the points `z`, (..., K)."""
    units = features(weights, depth, z.reshape(1, -1, z.shape[-1]))[0].unflatten(0, z.shape[:-1])
    return torch.cat([units, z, torch.ones_like(z[..., :1])], dim=-1)


def _design(weights: list[Tensor], depth: int, seen: Observed) -> Tensor:
    """Return the weighted observations, (G, m, 1 + t, P), of each unit."""
    z, steps, roots = (weights[0].new_tensor(array) for array in (seen.z[:, :, None], seen.steps, seen.roots))
    design = _activations(weights, depth, z)
    if steps.numel():
        ahead, behind = (_activations(weights, depth, z + sign * steps) for sign in (1, -1))
        design = torch.cat([design, (ahead - behind) / 2], dim=2)
    return design * roots[..., None, None]


class _Ridge:
    """Ridge regressions on a `design`, (G, m, J, P), in its principal axes, each with its likeliest ridge."""

    def __init__(self, design: Tensor, seen: Observed) -> None:
        self.shape, design = design.shape[1:3], design.flatten(1, 2)
        self.Y = design.new_tensor(seen.Y * seen.roots[..., None, None]).flatten(1, 2)
        self.count, ridges = (
            design.any(dim=2, keepdim=True).sum(dim=1, keepdim=True),
            design.new_tensor(_RIDGES),
        )
        sizes, self.axes = torch.linalg.eigh(design.mT @ design)
        self.sizes, self.rotated = sizes.clamp(min=0)[..., None], design @ self.axes
        moments = self.rotated.mT @ self.Y
        misfits = self.Y.square().sum(dim=1)[..., None] - moments.square().mT @ (1 / (self.sizes + ridges))
        losses = self.count * misfits.clamp(min=1e-30).log() + (self.sizes / ridges).log1p().sum(1, True)
        self.inverses = 1 / (self.sizes + ridges[losses.argmin(dim=2)][:, None])  # (G, P, k)
        self.coefficients = moments * self.inverses
        self.residuals = self.Y - self.rotated @ self.coefficients

    def gradient(self) -> Tensor:
        """Return the gradient of minus the log marginal likelihood in the design."""
        pulls = self.count * self.residuals / ((self.residuals * self.Y).sum(1, True) + 1e-30)
        gradient = self.rotated * self.inverses.sum(dim=2)[:, None] - pulls @ self.coefficients.mT
        return (gradient @ self.axes.mT).unflatten(1, self.shape)

    def held_out(self) -> Tensor:
        """Return the weighted residual, (G, m, k), of each value, when it is left out with its slopes."""
        rows, residuals = (array.unflatten(1, self.shape) for array in (self.rotated, self.residuals))
        leverages = (rows[:, :, :, None] * rows[:, :, None]).flatten(1, 3) @ self.inverses
        leverages = leverages.unflatten(1, (*self.shape, self.shape[1])).permute(0, 1, 4, 2, 3)
        identity = torch.eye(self.shape[1], dtype=rows.dtype, device=rows.device)
        return torch.linalg.solve((1 + 1e-9) * identity - leverages, residuals.mT[..., None])[..., 0, 0]

    def losses(self) -> Tensor:
        values, residuals = (array.unflatten(1, self.shape)[:, :, 0] for array in (self.Y, self.residuals))
        return torch.stack([residuals, self.held_out()]).square().sum(dim=(1, 2, 3)) / (
            values.square().sum() + 1e-300
        )
