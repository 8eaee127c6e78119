"""Samples in tracks, designs, clusters and thin boxes, with queries between and beyond them."""

import itertools
import tracemalloc

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from shapes import error, smooth, sphere
from sklearn.neighbors import KNeighborsRegressor

from manifold_convres import ManifoldRegressor, load
from manifold_convres.manifolds import LonLat


def fit(X, y, manifold=None):
    return ManifoldRegressor(manifold).fit(X, y)


def lattice(*levels):
    return np.array(list(itertools.product(*(np.linspace(0, 1, count) for count in levels))))


def uniform(n, D=2, seed=1):
    return np.random.default_rng(seed).random((n, D))


def noise(n, seed=2):
    return np.random.default_rng(seed).normal(size=n)


def hills(X):
    return np.cos(4 * X[:, 0] - 1) * np.sin(3 * X[:, 1]) + X[:, 0]


def terrain(X):
    waves = np.random.default_rng(3).normal(size=(2, 300)) * (frequencies := np.geomspace(2, 150, 300))
    return np.sin(X @ waves + np.arange(300)) @ (1 / frequencies)


def held(model, X, y):
    values, spread = model.predict(X, return_std=True)
    return np.mean(np.abs(values - y) < 1.96 * spread)


def test_a_slab_keeps_its_slope_across():
    X = uniform(400, 3) * [6, 4, 0.8]
    gradient = fit(X[:300], X[:300] @ [0.3, -0.1, 1]).predict_gradient(X[300:])
    assert_allclose(gradient, np.tile([0.3, -0.1, 1], (100, 1)), atol=0.05)


@pytest.mark.parametrize("levels", [(3, 3), (2, 2, 2), (4, 2, 6), (3, 3, 3, 3), (3, 250)])
def test_a_design_gives_its_plane(levels):
    X, Q, slopes = lattice(*levels), uniform(200, len(levels)), np.linspace(1, 2, len(levels))
    assert error(fit(X, X @ slopes + 0.01 * noise(len(X))).predict(Q), Q @ slopes) < 0.05


def test_three_samples_give_their_plane():
    X, y = np.array([[1.0, 2], [9, 3], [4, 8]]), np.array([-1.0, 4, 2])
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 100)
    assert error(fit(X, y).predict(shares @ X), shares @ y) < 0.05


def test_the_corners_of_an_octahedron_are_not_taken_for_noise():
    X = np.r_[np.eye(3), -np.eye(3)]
    assert error(fit(X, X[:, 0] ** 2).predict(X), X[:, 0] ** 2) < 0.5


def test_a_tube_with_vertices_only_at_its_ends():
    tube = trimesh.creation.cylinder(0.5, 3, sections=24)
    Q = trimesh.sample.sample_surface(tube, 200, seed=1)[0]
    assert error(fit(tube.vertices, tube.vertices[:, 2], tube).predict(Q), Q[:, 2]) < 0.01


def test_between_the_passes_of_one_continuous_survey():
    turns = np.linspace(0, 12, 2400)
    X = np.c_[np.clip(0.5 + 0.55 * np.cos(np.pi * turns), 0, 1), turns / 12]
    assert error(fit(X, hills(X)).predict(Q := uniform(500)), hills(Q)) < 0.01


def test_repeated_readings_whose_positions_are_jittered():
    X = np.repeat(sphere(80), 100, axis=0) + 1e-6 * np.random.default_rng(0).normal(size=(8000, 3))
    Q = sphere(500, seed=1)
    assert error(fit(X, smooth(X) + 0.05 * noise(8000)).predict(Q), smooth(Q)) < 0.1


def test_intervals_and_the_expected_error_hold_between_flight_lines(tmp_path):
    X, Q = lattice(9, 200), uniform(2000)
    model = fit(X, terrain(X))
    actual = np.sqrt(np.mean((model.predict(Q) - terrain(Q)) ** 2))
    assert 0.9 < held(model, Q, terrain(Q)) < 0.999
    assert model.cv_rmse_ < actual / 2 < model.expected_rmse() < 2 * actual
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").expected_rmse() == model.expected_rmse()


def test_among_even_samples_the_expected_error_is_the_noise():
    X = sphere(2000)
    model = fit(X, np.c_[smooth(X) + 0.1 * noise(2000), X[:, 0] + noise(2000, 3)])
    assert_allclose(model.expected_rmse(), [0.1, 1], rtol=0.25)


def test_intervals_hold_in_the_gaps_of_a_random_walk():
    t, walk, gap = np.arange(1200.0)[:, None], noise(1200).cumsum(), np.arange(1200) % 50 > 32
    assert held(fit(t[~gap], walk[~gap]), t[gap], walk[gap]) > 0.85


