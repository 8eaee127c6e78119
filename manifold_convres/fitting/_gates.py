"""How much of the weight a chart takes from the coarser ones: stacking on held-out residuals."""

import numpy as np
from scipy import sparse

from .._util import BoolArray, FloatArray
from ._samples import Members

_GATES = np.linspace(0, 1, 9)
_SNAP = 0.08


def stacking_gates(patches: Members, fine: FloatArray, coarse: FloatArray, known: BoolArray) -> FloatArray:
    r"""Return each chart's gate.

    The gate g minimises :math:`\sum_j w_j (g\, e_j^{fine} + (1 - g)\, e_j^{coarse})^2` over the chart's
    samples. Few samples make that noisy, so the gate is its posterior mean, under a distribution of
    gates that is estimated from the whole level.

    Parameters
    ----------
    patches : Members
    fine, coarse : ndarray of shape (n, k)
        Held-out residuals of the two models.
    known : ndarray of shape (n,)
        The samples at which both are known.
    """
    weights = patches.samples.weights * known
    # Outputs count equally, however well or badly each can be predicted.
    balance = 1 / (np.minimum(weights @ fine**2, weights @ coarse**2) + 1e-24 * weights.sum() + 1e-300)
    gap = coarse - fine
    pull, stiffness = weights * ((coarse * gap) @ balance), weights * ((gap * gap) @ balance)
    sums = sum_over(
        patches, np.c_[pull, stiffness, pull * pull, pull * stiffness, stiffness * stiffness, known]
    )
    a, b, aa, ab, bb, count = sums.T
    own = a / (b + 1e-300)
    variance = np.maximum(aa - 2 * own * ab + own * own * bb, 0) / (b * b + 1e-300) + 0.1 / (count + 1e-9)
    regret = np.where(b > 0, 1 / variance, 0)[:, None] * (_GATES - own[:, None]) ** 2 / 2
    likelihood = np.exp(regret.min(axis=1, keepdims=True) - regret)
    sample, prior = likelihood[:: 1 + len(likelihood) // 2000], np.full(len(_GATES), 1 / len(_GATES))
    for _ in range(20):
        prior = (prior * ((1 / (sample @ prior)) @ sample) + 0.01) / (len(sample) + 0.01 * len(_GATES))
    gates = likelihood @ (prior * _GATES) / (likelihood @ prior)
    # Exact ends save work, and keep out a model that is far worse, of which even a trace would show.
    return np.where(gates < _SNAP, 0, np.where(gates > 1 - _SNAP, 1, gates))


def sum_over(patches: Members, values: FloatArray) -> FloatArray:
    """Sum rows of `values`, (n, m), over each chart's samples."""
    shape = len(patches.charts), len(values)
    return sparse.csr_array((np.ones(len(patches.members)), patches.members, patches.starts), shape) @ values
