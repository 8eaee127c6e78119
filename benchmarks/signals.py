"""Errors on signals and images, where a wide chart convolves, beside scikit-learn's untuned peers.

python benchmarks/signals.py
"""

import numpy as np
from common import header, relative_error, row, timed
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR

from manifold_convres import ManifoldClassifier, ManifoldRegressor


def digits(rng):
    X, y = load_digits(return_X_y=True)
    order = rng.permutation(len(y))
    return X[order], y[order]


def wavelets(rng):
    """One of four wavelets, anywhere in 60 samples of smooth noise."""
    kind, u = rng.integers(4, size=(3000, 1)), (np.arange(60) - rng.uniform(8, 52, (3000, 1))) / 3
    noise = gaussian_filter(rng.normal(size=u.shape), (0, 1))
    return np.exp(-u * u / 2) * np.cos((1 + kind // 2) * u + kind % 2 * np.pi / 2) + 0.25 * noise, kind[:, 0]


def echoes(rng):
    """The delay between a pulse and its weaker echo, in 80 samples."""
    delay, u = rng.uniform(4, 14, (3000, 1)), np.arange(80) - rng.uniform(5, 60, (3000, 1))
    X = np.exp(-u * u / 4) + rng.uniform(0.3, 0.8, delay.shape) * np.exp(-((u - delay) ** 2) / 4)
    return X + 0.05 * rng.normal(size=X.shape), delay[:, 0]


def main():
    header("Data", '`"auto"`', "Fit, s", '`"construct"`', "Fit, s", "SVM", "Neighbours")
    for task in (digits, wavelets, echoes):
        X, y = task(np.random.default_rng(0))
        labels, n = y.dtype.kind == "i", 2 * len(y) // 3
        ours = ManifoldClassifier if labels else ManifoldRegressor
        peers = (SVC(C=10), KNeighborsClassifier()) if labels else (SVR(C=10), KNeighborsRegressor())
        cells = []
        for model in (ours(), ours(solver="construct"), *peers):
            seconds, found = timed(model.fit, X[:n], y[:n])[1], model.predict(X[n:])
            cells.append(f"{np.mean(found != y[n:]):.1%}" if labels else relative_error(found, y[n:]))
            cells += [round(seconds)] * isinstance(model, ours)
        row(task.__name__, *cells)


if __name__ == "__main__":
    main()
