"""Ordinary awkward inputs give the right result under default settings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RBFInterpolator
from shapes import error, from_lonlat, smooth, smooth_gradient, sphere
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from manifold_convres import ManifoldRegressor


def fit(X, y, **options):
    return ManifoldRegressor(**options).fit(X, y)


def test_repeated_sites_are_repeated_measurements():
    X, Q = sphere(500), sphere(500, seed=1)
    noise = 0.05 * np.random.default_rng(0).normal(size=50)
    model = fit(np.r_[X, X[:50]], np.r_[smooth(X[:50]) + noise, smooth(X[50:]), smooth(X[:50]) - noise])
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(Q), smooth(Q)) < 1e-4
    assert model.cv_rmse_ == pytest.approx(np.sqrt(2 * (noise**2).sum() / 550), rel=0.01)


def test_one_site_many_times():
    X, Q = sphere(500)[np.r_[:500, [0] * 300]], sphere(500, seed=1)
    model = fit(X, smooth(X))
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(Q), smooth(Q)) < 1e-4


def test_grid_with_both_poles_and_both_seams():
    X = from_lonlat(*np.meshgrid(np.linspace(0, 360, 49), np.linspace(-90, 90, 25)))
    model, Q = fit(X, smooth(X)), sphere(1000)
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(Q), smooth(Q)) < 1e-3


@pytest.mark.parametrize("noise", [0, 0.01])
def test_tracks_are_bridged_like_a_thin_plate_spline(noise):
    X, Q = from_lonlat(*np.meshgrid(np.arange(0, 360, 30), np.linspace(-89, 89, 300))), sphere(1000)
    y = smooth(X) + noise * np.random.default_rng(0).normal(size=len(X))
    model = fit(X, y)
    spline = RBFInterpolator(X, y, smoothing=10 * noise**2)
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(Q), smooth(Q)) < 1.5 * error(spline(Q), smooth(Q))
    on, between = model.predict(from_lonlat(np.array([30, 45]), np.array([5, 5])), return_std=True)[1]
    assert between > on and (noise or between > 3 * on)


def test_rows_of_a_structured_mesh_do_not_hide_swings_between_them():
    heights = np.r_[np.linspace(0, 0.3, 12), 0.4, 0.55, 0.75, 1, 1.3, 1.6, 2]
    angle, z = (a.ravel() for a in np.meshgrid(np.linspace(0, 2 * np.pi, 60, endpoint=False), heights))
    rng = np.random.default_rng(0)
    turn, height = rng.uniform(0, 2 * np.pi, 2000), rng.uniform(0, 2, 2000)
    model = fit(np.c_[np.cos(angle), np.sin(angle), z], np.maximum(0.25 - z, 0))
    found = model.predict(np.c_[np.cos(turn), np.sin(turn), height])
    assert np.abs(found - np.maximum(0.25 - height, 0)).max() < 0.025


@pytest.mark.parametrize(
    ("columns", "dim"), [([[1, 2, 0], [0, 1, 1]], 2), ([[1, 2, 3]], 1), ([[1, 0, 0], [0, 0, 1]], 2)]
)
def test_flat_patches_lines_and_constant_columns(columns, dim):
    u = np.random.default_rng(0).uniform(size=(900, dim))
    X, y = u @ np.array(columns) + 7, np.sin(3 * u.sum(axis=1))
    model = fit(X[:600], y[:600])
    assert model.intrinsic_dim_ == dim
    assert error(model.predict(X[600:]), y[600:]) < 1e-4


@pytest.mark.parametrize(
    ("x_scale", "y_scale", "y_offset"), [(1e-9, 1, 0), (1e9, 1e-9, 0), (1, 1e9, 0), (1, 1, 1e6)]
)
def test_scales_change_nothing_but_the_units(x_scale, y_scale, y_offset):
    X, Q = sphere(800), sphere(200, seed=1)
    model = fit(X * x_scale, smooth(X) * y_scale + y_offset)
    assert error((model.predict(Q * x_scale) - y_offset) / y_scale, smooth(Q)) < 1e-5
    assert error(model.predict_gradient(Q * x_scale) * x_scale / y_scale, smooth_gradient(Q)) < 1e-3


def test_a_small_patch_at_map_coordinates():
    u = np.random.default_rng(0).uniform(0, 10, size=(900, 2))
    X, y = u + np.array([5e5, 5e6]), np.sin(u[:, 0] / 2) * u[:, 1]
    model = fit(X[:600], y[:600])
    assert error(model.predict(X[600:]), y[600:]) < 1e-4
    assert error(model.predict_gradient(X[600:])[:, 1], np.sin(u[600:, 0] / 2)) < 1e-3


def test_dtypes_and_containers_agree():
    X = np.random.default_rng(0).integers(0, 1000, size=(300, 2))
    y = X[:, 0] * X[:, 1] // 100
    expected = fit(X.astype(float), y.astype(float)).predict(X + 0.5)
    for convert in (np.asarray, np.float32, np.ndarray.tolist, np.asfortranarray, np.ma.array, pd.DataFrame):
        assert_array_equal(fit(convert(X), convert(y)).predict(X + 0.5).ravel(), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, np.ma.masked])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_missing_values_are_refused_with_their_row(name, bad):
    data = {"X": np.ma.array(sphere(50)), "y": np.ma.ones(50), "sample_weight": np.ma.ones(50)}
    data[name][[7, 9]] = bad
    with pytest.raises(
        ValueError, match=rf"{name} contains (NaN or inf|masked values) in 2 of 50 rows, first in row 7"
    ):
        ManifoldRegressor().fit(**data)


def test_constant_targets():
    X, Q = sphere(600), sphere(100, seed=1)
    model = fit(X, np.c_[np.full(600, 0.1), smooth(X)])
    values, spread = model.predict(Q, return_std=True)
    assert_array_equal(values[:, 0], 0.1)
    assert_array_equal(model.predict_gradient(Q)[:, 0], 0)
    assert np.isfinite(spread).all() and error(values[:, 1], smooth(Q)) < 1e-4
    assert_array_equal(fit(X, np.ones(600)).predict(Q), 1)
    half = fit(X, X[:, 2].clip(0) ** 2)
    assert_allclose(half.predict(Q[Q[:, 2] < -0.7]), 0, atol=1e-6)


def test_uneven_density():
    cap = sphere(18_000) * [0.02, 0.02, 0] + [0, 0, 1]
    X, Q = np.r_[cap / np.linalg.norm(cap, axis=1, keepdims=True), sphere(2000, seed=1)], sphere(2000, seed=2)
    model = fit(X, smooth(X))
    assert error(model.predict(Q), smooth(Q)) < 1e-3
    assert model.in_support(Q).mean() > 0.98
    assert model.atlas_.partition_of_unity(X).nnz < 20 * len(X)


@pytest.mark.parametrize("n", [1, 2, 3, 5, 10])
def test_few_points(n):
    X, Q = sphere(n), sphere(50, seed=1)
    y = 5 + X[:, 0]
    model = fit(X, y)
    spread = model.predict(Q, return_std=True)[1]
    assert len(model.atlas_.levels_[0]) == 1
    # No worse than the mean of the targets, give or take a tenth.
    assert error(model.predict(Q), 5 + Q[:, 0]) <= 1.1 * error(y.mean(), 5 + Q[:, 0])
    assert np.isfinite([spread, model.predict_laplacian(Q), *model.predict_gradient(Q).T]).all()
    assert model.in_support(X).all()


def test_away_from_the_data():
    X = sphere(2000)
    X = X[X[:, 2] > 0]
    y = smooth(X)
    model, other = fit(X, y), sphere(200, seed=1)
    far = np.r_[other[other[:, 2] < -0.6], [[0, 0, 0], [1e6, 0, 0], [0, 1e100, 0]]]
    values, spread = model.predict(far, return_std=True)
    assert (np.abs(model.predict(far) - (y.min() + y.max()) / 2) <= 0.75 * np.ptp(y)).all()
    assert_allclose(values[-2:], y.mean())
    assert spread.min() > 100 * np.median(model.predict(X, return_std=True)[1]) and np.isfinite(spread).all()
    assert not model.in_support(far).any()
    assert np.isfinite(model.predict_gradient(far)).all()
    edges = model.atlas_.centers_[:50] + model.atlas_.radii_[:50, None] / 2 * [1, 0, 0]
    assert np.isfinite(model.predict(edges)).all()


def test_isolated_samples_do_not_support_the_void_around_them():
    X = sphere(4000)
    X = np.r_[X[X[:, 2] > 0.9], from_lonlat(np.array([0, 120, 240]), np.array([0, -10, 10]))]
    Q = sphere(500, seed=1)
    assert not fit(X, smooth(X)).in_support(Q[Q[:, 2] < -0.7]).any()


@pytest.mark.parametrize("n", [500, 3000, 30_000])
@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_slightly_off_the_manifold(n, factor):
    X, Q = sphere(n), sphere(500, seed=1)
    assert error(fit(X, smooth(X)).predict(factor * Q), smooth(Q)) < 0.02


def test_a_sparse_step_does_not_overshoot():
    rng = np.random.default_rng(0)
    X = np.repeat(sphere(10), 10, axis=0) + 0.05 * rng.normal(size=(100, 3))
    X[1::20] = X[::20] + 1e-4
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = (X[:, 0] > 0).astype(float)
    y[1::20] = 1 - y[::20]
    assert np.abs(fit(X, y).predict(sphere(5000, seed=1)) - 0.5).max() <= 0.75


@pytest.mark.parametrize("n", [500, 8000])
def test_an_outlier_does_local_damage(n):
    X, Q = sphere(n), sphere(2000, seed=1)
    y = smooth(X)
    y[0] = -9999
    away = Q[np.linalg.norm(Q - X[0], axis=1) > 22 / np.sqrt(n)]
    assert np.abs(fit(X, y).predict(away) - smooth(away)).max() < 0.02


def test_sheets_farther_apart_than_the_samples_do_not_leak():
    u = np.random.default_rng(0).uniform(size=(4000, 2))
    upper = np.arange(4000) % 2
    X, y = np.c_[u, 0.05 * upper], np.where(upper, np.sin(6 * u[:, 0]), np.cos(5 * u[:, 1]) + 3)
    model = fit(X[:3000], y[:3000])
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(X[3000:]), y[3000:]) < 0.005


def test_images_sparse_for_their_curvature_beat_nearest_neighbours():
    x, y, width = np.random.default_rng(0).uniform([2, 2, 0.8], [13, 13, 2], size=(2500, 3)).T[..., None]
    rows, columns = np.indices((16, 16)).reshape(2, -1)
    X, target = (
        np.exp(-((rows - x) ** 2 + (columns - y) ** 2) / (2 * width**2)),
        (np.sin(x / 2) + y / 8 * width).ravel(),
    )
    peer = KNeighborsRegressor(weights="distance").fit(X[:2000], target[:2000])
    found = fit(X[:2000], target[:2000]).predict(X[2000:])
    assert error(found, target[2000:]) < error(peer.predict(X[2000:]), target[2000:])


@pytest.mark.parametrize(("n", "D"), [(200, 10), (2000, 10), (300, 50), (2000, 50)])
def test_gaussian_data_is_no_worse_than_ridge(n, D):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 2000, D))
    truth = X @ rng.normal(size=D) / np.sqrt(D)
    y = truth + 0.3 * rng.normal(size=len(X))
    ours, ridge = (model.fit(X[:n], y[:n]).predict(X[n:]) for model in (ManifoldRegressor(), Ridge()))
    assert error(ours, y[n:]) < 1.02 * error(ridge, y[n:])


def test_a_float32_copy_of_noisy_rows_is_a_repetition():
    X, Q = sphere(1000), sphere(500, seed=1)
    y = smooth(X) + 0.05 * np.random.default_rng(0).normal(size=1000)
    model = fit(np.r_[X, X.astype(np.float32)], np.r_[y, y])
    assert model.cv_rmse_ == pytest.approx(0.05, rel=0.15)
    assert error(model.predict(Q), smooth(Q)) < 0.03


def test_a_fill_value_among_the_coordinates_leaves_the_rest_fitted():
    X, Q = sphere(1000), sphere(300, seed=1)
    y = smooth(X)
    X[0] = 9.97e36
    assert error(fit(X, y).predict(Q), smooth(Q)) < 1e-3


def test_far_apart_plots_of_few_samples_are_each_resolved():
    rng = np.random.default_rng(0)
    local = rng.uniform(-1, 1, (2, 30, 20, 2)) * np.array([1, 0.8])[:, None, None, None]
    (X, Q), (y, truth) = (
        (local + rng.uniform(0, 3000, (30, 1, 2))).reshape(2, -1, 2),
        np.sin(local.sum(axis=3)).reshape(2, -1),
    )
    assert error(fit(X, y).predict(Q), truth) < 0.05


def test_a_grid_with_wider_layers_is_a_volume():
    X = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in (20, 20, 8))), axis=-1).reshape(-1, 3)
    model, Q = fit(X, smooth(X)), np.random.default_rng(0).uniform(size=(300, 3))
    assert model.intrinsic_dim_ == 3
    assert error(model.predict(Q), smooth(Q)) < 0.01


@pytest.mark.parametrize("n", [4000, 12_000])
def test_a_narrow_peak_on_a_quiet_background_is_no_outlier(n):
    X = sphere(n, seed=1)
    truth = np.exp(-n / 8 * (1 - X @ X[0]))
    model = fit(X, truth + 0.01 * np.random.default_rng(0).normal(size=n))
    assert np.abs(model.predict(X) - truth).max() < 0.15


def test_error_bars_see_between_the_rows_of_an_exact_grid():
    X = np.stack(np.meshgrid(np.linspace(0, 1, 100), np.linspace(0, 1, 20)), axis=-1).reshape(-1, 2)
    Q = np.random.default_rng(0).uniform(size=(1000, 2))
    values, spread = fit(X, np.sin(5 * X[:, 0]) * np.cos(7 * X[:, 1])).predict(Q, return_std=True)
    assert np.sqrt(np.mean(spread**2)) > 0.3 * np.std(values - np.sin(5 * Q[:, 0]) * np.cos(7 * Q[:, 1]))
