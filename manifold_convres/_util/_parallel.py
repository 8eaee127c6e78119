"""Run independent blocks of work on threads, or on the joblib backend that the user has chosen."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller below finds it)
from threadpoolctl import OpenBLASController, ThreadpoolController
from tqdm import tqdm

type Tasks = Sequence[tuple[Any, ...]]


class _Blas:
    """The loaded BLAS libraries. Some have a limit for each thread, and the others one for the process."""

    def __init__(self) -> None:
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self.per_thread = [
            lib
            for lib in self.libraries
            if lib.internal_api == "mkl" or getattr(lib, "threading_layer", "") == "openmp"
        ]
        self.shared = [lib for lib in self.libraries if lib not in self.per_thread]
        self.lock = threading.Lock()
        self.claims = 0  # concurrent fits share one claim on the limit of the process
        self.limits: list[int] = []
        self.allowed = self.cores = joblib.cpu_count()

    def threads(self) -> int:
        if not self.claims:
            self.allowed = min([self.cores, *(lib.num_threads for lib in self.libraries)])
        return self.allowed


_blas = cache(_Blas)


def _swap_limits(libraries: list[Any], limits: Iterable[int]) -> list[int]:
    """Set each library's limit, and return those that they had."""
    before = [lib.num_threads for lib in libraries]
    for lib, limit in zip(libraries, limits, strict=True):
        # threadpoolctl ignores every thread but the first that set OpenBLAS's limit, until told to forget it.
        OpenBLASController.clear_controlling_thread(force=True)
        lib.set_num_threads(limit)
        OpenBLASController.clear_controlling_thread()
    return before


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: the blocks are already parallel, and rounding must not depend on threads."""
    blas = _blas()
    with blas.lock:
        if not blas.claims:
            blas.threads()
            blas.limits = _swap_limits(blas.shared, [1] * len(blas.shared))
        own = _swap_limits(blas.per_thread, [1] * len(blas.per_thread))
        blas.claims += 1
    try:
        yield
    finally:
        with blas.lock:
            blas.claims -= 1
            _swap_limits(blas.per_thread, own)
            if not blas.claims:
                _swap_limits(blas.shared, blas.limits)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None is every core that threadpoolctl and joblib allow, -1 is every core."""
    blas = _blas()
    if n_jobs is None:
        with blas.lock:
            allowed = blas.threads()
        return min(allowed, thread_count(_configured_jobs()))
    return n_jobs if n_jobs > 0 else max(1, blas.cores + 1 + n_jobs)


def worker_count(n_jobs: int | None) -> int:
    """Return how many blocks `on_workers` should be given at least. A cluster may still be growing."""
    if has_remote_workers():
        return max(2, joblib.effective_n_jobs(n_jobs or _configured_jobs()))
    return thread_count(n_jobs)


def split(count: int, size: float) -> list[slice]:
    """Cut `range(count)` into nearly equal slices of at most `size` items."""
    blocks = max(1, -(-count // max(1, int(size))))
    return [slice(count * b // blocks, count * (b + 1) // blocks) for b in range(blocks)]


def on_threads[Result](
    function: Callable[..., Result], tasks: Tasks, n_jobs: int | None, label: str = ""
) -> list[Result]:
    """Return `function(*task)` for each task, in order. A `label` shows a progress bar."""
    if len(tasks) < 2 or (threads := min(thread_count(n_jobs), len(tasks))) == 1:
        return _collect((function(*task) for task in tasks), len(tasks), label)
    results: dict[int, Result] = {}
    waiting = enumerate(tasks)

    def work(bar: Any) -> None:
        try:
            with serial_blas():
                for place, task in waiting:
                    results[place] = function(*task)
                    if bar is not None:
                        bar.update(len(results) - bar.n)
        finally:
            deque(waiting, 0)  # after an error, the others stop too

    # The caller works as well: waking it for each result would cost small fits more than their arithmetic.
    with (
        tqdm(None, label, len(tasks), unit="block") if label else nullcontext() as bar,
        ThreadPoolExecutor(threads - 1) as pool,
    ):
        helpers = [pool.submit(work, bar) for _ in range(threads - 1)]
        work(bar)
        for helper in helpers:
            helper.result()
    return [results[place] for place in range(len(tasks))]


def has_remote_workers() -> bool:
    """Whether `joblib.parallel_config` has chosen a backend that runs tasks in other processes."""
    return not getattr(joblib.parallel.get_active_backend(prefer="threads")[0], "uses_threads", False)


def on_workers[Result](
    function: Callable[..., Result], tasks: Tasks, n_jobs: int | None, label: str = ""
) -> list[Result]:
    """Like `on_threads`, but on the workers of `joblib.parallel_config(backend=...)` if one is active."""
    if len(tasks) < 2 or not has_remote_workers():
        return on_threads(function, tasks, n_jobs, label)
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    run = joblib.Parallel(n_jobs or _configured_jobs(), return_as="generator" if streams else "list")
    return _collect(run(joblib.delayed(_serially)(function, task) for task in tasks), len(tasks), label)


def _configured_jobs() -> int:
    return joblib.parallel.get_active_backend()[1] or -1


def _serially[Result](function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    with serial_blas():
        return function(*task)


def _collect[Result](results: Iterable[Result], count: int, label: str) -> list[Result]:
    return list(tqdm(results, label, count, unit="block") if label else results)
