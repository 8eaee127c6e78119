"""The manifold itself: closest points, volumes, new points and geodesics, against known answers."""

import pickle

import numpy as np
import pytest
import trimesh
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.spd_matrices import SPDMatrices
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from shapes import grid, sphere
from sklearn.exceptions import NotFittedError

from manifold_convres import Atlas, ManifoldClassifier, ManifoldRegressor, load
from manifold_convres.manifolds import Angles, LonLat, Mesh, Product, Quaternions

SPHERE, QUERIES = sphere(2000), sphere(300, seed=1)
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 3))).Q.T
BOX = trimesh.creation.box([1, 2, 3])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def ring(n, seed=0):
    """A torus with radii 2 and 1."""
    u, v = np.random.default_rng(seed).uniform(0, 2 * np.pi, (2, n))
    return np.c_[(2 + np.cos(v)) * np.cos(u), (2 + np.cos(v)) * np.sin(u), np.sin(v)]


@pytest.fixture(scope="module")
def learned():
    return Atlas().fit(SPHERE)


@pytest.mark.parametrize("radius", [0.5, 1, 1.1, 4])
def test_the_closest_point_of_a_sphere_is_on_the_ray(learned, radius):
    assert_allclose(learned.project(radius * QUERIES), QUERIES, atol=1e-4)


def test_projection_works_in_many_columns_far_from_the_origin():
    off = QUERIES @ TURN + 0.05 * (np.eye(30) - TURN.T @ TURN)[0]
    assert_allclose(
        Atlas().fit(1e4 + SPHERE @ TURN).project(1e4 + off), 1e4 + QUERIES @ TURN, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize(("n", "noise"), [(2000, 0.02), (30_000, 0.05)])
def test_projection_removes_most_of_the_noise(n, noise):
    X = sphere(n) + noise * np.random.default_rng(1).normal(size=(n, 3))
    assert rms(np.linalg.norm(Atlas().fit(X).project(X[:1000]), axis=1) - 1) < noise / 4


def test_a_projection_ends_near_the_boundary():
    found = Atlas().fit(SPHERE[SPHERE[:, 2] > 0.5]).project([[1, 0, -0.5]])
    assert found[0, 2] > 0.25 and np.linalg.norm(found) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_projection_past_the_boundary_stays_on_the_surface_all_around(seed):
    points, turns = sphere(2000, seed=seed), np.linspace(0, 2 * np.pi, 40)
    found = (
        Atlas()
        .fit(points[points[:, 2] > 0.5])
        .project(np.c_[np.cos(turns), np.sin(turns), np.full(40, -0.5)])
    )
    assert_allclose(np.linalg.norm(found, axis=1), 1, atol=0.01)


def test_known_geometries_project_by_their_own_formula():
    assert_allclose(Atlas(manifold=Hypersphere(2)).fit(SPHERE[:50]).project(3 * QUERIES), QUERIES, atol=1e-14)
    assert_allclose(Atlas(manifold=BOX).fit(BOX.vertices).project([[0.1, 0.2, 9]]), [[0.1, 0.2, 1.5]])
    rotations = Rotation.random(50, rng=0).as_matrix()
    found = Atlas(manifold=SpecialOrthogonal(3)).fit(rotations).project(2 * rotations)
    assert_allclose(found, rotations.reshape(-1, 9), atol=1e-14)


def test_volumes_integrate_smooth_functions_to_high_order(learned):
    assert (learned.volumes_ > 0).all()
    assert learned.volumes_ @ np.cos(2 * SPHERE[:, 0]) == pytest.approx(2 * np.pi * np.sin(2), rel=5e-4)


def lonlat_grid(step):
    return np.stack(np.meshgrid(np.arange(0, 360, step), np.arange(-90, 91, step)), axis=2).reshape(-1, 2)


ANGLES = np.random.default_rng(0).uniform(0, 360, (1500, 2))
MEASURED = {
    "a torus in many columns": (None, ring(4000) @ TURN, 8 * np.pi**2, 1e-3),
    "a circle": (None, sphere(300, dim=1), 2 * np.pi, 1e-3),
    "a square grid": (None, grid(30, 30), 1, 1e-3),
    "a long, thin grid": (None, grid(30, 30) * [3000, 1], 3000, 1e-3),
    "a cubic grid": (None, grid(9, 9, 9), 1, 1e-2),
    "a hemisphere": (None, SPHERE[SPHERE[:, 2] > 0], 2 * np.pi, 0.03),
    "a noisy sphere": (
        None,
        SPHERE + 0.02 * np.random.default_rng(1).normal(size=(2000, 3)),
        4 * np.pi,
        0.01,
    ),
    "two spheres": (None, np.r_[SPHERE[:1000], 3 + SPHERE[1000:]], 8 * np.pi, 1e-3),
    "a box, with edges": (None, trimesh.sample.sample_surface(BOX, 4000, seed=0)[0], 22, 0.03),
    "a 4-sphere": (None, sphere(2000, dim=4), 8 * np.pi**2 / 3, 0.1),
    "a grid that crowds at the poles": (LonLat(), lonlat_grid(3), 4 * np.pi, 1e-3),
    "two angles": (Angles(), ANGLES, 360**2, 1e-3),
    "an angle and a height": (Product(Angles(), 1), grid(41, 20) * [360, 5000], 360 * 5000, 1e-3),
    "rotations": (Quaternions(), sphere(2000, dim=3), np.pi**2, 0.03),
    "a mesh's vertices": (BOX, BOX.vertices, 22, 1e-12),
    "points on a mesh": (BOX, trimesh.sample.sample_surface(BOX, 50, seed=0)[0], 22, 1e-12),
}


@pytest.mark.parametrize(("manifold", "X", "volume", "tolerance"), MEASURED.values(), ids=MEASURED)
def test_volumes_sum_to_the_whole(manifold, X, volume, tolerance):
    assert Atlas(manifold=manifold).fit(X).volumes_.sum() == pytest.approx(volume, rel=tolerance)


def test_volumes_follow_their_rows_and_repeats_share_one(learned):
    order = np.random.default_rng(0).permutation(2000)
    found = Atlas().fit(np.r_[SPHERE[order], SPHERE[order[:1]]]).volumes_
    assert_allclose(found[1:-1], learned.volumes_[order[1:]], rtol=1e-6)
    assert found[0] == found[-1] == pytest.approx(learned.volumes_[order[0]] / 2)


def test_a_new_fit_forgets_the_old_volumes():
    atlas = Atlas().fit(SPHERE[:500])
    assert atlas.volumes_.sum() * 4 == pytest.approx(atlas.fit(2 * SPHERE[:500]).volumes_.sum())


def test_a_thinned_cloud_keeps_its_boundary():
    X = grid(150, 150)
    assert ManifoldRegressor().fit(X, X[:, 0]).integrate() == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("manifold", "X", "y", "total", "tolerance"),
    [
        (None, SPHERE, np.c_[SPHERE[:, 0] ** 2, np.ones(2000)], [4 * np.pi / 3, 4 * np.pi], 5e-4),
        (LonLat(), lonlat_grid(10), np.sin(np.radians(lonlat_grid(10)[:, 1])) ** 2, 4 * np.pi / 3, 1e-6),
        (LonLat(), 30 * grid(20, 20), np.ones(400), np.pi / 12, 0.01),
        (LonLat(), LonLat().coordinates(SPHERE[:30]), np.ones(30), 4 * np.pi, 1e-6),
        (Angles(), ANGLES, np.cos(np.radians(ANGLES[:, 0])) ** 2, 360**2 / 2, 1e-6),
        (BOX, BOX.vertices, 1 + BOX.vertices[:, 0], 22, 1e-6),
    ],
    ids=["cloud", "globe", "region", "a few", "torus", "mesh"],
)
def test_a_fit_integrates_over_the_part_that_has_samples(manifold, X, y, total, tolerance):
    assert ManifoldRegressor(manifold).fit(X, y).integrate() == pytest.approx(total, rel=tolerance)


