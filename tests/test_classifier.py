"""The classifier: its borders, its probabilities, and the labels that users have."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.neighbors import KNeighborsClassifier

from manifold_convres import ManifoldClassifier, load
from manifold_convres.manifolds import LonLat

POINTS = np.random.default_rng(0).normal(size=(21_500, 3))
X, QUERIES = np.split(POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True), [1500])


def regions(X):
    return np.array(["ice", "land", "sea"])[np.argmax([X[:, 2] ** 2, np.sin(2 * X[:, 0]), X[:, 1]], axis=0)]


@pytest.fixture(scope="module")
def model():
    return ManifoldClassifier().fit(X, regions(X))


def test_smooth_borders_are_found_far_better_than_by_neighbours(model):
    theirs = max(KNeighborsClassifier(k).fit(X, regions(X)).score(QUERIES, regions(QUERIES)) for k in (1, 5))
    error = 1 - model.score(QUERIES, regions(QUERIES))
    assert error < 0.6 * (1 - theirs)
    assert 0.5 < model.cv_error_ / error < 2.5


def test_probabilities_scores_and_labels_agree(model):
    probabilities, scores = model.predict_proba(QUERIES), model.decision_function(QUERIES)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(QUERIES))
    assert_allclose(model.to_torch()(torch.tensor(QUERIES)), scores, rtol=0, atol=1e-12)


def test_confidence_matches_accuracy_at_sharp_borders(model):
    confidence, correct = model.predict_proba(QUERIES).max(axis=1), model.predict(QUERIES) == regions(QUERIES)
    assert abs(confidence.mean() - correct.mean()) < 0.015
    assert correct[confidence > 0.99].mean() > 0.99


def test_overlapping_classes_get_their_true_probabilities():
    def truth(X):
        return expit(3 * X[:, 0] + X[:, 1] * X[:, 2])

    model = ManifoldClassifier().fit(X, np.random.default_rng(1).random(len(X)) < truth(X))
    assert model.decision_function(QUERIES).shape == (len(QUERIES),)
    assert np.abs(model.predict_proba(QUERIES)[:, 1] - truth(QUERIES)).mean() < 0.05


@pytest.mark.parametrize(
    "names", [["b", "a"], [True, False], [-7, 300], [2.0, 5.0], np.array(["é", "=1"], object)]
)
def test_any_labels_come_back_as_given_after_saving(names, tmp_path):
    y = np.asarray(names)[(X[:200, 0] > 0).astype(int)]
    ManifoldClassifier(solver="construct").fit(X[:200], y).save(tmp_path / "model.npz")
    found = load(tmp_path / "model.npz").predict([[-1, 0, 0], [1, 0, 0]])
    assert found.tolist() == list(names) and found.dtype == y.dtype


def test_a_saved_classifier_keeps_its_probabilities(model, tmp_path):
    model.save(tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict_proba(QUERIES), model.predict_proba(QUERIES))


def test_a_class_across_the_date_line_from_a_table():
    table = pd.DataFrame(
        {"lon": np.degrees(np.arctan2(X[:, 1], X[:, 0])), "lat": np.degrees(np.arcsin(X[:, 2]))}
    )
    y = pd.Series(np.where(X[:, 0] < -0.8, "island", "sea"), dtype="category")
    model = ManifoldClassifier(LonLat(), solver="construct").fit(table, y)
    queries = pd.DataFrame({"lon": [180, -180, 540, 0], "lat": 0})
    assert model.predict(queries).tolist() == ["island"] * 3 + ["sea"]


@given(labels=st.lists(st.integers(0, 3), min_size=1, max_size=20))
def test_any_few_labels_give_valid_probabilities(labels):
    model = ManifoldClassifier().fit(X[: len(labels)], labels)
    probabilities = model.predict_proba(QUERIES[:20])
    assert probabilities.shape == (20, len(set(labels))) and (probabilities > 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, np.nan, 1], "NaN"),
        (["a", None, "b", "a"], "missing labels"),
        (pd.Series(["a", None, "b", "a"], dtype="string"), "missing labels"),
        (np.ma.masked_equal([0, 1, 9, 1], 9), "masked"),
        ([0.1, 0.2, 0.3, 0.4], "continuous"),
        ([0, 1], "4 rows but y has 2"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        ManifoldClassifier().fit(X[:4], y)
