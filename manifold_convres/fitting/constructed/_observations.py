"""What one chart observes: its own samples, and ever sparser ones around it.

Its own samples are either values of the process, or values of the process's projection on the chart's
polynomial. In the second form, any number of them reduce to one observation for each term.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel, lapack
from ...atlas import Patches
from ...model import saturate
from ._basis import LINEAR_LIMIT, Basis, evaluate

_FINE = 0.8  # of the fill distance: the steps between random samples are seldom much shorter


class Block(NamedTuple):
    """Charts with one basis. Chart i has the samples `members[starts[i]:starts[i + 1]]` of its own."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
    scales: FloatArray  # as in `SampleTree`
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

    def __reduce__(self) -> tuple[Any, ...]:
        # Threads share all the samples; another process is sent only the block's own.
        used = np.unique(np.r_[self.members, self.outer.ravel()].clip(0))
        members, outer = (
            used.searchsorted(self.members),
            np.where(self.outer < 0, -1, used.searchsorted(self.outer)),
        )
        return Block, (*(array[used] for array in self[:4]), members, self.starts, outer, *self[7:])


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
    n_own: int  # samples, which may be more than N
    rest: FloatArray  # (k,): their squared residuals about the polynomial that fits them best
    sparsity: (
        float  # zero if the own samples fill the chart, and one if its gaps are far wider than their steps
    )
    held: IntArray  # (H,): the samples in the r/2 ball, as places in `Block.members`
    held_roots: FloatArray  # (H,)
    held_terms: FloatArray  # (H, M)
    held_nodes: FloatArray  # (H, Q), or empty: the polynomial at each, from the values at the nodes
    held_places: FloatArray  # (H, F + N): each as a combination of the observations
    held_rest: FloatArray  # (k + 1, H): what is left of its value, and of its squared length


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
    for j in range(K):
        for i in range(Q):
            points[j, direct + i] = basis.nodes[j, i] * widths[chart, j]
        for i in range(n if widths[chart, j] else 0):
            u[j, i] = saturate(located[j, F + i] / widths[chart, j], LINEAR_LIMIT)[0]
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

    B, N = evaluate(basis.terms, u), M if block.projected and n > M else n
    terms, places = np.empty((H, M)), np.zeros((H, F + N))
    functionals, rest, held_rest = np.empty((0, Q)), np.zeros(k), np.zeros((k + 1, H))
    for h in range(H):
        for a in range(M):
            terms[h, a] = B[a, inside[h]]
        if N == n:
            places[h, F + inside[h]] = 1.0
    if block.projected:
        for a in range(M):
            for i in range(n):
                B[a, i] *= roots[F + i]
        B, values = (B.T.copy(), values) if N == n else _summarise(B, values, inside, places, rest, held_rest)
        functionals = lapack.multiply(B, basis.projection, False)
    from_nodes = np.empty((0, Q)) if block.projected else lapack.multiply(terms, basis.projection, False)
    return Observations(
        points, roots[:direct], functionals, values, means, moved, F, max(F - block.nearby[chart], 0), n,
        rest, (1 - filled) ** 2, start + inside, roots[F:][inside], terms, from_nodes, places, held_rest,
    )  # fmt: skip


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
    reduced, rows = np.empty((k + 1, F + M)), np.empty((len(held), M))
    for output in range(k + 1):
        for i in range(F + M):
            reduced[output, i] = values[output, i] if i < F else t[output, i - F]
    lapack.substitute(R, t, True)
    fitted = lapack.multiply(t, B, False)
    for h in range(len(held)):
        for a in range(M):
            rows[h, a] = B[a, held[h]]
    lapack.substitute(R, rows, False)
    for h in range(len(held)):
        for a in range(M):
            places[h, F + a] = rows[h, a]
        held_rest[k, h] = max(1 - lapack.dot(rows, h, rows, h), 1e-12)
    for output in range(k):
        for i in range(n):
            rest[output] += (y[output, i] - fitted[output, i]) ** 2
        for h in range(len(held)):
            held_rest[output, h] = y[output, held[h]] - fitted[output, held[h]]
    return R, reduced
