"""Train charts in torch, on the CPU or a GPU, leaving torch's global state as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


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
