"""Split polygons into triangles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mapbox_earcut import triangulate_float64

from ..._util import FloatArray, IntArray

MAX_FACES = 20_000_000


def triangulate(vertices: FloatArray, faces: Any) -> IntArray:
    """Return triangles, (F, 3), that cover `faces`: rows of vertex numbers, of one length or of several."""
    groups = [np.asarray(faces)] if hasattr(faces, "shape") else _by_length(faces)
    groups = [polygons for polygons in groups if polygons.size]
    for polygons in groups:
        if polygons.ndim != 2 or polygons.shape[1] < 3 or polygons.dtype.kind not in "iu":
            raise ValueError(
                f"faces must be integers of shape (F, 3), not {polygons.dtype} of {polygons.shape}."
            )
    if sum(len(polygons) * (polygons.shape[1] - 2) for polygons in groups) > MAX_FACES:
        raise ValueError(f"The mesh has over {MAX_FACES:,} triangles, which is the limit. Decimate it first.")
    return np.concatenate([np.zeros((0, 3), int), *(_split(vertices, p) for p in groups)], dtype=np.int64)


def _by_length(faces: Sequence[Any]) -> list[np.ndarray]:
    groups: dict[int, list[Any]] = {}
    for face in faces:
        groups.setdefault(len(face) if hasattr(face, "__len__") else 0, []).append(face)
    return [np.array(group) for group in groups.values()]


def _split(vertices: FloatArray, polygons: IntArray) -> IntArray:
    """Fan out from the first corner. Where that folds over, the polygon is concave: clip its ears instead."""
    bad = ((polygons < 0) | (polygons >= len(vertices))).any(axis=1)
    if bad.any():
        raise ValueError(
            f"{bad.sum()} faces name a vertex outside 0 to {len(vertices) - 1}; the first is "
            f"{polygons[bad.argmax()].tolist()}. Vertices are counted from zero."
        )
    if polygons.shape[1] == 3:
        return polygons
    fans = polygons[:, [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]]
    spokes = vertices[polygons[:, 1:]] - vertices[polygons[:, :1]]
    areas = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = areas.sum(axis=1)
    folded = (np.einsum("Fti,Fi->Ft", areas, normals) < 0).any(axis=1)
    clipped = []
    for polygon, normal in zip(polygons[folded], normals[folded], strict=True):
        axis = np.abs(normal).argmax()
        # Seen along the normal, the outline runs anticlockwise, as earcut's triangles do.
        plane = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
        outline = np.ascontiguousarray(vertices[polygon][:, plane])
        clipped.append(polygon[triangulate_float64(outline, np.array([len(polygon)], np.uint32))])
    return np.concatenate([fans[~folded].ravel(), *clipped]).reshape(-1, 3)
