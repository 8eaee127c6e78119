"""Stochastic gradient descent on the one network of a wide chart."""

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from ..._util import BoolArray, FloatArray
from ...nn.batched import forward, random_stack
from ...nn.device import isolated
from ._optimisers import Adam, Muon
from ._training_sets import Schedule

_BATCH = 32
_RATES = 0.01, 0.05  # of Adam and of Muon
_JITTER = 0.1  # of the columns' spread: noise on the inputs of a classifier, which penalises its gradient
_CHECKS = 10


def descend_in_batches(
    z: FloatArray,
    Y: FloatArray,
    weights: FloatArray,
    held: BoolArray,
    schedule: Schedule,
    seed: int,
    device: str,
    label: str,
) -> tuple[list[FloatArray], FloatArray]:
    """Learn `Y`, (n, k), from `z`, (n, D), without the rows `held`. A `label` shows a progress bar.

    Return the weights, each (1, 1, inputs + 1, outputs), and the training and held-out loss, (checks, 2).
    """
    (shape, taps, steps, labels, placed), (_, D), k = schedule, z.shape, Y.shape[1]
    means, units = Y.mean(axis=0), 1 if labels else Y.std(axis=0) + 1e-30
    rng, chances = np.random.default_rng(seed), weights * ~held / (weights @ ~held)
    batches, checked = rng.choice(len(z), (steps, _BATCH), p=chances), np.flatnonzero(held)[:256]
    with isolated():
        generator, rows = torch.Generator().manual_seed(seed), 1 if taps is None else D
        length = None if taps is None else len(taps)
        first, *hidden, _ = random_stack(1, D, k, *shape[:3], length, generator)
        first[:, -1] *= 0.3  # most of a signal lies near its mean
        # All rows share one readout, to which each may add its own. The last is the bias.
        readout = [torch.zeros(1, size, k) for size in (shape.n_channels, rows * shape.n_channels, 1)]
        stack = torch.cat(hidden) if hidden else torch.zeros(0, 1, 1)
        parameters = [weight.float().to(device) for weight in (stack, first, *readout)]
        inputs, targets = (
            torch.as_tensor(a, dtype=torch.float32, device=device) for a in (z, (Y - means) / units)
        )
        offset = targets.new_tensor(means)

        def network(parameters: list[Tensor]) -> list[Tensor]:
            stack, first, shared, own, bias = parameters
            learned = (shared.repeat(1, rows, 1) + placed * own) / rows
            return [first, *stack[:, None], torch.cat([learned, bias.new_zeros(1, D, k), bias], dim=1)]

        def loss(parameters: list[Tensor], which: np.ndarray, jitter: float) -> Tensor:
            x = inputs[which] + jitter * inputs.new_tensor(rng.normal(size=(len(which), D)))
            errors = targets[which] - forward(network(parameters), shape.depth, x[None], taps)[0]
            return ((errors * (targets[which] + offset)).relu() if labels else errors).square().mean()

        muon, adam, recent = Muon(parameters[0]), Adam(parameters[1:], False), []
        history: list[list[float]] = []
        for step in trange(steps, desc=label, unit="step") if label else range(steps):
            live = [weight.detach().requires_grad_() for weight in parameters]
            value = loss(live, batches[step], _JITTER * labels)
            gradients = torch.autograd.grad(value, live, materialize_grads=True)
            pace = min(10 * (step + 1) / steps, (1 - step / steps) / 0.9)
            adam.step(parameters[1:], gradients[1:], pace * _RATES[0] * min(1, 32 / shape.n_channels))
            muon.step(parameters[0], gradients[0], pace * _RATES[1])
            recent.append(value.detach())
            if (step + 1) * _CHECKS // steps > len(history):
                history.append([torch.stack(recent).mean().item(), loss(parameters, checked, 0).item()])
                recent = []
        arrays = [weight.cpu().numpy()[None] for weight in network(parameters)]
    arrays[-1] *= units
    arrays[-1][:, :, -1] += means
    return arrays, np.array(history)
