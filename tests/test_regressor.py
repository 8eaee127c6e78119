"""Values, derivatives and error bars of the constructed solver."""

import subprocess
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y
from shapes import error, smooth, smooth_gradient, sphere
from sklearn.exceptions import NotFittedError

from manifold_convres import ManifoldRegressor, datasets
from manifold_convres.manifolds import Mesh

FIELDS = {
    "circle": lambda n: datasets.make_sphere(n, dim=1),
    "sphere": datasets.make_sphere,
    "torus": datasets.make_torus,
    "swiss roll": datasets.make_swiss_roll,
    "rotations": datasets.make_rotations,
    "sphere in 40 dimensions": lambda n: datasets.lift(datasets.make_sphere(n), 40),
}


def noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


@pytest.mark.parametrize("name", FIELDS)
def test_known_fields_and_their_gradients_are_recovered(name):
    data = FIELDS[name](3300)
    model = ManifoldRegressor().fit(data.X[:3000], data.y[:3000])
    assert error(model.predict(data.X[3000:]), data.y[3000:]) < 1e-3
    assert error(model.predict_gradient(data.X[3000:]), data.gradient[3000:]) < 1e-2


@pytest.mark.parametrize("radius", [1, 50])
def test_spherical_harmonics_are_eigenfunctions_of_the_laplacian(radius):
    X = sphere(4200)
    Y = np.stack(
        [sph_harm_y(l, 1, np.arccos(X[:, 2]), np.arctan2(X[:, 1], X[:, 0])).real for l in (2, 5)], axis=1
    )
    model = ManifoldRegressor().fit(radius * X[:4000], Y[:4000])
    assert_allclose(model.predict_laplacian(radius * X[4000:]) * radius**2, [-6, -30] * Y[4000:], atol=1e-3)


def test_derivatives_are_those_of_predict_where_levels_and_gates_mix():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 2))
    y = np.sin(2 * X[:, 0]) + np.exp(-300 * (X**2).sum(axis=1)) + 0.03 * noise(1500)
    model, Q = (
        ManifoldRegressor(solver="construct").fit(X, y),
        rng.normal(size=(400, 2)) * np.geomspace(0.05, 8, 400)[:, None],
    )
    rho, ends = model.atlas_.partition_of_unity(Q).toarray(), np.cumsum([*map(len, model.atlas_.levels_)])
    finest = rho[:, : ends[0]].sum(axis=1)
    assert ((finest > 0.1) & (finest < 0.9)).any() and rho[:, ends[1] :].max() > 0.1
    steps = 1e-6 * np.eye(2)
    slopes = [(model.predict(Q + step) - model.predict(Q - step)) / 2e-6 for step in steps]
    assert_allclose(model.predict_gradient(Q), np.transpose(slopes), rtol=1e-4, atol=1e-5)
    bends = [
        (model.predict_gradient(Q + step) - model.predict_gradient(Q - step)) @ step / 2e-12 for step in steps
    ]
    assert_allclose(model.predict_laplacian(Q), sum(bends), rtol=1e-3, atol=1e-3)


def test_gradients_on_a_noisy_fit_are_tangent_and_accurate():
    X, Q = sphere(3000), sphere(300, seed=1)
    gradient = ManifoldRegressor().fit(X, smooth(X) + 0.02 * noise(3000)).predict_gradient(Q)
    assert_allclose((gradient * Q).sum(axis=1), 0, atol=1e-4)
    assert error(gradient, smooth_gradient(Q)) < 0.05


@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(0, 2**16))
def test_quadratics_are_reproduced_on_any_flat_patch(dim, seed):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, (330, dim))
    u[300:] *= 0.8
    y = np.einsum("ni,ij,nj->n", u, rng.normal(size=(dim, dim)), u) + u @ rng.normal(size=dim)
    X = u @ np.linalg.qr(rng.normal(size=(5, dim)))[0].T + rng.normal(size=5)
    assert error(ManifoldRegressor().fit(X[:300], y[:300]).predict(X[300:]), y[300:]) < 1e-5


