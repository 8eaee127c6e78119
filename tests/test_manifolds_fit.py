"""Users' own geometry, end to end through the regressor."""

import pickle

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from shapes import error
from sklearn.base import clone
from test_manifolds import SPACES, make_sample
from test_mesh import thin_sheets

from manifold_convres import Atlas, ManifoldRegressor, load
from manifold_convres.manifolds import Angles, LonLat, Mesh, Quaternions, as_geometry


def fit(manifold, X, y, **options):
    return ManifoldRegressor(manifold, solver="construct", **options).fit(X, y)


def bump(lonlat):
    """A smooth bump on longitude 180, and a slope across the poles."""
    x, y, _ = LonLat().embed(lonlat).T
    return np.exp(-8 * (1 + x)) + y


@pytest.fixture(scope="module")
def globe():
    X = make_sample("lonlat", 1500)[1]
    return fit(LonLat(), np.c_[X[:, 0] % 360, X[:, 1]], bump(X))


def test_paths_over_the_date_line_and_a_pole_are_smooth(globe):
    t = np.linspace(-20, 20, 401)
    for path in np.c_[(t + 360) % 360 - 180, t / 2], np.c_[np.where(t < 0, 70, -110), 90 - np.abs(t)]:
        assert_allclose(globe.predict(path), bump(path), atol=1e-3)
    assert np.ptp(globe.predict(np.c_[18 * t, np.full(401, -90)])) == 0


def test_longitude_conventions_agree(globe):
    X = make_sample("lonlat", 200)[1]
    for lon in X[:, 0] % 360, X[:, 0] + 720:
        assert_allclose(globe.predict(np.c_[lon, X[:, 1]]), globe.predict(X), rtol=0, atol=1e-9)


def test_gradients_are_east_and_north_per_radian_of_arc(globe):
    X, step = make_sample("lonlat", 200)[1], 1e-4
    east, north = ((bump(X + h) - bump(X - h)) / np.radians(2 * step) for h in step * np.eye(2))
    assert error(globe.predict_gradient(X), np.c_[east / np.cos(np.radians(X[:, 1])), north]) < 0.01


def test_a_grid_with_both_poles_and_both_ends_is_a_sphere():
    X = np.stack(np.meshgrid(np.arange(0, 361, 10), np.arange(-90, 91, 10)), axis=2).reshape(-1, 2)
    model, queries = fit(LonLat(), X, bump(X)), make_sample("lonlat", 500)[1]
    assert model.intrinsic_dim_ == 2
    assert error(model.predict(queries), bump(queries)) < 0.01


def test_wind_blows_over_the_poles():
    def wind(lonlat):  # a rotation about the x axis
        lon, lat = np.radians(lonlat).T
        return np.c_[-np.sin(lat) * np.cos(lon), np.sin(lon)]

    X, poles = make_sample("lonlat", 500)[1], np.c_[np.arange(0, 360, 30), np.tile([90, -90, 89.9], 4)]
    assert_allclose(fit(LonLat(), X, wind(X), vector_field=True).predict(poles), wind(poles), atol=1e-4)


@pytest.mark.parametrize("turn", [360, 2 * np.pi])
def test_angles_wrap_and_have_derivatives_per_unit(turn):
    X, rate = np.random.default_rng(0).uniform(0, turn, (800, 2)), 2 * np.pi / turn
    model = fit(Angles(degrees=turn == 360), X, np.sin(rate * X @ [1, 2]))
    across = np.linspace(-0.05, 0.05, 101)[:, None] * [turn, turn]
    phase = rate * across @ [1, 2]
    assert_allclose(model.predict(across), np.sin(phase), atol=1e-3)
    assert_allclose(model.predict_gradient(across) / rate, np.cos(phase)[:, None] * [1, 2], atol=1e-2)
    assert_allclose(model.predict_laplacian(across) / rate**2, -5 * np.sin(phase), atol=0.1)


def test_wrong_units_are_refused_at_fit_and_at_predict(globe):
    X = make_sample("lonlat", 300)[1]
    for manifold, points, cause in (
        (LonLat(), X[:, ::-1], "swapped"),
        (LonLat(), 1000 * X, "metres"),
        (LonLat(degrees=False), X, "degrees=True"),
        (Angles(degrees=False), X, "degrees=True"),
    ):
        with pytest.raises(ValueError, match=cause):
            fit(manifold, points, bump(X))
    with pytest.raises(ValueError, match="swapped"):
        globe.predict(X[:, ::-1])


