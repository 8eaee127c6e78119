"""How much of the weight a chart takes from the coarser ones: stacking on held-out residuals."""

import numpy as np
from scipy import sparse

from .._util import FloatArray, IntArray

_GATES = np.linspace(0, 1, 9)
_SNAP = 0.08


def stacking_gates(
    members: IntArray, starts: IntArray, fine: FloatArray, coarse: FloatArray, weights: FloatArray
) -> FloatArray:
    r"""Return each chart's gate.

    The gate g minimises :math:`\sum_j w_j (g\, e_j^{fine} + (1 - g)\, e_j^{coarse})^2` over the chart's
    samples. Few samples make that noisy, so the gate is its posterior mean, under a distribution of
    gates that is estimated from the whole level.

    Parameters
    ----------
    members, starts : ndarray
        Chart i has the samples `members[starts[i]:starts[i + 1]]`.
    fine, coarse : ndarray of shape (n, k)
        Held-out residuals of the two models.
    weights : ndarray of shape (n,)
        Of the samples; zero where either residual is unknown.
    """
    # Outputs count equally, however well or badly each can be predicted.
    balance = 1 / (np.minimum(weights @ fine**2, weights @ coarse**2) + 1e-24 * weights.sum() + 1e-300)
    gap = coarse - fine
    pull, stiffness = weights * ((coarse * gap) @ balance), weights * ((gap * gap) @ balance)
    belongs = sparse.csr_array((np.ones(len(members)), members, starts), (len(starts) - 1, len(weights)))
    old, new = (belongs @ (weights * (errors**2 @ balance)) for errors in (coarse, fine))
    sums = belongs @ np.c_[pull, stiffness, pull * pull, pull * stiffness, stiffness * stiffness, weights > 0]
    a, b, aa, ab, bb, count = sums.T
    own = a / (b + 1e-300)
    # A few samples leave doubt, unless one model misses them by far more than the other.
    doubt = np.minimum(np.minimum(old, new) / (np.maximum(old, new) + 1e-300) + 1e-6, 0.1) / (count + 1e-9)
    variance = np.maximum(aa - 2 * own * ab + own * own * bb, 0) / (b * b + 1e-300) + doubt
    regret = np.where(b > 0, 1 / variance, 0)[:, None] * (_GATES - own[:, None]) ** 2 / 2
    likelihood = np.exp(regret.min(axis=1, keepdims=True) - regret)
    sample, prior = likelihood[:: 1 + len(likelihood) // 2000], np.full(len(_GATES), 1 / len(_GATES))
    for _ in range(20):
        prior = (prior * ((1 / (sample @ prior)) @ sample) + 0.01) / (len(sample) + 0.01 * len(_GATES))
    gates = likelihood @ (prior * _GATES) / (likelihood @ prior)
    # Exact ends save work, and keep out a model that is far worse, of which even a trace would show.
    return np.where(gates < _SNAP, 0, np.where(gates > 1 - _SNAP, 1, gates))