@pytest.mark.parametrize("n", [2000, 12_000])
def test_real_data_is_fitted_as_well_as_by_a_local_spline(n):
    geoid = datasets.load_geoid()
    X, y, Q, truth = geoid.X[:n], geoid.y[:n], geoid.X[-5000:], geoid.y[-5000:]
    model = ManifoldRegressor().fit(X, y)
    values, spread = model.predict(Q, return_std=True)
    assert error(values, truth) < 1.03 * error(RBFInterpolator(X, y, neighbors=30)(Q), truth)
    assert model.cv_rmse_ == pytest.approx(error(values, truth) * truth.std(), rel=0.12)
    assert 0.91 < np.mean(np.abs(values - truth) < 1.96 * spread) < 0.98


@pytest.mark.parametrize("n", [3000, 9000])
def test_noise_is_averaged_out_and_a_narrow_peak_is_kept(n):
    def peaked(X):
        return smooth(X) + 2 * np.exp(-(n / 20) * (1 - X[:, 2]))

    X, Q = sphere(n), sphere(20_000, seed=1)
    errors = ManifoldRegressor().fit(X, peaked(X) + 0.05 * noise(n)).predict(Q) - peaked(Q)
    assert errors.std() < 0.012 and np.abs(errors).max() < 0.3


def test_error_bars_follow_uneven_noise():
    X = sphere(8000)
    loud = X[:, 0] > 0
    y = smooth(X) + np.where(loud, 0.2, 0.01) * noise(8000)
    values, spread = ManifoldRegressor().fit(X[:4000], y[:4000]).predict(X[4000:], return_std=True)
    inside = np.abs(values - y[4000:]) < 1.96 * spread
    for side in (loud[4000:], ~loud[4000:]):
        assert 0.92 < inside[side].mean() < 0.98


@pytest.mark.parametrize("k", [2, 20])
def test_each_output_gets_a_penalty_of_its_own(k):
    X, Q = sphere(1500), sphere(300, seed=1)
    Y = smooth(X)[:, None] + 0.1 * noise((1500, k)) * (np.arange(k) != 1)
    model = ManifoldRegressor().fit(X, Y)
    values, spread = model.predict(Q, return_std=True)
    assert values.shape == spread.shape == model.predict_laplacian(Q).shape == (300, k)
    assert model.predict_gradient(Q).shape == (300, k, 3) and model.cv_rmse_.shape == (k,)
    assert error(values[:, 0], smooth(Q)) < 0.06 and error(values[:, 1], smooth(Q)) < 1e-4


def test_weights_are_inverse_variances_and_zero_drops_a_sample():
    X, Q = sphere(1500), sphere(300, seed=1)
    sigma = np.where(np.arange(1500) % 2, 1.0, 0.01)
    y = smooth(X) + sigma * noise(1500)
    assert error(ManifoldRegressor().fit(X, y, sigma**-2).predict(Q), smooth(Q)) < 0.01
    dropped = ManifoldRegressor().fit(X, y, sigma < 1)
    assert_array_equal(dropped.predict(Q), ManifoldRegressor().fit(X[::2], y[::2]).predict(Q))


def test_radius_and_degree_are_obeyed():
    X, Q = sphere(2000), sphere(300, seed=1)
    fits = [
        ManifoldRegressor(radius=0.4, degree=p, solver="construct").fit(X, smooth(X)) for p in (0, 1, 3, 6)
    ]
    errors = np.array([error(model.predict(Q), smooth(Q)) for model in fits])
    assert (errors[1:] < errors[:-1] / 1.5).all() and errors[0] > 0.02 and errors[-1] < 1e-4
    assert fits[0].atlas_.radii_[0] == 0.4


