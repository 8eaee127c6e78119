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


class Block(NamedTuple):
    """Charts with one basis. Chart i has the samples `members[starts[i]:starts[i + 1]]` of its own."""

    X: FloatArray
    Y: FloatArray
    weights: FloatArray
    members: IntArray
    starts: IntArray
    outer: IntArray  # (C, F): samples farther away, nearest first and ever sparser; padded with -1
    nearby: IntArray  # (C,): how many of those count in the chart's likelihood
    patches: Patches
    widths: FloatArray  # (C, K): of the polynomial's domain
    basis: Basis
    projected: bool  # whether a chart's own samples observe the polynomial
    dim: int  # of the manifold
    layered: bool  # whether the samples may be tracks or layers in a domain of more dimensions

    def __reduce__(self) -> tuple[Any, ...]:
        # Threads share all the samples; another process is sent only the block's own.
        used = np.unique(np.r_[self.members, self.outer.ravel()].clip(0))
        members, outer = (
            used.searchsorted(self.members),
            np.where(self.outer < 0, -1, used.searchsorted(self.outer)),
        )
        return Block, (self.X[used], self.Y[used], self.weights[used], members, self.starts, outer, *self[6:])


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
    held: IntArray  # (H,): the samples in the r/2 ball, as places in `Block.members`
    held_roots: FloatArray  # (H,)
    held_terms: FloatArray  # (H, M)
    held_nodes: FloatArray  # (H, Q), or empty: the polynomial at each, from the values at the nodes
    held_places: FloatArray  # (H, F + N): each as a combination of the observations
    held_rest: FloatArray  # (k + 1, H): what is left of its value, and of its squared length


def observations(block: Block) -> list[Observations]:
    """Return `observe` of every chart, for Python: Ctrl-C crashes numba while it builds a named tuple."""
    return [Observations(*_fields(block, chart)) for chart in range(len(block.widths))]


@kernel
def _fields(block: Block, chart: int) -> tuple[Any, ...]:
    return observe(block, chart)[:]


@kernel
def observe(block: Block, chart: int) -> Observations:
    """Gather the observations of one chart."""
    X, Y, weights, members, starts, outer, nearby, patches, widths, basis, projected, _, _ = block
    supports, axes = patches.supports, patches.axes
    own, k, (K, Q), M = (
        members[starts[chart] : starts[chart + 1]],
        Y.shape[1],
        basis.nodes.shape,
        len(basis.terms),
    )
    n, F = len(own), 0
    while F < outer.shape[1] and outer[chart, F] >= 0:
        F += 1
    direct, remote = F if projected else F + n, max(F - nearby[chart], 0)
    points, own_points = (
        np.zeros((axes.shape[1] + (axes.shape[1] < X.shape[1]), direct + Q)),
        np.zeros((axes.shape[1] + 1, n)),
    )
    u, inside, H, means, total = np.zeros((K, n)), np.empty(n, np.int64), 0, np.zeros(k), 1e-300
    for i in range(F):
        _locate(X, outer[chart, F - 1 - i], patches, chart, points, i)
    for i in range(n):
        inside[H] = i
        H += _locate(X, own[i], patches, chart, own_points, i) < supports[chart] ** 2
        for j in range(K):
            u[j, i] = (
                saturate(own_points[j, i] / widths[chart, j], LINEAR_LIMIT)[0] if widths[chart, j] else 0.0
            )
        total += weights[own[i]]
        for output in range(k):
            means[output] += weights[own[i]] * Y[own[i], output]
    for output in range(k):
        means[output] /= total
    # The polynomial sees only the chart's coordinates, so its own samples and its nodes lie on its quadric.
    moved = _onto_quadric(patches, chart, own_points, 0) / max(n, 1)
    for j in range(axes.shape[1]):
        for i in range(direct - F):
            points[j, F + i] = own_points[j, i]
        for i in range(Q if j < K else 0):
            points[j, direct + i] = basis.nodes[j, i] * widths[chart, j]
    _onto_quadric(patches, chart, points, direct)
    roots, values = np.empty(F + n), np.empty((k + 1, F + n))
    for i in range(F + n):
        row = outer[chart, F - 1 - i] if i < F else own[i - F]
        roots[i] = values[k, i] = np.sqrt(weights[row])
        for output in range(k):
            values[output, i] = (Y[row, output] - means[output]) * roots[i]

    B, N = evaluate(basis.terms, u), M if projected and n > M else n
    held, terms, places = np.empty(H, np.int64), np.empty((H, M)), np.zeros((H, F + N))
    functionals, rest, held_rest = np.empty((0, Q)), np.zeros(k), np.zeros((k + 1, H))
    for h in range(H):
        held[h] = starts[chart] + inside[h]
        for a in range(M):
            terms[h, a] = B[a, inside[h]]
        if N == n:
            places[h, F + inside[h]] = 1.0
    if projected:
        for a in range(M):
            for i in range(n):
                B[a, i] *= roots[F + i]
        if N == n:
            functionals = lapack.multiply(B.T.copy(), basis.projection, False)
        else:
            R, values = _summarise(B, values, inside[:H], places, rest, held_rest)
            functionals = lapack.multiply(R, basis.projection, False)
    from_nodes = np.empty((0, Q)) if projected else lapack.multiply(terms, basis.projection, False)
    return Observations(
        points,
        roots[:direct],
        functionals,
        values,
        means,
        moved,
        F,
        remote,
        n,
        rest,
        held,
        roots[F:][inside[:H]],
        terms,
        from_nodes,
        places,
        held_rest,
    )


@kernel
def _locate(X: FloatArray, row: int, patches: Patches, chart: int, points: FloatArray, i: int) -> float:
    """Write a sample's coordinates and its distance from them to a column. Return its squared norm."""
    centers, axes, square = patches.centers, patches.axes, 0.0
    for axis in range(X.shape[1]):
        square += (X[row, axis] - centers[chart, axis]) ** 2
    beyond = square
    for j in range(axes.shape[1]):
        along = 0.0
        for axis in range(X.shape[1]):
            along += axes[chart, j, axis] * (X[row, axis] - centers[chart, axis])
        points[j, i], beyond = along, beyond - along * along
    if axes.shape[1] < X.shape[1]:
        points[-1, i] = np.sqrt(max(beyond, 0.0))
    return square


@kernel
def _onto_quadric(patches: Patches, chart: int, points: FloatArray, start: int) -> float:
    """Move columns from `start` onto the quadric, along unused axes. Return the sum of squared moves."""
    surface, widths, size, dim, moved = (
        patches.surface,
        patches.widths,
        patches.sample_radii[chart],
        patches.dims[chart],
        0.0,
    )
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
    F, R, y = values.shape[1] - n, np.zeros((M, M)), values[:, values.shape[1] - n :].copy()
    lapack.gram(B, R, np.bool_(True))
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
