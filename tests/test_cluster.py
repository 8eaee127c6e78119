"""Fitting and predicting on a Dask cluster, on loopback."""

import os
import pickle

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal
from shapes import smooth, sphere
from threadpoolctl import threadpool_limits

from manifold_convres import ManifoldRegressor

X, Q = sphere(8000), sphere(5000, seed=1)
y = smooth(X) + 0.01 * np.sin(200 * X[:, 0] * X[:, 1])


@pytest.fixture(scope="module")
def local():
    return ManifoldRegressor(solver="construct").fit(X, y)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_the_cluster_gives_the_local_model(client, local):
    with joblib.parallel_config(backend="dask"), threadpool_limits(1):
        model = ManifoldRegressor(solver="construct").fit(X, y)
        fitted = tasks_done(client)
        remote = model.predict(Q)
    assert 0 < fitted < tasks_done(client)
    assert_array_equal(model.predict(Q), local.predict(Q))
    assert_allclose(remote, local.predict(Q), rtol=0, atol=1e-13)


def test_a_worker_lost_in_the_middle_of_a_fit_changes_nothing(client, local, tmp_path):
    marker = tmp_path / "lost"

    class ExitOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not marker.exists():
                marker.touch()
                os._exit(1)

    client.register_plugin(ExitOnce())
    with joblib.parallel_config(backend="dask"):
        model = ManifoldRegressor(solver="construct").fit(X, y)
    assert marker.exists()
    assert_array_equal(model.predict(Q), local.predict(Q))


def test_a_task_carries_only_its_own_part(monkeypatch):
    sizes = []

    def here(*_, **__):
        def run(calls):
            for call in calls:
                sizes.append(len(message := pickle.dumps(call)))
                function, arguments, _ = pickle.loads(message)
                yield function(*arguments)

        return run

    monkeypatch.setattr(joblib, "Parallel", here)
    points = sphere(200_000)
    with joblib.parallel_config(backend="loky"):
        model = ManifoldRegressor(degree=3).fit(points, np.sin(300 * points[:, 0]))
        assert max(sizes) < points.nbytes / 2
        sizes.clear()
        model.predict(sphere(400_000, seed=1))
    assert max(sizes) < len(pickle.dumps(model)) / 3
