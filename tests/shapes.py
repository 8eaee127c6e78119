"""Points and functions with known answers, shared by the tests."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from manifold_convres.nn import Embedding


def sphere(n, seed=0, dim=2):
    X = np.random.default_rng(seed).normal(size=(n, dim + 1))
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


def check_torch_embedding(geometry, X, jacobian, atol):
    """The embedding in torch has the geometry's values and this `jacobian`, (n, E, D), also under vmap."""
    embedding, points = Embedding(geometry, X.shape[1]), torch.tensor(X)
    assert_allclose(embedding(points), geometry.embed(X), rtol=0, atol=1e-12)
    assert_allclose(
        torch.vmap(torch.func.jacrev(lambda x: embedding(x[None])[0]))(points), jacobian, atol=atol
    )


def grid(*counts):
    """Even points of the unit cube, with its boundary. The last coordinate runs fastest."""
    return np.indices(counts).reshape(len(counts), -1).T / (np.array(counts) - 1)
