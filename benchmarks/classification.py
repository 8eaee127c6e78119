"""Error rates of ManifoldClassifier on the sphere, beside k nearest neighbours tuned by cross-validation.

python benchmarks/classification.py [--samples 3000] [--solver auto]
"""

import argparse

import numpy as np
from common import sphere, timed
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from manifold_convres import ManifoldClassifier


def wavy_halves(X, rng):
    return X[:, 2] + 0.3 * np.sin(5 * X[:, 0]) > 0


def four_regions(X, rng):
    x, y, z = X.T
    return np.argmax([x + y * z, np.sin(3 * y), z - x * x, 0.5 - x - z], axis=0)


def islands(X, rng):
    return np.sin(4 * X[:, 0]) + np.cos(3 * X[:, 1] + X[:, 2]) > 0.8


def ten_cells(X, rng):
    return np.argmax((X + 0.15 * np.sin(4 * X[:, ::-1])) @ sphere(10, np.random.default_rng(1)).T, axis=1)


def flipped(X, rng):
    """One label in twenty is wrong."""
    return wavy_halves(X, rng) ^ (rng.random(len(X)) < 0.05)


def overlapping(X, rng):
    """No border at all: the log odds are smooth."""
    return rng.logistic(size=len(X)) < 3 * np.sin(3 * X[:, 0]) + 2 * X[:, 1]


def calibration_error(probabilities, correct):
    """The mean gap between confidence and accuracy, over ten bins of confidence."""
    confidence = probabilities.max(axis=1)
    return np.abs(np.bincount((10 * confidence).astype(int).clip(0, 9), confidence - correct)).sum() / len(
        correct
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3000)
    parser.add_argument("--solver", default="auto")
    args = parser.parse_args()
    print(
        f"{'':14}{'error':>8}{'kNN':>8}{'ratio':>7}{'cv':>8}{'log loss':>10}{'calibration':>13}{'seconds':>9}"
    )
    for task in (wavy_halves, four_regions, islands, ten_cells, flipped, overlapping):
        rng = np.random.default_rng(0)
        points = sphere(args.samples + 50_000, rng)
        (X, X_test), (y, y_test) = (np.split(a, [args.samples]) for a in (points, task(points, rng)))
        grid = {"n_neighbors": [1, 3, 5, 9, 17, 33, 65], "weights": ["uniform", "distance"]}
        theirs = 1 - GridSearchCV(KNeighborsClassifier(), grid).fit(X, y).score(X_test, y_test)
        model, seconds = timed(ManifoldClassifier(solver=args.solver).fit, X, y)
        correct, probabilities = model.predict(X_test) == y_test, model.predict_proba(X_test)
        ours = 1 - correct.mean()
        print(
            f"{task.__name__:14}{ours:8.2%}{theirs:8.2%}{ours / theirs:7.2f}{model.cv_error_:8.2%}"
            f"{log_loss(y_test, probabilities):10.3f}"
            f"{calibration_error(probabilities, correct):13.4f}{seconds:9.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
