"""What one chart observes: its own samples, and ever sparser ones around it.

Its own samples are either values of the process, or values of the process's projection on the chart's
polynomial. In the second form, any number of them reduce to one observation for each term, and a sample may
also observe the polynomial's slopes.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel, leaf, linalg
from ..._util.lanes import LANES, lane, load, spread, store
from ...atlas import Patches
from ...model import saturate
from ._basis import LINEAR_LIMIT, Basis, evaluate

_FINE = 0.8  # of the fill distance: the steps between random samples are seldom much shorter
_STEP = 1e-40  # an imaginary step gives a derivative without cancellation


class Block(NamedTuple):
    """Charts with one basis. Chart i has the samples `members[starts[i]:starts[i + 1]]` of its own."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
    scales: FloatArray  # as in `SampleTree`
    directions: FloatArray  # (n, t, D), as in `Slopes`
    slopes: FloatArray  # (n, t, k)
    members: IntArray
    starts: IntArray
    outer: IntArray  # (C, F): samples farther away, nearest first and ever sparser; padded with -1
    nearby: IntArray  # (C,): how many of those count in the chart's likelihood
    patches: Patches
    widths: FloatArray  # (C, K): of the polynomial's domain
    basis: Basis
    projected: bool  # whether a chart's own samples observe the polynomial
    dim: int  # of the manifold
    tangents: int  # as in `Cover`
    layered: bool  # whether the samples may be tracks or layers in a domain of more dimensions
    filled: bool  # whether the samples are known to fill the charts
    lever: float = 1.0  # the noise of a value over that of a slope
    tuning: int = 0  # if not zero, so many leading outputs weigh the mixture's components for all

    def __reduce__(self) -> tuple[Any, ...]:
        # Threads share all the samples; another process is sent only the block's own.
        used = np.unique(np.r_[self.members, self.outer.ravel()].clip(0))
        members, outer = (
            used.searchsorted(self.members),
            np.where(self.outer < 0, -1, used.searchsorted(self.outer)),
        )
        return Block, (*(array[used] for array in self[:6]), members, self.starts, outer, *self[9:])


class Observations(NamedTuple):
    """What one chart knows: `F` outer and `N` own observations, scaled to equal noise."""

    points: FloatArray  # (E + 1, P): the samples that observe the process, then the nodes
    roots: FloatArray  # (P - Q,): of those samples' weights
    functionals: FloatArray  # (N, Q), or empty: own observations in terms of the values at the nodes
    values: FloatArray  # (k + 1, F + N): the outputs less their `means`, then the constant one
    means: FloatArray  # (k,)
    moved: float  # the mean squared distance by which the own samples were put on the quadric
    n_outer: int
    n_remote: int  # the first of those, which are too far away to say what prior suits the chart
    n_own: int  # values and slopes, which may be more than N
    rest: FloatArray  # (k,): their squared residuals about the polynomial that fits them best
    sparsity: (
        float  # zero if the own samples fill the chart, and one if its gaps are far wider than their steps
    )
    held: IntArray  # (H,): the samples in the r/2 ball, as places in `Block.members`
    held_roots: FloatArray  # (H,)
    held_terms: FloatArray  # (M, H)
    held_nodes: FloatArray  # (H, Q), or empty: the polynomial at each, from the values at the nodes
    held_places: FloatArray  # (H J, N): its value and J - 1 slopes, as combinations of the own observations
    held_rest: FloatArray  # (H, J, J + k): what those leave of their products, and of the outputs


