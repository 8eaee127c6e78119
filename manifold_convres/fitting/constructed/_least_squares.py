r"""Penalised least squares on a block of charts, as pure compiled functions.

With B the weighted basis at a chart's n samples, less its mean, and s the prior deviations, the
coefficients minimise :math:`|y - B^T c|^2 + \lambda |c / s|^2`. The system is solved over the terms or
over the samples, whichever are fewer. With the constant term and the amplitude left free, the negative
log marginal likelihood of a prior and a ridge is

.. math:: \frac{n - 1}{2} \log(y^T K^{-1} y) + \frac{1}{2} \log\det K, \quad K = B^T s^2 B + \lambda I.

The loss adds a mild penalty on amplitudes above the targets' own, since such fits overshoot. It is then
halved: no prior is exactly right, and the full likelihood would be too sure of the best one.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel
from ..._util.lapack import cholesky, gram, multiply, substitute, substitute_columns, tridiagonalise
from ...model import project, saturate

_NEGLIGIBLE = 3.0  # a candidate this many nats less probable than those before it is left out


class Block(NamedTuple):
    """Charts and their samples. Chart i has the rows `members[starts[i]:starts[i + 1]]`."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
    members: IntArray
    starts: IntArray
    centers: FloatArray
    frames: FloatArray
    middles: FloatArray
    scales: FloatArray
    shapes: IntArray
    terms: IntArray
    linear_limit: float

    def __reduce__(self) -> tuple[Any, ...]:
        # Threads share all the samples; another process is sent only the block's own.
        used, members = np.unique(self.members, return_inverse=True)
        return Block, (self.X[used], self.Y[used], self.weights[used], members.astype(np.int32), *self[4:])


@kernel
def extents(
    X: FloatArray, members: IntArray, starts: IntArray, centers: FloatArray, frames: FloatArray
) -> FloatArray:
    """Return the least and greatest coordinates, (2, C, K), of each chart's samples and centre."""
    out = np.zeros((2, *frames.shape[:2]))
    for chart in range(len(frames)):
        for j in range(frames.shape[1]):
            low = high = 0.0
            for at in range(starts[chart], starts[chart + 1]):
                z = project(X, members[at], centers, frames, chart, j)
                low, high = min(low, z), max(high, z)
            out[0, chart, j], out[1, chart, j] = low, high
    return out


@kernel
def _centre(rows: FloatArray, root: FloatArray) -> FloatArray:
    """Subtract each row's weighted mean, scale its entries by `root`, and return the means."""
    means = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for i in range(len(root)):
            total += root[i] * root[i] * rows[row, i]
        mean = means[row] = total / len(root)
        for i in range(len(root)):
            rows[row, i] = (rows[row, i] - mean) * root[i]
    return means


@kernel
def _design(block: Block, chart: int) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return B (M - 1, n) and y (k, n), the means taken from each, and the roots of the weights."""
    X, Y, weights, members, starts, centers, frames, middles, scales, shapes, all_terms, linear_limit = block
    first, n, terms = starts[chart], starts[chart + 1] - starts[chart], all_terms[shapes[chart]]
    B, y, root = np.empty((len(terms), n)), np.empty((Y.shape[1], n)), np.empty(n)
    total = 0.0
    for i in range(n):
        total += weights[members[first + i]]
    for i in range(n):
        root[i], B[0, i] = np.sqrt(weights[members[first + i]] * n / total), 1.0
        for output in range(len(y)):
            y[output, i] = Y[members[first + i], output]
    # The recurrence runs on whole terms: parent * T_p = 2 u * (parent * T_(p-1)) - parent * T_(p-2).
    linear, lower = (
        np.zeros(frames.shape[1], np.uint32),
        np.zeros((len(terms), frames.shape[1], 2), np.uint16),
    )
    for term in range(1, len(terms)):
        parent, j, p = terms[term, 0], terms[term, 1], terms[term, 2]
        u, one, two = linear[j], lower[parent, j, 0], lower[parent, j, 1]
        if p == 1 and parent == 0:
            linear[j] = term
            for i in range(n):
                z = project(X, members[first + i], centers, frames, chart, j)
                B[term, i] = saturate((z - middles[chart, j]) * scales[chart, j], linear_limit)[0]
        elif p > 1:
            for i in range(n):
                B[term, i] = 2 * B[u, i] * B[one, i] - B[two, i]
        else:
            for i in range(n):
                B[term, i] = B[u, i] * B[parent, i] * p
        lower[parent, j, 0], lower[parent, j, 1] = term, one if p > 1 else parent
    return B[1:], y, _centre(B[1:], root), _centre(y, root), root


@kernel
def _system(B: FloatArray, G: FloatArray, s: FloatArray, root: FloatArray, A: FloatArray) -> None:
    """Set A to s G s if G = B B' is given, or else to B' s^2 B plus the projector on the constant."""
    M, n = B.shape
    if len(G):
        for a in range(M):
            for b in range(M):
                A[a, b] = s[a] * G[a, b] * s[b]
        return
    scaled = np.empty((M + 1, n))
    for a in range(M):
        for i in range(n):
            scaled[a, i] = s[a] * B[a, i]
    for i in range(n):
        scaled[M, i] = root[i] / np.sqrt(n)
    gram(scaled, A, np.bool_(False))


@kernel
def _normal_equations(B: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return B B' and y B' if there are fewer terms than samples, or else nothing and y."""
    M, n = B.shape
    if n <= M + 1:
        return np.zeros((0, 0)), y
    G = np.zeros((M, M))
    gram(B, G, np.bool_(True))
    return G, multiply(y, B, True)


