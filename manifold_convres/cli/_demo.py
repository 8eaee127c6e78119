"""``manifold-convres demo``: the Earth's geoid, beside SciPy."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.interpolate import RBFInterpolator

from .. import ManifoldRegressor
from .._util import FloatArray
from ..datasets import load_geoid
from ..manifolds import LonLat
from ._outputs import picture

_N_WARM_UP = 2000

Predict = Callable[[FloatArray], FloatArray]


def _scipy(lonlat: FloatArray, heights: FloatArray) -> Predict:
    interpolate = RBFInterpolator(LonLat().embed(lonlat), heights, neighbors=30)
    return lambda queries: interpolate(LonLat().embed(queries))


def _report(name: str, fit: Callable[[], Predict], X: FloatArray, y: FloatArray) -> None:
    """Print one row of the table: the error at `X`, and the time to fit and to predict."""
    start = time.perf_counter()
    predict = fit()
    fitted = time.perf_counter()
    error = np.sqrt(np.mean((predict(X) - y) ** 2))
    print(f"{name:<38}{error:>10.3f}{fitted - start:>10.2f}{time.perf_counter() - fitted:>14.3f}", flush=True)


def run(options: Namespace) -> None:
    """Fit half of the shipped geoid heights, score the other half, and draw the result."""
    with picture(options.output, []) as draw:
        geoid = load_geoid()
        (X, X_test), (y, y_test) = np.split(np.asarray(geoid.coordinates), 2), np.split(geoid.y, 2)
        print(f"The EGM96 geoid: {len(X):,} samples, and {len(X_test):,} other places held out.")
        print("Warming up. The first run after installation compiles, which takes a while.\n", flush=True)
        model = ManifoldRegressor(LonLat())
        model.fit(X[:_N_WARM_UP], y[:_N_WARM_UP]).predict(X[:_N_WARM_UP])

        print(f"{'':<38}{'RMSE (m)':>10}{'fit (s)':>10}{'predict (s)':>14}")
        _report("ManifoldRegressor, tuning included", lambda: model.fit(X, y).predict, X_test, y_test)
        _report("SciPy RBFInterpolator, 30 neighbours", partial(_scipy, X, y), X_test, y_test)
        print(f"\nSpread of the heights: {y.std():.1f} m. Charts: {len(model.atlas_.radii_):,}.")
        draw(model, X_test, y_test, title=f"The EGM96 geoid, from {len(X):,} samples", label="metres")
    print(f"The atlas, the fit and the held-out error are drawn in {options.output}.")
