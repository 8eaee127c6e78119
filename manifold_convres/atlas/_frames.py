"""Tangent planes, and the further directions that a chart needs where it is not flat."""

from itertools import combinations_with_replacement

import numpy as np

from .._util import FloatArray, IntArray

_MOST_NORMALS = 6
_FLAT = 0.03  # heights below this share of a patch's width are ignored
_TRACK_SAMPLES = 12  # fewer could line up by chance
_STRAIGHT = 0.92  # the squared variances over their squared sum: one on a line, a half on a disc
MOST_NARROWING = 2500.0


def principal_axes(centred: FloatArray, count: int) -> FloatArray:
    """Return the `count` leading principal axes, (C, count, D), of centred patches, (C, k, D)."""
    k, D = centred.shape[1:]
    if count + 8 >= D:
        return np.linalg.eigh(centred.mT @ centred)[1][..., : -count - 1 : -1].mT
    # One step of subspace iteration is enough: any projection near the best one makes a good chart.
    sketch = centred.mT @ np.random.default_rng(0).normal(size=(k, count + 2))
    basis = np.linalg.qr(centred.mT @ (centred @ sketch))[0]
    return principal_axes(centred @ basis, count) @ basis.mT


def chart_frames(offsets: FloatArray, supports: FloatArray, dim: int) -> tuple[FloatArray, FloatArray]:
    """Return the frames, (C, K, D), and narrowing, (C,), of `Charts`.

    A normal direction is kept where the patch is not a graph over its tangent plane: at folds, creases
    and crossings, where a low-degree polynomial of the tangent coordinates misses the height.

    Parameters
    ----------
    offsets : ndarray of shape (C, k, D)
        The samples of each chart, relative to its centre.
    supports : ndarray of shape (C,)
        Half the chart radius.
    dim : int
        Intrinsic dimension.
    """
    C, k, D = offsets.shape
    centred = offsets - np.full((1, k), 1 / k) @ offsets
    frames = np.array(principal_axes(centred, min(D, dim + _MOST_NORMALS)))
    narrowing = np.zeros(C)
    if dim > 1:
        tracks, turned, narrow = _tracks(offsets / supports[:, None, None], frames, dim)
        frames[tracks, :dim], narrowing[tracks] = turned, narrow
    z = frames @ centred.mT
    spread = np.sqrt(np.einsum("CKk,CKk->CK", z, z) / k)
    needed = spread > _FLAT * spread[:, :1]
    needed[:, :dim] = True
    curved = np.flatnonzero(needed[:, dim:].any(axis=1))
    if len(curved):
        z = z[curved] / spread[curved, :1, None]
        needed[curved, dim:] = _unexplained(z[:, :dim], z[:, dim:]) > _FLAT
    order = np.argsort(~needed, axis=1, kind="stable")[:, : needed.sum(axis=1).max()]
    frames = np.take_along_axis(frames * needed[..., None], order[..., None], axis=1)
    return frames, narrowing


def _tracks(offsets: FloatArray, frames: FloatArray, dim: int) -> tuple[IntArray, FloatArray, FloatArray]:
    """Find the charts whose inner samples lie along a line, from offsets in units of the support.

    Return them, their tangent frames turned to start along the line, and a narrowing that keeps it inside.
    """
    offsets = offsets[:, : max(_TRACK_SAMPLES, 2 * offsets.shape[1] // 3)]
    square = np.einsum("CkD,CkD->Ck", offsets, offsets)
    inner = square < 0.5
    inner[:, :_TRACK_SAMPLES] = True
    z = frames @ offsets.mT * inner[:, None]
    moments = z @ z.mT
    tracks = np.flatnonzero(
        np.einsum("Cij,Cij->C", moments, moments) > _STRAIGHT * np.einsum("Cii->C", moments) ** 2
    )
    turned = np.linalg.eigh(moments[tracks, :dim, :dim])[1][..., ::-1].mT @ frames[tracks, :dim]
    square = square[tracks] * inner[tracks]
    aside = square - np.einsum("CkD,CD->Ck", offsets[tracks], turned[:, 0]) ** 2
    # A bending track leaves the line with the square of the distance.
    at_rim = aside.max(axis=1) / np.minimum(square.max(axis=1), 1) ** 2
    return tracks, turned, 1 / np.maximum(3 * at_rim, 1 / MOST_NARROWING)


def _unexplained(tangent: FloatArray, heights: FloatArray) -> FloatArray:
    """Root mean square, (C, h), of heights (C, h, k) about a polynomial of tangent coordinates (C, d, k)."""
    C, dim, k = tangent.shape
    powers: dict[tuple[int, ...], FloatArray] = {(): np.ones((C, k))}
    for degree in (1, 2, 3):
        factors = list(combinations_with_replacement(range(dim), degree))
        if 2 * (len(powers) + len(factors)) > k:
            break
        powers |= {axes: powers[axes[:-1]] * tangent[:, axes[-1]] for axes in factors}
    design = np.stack(list(powers.values()), axis=1)
    gram = design @ design.mT + 1e-9 * k * np.eye(len(powers))
    rest = heights - np.linalg.solve(gram, design @ heights.mT).mT @ design
    return np.sqrt(np.einsum("Chk,Chk->Ch", rest, rest) / k)
