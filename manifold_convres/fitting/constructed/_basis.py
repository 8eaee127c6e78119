"""The terms of a chart's polynomial, and the nodes at which a function is projected on them."""

import heapq
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu, solve_triangular
from scipy.stats import norm, qmc

from ..._util import FloatArray, IntArray, kernel, unit
from ...model import MAX_DEGREE

LINEAR_LIMIT = 0.95  # a polynomial's domain ends where its coordinates start to saturate
UNUSED = 99  # the thinness of an axis that a chart does not use


class Basis(NamedTuple):
    """`M` Chebyshev terms and `Q` nodes, in the ball of the wide axes times the cube of the thin."""

    terms: IntArray  # (M, 3), as in `Polynomials`
    nodes: FloatArray  # (K, Q)
    values: FloatArray  # (M, Q): of the terms at the nodes
    projection: FloatArray  # (M, Q): from values at the nodes to coefficients, by least squares
    coarse_projection: FloatArray  # the same for the first terms and nodes, which suffice for a log variance


@lru_cache(256)
def basis(thinness: tuple[int, ...], count: int, degree: int) -> Basis:
    """Return at most `count` terms up to `degree`, for axes that are `thinness` octaves below the widest."""
    terms, K = choose_terms(thinness, count, degree), len(thinness)
    M, wide = len(terms), thinness.count(0)
    u = qmc.Halton(K + 1, rng=0).random(4 * M + 16)
    pool = -np.cos(np.pi * u[:, 1:]) * (np.array(thinness) < UNUSED)
    if wide > 1:
        angles = 2 * np.pi * u[:, 1]
        spread = np.c_[np.cos(angles), np.sin(angles)] if wide == 2 else unit(norm.ppf(u[:, 1 : wide + 1]))
        pool[:, :wide] = spread * np.sin(np.pi / 2 * u[:, :1]) ** (1 / wide)
    values = evaluate(terms, LINEAR_LIMIT * pool.T.copy(), np.ones(len(pool)))
    # Evenly spread nodes come first. Discrete Leja points, the pivots of the rest, keep it stable.
    coarse = min(M, max(K + 1, round(0.33 * M)))
    even = round(1.8 * coarse) + 2
    pivots = np.argsort(lu(values[:, even:].T, p_indices=True)[0])[:M]
    chosen = np.r_[:even, even + pivots]
    values = values[:, chosen].copy()
    # The middle of a chart has most of the weight in the partition of unity.
    weights = np.sqrt(1.3 - (pool[chosen, :wide] ** 2).sum(axis=1))
    degrees = 1 + _degrees(terms)
    fine = _least_squares(values * weights, 1e-13 * 1.6**degrees * (degrees > 4)) * weights
    smooth = _least_squares(values[:coarse, :even], 0.03 * (degrees[:coarse] - 1) + 1e-9)
    return Basis(
        terms,
        LINEAR_LIMIT * pool[chosen].T.copy(),
        values,
        np.ascontiguousarray(fine),
        np.ascontiguousarray(smooth),
    )


def choose_terms(thinness: tuple[int, ...], count: int, degree: int) -> IntArray:
    """Return at most `count` terms, (M, 3), of the lowest total degree, where thin axes weigh more."""
    weights = [1 + 0.7 * octaves for octaves in thinness if octaves < UNUSED]
    terms, costs, degrees = [(0, 0, 0)], [0.0], [0]
    waiting = [(0.0, 0, j, 1) for j in range(len(weights) * (degree > 0))]
    while waiting and len(terms) < count:
        _, parent, j, p = heapq.heappop(waiting)
        terms.append((parent, j, p))
        costs.append(costs[parent] + p * weights[j])
        degrees.append(degrees[parent] + p)
        # Each product of factors is reached in one way only, and never before a cheaper one.
        following = [
            (parent, j, p + 1),
            (len(terms) - 1, j + 1, 1),
            *[(parent, j + 1, 1)] * (p == 1 and parent > 0),
        ]
        for parent, j, p in following:
            if j < len(weights) and p <= MAX_DEGREE and degrees[parent] + p <= degree:
                heapq.heappush(waiting, (costs[parent] + p * weights[j], parent, j, p))
    return np.array(terms, dtype=np.uint16)


@kernel
def evaluate(terms: IntArray, u: FloatArray, factors: FloatArray) -> FloatArray:
    """Return the terms, (M, n), at points `u`, (K, n), each point's times one of the `factors`."""
    n = u.shape[1]
    B, lower = np.empty((len(terms), n), u.dtype), np.zeros((len(terms), len(u), 2), np.uint16)
    for i in range(n):
        B[0, i] = factors[i]
    # The recurrence runs on whole terms: parent * T_p = 2 u * (parent * T_(p-1)) - parent * T_(p-2).
    for term in range(1, len(terms)):
        parent, j, p = terms[term, 0], terms[term, 1], terms[term, 2]
        one, two = lower[parent, j, 0], lower[parent, j, 1]
        if p == 1:
            for i in range(n):
                B[term, i] = u[j, i] * B[parent, i]
        else:
            for i in range(n):
                B[term, i] = 2 * u[j, i] * B[one, i] - B[two, i]
        lower[parent, j, 0], lower[parent, j, 1] = term, one if p > 1 else parent
    return B


def _degrees(terms: IntArray) -> IntArray:
    degrees = np.zeros(len(terms), int)
    for term, (parent, _, p) in enumerate(terms):
        degrees[term] = degrees[parent] + p
    return degrees


def _least_squares(values: FloatArray, damping: FloatArray) -> FloatArray:
    """Return the map from a function's values to the coefficients, each under its own Tikhonov `damping`."""
    Q, R = np.linalg.qr(np.r_[values.T, np.diag(damping)])
    return solve_triangular(R, Q[: values.shape[1]].T)
