"""Segments, triangles and tetrahedra: quadrature, and linear finite elements."""

import math
from functools import cache

import numpy as np
from scipy import sparse
from scipy.special import roots_legendre

from ..._util import FloatArray, IntArray


@cache
def gauss_rule(dim: int) -> tuple[FloatArray, FloatArray]:
    """Return the barycentric nodes, (q, dim + 1), and their shares, of a rule of degree five, four or two."""
    if dim == 1:
        places, weights = roots_legendre(3)
        return np.c_[1 + places, 1 - places] / 2, weights / 2
    # Each orbit has one node near every corner or side: Dunavant's on a triangle, Keast's on a tetrahedron.
    orbits = {2: [(0.445948490915965, 0.223381589678011), (0.091576213509771, 0.109951743655322)]}
    lows, shares = np.transpose(orbits.get(dim, [((5 - 5**0.5) / 20, 0.25)]))
    nodes = [low + (1 - (dim + 1) * low) * np.eye(dim + 1) for low in lows]
    return np.concatenate(nodes), shares.repeat(dim + 1)


def simplex_volumes(corners: FloatArray) -> FloatArray:
    """Return the volumes of simplices, (..., d + 1, D)."""
    sides = corners[..., 1:, :] - corners[..., :1, :]
    return spanned(sides) / math.factorial(sides.shape[-2])


def spanned(vectors: FloatArray) -> FloatArray:
    """Return the volume that `d` vectors, (..., d, D), span."""
    if vectors.shape[-2] != 2:
        return np.sqrt(np.abs(np.linalg.det(vectors @ vectors.mT)))
    a, b = np.moveaxis(vectors, -2, 0)  # LAPACK is slow on matrices this small
    aa, ab, bb = (np.einsum("...D,...D->...", u, v) for u, v in ((a, a), (a, b), (b, b)))
    return np.sqrt(np.abs(aa * bb - ab * ab))


def linear_forms(points: FloatArray, simplices: IntArray, volumes: FloatArray) -> list[sparse.csr_array]:
    """Return the mass and the energy (the cotangent Laplacian) of linear elements with these `volumes`.

    The mass is halfway between the lumped and the consistent one, whose errors have opposite signs.
    """
    sides, d = points[simplices[:, 1:]] - points[simplices[:, :1]], simplices.shape[1] - 1
    gram, steps = sides @ sides.mT, np.c_[-np.ones(d), np.eye(d)]
    gram += np.eye(d) * (1e-10 * np.trace(gram, axis1=1, axis2=2) + 1e-300)[:, None, None]
    forms = (
        (np.eye(d + 1) + (1 + np.eye(d + 1)) / (d + 2)) / (2 * d + 2),
        steps.T @ np.linalg.inv(gram) @ steps,
    )
    return assemble(simplices, [volumes[:, None, None] * form for form in forms], len(points))


def assemble(nodes: IntArray, forms: list[FloatArray], N: int) -> list[sparse.csr_array]:
    """Return the sums of each form's blocks, (S, m, m), placed at their `nodes`, (S, m)."""
    keys, places = np.unique((nodes[:, :, None] * np.int64(N) + nodes[:, None]).ravel(), return_inverse=True)
    columns, starts = (keys % N).astype(np.int32), keys.searchsorted(N * np.arange(N + 1)).astype(np.int32)
    sums = (np.bincount(places, form.ravel(), len(keys)).astype(float) for form in forms)
    return [sparse.csr_array((values, columns, starts), (N, N)) for values in sums]


def draw(volumes: FloatArray, dim: int, n: int, rng: np.random.Generator) -> tuple[IntArray, FloatArray]:
    """Return `n` uniform points, each as a simplex and barycentric coordinates, (n, 1, dim + 1)."""
    return rng.choice(len(volumes), n, p=volumes / volumes.sum()), rng.dirichlet(np.ones(dim + 1), (n, 1))
