"""Classification on a manifold."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .._util import FloatArray, IntArray
from ._base import AtlasEstimator
from ._fit import Rows, fit_rows
from ._validation import all_or_nothing, check_weights, refuse_masked

_MOST_SCORES = 2**28  # samples times classes
_CALIBRATED_ON = 2**18  # of those


@dataclass(eq=False, repr=False)
class ManifoldClassifier(ClassifierMixin, AtlasEstimator):
    """Learn classes from labelled samples on a manifold.

    Each class has a score, fitted to +1 on its own samples and -1 on the others. Constructed charts fit it by
    least squares, which suits classes that overlap. Along sharp borders, trained charts fit it under the
    squared hinge loss. Probabilities are a function of the scores, calibrated on held-out samples.

    The parameters are those of `ManifoldRegressor`, up to `kernel_size`. `to_torch` and `to_convresnet`
    return `decision_function`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    cv_error_ : float
        The share of held-out samples that are misclassified.
    calibration_ : ndarray of shape (2,)
        The weights of a score and of its logarithm in the logit of its class.
    intrinsic_dim_, atlas_, loss_history_
        As for `ManifoldRegressor`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X /= np.linalg.norm(X, axis=1, keepdims=True)
    >>> model = ManifoldClassifier().fit(X, np.where(X[:, 2] > 0, "north", "south"))
    >>> model.predict([[0.6, 0, 0.8], [0, 0.8, -0.6]]).tolist()
    ['north', 'south']
    """

    _estimator_kind = "classifier"

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit labels `y`, (n,), at points `X`, (n, D). A weight counts as that many copies of its sample."""
        geometry, X = self._check_fit(X)
        classes, labels = _check_labels(y, len(X))
        weights = check_weights(sample_weight, len(X))
        X, labels, weights = X[weights > 0], labels[weights > 0], weights[weights > 0]
        Y = np.where(labels[:, None] == np.arange(len(classes))[int(len(classes) == 2) :], 1.0, -1.0)
        fitted, held_out, _, self.loss_history_ = fit_rows(
            self, geometry, Rows(X, Y, weights[:, None], labels=True)
        )
        self.classes_ = classes
        known = ~np.isnan(held_out[:, 0])
        held_out, labels, weights = self._every_class(held_out[known]), labels[known], weights[known]
        self.cv_error_ = float(np.average(held_out.argmax(axis=1) != labels, weights=weights))
        self.calibration_ = _calibrate(held_out, labels, weights)
        return self._adopt(fitted)

    def decision_function(self, X: Any) -> FloatArray:
        """Return the scores, (n, classes); for two classes, that of the second alone, (n,)."""
        scores = self._outputs(self._check_queries(X))
        return scores[:, 0] if self._is_scalar() else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each point, (n,)."""
        scores = self._every_class(self._outputs(self._check_queries(X)))
        return self.classes_[scores.argmax(axis=1)]

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, (n, classes)."""
        scores = self._every_class(self._outputs(self._check_queries(X)))
        return softmax(_evidence(scores) @ self.calibration_, axis=1)

    def _every_class(self, scores: FloatArray) -> FloatArray:
        return np.c_[-scores, scores] if len(self.classes_) == 2 else scores


def _check_labels(y: Any, n: int) -> tuple[np.ndarray, IntArray]:
    """Return the sorted classes, and the index of each label among them."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    refuse_masked(y, "y")
    y = column_or_1d(y, warn=True)
    if len(y) != n:
        raise ValueError(f"X has {n} rows but y has {len(y)}. They must match.")
    try:
        assert_all_finite(y, input_name="y")
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"y has missing labels, or labels of several types: {error}.") from error
    check_classification_targets(y)
    if len(classes) * n > _MOST_SCORES:
        raise ValueError(
            f"y has {len(classes):,} classes in {n:,} rows; their product may be at most {_MOST_SCORES:,}. "
            "For a quantity, use ManifoldRegressor."
        )
    return classes, labels


def _evidence(scores: FloatArray) -> FloatArray:
    """Return two rising functions, (n, classes, 2), of the share `(1 + score) / 2`: itself and its logarithm.

    Where classes overlap the share is already a probability, and its logarithm is the right logit. At a
    sharp border it is a margin, which is a logit up to a factor.
    """
    share = (1 + scores) / 2
    return np.stack([share, np.log((share + np.hypot(share, 0.05)) / 2)], axis=2)


def _calibrate(scores: FloatArray, labels: IntArray, weights: FloatArray) -> FloatArray:
    """Return the positive weights of `_evidence` that make held-out labels most likely."""
    # Equal rows are merged, so that neither their order nor their repetition shows in the result.
    rows, back = np.unique(np.c_[scores, labels], axis=0, return_inverse=True)
    step = 1 + scores.size // _CALIBRATED_ON
    rows, weights = rows[::step], np.bincount(back, weights).astype(float)[::step]
    evidence, truth = _evidence(rows[:, :-1]), np.equal.outer(rows[:, -1], np.arange(scores.shape[1]))
    # One doubtful sample in all keeps the probabilities short of certainty when none was misclassified.
    truth = (len(rows) * truth + 0.5 / scores.shape[1]) / (len(rows) + 0.5)
    weights = weights / weights.sum()

    def loss(factors: FloatArray) -> tuple[float, FloatArray]:
        logs = log_softmax(evidence @ factors, axis=1)
        slope = np.einsum("n,nc,ncf->f", weights, np.exp(logs) - truth, evidence)
        return -float(weights @ (truth * logs).sum(axis=1)), slope

    return minimize(loss, [1.0, 0.5], jac=True, bounds=[(0.01, 100), (0, 100)], tol=1e-12).x