@pytest.mark.parametrize("n", [1500, 7000])
def test_results_depend_on_neither_threads_nor_batch(n):
    X, Q = sphere(n), sphere(3000, seed=1)
    y = smooth(X) + 0.01 * noise(n)
    one, three = (ManifoldRegressor(n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    for method in ("predict", "predict_gradient", "predict_laplacian"):
        expected = getattr(one, method)(Q)
        assert_array_equal(getattr(three, method)(Q), expected)
        assert_array_equal(getattr(one, method)(Q[7:8]), expected[7:8])


@pytest.mark.parametrize("size", [0, 0.05])
def test_the_order_of_the_rows_changes_nothing(size):
    X, Q, order = sphere(800), sphere(300, seed=1), np.random.default_rng(0).permutation(800)
    y = smooth(X) + size * noise(800)
    expected = ManifoldRegressor().fit(X, y).predict(Q, return_std=True)
    assert_array_equal(ManifoldRegressor().fit(X[order], y[order]).predict(Q, return_std=True), expected)


@settings(max_examples=3)
@given(st.integers(0, 2**16))
def test_a_rotation_changes_the_fit_by_less_than_its_error(seed):
    """Other samples become centres, so the two fits are close, but not equal."""
    X, Q, turn = sphere(1500), sphere(500, seed=1), Rotation.random(rng=seed).as_matrix()
    y = smooth(X) + 0.05 * noise(1500)
    plain, turned = (ManifoldRegressor().fit(X @ R, y) for R in (np.eye(3), turn))
    values, slopes = plain.predict(Q), plain.predict_gradient(Q)
    assert error(turned.predict(Q @ turn), values) < error(values, smooth(Q))
    assert error(turned.predict_gradient(Q @ turn) @ turn.T, slopes) < error(slopes, smooth_gradient(Q))


def test_import_and_fit_leave_the_process_as_it_was():
    script = """
import logging, random, sys
import numpy as np, scipy.linalg, sklearn.ensemble, threadpoolctl
def state():
    pools = sorted((pool["filepath"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info())
    return logging.root.level, logging.root.handlers[:], random.getstate(), str(np.random.get_state()), pools
before = state()
from manifold_convres import ManifoldRegressor, datasets
from manifold_convres.manifolds import Mesh
data = datasets.make_sphere(500)
ManifoldRegressor(random_state=None).fit(data.X, data.y).predict_gradient(data.X)
assert state() == before
assert not {"torch", "geomstats", "trimesh", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_progress_is_shown_only_when_asked_for(capsys):
    X = sphere(300)
    ManifoldRegressor().fit(X, smooth(X))
    assert capsys.readouterr() == ("", "")
    ManifoldRegressor(verbose=True).fit(X, smooth(X))
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "fast"},
        {"radius": 0},
        {"radius": np.nan},
        {"radius": "auto"},
        {"intrinsic_dim": 0},
        {"intrinsic_dim": 4},
        {"intrinsic_dim": 1.5},
        {"degree": -1},
        {"degree": 99},
        {"n_jobs": 0},
        {"random_state": -1},
        {"manifold": "sphere"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        ManifoldRegressor(**options).fit(sphere(30), np.ones(30))


def test_wrong_shapes_are_named():
    X, y = sphere(30), np.arange(30.0)
    with pytest.raises(NotFittedError):
        ManifoldRegressor().predict_gradient(X)
    with pytest.raises(ValueError, match="X has 30 rows but y has 29"):
        ManifoldRegressor().fit(X, y[1:])
    with pytest.raises(ValueError, match="negative in row 0"):
        ManifoldRegressor().fit(X, y, y - 1)
    with pytest.raises(ValueError, match="the limits are"):
        ManifoldRegressor().fit(np.broadcast_to(0.0, (10**9, 3)), y)
    with pytest.raises(ValueError, match="X has 2 features, but ManifoldRegressor is expecting 3"):
        ManifoldRegressor().fit(X, y).predict(X[:, :2])


def test_a_refused_fit_leaves_the_earlier_one_usable():
    X = sphere(100)
    model = ManifoldRegressor().fit(X, smooth(X))
    expected = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2], np.full(100, np.nan))
    assert_array_equal(model.predict(X), expected)


def test_close_curved_sheets_of_a_mesh_do_not_leak_between_their_vertices():
    ball = trimesh.creation.icosphere(3)
    vertices, faces = (
        np.r_[ball.vertices, 0.98 * ball.vertices],
        np.r_[ball.faces, ball.faces + len(ball.vertices)],
    )
    y = np.r_[ball.vertices[:, 0], 3 - ball.vertices[:, 1]]
    model = ManifoldRegressor(Mesh(vertices, faces)).fit(vertices, y)
    assert_allclose(model.predict(vertices[faces].mean(axis=1)), y[faces].mean(axis=1), atol=0.02)
