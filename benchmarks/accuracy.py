"""Test error and time of a default fit, beside peers that are tuned on the training data.

python benchmarks/accuracy.py
"""

import warnings
from functools import partial

import numpy as np
from common import header, relative_error, row, timed
from scipy.interpolate import RBFInterpolator
from scipy.spatial import cKDTree
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

from manifold_convres import ManifoldRegressor, datasets

N = 1500


def tasks():
    yield "geoid", datasets.load_geoid(), N
    yield "backbone energy", datasets.load_backbone_energy(), 400
    for noise in (0, 0.1):
        suffix = f", noise {noise}" if noise else ""
        yield "sphere" + suffix, datasets.make_sphere(3 * N, noise=noise), N
        yield "torus" + suffix, datasets.make_torus(3 * N, noise=noise), N
        yield "Swiss roll" + suffix, datasets.make_swiss_roll(3 * N, noise=noise), N
        yield "rotations" + suffix, datasets.make_rotations(3 * N, noise=noise), N
    yield "torus in 100 dimensions, jittered", datasets.lift(datasets.make_torus(3 * N), 100, jitter=0.01), N
    yield "5-sphere, noise 0.02", datasets.make_sphere(3 * N, dim=5, noise=0.02), N


def gaussian_process(X, y):
    """Matern 3/2, 5/2 or Gaussian, whichever has the highest marginal likelihood, and that fit's time."""
    length = 3 * np.median(cKDTree(X).query(X, 9)[0][:, -1])
    kernels = [
        ConstantKernel() * Matern(length, nu=nu) + WhiteKernel(1e-3, (1e-12, 1)) for nu in (1.5, 2.5, np.inf)
    ]
    fits = [timed(GaussianProcessRegressor(kernel, normalize_y=True).fit, X, y) for kernel in kernels]
    best, seconds = max(fits, key=lambda fit: fit[0].log_marginal_likelihood_value_)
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
    warm = datasets.make_sphere(500)
    ours(warm.X, warm.y)
    header("Data", "Error", "GP", "Local RBF", "kNN", "Fit, s", "GP's fit, s")
    for name, data, n in tasks():
        test, truth = data.X[n : 3 * N], (data.y if data.truth is None else data.truth)[n : 3 * N]
        X, y = data.X[:n], data.y[:n]
        fits = [timed(ours, X, y), gaussian_process(X, y), timed(local_rbf, X, y), timed(neighbours, X, y)]
        row(name, *(relative_error(predict(test), truth) for predict, _ in fits), fits[0][1], fits[1][1])


if __name__ == "__main__":
    main()
