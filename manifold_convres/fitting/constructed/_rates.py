"""Learn a shifted logarithm for targets with a heavy tail, from their misses at every scale."""

import numpy as np

from ..._util import FloatArray
from ...atlas import SampleTree, column_scales, evenly
from ...model import Warp
from .._samples import Samples
from ._metric import UNITS
from ._misses import Scales
from ._scoring import Scoring

# How far below the least target the logarithm's pole lies, as a share of the range.
_SHIFTS = 10 ** np.arange(0, -3.1, -0.5)
_FEWEST, _MOST = 20, 20_000  # samples
_GAIN = 0.1  # nats a target


def learn_rates(samples: Samples, n_jobs: int | None) -> FloatArray:
    """Return the rates of a `Warp`, (k,), for outputs with a long upper tail; zero where none pays."""
    X, Y, weights = (evenly(array, _MOST) for array in samples)
    (units, size), ranges, k = column_scales(X, UNITS), np.ptp(samples.Y, axis=0), Y.shape[1]
    U, unbounded = (Y - samples.Y.max(axis=0)) / ranges, np.full(k, np.inf)
    scales = Scales(X := X * (units / size), U, weights, SampleTree.build(X))
    if len((design := scales.design).rows) < _FEWEST:
        return np.zeros(k)
    rates = np.r_[0, 1 / (1 + _SHIFTS)]
    warps = [Warp(np.zeros(k), np.full(k, rate), -unbounded, unbounded) for rate in rates]
    losses, errors = np.full((2, len(rates), k), np.inf)
    # Two priors serve all the transforms: that of the plain targets, and that of a middling logarithm.
    for Z in (warps[0].latent(U), warps[len(warps) // 2].latent(U)):
        prior = Scoring(scales, Z / (Z.std(axis=0) + 1e-150), n_jobs).run()
        kriged = design.krige(prior, np.zeros(design.rows.shape), False, n_jobs)
        shares, variances = design.shares / design.shares.sum(), kriged.variances[:, None]
        for index, warp in enumerate(warps):
            values = warp.latent(U[design.rows].reshape(-1, k)).reshape(*design.rows.shape, k)
            misses, own = np.einsum("Tm,Tmk->Tk", kriged.weights, values), values[:, 0]
            # Minus the log likelihood of the targets themselves, so with the transform's Jacobian.
            loss = np.log(shares @ (misses**2 / variances) + 1e-300) / 2
            loss += shares @ (np.log(variances) / 2 + rates[index] * own)
            wrong = warp.jets((own - misses)[None])[0] - U[design.rows[:, 0]]
            errors[index] = np.where(loss < losses[index], shares @ wrong**2, errors[index])
            losses[index] = np.minimum(loss, losses[index])
    # Charts adapt their amplitude anyway, so a transform that only evens out the misses gains nothing.
    pays = (losses < losses[0] - _GAIN) & (errors < errors[0])
    return rates[np.where(pays, errors, np.inf).argmin(axis=0)] / ranges
