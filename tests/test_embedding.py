"""The spectrum of the Laplace-Beltrami operator, against the known ones."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from shapes import error, grid, sphere
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from manifold_convres import ManifoldEmbedding
from manifold_convres.manifolds import Angles, LonLat

SPHERE, QUERIES, HARMONICS = sphere(2000), sphere(300, seed=1), [2, 2, 2, 6, 6, 6, 6, 6]
CROWDED = SPHERE + np.array([0, 0, 0.6])
BALL, RNG = trimesh.creation.icosphere(3), np.random.default_rng(1)
SPECTRA = {
    "sphere": (None, SPHERE, HARMONICS, 1e-3),
    "uneven density": (None, CROWDED / np.linalg.norm(CROWDED, axis=1, keepdims=True), HARMONICS, 5e-3),
    "noise": (None, SPHERE + 0.02 * RNG.normal(size=SPHERE.shape), HARMONICS, 0.02),
    "thinned": (None, sphere(12_000), HARMONICS, 1e-3),
    "circle": (None, sphere(400, dim=1), [1, 1, 4, 4], 1e-3),
    "rectangle": (None, grid(40, 25) * [2, 1], np.pi**2 * np.array([0.25, 1, 1, 1.25, 2]), 1e-3),
    "hemisphere": (None, SPHERE[SPHERE[:, 2] > 0], [2, 2, 6, 6, 6], 0.05),
    "two pieces": (None, np.r_[SPHERE[:1000], 5 + 2 * SPHERE[1000:]], [0, 0.5, 0.5, 0.5, 1.5], 5e-3),
    "3-sphere": (None, sphere(1500, dim=3), [3, 3, 3, 3, 8], 0.01),
    "mesh": (BALL, BALL.vertices[:10], HARMONICS, 0.01),
    "longitude and latitude": (LonLat(), LonLat().coordinates(SPHERE), HARMONICS, 1e-3),
    "angles": (Angles(degrees=False), RNG.uniform(0, 2 * np.pi, (1500, 2)), [1, 1, 1, 1, 2], 1e-3),
}


@pytest.mark.parametrize(("manifold", "X", "truth", "tolerance"), SPECTRA.values(), ids=SPECTRA)
def test_eigenvalues_are_the_known_ones(manifold, X, truth, tolerance):
    assert_allclose(ManifoldEmbedding(len(truth), manifold).fit(X).eigenvalues_, truth, rtol=tolerance)


def test_eigenfunctions_are_orthonormal_and_extend_to_new_points():
    found = ManifoldEmbedding(3).fit(SPHERE).transform(QUERIES)
    rotation = np.linalg.lstsq(QUERIES, found)[0]
    assert error(QUERIES @ rotation, found) < 1e-3
    assert_allclose(rotation.T @ rotation, 3 * np.eye(3), atol=1e-2)


def test_a_roll_is_unrolled():
    turn, height = np.random.default_rng(0).uniform([5, 0], [14, 20], (3000, 2)).T
    first = ManifoldEmbedding(1).fit_transform(np.c_[turn * np.cos(turn), turn * np.sin(turn), height])[:, 0]
    arc = turn * np.hypot(1, turn) + np.arcsinh(turn)
    assert abs(np.corrcoef(first, np.cos(np.pi * (arc - arc.min()) / np.ptp(arc)))[0, 1]) > 0.999


def test_the_first_function_tells_two_pieces_apart_and_a_stray_point_is_no_piece():
    X = np.r_[SPHERE[:1000], 5 + SPHERE[1000:], [[40, 0, 0]]]
    embedding = ManifoldEmbedding(2).fit(X)
    assert_allclose(embedding.eigenvalues_, [0, 2], rtol=5e-3)
    found = embedding.transform(X[:-1])[:, 0]
    assert_allclose(found * found[0], np.repeat([1, -1], 1000), atol=1e-2)


def test_points_far_away_stay_in_range():
    assert np.abs(ManifoldEmbedding(3).fit(SPHERE).transform(100 * QUERIES)).max() < 1.01 * 3**0.5


def test_images_of_one_digit_stay_together():
    X, y = load_digits(return_X_y=True)
    embedding = ManifoldEmbedding(10).fit(X[::2])
    classifier = KNeighborsClassifier().fit(embedding.transform(X[::2]), y[::2])
    assert classifier.score(embedding.transform(X[1::2]), y[1::2]) > 0.9


def test_too_many_components_are_refused():
    with pytest.raises(ValueError, match="more than the 9"):
        ManifoldEmbedding(10).fit(SPHERE[:10])


@parametrize_with_checks([ManifoldEmbedding()])
def test_estimator_checks(estimator, check):
    check(estimator)
