"""The estimators behave as scikit-learn expects."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import parametrize_with_checks

from manifold_convres import ManifoldClassifier, ManifoldRegressor


@parametrize_with_checks([ManifoldRegressor(), ManifoldClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_finds_the_better_degree_and_pickles():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = np.sin(4 * X[:, 0] / np.linalg.norm(X, axis=1))
    pipeline = make_pipeline(Normalizer(), ManifoldRegressor())
    search = GridSearchCV(pipeline, {"manifoldregressor__degree": [1, 8]}, cv=2).fit(X, y)
    assert search.best_params_ == {"manifoldregressor__degree": 8}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
