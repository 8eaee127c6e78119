"""The cover, the charts and the partition of unity, on every kind of manifold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from shapes import sphere

from manifold_convres import Atlas, datasets
from manifold_convres.atlas import BallIndex, distinct_sites
from manifold_convres.manifolds import LonLat


def helix(n):
    t = np.random.default_rng(0).uniform(0, 8 * np.pi, n)
    return np.c_[np.cos(t), np.sin(t), 0.1 * t]


CLOUDS = {
    "circle": (1, lambda n: datasets.make_sphere(n, dim=1).X),
    "helix": (1, helix),
    "sphere": (2, sphere),
    "torus": (2, lambda n: datasets.make_torus(n).X),
    "swiss roll": (2, lambda n: datasets.make_swiss_roll(n).X),
    "square": (2, lambda n: np.random.default_rng(0).uniform(size=(n, 2))),
    "torus in 60 dimensions": (2, lambda n: datasets.lift(datasets.make_torus(n), 60, jitter=0.002).X),
    "rotations": (3, lambda n: datasets.make_rotations(n).X),
    "4-sphere": (4, lambda n: datasets.make_sphere(n, dim=4).X),
}


@pytest.fixture(scope="module", params=CLOUDS)
def fitted(request):
    dim, make = CLOUDS[request.param]
    X, unseen = np.split(make(2500), [2000])
    return Atlas().fit(X), dim, X, unseen


def test_dimension_is_found(fitted):
    atlas, dim, _, _ = fitted
    assert atlas.intrinsic_dim_ == dim


def test_finest_half_radius_balls_cover_the_samples(fitted):
    atlas, _, X, _ = fitted
    finest = atlas.levels_[0]
    assert (cdist(X, finest.centers) < finest.radii / 2).any(axis=1).all()


def test_partition_sums_to_one_everywhere_within_half_radius_balls(fitted):
    atlas, _, _, unseen = fitted
    points = np.r_[unseen, 1.05 * unseen, 0.5 * unseen[:50], 1e6 * unseen[:5]]
    rho = atlas.partition_of_unity(points)
    assert rho.shape == (len(points), len(atlas.radii_)) and rho.min() >= 0
    assert_allclose(rho.sum(axis=1), 1, rtol=0, atol=1e-12)
    rows, charts = rho.nonzero()
    assert (np.linalg.norm(points[rows] - atlas.centers_[charts], axis=1) <= atlas.radii_[charts] / 2).all()


def test_charts_map_their_balls_into_the_unit_cube_along_orthonormal_axes(fitted):
    atlas, dim, X, _ = fitted
    for i in (0, len(atlas.radii_) // 2, -2):
        ball = X[np.linalg.norm(X - atlas.centers_[i], axis=1) < atlas.radii_[i]]
        z = atlas.chart_coordinates(ball, i)
        assert z.shape[1] >= dim and z.min() > 0 and z.max() < 1
    frames = atlas.levels_[0].frames[:, :dim]
    assert_allclose(frames @ frames.mT, np.broadcast_to(np.eye(dim), (len(frames), dim, dim)), atol=1e-10)


def test_frames_are_tangent():
    finest = Atlas().fit(sphere(5000)).levels_[0]
    assert finest.frames.shape[1] == 2
    assert np.abs(np.einsum("CKD,CD->CK", finest.frames, finest.centers)).max() < 0.1


def test_charts_on_a_crease_take_a_further_coordinate():
    u = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    finest = Atlas().fit(np.c_[u, np.abs(u[:, 0])]).levels_[0]
    has_normal = finest.frames[:, 2].any(axis=1)
    assert has_normal[np.abs(finest.centers[:, 0]) < 0.02].mean() > 0.8
    assert not has_normal[np.abs(finest.centers[:, 0]) > 0.3].any()


def test_partition_has_no_jumps_or_kinks():
    atlas = Atlas().fit(sphere(500))

    def roughness(steps):
        """Largest second difference along a path that leaves the sphere."""
        t = np.linspace(0, 1, steps)
        rho = atlas.partition_of_unity((1 + t[:, None] ** 4) * np.c_[np.cos(t), np.sin(t), 0 * t])
        return abs(rho[2:] - 2 * rho[1:-1] + rho[:-2]).max()

    assert roughness(80_000) < roughness(20_000) / 10


@pytest.mark.parametrize("radius", [0.05, 0.5, 10.0])
def test_a_given_radius_fixes_the_finest_charts(radius):
    X = sphere(1000)
    atlas = Atlas(radius=radius).fit(X)
    finest = atlas.levels_[0]
    assert_array_equal(atlas.radii_[: len(finest)], radius)
    assert cdist(X, finest.centers).min(axis=1).max() < radius / 2
    assert atlas.partition_of_unity(X)[:, len(finest) :].nnz == 0
    assert atlas.radii_[-1] == np.inf


def test_radii_follow_the_density():
    X = np.random.default_rng(0).uniform(size=(4000, 2)) ** [3, 1]
    finest = Atlas().fit(X).levels_[0]
    assert np.median(finest.radii[finest.centers[:, 0] > 0.5]) > 2 * np.median(
        finest.radii[finest.centers[:, 0] < 0.02]
    )


def test_a_known_manifold_gives_the_dimension_and_the_embedding():
    lonlat = np.c_[np.linspace(0, 359, 200), np.zeros(200)]
    atlas = Atlas(manifold=LonLat()).fit(lonlat)
    assert atlas.intrinsic_dim_ == 2 and atlas.centers_.shape[1] == 3
    assert_allclose(atlas.partition_of_unity(lonlat - [720, 0]).sum(axis=1), 1)


@given(st.integers(1, 300), st.integers(1, 12), st.floats(0.01, 3), st.integers(0, 2**16))
def test_search_finds_exactly_the_balls_that_hold_a_point(count, D, size, seed):
    rng = np.random.default_rng(seed)
    centers, radii, X = (
        rng.normal(size=(count, D)).round(1),
        size * rng.random(count),
        rng.normal(size=(100, D)),
    )
    found = np.zeros((100, count), dtype=int)
    np.add.at(found, BallIndex.build(centers, radii).holding(X), 1)
    assert_array_equal(found, cdist(X, centers) < radii)


@given(st.integers(1, 60), st.integers(0, 2**16))
def test_sites_are_merged_exactly_when_they_repeat(n, seed):
    X = np.random.default_rng(seed).integers(3, size=(n, 3)).astype(float)
    first, site, _ = distinct_sites(X)
    assert len(first) == len(np.unique(X, axis=0))
    assert_array_equal(X[first][site], X)


def test_a_chart_that_does_not_exist_is_named():
    with pytest.raises(IndexError, match="no chart 9999"):
        Atlas().fit(sphere(100)).chart_coordinates(sphere(3), 9999)
