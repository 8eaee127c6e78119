r"""Quadrature and finite elements on patches.

A partition of unity splits an integral into :math:`\sum_i \int \rho_i f`. Each patch integrates its part over
the Delaunay simplices of its own samples, so that it ends where they do. A smooth patch bends those by its
polynomial. A rough one keeps them flat, and its functions linear.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from ..._util import BoolArray, FloatArray, IntArray, lengths
from .._charts import Charts
from ._patches import SMOOTH, Patches, taper
from ._polynomials import orthonormaliser
from ._simplices import gauss_rule, simplex_volumes, spanned

SUPPORT = 0.85  # of a patch's radius; beyond it, its samples leave a ragged rim
# In spacings. The ball on an edge of two would hold 24 samples, and be empty by chance once in e^24. The rest
# allows for the noise in the spacing itself.
_LONGEST = 2.3
_UPRIGHT = 0.1  # a simplex this steep to the tangent plane is a sliver on a curved rim, or joins two sheets
_SWING = 9.0  # the most by which a term's square may be larger between the samples than at them
_PENALTY = 5e4  # on the part of a function that is no polynomial, over the energy of a slope of the same size


def triangulate(patches: Patches, X: FloatArray, spacing: FloatArray) -> IntArray:
    """Return the simplices, (C, S, d + 1), among each patch's rows. Padding has zero at every corner."""
    u = patches.locate(X)[1]
    found, (C, _, d) = [_delaunay(own) for own in u], u.shape
    simplices, each = np.zeros((C, max(map(len, found)), d + 1), np.int16), np.arange(C)[:, None, None]
    for own, padded in zip(found, simplices, strict=True):
        padded[: len(own)] = own
    rows, corners = patches.rows[each, simplices], u[each, simplices]
    outward = (middles := corners.mean(axis=2, keepdims=True)) / (lengths(middles)[..., None] + 1e-300)
    kept = ((corners * outward).sum(axis=3).min(axis=2) < SUPPORT) & simplices.any(axis=2)
    kept &= simplex_volumes(corners) * patches.radii[:, None] ** d > _UPRIGHT * simplex_volumes(X[rows])
    for a, b in zip(*np.triu_indices(d + 1, 1), strict=True):
        ends = rows[..., a], rows[..., b]
        kept &= lengths(X[ends[0]] - X[ends[1]]) <= _LONGEST * np.minimum(spacing[ends[0]], spacing[ends[1]])
    order = np.argsort(~kept, axis=1, kind="stable")[:, : max(kept.sum(axis=1).max(), 1), None]
    return np.take_along_axis(simplices * kept[..., None], order, axis=1)


