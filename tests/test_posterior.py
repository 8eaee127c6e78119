"""The parts of the constructed solver, against dense and brute-force answers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist

from manifold_convres import ManifoldRegressor, datasets
from manifold_convres.atlas import SampleTree, graded, members, nearest
from manifold_convres.fitting.constructed._basis import basis, evaluate
from manifold_convres.fitting.constructed._misses import Scales
from manifold_convres.fitting.constructed._prior import Parameters, Prior
from manifold_convres.fitting.constructed._variogram import apply_variogram, matern, tabulate
from manifold_convres.manifolds import LonLat

seeds = st.integers(0, 2**32 - 1)


def matern_three_halves(distances):
    return (1 + np.sqrt(3) * distances) * np.exp(-np.sqrt(3) * distances)


@given(st.floats(1e-4, 30))
def test_the_table_is_a_matern_variogram(distance):
    apply_variogram(tabulate(matern(1.5, 1)), found := np.array([distance**2]))
    assert found[0] == pytest.approx(1 - matern_three_halves(distance), rel=1e-3)


@given(seeds, st.integers(1, 300), st.integers(1, 5))
def test_the_tree_finds_what_brute_force_finds(seed, n, D):
    rng = np.random.default_rng(seed)
    tree, Q, k = SampleTree.build(rng.normal(size=(n, D)) ** 3), rng.normal(size=(10, D)), min(n, 7)
    distances = cdist(Q, tree.X)
    assert_allclose(nearest(tree, Q, k, np.full(10, -1.0))[0], np.sort(distances)[:, :k])
    found, starts = members(tree, Q, np.ones(10))
    around = graded(tree, Q, np.ones(10), np.ones(10), n, 1.5)
    for i, row in enumerate(distances):
        assert sorted(found[starts[i] : starts[i + 1]]) == np.flatnonzero(row <= 1).tolist()
        assert sorted(around[i][around[i] >= 0]) == np.flatnonzero(row > 1).tolist()


@given(seeds, st.integers(1, 400), st.integers(1, 12), st.integers(1, 60))
def test_the_nearest_of_a_scale_are_found_among_many_ties(seed, n, D, k):
    rng = np.random.default_rng(seed)
    tree, Q = SampleTree.build(rng.integers(5, size=(n, D))), rng.integers(5, size=(10, D)) * 1.0
    above = rng.choice([-1, 1.5], 10)
    distances, found = nearest(tree, Q, k, above)
    every = np.c_[np.where(tree.scales > above[:, None], cdist(Q, tree.X), np.inf), np.full((10, k), np.inf)]
    assert_allclose(distances, np.sort(every)[:, :k])
    assert_allclose(np.take_along_axis(every, found, axis=1), distances)
    assert all(len(set(row[row >= 0])) == np.count_nonzero(row >= 0) for row in found)


@given(seeds, st.sampled_from([1, 1.1, 30]))
def test_a_tree_that_is_moved_finds_the_nearest_in_its_new_coordinates(seed, stretch):
    X, Q = np.split(np.random.default_rng(seed).normal(size=(210, 3)), [200])
    before = SampleTree.build(X)
    tree = before.moved(new := 7 * X * [1, 1, stretch] + 1)
    assert (tree.order is before.order) == (stretch < 2)
    assert (tree.X == new[tree.order]).all()
    assert_allclose(nearest(tree, Q, 5, np.full(10, -1.0))[0], np.sort(cdist(Q, new))[:, :5])


def test_a_rough_field_is_fitted_past_a_thin_plate_spline_with_honest_intervals():
    geoid = datasets.load_geoid()
    (X, Q), (y, truth) = np.split(geoid.X[::-1], 2), np.split(geoid.y[::-1], 2)
    values, spreads = ManifoldRegressor().fit(X, y).predict(Q, return_std=True)
    spline = RBFInterpolator(X, y, neighbors=30)(Q)
    assert np.linalg.norm(values - truth) < 0.95 * np.linalg.norm(spline - truth)
    assert 0.9 < np.mean(np.abs(values - truth) < 1.96 * spreads) < 0.99


def test_one_bad_station_among_a_thousand_does_not_chill_its_region():
    table = pd.read_csv(Path(__file__).parents[1] / "datasets" / "stations.csv")
    model = ManifoldRegressor(LonLat()).fit(X := table[["lon", "lat"]], table.temperature)
    bad = table.station == "MLC"  # it reports frost, between stations at over 20 degrees
    assert np.flatnonzero(bad)[0] in model.outliers_ and model.predict(X[bad]) > 20


@pytest.mark.parametrize("solver", ["construct", "train"])
def test_asking_for_error_bars_leaves_the_values_as_they_are(solver):
    data = datasets.make_sphere(600, noise=0.05)
    model = ManifoldRegressor(solver=solver).fit(data.X[:400], np.c_[data.y, data.X[:, 0]][:400])
    assert (model.predict(data.X, return_std=True)[0] == model.predict(data.X)).all()


def test_the_surface_of_a_large_cloud_has_no_hole_between_its_charts():
    X, Q = np.split(datasets.make_sphere(220_000).X, [20_000])
    gradients = ManifoldRegressor().fit(X, X[:, 2]).predict_gradient(Q)
    assert_allclose(gradients, [0, 0, 1] - Q[:, 2:] * Q, atol=1e-3)


def test_large_charts_in_many_columns_have_the_error_bars_of_the_noise():
    data = datasets.lift(datasets.make_torus(4500, noise=0.02), 200)
    model, Q = ManifoldRegressor().fit(data.X[:4000], data.y[:4000]), data.X[4000:]
    assert model.in_support(Q).mean() > 0.99
    assert np.quantile(model.predict(Q, return_std=True)[1], 0.9) < 2 * 0.02


@pytest.mark.parametrize(("west", "side"), [(-95, 15), (-50, 14), (20, 17)])
def test_a_metric_does_not_bend_a_regional_grid_of_exact_values(west, side):
    def field(P):
        return P[:, 1] / 2 + np.cos(P[:, 0] / 4)

    X = np.array(
        [(lon, lat) for lon in np.linspace(west, west + 14, side) for lat in np.linspace(30, 44, side)]
    )
    Q = np.random.default_rng(0).uniform(X[0], X[-1], (200, 2))
    assert_allclose(ManifoldRegressor(LonLat()).fit(X, field(X)).predict(Q), field(Q), atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_averaging_noise_does_not_cost_the_space_between_the_rows_of_a_graded_grid(seed):
    def layer(P):
        return np.tanh(P[:, 0] / (0.002 + 0.001 * P[:, 1]))

    rng = np.random.default_rng(seed)
    X = np.array([(wall, along) for wall in np.geomspace(2e-5, 0.4, 36) for along in np.linspace(0, 1, 32)])
    Q = np.c_[np.geomspace(2e-5, 0.4, 1000), rng.random(1000)]
    model = ManifoldRegressor(solver="construct").fit(X, layer(X) + 0.001 * rng.normal(size=len(X)))
    nearest_sample = layer(X)[cdist(Q * [1000, 1], X * [1000, 1]).argmin(axis=1)]
    assert np.linalg.norm(model.predict(Q) - layer(Q)) < np.linalg.norm(nearest_sample - layer(Q)) / 2


@pytest.mark.parametrize("thinness", [(0,), (0, 0), (0, 0, 2), (0, 0, 0, 1, 1)])
def test_projection_keeps_a_polynomial(thinness):
    terms, nodes, _, projection, _ = basis(thinness, 20, 31)
    coefficients = np.random.default_rng(0).normal(size=len(terms))
    assert_allclose(
        projection @ (coefficients @ evaluate(terms, nodes, np.ones(nodes.shape[1]))), coefficients, atol=1e-8
    )


def test_misses_and_their_derivatives_are_those_of_ordinary_kriging():
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 2)), rng.normal(size=200)
    design = Scales(X, y[:, None], np.ones(200), SampleTree.build(X)).design
    prior = Prior(np.log(Parameters(0.01, 1, 1e-30, 1e-30, 1.5, 1, 1, 0.3)), np.array(1.0))
    weights, variances, slopes = design.krige(prior, y[design.rows], True, 1)[3:6]
    for t in np.flatnonzero(design.counts == 20)[::10]:
        K = matern_three_halves(cdist(*[X[design.rows[t]]] * 2) / 0.3) + 0.01 * np.eye(21) + 1e6
        dense = np.linalg.solve(K[1:, 1:], K[0, 1:])
        assert_allclose(-weights[t, 1:], dense, atol=1e-3)
        assert variances[t] == pytest.approx(K[0, 0] - dense @ K[0, 1:], rel=1e-2)
    for i in (0, 1, 4):
        moved = prior._replace(logs=prior.logs + 1e-5 * (np.arange(8) == i))
        change = np.log(design.krige(moved, y[design.rows], False, 1).variances / variances) / 1e-5
        assert_allclose(slopes[:, 1, i], change, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_gap_is_filled_nearly_as_by_the_process_that_made_the_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1000, 2))
    K = matern_three_halves(cdist(X, X) / 0.3) + 0.02**2 * np.eye(1000)
    y, gap = np.linalg.cholesky(K) @ rng.normal(size=1000), np.sin(14 * X[:, 0]) * np.sin(14 * X[:, 1]) > 0.2
    weights = np.linalg.solve(K[~gap][:, ~gap], K[~gap][:, gap])
    exact = np.sqrt(K[0, 0] - (weights * K[~gap][:, gap]).sum(axis=0))
    values, spread = ManifoldRegressor().fit(X[~gap], y[~gap]).predict(X[gap], return_std=True)
    assert np.mean(((values - y[~gap] @ weights) / exact) ** 2) < 0.5**2
    assert 2 / 3 < np.median(spread / exact) < 3 / 2


def test_cv_rmse_is_the_leave_one_out_error_of_the_exact_process():
    rng = np.random.default_rng(0)
    X = rng.random((800, 2))
    K = matern_three_halves(cdist(X, X) / 0.3) + 0.02**2 * np.eye(800)
    y, precision = np.linalg.cholesky(K) @ rng.normal(size=800), np.linalg.inv(K)
    exact = np.sqrt(np.mean((precision @ y / precision.diagonal()) ** 2))
    assert ManifoldRegressor().fit(X, y).cv_rmse_ == pytest.approx(exact, rel=0.1)
