"""Run trained charts in torch, on the CPU or a GPU, leaving torch's global state as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from .._types import FloatArray, IntArray
from ..nn._stack import forward_pairs


def has_device(name: str) -> bool:
    """Whether `name`, which is "cpu", "cuda" or "cuda:N", can be used here."""
    return name == "cpu" or (torch.device(name).index or 0) < torch.cuda.device_count()


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def isolated() -> Iterator[None]:
    """Give this thread autograd, full precision and one core, whatever the caller has switched on or off.

    Blocks already run in parallel. OpenMP's limit, unlike `torch.set_num_threads`, belongs to one thread.
    """
    torch.get_num_threads()  # torch sets a thread's limit on first use, which would undo ours
    with (
        _openmp().limit(limits=1),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autograd.set_multithreading_enabled(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def placed(weights: list[FloatArray], device: str) -> list[Tensor]:
    """Copy weights to `device`, or to the CPU on a machine without it."""
    with isolated():
        return [torch.tensor(weight, device=device if has_device(device) else "cpu") for weight in weights]


def evaluate(
    weights: list[Tensor], depth: int, z: FloatArray, owners: IntArray, bounds: FloatArray, slopes: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the values, (p, k), of ensemble `owners[i]` at `z[i]`, and if asked their slopes, (p, k, K).

    The arithmetic is float64, so that a point's result depends on its batch only in the last digits.
    """
    with isolated():
        points, which, limits = (torch.as_tensor(a, device=weights[0].device) for a in (z, owners, bounds))
        points.requires_grad_(slopes)
        members = [
            forward_pairs([weight[:, member] for weight in weights], depth, points, which)
            for member in range(weights[0].shape[1])
        ]
        values = torch.stack(members).clamp(limits[:, 0], limits[:, 1]).mean(dim=0)
        jacobian = np.zeros((len(z), values.shape[1] * slopes, z.shape[1]))
        for output in range(jacobian.shape[1]):
            (slope,) = torch.autograd.grad(values[:, output].sum(), points, retain_graph=True)
            jacobian[:, output] = slope.cpu().numpy()
        return values.detach().cpu().numpy(), jacobian
