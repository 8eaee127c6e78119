"""Identities that every geometry obeys, and the errors for points that are not on it."""

import io
import logging
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from shapes import check_torch_embedding
from sklearn.base import clone

from manifold_convres.manifolds import Angles, LonLat, Quaternions, as_geometry, restore_geometry

with mock.patch.object(logging, "root", logging.RootLogger(logging.WARNING)):  # geomstats reconfigures it
    from geomstats.geometry.euclidean import Euclidean
    from geomstats.geometry.grassmannian import Grassmannian
    from geomstats.geometry.hyperboloid import Hyperboloid
    from geomstats.geometry.hypersphere import Hypersphere
    from geomstats.geometry.nfold_manifold import NFoldManifold
    from geomstats.geometry.product_manifold import ProductManifold
    from geomstats.geometry.spd_matrices import SPDMatrices
    from geomstats.geometry.special_orthogonal import SpecialOrthogonal
    from geomstats.geometry.stiefel import Stiefel

SPACES = {
    "sphere": Hypersphere(2),
    "SO(2)": SpecialOrthogonal(2),
    "SO(3)": SpecialOrthogonal(3),
    "torus": ProductManifold([Hypersphere(1), Hypersphere(1)]),
    "3-torus": NFoldManifold(Hypersphere(1), 3),
    "poses": ProductManifold([SpecialOrthogonal(3), Euclidean(2)]),
    "Stiefel": Stiefel(4, 2),
    "Grassmannian": Grassmannian(5, 2),
    "SPD": SPDMatrices(3),
}


def random_points(space, n):
    np.random.seed(0)  # noqa: NPY002, the only seed that geomstats has
    return space.random_point(n)


def make_sample(name, n=20):
    """Return a manifold and points on it."""
    rng = np.random.default_rng(0)
    lonlat = np.c_[rng.uniform(-180, 180, n), np.degrees(np.arcsin(rng.uniform(-1, 1, n)))]
    quaternions = Rotation.random(n, rng).as_quat()
    own = {
        "lonlat": (LonLat(), lonlat),
        "lonlat radians": (LonLat(degrees=False), np.radians(lonlat)),
        "angles": (Angles(), rng.uniform(0, 360, (n, 3))),
        "angles radians": (Angles(degrees=False), rng.uniform(0, 7, (n, 1))),
        "quaternions": (Quaternions(), quaternions),
        "scalar first": (Quaternions(scalar_first=True), quaternions),
    }
    return own.get(name) or (SPACES[name], random_points(SPACES[name], n))


@pytest.fixture(
    params=["lonlat", "lonlat radians", "angles", "angles radians", "quaternions", "scalar first", *SPACES]
)
def sample(request):
    manifold, points = make_sample(request.param)
    X = as_geometry(manifold).flatten(points)
    return as_geometry(manifold).candidates(X)[0], X


def walk(geometry, X, direction, step):
    """Embed the end of a geodesic, to second order, from X along a direction in the user's terms."""
    if not isinstance(geometry, LonLat):
        return geometry.embed(X + step * direction)
    lon, lat = (np.radians(X) if geometry.degrees else X).T
    turn = Rotation.from_euler("ZY", np.c_[lon, -lat])
    return turn.apply(np.c_[np.full(len(X), np.cos(step)), np.sin(step) * direction])


def test_frame_and_curvature_are_the_derivatives_of_embed(sample):
    geometry, X = sample
    frame, basis, curvature = geometry.tangent(X)
    assert frame.shape[2] == geometry.dim
    assert_allclose(basis @ basis.mT - np.eye(geometry.dim), 0, atol=1e-12)
    step, laplacian = 1e-3, 0
    for j in range(geometry.dim):
        ahead, behind = (walk(geometry, X, basis[:, j], sign * step) for sign in (1, -1))
        assert_allclose((ahead - behind) / (2 * step), frame[..., j], atol=1e-5)
        laplacian += (ahead + behind - 2 * geometry.embed(X)) / step**2
    assert_allclose(laplacian, curvature, rtol=1e-4, atol=1e-6)


def test_the_torch_embedding_has_the_true_derivative_also_off_the_manifold(sample):
    geometry, X = sample
    rng = np.random.default_rng(1)
    X = X + 2e-3 * rng.normal(size=X.shape)
    steps = 1e-6 * np.eye(X.shape[1])
    jacobian = np.stack([(geometry.embed(X + h) - geometry.embed(X - h)) / 2e-6 for h in steps], axis=2)
    check_torch_embedding(geometry, X, jacobian, atol=1e-6)


def test_geometry_survives_clone_pickle_and_the_model_file(sample):
    geometry, X = sample
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **geometry.state())
    file.seek(0)
    for copy in (
        clone(geometry, safe=False),
        pickle.loads(pickle.dumps(geometry)),
        restore_geometry(np.load(file)),
    ):
        assert (repr(copy), copy.dim) == (repr(geometry), geometry.dim)
        assert_array_equal(copy.embed(X), geometry.embed(X))


def test_a_point_embeds_the_same_in_any_batch_and_after_float32_rounding(sample):
    geometry, X = sample
    rounded = X.astype(np.float32).astype(float)
    mixed = np.vstack([X[:5], rounded[5:]])
    geometry.candidates(rounded)
    assert_allclose(geometry.embed(rounded), geometry.embed(X), rtol=1e-6, atol=1e-6)
    assert_array_equal(geometry.embed(mixed), np.vstack([geometry.embed(row[None]) for row in mixed]))


