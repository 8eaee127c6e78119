"""Threads, processes, signals and caches: a fit behaves the same wherever it runs."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event, Timer

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from shapes import smooth, sphere
from threadpoolctl import threadpool_info, threadpool_limits

import manifold_convres
from manifold_convres import ManifoldRegressor
from manifold_convres._util import on_workers, serial_blas
from manifold_convres.atlas import BallIndex

X = sphere(500)
y = smooth(X) + 0.05 * np.random.default_rng(0).normal(size=len(X))
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_claims_hold_blas_to_one_thread_until_the_last_ends():
    started, finish = Event(), Event()

    def claim():
        with serial_blas():
            started.set()
            finish.wait(60)
            return blas_limits()

    # The user's own limit makes this thread the only one that threadpoolctl listens to.
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = blas_limits()
        with serial_blas():
            other = pool.submit(claim)
            started.wait(60)
        finish.set()
        assert other.result() == {1}
        assert blas_limits() == before


def test_fits_on_other_threads_give_the_same_bits():
    def values(_):
        return ManifoldRegressor(solver="construct").fit(X, y).predict(X)

    expected, before = values(0), blas_limits()
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(values, range(3))), [expected] * 3)
    assert blas_limits() == before


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_multiprocessing_backend_gives_the_local_values():
    model, Q = ManifoldRegressor().fit(X, y), sphere(3000, seed=1)
    expected = model.predict(Q)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert_allclose(ManifoldRegressor().fit(X, y).predict(Q), expected, rtol=0, atol=1e-12)


def test_a_configured_number_of_jobs_is_obeyed():
    with joblib.parallel_config(backend="loky", n_jobs=1):
        assert on_workers(os.getpid, [()] * 4, None) == [os.getpid()] * 4


@posix
def test_an_interrupt_during_a_kernel_is_a_keyboard_interrupt():
    index, points = BallIndex.build(X, np.full(len(X), 0.1)), sphere(300_000)
    index.holding(points)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                for _ in range(10_000):
                    index.holding(points)
    finally:
        signal.signal(signal.SIGINT, handler)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_trained_charts_predict_in_a_forked_child_after_torch_has_used_threads():
    model = manifold_convres.load(Path(__file__).parent / "models" / "v1-jump.model")
    points, threads = np.random.default_rng(0).uniform(-1, 1, (5000, 2)), torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(500, 500) @ torch.ones(500, 500)
    model.predict(points)
    child = multiprocessing.get_context("fork").Process(target=model.predict, args=(points,), daemon=True)
    child.start()
    child.join(60)
    torch.set_num_threads(threads)
    assert child.exitcode == 0


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    source = Path(manifold_convres.__file__).parent
    copy = shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(copy.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    code = (
        "import numpy as np; from manifold_convres._util import linalg;"
        f"assert linalg.__file__.startswith({str(tmp_path)!r}) and linalg.gram(np.eye(2)).any()"
    )
    blocked = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(copy / "__pycache__" / "below")
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | blocked, check=True)
