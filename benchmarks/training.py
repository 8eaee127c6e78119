"""Errors and times of the three solvers, beside scikit-learn's MLP; or the time of one large trained fit.

python benchmarks/training.py
python benchmarks/training.py --large 100000 --devices cpu cuda --jobs 2
"""

import argparse
import warnings

import numpy as np
from common import relative_error, sphere, timed
from sklearn.neural_network import MLPRegressor

from manifold_convres import ManifoldRegressor


def ripples(X):
    return np.sin(5 * X[:, 0] + 2 * X[:, 1]) * np.cos(3 * X[:, 2])


def cliff(X):
    return (X[:, 2] + 0.3 * np.sin(5 * X[:, 0]) > 0) + 0.5 * X[:, 1]


def tasks(n, rng):
    """Yield a name, points, true values, and the noise relative to their spread."""
    X, X3, (u, v) = sphere(n, rng), sphere(n, rng, 3), rng.uniform(0, 2 * np.pi, (2, n))
    torus = np.c_[np.cos(u), np.sin(u), np.cos(v), np.sin(v)]
    yield "smooth", X, ripples(X), 0
    yield "smooth, 10% noise", X, ripples(X), 0.1
    yield "jump", X, cliff(X), 0
    yield "jump, 10% noise", X, cliff(X), 0.1
    yield "jump on a torus", torus, (np.sin(u) + 0.7 * np.cos(u + v) > 0.3) + 0.4 * np.sin(2 * v), 0
    yield "jump on the 3-sphere", X3, (X3[:, 0] + X3[:, 1] * X3[:, 2] > 0.1) + X3[:, 3] ** 2, 0
    yield "crease", X, np.abs(X[:, 0] + 0.4 * np.sin(3 * X[:, 1])), 0


def compare(n=3000):
    models = {solver: ManifoldRegressor(solver=solver) for solver in ("construct", "auto", "train")}
    models["MLP"] = MLPRegressor(hidden_layer_sizes=(128,) * 3, tol=1e-7, n_iter_no_change=30, random_state=0)
    print(f"{'':22}", *(f"{name:>16}" for name in models))
    rng = np.random.default_rng(0)
    for name, X, truth, noise in tasks(n + 30_000, rng):
        truth = (truth - truth.mean()) / truth.std()
        y, cells = truth[:n] + noise * rng.normal(size=n), []
        for model in models.values():
            with warnings.catch_warnings(action="ignore"):
                seconds = timed(model.fit, X[:n], y)[1]
            cells.append(f"{relative_error(model.predict(X[n:]), truth[n:]):9.2e} {seconds:4.1f} s")
        print(f"{name:22}", *cells, flush=True)


def large(n, devices, n_jobs):
    X, X_test = np.split(sphere(2 * n, np.random.default_rng(0)), 2)
    for solver, function in (("construct", ripples), ("train", ripples), ("auto", cliff)):
        for device in devices:
            model = ManifoldRegressor(solver=solver, device=device, n_jobs=n_jobs)
            model.fit(X[:8000], function(X[:8000])).predict(X[:10])
            fit = timed(model.fit, X, function(X))[1]
            found, predict = timed(model.predict, X_test)
            error = relative_error(found, function(X_test))
            print(
                f"{solver:10}{function.__name__:8}{device:7} fit {fit:6.2f} s, predict {predict:5.2f} s, "
                f"error {error:.2e}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, metavar="N")
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    if args.large:
        large(args.large, args.devices, args.jobs)
    else:
        X = sphere(500, np.random.default_rng(0))
        ManifoldRegressor(solver="train").fit(X, X[:, 0])  # compiles the kernels and imports torch
        compare()


if __name__ == "__main__":
    main()
