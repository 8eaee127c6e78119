"""A mesh finds closest points, moves apart what is not joined, and differentiates along itself."""

import io
import pickle

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from shapes import check_torch_embedding
from sklearn.base import clone

from manifold_convres.manifolds import Geometry, Mesh, as_geometry, restore_geometry
from manifold_convres.manifolds.mesh._closest import build_tree, closest_points


def grid(rows, columns):
    """Return the coordinates u and v of a grid on the unit square, and its quads."""
    u, v = np.meshgrid(np.linspace(0, 1, rows), np.linspace(0, 1, columns), indexing="ij")
    index = np.arange(u.size).reshape(u.shape)
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=2)
    return u.ravel(), v.ravel(), quads.reshape(-1, 4)


def thin_sheets(kind):
    """Return a mesh whose layers are far closer than its vertices, and those vertices when laid flat."""
    if kind == "pieces":
        u, v, quads = grid(40, 40)
        vertices = np.r_[np.c_[u, v, 0 * u], np.c_[u, v, 0 * u + 1e-3]]
        return Mesh(vertices, np.r_[quads, quads + len(u)]), np.r_[np.c_[u, v], np.c_[u + 2, v]]
    u, v, quads = grid(241, 25)
    t = 6 * np.pi * u
    x, z, length = {
        "hairpin": (np.abs(4 * u - 2), 1e-3 * np.sign(u - 0.5), 4),
        "zigzag": (np.abs(6 * u % 2 - 1), 0.02 * u, 6),
        "roll": ((0.3 + 0.02 * u) * np.cos(t), (0.3 + 0.02 * u) * np.sin(t), 5.8),
    }[kind]
    return Mesh(np.c_[x, v, z], quads), np.c_[length * u, v]


def lifted(mesh, n=1000):
    samples = np.random.default_rng(0).permutation(mesh.vertices)[:n]
    return mesh.candidates(samples)[0]


@pytest.fixture(scope="module")
def ball():
    return trimesh.creation.icosphere(4)


@settings(max_examples=40)
@given(st.integers(1, 200), st.integers(0, 2**32 - 1), st.sampled_from([1e-9, 1.0, 1e9]))
def test_the_tree_finds_what_trying_every_triangle_finds(n_faces, seed, scale):
    rng = np.random.default_rng(seed)
    corners = rng.normal(size=(n_faces, 1, 3)) + 0.3 * rng.normal(size=(n_faces, 3, 3))
    X = 2 * rng.normal(size=(10, 3))
    face, weights = closest_points(build_tree(scale * corners), scale * X)
    every = [trimesh.triangles.closest_point(corners, np.tile(x, (n_faces, 1))) for x in X]
    found = np.linalg.norm(np.einsum("nc,nci->ni", weights, corners[face]) - X, axis=1)
    assert_allclose(found, np.linalg.norm(every - X[:, None], axis=2).min(axis=1), rtol=1e-9)


@pytest.mark.parametrize("kind", ["pieces", "hairpin", "zigzag", "roll"])
@pytest.mark.parametrize("soup", [False, True])
def test_neighbours_in_the_embedding_are_neighbours_along_the_surface(kind, soup):
    mesh, flat = thin_sheets(kind)
    vertices = mesh.vertices
    if soup:
        corners = np.random.default_rng(0).permuted(mesh.faces, axis=1)  # also scrambles the winding
        mesh = Mesh(vertices[corners].reshape(-1, 3), np.arange(corners.size).reshape(-1, 3))

    def longest_way(points):
        return np.linalg.norm(flat[KDTree(points).query(points, 30)[1]] - flat[:, None], axis=2).max()

    assert longest_way(vertices) > 2
    assert longest_way(lifted(mesh).embed(vertices)) < 0.4


def test_the_sides_of_a_thin_box_of_twelve_triangles_move_apart():
    plane = np.random.default_rng(0).uniform(-0.5, 0.5, (500, 2))
    top, bottom = np.c_[plane, np.full(500, 5e-4)], np.c_[plane, np.full(500, -5e-4)]
    geometry = as_geometry(trimesh.creation.box([1, 1, 1e-3])).candidates(np.r_[top, bottom])[0]
    spacing = np.sqrt(1 / 500)
    assert np.linalg.norm(geometry.embed(top) - geometry.embed(bottom), axis=1).min() > 3 * spacing


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (10, 5e6)])
def test_the_embedding_follows_the_units(scale, shift):
    mesh = thin_sheets("roll")[0]
    moved = Mesh(scale * mesh.vertices + shift, mesh.faces)
    edges = [np.diff(lifted(m).embed(m.vertices), axis=0) for m in (mesh, moved)]
    assert_allclose(np.linalg.norm(edges[1], axis=1) / scale, np.linalg.norm(edges[0], axis=1), rtol=0.05)


def test_a_surface_cracked_into_single_triangles_is_also_offered_unlifted(ball):
    cracked = ball.triangles + 1e-4 * np.random.default_rng(0).normal(size=ball.triangles.shape)
    mesh = Mesh(cracked.reshape(-1, 3), np.arange(ball.faces.size).reshape(-1, 3))
    assert_allclose(mesh.candidates(ball.vertices)[-1].embed(ball.vertices), ball.vertices, atol=1e-3)


