"""Gradient descent on a block of charts at once: a pure function of their points and targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._util import FloatArray
from ...nn.batched import forward, random_stack
from ...nn.device import isolated
from ._optimisers import Adam
from ._training_sets import CHECK_EVERY, Batch, Settings

_SLACK = 1.25  # held-out errors are noisy, so later weights are preferred unless they are this much worse


class Outcome(NamedTuple):
    """What `descend` returns for `G` charts with `F` networks each."""

    weights: list[FloatArray]  # each (G, F, inputs + 1, outputs)
    losses: FloatArray  # (checks, 2): training and held-out loss, summed over the charts


def descend(batch: Batch, settings: Settings, seed: int, device: str) -> Outcome:
    """Train `settings.folds` networks a chart. Network f is validated on fold f, and learns from the rest.

    A chart keeps the latest weights whose held-out loss is near its lowest, and leaves the batch once that
    loss has stayed higher for a third of the steps.
    """
    with isolated():
        z, Y, mass, bounds, folds = (torch.as_tensor(array, device=device) for array in batch)
        (G, _, K), F = z.shape, settings.folds
        held = (folds[:, None] == torch.arange(F, device=device)[:, None]).flatten(0, 1)[..., None]
        z, Y, mass, bounds = (a.repeat_interleave(F, dim=0) for a in (z, Y, mass[..., None], bounds))
        training, validation = _shares(mass * ~held), _shares(mass * held)

        means = (training * Y).sum(dim=1, keepdim=True)
        size = (training * (Y - means) ** 2).sum(dim=1, keepdim=True).sqrt().clamp(min=1e-7)
        Y, bounds = (Y - means) / size, (bounds - means) / size

        # Every chart starts alike, so that its result does not depend on how the charts are cut into blocks.
        start = random_stack(F, K, Y.shape[2], *settings.architecture, torch.Generator().manual_seed(seed))
        weights = [weight.to(device).repeat(G, 1, 1) for weight in start]
        weights, losses = _optimise(weights, [z, Y, training, validation, bounds], settings)
        weights[-1] *= size
        weights[-1][:, -1:] += means
        return Outcome([weight.unflatten(0, (G, F)).cpu().numpy() for weight in weights], losses)


def _optimise(
    weights: list[Tensor], data: list[Tensor], settings: Settings
) -> tuple[list[Tensor], FloatArray]:
    F, steps = settings.folds, settings.steps
    kept, optimiser = [weight.clone() for weight in weights], Adam(weights, settings.rotated)
    active = torch.arange(len(weights[0]), device=weights[0].device)
    lowest, age = weights[0].new_full((len(active),), torch.inf), torch.zeros_like(active)
    latest, history = weights[0].new_zeros(len(active), 2), []
    for step in range(steps + 1):
        z, Y, training, validation, bounds = data
        live = [weight.detach().requires_grad_() for weight in weights]
        outputs = forward(live, settings.architecture.depth, z)
        # Clipping here, unseen by the gradient, turns the squared error of labels into a squared hinge.
        errors = outputs.detach().clamp(bounds[:, :1], bounds[:, 1:]) - Y
        pull = errors.clamp(-settings.huber, settings.huber)
        gradients = list(torch.autograd.grad(outputs, live, training * pull))
        if step % CHECK_EVERY == 0:
            loss = (pull * (2 * errors - pull)).mean(dim=2, keepdim=True)
            latest[active] = torch.cat([training * loss, validation * loss], dim=2).sum(dim=1)
            history.append(latest.sum(dim=0) / F)
            held_out = latest[active, 1].view(-1, F).mean(dim=1).repeat_interleave(F)
            lowest = torch.fmin(lowest, held_out)
            good = held_out <= _SLACK * lowest
            for best, weight in zip(kept, weights, strict=True):
                best[active] = torch.where(good[:, None, None], weight, best[active])
            age = torch.where(good, 0, age + CHECK_EVERY)
            going = age < steps / 3
            if not going.any():
                break
            if not going.all():
                active, lowest, age = active[going], lowest[going], age[going]
                weights, data, gradients = (_select(part, going) for part in (weights, data, gradients))
                optimiser.state = [_select(state, going) for state in optimiser.state]
        optimiser.step(weights, gradients, settings.rate * min(1, (step + 1) / 5, 1.5 * (1 - step / steps)))
    history += history[-1:] * (steps // CHECK_EVERY + 1 - len(history))
    return kept, torch.stack(history).cpu().numpy().astype(np.float64)


def _shares(mass: Tensor) -> Tensor:
    return mass / mass.sum(dim=1, keepdim=True).clamp(min=1e-30)


def _select(tensors: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    return [tensor[rows] for tensor in tensors]
