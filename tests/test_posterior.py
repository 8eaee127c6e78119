"""The parts of the constructed solver, against dense and brute-force answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from manifold_convres import ManifoldRegressor
from manifold_convres.atlas import SampleTree, graded, members, nearest
from manifold_convres.fitting.constructed._basis import basis, evaluate
from manifold_convres.fitting.constructed._misses import Scales
from manifold_convres.fitting.constructed._prior import Parameters, Prior
from manifold_convres.fitting.constructed._variogram import locate, look_up, matern, tabulate

seeds = st.integers(0, 2**32 - 1)


def matern_three_halves(distances):
    return (1 + np.sqrt(3) * distances) * np.exp(-np.sqrt(3) * distances)


@given(st.floats(1e-4, 30))
def test_the_table_is_a_matern_variogram(distance):
    found = look_up(tabulate(matern(1.5, 1)), *locate(distance**2))
    assert found == pytest.approx(1 - matern_three_halves(distance), rel=1e-3)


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


@pytest.mark.parametrize("thinness", [(0,), (0, 0), (0, 0, 2), (0, 0, 0, 1, 1)])
def test_projection_keeps_a_polynomial(thinness):
    terms, nodes, _, projection, _ = basis(thinness, 20, 31)
    coefficients = np.random.default_rng(0).normal(size=len(terms))
    assert_allclose(projection @ (coefficients @ evaluate(terms, nodes)), coefficients, atol=1e-8)


def test_misses_and_their_derivatives_are_those_of_ordinary_kriging():
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 2)), rng.normal(size=200)
    design = Scales(X, y[:, None], np.ones(200)).design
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