@pytest.mark.parametrize("state", [{}, {"kind": np.array("os.system")}, {"kind": np.array("Mesh")}])
def test_unknown_or_incomplete_state_is_refused(state):
    with pytest.raises(ValueError, match="Unknown manifold|incomplete"):
        restore_geometry(state)


@pytest.mark.parametrize("manifold", ["sphere", LonLat, Hypersphere(2, intrinsic=True)])
def test_what_is_no_embedded_manifold_is_refused(manifold):
    with pytest.raises(ValueError, match="LonLat"):
        as_geometry(manifold)


@settings(max_examples=50)
@given(st.floats(-180, 180), st.floats(-90, 90), st.integers(-3, 3))
def test_whole_turns_change_nothing(lon, lat, turns):
    X = np.array([[lon, lat], [lon + 360 * turns, lat]])
    for points in LonLat().embed(X), Angles().embed(X), LonLat(degrees=False).embed(np.radians(X)):
        assert_allclose(points[0], points[1], atol=1e-14)


def test_a_pole_is_one_point():
    X = np.c_[np.arange(0, 361, 7.5), np.full(49, 90)]
    assert_array_equal(LonLat().embed(X), [[0, 0, 1]] * 49)
    assert_array_equal(LonLat(degrees=False).embed(np.radians(X).astype("f4").astype("f8")), [[0, 0, 1]] * 49)


@pytest.mark.parametrize("scalar_first", [False, True])
def test_quaternions_embed_as_their_rotation_whatever_their_sign(scalar_first):
    rotations, geometry = Rotation.random(30, 0), Quaternions(scalar_first)
    q = rotations.as_quat(scalar_first=scalar_first)
    assert_allclose(geometry.embed(q), rotations.as_matrix().reshape(-1, 9), atol=1e-14)
    assert_array_equal(geometry.embed(-q), geometry.embed(q))


WORLD = make_sample("lonlat", 300)[1]


@pytest.mark.parametrize(
    ("geometry", "X", "cause"),
    [
        (LonLat(), WORLD[:, ::-1], "swapped"),
        (LonLat(), WORLD + np.array([5e5, 5e6]), "metres"),
        (LonLat(), WORLD + np.array([0, 90]), "colatitude"),
        (
            LonLat(),
            np.vstack([WORLD, [-9999, 10]]),
            r"1 of 301 points .* \(-9999, 10\), at index 300.*missing",
        ),
        (LonLat(degrees=False), WORLD, "degrees=True"),
        (LonLat(), np.radians(WORLD), "degrees=False"),
        (LonLat(), np.c_[WORLD, WORLD], "needs 2 columns.* has 4"),
        (Angles(degrees=False), WORLD, "degrees=True"),
        (Angles(), np.radians(WORLD % 360), "degrees=False"),
        (Quaternions(), np.c_[WORLD, WORLD], "not unit quaternions"),
    ],
)
def test_wrong_units_get_their_likely_cause(geometry, X, cause):
    with pytest.raises(ValueError, match=cause):
        geometry.candidates(X)[0].embed(X)


def test_a_small_region_near_the_origin_is_not_taken_for_radians():
    X = WORLD / 100
    assert LonLat().candidates(X) == [LonLat()]
    assert Angles().candidates(X)[0].dim == 2


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize(
    "damage", [lambda x: x + 0.3 * np.arange(len(x)), lambda x: 0 * x, lambda x: -1e200 * x]
)
def test_points_off_a_space_are_refused(name, damage):
    geometry = as_geometry(SPACES[name])
    X = geometry.flatten(random_points(SPACES[name], 6))
    X[4] = damage(X[4])
    with pytest.raises(ValueError, match="1 of 6 points are not on .* at index 4"):
        geometry.embed(X)


@pytest.mark.parametrize(
    ("space", "diagonal"),
    [(SpecialOrthogonal(3), [1, 1, -1]), (Grassmannian(3, 1), [1, 1, 0]), (SPDMatrices(3), [2, 1, -0.1])],
)
def test_reflections_wrong_ranks_and_indefinite_matrices_are_refused(space, diagonal):
    with pytest.raises(ValueError, match="not on"):
        as_geometry(space).embed(np.diag(diagonal).astype(float).reshape(1, 9))


def test_queries_may_be_further_off_a_space_than_samples():
    geometry, X = as_geometry(Hypersphere(2)), LonLat().embed(WORLD)
    assert_allclose(geometry.embed(1.01 * X), X, atol=1e-14)
    with pytest.raises(ValueError, match="not on Hypersphere"):
        geometry.candidates(1.01 * X)


def test_other_geomstats_spaces_give_their_dimension_and_check_their_points():
    geometry, X = as_geometry(Hyperboloid(2)), random_points(Hyperboloid(2), 10)
    assert (geometry.dim, geometry.tangent(X)) == (2, None)
    assert_array_equal(restore_geometry(geometry.state()).embed(X), X)
    with pytest.raises(ValueError, match="not on Hyperboloid"):
        geometry.embed(2 * X)


def test_importing_the_geometries_loads_no_heavy_library():
    heavy = "{'geomstats', 'trimesh', 'pyvista', 'torch', 'matplotlib'}"
    code = f"import sys, manifold_convres.manifolds; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
