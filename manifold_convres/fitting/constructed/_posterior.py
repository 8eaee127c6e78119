r"""A chart's posterior: observations and a prior go in; a mean, a variance and held-out misses come out.

The function is a Gaussian process with a variogram :math:`\gamma` and an unknown constant (ordinary kriging).
In a chart it is pinned at the centre c, which keeps the digits that a very long prior would lose:

.. math:: K(x, x') = \gamma(x - c) + \gamma(x' - c) - \gamma(x - x') + \text{const}.
"""

from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, kernel, leaf, linalg
from ..._util.lanes import LANES, get, lane, load, on_stack, put, spread, store
from ..._util.linalg import JITTER, dot
from ._basis import Basis
from ._observations import Observations
from ._variogram import apply_variogram, look_up

Arrays = tuple[FloatArray, FloatArray, FloatArray]

_HELD = 64  # samples that are left out at a time, so that they stay in the cache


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
    misses: FloatArray  # (k, H): of each by the others, in its standard deviations
    amplitudes: FloatArray  # (k,): the factor on all variances that each output calls for


@kernel
def covariances(
    seen: Observations, variograms: Variograms, which: int, shear: FloatArray, nodes: bool
) -> Arrays:
    """Return the prior covariance of the observations, that of the nodes with them, and the nodes' variance.

    The first is only its upper triangle. Unless the samples observe the polynomial, only it or, with `nodes`,
    only the second is filled in. Distances are taken after a `shear`, (2, 2), of the first two coordinates.
    """
    table, stretch, doubt = variograms.tables[which], variograms.stretches[which], variograms.doubts[which]
    points, T, F, direct = seen.points, seen.functionals, seen.n_outer, len(seen.roots)
    size, Q = seen.values.shape[1], points.shape[1] - direct
    pinned, roots, constant = np.zeros(direct + Q), np.ones(direct + Q), 1e-100
    if shear[0, 0] != 1:
        points = points.copy()
        linalg.multiply_into(points[:2], shear, seen.points, False, False)
    for axis in range(len(points)):
        for i in range(len(pinned)):
            pinned[i] += stretch * points[axis, i] ** 2
    apply_variogram(table, pinned)
    for i in range(direct):
        roots[i] = seen.roots[i]
    for i in range(Q):
        constant += pinned[direct + i] / Q
    K, cross = np.empty((size, size)), np.empty((Q if nodes or len(T) else 0, size))
    process = points, pinned, roots, table, stretch, constant
    if len(T) or not nodes:
        _fill(K[:direct, :direct], 0, 0, *process)
    _fill(cross[:, :direct], direct, 0, *process)
    if len(T):
        among = np.empty((Q, Q))
        _fill(among, direct, direct, *process)
        linalg.mirror(among)
        linalg.multiply_into(cross[:, F:], among, T, True, False)
        linalg.multiply_into(K[:F, F:], cross[:, :F].T, T, True, False)
        linalg.multiply_into(K[F:, F:], T, cross[:, F:], False, True)
    moved = 2 * lane(look_up(table, spread(stretch * seen.moved)), 0)
    for i in range(F if len(T) or not nodes else 0):
        K[i, i] += variograms.outer_noise * (seen.n_own > 0)
        K[i, i] += (moved + doubt * pinned[i] * (i < seen.n_remote)) * roots[i] ** 2
    for i in range(Q):
        pinned[direct + i] = 2 * pinned[direct + i] + constant
    return K, cross, pinned[direct:]


@leaf
def _fill(
    out: FloatArray,
    top: int,
    left: int,
    points: FloatArray,
    pinned: FloatArray,
    roots: FloatArray,
    table: FloatArray,
    stretch: float,
    constant: float,
) -> None:
    """Write the covariances of the points from `top` on with those from `left` on; if alike, one triangle."""
    strip = on_stack(len(out))
    for j in range(0, out.shape[1], LANES):
        count = np.uint64(min(j + LANES, len(out)) if top == left else len(out))
        # Three short loops keep more of the processor busy than one long one.
        for axis in range(len(points)):
            theirs, own = load(points[axis], left + j), points[axis, top:]
            for i in range(count):
                step = theirs - own[i]
                put(strip, i, (get(strip, i) if axis else spread(0.0)) + stretch * step * step)
        for i in range(count):
            put(strip, i, look_up(table, get(strip, i)))
        theirs, their_roots = load(pinned, left + j) + constant, load(roots, left + j)
        for i in range(count):
            at = np.uint64(top) + i
            store(out[i], j, (pinned[at] + theirs - get(strip, i)) * (roots[at] * their_roots))


