"""How much of the weight a chart takes from the coarser ones: stacking on held-out residuals."""

import numpy as np
from scipy import sparse

from .._knobs import P
from .._types import BoolArray, FloatArray
from ._local import Patches


def stack(
    patches: Patches, fine: FloatArray, coarse: FloatArray, known: BoolArray
) -> tuple[FloatArray, float]:
    r"""Return each chart's gate, and the gate that suits the level as a whole.

    The gate g minimises :math:`\sum_j w_j (g\, e_j^{fine} + (1 - g)\, e_j^{coarse})^2` over the chart's
    samples. Few samples make that noisy, so it is shrunk toward the level's by its standard error.

    Parameters
    ----------
    patches : Patches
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
    variance = np.maximum(aa - 2 * own * ab + own * own * bb, 0) / (b * b + 1e-300) + P.floor / (count + 1e-9)
    precision = np.where(b > 0, 1 / variance, 0)
    vote = precision / (precision + P.kappa)
    pooled = float(np.clip(vote @ own.clip(-0.5, 1.5) / vote.sum(), 0, 1)) if vote.any() else 1.0
    gates = vote * own + (1 - vote) * pooled
    # Exact ends save work, and keep out a model that is far worse, of which even a trace would show.
    return np.where(gates < P.snap, 0, np.where(gates > 1 - P.snap, 1, gates)), pooled


def sum_over(patches: Patches, values: FloatArray) -> FloatArray:
    """Sum rows of `values`, (n, m), over each chart's samples."""
    shape = len(patches.charts), len(values)
    return sparse.csr_array((np.ones(len(patches.members)), patches.members, patches.starts), shape) @ values