def test_a_models_atlas_measures_too_and_after_saving(tmp_path):
    X, weights = SPHERE[:600], np.arange(600) > 0
    ManifoldRegressor().fit(X, X[:, 0], sample_weight=weights).save(tmp_path / "model")
    atlas = load(tmp_path / "model").atlas_
    assert atlas.volumes_[0] == 0 and atlas.volumes_.sum() == pytest.approx(4 * np.pi, rel=1e-2)
    assert rms(atlas.project(1.1 * QUERIES) - QUERIES) < 1e-3
    with pytest.raises(AttributeError, match="does not keep its rows"):
        _ = ManifoldClassifier(solver="construct").fit(X, X[:, 0] > 0).atlas_.volumes_


def test_new_points_are_even_although_the_samples_are_not():
    atlas = Atlas().fit(ring(4000))  # these crowd on the inside
    new = atlas.sample(20_000, random_state=0)
    cosines = np.hypot(new[:, 0], new[:, 1]) - 2
    assert_allclose(np.hypot(cosines, new[:, 2]), 1, atol=5e-3)
    assert cosines.mean() == pytest.approx(1 / 4, abs=0.02)  # four standard errors
    assert_array_equal(new, atlas.sample(20_000, random_state=0))


def test_new_points_are_in_the_users_coordinates():
    new = Atlas(manifold=LonLat()).fit(30 * grid(20, 20)).sample(500, random_state=0)
    assert new.shape == (500, 2) and np.abs(new - 15).max() < 15.2
    new = Atlas(manifold=BOX).fit(BOX.vertices).sample(4000, random_state=0)
    assert np.mean(np.isclose(np.abs(new[:, 0]), 0.5)) == pytest.approx(12 / 22, abs=0.03)


