r"""A chart's posterior: observations and a prior go in; a mean, a variance and held-out misses come out.

The function is a Gaussian process with a variogram :math:`\gamma` and an unknown constant (ordinary kriging).
In a chart it is pinned at the centre c, which keeps the digits that a very long prior would lose:

.. math:: K(x, x') = \gamma(x - c) + \gamma(x' - c) - \gamma(x - x') + \text{const}.
"""

from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, kernel, lapack
from ..._util.lapack import JITTER, dot
from ._basis import Basis
from ._observations import Observations
from ._variogram import locate, look_up

Arrays = tuple[FloatArray, FloatArray, FloatArray]


class Variograms(NamedTuple):
    """`V` variograms."""

    tables: FloatArray  # (V, pieces, terms)
    stretches: FloatArray  # (V,): the factor on squared distances
    doubts: FloatArray  # (V,): the noise of a remote sample, over the variogram at its distance
    outer_noise: float  # outer samples are not smoothed by near neighbours, so they keep the prior's noise


class Noise(NamedTuple):
    """What is known of the noise without a fit."""

    factor: float  # the variance of a new observation, over that of a sample of weight one
    least: FloatArray  # (k,): a lower bound on that variance
    rounding: FloatArray  # (k,): the part of it that every sample has
    known: bool  # whether the samples have that and no more
    total: FloatArray  # (k,): the variance of the targets, signal included


class Posterior(NamedTuple):
    """Of one chart, at its nodes and its `H` held samples. Variances are for unit amplitude."""

    means: FloatArray  # (k, Q)
    variances: FloatArray  # (first nodes,)
    changes: FloatArray  # (k, H): how much lower the polynomial is at each sample if that is left out
    precisions: FloatArray  # (H,): of each scaled sample, given the others
    amplitudes: FloatArray  # (k,): the factor on all variances that each output calls for


@kernel
def covariances(seen: Observations, variograms: Variograms, which: int, nodes: bool) -> Arrays:
    """Return the prior covariance of the observations, that of the nodes with them, and the nodes' variance.

    The first is only its upper triangle. Without `nodes`, the last two may be empty.
    """
    table, stretch, doubt = variograms.tables[which], variograms.stretches[which], variograms.doubts[which]
    points, roots, T, F = seen.points, seen.roots, seen.functionals, seen.n_outer
    direct, size = len(roots), seen.values.shape[1]
    P = points.shape[1] if nodes or len(T) else direct
    pinned, squares, pieces, constant = np.zeros(points.shape[1]), np.empty(P), np.empty(P, np.uint64), 0.0
    for i in range(len(pinned)):
        for axis in range(len(points)):
            pinned[i] += points[axis, i] ** 2
        pinned[i] = look_up(table, *locate(stretch * pinned[i]))
        constant += pinned[i] / (len(pinned) - direct) * (i >= direct)
    constant += 1e-100
    K, cross = np.empty((size, size)), np.empty((P - direct, size))
    among = np.empty((P - direct, (P - direct) * (len(T) > 0)))
    for i in range(P):
        count = i + 1 if i < direct or len(T) else direct
        for j in range(count):
            squares[j] = 0.0
        for axis in range(len(points)):
            for j in range(count):
                squares[j] += (points[axis, j] - points[axis, i]) ** 2
        for j in range(count):
            pieces[j], squares[j] = locate(stretch * squares[j])
        own = pinned[i] + constant
        for j in range(count):
            squares[j] = own + pinned[j] - look_up(table, pieces[j], squares[j])
        if i < direct:
            for j in range(count):
                K[j, i] = squares[j] * roots[i] * roots[j]
        else:
            for j in range(direct):
                cross[i - direct, j] = squares[j] * roots[j]
            for j in range(direct, count):
                among[i - direct, j - direct] = among[j - direct, i - direct] = squares[j]
    if len(T):
        through = lapack.multiply(among, T, True)
        for i in range(len(cross)):
            for j in range(len(T)):
                cross[i, F + j] = through[i, j]
        twice = lapack.multiply(T, cross, False)
        for i in range(len(T)):
            for j in range(F + i + 1):
                K[j, F + i] = twice[i, j]
    for i in range(F):
        K[i, i] += (
            variograms.outer_noise * (seen.n_own > 0)
            + 2 * look_up(table, *locate(stretch * seen.moved)) * roots[i] ** 2
        )
        K[i, i] += doubt * pinned[i] * (i < seen.n_remote) * roots[i] ** 2
    return K, cross, 2 * pinned[direct:] + constant