def test_near_points_land_on_the_surface_and_far_ones_stay_far(ball):
    geometry, centres = lifted(as_geometry(ball)), ball.triangles_center
    assert_allclose(geometry.embed(centres + 0.01 * ball.face_normals), geometry.embed(centres), atol=1e-12)
    radii = np.linalg.norm(geometry.embed(np.array([[0, 0, 0], [1e6, 0, 0.0]]))[:, :3], axis=1)
    assert_allclose(radii, [0, 1e6], atol=0.05)


def test_an_unused_vertex_is_kept_off_the_surface(ball):
    mesh = Mesh(np.vstack([ball.vertices, 1.001 * ball.vertices[0]]), ball.faces)
    points = lifted(mesh).embed(mesh.vertices)
    assert_array_equal(points[:, :3], mesh.vertices)
    assert KDTree(points[:-1]).query(points[-1])[0] > 1


def test_derivatives_on_a_sphere_approach_the_exact_ones(ball):
    X = np.vstack([ball.vertices, ball.triangles_center])
    harmonic = np.c_[ball.vertices, ball.vertices[:, 0] * ball.vertices[:, 1]]
    frame, basis, curvature = restore_geometry(as_geometry(ball).state() | {"coordinates": harmonic}).tangent(
        X
    )
    projector = np.eye(3) - X[:, :, None] * X[:, None]
    assert_allclose(frame[:, :3] @ basis, projector, atol=0.015)
    assert_allclose(frame[:, 3:] @ basis, (X[:, [1, 0, 2]] * [1, 1, 0])[:, None] @ projector, atol=0.03)
    assert_allclose(curvature, np.c_[-2 * X, -6 * X[:, 0] * X[:, 1]], atol=0.1)


@pytest.mark.parametrize(
    "flat", [Mesh(np.c_[*grid(5, 5)[:2], np.zeros(25)], grid(5, 5)[2]), trimesh.creation.box()]
)
def test_flat_faces_have_no_curvature_at_a_boundary_or_a_crease(flat):
    assert_allclose(as_geometry(flat).tangent(np.array(flat.vertices)).curvature, 0, atol=1e-9)


@pytest.mark.parametrize("radius", [0.95, 1.0, 1.02, 3.0])
def test_the_torch_embedding_has_the_true_derivative_on_and_off_the_surface(radius):
    rng, coarse = np.random.default_rng(0), trimesh.creation.icosphere(1)
    X = radius * np.einsum("nc,nci->ni", rng.dirichlet([1, 1, 1], 80), coarse.triangles)
    geometry = lifted(as_geometry(coarse))
    jacobian = (
        np.stack([geometry.embed(X + h) - geometry.embed(X - h) for h in 1e-7 * np.eye(3)], axis=2) / 2e-7
    )
    check_torch_embedding(geometry, X, jacobian, atol=1e-5)


def test_triangles_without_area_do_no_harm(ball):
    vertices = np.vstack([ball.vertices, [[2, 0, 0], [3, 0, 0], [4, 0, 0]]])
    last = len(vertices) - 1
    mesh = Mesh(vertices, np.vstack([ball.faces, [[0, 0, 0], [1, 1, 2], [last, last - 1, last - 2]]]))
    assert_allclose(lifted(mesh).embed(vertices)[:, :3], vertices, atol=1e-12)
    assert all(np.isfinite(part).all() for part in lifted(mesh).tangent(vertices))


def test_a_lifted_mesh_survives_clone_pickle_and_the_model_file():
    mesh = thin_sheets("roll")[0]
    geometry, file = lifted(mesh), io.BytesIO()
    np.savez(file, allow_pickle=False, **geometry.state())
    file.seek(0)
    X = mesh.vertices[mesh.faces].mean(axis=1)
    for copy in (
        clone(geometry, safe=False),
        pickle.loads(pickle.dumps(geometry)),
        restore_geometry(np.load(file)),
    ):
        assert repr(copy) == "Mesh(6,025 vertices, 11,520 faces)"
        assert_array_equal(copy.embed(X), geometry.embed(X))


def test_a_solid_with_samples_inside_and_a_mesh_without_faces_are_clouds(ball):
    solid = Mesh(np.vstack([ball.vertices, [0, 0, 0]]), ball.faces, solid=True)
    assert type(solid.candidates(solid.vertices)[0]) is Geometry
    assert type(solid.candidates(solid.vertices[:-1])[0]) is Mesh
    assert type(Mesh(ball.vertices, []).candidates(solid.vertices)[0]) is Geometry


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda m: Mesh(m.vertices, m.faces + 1), "counted from zero"),
        (lambda m: Mesh(m.vertices, m.faces * 1.0), "must be integers"),
        (lambda m: Mesh(m.vertices.T, m.faces), r"shape \(V, 3\)"),
        (lambda m: Mesh(m.vertices * np.nan, m.faces), "not finite"),
        (lambda m: Mesh(m.vertices, m.faces, {"heat": np.ones(2000)}), "2000.* 2562 vertices"),
        (lambda m: Mesh(m.vertices, np.broadcast_to([0, 1, 2], (20_000_001, 3))), "limit"),
        (lambda m: as_geometry(m).candidates(1000 * m.vertices), "far from the mesh.* units"),
    ],
)
def test_bad_meshes_are_refused_with_the_cause(ball, build, cause):
    with pytest.raises(ValueError, match=cause):
        build(ball)
