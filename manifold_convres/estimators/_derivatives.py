"""Derivatives of a fitted function along its manifold."""

import numpy as np

from .._util import FloatArray, split
from ..model import Fitted
from ._manifold import Manifold


def gradient(fitted: Fitted, manifold: Manifold, X: FloatArray) -> FloatArray:
    """Return tangent gradients, (n, k, U), in the user's terms."""
    blocks = []
    for part in _parts(fitted, X):
        frame, basis, _ = manifold.tangent(X[part])
        slopes = fitted.jets(fitted.geometry.embed(X[part]), frame.mT, manifold.n_jobs)[1:-1]
        blocks.append(slopes.transpose(1, 2, 0) @ basis)
    return np.concatenate(blocks)


def laplacian(fitted: Fitted, manifold: Manifold, X: FloatArray) -> FloatArray:
    """Return the Laplacian, (n, k): the tangent Hessian's trace, plus the slope along the curvature."""
    blocks = []
    for part in _parts(fitted, X):
        frame, _, curvature = manifold.tangent(X[part], curvature=True)
        points = fitted.geometry.embed(X[part])
        trace = fitted.jets(points, frame.mT, manifold.n_jobs)[-1]
        blocks.append(trace + fitted.jets(points, curvature[:, None], manifold.n_jobs)[1])
    return np.concatenate(blocks)


def curl(manifold: Manifold, X: FloatArray, derivative: FloatArray) -> FloatArray:
    """Return the curl, (n,) on a surface and (n, 3) in space, from the covariant `derivative`, (n, U, U)."""
    turning = derivative.mT - derivative
    if manifold.dim == turning.shape[1] == 3:
        return turning[:, [1, 2, 0], [2, 0, 1]]
    if manifold.dim != 2:
        raise ValueError(
            f"A curl needs a surface, or three plain dimensions, but this manifold has {manifold.dim} in "
            f"{turning.shape[1]} components. predict_gradient gives the whole derivative."
        )
    first, second = (tangent := manifold.tangent(X)).basis.swapaxes(0, 1)
    return manifold.handedness(X, tangent) * np.einsum("na,nab,nb->n", first, turning, second)


def _parts(fitted: Fitted, X: FloatArray) -> list[slice]:
    return split(len(X), 2**21 / (fitted.dim * fitted.sites.shape[1]))
