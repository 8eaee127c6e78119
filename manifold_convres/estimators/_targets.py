"""From a regressor's targets to what its charts fit: missing cells, outliers and the link."""

from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._util import BoolArray, FloatArray, IntArray, serial_blas
from ..atlas import distinct_sites
from ..fitting import choose_angle, choose_warp, find_outliers, is_usual_code
from ..manifolds import Geometry, PointError, refuse_rows
from ..model import Angle, Link, Warp
from ._fit import Rows
from ._validation import check_weights


class Targets(NamedTuple):
    """The `n` rows that have any weight. A cell without weight is NaN."""

    X: FloatArray
    Y: FloatArray  # (n, k), or a vector's embedded components
    weights: FloatArray  # (n, k), or (n, 1) for all outputs
    gradients: FloatArray | None  # (n, k, U)
    link: Link | None
    places: IntArray  # (n,): among the user's rows
    outliers: IntArray  # likewise

    def latent(self, noise: float | None) -> Rows:
        """Return what the charts fit, with the `noise` in its unit."""
        link, weights = self.link, self.weights
        if link is None:
            return Rows(self.X, self.Y, weights, self.gradients, noise)
        if isinstance(link, Angle):
            weights, noise = (
                np.tile(weights, min(weights.shape[1], 2)),
                noise and noise * 2 * np.pi / link.period,
            )
        gradients = None if self.gradients is None else link.latent_gradients(self.Y, self.gradients)
        censored = None if isinstance(link, Angle) else _censored(self.Y, link)
        if gradients is not None and censored is not None:
            gradients[censored != 0] = np.nan  # at a bound, a gradient says nothing of the latent values
        return Rows(self.X, link.latent(self.Y), weights, gradients, noise, censored=censored)

    def without(self, outliers: BoolArray) -> Targets:
        """Discount the targets that have a latent value among the `outliers`."""
        cells: Any = outliers.reshape(len(self.Y), -1, self.Y.shape[1]).any(axis=1)
        rows = np.union1d(self.outliers, self.places[cells.any(axis=1)])
        return self._replace(weights=self.weights * ~cells, outliers=rows)

    def rmse(self, held_out: FloatArray) -> FloatArray:
        """Return the error, (k,), of `held_out` latent values."""
        values = self.link.jets(np.nan_to_num(held_out)[None])[0] if self.link else held_out
        misses = self.link.difference(self.Y, values) if self.link else self.Y - values
        weights = self.weights * ~np.isnan(held_out).reshape(len(self.Y), -1, self.Y.shape[1]).any(axis=1)
        return np.sqrt(np.nansum(weights * misses**2, axis=0) / weights.sum(axis=0))


@serial_blas()
def prepare(
    regressor: Any,
    geometry: Geometry,
    X: FloatArray,
    Y: FloatArray,
    sample_weight: Any,
    gradients: FloatArray | None,
) -> Targets:
    """Return the targets `Y`, (n, k), as the parameters of `regressor` describe them."""
    _check_parameters(regressor)
    period, noise, vectors = regressor.period, regressor.noise, regressor.vector_field
    if vectors and gradients is not None:
        raise ValueError(
            "gradients serve scalar outputs. Fit the components with vector_field=False to use them."
        )
    weights = check_weights(sample_weight, len(X), None if vectors else Y.shape[1]).reshape(len(X), -1)
    weights = _without(weights, np.isnan(Y), vectors)
    measured: Any = weights.any(axis=1)
    points = cache(lambda: _embedded(geometry, X, measured))
    outliers = find_outliers(points, Y, (weights > 0) & (noise != 0))
    if period:  # no angle is far from the others, but a code is turns away
        beyond = (np.abs(Y) > 2 * period) & (weights > 0)
        outliers = beyond & (outliers | is_usual_code(Y[beyond]).all())
    weights = _without(weights, outliers, vectors)
    Y = Y if weights.all() else np.where(weights > 0, Y, np.nan)
    link: Link | None = choose_angle(Y, period) if period else None
    if not (period or vectors):
        given = None if _is_auto(regressor.bounds) else _check_bounds(regressor.bounds, Y)
        link = choose_warp(points, Y, weights, given, bool(noise), regressor.n_jobs)
    if noise == 0:
        _check_single_valued(points(), link.latent(Y) if link else Y)
    discounted, used = outliers.any(axis=1), weights.any(axis=1)
    if gradients is not None:
        cells = np.where(weights[..., None] > 0, gradients, np.nan).reshape(len(X), -1)
        codes = find_outliers(points, cells, ~np.isnan(cells))
        gradients = np.where(codes, np.nan, cells).reshape(gradients.shape)[used]
        discounted |= codes.any(axis=1)
    if not used.all():
        X, Y, weights = X[used], Y[used], weights[used]
    Y = _as_ambient(geometry, X, Y) if vectors else Y
    return Targets(X, Y, weights, gradients, link, np.flatnonzero(used), np.flatnonzero(discounted))


