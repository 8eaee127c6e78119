"""Timing, errors and table rows for the benchmarks."""

import time

import numpy as np


def timed(call, *args, repeats=1):
    """Return the call's result and its median time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call(*args)
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def relative_error(found, truth):
    return float(np.sqrt(np.mean((found - truth) ** 2)) / truth.std())


def sphere(n, rng, dim=2):
    X = rng.normal(size=(n, dim + 1))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def row(*cells):
    """Print a row of a Markdown table."""
    print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))