def test_geodesics_on_a_sphere_are_great_circles(learned):
    truth = np.arccos((QUERIES[:40] @ QUERIES.T).clip(-1, 1))
    found = learned.geodesic_distances(QUERIES[:40], QUERIES)
    assert rms(found - truth) < 1e-3 * truth.mean()
    assert_array_equal(learned.geodesic_distances(QUERIES, QUERIES[:40]), found.T)


@given(st.lists(st.integers(0, 299), min_size=3, max_size=3))
def test_geodesic_distances_are_a_metric(learned, rows):
    found = learned.geodesic_distances(QUERIES[rows])
    assert_array_equal(found, found.T)
    assert not found.diagonal().any() and found[0, 2] <= 1.005 * (found[0, 1] + found[1, 2])


def test_a_path_goes_around_a_hole():
    X = np.random.default_rng(0).uniform(-2, 2, (6000, 2))
    found = Atlas().fit(X[np.hypot(*X.T) > 1]).geodesic_distances([[-1.5, 0]], [[1.5, 0]])
    assert found.item() == pytest.approx(2 * 1.25**0.5 + 2 * np.arcsin(1 / 1.5), rel=0.01)


def test_separate_pieces_are_infinitely_far_apart():
    atlas = Atlas().fit(np.r_[SPHERE, 3 + SPHERE[:500] / 2])
    found = atlas.geodesic_distances([[0, 0, 1], [0, 1, 0], [3, 3, 3.5]])
    assert found[0, 1] == pytest.approx(np.pi / 2, rel=1e-2) and np.isposinf(found[2, :2]).all()


def test_a_path_on_a_mesh_is_straight_when_unfolded():
    ends = [[0.5, 0.3, 1.0], [0.1, -0.4, 1.5], [0.5, 0.31, 1.0]]
    found = Atlas(manifold=BOX).fit(BOX.vertices).geodesic_distances(ends[:1], ends[1:])
    assert_allclose(found, [[np.hypot(0.9, 0.7), 0.01]], rtol=1e-3)


@pytest.mark.parametrize(
    ("manifold", "X", "distance"),
    [
        (LonLat(), [[170, 0], [-170, 0]], np.radians(20)),
        (Angles(), [[350, 0], [20, 40]], 50),
        (Quaternions(), [[0, 0, 0, 1], [-np.sin(0.2), 0, 0, -np.cos(0.2)]], 0.2),
        (Product(Angles(), 1), [[359, 0], [2, 4]], 5),
        (Hypersphere(2), [[0, 0, 1], [0, 1, 0]], np.pi / 2),
        (SPDMatrices(2), [np.eye(2), np.diag([np.e, 1])], 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_known_geometries_have_their_own_distances(manifold, X, distance):
    X = np.array(X, float)
    assert_allclose(
        Atlas(manifold=manifold).fit(X).geodesic_distances(X), distance * (1 - np.eye(2)), atol=1e-7
    )


@pytest.mark.parametrize("n", [2, 3, 10, 70])
def test_a_few_points_give_finite_answers(n):
    atlas = Atlas().fit(SPHERE[:n])
    for result in (
        atlas.volumes_,
        atlas.sample(5),
        atlas.project(QUERIES),
        atlas.geodesic_distances(SPHERE[:n]),
    ):
        assert np.isfinite(result).all()


def test_a_few_dense_tracks_keep_enough_nodes():
    assert Atlas(intrinsic_dim=2).fit(grid(2, 52)).volumes_.sum() <= 1.001


def test_an_atlas_that_has_measured_can_be_pickled(learned):
    found = learned.geodesic_distances(QUERIES[:3])
    assert_array_equal(pickle.loads(pickle.dumps(learned)).geodesic_distances(QUERIES[:3]), found)


def test_bad_calls_are_refused(learned):
    with pytest.raises(NotFittedError):
        Atlas().sample(3)
    with pytest.raises(ValueError, match="n == 0"):
        learned.sample(0)
    with pytest.raises(ValueError, match="features"):
        learned.geodesic_distances(QUERIES, QUERIES[:, :2])
    with pytest.raises(ValueError, match="no sum"):
        ManifoldRegressor(period=360).fit(SPHERE[:50], SPHERE[:50, 0]).integrate()


def test_a_mesh_without_its_faces_is_measured_about_as_the_mesh_is():
    ball = trimesh.creation.icosphere(3)
    as_mesh, as_cloud = (
        Atlas(manifold=m).fit(ball.vertices) for m in (Mesh(ball.vertices, ball.faces), None)
    )
    assert_allclose(as_cloud.volumes_, as_mesh.volumes_, rtol=0.1)
