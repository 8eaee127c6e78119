"""Extra coordinates that move apart what is close in space but far along a mesh.

With them a ball in the embedding is one connected patch, so the atlas needs no notion of connectivity.
All lengths here are in units of the spacing that the samples would have if spread evenly over the surface.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree

from ..._util import FloatArray, lengths
from ._triangulation import Triangulation

# The two sides of a wall end up twice this far apart, about the radius of the finest charts.
NORMAL_LENGTH = 2.0
# Detail finer than the samples can resolve would only make the lifted surface rough.
NORMAL_BLUR = 0.4
GEODESIC_BLUR = 1.0
GEODESIC_SLOPE = 0.5
PIECE_GAP = 60.0
# Neighbours in the embedding are a short cut if the way along the surface is this much longer.
_DETOUR = 6.0
_PROBES, _NEIGHBOURS = 300, 24
# Few queries follow, so the tree should be quick to build.
_tree = partial(KDTree, balanced_tree=False, compact_nodes=False)


def _blur(surface: Triangulation, values: FloatArray, length: float) -> FloatArray:
    """Diffuse node values over about `length`, by one implicit step (area + length^2 L) u = area values.

    L has unit weights, not cotangents: a coarse mesh, such as a thin box of twelve triangles, stays sharp.
    """
    links = (surface.graph > 0) * length**2
    # Scaling the diagonal to one is the Jacobi preconditioner.
    root = np.sqrt(surface.areas + links.sum(axis=1))[:, None]
    links.data /= root[links.indices, 0] * np.repeat(root, np.diff(links.indptr))
    system = LinearOperator(
        (values.size,) * 2, lambda u: u - (links @ u.reshape(values.shape)).ravel(), dtype=float
    )
    start, load = values * root, values * (surface.areas[:, None] / root)
    return cg(system, load.ravel(), start.ravel(), rtol=1e-3, maxiter=100)[0].reshape(values.shape) / root


def _unrolling(points: FloatArray, distances: FloatArray, spacing: float) -> FloatArray:
    """Return the combinations of landmark distances that best undo the short cuts among `points`.

    Parameters
    ----------
    points : ndarray of shape (n, E)
        The samples, as lifted so far.
    distances : ndarray of shape (n, m)
        Their distances to the landmarks. The difference in any one is a lower bound on the way between two.

    Returns
    -------
    ndarray of shape (m, j)
        Orthonormal columns; none if short cuts are rare.
    """
    probes = np.arange(0, len(points), -(-len(points) // _PROBES))
    direct, neighbours = _tree(points).query(points[probes], range(1, min(_NEIGHBOURS, len(points)) + 1))
    differences = distances[neighbours] - distances[probes, None]
    short_cut = np.abs(differences).max(axis=2) > 2 * direct + _DETOUR * spacing
    if short_cut.any(axis=1).mean() < 0.02:
        return np.zeros((distances.shape[1], 0))
    _, strengths, directions = np.linalg.svd(differences[short_cut], full_matrices=False)
    return directions[strengths > 0.3 * strengths[0]].T


def _spacing(surface: Triangulation, samples: sparse.csr_array) -> float:
    return np.sqrt(surface.areas.sum() / samples.shape[0])


def hides_a_sheet(surface: Triangulation, coordinates: FloatArray, samples: sparse.csr_array) -> bool:
    """Tell whether the samples lie close to a sheet that has none of its own, such as the back of a wall.

    Values would leak onto it without the lifted `coordinates`, and no held-out sample could show that.
    """
    if (surface.pieces.max() + 1) * _NEIGHBOURS > samples.shape[0]:
        return False  # So many pieces are more likely cracks in one surface than separate things.
    rng, areas = np.random.default_rng(0), lengths(surface.face_normals) + np.finfo(float).tiny
    corners = coordinates[rng.choice(surface.faces, _PROBES, p=areas / areas.sum())]
    probes = np.einsum("nc,nce->ne", rng.dirichlet([1, 1, 1], _PROBES), corners)
    points, spacing = samples @ coordinates, _spacing(surface, samples)
    near = _tree(points[:, :3]).query(probes[:, :3])[0] < spacing
    parted = _tree(points).query(probes)[0] > 1.5 * NORMAL_LENGTH * spacing
    return bool(np.sum(near & parted) > 0.1 * near.sum())


def separating_coordinates(surface: Triangulation, samples: sparse.csr_array) -> FloatArray:
    """Return extra coordinates for each vertex, of shape (V, L), to suit samples given as (n, V) blends.

    The normal parts the sides of a wall or a fold. The number of the piece parts what is not joined at
    all. Where sheets of one piece still lie close and face the same way, as in a roll, distances along the
    surface part them.
    """
    spacing, node = _spacing(surface, samples), surface.node_of
    normals = _blur(surface, surface.normals, NORMAL_BLUR * spacing)[node]
    piece = np.where(surface.used, surface.pieces[node], -1)
    extra = spacing * np.c_[NORMAL_LENGTH * normals, PIECE_GAP * piece]

    distances = surface.landmark_distances
    directions = _unrolling(samples @ np.c_[surface.vertices, extra], samples @ distances[node], spacing)
    if directions.size:
        unrolled = distances @ directions * (GEODESIC_SLOPE / np.sqrt(len(directions)))
        extra = np.c_[extra, _blur(surface, unrolled, GEODESIC_BLUR * spacing)[node]]
    return extra[:, np.ptp(extra, axis=0) > 0.1 * spacing]
