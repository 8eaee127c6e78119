"""Time every public call on small and large inputs, beside peers. Run it on an idle machine.

python benchmarks/speed.py [peers] [calls] [start] [geometry] [tables] [scale] [huge]

`peers` needs `pip install pyinterp`. `huge` is ten million points, and runs only if named.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import header, relative_error, row, sphere, timed
from scipy.interpolate import RBFInterpolator
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from manifold_convres import ManifoldClassifier, ManifoldRegressor, datasets, load
from manifold_convres.manifolds import Angles, LonLat, Mesh, Quaternions

RNG = np.random.default_rng(0)


def peers():
    import pyinterp

    def local_rbf(X, y):
        tree = pyinterp.RTree3D(dtype="float64")
        tree.packing(X, y)
        return lambda Q: pyinterp.radial_basis_function(tree, Q, k=30, rbf="thin_plate")[0]

    methods = {
        "manifold_convres": lambda X, y: ManifoldRegressor().fit(X, y).predict,
        "pyinterp local RBF": local_rbf,
        "SciPy local RBF": lambda X, y: RBFInterpolator(X, y, neighbors=30),
        "k nearest neighbours": lambda X, y: KNeighborsRegressor(weights="distance").fit(X, y).predict,
    }
    geoid, lifted = datasets.load_geoid(), datasets.lift(datasets.make_torus(100_000), 100)
    header("Data", "Method", "Error", "Fit, s", "Predict, s", "Both, over ours")
    for name, data, n in (
        ("geoid", geoid, 1000),
        ("geoid", geoid, 10_000),
        ("geoid", geoid, 50_000),
        ("torus in 100-D", lifted, 50_000),
    ):
        ours = None
        for method, fit in methods.items():
            if data is lifted and method.endswith("RBF"):
                continue
            predict, fitting = timed(fit, data.X[:n], data.y[:n], repeats=3)
            found, predicting = timed(predict, data.X[n : 2 * n], repeats=3)
            ours = ours or fitting + predicting
            error = relative_error(found, data.y[n : 2 * n])
            row(f"{name}, {n:,}", method, error, fitting, predicting, (fitting + predicting) / ours)


def calls():
    geoid, table = datasets.load_geoid(), {}
    for n in (1000, 100_000):
        for name, seconds in _calls(geoid.X[:n], geoid.y[:n], sphere(n, RNG)):
            table.setdefault(name, []).append(1000 * seconds)
    header("Call", "1,000 points, ms", "100,000 points, ms")
    for name, times in table.items():
        row(name, *(f"{t:,.0f}" if t > 10 else f"{t:.2g}" for t in times))


def _calls(X, y, Q):
    import torch

    def thrice(call, *args):
        return timed(call, *args, repeats=3)[1]

    model = ManifoldRegressor()
    yield "`fit`", thrice(model.fit, X, y)
    yield "`fit`, 10% noise", thrice(ManifoldRegressor().fit, X, y + 0.1 * y.std() * RNG.normal(size=len(y)))
    yield "`predict`", thrice(model.predict, Q)
    yield "`predict`, one point", timed(model.predict, Q[:1], repeats=101)[1]
    yield "`predict(return_std=True)`", thrice(model.predict, Q, True)
    yield "`in_support`", thrice(model.in_support, Q)
    yield "`predict_gradient`, first call", timed(model.predict_gradient, Q)[1]
    yield "`predict_gradient`", thrice(model.predict_gradient, Q)
    yield "`predict_laplacian`", thrice(model.predict_laplacian, Q)
    module, points = model.to_torch(), torch.tensor(Q, requires_grad=True)
    yield "`to_torch()`, forward and backward", thrice(lambda: module(points).sum().backward())
    with tempfile.TemporaryDirectory() as folder:
        yield "`save`", thrice(model.save, Path(folder, "model"))
        yield "`load`", thrice(load, Path(folder, "model"))
    Y = y[:, None] * np.cos(X @ RNG.normal(size=(3, 30)))
    yield "`fit`, 30 outputs", thrice(model.fit, X, Y)
    yield "`predict`, 30 outputs", thrice(model.predict, Q)
    yield "SciPy local RBF, 30 outputs, both", thrice(lambda: RBFInterpolator(X, Y, neighbors=30)(Q))
    labels, classifier = np.digitize(y, [-15, 15]), ManifoldClassifier()
    yield "classifier `fit`", timed(classifier.fit, X, labels)[1]
    yield "classifier `predict_proba`", thrice(classifier.predict_proba, Q)
    yield (
        "k nearest neighbours classifier, both",
        thrice(lambda: KNeighborsClassifier().fit(X, labels).predict(Q)),
    )


def start():
    load_data = (
        "from manifold_convres import *; from manifold_convres import datasets; d = datasets.make_sphere()"
    )
    fit = load_data + "; ManifoldRegressor().fit(d.X, d.y).predict(d.X)"
    header("New process", "Seconds")
    with tempfile.TemporaryDirectory() as cache:
        for name, code in (("import", load_data), ("first fit, cold cache", fit), ("first fit, later", fit)):
            options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "check": True}
            row(name, timed(lambda c=code, o=options: subprocess.run([sys.executable, "-c", c], **o))[1])


def geometry():
    from geomstats.geometry.special_orthogonal import SpecialOrthogonal

    def both(manifold, X, y):
        return timed(lambda: ManifoldRegressor(manifold).fit(X[::2], y[::2]).predict(X[1::2]), repeats=3)[1]

    table = {}
    for n in (2000, 40_000):
        geoid, field = datasets.load_geoid(), datasets.make_mesh_field(n, noise=0.01)
        torus, turns = datasets.make_torus(n, noise=0.01), datasets.make_rotations(n, noise=0.01)
        angles = np.radians(torus.coordinates)
        cases = {
            "`LonLat`": (LonLat(), geoid.coordinates[:n], geoid.X[:n], geoid.y[:n]),
            "`Angles`": (Angles(), torus.coordinates, np.c_[np.cos(angles), np.sin(angles)], torus.y),
            "`Quaternions`": (Quaternions(), turns.coordinates, turns.X, turns.y),
            "geomstats rotations": (SpecialOrthogonal(3), turns.X, turns.X, turns.y),
            "`Mesh`": (Mesh(field.X, field.faces), field.X, field.X, field.y),
        }
        for name, (manifold, X, bare, y) in cases.items():
            table.setdefault(name, []).append(both(manifold, X, y) / both(None, bare, y))
        seconds = _command_line(geoid.coordinates[:n], geoid.y[:n])
        table.setdefault("command line, with its CSV files", []).append(
            seconds / both(None, *cases["`LonLat`"][2:])
        )
    header("Fit and predict, over a bare cloud's", "1,000 samples", "20,000 samples")
    for name, ratios in table.items():
        row(name, *ratios)


def _command_line(lonlat, y):
    from manifold_convres.cli import main

    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as quiet, redirect_stdout(quiet):
        samples, queries, model, out = (
            str(Path(folder, name)) for name in ("a.csv", "b.csv", "model", "c.csv")
        )
        np.savetxt(samples, np.c_[lonlat, y][::2], "%.6f", ",", header="lon,lat,y", comments="")
        np.savetxt(queries, lonlat[1::2], "%.6f", ",", header="lon,lat", comments="")
        fit = ["fit", samples, "--lonlat", "lon,lat", "--target", "y", "-q", "-o", model]
        return timed(lambda: (main(fit), main(["predict", model, queries, "-o", out])), repeats=3)[1]


def tables(n=1_000_000):
    import pandas as pd

    from manifold_convres.io import Field, read_table, write_table

    def ours(path):
        table = read_table(path, names, None)
        return table, table.numbers(names)

    header("A million rows", "Read, s", "Write, s", "pandas: read, s", "Write, s")
    frame, new = (
        pd.DataFrame(RNG.uniform(-90, 90, (n, 3)).round(6), columns=(names := [*"abc"])),
        RNG.random(n),
    )
    messy = frame.assign(c=frame.c.where(new > 0.01), station="Oslo Blindern")
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "a.csv"), Path(folder, "b.csv")
        european = {"sep": ";", "decimal": ","}
        for name, own, style in (
            ("numbers", frame, {}),
            ("text and NA", messy, {}),
            ("decimal commas", frame, european),
        ):
            own.to_csv(path, index=False, na_rep="NA", **style)
            (table, _), reading = timed(ours, path)
            writing = timed(write_table, out, table, {"prediction": Field(new)})[1]
            theirs, their_reading = timed(partial(pd.read_csv, **style), path)
            their_writing = timed(partial(theirs.assign(prediction=new).to_csv, index=False, **style), out)[1]
            row(name, reading, writing, their_reading, their_writing)


def scale(sizes=(100_000, 1_000_000)):
    header("Samples and queries", "Fit, s", "Predict, s", "Peak GiB")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for n, figures in zip(sizes, pool.map(_cost, sizes), strict=True):
            row(f"{n:,}", *figures)


def huge():
    scale((1_000_000, 10_000_000))


def _cost(n):
    X = sphere(n, RNG)
    y = np.sin(8 * X[:, 0] + 3 * X[:, 1] ** 2) * np.cos(5 * X[:, 2]) + 0.001 * RNG.normal(size=n)
    ManifoldRegressor().fit(X[:2000], y[:2000]).predict(X[:10])
    model, fitting = timed(ManifoldRegressor().fit, X, y)
    predicting = timed(model.predict, sphere(n, RNG))[1]
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return fitting, predicting, int(peak.split()[1]) / 2**20


if __name__ == "__main__":
    for part in sys.argv[1:] or ["peers", "calls", "start", "geometry", "tables", "scale"]:
        globals()[part]()
