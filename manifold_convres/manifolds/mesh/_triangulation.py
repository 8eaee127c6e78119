"""What a list of triangles implies: which vertices are one, which side is out, what is joined to what."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from ..._util import BoolArray, FloatArray, IntArray, lengths
from ._closest import BoxTree, build_tree

# Three coordinates of this many bits fit in one sort key, and a step is a few float32 roundings wide.
_WELD_BITS = 21
_LANDMARKS = 4


class Triangulation:
    """Derived facts about a triangle mesh, each computed on first use.

    Vertices at one position, as in an STL file or along a texture seam, are welded into one *node*.
    Shapes use ``V`` vertices, ``N`` nodes and ``F`` triangles.

    Attributes
    ----------
    size : float
        The longest side of the triangles' bounding box.
    used : ndarray of shape (V,)
        Whether a vertex belongs to a triangle.
    node_of : ndarray of shape (V,)
        The node of each used vertex.
    points : ndarray of shape (N, 3)
        The position of each node.
    triangles : ndarray of shape (F, 3)
        The faces, as nodes.
    """

    def __init__(self, vertices: FloatArray, faces: IntArray) -> None:
        self.vertices, self.faces = vertices, faces
        self.used: BoolArray = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
        points = vertices[self.used]
        offsets = points - points.min(axis=0)
        self.size = float(offsets.max()) or 1.0
        # The odd shift keeps round fractions of the box, where seams like to lie, off the cell borders.
        cells = (offsets * ((2**_WELD_BITS - 1) / self.size) + 0.382).astype(np.int64)
        keys = cells @ 2 ** (_WELD_BITS * np.arange(3))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        self.node_of = np.zeros(len(vertices), dtype=np.int64)
        self.node_of[self.used] = inverse
        self.points, self.triangles = points[first], self.node_of[faces]

    @cached_property
    def tree(self) -> BoxTree:
        """The search tree for closest points."""
        return build_tree(self.vertices[self.faces])

    @cached_property
    def incidence(self) -> sparse.csc_array:
        """Matrix of shape (N, F) that sums values of triangles at their nodes."""
        starts, shape = np.arange(0, self.faces.size + 1, 3), (len(self.points), len(self.faces))
        return sparse.csc_array((np.ones(self.faces.size), self.triangles.ravel(), starts), shape=shape)

    @cached_property
    def _half_edges(self) -> tuple[IntArray, IntArray, BoolArray]:
        """The sides of all triangles, sorted by edge: their edge's key, their face, their direction."""
        tail, head = self.triangles.ravel(), self.triangles[:, [1, 2, 0]].ravel()
        keys = np.minimum(tail, head) * len(self.points) + np.maximum(tail, head)
        order = keys.argsort()
        return keys[order], order // 3, (tail < head)[order]

    @cached_property
    def graph(self) -> sparse.csr_array:
        """Symmetric matrix of shape (N, N) with the length of each edge."""
        keys, count = self._half_edges[0], len(self.points)
        low, high = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
        upper = sparse.csr_array((lengths(self.points[low] - self.points[high]), (low, high)), (count, count))
        return upper + upper.T

    @cached_property
    def pieces(self) -> IntArray:
        """The connected piece of each node, numbered from zero."""
        return connected_components(self.graph, connection="strong")[1]

    @cached_property
    def sides(self) -> tuple[BoolArray, bool]:
        """Which triangles wind against most that they are joined to, and whether there are two sides."""
        keys, face, forward = self._half_edges
        same = np.r_[False, keys[1:] == keys[:-1], False]
        pair = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
        clash, count = forward[pair] == forward[pair + 1], len(self.faces)
        if not clash.any():
            return np.zeros(count, dtype=bool), True
        # Join the front and back of every triangle to the matching sides of its neighbours. An orientable
        # patch falls into two parts, its two sides. A one-sided patch stays whole, and is left as it is.
        a, b = face[pair], face[pair + 1] + count * clash
        links = (np.r_[a, a + count], np.r_[b, (b + count) % (2 * count)])
        sides = sparse.coo_array((np.ones(2 * len(a)), links), shape=(2 * count, 2 * count))
        n_sides, side = connected_components(sides, directed=False)
        votes = np.bincount(side[:count], minlength=n_sides) + np.arange(n_sides) / n_sides
        return votes[side[:count]] < votes[side[count:]], bool((side[:count] != side[count:]).all())

    @cached_property
    def face_normals(self) -> FloatArray:
        """Consistently oriented normals of shape (F, 3), as long as their triangles' areas."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) * np.where(self.sides[0], -0.5, 0.5)[:, None]

    @cached_property
    def areas(self) -> FloatArray:
        """The area of each node: a third of its triangles', and never quite zero."""
        return self.incidence @ lengths(self.face_normals) / 3 + (1e-12 * self.size) ** 2

    @cached_property
    def normals(self) -> FloatArray:
        """The mean of the unit normal over each node's area, of shape (N, 3). It is shorter on a crease."""
        return self.incidence @ self.face_normals / (3 * self.areas[:, None])

    @cached_property
    def landmark_distances(self) -> FloatArray:
        """Distances along edges, of shape (N, 4), to nodes of the same piece that are far from each other."""
        remoteness, distances = lengths(self.points - self.points.mean(axis=0)), []
        for _ in range(_LANDMARKS):
            farthest = np.zeros(self.pieces.max() + 1)
            np.maximum.at(farthest, self.pieces, remoteness)
            ties = np.flatnonzero(remoteness == farthest[self.pieces])
            landmarks = ties[np.unique(self.pieces[ties], return_index=True)[1]]
            distances.append(dijkstra(self.graph, indices=landmarks, min_only=True))
            remoteness = np.min(distances, axis=0)
        return np.transpose(distances)