@kernel
def _loss(misfit: float, log_det: float, count: float, least: float, known: bool) -> float:
    """Return minus the log likelihood at the best amplitude from `least` up; halved, as no prior is right."""
    amplitude = least if known and least else max(misfit / max(count, 1.0), least, 1e-200)
    return (count * np.log(amplitude) + misfit / amplitude + log_det) / 4


@kernel
def losses(seen: Observations, K: FloatArray, ridges: FloatArray, noise: Noise) -> FloatArray:
    """Return the loss, (k, ridges), of the observations. One reduction of K serves all the ridges."""
    for i in range(len(K)):
        K[i, i] *= 1 + 20 * JITTER
    v, R, k, count = seen.values.copy(), len(ridges), len(seen.rest), seen.n_own + seen.n_outer
    bands = lapack.tridiagonalise(K, v)
    log_dets, products, inverses, ratios = np.zeros(R), np.ones(R), np.zeros(R), np.empty(R)
    x, squares, with_one = np.zeros((k + 1, R)), np.zeros((k + 1, R)), np.zeros((k + 1, R))
    for a in range(len(K)):
        diagonal, coupling = bands[0, a], bands[1, a - 1]  # the last coupling is zero, and serves a = 0
        for r in range(R):
            ratios[r] = coupling * inverses[r]
            pivot = max(diagonal + ridges[r] - coupling * ratios[r], 0.0)
            inverses[r] = 1 / pivot
            products[r] *= pivot
        for output in range(k, -1, -1):
            for r in range(R):
                x[output, r] = v[output, a] - ratios[r] * x[output, r]
                squares[output, r] += x[output, r] * x[output, r] * inverses[r]
                with_one[output, r] += x[output, r] * x[k, r] * inverses[r]
        if a % 8 == 7 or a == len(K) - 1:  # eight pivots cannot underflow, and share one logarithm
            for r in range(R):
                log_dets[r], products[r] = log_dets[r] + np.log(products[r]), 1.0
    out = np.empty((k, R))
    for r in range(R):
        log_det = log_dets[r] + np.log(squares[k, r]) + (count - len(K)) * np.log(ridges[r])
        for output in range(k):
            misfit = max(squares[output, r] - with_one[output, r] ** 2 / squares[k, r], 0.0)
            loss = _loss(
                misfit + seen.rest[output] / ridges[r],
                log_det,
                count - 1,
                noise.rounding[output] / ridges[r],
                noise.known,
            )
            out[output, r] = loss if np.isfinite(loss) else 1e30
    return out


@kernel
def factorise(seen: Observations, K: FloatArray, ridge: float, noise: Noise) -> Arrays:
    """Return the factor L of K + ridge, L^-1 times the values, and each output's loss."""
    L, R, k, count = lapack.factor(K, ridge), seen.n_remote, len(seen.rest), seen.n_own + seen.n_outer
    white, losses = seen.values.copy(), np.empty(k)
    lapack.substitute(L, white, False)
    ones, remote_ones, log_det = dot(white, k, white, k), 1e-300, (count - len(K)) * np.log(ridge)
    for i in range(len(K)):
        log_det += 2 * np.log(L[i, i]) * (i >= R)
        remote_ones += white[k, i] ** 2 * (i < R)
    log_det += np.log(ones) - np.log(remote_ones) * (R > 0)
    for output in range(k):
        remote = along = 0.0
        for i in range(R):
            remote, along = remote + white[output, i] ** 2, along + white[output, i] * white[k, i]
        misfit = dot(white, output, white, output) - dot(white, output, white, k) ** 2 / ones
        remote = max(remote - along**2 / remote_ones, 0.0)
        near = max(misfit - remote, 0.0) + seen.rest[output] / ridge
        losses[output] = _loss(near, log_det, count - max(R, 1), noise.rounding[output] / ridge, noise.known)
    return L, white, losses


