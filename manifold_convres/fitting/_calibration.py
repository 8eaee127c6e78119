"""Scale the posterior's variance, from place to place, to the errors on held-out samples."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from .._util import FloatArray
from ..atlas import SOFT_EDGE, Charts, distances_to
from ..model import ErrorBars, Level, Polynomials
from .constructed import Construction

_MOST_RATIO = 30.0  # of a squared error to its variance; the rest says nothing of the posterior's scale


def calibrate(fit: Construction, squared_errors: FloatArray) -> ErrorBars:
    """Return error bars, given the mean squared held-out error, (n, k), of the samples at each site.

    Where that is NaN, it is taken to bear the usual ratio to the posterior's variance.
    """
    tree, (centers, supports, _, _, rows) = fit.cover.tree, fit.cover.balls
    (C, m), k = rows.shape, squared_errors.shape[1]
    weights = 1 / (1 + ((distances_to(tree.X, rows, centers) / supports[:, None]) ** 2) ** 2)
    count = weights.sum(axis=1, keepdims=True)
    average = csr_array(((weights / count).ravel(), rows.ravel(), m * np.arange(C + 1)), (C, len(tree.X)))
    squares = squared_errors[tree.order] / np.exp(fit.log_variance.offset)
    variances = np.exp(fit.held_out[:, 1])
    squares = np.where(np.isnan(squares), variances * np.nanmean(squares / variances, axis=0), squares)
    explained = np.minimum(squares, _MOST_RATIO * variances)
    # Neighbours that were rounded to one value predict each other exactly, which says nothing of a gap.
    least = average @ (fit.solver.noise.rounding / variances) + 1e-30
    factors = np.maximum(average @ (explained / variances), least)
    # Few samples cannot shrink a variance all the way, and they give Student's t, whose intervals are wider.
    factors = factors ** np.where(factors < 1, 1 - 0.3 / (count + 0.3) ** 1.5, 1) * (1 + 1.5 / count)
    unexplained = average @ (squares - explained) * (1 + 6 / count)
    roots = np.sqrt(factors), (average @ np.sqrt(np.sqrt(variances))) ** 2, np.sqrt(unexplained)
    # The balls cover the samples alone. At twice their area they leave no holes, but those that are a good
    # part of the cloud would then vouch for space far beyond it.
    radii = 2 * supports * np.sqrt(2 - np.minimum(3 * supports / (tree.radii[0] + 1e-300), 1))
    near = Charts(centers, radii, np.zeros((C, 1, centers.shape[1])), np.zeros(C), SOFT_EDGE)
    infinite, far = replace(near[:1], radii=np.array([np.inf])), np.r_[0, np.ones(k), np.zeros(2 * k)]
    levels = [
        Level(near, np.ones(C), Polynomials.constant(np.c_[np.ones(C), *roots], 1)),
        Level(infinite, np.ones(1), Polynomials.constant(far[None], 1)),
    ]
    return ErrorBars(fit.log_variance, replace(fit.model, levels=levels, offset=0 * far, scale=0 * far + 1))
