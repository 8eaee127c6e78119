"""Array types, threads and kernels, jets, atomic writes and dense algebra."""

from ._atomic import atomic_write
from ._checks import check_count, check_counts, check_length
from ._kernels import borrowed, inlined, kernel, leaf
from ._parallel import (
    has_remote_workers,
    on_threads,
    on_workers,
    serial_blas,
    split,
    thread_count,
    worker_count,
)
from ._types import BoolArray, FloatArray, IntArray
from ._vectors import lengths, unit

__all__ = [
    "BoolArray",
    "FloatArray",
    "IntArray",
    "atomic_write",
    "borrowed",
    "check_count",
    "check_counts",
    "check_length",
    "has_remote_workers",
    "inlined",
    "kernel",
    "leaf",
    "lengths",
    "on_threads",
    "on_workers",
    "serial_blas",
    "split",
    "thread_count",
    "unit",
    "worker_count",
]
