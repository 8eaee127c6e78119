"""Derivatives along a triangle mesh of coordinates that are given at its vertices."""

import numpy as np

from ..._util import FloatArray, IntArray, lengths, unit
from .._geometry import Tangent
from ._triangulation import Triangulation

# A node with a face tilted more than this from its normal is on a crease, and not on a curved sheet.
_CREASE = np.cos(np.radians(40))


def _plane(normals: FloatArray) -> FloatArray:
    """Return orthonormal bases of shape (n, 2, 3) for the planes with these normals."""
    normals = np.where(lengths(normals)[:, None] > 0, unit(normals), [0.0, 0.0, 1.0])
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([first, np.cross(normals, first)], axis=1)


class MeshTangents:
    """Tangent planes of a mesh whose vertices carry `coordinates` of shape (V, E), position first.

    Inside a triangle the derivative is exact. At a vertex, where there is none, it is the least-squares fit
    to the triangles that meet there. Curvature is the cotangent Laplacian at the nodes, blended linearly.
    """

    def __init__(self, surface: Triangulation, coordinates: FloatArray) -> None:
        self._surface = surface
        corners, values = surface.vertices[surface.faces], coordinates[surface.faces]
        opposite = corners[:, [2, 0, 1]] - corners[:, [1, 2, 0]]
        normals = np.cross(opposite[:, 0], opposite[:, 1])
        areas = lengths(normals) / 2
        # Gradients of the barycentric weights, (F, 3 corners, 3). They vanish on a triangle without area.
        hats = np.cross(unit(normals)[:, None], opposite) / np.where(areas > 0, 2 * areas, 1)[:, None, None]
        self._on_faces = (values - values[:, :1]).mT @ hats

        weighted = areas[:, None, None] * self._on_faces
        summed = (surface.incidence @ weighted.reshape(len(areas), -1)).reshape(-1, *weighted.shape[1:])
        self._node_planes = _plane(surface.normals)
        along = summed @ self._node_planes.mT
        metric = self._node_planes @ along[:, :3] + 1e-12 * surface.areas[:, None, None] * np.eye(2)
        self._on_nodes = along @ np.linalg.inv(metric)

        laplacian, voronoi = np.zeros(along.shape[:2]), np.zeros(len(along))
        np.add.at(laplacian, surface.triangles, -hats @ weighted.mT)
        # The Voronoi area is what makes the Laplacian of the squared distance come out as four.
        squares = lengths(corners[:, None] - corners[:, :, None]) ** 2
        np.add.at(voronoi, surface.triangles, -areas[:, None] * (hats @ hats.mT * squares).sum(axis=2) / 4)
        # On a boundary the sum also holds a first derivative, seen in the position's tangential part.
        laplacian -= (self._on_nodes @ self._node_planes @ laplacian[:, :3, None])[..., 0]
        tilt = np.einsum("fci,fi->fc", unit(surface.normals)[surface.triangles], unit(surface.face_normals))
        laplacian[surface.triangles[(tilt < _CREASE) & (areas[:, None] > 0)]] = 0
        self._curvature = laplacian / np.maximum(voronoi, surface.areas / 2)[:, None]

    def at(self, face: IntArray, weights: FloatArray) -> Tangent:
        """Return the tangent planes at the points with these triangles and barycentric weights."""
        nodes = self._surface.triangles[face]
        basis = _plane(self._surface.face_normals[face])
        frame = self._on_faces[face] @ basis.mT
        on_node = weights.max(axis=1) > 1 - 1e-4
        node = nodes[on_node, weights[on_node].argmax(axis=1)]
        frame[on_node], basis[on_node] = self._on_nodes[node], self._node_planes[node]
        return Tangent(frame, basis, np.einsum("nc,nce->ne", weights, self._curvature[nodes]))
