"""Tangent planes, and the further directions that a chart needs where it is not flat."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from .._util import BoolArray, FloatArray, IntArray, kernel

_MOST_NORMALS = 6
_MOST_QUADRATIC = 6  # dimensions; beyond them a quadratic has more terms than a neighbourhood has samples


class Frames(NamedTuple):
    """Local coordinates of `C` charts, along `E` axes: tangent ones, then normals of falling importance."""

    axes: FloatArray  # (C, E, D), orthonormal
    widths: FloatArray  # (C, E): how far the chart extends along each axis; zero if it does not use it
    surface: FloatArray  # (C, terms, E): the quadric that gives the heights along the normals
    spans: IntArray  # (C,): the leading axes along which the samples really spread, and do not merely bend


def principal_axes(centred: FloatArray, count: int) -> FloatArray:
    """Return the `count` leading principal axes, (C, count, D), of centred patches, (C, k, D)."""
    k, D = centred.shape[1:]
    if count + 8 >= D:
        return np.linalg.eigh(centred.mT @ centred)[1][..., : -count - 1 : -1].mT
    # One step of subspace iteration is enough: any projection near the best one makes a good chart.
    sketch = centred.mT @ np.random.default_rng(0).normal(size=(k, count + 2))
    basis = np.linalg.qr(centred.mT @ (centred @ sketch))[0]
    return principal_axes(centred @ basis, count) @ basis.mT


def monomials(u: FloatArray) -> FloatArray:
    """Return the constant and linear terms of `u`, (..., d), and in few dimensions the quadratic ones."""
    d = u.shape[-1]
    pairs = list(combinations_with_replacement(range(d * (d <= _MOST_QUADRATIC)), 2))
    terms = np.ones((1 + d + len(pairs), *u.shape[:-1]))
    terms[1 : 1 + d] = np.moveaxis(u, -1, 0)
    for term, (a, b) in enumerate(pairs, 1 + d):
        terms[term] = terms[1 + a] * terms[1 + b]
    return np.moveaxis(terms, 0, -1)


def chart_frames(
    offsets: FloatArray, counts: BoolArray, dim: int, flat: FloatArray, layers: bool, falloff: int
) -> Frames:
    """Return the frames of charts of unit size.

    A normal is used where the samples are not a graph over the tangent plane: at folds and crossings, and
    between layers, where a quadric misses their heights.

    Parameters
    ----------
    offsets : ndarray of shape (C, m, D)
        Samples in and around each chart, relative to its centre. Those far away show the second direction of
        a surface where the near ones lie along a track.
    counts : ndarray of shape (C, m)
        False for padding.
    dim : int
        Tangent directions.
    flat : ndarray of shape (C,)
        The root mean square height about the quadric up to which a normal is not used.
    layers : bool
        Whether samples that stray far from the quadric may lie in layers, with more of the domain between.
    falloff : int
        A sample's weight falls with this power of its squared distance.
    """
    C, _, D = offsets.shape
    squares = np.einsum("CmD,CmD->Cm", offsets, offsets)
    nearness = counts / (1 + squares)
    weights = nearness**falloff
    middle = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ offsets
    # Few charts can afford many normals, as the one around a whole curved cloud needs.
    axes = principal_axes(
        (offsets - middle) * np.sqrt(weights)[..., None],
        min(D, dim + _MOST_NORMALS * (1 + 2 * (C == 1 and flat[0] == 0))),
    ).copy()
    z = offsets @ axes.mT
    # The room beyond the samples lets a trend go on across a thin cloud.
    widths = np.minimum(2 * _largest(z, counts), 1)
    design = monomials(z[..., :dim]) if dim < D else np.zeros((C, z.shape[1], 0))
    surface = np.zeros((C, design.shape[2], axes.shape[1]))
    spans = np.full(C, dim)
    if dim < D:
        # A quadric's error grows with the fourth power of the distance, and the weights must fall faster.
        weights = (nearness * nearness) ** 2 * nearness
        weights /= weights.sum(axis=1, keepdims=True)
        design[counts.sum(axis=1) < 3 * design.shape[2], :, dim + 1 :] = 0
        weighted = (design * weights[..., None]).mT
        quadric = np.linalg.solve(weighted @ design + 1e-6 * np.eye(design.shape[2]), weighted @ z[..., dim:])
        misses = z[..., dim:] - design @ quadric
        variances, turn = np.linalg.eigh((misses * weights[..., None]).mT @ misses)
        turn, used = turn[..., ::-1], variances[:, ::-1] >= flat[:, None] ** 2 - 1e-12
        axes[:, dim:], heights = turn.mT @ axes[:, dim:], z[..., dim:] @ turn
        surface[..., dim:] = quadric @ turn
        spans += np.count_nonzero(used & (variances[:, ::-1] > 0.08**2), axis=1) * layers
        widths[:, dim:] = used * np.minimum(1.8 * _largest(heights, nearness > 0.2), 1)
        widths[flat == 0, dim:] = np.minimum(3 * _largest(heights[flat == 0], counts[flat == 0]), 1)
    widths[widths < 1e-6] = 0
    return Frames(axes, widths, surface, spans)


@kernel
def _largest(z: FloatArray, counted: BoolArray) -> FloatArray:
    """Return the largest size, (C, E), of each coordinate of those points, (C, m, E), that are `counted`."""
    found = np.zeros((len(z), z.shape[2]))
    for chart, axis in np.ndindex(found.shape):
        most = 0.0
        for i in range(z.shape[1]):
            most = max(most, abs(z[chart, i, axis]) * counted[chart, i])
        found[chart, axis] = most
    return found
