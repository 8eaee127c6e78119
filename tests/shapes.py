"""Points and functions with known answers, shared by the tests."""

import numpy as np


def sphere(n, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def from_lonlat(lon, lat):
    lon, lat = np.radians(lon).ravel(), np.radians(lat).ravel()
    return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


def smooth(X):
    return np.sin(2 * X[:, 0] + X[:, 2]) + X[:, 1] ** 2


def smooth_gradient(X):
    wave = np.cos(2 * X[:, 0] + X[:, 2])
    ambient = np.c_[2 * wave, 2 * X[:, 1], wave]
    return ambient - (ambient * X).sum(axis=1, keepdims=True) * X


def error(found, truth):
    """Root mean square error over the spread of the truth."""
    return np.sqrt(np.mean((found - truth) ** 2)) / np.std(truth)