def test_the_sign_of_a_quaternion_does_not_matter():
    rotations = Rotation.random(800, 0)
    q, y = rotations.as_quat(), np.sin(2 * rotations.as_matrix()[:, 0, 1])
    flipped = q * np.random.default_rng(0).choice([-1, 1], (800, 1))
    model = fit(Quaternions(), flipped[:600], y[:600])
    assert_array_equal(model.predict(-q[600:]), model.predict(q[600:]))
    assert_array_equal(model.predict(q[600:]), fit(Quaternions(), q[:600], y[:600]).predict(q[600:]))
    assert error(model.predict(q[600:]), y[600:]) < 0.02


@pytest.mark.parametrize("name", ["sphere", "SO(3)", "torus", "Stiefel", "Grassmannian", "SPD"])
def test_geomstats_points_fit_in_float32_and_in_either_shape(name):
    space, points = make_sample(name, 700)
    flat = points.reshape(700, -1)
    y = flat[:, 0] + flat[:, 1] * flat[:, 2]
    model = fit(space, points[:600].astype(np.float32), y[:600])
    assert model.intrinsic_dim_ == space.dim
    assert_array_equal(model.predict(points[600:].tolist()), model.predict(flat[600:]))
    assert error(model.predict(points[600:]), y[600:]) < 0.05
    with pytest.raises(ValueError, match="are not on"):
        model.predict(flat + np.arange(flat.shape[1]))


@pytest.mark.parametrize("name", ["lonlat radians", "angles", "scalar first", *SPACES, "mesh"])
def test_a_model_is_the_same_after_saving_pickling_and_cloning(tmp_path, name):
    ball = trimesh.creation.icosphere(2)
    manifold, X = (ball, ball.triangles_center) if name == "mesh" else make_sample(name, 60)
    y = np.sin(X.reshape(len(X), -1)[:, 0])
    model = fit(manifold, X[::2], y[::2])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    for copy in loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(X[::2], y[::2]):
        assert_array_equal(copy.predict(X), model.predict(X))
        assert_array_equal(copy.predict_gradient(X), model.predict_gradient(X))


@pytest.mark.parametrize("kind", ["pieces", "hairpin", "zigzag", "roll"])
def test_values_do_not_leak_between_thin_sheets(kind):
    mesh, flat = thin_sheets(kind)
    y, train = np.sin(2 * flat.sum(axis=1)), np.random.default_rng(0).permutation(len(flat))[:800]
    assert error(fit(mesh, mesh.vertices[train], y[train]).predict(mesh.vertices), y) < 0.01


def test_values_do_not_leak_through_a_thin_wall():
    def field(X):
        return np.where(X[:, 2] > 0, np.sin(4 * X[:, 0]), 1 + np.cos(5 * X[:, 1]))

    X = np.c_[np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 2)), np.tile([1e-3, -1e-3], 1000)]
    model = fit(trimesh.creation.box([1, 1, 2e-3]), X[:800], field(X[:800]))
    assert error(model.predict(X[800:]), field(X[800:])) < 0.01


@pytest.mark.parametrize("kind", ["pieces", "hairpin"])
def test_a_sheet_without_samples_is_not_supported_by_its_neighbour(kind):
    mesh, flat = thin_sheets(kind)
    X = mesh.vertices[flat[:, 0] < 1.5][::3]
    model = fit(mesh, X, X[:, 0] + X[:, 1])
    assert model.in_support(X).all()
    assert model.in_support(mesh.vertices[flat[:, 0] > 2.7]).mean() < 0.01


def test_an_atlas_on_a_mesh_keeps_its_finest_charts_on_one_sheet():
    mesh, flat = thin_sheets("pieces")
    weights, upper = (
        Atlas(manifold=mesh).fit(mesh.vertices).partition_of_unity(mesh.vertices),
        flat[:, 0] > 1.5,
    )
    assert np.minimum(weights[upper].sum(axis=0), weights[~upper].sum(axis=0)).sum() < 0.01 * len(flat)