@kernel
def condition(seen: Observations, basis: Basis, matrices: Arrays, factors: Arrays, ridge: float) -> Posterior:
    """Return the posterior, from what `covariances` and `factorise` gave."""
    (_, cross, prior), (L, white, _) = matrices, factors
    k, H, V, size = len(seen.rest), len(seen.held), basis.coarse_projection.shape[1], len(L)
    ones, constants, rest = dot(white, k, white, k), np.empty(k), np.empty((k, size))
    for output in range(k):
        constants[output] = dot(white, output, white, k) / ones
        for i in range(size):
            rest[output, i] = white[output, i] - constants[output] * white[k, i]
    # The polynomial at the held samples covaries with the observations through the nodes.
    held = lapack.multiply(seen.held_nodes, cross, False)
    rows = np.concatenate((cross[:V], held, seen.held_places))
    lapack.substitute(L, rows, False)
    variances, changes, precisions = np.empty(V), np.empty((k, H)), np.empty(H)
    for i in range(V):
        found = prior[i] - dot(rows, i, rows, i) + (1 - dot(rows, i, white, k)) ** 2 / ones
        variances[i] = max(found, JITTER * prior[i])
    J = seen.held_rest.shape[1]
    system, along = np.empty((J, J + k)), np.empty(J)
    for h in range(H):
        # The precision matrix of a sample's value and slopes, and beside it that matrix times their misses.
        polynomial, place = V + h, V + len(held) + h * J
        for a in range(J):
            along[a] = dot(rows, place + a, white, k)
            for b in range(a + 1):
                product = dot(rows, place + a, rows, place + b)
                system[a, b] = product - along[a] * along[b] / ones + seen.held_rest[h, a, b] / ridge
                system[b, a] = system[a, b]
            system[a, a] = max(system[a, a], 1e-12 * product, 1e-300)
            for output in range(k):
                system[a, J + output] = (
                    dot(rows, place + a, rest, output) + seen.held_rest[h, a, J + output] / ridge
                )
        for output in range(k):
            changes[output, h] = ridge * system[0, J + output]  # the residual of the whole fit
        for a in range(J - 1, 0, -1):  # its slopes are left out with it, by elimination
            for b in range(a):
                share, least = system[b, a] / system[a, a], 1e-12 * system[b, b]
                for c in range(J + k):
                    system[b, c] -= share * system[a, c]
                system[b, b] = max(system[b, b], least)
        precisions[h] = system[0, 0]
        if len(held):
            influence = (
                dot(rows, polynomial, rows, place) + (1 - dot(rows, polynomial, white, k)) * along[0] / ones
            )
            for output in range(k):
                changes[output, h] = influence * system[0, J + output] / precisions[h]
        else:  # the sample observes the polynomial itself
            for output in range(k):
                changes[output, h] = (
                    system[0, J + output] / precisions[h] - changes[output, h]
                ) / seen.held_roots[h]
    amplitudes = _amplitudes(seen, L, rest, ridge, np.exp(np.log(variances + ridge).mean()))
    lapack.substitute(L, rest, True)
    means = lapack.multiply(rest, cross, True)
    for output in range(k):
        for i in range(len(cross)):
            means[output, i] += constants[output]
    return Posterior(means, variances, changes, precisions, amplitudes)


@kernel
def _amplitudes(
    seen: Observations, L: FloatArray, misses: FloatArray, ridge: float, typical: float
) -> FloatArray:
    """Return the mean squares of standardised misses, each of an observation given those before it.

    A miss counts less the more its variance differs from the `typical` one in the chart. So in a gap the
    outer samples decide, and not those that predict each other at its edge.
    """
    spare = (seen.n_own + seen.n_outer - len(L)) * (1 + np.log(ridge / typical) ** 2 / 5) ** -2
    squares, total = seen.rest / ridge * spare / max(seen.n_own + seen.n_outer - len(L), 1), spare
    for i in range(len(L)):
        weight = (1 + np.log(L[i, i] ** 2 / typical) ** 2 / 5) ** -2
        total += weight
        for output in range(len(squares)):
            squares[output] += weight * misses[output, i] ** 2
    # An amplitude that is estimated from m misses gives Student's t, whose 95% interval is wider by 1.25 / m.
    return squares / total * (1 + 2.5 / max(total, 1.0))
