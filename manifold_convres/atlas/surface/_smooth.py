"""The surface of a cloud in up to three dimensions, to high order where it is smooth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._util import BoolArray, FloatArray, IntArray, lengths, on_threads, split
from .._charts import Charts
from .._neighbours import Neighbours
from .._tree import SampleTree
from ._elements import SUPPORT, Elements, partition, triangulate
from ._geodesics import Links, Located
from ._landmarks import NEAR
from ._patches import SMOOTH, cover
from ._polynomials import Monomials
from ._simplices import assemble, draw, linear_forms
from ._surface import Forms, Function

_LINKS = 1.9, 0.7  # the longest step of a path, in spacings: where patches are nearly smooth, and elsewhere


class _Pieces(NamedTuple):
    """What is kept of the elements: `S` simplices, each with its patch's share of its volume."""

    volumes: FloatArray  # (N,)
    simplices: IntArray  # (S, d + 1)
    owners: IntArray  # (S,)
    shares: FloatArray  # (S,)
    smooth: BoolArray  # (C,)
    shapes: FloatArray  # (C, M, D)


class SmoothSurface:
    """The `Surface` through `points`, on which lengths are those of ``points * stretch``."""

    def __init__(self, points: FloatArray, dim: int, stretch: FloatArray, n_jobs: int | None) -> None:
        tree = SampleTree.build(points)
        self.points, self.dim, self.stretch, self.n_jobs = tree.X, dim, stretch, n_jobs
        self._nodes, self._blocks = Neighbours(tree.X), cover(tree, dim, n_jobs)
        self._spacing = self._nodes.nearest(tree.X, NEAR, n_jobs)[0].max(axis=1)
        centers, radii, axes = map(np.concatenate, zip(*(block[:3] for block in self._blocks), strict=True))
        self._charts = Charts(centers, 2 * SUPPORT * radii, axes, np.zeros(len(radii)))
        self._terms, self._firsts = (
            self._blocks[0].terms,
            np.cumsum([0, *(len(b.radii) for b in self._blocks)])[:-1],
        )
        self._simplices = on_threads(triangulate, [(b, tree.X, self._spacing) for b in self._blocks], n_jobs)

    @property
    def volumes(self) -> FloatArray:
        return self._pieces.volumes

    def forms(self) -> Forms:
        def parts(e: Elements) -> tuple[Any, ...]:
            matrices = assemble(e.patches.rows[e.smooth], e.forms(), len(self.points))
            return self._keep(e), (e.patches.rows, self._padded(e.fit)), *matrices

        kept, fits, *matrices = zip(*self._each(parts), strict=True)
        (volumes, simplices, owners, shares, smooth, _), (mass, energy, penalty) = (
            self._join(kept),
            map(_sum, matrices),
        )
        linear = linear_forms(self.points * self.stretch, simplices[~smooth[owners]], shares[~smooth[owners]])

        def interpolant(values: FloatArray) -> Function:
            coefficients = np.concatenate([fit @ values[rows] for rows, fit in fits])
            return _Interpolant(self._charts, self._terms, coefficients, self._nodes)

        return Forms(volumes, mass + linear[0], energy + linear[1], penalty, interpolant)

    def integrate(self, function: Function) -> FloatArray:
        def part(e: Elements) -> FloatArray:
            used = e.weights > 1e-9 * e.weights.max(axis=1, keepdims=True)
            return e.weights[used] @ function(e.nodes[used]) if used.any() else np.zeros(1)

        return sum(self._each(part), np.zeros(1))

    def sample(self, n: int, rng: np.random.Generator) -> FloatArray:
        which, barycentric = draw(self._pieces.shares, self.dim, n, rng)
        flat, owners = (
            (barycentric @ self.points[self._pieces.simplices[which]])[:, 0],
            self._pieces.owners[which],
        )
        bent = self._charts.centers[owners] + self._shape_at(flat, owners)[:, 0]
        return np.where(self._pieces.smooth[owners, None], bent, flat)

    def distances(self, A: FloatArray, B: FloatArray) -> FloatArray:
        return self._links.distances(self._locate(A), self._locate(B), self.n_jobs)

    @cached_property
    def _pieces(self) -> _Pieces:
        return self._join(self._each(self._keep))

    def _keep(self, e: Elements) -> tuple[np.ndarray, ...]:
        rows, shares = e.patches.rows, e.weights.reshape(*e.simplices.shape[:2], -1).sum(axis=2)
        owners, which = np.nonzero(shares)
        simplices = rows[owners[:, None], e.simplices[owners, which]]
        return (
            rows.ravel(),
            e.volumes().ravel(),
            simplices,
            owners,
            shares[owners, which],
            e.smooth,
            self._padded(e.shape),
        )

    def _join(self, parts: Any) -> _Pieces:
        rows, volumes, simplices, owners, *rest = map(np.concatenate, zip(*parts, strict=True))
        owners += self._firsts.repeat([len(part[3]) for part in parts])
        return _Pieces(np.bincount(rows, volumes, len(self.points)).clip(0), simplices, owners, *rest)

    @cached_property
    def _links(self) -> Links:
        """Join nodes that are a few edges apart, and not far."""
        N, simplices = len(self.points), self._pieces.simplices
        first, second = (simplices[:, corners].ravel() for corners in np.triu_indices(self.dim + 1, 1))
        edges = sparse.csr_array((np.ones(len(first), bool), (first, second)), (N, N))
        edges = edges + edges.T + sparse.eye_array(N, dtype=bool)
        rows, columns = sparse.linalg.matrix_power(edges, 4 if self.dim == 2 else 2).nonzero()
        parts = split(len(rows), 2**20 / self.points.shape[1])
        chords = np.concatenate(
            [lengths(self.points[rows[part]] - self.points[columns[part]]) for part in parts]
        )
        roughness = np.concatenate([block.roughness for block in self._blocks])[self._owners(self.points)]
        longest = self._spacing * np.where(roughness < 3 * SMOOTH, *_LINKS)
        short = chords < np.minimum(longest[rows], longest[columns])
        near = edges + sparse.csr_array((short[short], (rows[short], columns[short])), (N, N))
        return Links.between(self._locate(self.points), near, near, near)

    def _owners(self, X: FloatArray) -> IntArray:
        return Neighbours(self._charts.centers).nearest(X, 1, self.n_jobs)[1][:, 0]

    def _locate(self, X: FloatArray) -> Located:
        frames = np.linalg.qr((self._shape_at(X, self._owners(X))[:, 1:] * self.stretch).mT).Q.mT
        return Located(
            X * self.stretch, np.ascontiguousarray(frames), self._nodes.nearest(X, 1, self.n_jobs)[1][:, 0]
        )

    def _shape_at(self, X: FloatArray, owners: IntArray) -> FloatArray:
        """Return the offset from the centre of each point's patch, and its derivatives, (n, 1 + d, D)."""
        return _evaluate(
            self._charts, self._terms, self._terms.with_derivatives(self._pieces.shapes), X, owners
        )

    def _padded(self, coefficients: FloatArray) -> FloatArray:
        return np.pad(coefficients, [(0, 0), (0, len(self._terms.degrees) - coefficients.shape[1]), (0, 0)])

    def _each(self, function: Callable[[Elements], Any]) -> list[Any]:
        """Apply `function` to the elements of each block, which are too large to keep."""
        build = partial(Elements.of, X=self.points, charts=self._charts, stretch=self.stretch)
        tasks = list(zip(self._blocks, self._simplices, self._firsts, strict=True))
        return on_threads(lambda *task: function(build(*task)), tasks, self.n_jobs)


