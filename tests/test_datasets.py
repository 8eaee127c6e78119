"""The generators' values and gradients agree with each other, and the real data with known facts."""

from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from manifold_convres import datasets

SAMPLES = Path(__file__).parents[1] / "datasets"
GENERATORS = {
    "circle": partial(datasets.make_sphere, dim=1),
    "sphere": datasets.make_sphere,
    "3-sphere": partial(datasets.make_sphere, dim=3),
    "torus": datasets.make_torus,
    "swiss_roll": datasets.make_swiss_roll,
    "rotations": datasets.make_rotations,
    "mesh": datasets.make_mesh_field,
}
generators = st.sampled_from(list(GENERATORS.values()))
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module", params=GENERATORS)
def dense(request):
    """A dense sample, and for 200 of its points the rows of that point and its nearest neighbours."""
    data = GENERATORS[request.param](40_000)
    return data, KDTree(data.X).query(data.X[:200], 16)[1]


@pytest.mark.parametrize("ambient_dim", [None, 10, 31])
def test_gradient_matches_finite_differences(dense, ambient_dim):
    data, near = dense
    data = datasets.lift(data, ambient_dim) if ambient_dim else data
    a, b = near[:, :1], near[:, 1:4]
    step = data.X[b] - data.X[a]
    # The trapezoid rule: the slopes differ by the square of the step.
    error = data.truth[b] - data.truth[a] - np.vecdot(step, (data.gradient[a] + data.gradient[b]) / 2)
    length = np.linalg.norm(step, axis=-1)
    assert np.all(np.abs(error) < 30 * length**3 + 1e-13)
    assert np.mean(np.abs(error) / length) < 0.005 * np.linalg.norm(data.gradient, axis=1).mean()


@pytest.mark.parametrize("ambient_dim", [None, 31])
def test_gradient_is_tangent(dense, ambient_dim):
    data, near = dense
    data = datasets.lift(data, ambient_dim) if ambient_dim else data
    patches = data.X[near] - data.X[near].mean(axis=1, keepdims=True)
    normals = np.linalg.svd(patches).Vh[:, data.intrinsic_dim :]
    gradient = data.gradient[near[:, 0]]
    assert np.linalg.norm(np.matvec(normals, gradient)) < 0.04 * np.linalg.norm(gradient)


@given(generators, seeds)
def test_the_seed_fixes_the_sample_and_noise_changes_only_y(make, seed):
    clean, noisy = make(2000, random_state=seed), make(2000, noise=0.3, random_state=seed)
    assert_array_equal(clean.X, noisy.X)
    assert_array_equal(clean.y, noisy.truth)
    assert_array_equal(noisy.y, make(2000, noise=0.3, random_state=seed).y)
    assert np.std(noisy.y - noisy.truth) == pytest.approx(0.3, rel=0.1)
    assert not np.allclose(clean.X, make(2000, random_state=seed + 1).X)


def test_sphere_is_uniform():
    X = datasets.make_sphere(5000).X
    assert_allclose(np.linalg.norm(X, axis=1), 1)
    assert stats.kstest(X[:, 2], stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_torus_coordinates_are_its_angles():
    data = datasets.make_torus()
    x, y, z = data.X.T
    assert_allclose(np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y) - 1)]).T, data.coordinates)


def test_swiss_roll_is_uniform_along_its_length():
    data = datasets.make_swiss_roll(5000)
    spiral = data.X[np.argsort(data.coordinates[:, 0]), :2]
    along = np.linalg.norm(np.diff(spiral, axis=0), axis=1).cumsum()
    assert stats.kstest(along / along[-1], "uniform").pvalue > 0.01


def test_rotations_are_haar_uniform():
    data = datasets.make_rotations(5000)
    rotations = Rotation.from_quat(data.coordinates)
    assert_allclose(rotations.as_matrix().reshape(-1, 9), data.X, atol=1e-14)
    assert stats.kstest(rotations.magnitude(), lambda angle: (angle - np.sin(angle)) / np.pi).pvalue > 0.01


@given(st.integers(4, 500), seeds)
def test_mesh_is_closed_and_faces_outwards(n_samples, seed):
    data = datasets.make_mesh_field(n_samples, random_state=seed)
    mesh = trimesh.Trimesh(data.X, data.faces, process=False)
    assert mesh.is_volume
    assert data.faces.shape == (2 * n_samples - 4, 3)


@given(generators, st.integers(0, 60), seeds)
def test_lift_keeps_the_length_of_gradients_and_adds_dimensions(make, extra, seed):
    data = make(200)
    D = data.X.shape[1]
    lifted = datasets.lift(data, D + extra, random_state=seed)
    assert lifted.X.shape == lifted.gradient.shape == (200, D + extra)
    assert_allclose(np.linalg.norm(lifted.gradient, axis=1), np.linalg.norm(data.gradient, axis=1))
    assert np.linalg.matrix_rank(lifted.X - lifted.X.mean(axis=0)) >= D + min(extra, 1)


