"""Meshes as tables, and values at the vertices back into a mesh file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._util import FloatArray, IntArray
from ..manifolds import MESH_SUFFIXES, PLY_TYPES, VTK_SUFFIXES, Mesh, import_pyvista
from ._table import Field, Table, folded, scalar_columns, unused_name

XYZ = ["x", "y", "z"]
#: The formats that can hold named values at the vertices.
FIELD_SUFFIXES = (".ply", *VTK_SUFFIXES)
_PLY_TYPES = {code: name for name, code in PLY_TYPES.items()}


@dataclass
class MeshTable(Table):
    """The vertices of a mesh or the centres of its cells, as the columns x, y and z, with their data."""

    mesh: Mesh


def is_mesh(path: Path) -> bool:
    """Tell whether `path` names a mesh file."""
    return path.suffix.lower() in MESH_SUFFIXES


def read_mesh_table(path: Path, wanted: Sequence[str]) -> MeshTable:
    """Return the vertices; or the cells, if they have `wanted` data that the vertices lack."""
    mesh = Mesh.load(path)
    on_points, on_cells = (
        {name for name in wanted if folded(name) in map(folded, data | scalar_columns(data))}
        for data in (mesh.point_data, mesh.cell_data)
    )
    if (cells := on_cells - on_points - {*XYZ}) and (points := on_points - on_cells):
        raise ValueError(
            f"In {path}, {min(cells)!r} is on the cells but {min(points)!r} on the points. Fit them apart."
        )
    places, data = (mesh.cell_centers, mesh.cell_data) if cells else (mesh.vertices, mesh.point_data)
    arrays = dict(zip(XYZ, places.T, strict=True))
    for name, values in data.items():
        arrays[unused_name(name, arrays) if name in arrays else name] = values
    return MeshTable(path, arrays, mesh, elsewhere=() if cells else tuple(mesh.cell_data))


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


def write_mesh(path: Path, table: MeshTable, fields: Mapping[str, Field]) -> list[str]:
    """Write the mesh with new `fields`, and return their names. From VTK to VTK its own cells are kept."""
    suffix, source, vertices, faces = path.suffix.lower(), table.path, table.mesh.vertices, table.mesh.faces
    columns: dict[str, list[np.ndarray]] = {}
    for name, field in fields.items():  # PLY has no arrays
        columns.setdefault(name if suffix == ".ply" else field.group or name, []).append(field.values)
    new = {
        unused_name(name, table.arrays): np.column_stack(own) if own[1:] else own[0]
        for name, own in columns.items()
    }
    if suffix == ".ply":
        _write_ply(path, vertices, faces, table.mesh.point_data | new)
        return list(new)
    pyvista = import_pyvista()
    data = pyvista.read(source) if source.suffix.lower() in VTK_SUFFIXES else None
    if data is None or (suffix == ".vtp" and not isinstance(data, pyvista.PolyData)):
        points = vertices.copy()
        data = pyvista.PolyData.from_regular_faces(points, faces) if len(faces) else pyvista.PolyData(points)
    data = data.cast_to_unstructured_grid() if suffix == ".vtu" else data
    data.point_data.update(table.mesh.point_data | new)
    # pyvista knows its suffixes in lower case only.
    data.save(path.with_suffix(suffix))
    path.with_suffix(suffix).replace(path)
    return list(new)