@kernel
def observe(block: Block, chart: int) -> Observations:
    """Gather the observations of one chart."""
    Y, weights, basis, widths, start = block.Y, block.weights, block.basis, block.widths, block.starts[chart]
    own, k, (K, Q), M = (
        block.members[start : block.starts[chart + 1]],
        Y.shape[1],
        basis.nodes.shape,
        len(basis.terms),
    )
    n, F, support = len(own), int((block.outer[chart] >= 0).sum()), block.patches.supports[chart]
    rows, direct = np.concatenate((block.outer[chart, :F][::-1], own)), F if block.projected else F + n
    located, squares = _locate(block.X, rows, block.patches.centers[chart], block.patches.axes[chart])
    # The polynomial sees only the chart's coordinates, so its own samples and its nodes lie on its quadric.
    moved, inside = (
        _onto_quadric(block, chart, located, F) / max(n, 1),
        np.flatnonzero(squares[F:] < support**2),
    )
    points, u, H = np.zeros((len(located), direct + Q)), np.zeros((K, n)), len(inside)
    for j in range(len(located)):
        for i in range(direct if j < block.patches.axes.shape[1] else F):
            points[j, i] = located[j, i]
    rates = np.zeros((K, n))
    for j in range(K):
        for i in range(Q):
            points[j, direct + i] = basis.nodes[j, i] * widths[chart, j]
        for i in range(n if widths[chart, j] else 0):
            u[j, i], rate, _ = saturate(located[j, F + i] / widths[chart, j], LINEAR_LIMIT)
            rates[j, i] = rate / widths[chart, j]
    _onto_quadric(block, chart, points, direct)

    roots, values, means, total = np.empty(F + n), np.empty((k + 1, F + n)), np.zeros(k), 1e-300
    for row in own:
        total += weights[row]
        for output in range(k):
            means[output] += weights[row] / total * (Y[row, output] - means[output])
    for i, row in enumerate(rows):
        roots[i] = values[k, i] = np.sqrt(weights[row])
        for output in range(k):
            values[output, i] = (Y[row, output] - means[output]) * roots[i]
    span, filled = min(block.dim + block.layered, K), 0.0
    nodes = points[:span, direct : direct + basis.coarse_projection.shape[1]]
    gap = _fill_distance(located[:span, F:], nodes, support)
    for row in own:
        filled += min(block.scales[row] / (_FINE * gap + 1e-300), 1.0) ** 2 / n

    J, held_u = 1 + block.directions.shape[1] * block.projected, np.empty((K, H))
    for j in range(K):
        for h in range(H):
            held_u[j, h] = u[j, inside[h]]
    terms, columns = evaluate(basis.terms, held_u, np.ones(H)), np.full((n, J), -1)
    for i in range(n):
        columns[i, 0] = i
    B = evaluate(basis.terms, u, roots[F:]) if block.projected else np.empty((0, n))
    if J > 1:
        B, values = _with_slopes(block, chart, own, u, rates, B, values, columns)
    count, held = B.shape[1], columns[inside]
    N = M if block.projected and count > M else count
    places, rest, held_rest = np.zeros((H * J, N)), np.zeros(k), np.zeros((H, J, J + k))
    for at, column in enumerate(held.ravel()):
        if N == count and column >= 0:
            places[at, column] = 1.0
    functionals, from_nodes = np.empty((N * block.projected, Q)), np.empty((H * (not block.projected), Q))
    if N < count:
        R, values = _summarise(B, values, held, places, rest, held_rest)
        linalg.multiply_into(functionals, R, basis.projection, False, False)
    elif block.projected:
        linalg.multiply_into(functionals, B.T, basis.projection, False, False)
    else:
        linalg.multiply_into(from_nodes, terms.T, basis.projection, False, False)
    return Observations(
        points, roots[:direct], functionals, values, means, moved, F, max(F - block.nearby[chart], 0), count,
        rest, (1 - filled) ** 2 * (not block.filled), start + inside, roots[F:][inside], terms, from_nodes,
        places, held_rest,
    )  # fmt: skip


@kernel
def _with_slopes(
    block: Block,
    chart: int,
    own: IntArray,
    u: FloatArray,
    rates: FloatArray,
    B: FloatArray,
    values: FloatArray,
    columns: IntArray,
) -> tuple[FloatArray, FloatArray]:
    """Append a column for each known slope to the terms `B` and the `values`, and note it in `columns`.

    The chart's coordinates `u`, (K, n), change at these `rates` along its axes.
    """
    (K, n), t, axes, count = u.shape, block.directions.shape[1], block.patches.axes[chart], 0
    moving, slopes = np.empty((K, n * t), np.complex128), np.zeros((len(values), n * t))
    for i, row in enumerate(own):
        root = block.lever * np.sqrt(block.weights[row])
        for a in range(t):
            if linalg.dot(block.directions[row], a, block.directions[row], a):
                for j in range(K):
                    speed = root * rates[j, i] * linalg.dot(axes, j, block.directions[row], a)
                    moving[j, count] = complex(u[j, i], _STEP * speed)
                for output in range(len(values) - 1):
                    slopes[output, count] = root * block.slopes[row, a, output]
                columns[i, 1 + a], count = n + count, count + 1
    derivatives = evaluate(block.basis.terms, moving[:, :count].copy(), np.ones(count)).imag / _STEP
    return np.hstack((B, derivatives)), np.hstack((values, slopes[:, :count].copy()))