@kernel
def _scaled(rows: FloatArray, s: FloatArray, scale: bool) -> FloatArray:
    out = np.empty(rows.shape)
    for row in range(len(rows)):
        for a in range(rows.shape[1]):
            out[row, a] = rows[row, a] * (s[a] if scale else 1.0)
    return out


@kernel
def _square(rows: FloatArray, row: int) -> float:
    total = 0.0
    for i in range(rows.shape[1]):
        total += rows[row, i] * rows[row, i]
    return total


@kernel
def _loss(misfit: float, log_det: float, ridge: float, n: int, G: FloatArray, total: float) -> float:
    """Return the loss from y' K^-1 y, the log determinant of the system that was solved, and y' y."""
    log_det += (n - 1 - len(G)) * np.log(ridge) if len(G) else -np.log(1 + ridge)
    excess = np.log(max(misfit / (total + 1e-300), 1.0))
    return ((n - 1) * np.log(misfit + 1e-300) + log_det + excess * excess) / 4


@kernel
def losses(block: Block, deviations: FloatArray, ridges: FloatArray) -> FloatArray:
    """Return the loss, (C, k, priors, ridges), of every candidate. It is zero for a constant target.

    One reduction to a tridiagonal matrix serves all the ridges.
    """
    C, k, n_priors = len(block.shapes), block.Y.shape[1], deviations.shape[1]
    out = np.zeros((C, k, n_priors, len(ridges)))
    for chart in range(C):
        B, y, _, _, root = _design(block, chart)
        G, right = _normal_equations(B, y)
        n, size = len(root), right.shape[1]
        A = np.zeros((size, size))
        for prior in range(n_priors):
            s = deviations[block.shapes[chart], prior]
            _system(B, G, s, root, A)
            v = _scaled(right, s, len(G) > 0)
            log_dets, misfits = _eliminate(tridiagonalise(A, v), v, ridges)
            for output in range(k):
                total = _square(y, output)
                for r in range(len(ridges) if total > 1e-26 * n else 0):
                    misfit = misfits[output, r]
                    if len(G):  # the difference cancels, so it cannot be trusted below rounding
                        misfit = max(total - misfit, 1e-15 * total) / ridges[r]
                    loss = _loss(misfit, log_dets[r], ridges[r], n, G, total)
                    out[chart, output, prior, r] = (
                        loss if np.isfinite(loss) and ridges[r] > 2e-16 * n else 1e30
                    )
    return out


