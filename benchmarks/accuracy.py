"""Test error and time of a default fit, beside peers that are tuned on the training data.

python benchmarks/accuracy.py
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, relative_error, row, timed
from scipy.interpolate import RBFInterpolator
from scipy.spatial import cKDTree
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

from manifold_convres import ManifoldRegressor, datasets
from manifold_convres.manifolds import LonLat

N, LARGE, TESTED = 1500, 10_000, 3000


def divided(data, n):
    """Return the first `n` samples, and the points and the true values of some others."""
    truth = data.y if data.truth is None else data.truth
    return data.X[:n], data.y[:n], data.X[n : n + TESTED], truth[n : n + TESTED]


def stations():
    """Every third cell of four degrees is left out, so the test is in gaps."""
    table = pd.read_csv(Path(__file__).parents[1] / "datasets" / "stations.csv")
    X, y = LonLat().embed(table[["lon", "lat"]].to_numpy()), table.temperature.to_numpy()
    gap = ((table.lon // 4 + table.lat // 4) % 3 == 0).to_numpy()
    return X[~gap], y[~gap], X[gap], y[gap]


def tasks():
    n = N + TESTED
    yield "stations, in gaps", stations()
    yield "geoid", divided(datasets.load_geoid(), N)
    yield "backbone energy", divided(datasets.load_backbone_energy(), 400)
    for noise in (0, 0.1):
        suffix = f", noise {noise}" if noise else ""
        yield "sphere" + suffix, divided(datasets.make_sphere(n, noise=noise), N)
        yield "torus" + suffix, divided(datasets.make_torus(n, noise=noise), N)
        yield "Swiss roll" + suffix, divided(datasets.make_swiss_roll(n, noise=noise), N)
        yield "rotations" + suffix, divided(datasets.make_rotations(n, noise=noise), N)
    yield (
        "torus in 100 dimensions, jittered",
        divided(datasets.lift(datasets.make_torus(n), 100, jitter=0.01), N),
    )
    yield "5-sphere, noise 0.02", divided(datasets.make_sphere(n, dim=5, noise=0.02), N)
    yield f"geoid, {LARGE:,}", divided(datasets.load_geoid(), LARGE)
    yield f"torus, noise 0.1, {LARGE:,}", divided(datasets.make_torus(LARGE + TESTED, noise=0.1), LARGE)


def gaussian_process(X, y):
    """Matern 3/2, 5/2 or Gaussian, whichever has the highest marginal likelihood, and that fit's time.

    The kernel is tuned on at most `N` samples, and then solved once for all.
    """
    length = 3 * np.median(cKDTree(X[:N]).query(X[:N], 9)[0][:, -1])
    kernels = [
        ConstantKernel() * Matern(length, nu=nu) + WhiteKernel(1e-3, (1e-12, 1)) for nu in (1.5, 2.5, np.inf)
    ]
    fits = [timed(GaussianProcessRegressor(kernel, normalize_y=True).fit, X[:N], y[:N]) for kernel in kernels]
    best, seconds = max(fits, key=lambda fit: fit[0].log_marginal_likelihood_value_)
    if len(X) > N:
        best, solving = timed(
            GaussianProcessRegressor(best.kernel_, normalize_y=True, optimizer=None).fit, X, y
        )
        seconds += solving
    return best.predict, seconds


def local_rbf(X, y):
    """Kernel and smoothing are picked on a held-out fifth."""
    options = [
        partial(RBFInterpolator, neighbors=50, kernel=kernel, smoothing=smoothing, degree=0)
        for kernel in ("linear", "thin_plate_spline", "cubic", "quintic")
        for smoothing in (1e-9, 1e-4, 1e-2, 1)
    ]
    held = len(X) // 5
    return min(options, key=lambda fit: relative_error(fit(X[held:], y[held:])(X[:held]), y[:held]))(X, y)


def neighbours(X, y):
    search = GridSearchCV(KNeighborsRegressor(weights="distance"), {"n_neighbors": [2, 4, 8, 16, 32]})
    return search.fit(X, y).predict


def ours(X, y):
    return ManifoldRegressor().fit(X, y).predict


def main():
    warnings.simplefilter("ignore")
    for warm in (datasets.make_sphere(500), datasets.make_sphere(500, dim=5, noise=0.02)):
        ours(warm.X, warm.y)(warm.X)
    header("Data", "Error", "GP", "Local RBF", "kNN", "Fit, s", "GP's fit, s")
    for name, (X, y, test, truth) in tasks():
        fits = [timed(ours, X, y), gaussian_process(X, y), timed(local_rbf, X, y), timed(neighbours, X, y)]
        row(name, *(relative_error(predict(test), truth) for predict, _ in fits), fits[0][1], fits[1][1])


if __name__ == "__main__":
    main()