@leaf
def _fill_distance(samples: FloatArray, nodes: FloatArray, radius: float) -> float:
    """Return the root mean square distance to the nearest sample, from the nodes that lie among them."""
    (dim, n), sums, count, extent = samples.shape, 0.0, 1e-9, 1e-300
    for i in range(n):
        square = 0.0
        for axis in range(dim):
            square += samples[axis, i] ** 2
        extent = max(extent, square)
    for j in range(0, nodes.shape[1] * (n > 0), LANES):
        weights, least = spread(1.1), spread(np.inf)
        for axis in range(dim):
            weights -= load(nodes[axis], j) * load(nodes[axis], j) / min(radius**2, extent)
        for i in range(n):
            squares = spread(0.0)
            for axis in range(dim):
                step = load(nodes[axis], j) - samples[axis, i]
                squares += step * step
            least = min(least, squares)
        for r in range(min(LANES, nodes.shape[1] - j)):
            weight = max(lane(weights, r), 0.0)
            sums, count = sums + weight * lane(least, r), count + weight
    return np.sqrt(sums / count)


@kernel
def _locate(
    X: FloatArray, rows: IntArray, center: FloatArray, axes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return columns of coordinates along `axes`, then any distance from their span; and squared norms."""
    E, D = axes.shape
    points, squares, offsets = (
        np.empty((E + (E < D), len(rows))),
        np.empty(len(rows)),
        np.empty((len(rows), D)),
    )
    for i, row in enumerate(rows):
        for axis in range(0, D, LANES):
            store(offsets[i], axis, load(X[row], axis) - load(center, axis))
    linalg.multiply_into(points[:E], axes, offsets, True, False)
    for i in range(len(rows)):
        squares[i] = beyond = linalg.dot(offsets, i, offsets, i)
        for j in range(E * (E < D)):
            beyond -= points[j, i] ** 2
        if E < D:
            points[E, i] = np.sqrt(max(beyond, 0.0))
    return points, squares


@leaf
def _onto_quadric(block: Block, chart: int, points: FloatArray, start: int) -> float:
    """Move columns from `start` onto the quadric, along unused axes. Return the sum of squared moves."""
    surface, widths, size = block.patches.surface, block.patches.widths, block.patches.sample_radii[chart]
    dim, moved = block.tangents, 0.0
    for j in range(dim, widths.shape[1]):
        for i in range(start, points.shape[1] if widths[chart, j] == 0 else 0):
            height, term = surface[chart, 0, j] * size, 1 + dim
            for a in range(dim):
                height += surface[chart, 1 + a, j] * points[a, i]
                for b in range(a, dim if term < surface.shape[1] else a):
                    height, term = (
                        height + surface[chart, term, j] * points[a, i] * points[b, i] / size,
                        term + 1,
                    )
            moved, points[j, i] = moved + (height - points[j, i]) ** 2, height
    return moved


@kernel
def _summarise(
    B: FloatArray,
    values: FloatArray,
    held: IntArray,
    places: FloatArray,
    rest: FloatArray,
    held_rest: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Reduce y = B' c + noise to its sufficient statistic t = R c + noise, with R' R = B B'.

    Return R and `values` with t in place of y. Fill in the last three arguments, for `Observations`.
    """
    (M, n), k = B.shape, len(rest)
    F, R, y = values.shape[1] - n, linalg.gram(B), values[:, values.shape[1] - n :].copy()
    R = linalg.factor(R, 1e-13 * R[0, 0])
    t = linalg.multiply(y, B, True)
    linalg.substitute(R, t, False)
    reduced = np.empty((k + 1, F + M))
    for output in range(k + 1):
        for i in range(F + M):
            reduced[output, i] = values[output, i] if i < F else t[output, i - F]
    linalg.substitute(R, t, True)
    fitted = linalg.multiply(t, B, False)
    for output in range(k):
        for i in range(n):
            rest[output] += (y[output, i] - fitted[output, i]) ** 2
    _take_columns(places, B, held.ravel())
    linalg.substitute(R, places, False)
    J = held.shape[1]
    for h, j in np.ndindex(held.shape):
        for other in range(J):
            held_rest[h, j, other] = -linalg.dot(places, h * J + j, places, h * J + other)
        held_rest[h, j, j] = np.maximum(1 + held_rest[h, j, j], 1e-12)
        for output in range(k * (held[h, j] >= 0)):
            held_rest[h, j, J + output] = y[output, held[h, j]] - fitted[output, held[h, j]]
    return R, reduced


@leaf
def _take_columns(rows: FloatArray, B: FloatArray, columns: IntArray) -> None:
    """Copy `columns` of B to `rows`, except those that are -1, reading a few rows of B at a time."""
    for first in range(0, len(B), LANES):
        for at, column in enumerate(columns):
            for a in range(np.uint64(first), np.uint64(min(first + LANES, len(B)) * (column >= 0))):
                rows[at, a] = B[a, np.uint64(column)]
