"""Find jumps and creases, the only places where training beats polynomials, for next to nothing."""

import numpy as np

from ..._util import BoolArray, FloatArray, IntArray
from ...atlas import Cover, monomials
from .._samples import Samples

_PROBES = 24
_FINEST = 1e-3  # an error, relative to the targets' spread, that no trained network improves on


def charts_at_discontinuities(samples: Samples, cover: Cover, residuals: FloatArray) -> IntArray:
    """Return the charts with outstanding held-out `residuals`, (n, k), if a discontinuity explains them.

    Noise, roughness, outliers and sharp peaks leave large residuals too. A discontinuity differs in that
    two smooth pieces, one on each side of a smooth border, fit far better than the polynomial did.
    """
    relative = residuals / (samples.Y.std(axis=0) + 1e-50)
    squares = (np.einsum("nk,nk->n", relative, relative) * samples.weights).take(cover.balls.neighbours)
    errors = squares @ np.full(squares.shape[1], 1 / squares.shape[1])
    floor = max(3 * np.quantile(errors, 0.1), _FINEST**2 * samples.weights.mean())
    suspects = np.flatnonzero(errors > floor)
    if len(suspects) < 3:
        return suspects[:0]
    # Ranking by a quantile passes over charts whose error comes from one outlier.
    worst = suspects[np.argsort(-errors[suspects])[: 40 * _PROBES]]
    probes = worst[np.argsort(-np.quantile(squares[worst], 0.8, axis=1))[:_PROBES]]
    members = cover.balls.neighbours[probes]
    output = (relative[members] ** 2).sum(axis=1).argmax(axis=1)[:, None]
    charts = cover.patches(cover.balls.take(probes))
    z = (samples.X[members] - charts.centers[:, None]) @ charts.axes[:, : cover.dim].mT
    broken = _two_pieces(
        z / charts.sample_radii[:, None, None], samples.Y[members, output], residuals[members, output]
    )
    if broken.mean() < 1 / 3:
        return suspects[:0]
    return suspects[errors[suspects] > 0.003 * np.median(errors[probes[broken]])]


def _two_pieces(z: FloatArray, y: FloatArray, residuals: FloatArray) -> BoolArray:
    """Whether each patch, `z` (C, m, d) and `y` (C, m), is a quadratic on each side of a border."""
    (C, m, d), smooth = z.shape, monomials(z)
    n_terms = 2 * smooth.shape[2]
    if m < 2 * n_terms:
        return np.zeros(C, dtype=bool)
    # Two first guesses at the sides: high against low values, and the line that the large residuals lie on.
    squares = residuals**2 + 1e-300
    weights = (squares / squares.sum(axis=1, keepdims=True))[..., None]
    centred = z - (weights * z).sum(axis=1, keepdims=True)
    across = centred @ np.linalg.eigh(centred.mT @ (weights * centred))[1][..., :1]
    side = np.concatenate([(y > y.mean(axis=1, keepdims=True))[..., None], across > 0])
    smooth, y, squares = (np.concatenate([a, a]) for a in (smooth, y[..., None], squares))
    for _ in range(5):
        without, beyond = (y - smooth @ _fit(smooth * part, y) for part in (~side, side))
        side = np.abs(beyond) < np.abs(without)
    left = (np.where(side, beyond, without) ** 2).sum(axis=(1, 2)) / (m - n_terms)
    # Any noise can be split in two by its sign, but not along a border.
    sign = 2.0 * side - 1
    bordered = (sign * (smooth @ _fit(smooth, sign)) > 0).mean(axis=(1, 2)) > 0.9
    balanced = np.abs(sign.mean(axis=(1, 2))) < 0.7
    # An outlier holds nearly all the error of its patch. Next door it makes the polynomials ring, although
    # one smooth piece fits there.
    error, whole = squares.mean(axis=1), ((y - smooth @ _fit(smooth, y)) ** 2).mean(axis=(1, 2))
    others = np.sort(squares, axis=1)[:, : -min(d, 2)].sum(axis=1)
    outlier = (others < 0.1 * m * error) | (whole < 0.3 * error)
    return (bordered & balanced & ~outlier & (left < 0.4 * error)).reshape(2, C).any(axis=0)


def _fit(design: FloatArray, y: FloatArray) -> FloatArray:
    return np.linalg.solve(design.mT @ design + 1e-8 * np.eye(design.shape[2]), design.mT @ y)
