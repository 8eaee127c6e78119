"""From gradients in the user's terms to the slopes that charts observe."""

import numpy as np

from .._util import FloatArray, IntArray
from ..fitting import Slopes
from ..manifolds import Tangent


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
