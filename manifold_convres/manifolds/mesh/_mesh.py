"""A triangle mesh as the manifold."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree

from ..._util import FloatArray, IntArray, lengths
from .._geometry import Geometry, State, Tangent, refuse_rows, require_columns
from ._closest import closest_points
from ._files import read_mesh
from ._polygons import triangulate
from ._separation import hides_a_sheet, separating_coordinates
from ._tangents import MeshTangents
from ._triangulation import Triangulation

# Distances from the surface, as shares of its size: on it, near enough to be moved onto it, and so far
# that samples must be in other units.
ON, NEAR, _FAR = 1e-6, 0.02, 0.1


class _Located(NamedTuple):
    """Where `n` points are, seen from the mesh."""

    face: IntArray
    weights: FloatArray
    blend: sparse.csr_array  # (n, V): takes values at the vertices to the closest points
    offset: FloatArray  # (n, 3): from the closest points
    distance: FloatArray  # as a share of the mesh's size


class Mesh(Geometry):
    """A surface of triangles. Samples and queries may lie anywhere on it.

    A point goes to its closest point on the surface. There it gains coordinates that move apart what is
    close in space but far along the surface, so values do not leak across a thin wall or a fold.
    Gradients are vectors in space, tangent to the surface, per unit of the vertices' coordinates.

    Parameters
    ----------
    vertices : array of shape (V, 3)
        Positions. They keep their order, and may be repeated or unused.
    faces : array of shape (F, 3)
        Triangles, wound either way. Longer rows are polygons, convex or not, and are split into triangles.
    point_data : mapping of str to array of shape (V,) or (V, k), optional
        Values at the vertices. They are kept for you, and not stored in a model file.
    solid : bool
        Whether the faces bound a volume mesh. If so, samples inside it are fitted as a cloud in space.
    cell_centers : array of shape (cells, 3), optional
    cell_data : mapping of str to array of shape (cells,) or (cells, k), optional
        The cells of a file, before they were split into triangles, and their values. Kept as `point_data` is.
    """

    dim, n_columns = 2, 3
    needs_connectivity = True

    def __init__(
        self,
        vertices: ArrayLike,
        faces: ArrayLike,
        point_data: Mapping[str, ArrayLike] | None = None,
        solid: bool = False,
        cell_centers: ArrayLike = (),
        cell_data: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.vertices: FloatArray = np.array(vertices, dtype=np.float64)
        if self.vertices.ndim != 2 or self.vertices.shape[1] != 3 or not len(self.vertices):
            raise ValueError(f"vertices must have shape (V, 3), but have shape {self.vertices.shape}.")
        missing = ~np.isfinite(self.vertices).all(axis=1)
        refuse_rows(missing, self.vertices, "among the vertices are not finite", "Mend the mesh first.")
        self.faces = triangulate(self.vertices, faces)
        self.point_data = {name: np.asarray(values) for name, values in (point_data or {}).items()}
        for name, values in self.point_data.items():
            if values.shape[:1] != (len(self.vertices),):
                raise ValueError(
                    f"{name!r} has shape {values.shape}, but there are {len(self.vertices)} vertices."
                )
        self.solid, self.cell_centers = solid, np.array(cell_centers, dtype=np.float64).reshape(-1, 3)
        self.cell_data = {name: np.asarray(values) for name, values in (cell_data or {}).items()}
        # What is derived from these is cached, and would go stale if they changed.
        self.vertices.flags.writeable = self.faces.flags.writeable = False
        self._coordinates = self.vertices

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Mesh:
        """Read a PLY, OBJ, OFF, STL, GLB, VTK, VTU or VTP file, keeping its vertex order and its data."""
        return cls(*read_mesh(path))

    @cached_property
    def _surface(self) -> Triangulation:
        if not len(self.faces):
            raise ValueError("This mesh has no faces. Fit its vertices as a cloud, with manifold=None.")
        return Triangulation(self.vertices, self.faces)

    @cached_property
    def _tangents(self) -> MeshTangents:
        return MeshTangents(self._surface, self._coordinates)

    def _with(self, coordinates: FloatArray) -> Mesh:
        """Return a view of this mesh that embeds each vertex at its row of `coordinates`."""
        other = object.__new__(Mesh)
        vars(other).update(
            self.__getstate__(), _surface=self._surface, _coordinates=coordinates, point_data={}, cell_data={}
        )
        return other

    @property
    def size(self) -> float:
        """The length to which distances from the surface are compared."""
        return self._surface.size

    @property
    def welded(self) -> tuple[FloatArray, IntArray]:
        """The triangles' distinct corners, (N, 3), and the triangles, (F, 3), among those."""
        return self._surface.points, self._surface.triangles

    @property
    def is_orientable(self) -> bool:
        """Whether the surface has two sides."""
        return self._surface.sides[1]

    def subdivided(self, least: int) -> Mesh:
        """Return the same surface, with its triangles quartered until there are `least` of them."""
        from trimesh.remesh import subdivide

        points, triangles = self.welded
        while len(triangles) < least:
            points, triangles = subdivide(points, triangles)[:2]
        return self if len(triangles) == len(self.faces) else Mesh(points, triangles)

    def barycentric(self, X: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the triangle, (n,), that is closest to each point, and its corners' weights, (n, 3)."""
        return closest_points(self._surface.tree, X)

    def _locate(self, X: FloatArray) -> _Located:
        require_columns(X, 3, self, "x, y, z")
        surface = self._surface
        face, weights = closest_points(surface.tree, X)
        corners, shares = self.faces[face], weights.copy()
        offset = X - np.einsum("nc,nci->ni", weights, self.vertices[corners])
        off = np.flatnonzero(lengths(offset) > ON * surface.size)
        if len(off) and not surface.used.all():
            # A vertex without a face stands for itself: its value must not land on the surface nearby.
            loose = np.flatnonzero(~surface.used)
            gap, nearest = KDTree(self.vertices[loose]).query(X[off], distance_upper_bound=ON * surface.size)
            hit, vertex = off[np.isfinite(gap)], loose[nearest[np.isfinite(gap)]]
            corners[hit], shares[hit], offset[hit] = vertex[:, None], (1, 0, 0), 0
        starts, shape = np.arange(0, corners.size + 1, 3), (len(X), len(self.vertices))
        blend = sparse.csr_array((shares.ravel(), corners.ravel(), starts), shape=shape)
        return _Located(face, weights, blend, offset, lengths(offset) / surface.size)

    def candidates(self, X: FloatArray) -> list[Geometry]:
        if not len(self.faces):
            return [Geometry()]
        found = self._locate(X)
        inside = (found.distance > ON) | (found.blend @ ~self._surface.used > 0)
        if self.solid and inside.any():
            return [Geometry()]
        if np.median(found.distance) > _FAR:
            remedy = (
                f"The mesh lies between {self.vertices.min(axis=0)} and {self.vertices.max(axis=0)}: "
                "give the samples in its units and frame."
            )
            refuse_rows(found.distance > _FAR, X, "are far from the mesh", remedy)
        lifted = self._with(np.hstack([self.vertices, separating_coordinates(self._surface, found.blend)]))
        if lifted._coordinates.shape[1] == 3 or hides_a_sheet(
            self._surface, lifted._coordinates, found.blend
        ):
            return [lifted]
        # A field that depends on position alone, such as one sampled from space, is better off unlifted.
        return [lifted, self._with(self.vertices)]

    def embed(self, X: FloatArray) -> FloatArray:
        found = self._locate(X)
        points = found.blend @ self._coordinates
        # Far points keep most of their distance, so that the model can tell that it has no data there.
        far = found.distance > NEAR
        points[far, :3] += found.offset[far] * (1 - NEAR / found.distance[far, None])
        return points

    def coordinates(self, points: FloatArray) -> FloatArray:
        return self._locate(np.ascontiguousarray(points[:, :3])).blend @ self.vertices

    def n_coordinates(self, n_features: int) -> int:
        return self._coordinates.shape[1]

    def unit_lengths(self, n_features: int) -> FloatArray:
        return np.where(np.arange(self._coordinates.shape[1]) < 3, 1.0, 0.0)

    def tangent(self, X: FloatArray) -> Tangent:
        return self._tangents.at(*self._locate(X)[:2])

    def state(self) -> dict[str, np.ndarray]:
        arrays = {"coordinates": self._coordinates, "faces": self.faces, "solid": np.array(self.solid)}
        return {"kind": np.array("Mesh")} | arrays

    @classmethod
    def from_state(cls, state: State) -> Mesh:
        mesh = cls(state["coordinates"][:, :3], state["faces"], solid=bool(state["solid"]))
        mesh._coordinates = np.asarray(state["coordinates"], dtype=np.float64)
        return mesh

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_surface", "_tangents")}

    def __sklearn_clone__(self) -> Mesh:
        # Nothing in a mesh changes, so the folds of a search can share its tree and its graph.
        return self

    def __repr__(self) -> str:
        return f"Mesh({len(self.vertices):,} vertices, {len(self.faces):,} faces)"