@kernel
def _eliminate(bands: FloatArray, v: FloatArray, ridges: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return log det(T + ridge), (ridges,), and v' (T + ridge)^-1 v, (k, ridges), for tridiagonal T."""
    R, size = len(ridges), v.shape[1]
    log_dets, products, inverses = np.zeros(R), np.ones(R), np.zeros(R)
    ratios, x, squares = np.empty(R), np.zeros((len(v), R)), np.zeros((len(v), R))
    for a in range(size):
        diagonal, coupling = bands[0, a], bands[1, a - 1]  # the last coupling is zero, and serves a = 0
        for r in range(R):
            ratios[r] = coupling * inverses[r]
            pivot = max(diagonal + ridges[r] - coupling * ratios[r], 0.0)
            inverses[r] = 1 / pivot
            products[r] *= pivot
        for output in range(len(v)):
            for r in range(R):
                x[output, r] = v[output, a] - ratios[r] * x[output, r]
                squares[output, r] += x[output, r] * x[output, r] * inverses[r]
        if a % 16 == 15 or a == size - 1:  # sixteen pivots cannot underflow, and share one logarithm
            for r in range(R):
                log_dets[r], products[r] = log_dets[r] + np.log(products[r]), 1.0
    return log_dets, squares


@kernel
def solve(
    block: Block,
    places: IntArray,
    bounds: IntArray,
    deviations: FloatArray,
    priors: IntArray,
    ridges: FloatArray,
    neg_log_weights: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Fit each output of each chart as the mean of the candidates' fits, weighted by their probability.

    Candidate m is `deviations[:, priors[m]]` with `ridges[m]`, and has the log weight
    `-loss - neg_log_weights[m]`.

    Returns
    -------
    coefficients : ndarray of shape (C, k, M)
    held_out : ndarray of shape (places, k)
        Leave-one-out residuals: chart i gives those of its members `places[bounds[i]:bounds[i + 1]]`.
    """
    C, k, M = len(block.shapes), block.Y.shape[1], block.terms.shape[1] - 1
    coefficients, held_out = np.zeros((C, k, M + 1)), np.zeros((len(places), k))
    for chart in range(C):
        B, y, basis_means, means, root = _design(block, chart)
        G, right = _normal_equations(B, y)
        n, size, over_terms = len(root), right.shape[1], len(G) > 0
        done, picked = bounds[chart], places[bounds[chart] : bounds[chart + 1]]
        A, L = np.zeros((size, size)), np.empty((size, size))
        misfits, shares, log_totals = np.empty(k), np.empty(k), np.empty(k)
        for output in range(k):
            log_totals[output] = -1e300
        for m in range(len(ridges)):
            s = deviations[block.shapes[chart], priors[m]]
            if m == 0 or priors[m] != priors[m - 1]:
                _system(B, G, s, root, A)
            log_det = _factorise(A, ridges[m], L)
            if log_det == np.inf:
                continue
            x = _scaled(right, s, over_terms)
            substitute(L, x, False)
            for output in range(k):
                misfits[output] = _square(x, output)
            substitute(L, x, True)
            rest = x
            if over_terms:  # residuals computed afresh keep digits that the normal equations lose
                rest = multiply(_scaled(x, s, True), B, False)
                for output in range(k):
                    for i in range(n):
                        rest[output, i] = y[output, i] - rest[output, i]
                    misfits[output] = _square(rest, output) / ridges[m] + _square(x, output)
            counts = False
            for output in range(k):
                log_weight = (
                    -_loss(misfits[output], log_det, ridges[m], n, G, _square(y, output)) - neg_log_weights[m]
                )
                shares[output] = 0.0
                if log_weight > log_totals[output] - _NEGLIGIBLE:
                    shares[output] = 1 / (1 + np.exp(log_totals[output] - log_weight))
                    log_totals[output] = log_weight - np.log(shares[output])
                    counts = True
            if not counts:
                continue
            c = _scaled(x if over_terms else _scaled(multiply(x, B, True), s, True), s, True)
            factors = _held_out_factors(B, s, root, L, ridges[m], picked, over_terms)
            for output in range(k):
                new, old = shares[output], 1 - shares[output]
                for a in range(M):
                    coefficients[chart, output, a + 1] = (
                        old * coefficients[chart, output, a + 1] + new * c[output, a]
                    )
                for at in range(len(picked)):
                    residual = rest[output, picked[at]] * factors[at]
                    held_out[done + at, output] = old * held_out[done + at, output] + new * residual
        for output in range(k):
            constant = means[output]
            for a in range(M):
                constant -= coefficients[chart, output, a + 1] * basis_means[a]
            coefficients[chart, output, 0] = constant
    return coefficients, held_out


@kernel
def _factorise(A: FloatArray, ridge: float, L: FloatArray) -> float:
    """Set L to the factor of A plus the ridge. Return the log determinant, or infinity on failure."""
    for a in range(len(A)):
        for b in range(len(A)):
            L[a, b] = A[a, b]
        L[a, a] += ridge
    if not cholesky(L):
        return np.inf
    log_det = 0.0
    for a in range(len(A)):
        log_det += 2 * np.log(L[a, a])
    return log_det


@kernel
def _held_out_factors(
    B: FloatArray,
    s: FloatArray,
    root: FloatArray,
    L: FloatArray,
    ridge: float,
    picked: IntArray,
    over_terms: bool,
) -> FloatArray:
    """Return what turns a weighted residual, or an entry of K^-1 y, into the leave-one-out residual."""
    columns, factors = np.empty((len(L), len(picked))), np.zeros(len(picked))
    for a in range(len(L)):
        for at in range(len(picked)):
            columns[a, at] = s[a] * B[a, picked[at]] if over_terms else picked[at] == a
    substitute_columns(L, columns)
    for a in range(len(L)):
        for at in range(len(picked)):
            factors[at] += columns[a, at] * columns[a, at]
    for at in range(len(picked)):
        constant = root[picked[at]] ** 2 / len(root)
        # One less the leverage, or else the diagonal of K^-1.
        kept = 1 - constant - factors[at] if over_terms else factors[at] - constant / (1 + ridge)
        factors[at] = 1 / (max(kept, 1e-12) * root[picked[at]])
    return factors
