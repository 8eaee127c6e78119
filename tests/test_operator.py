"""A fit as a linear map, and the divergence and curl of a vector field."""

import numpy as np
import pytest
import trimesh
from geomstats.geometry.hypersphere import Hypersphere
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from shapes import error, grid, sphere

from manifold_convres import ManifoldRegressor, load
from manifold_convres.manifolds import Angles, LonLat, Mesh

X, Q = sphere(1200), sphere(200, seed=1)
NOISE = np.random.default_rng(2).normal(size=len(X))
PLANE, BALL = np.random.default_rng(3).random((500, 2)), trimesh.creation.icosphere(3)


def field(P):
    return np.sin(3 * P[:, 0]) + P[:, 1] * P[:, -1]


FITS = {
    "exact": ({}, X[:500], field(X[:500]), None, Q),
    "noisy, in large charts": ({}, X, field(X) + 0.3 * NOISE, None, Q),
    "peaked, in finer charts": ({}, X, 1 / (1.02 - X[:, 0]) * X[:, 1], None, Q),
    "weights and repeats": (
        {},
        X[np.arange(1200) % 900],
        field(X[np.arange(1200) % 900]) + 0.1 * NOISE,
        np.arange(1200) % 4,
        Q,
    ),
    "a bad row": ({}, X, np.where(np.arange(1200) == 7, -9999, field(X) + 0.01 * NOISE), None, Q),
    "interpolating": (
        {"noise": 0},
        PLANE,
        field(PLANE) + 0.1 * NOISE[:500],
        None,
        np.r_[PLANE[:20], Q[:, :2]],
    ),
    "far away": ({}, PLANE * [1000, 1], field(PLANE), None, Q[:, :2] * [30_000, 30]),
    "geometry": (
        {"manifold": LonLat()},
        LonLat().coordinates(X),
        field(X) + NOISE / 99,
        None,
        LonLat().coordinates(Q),
    ),
    "mesh": ({"manifold": BALL}, BALL.vertices, field(BALL.vertices), None, BALL.triangles_center[:99]),
    "three samples": ({}, PLANE[:3], PLANE[:3, 0], None, PLANE),
}


@pytest.mark.parametrize(("options", "points", "y", "weights", "queries"), FITS.values(), ids=FITS)
def test_the_operator_gives_the_fits_own_values_and_derivatives(options, points, y, weights, queries):
    model = ManifoldRegressor(**options).fit(points, y, sample_weight=weights)
    for derivative in (None, "gradient", "laplacian") if len(points) < 1000 or options else [None]:
        A = model.operator(queries, derivative)
        expected = getattr(model, f"predict_{derivative}" if derivative else "predict")(queries).ravel()
        size = max(np.abs(expected).max(), 1)
        assert_allclose(A @ y, expected, rtol=0, atol=(1e-3 if derivative else 1e-4) * size)
        assert_allclose(A @ np.ones(len(y)), derivative is None, atol=1e-7 if derivative else 1e-10)


@pytest.fixture(scope="module")
def mapping():
    return ManifoldRegressor().fit(X, field(X)).operator(Q)


@given(st.integers(0, 2**16))
def test_other_fields_are_mapped_many_at_a_time(mapping, seed):
    waves = np.random.default_rng(seed).uniform(-1, 1, (3, 4))
    assert_allclose(mapping @ np.sin(X @ waves), np.sin(Q @ waves), atol=1e-5)


def test_the_transpose_is_the_adjoint(mapping):
    assert (mapping.T @ Q[:, 0]) @ NOISE == pytest.approx(Q[:, 0] @ (mapping @ NOISE))


@pytest.mark.parametrize("y", [field(X) + (X[:, 0] > 0), field(X).clip(0)], ids=["trained", "bounded"])
def test_a_nonlinear_fit_gives_the_map_of_the_plain_one(y):
    plain = ManifoldRegressor(solver="construct", bounds=None).fit(X, y)
    assert_allclose(ManifoldRegressor().fit(X, y).operator(Q) @ y, plain.predict(Q), atol=1e-3)


def test_several_outputs_tune_one_map():
    Y = np.c_[field(X), np.cos(2 * X[:, 1])]
    assert_allclose(
        ManifoldRegressor().fit(X, Y).operator(Q) @ Y, np.c_[field(Q), np.cos(2 * Q[:, 1])], atol=1e-5
    )


def test_the_operator_survives_saving_and_changes_to_the_callers_arrays(tmp_path):
    points, y = PLANE.copy(), field(PLANE)
    model = ManifoldRegressor().fit(points, y)
    points[:], y[:] = 0, 0
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").operator(PLANE) @ field(PLANE), model.predict(PLANE), atol=1e-6)