@leaf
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
    bands = linalg.tridiagonalise(K, v)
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
    L, R, k, count = linalg.factor(K, ridge), seen.n_remote, len(seen.rest), seen.n_own + seen.n_outer
    white, losses = seen.values.copy(), np.empty(k)
    linalg.substitute(L, white, False)
    ones, remote_ones, log_det = dot(white, k, white, k), 1e-300, (count - len(K)) * np.log(ridge)
    product = 1.0
    for i in range(len(K)):
        product *= L[i, i] if i >= R else 1.0
        remote_ones += white[k, i] ** 2 * (i < R)
        if i % 4 == 3 or i == len(K) - 1:  # four pivots cannot underflow, and share one logarithm
            log_det, product = log_det + 2 * np.log(product), 1.0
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
    rows = np.empty((V + len(seen.held_nodes), size))
    for i in range(V):
        for j in range(0, size, LANES):
            store(rows[i], j, load(cross[i], j))
    linalg.multiply_into(rows[V:], seen.held_nodes, cross, False, False)
    linalg.substitute(L, rows, False)
    variances, changes, precisions, misses = np.empty(V), np.empty((k, H)), np.empty(H), np.empty((k, H))
    logs = 0.0
    for i in range(V):
        found = prior[i] - dot(rows, i, rows, i) + (1 - dot(rows, i, white, k)) ** 2 / ones
        variances[i] = max(found, JITTER * prior[i])
        logs += np.log(variances[i] + ridge)
    J, F = seen.held_rest.shape[1], seen.n_outer
    room = np.empty((min(H, _HELD) * J, size - F)), np.empty((J, J + k)), np.empty(J)
    for first in range(0, H, _HELD):
        _leave_out(seen, first, L, white, rest, rows[V:], ridge, (changes, precisions, misses), room)
    amplitudes = _amplitudes(seen, L, rest, ridge, np.exp(logs / V))
    linalg.substitute(L, rest, True)
    means = linalg.multiply(rest, cross, True)
    for output in range(k):
        for i in range(len(cross)):
            means[output, i] += constants[output]
    return Posterior(means, variances, changes, precisions, misses, amplitudes)


@leaf
def _leave_out(
    seen: Observations,
    first: int,
    L: FloatArray,
    white: FloatArray,
    rest: FloatArray,
    polynomials: FloatArray,
    ridge: float,
    found: Arrays,
    room: Arrays,
) -> None:
    """Write what `Posterior` says of the held samples from `first` on. The rows given are times L^-1."""
    changes, precisions, misses = found
    (k, H), J, F, (places, system, along) = changes.shape, seen.held_rest.shape[1], seen.n_outer, room
    ones, count = dot(white, k, white, k), min(_HELD, H - first)
    for i in range(count * J):
        for j in range(0, places.shape[1], LANES):
            store(places[i], j, load(seen.held_places[first * J + i], j))
    linalg.substitute(L[F:, F:], places[: count * J], False)  # no outer observation is part of a held sample
    for h in range(first, first + count):
        # The precision matrix of a sample's value and slopes, and beside it that matrix times their misses.
        place = (h - first) * J
        for a in range(J):
            along[a] = dot(places, place + a, white[:, F:], k)
            for b in range(a + 1):
                product = dot(places, place + a, places, place + b)
                system[a, b] = product - along[a] * along[b] / ones + seen.held_rest[h, a, b] / ridge
                system[b, a] = system[a, b]
            system[a, a] = max(system[a, a], 1e-12 * product, 1e-300)
            for output in range(k):
                system[a, J + output] = (
                    dot(places, place + a, rest[:, F:], output) + seen.held_rest[h, a, J + output] / ridge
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
        for output in range(k):
            misses[output, h] = system[0, J + output] / np.sqrt(precisions[h])
        if len(polynomials):
            influence = dot(places, place, polynomials[:, F:], h)
            influence += (1 - dot(polynomials, h, white, k)) * along[0] / ones
            for output in range(k):
                changes[output, h] = influence * system[0, J + output] / precisions[h]
        else:  # the sample observes the polynomial itself
            for output in range(k):
                changes[output, h] = (
                    system[0, J + output] / precisions[h] - changes[output, h]
                ) / seen.held_roots[h]


@kernel
def _amplitudes(
    seen: Observations, L: FloatArray, misses: FloatArray, ridge: float, typical: float
) -> FloatArray:
    """Return the mean squares of standardised misses, each of an observation given those before it.

    A miss counts less the more its variance differs from the `typical` one in the chart. So in a gap the
    outer samples decide, and not those that predict each other at its edge.
    """
    spare = (seen.n_own + seen.n_outer - len(L)) / (1 + np.log(ridge / typical) ** 2 / 5) ** 2
    squares, total = seen.rest / ridge * spare / max(seen.n_own + seen.n_outer - len(L), 1), spare
    for i in range(len(L)):
        weight = 1 / (1 + np.log(L[i, i] ** 2 / typical) ** 2 / 5) ** 2
        total += weight
        for output in range(len(squares)):
            squares[output] += weight * misses[output, i] ** 2
    # An amplitude that is estimated from m misses gives Student's t, whose 95% interval is wider by 1.25 / m.
    return squares / total * (1 + 2.5 / max(total, 1.0))