@pytest.mark.parametrize("soup", [False, True])
def test_each_piece_is_fitted_and_unused_vertices_do_no_harm(soup):
    ball = trimesh.creation.icosphere(3)
    n, triangle, unused = len(ball.vertices), np.eye(3) + 5, 1.01 * ball.triangles_center[:5]
    vertices = np.vstack([ball.vertices, 0.98 * ball.vertices, triangle, unused])
    faces = np.vstack([ball.faces, ball.faces + n, 2 * n + np.arange(3)])
    y = np.r_[ball.vertices[:, 0], 3 - ball.vertices[:, 1], [7, 7, 7], np.full(5, -5)]
    centres, truth = vertices[faces].mean(axis=1), y[faces].mean(axis=1)
    if soup:
        vertices, y, faces = vertices[faces.ravel()], y[faces.ravel()], np.arange(faces.size).reshape(-1, 3)
    assert_allclose(fit(Mesh(vertices, faces), vertices, y).predict(centres), truth, atol=0.02)


@pytest.fixture(scope="module")
def on_ball():
    ball = trimesh.creation.icosphere(4)
    return ball, fit(ball, ball.vertices[::2], (ball.vertices[:, 0] * ball.vertices[:, 1])[::2])


def test_queries_off_a_mesh_get_the_nearest_value_until_they_are_far(on_ball):
    ball, model = on_ball
    X = ball.triangles_center
    assert_allclose(model.predict(X + 0.01 * ball.face_normals), model.predict(X), atol=1e-9)
    far = [[0, 0, 0], [1e6, 0, 0]]
    assert np.abs(model.predict(far)).max() < 1
    assert model.in_support(X).mean() > 0.99
    assert not model.in_support(far).any()


def test_derivatives_on_a_mesh_are_those_of_the_surface(on_ball):
    ball, model = on_ball
    X = np.vstack([ball.vertices, ball.triangles_center])
    value = X[:, 0] * X[:, 1]
    assert error(model.predict_gradient(X), X[:, [1, 0, 2]] * [1, 1, 0] - 2 * value[:, None] * X) < 0.02
    assert error(model.predict_laplacian(X), -6 * value) < 0.05


def test_a_vector_field_on_a_mesh_comes_back_tangent():
    ring = trimesh.creation.torus(1, 0.3, 96, 48)
    X, swirl = ring.triangles_center, np.cross([0, 0, 1], ring.triangles_center)
    found = fit(ring, X[::7], swirl[::7], vector_field=True).predict(X)
    assert_allclose(np.sum(found * ring.face_normals, axis=1), 0, atol=1e-9)
    assert error(found, swirl) < 0.02


def test_a_vector_field_does_not_leak_between_sheets():
    mesh, flat = thin_sheets("pieces")
    flow = np.c_[np.sin(2 * flat.sum(axis=1)), np.cos(flat[:, 0]), np.zeros(len(flat))]
    found = fit(mesh, mesh.vertices[::7], flow[::7], vector_field=True).predict(mesh.vertices)
    assert error(found, flow) < 0.01


def test_values_for_another_number_of_vertices_get_both_counts(on_ball):
    ball = on_ball[0]
    with pytest.raises(ValueError, match="2562 .* 2000"):
        fit(as_geometry(ball), ball.vertices, np.ones(2000))


def test_points_near_the_edge_of_an_open_geomstats_space_are_accepted_and_those_beyond_are_not():
    from geomstats.geometry.general_linear import GeneralLinear
    from geomstats.geometry.poincare_ball import PoincareBall

    u = np.random.default_rng(0).uniform(size=(200, 4))
    disc = (1 - 1e-4) * u[:, :1] ** 0.01 * np.c_[np.cos(6 * u[:, 1]), np.sin(6 * u[:, 1])]
    for space, X, outside in (
        (PoincareBall(2), disc, 1.0),
        (GeneralLinear(2), 1e-3 * (u + np.eye(2).ravel()), 0),
    ):
        model = ManifoldRegressor(space).fit(X, X[:, 0])
        assert model.score(X, X[:, 0]) > 0.99
        with pytest.raises(ValueError, match="are not on"):
            model.predict(np.full_like(X[:1], outside))