def test_what_has_no_operator_is_refused():
    with pytest.raises(ValueError, match="derivative must be"):
        ManifoldRegressor().fit(X[:20], X[:20, 0]).operator(Q, "curl")
    with pytest.raises(ValueError, match="plain numbers"):
        ManifoldRegressor(period=1).fit(X[:20], X[:20, 0]).operator(Q)


def swirl(P):
    """A turn about the z axis, plus the gradient of z on the unit sphere."""
    return np.cross([0, 0, 1], P) + np.array([0, 0, 1]) - P[:, 2:] * P


@pytest.mark.parametrize(
    ("manifold", "points", "tolerance"),
    [(None, X, 1e-4), (Hypersphere(2), X, 1e-4)],
    ids=["cloud", "space"],
)
def test_divergence_and_curl_on_a_sphere_seen_from_outside(manifold, points, tolerance):
    model, at = ManifoldRegressor(manifold, vector_field=True).fit(points, swirl(points)), points[:300]
    assert error(model.predict_divergence(at), -2 * at[:, 2]) < tolerance
    assert error(model.predict_curl(at), 2 * at[:, 2]) < tolerance


def test_divergence_and_curl_on_a_mesh_are_those_of_its_sphere():
    """Each way of turning the mesh shows other errors of its facets, so the error is a mean over several."""
    errors = []
    for turn in np.r_[[np.eye(3)], Rotation.random(7, rng=0).as_matrix()]:
        ball = trimesh.Trimesh(P := BALL.vertices @ turn, BALL.faces)
        model = ManifoldRegressor(ball, vector_field=True).fit(P, swirl(P))
        errors.append(
            [error(model.predict_divergence(P), -2 * P[:, 2]), error(model.predict_curl(P), 2 * P[:, 2])]
        )
    assert (np.mean(errors, axis=0) < 0.02).all()


def test_east_and_north_give_the_same():
    P = LonLat().coordinates(X)
    model = ManifoldRegressor(LonLat(), vector_field=True).fit(P, np.cos(np.radians(P[:, [1, 1]])))
    assert_allclose(model.predict_curl(P), 2 * X[:, 2], atol=1e-3)
    assert_allclose(model.predict_divergence(P), -2 * X[:, 2], atol=1e-3)


def test_a_plane_a_sheet_and_space_have_the_usual_signs():
    P = np.random.default_rng(0).random((400, 3))
    V = P @ np.array([[1.0, 2, 0], [-1, 3, 0], [5, 0, 1]])
    plane = ManifoldRegressor(vector_field=True).fit(P[:, :2], V[:, :2] - 5 * P[:, 2:] * [1, 0])
    assert_allclose(
        [plane.predict_divergence(PLANE[:3]), plane.predict_curl(PLANE[:3])], [[4] * 3, [3] * 3], rtol=1e-5
    )
    flat = P * [1, 1, 0]
    sheet = ManifoldRegressor(vector_field=True).fit(flat, np.cross([0, 0, 1], flat))
    assert_allclose(sheet.predict_curl(flat), 2, atol=1e-5)
    assert_allclose(
        ManifoldRegressor(vector_field=True).fit(P, V).predict_curl(P[:1]), [[0, 5, 3]], atol=1e-6
    )


@pytest.mark.parametrize("as_mesh", [False, True])
def test_a_moebius_strip_has_a_divergence_but_no_curl(as_mesh):
    u, v = (grid(121, 9) * [2 * np.pi, 0.6] - [0, 0.3]).T
    P = np.c_[(1 + v * np.cos(u / 2)) * np.cos(u), (1 + v * np.cos(u / 2)) * np.sin(u), v * np.sin(u / 2)]
    corners = np.arange(len(P)).reshape(121, 9)[:-1, :-1].reshape(-1, 1)
    mesh = Mesh(P, corners + np.array([0, 1, 10, 9])) if as_mesh else None
    model = ManifoldRegressor(mesh, vector_field=True).fit(P, np.cross([0, 0, 1], P))
    assert np.isfinite(model.predict_divergence(P)).all()
    with pytest.raises(ValueError, match="only one side"):
        model.predict_curl(P)


def test_a_scalar_has_no_divergence_and_a_circle_no_curl():
    with pytest.raises(ValueError, match="needs a vector field"):
        ManifoldRegressor().fit(X[:20], X[:20]).predict_divergence(Q)
    with pytest.raises(ValueError, match="needs a surface"):
        ManifoldRegressor(Angles(), vector_field=True).fit(360 * PLANE[:, :1], PLANE[:, 1:]).predict_curl(
            [[0]]
        )