@dataclass(frozen=True)
class _Interpolant:
    """Polynomials on the patches, blended. A point beyond them all counts as its nearest node."""

    charts: Charts
    terms: Monomials
    coefficients: FloatArray  # (C, M, k)
    nodes: Neighbours

    def __call__(self, X: FloatArray) -> FloatArray:
        return np.concatenate([self._blend(X[part].copy()) for part in split(len(X), 4096)])

    def _blend(self, X: FloatArray) -> FloatArray:
        if len(outside := np.setdiff1d(np.arange(len(X)), self.charts.index.holding(X)[0])):
            X[outside] = self.nodes.X[self.nodes.nearest(X[outside], 1)[1][:, 0]]
        rows, charts, rho = partition(self.charts, X)
        values = _evaluate(self.charts, self.terms, self.coefficients[:, None], X[rows], charts)[:, 0]
        return sparse.coo_array((rho, (rows, np.arange(len(rows)))), (len(X), len(rows))) @ values


def _evaluate(
    charts: Charts, terms: Monomials, coefficients: FloatArray, X: FloatArray, owners: IntArray
) -> FloatArray:
    """Return the values, (n, J, k), of the polynomials, (C, J, M, k), of each point's patch."""

    def part(rows: slice) -> FloatArray:
        own = owners[rows]
        u = np.einsum("ndD,nD->nd", charts.frames[own], X[rows] - charts.centers[own])
        return (terms.at(u[None])[0].T[:, None, None] @ coefficients[own])[:, :, 0]

    return np.concatenate([part(rows) for rows in split(len(X), 2**20 / coefficients[0].size)])


def _sum(matrices: Any) -> sparse.csr_array:
    half = len(matrices) // 2
    return _sum(matrices[:half]) + _sum(matrices[half:]) if half else matrices[0]
