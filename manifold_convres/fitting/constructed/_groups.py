"""Give each output a prior that serves it about as well as one of its own would."""

import numpy as np

from ..._util import FloatArray, IntArray, on_threads
from ...atlas import SampleTree
from .._samples import Samples
from ._metric import plan_metric
from ._misses import Design, Scales
from ._options import Options
from ._prior import SMOOTH, Prior
from ._scoring import Scoring

_MOST_PRIORS = 6
_TOLERANCE = 0.03  # nats a target, which is about that share of the error


def learn_priors(
    samples: Samples, tree: SampleTree, rounding: FloatArray, options: Options
) -> list[tuple[Prior, IntArray]]:
    """Return priors, each with its outputs. `rounding`, (k,), is the least noise variance of each output."""
    X, Y, weights = samples
    (factors, search), known = plan_metric(X, options), options.noise is not None
    scales, spreads = Scales(X := X * factors, Y, weights, tree.moved(X)), Y.std(axis=0) + 1e-150

    def learn(outputs: IntArray, n_jobs: int | None = options.n_jobs) -> Prior:
        if options.graph:  # in the surrounding space that is a plane, which says nothing of a chart
            return Prior(SMOOTH, np.array(1.0))
        least = (rounding / spreads**2)[outputs].min(initial=1.0)
        own = Y[:, outputs] / spreads[outputs]
        return Scoring(scales.of(outputs), own, n_jobs, search, least, known).run()

    varying = np.flatnonzero(np.ptp(Y, axis=0))
    if options.shared or options.graph or len(varying) < 2 or len((design := scales.design).rows) < 10:
        priors, best = [learn(varying)], np.zeros(Y.shape[1], int)
    else:
        # The outputs that get a prior span the range from the smoothest to the roughest.
        roughness = np.abs(Y[design.rows[:, 0]] - Y[design.rows[:, 1]]).mean(axis=0) / spreads
        order = varying[np.argsort(roughness[varying])]
        some = np.unique(np.linspace(0, len(order) - 1, _MOST_PRIORS).astype(int))
        priors = on_threads(learn, [(order[[i]], 1) for i in some], options.n_jobs)
        losses = np.array([_losses(prior, design, Y, options.n_jobs) for prior in priors])
        best = _assign(losses * (np.ptp(Y, axis=0) > 0), _TOLERANCE * len(design.rows) + 3)

    def in_columns(prior: Prior) -> Prior:
        if not np.ndim(prior.metric) and not np.ptp(factors):
            return prior._replace(metric=np.array(factors[0]))
        distortion = float(np.linalg.cond(np.atleast_2d(prior.metric)))
        return prior._replace(metric=np.dot(np.diag(factors), prior.metric), distortion=distortion)

    return [(in_columns(priors[i]), np.flatnonzero(best == i)) for i in dict.fromkeys(best.tolist())]


def _losses(prior: Prior, design: Design, Y: FloatArray, n_jobs: int | None) -> FloatArray:
    """Return each output's negative log likelihood, at its best amplitude."""
    weights, v = design.krige(prior, np.zeros(design.rows.shape), False, n_jobs)[3:5]
    misses = sum(weights[:, j, None] * Y[design.rows[:, j]] for j in range(weights.shape[1]))
    return (len(v) * np.log(1 / v @ misses**2 + 1e-300) + np.log(v).sum()) / 2


def _assign(losses: FloatArray, tolerance: float) -> IntArray:
    """Cover the outputs greedily with few priors, each within `tolerance` of an output's best."""
    adequate, best = losses <= losses.min(axis=0) + tolerance, np.full(losses.shape[1], -1)
    while (best < 0).any():
        prior = (adequate & (best < 0)).sum(axis=1).argmax()
        best[adequate[prior] & (best < 0)] = prior
    return best
