"""The polynomials of a fit as linear maps of the targets, with all that was tuned on them held fixed."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from ..._util import BoolArray, FloatArray, IntArray, on_threads, split
from .._samples import Samples
from ._levels import Fit
from ._observations import Block
from ._solve import solve
from ._variogram import apply_variogram

_EXACT = 1e-7  # a ridge below which the rounding of a solve depends on how rough its targets are


class _ChartMap(NamedTuple):
    """The coefficients of one polynomial are ``matrix @ y[rows]``."""

    rows: IntArray
    matrix: FloatArray


class Source(NamedTuple):
    """Where the polynomials of a level come from."""

    fit: Fit | None  # without one, the level is the mean of the targets
    charts: IntArray  # of the fit, for each polynomial
    exact: bool = False  # whether polynomial i was then shifted to pass through sample i

    def matrix(self, samples: Samples, needed: IntArray) -> sparse.csr_array:
        """Return the map from the targets to all coefficients. Only those `needed` are sure to be filled."""
        X, _, weights = samples
        if self.fit is None:
            return sparse.csr_array(weights[None] / weights.sum())
        M, A = self.fit.means.coefficients.shape[2], len(self.charts)
        wanted = np.zeros(len(self.fit.patches.gaps), bool)
        wanted[self.charts[needed // M]] = True
        found, empty = _chart_maps(self.fit, wanted), _ChartMap(np.zeros(0, int), np.zeros((0, 0)))
        maps = [found.get(chart, empty) for chart in self.charts]
        counts = np.concatenate([len(rows) * (np.arange(M) < len(matrix)) for rows, matrix in maps])
        columns = np.concatenate([np.tile(rows.astype(np.int32), len(matrix)) for rows, matrix in maps])
        values = np.concatenate([matrix.ravel() for _, matrix in maps])
        starts = np.r_[0, counts.cumsum()].astype(sparse.get_index_dtype(maxval=len(values)))
        result = sparse.csr_array((values, columns, starts), (A * M, len(X)))
        if not self.exact:
            return result
        own = np.arange(A, dtype=np.int32)
        terms = self.fit.means.terms_at(self.fit.patches.charts(), X, own, own, own, None)[0]
        at_samples = sparse.csr_array((terms.ravel(), np.arange(A * M), M * np.arange(A + 1))) @ result
        constants = sparse.csr_array((np.ones(A), (M * own, own)), (A * M, A))
        return result + constants @ (sparse.eye_array(A) - at_samples)


def _chart_maps(fit: Fit, wanted: BoolArray) -> dict[int, _ChartMap]:
    """Return the maps of the `wanted` charts, by solving them again for a basis of possible targets."""
    solver, tasks = fit.solver, []
    for which, block in solver.blocks(fit.patches, fit.thinned):
        places, size = np.flatnonzero(wanted[which]), np.diff(block.starts).max() + block.outer.shape[1]
        columns = min(size, len(block.basis.terms) + block.outer.shape[1]) if block.projected else size
        parts = split(len(places), 2**19 / (size * columns)) if len(places) else []
        tasks += [(fit, block, places[part], which[places[part]]) for part in parts]
    return {
        chart: own for maps in on_threads(_maps, tasks, solver.cover.n_jobs) for chart, own in maps.items()
    }


def _maps(fit: Fit, block: Block, places: IntArray, charts: IntArray) -> dict[int, _ChartMap]:
    own = [block.members[block.starts[place] : block.starts[place + 1]] for place in places]
    outer, k = block.outer[places], block.Y.shape[1]
    rows = [np.r_[near, far[far >= 0]] for near, far in zip(own, outer, strict=True)]
    probes = [_probes(fit, block, *chart) for chart in zip(charts, own, rows, strict=True)]
    width, sizes = max(probe.shape[1] for probe in probes), np.array([len(near) for near in own])

    # Each chart gets its own copy of its samples, with the probes as further outputs.
    firsts, every = np.cumsum([0, *map(len, rows)])[:-1], np.concatenate(rows)
    X, Y, weights, scales, directions, slopes = (array[every] for array in block[:6])
    Y = np.c_[Y, np.concatenate([np.pad(probe, [(0, 0), (0, width - probe.shape[1])]) for probe in probes])]
    copies = block._replace(
        X=X, Y=Y, weights=weights, scales=scales, directions=directions, slopes=slopes, tuning=k,
        members=np.concatenate([first + np.arange(size) for first, size in zip(firsts, sizes, strict=True)]),
        starts=np.r_[0, sizes.cumsum()], nearby=block.nearby[places], widths=block.widths[places],
        outer=np.where(outer < 0, -1, (firsts + sizes)[:, None] + np.arange(outer.shape[1])),
        patches=block.patches.take(places),
    )  # fmt: skip
    components, noise = fit.solver.mixture.components, fit.solver.noise
    sills, least, rounding, total = (
        np.resize(array, k + width) for array in (components.sills, noise.least, noise.rounding, noise.total)
    )
    noise = noise._replace(least=least, rounding=rounding, total=total)
    answers, maps = solve(copies, components._replace(sills=sills), noise)[0][:, k:], {}
    for chart, seen, probe, answer in zip(charts, rows, probes, answers, strict=True):
        matrix = (probe @ answer[: probe.shape[1]]).T
        # Rounding must not cost the constant.
        maps[chart] = _ChartMap(
            seen, matrix - (matrix.sum(axis=1) - np.eye(1, len(matrix))[0])[:, None] / len(seen)
        )
    return maps


def _probes(fit: Fit, block: Block, chart: int, own: IntArray, rows: IntArray) -> FloatArray:
    """Return orthonormal targets that span all that a chart can tell apart in its samples `rows`.

    Without noise, rough targets are solved for only roughly. The probes are then the principal components of
    the prior, so that a smooth field holds next to nothing of the rough ones.
    """
    M = len(block.basis.terms)
    if block.projected and len(own) > M:
        samples, charts = own.astype(np.int32), np.full(len(own), chart, np.int32)
        terms = fit.means.terms_at(fit.patches.charts(), block.X, samples, charts, charts, None)[0, :, :M]
        probes = block_diag(np.linalg.qr(terms * block.weights[own, None]).Q, np.eye(len(rows) - len(own)))
    else:
        probes = np.eye(len(rows))
    (tables, stretches, _, _), which, ridges, *_ = fit.solver.mixture.components
    if ridges.min() > _EXACT:
        return probes
    exactest, points = which[ridges.argmin()], block.X[rows]
    variogram = stretches[exactest] * cdist(points, points, "sqeuclidean")
    apply_variogram(tables[exactest], variogram.ravel())
    centred = probes - probes.mean(axis=0)
    constant = np.outer(*[probes.sum(axis=0)] * 2) * variogram.max()
    return probes @ np.linalg.eigh(constant - centred.T @ variogram @ centred)[1]