def _censored(Y: FloatArray, warp: Warp) -> FloatArray:
    """Return the side, (n, k), of each target at a bound, in the outputs with many there and many off it."""
    sides = (Y == warp.high) * 1.0 - (Y == warp.low)
    at_bound, inside = np.abs(sides).mean(axis=0), ((Y > warp.low) & (Y < warp.high)).mean(axis=0)
    return sides * (np.minimum(at_bound, inside) > 0.05)


def _is_auto(bounds: Any) -> bool:
    return isinstance(bounds, str) and bounds == "auto"


def _check_parameters(regressor: Any) -> None:
    period, noise, bounds = regressor.period, regressor.noise, regressor.bounds
    if not (period is None or (isinstance(period, Real) and 0 < float(period) < np.inf)):
        raise ValueError(f"period must be a positive, finite number or None, not {period!r}.")
    if not (noise is None or (isinstance(noise, Real) and 0 <= float(noise) < np.inf)):
        raise ValueError(f"noise must be a finite number from zero up, or None, not {noise!r}.")
    if noise == 0 and regressor.solver == "train":
        raise ValueError("Trained charts cannot reproduce the samples. Drop noise=0 or solver='train'.")
    if bool(period) + bool(regressor.vector_field) + (bounds is not None and not _is_auto(bounds)) > 1:
        raise ValueError("bounds, period and vector_field describe different targets. Give only one.")


def _check_bounds(bounds: Any, Y: FloatArray) -> FloatArray:
    """Return lower and upper bounds, (2, k), that hold every target of `Y`, (n, k), that is not NaN."""
    try:
        low, high = (None, None) if bounds is None else bounds
        ends = np.array([np.broadcast_to(np.array(end, float), Y.shape[1]) for end in (low, high)])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"bounds must be 'auto', None or (low, high), with a number, None or one for each of the "
            f"{Y.shape[1]} outputs at either end; not {bounds!r}."
        ) from error
    ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
    if not (ends[0] < ends[1]).all():
        raise ValueError(f"bounds={bounds!r} leaves no room: low must be less than high.")
    outside = ((ends[0] > Y) | (ends[1] < Y)).any(axis=1)
    refuse_rows(
        outside, Y, f"have a target outside bounds={bounds!r}", "Widen the bounds, or drop those rows."
    )
    return ends


def _check_single_valued(points: FloatArray, Y: FloatArray) -> None:
    """Refuse two values at one site, which no function can reproduce. NaN is no value."""
    for column in Y.T:
        rows = np.flatnonzero(~np.isnan(column))
        first, site, _ = distinct_sites(points[rows])
        differs = np.abs(column[rows] - column[rows[first[site]]]) > 1e-7 * np.abs(column[rows]).max()
        if differs.any():
            one, other = sorted(rows[[at := differs.argmax(), first[site[at]]]])
            raise PointError(
                f"noise=0 cannot reproduce two values at one site, but the rows at index {one} and at index "
                f"{other} differ. Average the values at each site, or leave noise as None.",
            )


def _without(weights: FloatArray, cells: BoolArray, vectors: bool) -> FloatArray:
    """Take the weight from some `cells`, (n, k). A vector is whole or missing."""
    if cells.any():
        weights = weights * ~(cells.any(axis=1, keepdims=True) if vectors else cells)
    if not weights.any(axis=0).all():
        raise ValueError(f"Column {weights.any(axis=0).argmin()} of y has no value with a positive weight.")
    return weights


def _embedded(geometry: Geometry, X: FloatArray, used: BoolArray) -> FloatArray:
    """Embed the `used` rows. The others may lie off the manifold, and get zeros."""
    some = geometry.candidates(X[used])[0].embed(X[used])
    points = np.zeros((len(X), some.shape[1]))
    points[used] = some
    return points


def _as_ambient(geometry: Geometry, X: FloatArray, vectors: FloatArray) -> FloatArray:
    """Embedded components, unlike east and north, vary smoothly over a pole."""
    tangent = geometry.tangent(X)
    U = X.shape[1] if tangent is None else tangent.basis.shape[2]
    if vectors.shape[1] != U:
        raise ValueError(f"A vector field on {geometry!r} has {U} columns; y has shape {vectors.shape}.")
    if tangent is None:
        return vectors
    return np.einsum("nEd,ndU,nU->nE", tangent.frame, tangent.basis, vectors)