def partition(charts: Charts, X: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the pairs of a row and a patch that holds it, and their weights."""
    rows, which = charts.index.holding(X)
    bumps = charts.bumps(X, rows, which) ** 2 + 1e-300
    return rows, which, bumps / np.bincount(rows, bumps)[rows]


class Elements(NamedTuple):
    """`C` patches, each with `S` simplices and `Q` quadrature nodes. Those of no weight are padding."""

    patches: Patches
    simplices: IntArray  # (C, S, d + 1)
    smooth: BoolArray  # (C,)
    at_samples: FloatArray  # (C, M, m): the monomials
    at_nodes: FloatArray  # (C, M, Q)
    cells: FloatArray  # (C, m): each sample's weight in a fit
    turn: FloatArray  # (C, M, M): to orthonormal polynomials, or to zero past the patch's degree
    fit: FloatArray  # (C, M, m): from values at the samples to coefficients
    shape: FloatArray  # (C, M, D): the coefficients of the offset from the centre
    nodes: FloatArray  # (C, Q, D)
    weights: FloatArray  # (C, Q)
    tangents: FloatArray  # (C, Q, d, D): the derivatives of the position, times the stretch

    @classmethod
    def of(
        cls,
        patches: Patches,
        simplices: IntArray,
        first: int,
        X: FloatArray,
        charts: Charts,
        stretch: FloatArray,
    ) -> Elements:
        """Return those of `patches`, which are the `charts` from `first` on."""
        (offsets, u), terms, (C, _, corners) = patches.locate(X), patches.terms, simplices.shape
        (barycentric, shares), each = gauss_rule(corners - 1), np.arange(C)[:, None, None]
        areas = simplex_volumes(u[each, simplices])[..., None]
        cells = _gathered(simplices, areas / corners, u.shape[1]) * taper(u)
        places = (barycentric @ u[each, simplices]).reshape(C, -1, corners - 1)
        at_samples, at_nodes, weights = terms.at(u), terms.at(places), (areas * shares).reshape(C, -1)

        # Samples in a few rows, as at a grid's edge, determine fewer degrees.
        turn = orthonormaliser(at_samples, cells)
        between = ((turn @ at_nodes) ** 2 @ (weights * taper(places))[..., None])[..., 0]
        degrees = np.where(between > _SWING, terms.degrees - 1, terms.degrees[-1]).min(axis=1)
        degrees = np.where(smooth := patches.roughness < SMOOTH, degrees, np.minimum(degrees, 2))
        turn *= (terms.degrees <= degrees[:, None])[..., None]
        fit = turn.mT @ (turn @ at_samples * cells[:, None])
        shape = fit @ offsets
        misses = np.einsum("Cm,CmD->C", cells, (offsets - at_samples.mT @ shape) ** 2)
        smooth &= (degrees > 1) & (misses < (SMOOTH * patches.radii) ** 2 * cells.sum(axis=1))

        jets = at_nodes.mT @ terms.with_derivatives(shape).swapaxes(1, 2).reshape(*shape.shape[:2], -1)
        jets = jets.reshape(C, -1, corners, X.shape[1])
        nodes, tangents, flat = (
            jets[:, :, 0],
            jets[:, :, 1:] * stretch,
            offsets[each[~smooth], simplices[~smooth]],
        )
        weights *= spanned(tangents)
        nodes[~smooth] = (barycentric @ flat).reshape(-1, *nodes.shape[1:])
        weights[~smooth] = (simplex_volumes(flat * stretch)[..., None] * shares).reshape(-1, weights.shape[1])
        weights[lengths(nodes) >= SUPPORT * patches.radii[:, None]] = 0
        nodes, (owners, which) = nodes + patches.centers[:, None], np.nonzero(weights)
        rows, holders, rho = partition(charts, nodes[owners, which])
        weights[owners, which] *= np.bincount(rows, rho * (holders == first + owners[rows]), len(owners))
        return cls(
            patches,
            simplices,
            smooth,
            at_samples,
            at_nodes,
            cells,
            turn,
            fit,
            shape,
            nodes,
            weights,
            tangents,
        )

    def volumes(self) -> FloatArray:
        """Return the samples' weights, (C, m): those of linear elements, corrected to integrate cubics."""
        (C, S, corners), m = self.simplices.shape, self.cells.shape[1]
        linear = _gathered(self.simplices, self.weights.reshape(C, S, -1) @ gauss_rule(corners - 1)[0], m)
        missed = self.at_nodes @ self.weights[..., None] - self.at_samples @ linear[..., None]
        cubics = self.turn[:, self.patches.terms.degrees <= 3]
        return (
            linear
            + self.smooth[:, None] * self.cells * ((cubics @ missed).mT @ cubics @ self.at_samples)[:, 0]
        )

    def forms(self) -> list[FloatArray]:
        """Return the mass, the energy and the penalty, each (smooth patches, m, m)."""
        at_samples, values, cells, fit, weights, tangents = (
            array[self.smooth]
            for array in (self.at_samples, self.at_nodes, self.cells, self.fit, self.weights, self.tangents)
        )
        d, terms = tangents.shape[2], self.patches.terms
        metric = (
            np.einsum("CQaD,CQbD->CQab", tangents, tangents) + np.eye(d) * (weights == 0)[..., None, None]
        )
        inverse, lower = np.linalg.inv(metric) * weights[..., None, None], terms.degrees < terms.degrees[-1]
        slopes, below = terms.derivatives[:, lower], values[:, lower]
        energy = sum(
            (1 + (a < b)) * slopes[a].T @ ((below * inverse[:, None, :, a, b]) @ below.mT) @ slopes[b]
            for a, b in zip(*np.triu_indices(d), strict=True)
        )
        mass, energy = (fit.mT @ form @ fit for form in ((values * weights[:, None]) @ values.mT, energy))
        # The polynomial's energy alone would let any wiggle between the samples go free.
        rest = cells[..., None] * (np.eye(cells.shape[1]) - at_samples.mT @ fit)
        size = _PENALTY * np.einsum("CQdd->C", inverse) / d / cells.sum(axis=1)
        return [mass, (energy + energy.mT) / 2, size[:, None, None] * rest]


def _delaunay(u: FloatArray) -> IntArray:
    if u.shape[1] == 1:
        return np.lib.stride_tricks.sliding_window_view(np.argsort(u[:, 0]), 2)
    return Delaunay(u, qhull_options="QJ Qbb Pp").simplices  # joggled, since a grid has no one triangulation


def _gathered(simplices: IntArray, values: FloatArray, m: int) -> FloatArray:
    """Return the sums, (C, m), at each patch's samples of `values` at its simplices' corners."""
    places = simplices + m * np.arange(len(simplices))[:, None, None]
    sums = np.bincount(places.ravel(), np.broadcast_to(values, places.shape).ravel(), m * len(simplices))
    return sums.reshape(-1, m).astype(float)
