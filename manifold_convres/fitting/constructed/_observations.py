"""What one chart observes: its own samples, and ever sparser ones around it.

Its own samples are either values of the process, or values of the process's projection on the chart's
polynomial. In the second form, any number of them reduce to one observation for each term, and a sample may
also observe the polynomial's slopes.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel, lapack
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
    held_terms: FloatArray  # (H, M)
    held_nodes: FloatArray  # (H, Q), or empty: the polynomial at each, from the values at the nodes
    held_places: FloatArray  # (H J, F + N): its value and J - 1 slopes, as combinations of the observations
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
    gap = _fill_distance(located[:span, F:].copy(), nodes, support)
    for row in own:
        filled += min(block.scales[row] / (_FINE * gap + 1e-300), 1.0) ** 2 / n

    B, J = evaluate(basis.terms, u), 1 + block.directions.shape[1] * block.projected
    terms, columns = np.empty((H, M)), np.full((n, J), -1)
    for h in range(H):
        for a in range(M):
            terms[h, a] = B[a, inside[h]]
    for i in range(n):
        columns[i, 0] = i
    for a in range(M * block.projected):
        for i in range(n):
            B[a, i] *= roots[F + i]
    if J > 1:
        B, values = _with_slopes(block, chart, own, u, rates, B, values, columns)
    count, held = B.shape[1], columns[inside]
    N = M if block.projected and count > M else count
    places, rest, held_rest = np.zeros((H * J, F + N)), np.zeros(k), np.zeros((H, J, J + k))
    for at, column in enumerate(held.ravel()):
        if N == count and column >= 0:
            places[at, F + column] = 1.0
    functionals, from_nodes = np.empty((0, Q)), np.empty((0, Q))
    if block.projected:
        B, values = (
            (B.T.copy(), values) if N == count else _summarise(B, values, held, places, rest, held_rest)
        )
        functionals = lapack.multiply(B, basis.projection, False)
    else:
        from_nodes = lapack.multiply(terms, basis.projection, False)
    return Observations(
        points, roots[:direct], functionals, values, means, moved, F, max(F - block.nearby[chart], 0), count,
        rest, (1 - filled) ** 2, start + inside, roots[F:][inside], terms, from_nodes, places, held_rest,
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
            if lapack.dot(block.directions[row], a, block.directions[row], a):
                for j in range(K):
                    speed = root * rates[j, i] * lapack.dot(axes, j, block.directions[row], a)
                    moving[j, count] = complex(u[j, i], _STEP * speed)
                for output in range(len(values) - 1):
                    slopes[output, count] = root * block.slopes[row, a, output]
                columns[i, 1 + a], count = n + count, count + 1
    derivatives = evaluate(block.basis.terms, moving[:, :count].copy()).imag / _STEP
    return np.hstack((B, derivatives)), np.hstack((values, slopes[:, :count].copy()))


@kernel
def _fill_distance(samples: FloatArray, nodes: FloatArray, radius: float) -> float:
    """Return the root mean square distance to the nearest sample, from the nodes that lie among them."""
    (dim, n), total, count, extent = samples.shape, 0.0, 1e-9, 1e-300
    squares = np.zeros(n)
    for axis in range(dim):
        for j in range(n):
            squares[j] += samples[axis, j] ** 2
            extent = max(extent, squares[j])
    for i in range(nodes.shape[1] * (n > 0)):
        weight = 1.1
        for axis in range(dim):
            weight -= nodes[axis, i] ** 2 / min(radius**2, extent)
        for axis in range(dim * (weight > 0)):
            for j in range(n):
                squares[j] = squares[j] * (axis > 0) + (samples[axis, j] - nodes[axis, i]) ** 2
        if weight > 0:
            total, count = total + weight * squares.min(), count + weight
    return np.sqrt(total / count)


@kernel
def _locate(
    X: FloatArray, rows: IntArray, center: FloatArray, axes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return columns of coordinates along `axes`, then any distance from their span; and squared norms."""
    E, D = axes.shape
    points, squares, offset = np.zeros((E + (E < D), len(rows))), np.zeros(len(rows)), np.empty(D)
    for i, row in enumerate(rows):
        square = beyond = 0.0
        for axis in range(D):
            offset[axis] = X[row, axis] - center[axis]
            square += offset[axis] ** 2
        for j in range(E):
            along = 0.0
            for axis in range(D):
                along += axes[j, axis] * offset[axis]
            points[j, i], beyond = along, beyond - along * along
        squares[i] = square
        if E < D:
            points[E, i] = np.sqrt(max(square + beyond, 0.0))
    return points, squares


@kernel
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
    F, R, y = values.shape[1] - n, lapack.gram(B), values[:, values.shape[1] - n :].copy()
    R = lapack.factor(R, 1e-13 * R[0, 0])
    t = lapack.multiply(y, B, True)
    lapack.substitute(R, t, False)
    reduced, rows = np.empty((k + 1, F + M)), np.zeros((held.size, M))
    for output in range(k + 1):
        for i in range(F + M):
            reduced[output, i] = values[output, i] if i < F else t[output, i - F]
    lapack.substitute(R, t, True)
    fitted = lapack.multiply(t, B, False)
    for output in range(k):
        for i in range(n):
            rest[output] += (y[output, i] - fitted[output, i]) ** 2
    for at, column in enumerate(held.ravel()):
        for a in range(M * (column >= 0)):
            rows[at, a] = B[a, column]
    lapack.substitute(R, rows, False)
    J = held.shape[1]
    for h, j in np.ndindex(held.shape):
        for a in range(M):
            places[h * J + j, F + a] = rows[h * J + j, a]
        for other in range(J):
            held_rest[h, j, other] = -lapack.dot(rows, h * J + j, rows, h * J + other)
        held_rest[h, j, j] = np.maximum(1 + held_rest[h, j, j], 1e-12)
        for output in range(k * (held[h, j] >= 0)):
            held_rest[h, j, J + output] = y[output, held[h, j]] - fitted[output, held[h, j]]
    return R, reduced