def test_lift_does_not_depend_on_the_sample():
    few, many = (datasets.lift(datasets.make_sphere(n), 20) for n in (10, 100))
    assert_allclose(few.X, many.X[:10], atol=1e-14)


def test_jitter_moves_the_points_alone():
    data = datasets.make_torus()
    still, moved = datasets.lift(data, 20), datasets.lift(data, 20, jitter=0.05)
    assert np.std(moved.X - still.X) == pytest.approx(0.05, rel=0.03)
    assert_array_equal(moved.gradient, still.gradient)


def test_a_large_mesh_lifts_once_the_bend_is_wide_enough():
    scalp = datasets.load_scalp_potential()
    with pytest.raises(ValueError, match="bend_radius"):
        datasets.lift(scalp, 10)
    lifted = datasets.lift(scalp, 10, bend_radius=100)
    before, after = (np.diff(data.X[data.faces], axis=1) for data in (scalp, lifted))
    assert_allclose(np.linalg.norm(after, axis=-1), np.linalg.norm(before, axis=-1), rtol=0.02)


@pytest.mark.parametrize("make", GENERATORS.values(), ids=GENERATORS)
@pytest.mark.parametrize(
    ("name", "value"), [("n_samples", 0), ("n_samples", 10.5), ("noise", -1), ("noise", np.nan)]
)
def test_generators_name_a_bad_parameter(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})


@pytest.mark.parametrize(("name", "value"), [("ambient_dim", 2), ("jitter", -1), ("bend_radius", 0)])
def test_lift_names_a_bad_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        datasets.lift(datasets.make_sphere(10), **{"ambient_dim": 5, name: value})


def test_geoid_is_lowest_south_of_india_and_highest_over_new_guinea():
    data = datasets.load_geoid()
    assert_allclose([data.y.min(), data.y.max()], [-107, 85], atol=1)
    assert_allclose(data.coordinates[[data.y.argmin(), data.y.argmax()]], [[79, 5], [147, -8]], atol=2)


def test_any_slice_of_the_geoid_covers_the_globe_evenly():
    data = datasets.load_geoid()
    x, y, z = data.X.T
    lon, lat = np.radians(data.coordinates).T
    assert_allclose([np.cos(np.arctan2(y, x) - lon), np.cos(np.arcsin(z) - lat)], 1, rtol=1e-12)
    assert len(np.unique(data.coordinates, axis=0)) == len(z)
    for rows in slice(5000), slice(-5000, None):
        assert stats.kstest(z[rows], stats.uniform(-1, 2).cdf).statistic < 0.03


def test_only_the_map_of_achiral_glycine_is_near_its_own_mirror_image():
    def asymmetry(data):
        mirror = KDTree(data.X).query(data.X * [1, 1, -1, -1])[1]
        return np.std(data.y - data.y[mirror]) / np.std(data.y)

    # The published map is not exactly symmetric (0.11). Angles one grid step off would give 0.46 or more.
    assert asymmetry(datasets.load_backbone_energy("GLY")) < 0.2
    assert asymmetry(datasets.load_backbone_energy("ALA")) > 0.5


def test_an_unknown_residue_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match="'XYZ'.*ALA"):
        datasets.load_backbone_energy("XYZ")


def test_scalp_is_one_sheet_with_a_smooth_field():
    data = datasets.load_scalp_potential()
    mesh = trimesh.Trimesh(data.X, data.faces, process=False)
    assert (mesh.body_count, mesh.euler_number) == (1, 1)
    assert np.corrcoef(*data.y[mesh.edges_unique].T)[0, 1] > 0.9


def test_every_shipped_file_has_its_licence():
    folder = files(datasets) / "data"
    licences = (folder / "LICENSES.txt").read_text("utf-8")
    assert {file.name in licences for file in folder.iterdir() if file.name.endswith(".npz")} == {True}


@pytest.mark.parametrize(
    ("name", "load"), [("geoid.csv", datasets.load_geoid), ("alanine.csv", datasets.load_backbone_energy)]
)
def test_sample_tables_match_the_shipped_data(name, load):
    table, data = np.loadtxt(SAMPLES / name, delimiter=",", skiprows=1), load()
    assert_allclose(table, np.c_[data.coordinates, data.y][: len(table)], rtol=1e-5)


def test_sample_mesh_matches_the_shipped_data():
    mesh, data = trimesh.load_mesh(SAMPLES / "scalp.ply", process=False), datasets.load_scalp_potential()
    assert_allclose(mesh.vertices, data.X, rtol=1e-6)
    assert_array_equal(mesh.faces, data.faces)
    assert_allclose(mesh.metadata["_ply_raw"]["vertex"]["data"]["potential"].ravel(), data.y, atol=1e-7)
