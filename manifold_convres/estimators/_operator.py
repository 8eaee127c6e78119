"""A constructed fit as a linear map: from the rows' targets to coefficients, and from those to points."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .._util import FloatArray, jets, serial_blas, split
from ..atlas import partition
from ..model import Model
from ._fit import Rows, construct_linear
from ._manifold import Manifold

_DERIVATIVES = (None, "gradient", "laplacian")


@serial_blas()
def linear_operator(
    regressor: Any, manifold: Manifold, samples: Rows, X: FloatArray, derivative: str | None
) -> LinearOperator:
    """Return the map from the targets of all `samples` to values, or a `derivative`, at the rows `X`."""
    if derivative not in _DERIVATIVES:
        raise ValueError(f"derivative must be one of {_DERIVATIVES}, not {derivative!r}.")
    weights = samples.weights[:, 0]
    if not len(used := np.flatnonzero(weights)):
        raise ValueError("No row has all the outputs. Fit one of them to get its operator.")
    fit, site = construct_linear(
        regressor, manifold, samples.take(used, np.arange(samples.Y.shape[1]), weights[used, None])
    )
    shares = weights[used] / np.bincount(site, weights[used])[site]
    means = sparse.csr_array((shares, (site, used)), (site.max() + 1, len(weights)))[fit.cover.tree.order]
    parts = [_terms(fit.model, manifold, X[part], derivative) for part in split(len(X), 2048)]
    levels = [sparse.vstack(level, format="csr") for level in zip(*parts, strict=True)]
    maps = [source.matrix(fit.samples, own.indices) for source, own in zip(fit.sources, levels, strict=True)]
    terms, coefficients = sparse.hstack(levels, format="csr"), sparse.vstack(maps, format="csr")
    return aslinearoperator(terms) @ aslinearoperator(coefficients) @ aslinearoperator(means)


def _terms(model: Model, manifold: Manifold, X: FloatArray, derivative: str | None) -> list[sparse.csr_array]:
    """Return, for each level, the map from its coefficients to the results at `X`."""
    points, directions, U = np.ascontiguousarray(model.mapped(manifold.geometry.embed(X))), None, 1
    if derivative:
        frame, basis, curvature = manifold.tangent(X, derivative == "laplacian")
        directions, U = frame.mT, basis.shape[2] if derivative == "gradient" else 1
    found = _weighted_terms(model, points, directions)
    bends = _weighted_terms(model, points, curvature[:, None]) if derivative == "laplacian" else found
    matrices = []
    for level, (rows, slots, jet), (_, _, bend) in zip(model.levels, found, bends, strict=True):
        if derivative == "gradient":
            values = basis[rows].mT @ jet[1:-1].swapaxes(0, 1)
        else:
            values = (jet[-1] + bend[1] if derivative else jet[0])[:, None]
        M = values.shape[2]
        places = np.broadcast_arrays(
            (U * rows[:, None] + np.arange(U))[..., None], M * slots[:, None, None] + np.arange(M)
        )
        shape = U * len(X), M * np.count_nonzero(level.gates)
        matrices.append(
            sparse.csr_array(
                (values.ravel(), tuple(place.astype(np.int32).ravel() for place in places)), shape
            )
        )
    return matrices


def _weighted_terms(model: Model, points: FloatArray, directions: FloatArray | None) -> list[tuple[Any, ...]]:
    """Return each level's pairs of a row and a polynomial, and the jets of its terms times its weight."""
    along = None if directions is None else np.array(model.stretched(directions), order="C")
    weights = partition(
        [level.charts for level in model.levels], [level.gates for level in model.levels], points, along
    )
    unreached = (
        np.zeros(0, np.int32),
        np.zeros(0, np.int32),
        np.zeros((1 if along is None else along.shape[1] + 2, 0)),
    )
    found = []
    for level in model.levels:
        rows, which, rho = next(weights, unreached)
        pieces: Any = level.pieces
        terms = pieces.terms_at(level.charts, points, rows, which, level.slots[which], along)
        weighted = np.zeros(terms.shape)
        jets.add_products(weighted, np.arange(len(rows), dtype=np.int32), rho, terms)
        found.append((rows, level.slots[which], weighted))
    return found
