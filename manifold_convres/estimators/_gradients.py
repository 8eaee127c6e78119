"""From gradients in the user's terms to the slopes that charts observe."""

import numpy as np

from .._util import FloatArray, IntArray
from ..atlas import Neighbours, evenly
from ..fitting import Samples, Slopes
from ..manifolds import Tangent

_FEWEST = 12  # samples from which a disagreement is no chance


def site_slopes(
    tangent: Tangent, gradients: FloatArray, weights: FloatArray, first: IntArray, site: IntArray
) -> Slopes:
    """Return what the rows' `gradients`, (n, k, U), say of each site, by least squares in its tangent plane.

    All outputs are NaN in the same places. `first` and `site` are as `distinct_sites` returns them.
    """
    frame, basis, _ = tangent
    if gradients.shape[2] != basis.shape[2]:
        raise ValueError(
            f"A gradient on this manifold has {basis.shape[2]} components, as predict_gradient returns them, "
            f"but gradients has {gradients.shape[2]}."
        )
    if len(first) < len(site):  # rows of one site may have other bases, as at a pole
        basis = np.linalg.pinv(frame[first])[site] @ frame @ basis
    known = basis * ~np.isnan(gradients[:, :1]) * weights[:, None, None]
    normal = np.zeros((len(first), basis.shape[1], basis.shape[1] + gradients.shape[1]))
    np.add.at(normal, site, known @ np.hstack([basis, np.nan_to_num(gradients)]).mT)
    gram, moments = np.split(normal, [basis.shape[1]], axis=2)
    sizes, axes = np.linalg.eigh(gram)
    seen = (sizes > 1e-9 * sizes[:, -1:])[..., None]
    return Slopes(
        seen * axes.mT @ frame[first].mT, axes.mT @ moments / np.where(seen, sizes[..., None], np.inf)
    )


def check_agreement(samples: Samples, slopes: Slopes) -> None:
    """Refuse gradients that follow the steps between neighbouring values, but in another sign or unit.

    A fit would take them for noise, and so ignore them.
    """
    known = np.flatnonzero(slopes.directions.any(axis=(1, 2)))
    if len(known) < _FEWEST:
        return
    X, Y, here = samples.X[known], samples.Y[known], evenly(np.arange(len(known)), 1000)
    there = Neighbours(X).nearest(X[here], 2)[1][:, 1]
    ends = [Slopes(*(array[known[rows]] for array in slopes)).orthonormal() for rows in (here, there)]
    rises = sum(np.einsum("nD,ntD,ntk->nk", X[there] - X[here], *end) for end in ends) / 2
    for rise, step in zip(np.transpose(rises), (Y[there] - Y[here]).T, strict=True):
        ratio = np.median(rise[step != 0] / step[step != 0]) if np.count_nonzero(step) >= _FEWEST else 1.0
        consistent = np.mean(np.abs(rise - ratio * step) < 0.3 * np.abs(rise)) > 0.7
        if consistent and (abs(ratio + 1) < 0.2 or not 0.1 < abs(ratio) < 10):
            raise ValueError(
                f"gradients are about {ratio:.3g} times the slopes between neighbouring targets. Give them "
                "as predict_gradient returns them: negate forces, and check degrees against radians."
            )
