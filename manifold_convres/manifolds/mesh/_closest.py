"""The closest point on a set of triangles, through a balanced tree of bounding boxes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._util import FloatArray, IntArray, kernel

_LEAF_SIZE = 3

Vector = tuple[float, float, float]


# Equal products must cancel exactly, or a vertex would not be its own closest point.
_exact_kernel = partial(kernel, reorder=False)


class BoxTree(NamedTuple):
    """A complete binary tree: node i has the children 2 i and 2 i + 1, and the root is node 1.

    Attributes
    ----------
    boxes : ndarray of shape (2 L, 2, 3)
        Lower and upper corner of each node. The last `L` are the leaves.
    faces : ndarray of shape (L, m)
        The triangles in each leaf. Some are repeated, to fill the leaves evenly.
    corners : ndarray of shape (L, m, 3, 3)
        Their corners.
    """

    boxes: FloatArray
    faces: IntArray
    corners: FloatArray


def build_tree(corners: FloatArray) -> BoxTree:
    """Split triangles of shape (F, 3, 3) at the median of the longest side, one level at a time."""
    depth = max(0, (len(corners) // _LEAF_SIZE).bit_length() - 1)
    slots = -(-len(corners) // 2**depth) * 2**depth
    order = np.arange(slots) * len(corners) // slots
    centres = np.ascontiguousarray((corners[:, 0] + corners[:, 1] + corners[:, 2]).T)
    for level in range(depth):
        order = order.reshape(2**level, -1)
        probes = centres[:, order[:, :: max(1, order.shape[1] // 32)].T]
        axis = np.ptp(probes, axis=1).argmax(axis=0)
        halves = np.argpartition(centres[axis[:, None], order], order.shape[1] // 2, axis=1)
        order = np.take_along_axis(order, halves, axis=1)
    faces = order.reshape(2**depth, -1)
    leaves = corners[faces]
    points = np.ascontiguousarray(leaves.reshape(len(faces), -1, 3).swapaxes(0, 1))
    low, high = [points.min(axis=0)], [points.max(axis=0)]
    for _ in range(depth):
        low.insert(0, np.minimum(low[0][::2], low[0][1::2]))
        high.insert(0, np.maximum(high[0][::2], high[0][1::2]))
    return BoxTree(np.stack([np.vstack([side[0], *side]) for side in (low, high)], axis=1), faces, leaves)


@_exact_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_exact_kernel
def _gap(boxes: FloatArray, node: int, x: Vector) -> float:
    """Return the squared distance from `x` to a node's box."""
    total = 0.0
    for k in range(3):
        total += max(boxes[node, 0, k] - x[k], x[k] - boxes[node, 1, k], 0.0) ** 2
    return total


@_exact_kernel
def _on_triangle(a: Vector, b: Vector, p: Vector) -> Vector:
    """Minimise |s a + t b - p|^2 over s, t >= 0 with s + t <= 1. Return the minimum, s and t."""
    aa, ab, bb, ap, bp = _dot(a, a), _dot(a, b), _dot(b, b), _dot(a, p), _dot(b, p)
    determinant = aa * bb - ab * ab
    s, t = (bb * ap - ab * bp) / determinant, (aa * bp - ab * ap) / determinant
    if not (s >= 0 and t >= 0 and s + t <= 1 and determinant > 1e-14 * aa * bb):
        # The minimum lies on an edge. The tiny terms turn an edge of length zero into its end point.
        cc, cp = aa - 2 * ab + bb, aa - ab - ap + bp
        u = min(max(ap / (aa + 1e-300), 0.0), 1.0)
        v = min(max(bp / (bb + 1e-300), 0.0), 1.0)
        w = min(max(cp / (cc + 1e-300), 0.0), 1.0)
        on_a, on_b, on_c = u * (u * aa - 2 * ap), v * (v * bb - 2 * bp), w * (w * cc - 2 * cp) + aa - 2 * ap
        s, t = (1 - w, w) if on_c < min(on_a, on_b) else (u, 0.0) if on_a <= on_b else (0.0, v)
    miss = (s * a[0] + t * b[0] - p[0], s * a[1] + t * b[1] - p[1], s * a[2] + t * b[2] - p[2])
    return _dot(miss, miss), s, t


@_exact_kernel
def _search(
    boxes: FloatArray,
    faces: IntArray,
    corners: FloatArray,
    X: FloatArray,
    face: IntArray,
    weights: FloatArray,
) -> None:
    """Fill `face` and `weights`, going down the nearer child first and skipping boxes that cannot win."""
    nodes, gaps = np.empty(64, np.int64), np.empty(64)
    for i in range(len(X)):
        x, best = (X[i, 0], X[i, 1], X[i, 2]), np.inf
        nodes[0], gaps[0], top = 1, 0.0, 1
        while top:
            top -= 1
            node, gap = nodes[top], gaps[top]
            while gap < best and node < len(faces):
                left, right = _gap(boxes, 2 * node, x), _gap(boxes, 2 * node + 1, x)
                node, gap = 2 * node + (right < left), min(left, right)
                nodes[top], gaps[top] = node ^ 1, max(left, right)
                top += 1
            for slot in range(faces.shape[1] if gap < best else 0):
                c = corners[node - len(faces), slot]
                distance, s, t = _on_triangle(
                    (c[1, 0] - c[0, 0], c[1, 1] - c[0, 1], c[1, 2] - c[0, 2]),
                    (c[2, 0] - c[0, 0], c[2, 1] - c[0, 1], c[2, 2] - c[0, 2]),
                    (x[0] - c[0, 0], x[1] - c[0, 1], x[2] - c[0, 2]),
                )
                if distance < best:
                    best, face[i] = distance, faces[node - len(faces), slot]
                    weights[i, 0], weights[i, 1], weights[i, 2] = 1 - s - t, s, t


def closest_points(tree: BoxTree, X: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the closest triangle to each point, of shape (n,), and barycentric weights of shape (n, 3)."""
    face, weights = np.zeros(len(X), dtype=np.int64), np.full((len(X), 3), 1 / 3)
    _search(*tree, np.require(X, np.float64, ["C", "W"]), face, weights)
    return face, weights
