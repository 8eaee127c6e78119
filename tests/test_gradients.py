"""Gradients as data."""

import numpy as np
import pandas as pd
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import error, sphere
from sklearn.preprocessing import normalize

from manifold_convres import ManifoldRegressor, load
from manifold_convres.cli import main
from manifold_convres.estimators._gradients import site_slopes
from manifold_convres.manifolds import Angles, LonLat, Product, Quaternions, as_geometry

X, Q = np.random.default_rng(0).random((30, 2)), np.random.default_rng(1).uniform(0.1, 0.9, (500, 2))
NOISE = np.random.default_rng(2).normal(size=(30, 3))


def waves(P):
    """Values and gradients of a function of embedded points, which a few dozen values do not resolve."""
    W = np.random.default_rng(3).normal(size=(P.shape[1], 6))
    W *= np.linspace(4, 12, 6) / np.linalg.norm(W, axis=0) / P.shape[1] ** 1.5 * 2**1.5
    return np.sin(P @ W + np.arange(6)).sum(axis=1), np.cos(P @ W + np.arange(6)) @ W.T


(Y, G), TRUTH = waves(X), waves(Q)[0]


def fit(X, y, gradients=None, **parameters):
    return ManifoldRegressor(**parameters).fit(X, y, gradients=gradients)


@pytest.fixture(scope="module")
def plain():
    return error(fit(X, Y).predict(Q), TRUTH)


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, G)


def test_gradients_halve_the_error_and_are_followed(model, plain):
    assert error(model.predict(Q), TRUTH) < plain / 2
    assert error(model.predict_gradient(X), G) < 0.05


def test_error_bars_hold_and_survive_saving(model, tmp_path):
    model.save(tmp_path / "model")
    values, spread = load(tmp_path / "model").predict(Q, return_std=True)
    assert np.mean(np.abs(values - TRUTH) < 1.96 * spread) > 0.8


def test_a_sample_is_held_out_with_its_gradient():
    """With its gradient left in, a lone sample's value would follow from its neighbours'."""
    P = np.r_[np.linspace(0, 1, 12), 1.3][:, None]
    y, slope = np.sin(9 * P[:, 0]) + 2.0 * (P[:, 0] > 1), 9 * np.cos(9 * P) + 13.0 * (P > 1)
    without = fit(P[:-1], y[:-1], slope[:-1]).predict(P[-1:])[0]
    assert fit(P, y, slope, bounds=None).cv_rmse_ > abs(without - y[-1]) / np.sqrt(13) / 3


BALL = trimesh.creation.icosphere(3)
GEOMETRIES = {
    "lonlat": (LonLat(), lambda rng, n: rng.uniform([0, -80], [360, 80], (n, 2))),
    "angles": (Angles(), lambda rng, n: rng.uniform(0, 360, (n, 2))),
    "quaternions": (Quaternions(), lambda rng, n: normalize(rng.normal(size=(n, 4)))),
    "product": (Product(Angles(), 1), lambda rng, n: rng.uniform(0, [360, 2], (n, 2))),
    "mesh": (BALL, lambda rng, n: rng.permutation(BALL.vertices)[:n]),
}


def on(name, n, seed):
    geometry, P = as_geometry(GEOMETRIES[name][0]), GEOMETRIES[name][1](np.random.default_rng(seed), n)
    geometry = geometry.candidates(P)[-1]
    (y, ambient), (frame, basis, _) = waves(geometry.embed(P)), geometry.tangent(P)
    return geometry, P, y, (ambient[:, None] @ frame @ basis)[:, 0], ambient


