"""Turn the tangent planes of a surface all the same way."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from ..._util import FloatArray
from .._neighbours import Neighbours

_PARALLEL = 0.9  # the cosine between neighbouring planes from which their agreement is no chance


def orient(nodes: Neighbours, frames: FloatArray, about_origin: bool) -> FloatArray | None:
    """Return the `frames`, (N, 2, D), with some swapped so that all agree; None if the surface has one side.

    In space, normals point outward, from the origin or else from the middle; on an open sheet, up.
    """
    N, found = len(frames), nodes.nearest(nodes.X, min(12, len(frames)))[1]
    rows, columns = np.arange(N).repeat(found.shape[1]), found.ravel()
    cosines = np.linalg.det(frames[rows] @ frames[columns].mT)
    # Signs spread along the smoothest links (Hoppe et al., 1992), over both sides of each node.
    a, b = minimum_spanning_tree(sparse.csr_array((2 - np.abs(cosines), (rows, columns)), (N, N))).nonzero()
    b = b + N * (np.linalg.det(frames[a] @ frames[b].mT) < 0)
    links = sparse.coo_array(
        (np.ones(2 * len(a)), (np.r_[a, a + N], np.r_[b, (b + N) % (2 * N)])), (2 * N, 2 * N)
    )
    front, back = np.split(connected_components(links, directed=False)[1], 2)
    signs, pieces = np.where(front < back, 1, -1), np.minimum(front, back)
    if np.mean(signs[rows] * signs[columns] * cosines < -_PARALLEL) > 0.05 / np.sqrt(N):
        return None
    for own in (pieces == piece for piece in np.unique(pieces) if frames.shape[2] == 3):
        normals, points = signs[own, None] * np.cross(frames[own, 0], frames[own, 1]), nodes.X[own]
        flux, mean = (
            np.sum(normals * (points - points.mean(axis=0) * (not about_origin))),
            normals.mean(axis=0),
        )
        is_open = not about_origin and np.linalg.norm(mean) > 0.5
        signs[own] *= 1 if (mean @ [1e-4, 1e-2, 1] if is_open else flux) >= 0 else -1
    return np.where(signs[:, None, None] > 0, frames, frames[:, ::-1])
