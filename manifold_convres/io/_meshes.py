"""Write values at the vertices back into a mesh file."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._util import FloatArray, IntArray
from ..manifolds import PLY_TYPES, VTK_SUFFIXES, import_pyvista

#: The formats that can hold named values at the vertices.
FIELD_SUFFIXES = (".ply", *VTK_SUFFIXES)
_PLY_TYPES = {code: name for name, code in PLY_TYPES.items()}


def _write_ply(path: Path, vertices: FloatArray, faces: IntArray, fields: Mapping[str, np.ndarray]) -> None:
    # trimesh would round the vertices to float32, which is half a metre at map coordinates.
    columns = dict(zip("xyz", vertices.T, strict=True)) | scalar_columns(fields)
    numeric = {re.sub(r"[^!-~]", "_", name): c for name, c in columns.items() if c.dtype.kind in "biuf"}
    codes = {name: c.dtype.str[1:] if c.dtype.str[1:] in _PLY_TYPES else "f8" for name, c in numeric.items()}
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"),
        *(f"property {_PLY_TYPES[code]} {name}" for name, code in codes.items()),
        *(f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header", ""),
    ]
    with path.open("wb") as file:
        file.write("\n".join(header).encode())
        np.rec.fromarrays(list(numeric.values()), dtype=[(n, f"<{c}") for n, c in codes.items()]).tofile(file)
        file.write(np.rec.fromarrays([np.full(len(faces), 3), *faces.T], dtype="u1,<i4,<i4,<i4").tobytes())


def scalar_columns(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Split each field of shape (V, k) into columns called ``name_0``, ``name_1`` and so on."""
    return {
        name if values.ndim == 1 else f"{name}_{index}": column
        for name, values in fields.items()
        for index, column in enumerate(values.reshape(len(values), -1).T)
    }


def write_mesh(
    path: Path, source: Path, vertices: FloatArray, faces: IntArray, fields: Mapping[str, np.ndarray]
) -> None:
    """Write the mesh that was read from `source`, with `fields`. From VTK to VTK its own cells are kept."""
    suffix = path.suffix.lower()
    if suffix == ".ply":
        return _write_ply(path, vertices, faces, fields)
    pyvista = import_pyvista()
    data = pyvista.read(source) if source.suffix.lower() in VTK_SUFFIXES else None
    if data is None or (suffix == ".vtp" and not isinstance(data, pyvista.PolyData)):
        points = vertices.copy()
        data = pyvista.PolyData.from_regular_faces(points, faces) if len(faces) else pyvista.PolyData(points)
    data = data.cast_to_unstructured_grid() if suffix == ".vtu" else data
    data.point_data.update(fields)
    # pyvista knows its suffixes in lower case only.
    data.save(path.with_suffix(suffix))
    path.with_suffix(suffix).replace(path)