@pytest.mark.parametrize("name", GEOMETRIES)
def test_gradients_help_on_every_geometry(name):
    (_, P, y, gradients, _), (_, queries, truth, *_) = on(name, 30, 0), on(name, 300, 1)
    errors = [
        error(fit(P, y, g, manifold=GEOMETRIES[name][0]).predict(queries), truth) for g in (gradients, None)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_a_bare_cloud_takes_the_tangent_part():
    P, queries = sphere(80), sphere(300, seed=1)
    errors = [error(fit(P, waves(P)[0], g).predict(queries), waves(queries)[0]) for g in (waves(P)[1], None)]
    assert errors[0] < 0.7 * errors[1]


@settings(max_examples=20)
@given(st.sampled_from(["lonlat", "angles", "quaternions", "product"]), st.integers(0, 99), st.floats(0, 1))
def test_slopes_are_true_derivatives_whatever_is_missing_or_repeated(name, seed, missing):
    geometry, P, _, gradients, ambient = on(name, 6, seed)
    rng, site = np.random.default_rng(seed), np.arange(12) % 6
    given = np.where(rng.random(gradients[site].shape) < missing, np.nan, gradients[site])
    slopes = site_slopes(
        geometry.tangent(P[site]), given[:, None], rng.uniform(1, 2, 12), site[:6], site
    ).orthonormal()
    assert_allclose(slopes.values, slopes.directions @ ambient[..., None], atol=1e-6)
    assert_array_equal(
        slopes.directions.any(axis=(1, 2)), (~np.isnan(given)).reshape(2, 6, -1).any(axis=(0, 2))
    )


def test_unknown_gradients_change_nothing_and_partial_ones_help(plain):
    assert_allclose(fit(X, Y, np.nan * G).predict(Q), fit(X, Y).predict(Q))
    assert error(fit(X, Y, G * [1, np.nan]).predict(Q), TRUTH) < plain


def test_values_and_gradients_have_their_own_noise(plain):
    assert error(fit(X, Y, G + 1000 * NOISE[:, :2]).predict(Q), TRUTH) < 1.5 * plain
    misses = fit(X, Y + NOISE[:, 2], G).predict(Q) - TRUTH
    assert misses.std() < 0.3 * np.std(fit(X, Y + NOISE[:, 2]).predict(Q) - TRUTH)


def test_the_units_of_the_columns_do_not_matter(plain):
    assert error(fit(X * [1e4, 1], Y, G / [1e4, 1]).predict(Q * [1e4, 1]), TRUTH) < plain / 2


def test_points_of_a_contour_and_its_normals_give_the_field():
    circle = np.c_[np.cos(np.arange(20)), np.sin(np.arange(20))]
    model = fit(circle, np.zeros(20), 2 * circle, intrinsic_dim=2)
    assert_allclose(model.predict(1.1 * circle), 1.1**2 - 1, rtol=0.1)


def test_each_output_has_its_own_gradients(plain):
    both = fit(X, np.c_[Y, Y], np.stack([np.nan * G, G], axis=1)).predict(Q)
    assert error(both[:, 0], TRUTH) == pytest.approx(plain)
    assert error(both[:, 1], TRUTH) < plain / 2


def test_gradients_pass_through_a_logarithm_and_an_angle():
    P = np.random.default_rng(4).random((60, 2))
    y, gradients = waves(P)
    steep = fit(P, np.exp(y), np.exp(y)[:, None] * gradients)
    assert steep._fitted.link.rates.any()
    assert error(steep.predict(Q), np.exp(TRUTH)) < error(fit(P, np.exp(y)).predict(Q), np.exp(TRUTH))
    angle = fit(P, 40 * y % 360, 40 * gradients, period=360)
    assert error(angle.predict_gradient(P), 40 * gradients) < 0.1


def test_a_code_among_the_gradients_is_discounted():
    coded, unknown = G.copy(), G.copy()
    coded[4, 1], unknown[4, 1] = -9999, np.nan
    model = fit(X, Y, coded)
    assert_array_equal(model.outliers_, [4])
    assert_allclose(model.predict(Q), fit(X, Y, unknown).predict(Q))


@pytest.mark.parametrize(
    ("y", "gradients", "parameters", "message"),
    [
        (Y, -G, {}, r"about -[01].* negate forces"),
        (Y, np.degrees(G), {}, r"about 5\d.* degrees against radians"),
        (Y, G[1:], {}, "gradients has 29"),
        (Y, NOISE, {}, "has 2 components.*gradients has 3"),
        (Y, G[:, None], {}, r"must be \(30, components\)"),
        (Y, np.r_[G[:7], [[np.inf, 0]], G[8:]], {}, "first in row 7"),
        (np.c_[Y, np.r_[Y[:5], np.nan, Y[6:]]], np.stack([G, G], axis=1), {}, "target that is NaN.*row 5"),
        (G, np.stack([G, G], axis=1), {"vector_field": True, "manifold": LonLat()}, "vector_field=False"),
    ],
)
def test_bad_gradients_are_refused(y, gradients, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, gradients, **parameters)


def test_the_command_line_takes_gradients(model, tmp_path, capsys):
    data, saved = str(tmp_path / "data.csv"), str(tmp_path / "model")
    pd.DataFrame(np.c_[X, Y, G], columns=["x", "y", "e", "dx", "dy"]).to_csv(data, index=False)
    command = ["fit", data, "--coords", "x,y", "--target", "e", "-o", saved, "-q", "--gradients"]
    assert main([*command, "dx"]) == 1
    assert "has 2 components" in capsys.readouterr().err
    assert main([*command, "dx,dy"]) == 0
    assert error(load(saved).predict(Q), model.predict(Q)) < 1e-3
