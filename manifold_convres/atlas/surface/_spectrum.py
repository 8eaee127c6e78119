"""The lowest eigenvalues of minus the Laplace-Beltrami operator."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from ..._util import FloatArray
from ._surface import Forms

_SPARE = 6  # further eigenvectors, so that no repeated eigenvalue is cut short
_DENSE = 400  # nodes


def spectrum(forms: Forms, count: int, invert: bool) -> tuple[FloatArray, FloatArray]:
    """Return `count` eigenvalues and eigenvectors, (N, count), of mean square one, without the constant.

    Each further piece of the manifold adds a zero, whose vector tells that piece from the smaller ones.
    With `invert` the operator is factorised, which is quick in few dimensions.
    """
    mass, exact_mass, energy, penalty, _ = forms
    stiffness, total = energy + penalty, mass.sum()
    stiffness.eliminate_zeros()
    pieces = connected_components(stiffness, directed=False)[1]
    sizes = np.bincount(pieces, mass)
    order = [piece for piece in np.argsort(-sizes, kind="stable") if sizes[piece] > 0][: count + 1]
    mass = np.maximum(mass, 1e-6 * np.median(mass[mass > 0]))
    found = []
    for rank, piece in enumerate(order):
        own, later = pieces == piece, ~np.isin(pieces, order[: rank + 1])
        if rank < len(order) - 1:
            found.append((0.0, own / sizes[piece] - later / mass[later].sum()))
        if len(order) <= count:
            wanted = min(count + _SPARE, own.sum() - 1)
            basis = _lowest(stiffness[own][:, own], mass[own], wanted + 1, invert)[:, 1:]
            # Rayleigh-Ritz without the penalty, which has done its work in choosing the basis.
            values, turn = eigh(*(basis.T @ (form[own][:, own] @ basis) for form in (energy, exact_mass)))
            vectors = np.zeros((wanted, len(mass)))
            vectors[:, own] = (basis @ turn).T
            found += list(zip(values, vectors, strict=True))[:count]
    if len(found) < count:
        raise ValueError(f"n_components={count} is more than the {len(found)} that these samples resolve.")
    values, vectors = map(np.array, zip(*sorted(found, key=lambda pair: pair[0])[:count], strict=True))
    signs = np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])
    return values.clip(0), vectors.T * signs * np.sqrt(
        total / np.sum(vectors.T * (exact_mass @ vectors.T), axis=0)
    )


def _lowest(stiffness: sparse.csr_array, mass: FloatArray, count: int, invert: bool) -> FloatArray:
    """Return the lowest eigenvectors, in rising order and orthonormal under the `mass`."""
    N, scaling = len(mass), sparse.diags_array(mass**-0.5)
    matrix = scaling @ stiffness @ scaling
    matrix /= np.median(matrix.diagonal()) + 1e-300
    if max(_DENSE, 4 * count) > N:
        return scaling @ eigh(matrix.toarray(), subset_by_index=[0, count - 1])[1]
    options: dict[str, Any] = {"which": "SA"}
    if invert:
        shifted = sparse.csc_array(matrix + 1e-9 * sparse.eye_array(N))
        factor = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        options = {"sigma": -1e-9, "OPinv": LinearOperator((N, N), factor.solve, dtype=float)}
    values, vectors = eigsh(matrix, count, v0=np.random.default_rng(0).normal(size=N), tol=1e-8, **options)
    return scaling @ vectors[:, np.argsort(values)]
