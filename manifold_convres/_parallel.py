"""Run independent blocks of work on threads, or on the joblib backend that the user has chosen."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller below finds it)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Result = TypeVar("Result")
Tasks = Sequence[tuple[Any, ...]]

# Serial kernels that release the GIL leave numba's own thread pool, and so torch's, untouched.
kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


class _Blas:
    """BLAS's thread limit. It is global to the process, so concurrent fits share one claim on it."""

    def __init__(self) -> None:
        self.libraries = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        self.claims = 0
        self.limit: Any = None
        self.allowed = self.cores = joblib.cpu_count()

    def threads(self) -> int:
        if not self.claims:
            self.allowed = min([self.cores, *(lib.num_threads for lib in self.libraries.lib_controllers)])
        return self.allowed


_blas = cache(_Blas)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: the blocks are already parallel, and rounding must not depend on threads."""
    blas = _blas()
    with blas.lock:
        if not blas.claims:
            blas.threads()
            blas.limit = blas.libraries.limit(limits=1)
        blas.claims += 1
    try:
        yield
    finally:
        with blas.lock:
            blas.claims -= 1
            if not blas.claims:
                blas.limit.restore_original_limits()


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None is every core that threadpoolctl and joblib allow, -1 is every core."""
    blas = _blas()
    if n_jobs is None:
        with blas.lock:
            allowed = blas.threads()
        return min(allowed, thread_count(joblib.parallel.get_active_backend()[1] or -1))
    return n_jobs if n_jobs > 0 else max(1, blas.cores + 1 + n_jobs)


def split(count: int, size: float) -> list[slice]:
    """Cut `range(count)` into nearly equal slices of at most `size` items."""
    blocks = max(1, -(-count // max(1, int(size))))
    return [slice(count * b // blocks, count * (b + 1) // blocks) for b in range(blocks)]


def on_threads(
    function: Callable[..., Result], tasks: Tasks, n_jobs: int | None, label: str = ""
) -> list[Result]:
    """Return `function(*task)` for each task, in order. A `label` shows a progress bar."""
    if len(tasks) < 2 or (threads := thread_count(n_jobs)) == 1:
        return _collect((function(*task) for task in tasks), len(tasks), label)
    # joblib's own threads poll for results, which would cost small fits more than their arithmetic.
    with ThreadPoolExecutor(threads) as pool:
        return _collect(pool.map(lambda task: function(*task), tasks), len(tasks), label)


def has_remote_workers() -> bool:
    """Whether `joblib.parallel_config` has chosen a backend that runs tasks in other processes."""
    return not getattr(joblib.parallel.get_active_backend(prefer="threads")[0], "uses_threads", False)


def on_workers(
    function: Callable[..., Result], tasks: Tasks, n_jobs: int | None, label: str = ""
) -> list[Result]:
    """Like `on_threads`, but on the workers of `joblib.parallel_config(backend=...)` if one is active."""
    if len(tasks) < 2 or not has_remote_workers():
        return on_threads(function, tasks, n_jobs, label)
    calls = (joblib.delayed(_remotely)(function, task) for task in tasks)
    return _collect(joblib.Parallel(n_jobs or -1, return_as="generator")(calls), len(tasks), label)


def _remotely(function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    with serial_blas():
        return function(*task)


def _collect(results: Iterable[Result], count: int, label: str) -> list[Result]:
    return list(tqdm(results, label, count, unit="block") if label else results)