@pytest.mark.parametrize(("n", "rate"), [(300, 1.45), (500, 1.4), (160, np.pi / 2)])
def test_a_wave_with_few_samples_in_a_period(n, rate):
    t, Q = np.arange(n * 1.0)[:, None], 10 + (n - 20) * uniform(500, 1)
    assert error(fit(t, np.cos(rate * t[:, 0])).predict(Q), np.cos(rate * Q[:, 0])) < 0.1


def test_a_trend_goes_on_and_fades_with_a_growing_spread():
    X = np.linspace(0, 10, 60)[:, None]
    values, spread = fit(X, 2 * X[:, 0]).predict([[10], [11], [13], [15], [1e6]], return_std=True)
    assert_allclose(values, [20, 22, 26, 30, 10], rtol=0.05)
    assert spread[0] < spread[3] < spread[4]


def test_a_noisy_plane_is_as_good_beside_a_detailed_output():
    X, Q = uniform(1500), uniform(500, seed=4)
    plane, detail = X[:, 1] + 0.3 * noise(1500), np.sin(28 * X[:, 0] + 20 * X[:, 1] ** 2)
    together, alone = fit(X, np.c_[detail, plane]).predict(Q)[:, 1], fit(X, plane).predict(Q)
    assert error(together, Q[:, 1]) < 1.2 * error(alone, Q[:, 1])


def test_columns_may_have_other_units():
    X, units = uniform(1000), [1e-3, 50]
    assert error(fit(X[:500] * units, hills(X[:500])).predict(X[500:] * units), hills(X[500:])) < 0.01


def test_the_first_gradient_in_many_columns_needs_little_memory():
    U = uniform(1500)
    model = fit(X := U @ np.random.default_rng(0).normal(size=(2, 800)), hills(U))
    tracemalloc.start()
    model.predict_gradient(X[:5])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


def test_northern_stations_do_not_support_the_south():
    X = np.c_[360 * uniform(70, 1), np.degrees(np.arcsin(uniform(70, 1, seed=2)))]
    model = fit(X, np.sin(np.radians(X[:, 1])), LonLat())
    assert model.in_support(X).all()
    assert not model.in_support(np.c_[np.arange(0, 360, 20), np.full(18, -50)]).any()


@pytest.mark.parametrize("seed", range(3))
def test_exact_tracks_past_a_narrow_peak_do_not_swing_between_them(seed):
    rng = np.random.default_rng(seed)
    X, Q = np.c_[rng.random(500), np.arange(500) % 5 / 4], rng.random((2000, 2))
    y, truth = (1 / (1 + ((P - X[2]) ** 2).sum(axis=1) / 0.06**2) ** 2 for P in (X, Q))
    neighbours = KNeighborsRegressor(1).fit(X, y).predict(Q)
    assert np.linalg.norm(ManifoldRegressor().fit(X, y).predict(Q) - truth) < np.linalg.norm(
        neighbours - truth
    )


def test_the_axis_of_a_cylinder_that_was_sampled_in_rings_is_kept():
    rng = np.random.default_rng(0)
    angles, heights = (
        np.r_[np.arange(600) * np.pi / 75, rng.uniform(0, 7, 500)],
        np.r_[np.arange(600) // 150, rng.uniform(0, 3, 500)],
    )
    P = np.c_[np.cos(angles), np.sin(angles), heights]
    y, noise = P @ [1, 0.5, 1], 0.02
    model = ManifoldRegressor().fit(P[:600], y[:600] + noise * rng.normal(size=600))
    assert np.sqrt(np.mean((model.predict(P[600:]) - y[600:]) ** 2)) < noise


def test_near_repeats_that_were_rounded_alike_do_not_shrink_the_error_bars():
    rng = np.random.default_rng(0)
    X, Q = rng.random((150, 2)).repeat(5, axis=0) + 1e-3 * rng.normal(size=(750, 2)), rng.random((2000, 2))
    y, fresh = (np.round(P @ [7, 4]) for P in (X, Q))
    values, spread = ManifoldRegressor().fit(X, y).predict(Q, return_std=True)
    assert np.mean(np.abs(values - fresh) < 1.96 * spread) > 0.9


def test_a_few_electrodes_on_a_cap_do_not_support_the_far_side():
    X = np.c_[137.5 * np.arange(64) % 360, np.degrees(np.arcsin(np.linspace(-0.3, 0.99, 64)))]
    model = ManifoldRegressor(LonLat()).fit(X, LonLat().embed(X)[:, 1])
    assert not model.in_support(np.c_[np.arange(0, 360, 5), np.full(72, -60)]).any()


def test_the_support_has_no_holes_among_even_samples():
    X = sphere(5000)
    model = ManifoldRegressor().fit(
        X, np.sin(40 * X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=5000)
    )
    assert model.in_support(sphere(20_000, seed=1)).all()
