"""Mesh files to arrays and back, with value i always belonging to the file's vertex i."""

import io
import os
import re
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._types import FloatArray, IntArray

MAX_FILE_BYTES = 2 * 2**30
VTK_SUFFIXES = (".vtk", ".vtu", ".vtp")
# The formats that can hold named values at the vertices.
FIELD_SUFFIXES = (".ply", *VTK_SUFFIXES)
_PLY_TYPES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_PLY_TYPES |= {"f4": "float", "f8": "double"}
_PLAIN_PLY = re.compile(
    rb"ply\s+format binary_little_endian .*\n(?:(?:comment|obj_info).*\n)*"
    rb"element vertex (?P<n_vertices>\d+)\s+(?P<vertex>(?:property \w+ \S+\s+)+)"
    rb"element face (?P<n_faces>\d+)\s+property list (?:uchar|uint8) u?int(?:32)? \w+\s+end_header\r?\n"
)


class MeshArrays(NamedTuple):
    """The arguments of `Mesh`."""

    vertices: Any
    faces: Any
    point_data: Mapping[str, np.ndarray] = {}
    solid: bool = False


def require_readable(path: Path) -> None:
    """Refuse, before reading any of it, a file that is missing, empty or past the limit."""
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device. Give the name of a file.")
    if not size:
        raise ValueError(f"{path} is empty.")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES // 2**30} GiB.")


def _pyvista() -> Any:
    try:
        import pyvista
    except ImportError as error:
        raise ImportError(
            "VTK, VTU and VTP files need pyvista: pip install 'manifold_convres[vtk]'"
        ) from error
    return pyvista


def _triangles(polygons: Any) -> IntArray:
    from trimesh.geometry import triangulate_quads

    return triangulate_quads(polygons) if len(polygons) else np.zeros((0, 3), dtype=int)


def _even_faces(raw: bytes) -> bytes:
    """Triangulate a binary PLY file that mixes polygons, as Blender's do: trimesh reads one size only."""
    layout = _PLAIN_PLY.match(raw)
    if not layout:
        return raw
    types = {name: code for code, name in _PLY_TYPES.items()}
    row = sum(np.dtype(types.get(name, name)).itemsize for name in layout["vertex"].decode().split()[1::3])
    start = position = layout.end() + row * int(layout["n_vertices"])
    if len(raw) - start == 13 * int(layout["n_faces"]):
        return raw
    polygons = []
    for _ in range(int(layout["n_faces"])):
        polygons.append(struct.unpack_from(f"<{raw[position]}i", raw, position + 1))
        position += 1 + 4 * raw[position]
    faces = _triangles(polygons)
    before, after = raw[: layout.start("n_faces")], raw[layout.end("n_faces") : start]
    return before + b"%d" % len(faces) + after + _ply_faces(faces)


def _ply_faces(faces: IntArray) -> bytes:
    return np.rec.fromarrays([np.full(len(faces), 3), *faces.T], dtype="u1,<i4,<i4,<i4").tobytes()


def _read_ply(path: Path) -> MeshArrays:
    from trimesh.exchange.ply import load_ply

    loaded = load_ply(io.BytesIO(_even_faces(path.read_bytes())), fix_texture=False, skip_materials=True)
    elements = loaded["metadata"]["_ply_raw"]
    for name, element in elements.items():
        data = element.get("data", ())
        found = len(next(iter(data.values()))) if isinstance(data, dict) else len(data)
        if found != element["length"]:
            raise ValueError(f"its header announces {element['length']} of '{name}', but it holds {found}")
    vertex = elements["vertex"]
    columns = {name: np.asarray(vertex["data"][name]) for name in vertex["properties"]}
    values = {name: column.ravel() for name, column in columns.items() if column.size == vertex["length"]}
    vertices = np.column_stack([values.pop(axis) for axis in "xyz"])
    return MeshArrays(vertices, _triangles(loaded.get("faces", ())), values)


def _read_obj(path: Path) -> MeshArrays:
    # trimesh regroups an OBJ's vertices by material and loses unused ones, even with maintain_order.
    text = re.sub(r"\\\n|#.*|/\S*", " ", path.read_text(encoding="utf-8-sig", errors="replace"))
    rows: list[str] = []
    polygons = []
    for kind, rest in re.findall(r"^[ \t]*([vf])[ \t](.*)", text, flags=re.MULTILINE):
        if kind == "v":
            rows.append(rest)
        else:
            polygons.append([i - 1 if i >= 0 else len(rows) + i for i in map(int, rest.split())])
    if not rows:
        raise ValueError("it has no vertices")
    n_columns = 6 if all(len(row.split()) >= 6 for row in rows) else 3
    table = np.loadtxt(rows, usecols=range(n_columns), ndmin=2)
    colours = dict(zip(("red", "green", "blue"), table.T[3:], strict=False))
    return MeshArrays(table[:, :3], _triangles(polygons), colours)


def _read_off(path: Path) -> MeshArrays:
    text = re.sub(r"#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    counts, *rows = filter(str.strip, text.partition("OFF")[2].splitlines() or ["0 0"])
    announced = sum(map(int, counts.split()[:2]))
    if len(rows) < announced:
        raise ValueError(f"its header announces {announced} vertices and faces, but it holds {len(rows)}")
    return _read_with_trimesh(path)


def _read_with_trimesh(path: Path) -> MeshArrays:
    import trimesh

    scene = trimesh.load_scene(io.BytesIO(path.read_bytes()), path.suffix[1:].lower(), process=False)
    nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
    # The graph lists its nodes in no fixed order; the geometries are in the file's.
    parts = [(part, matrix) for key, part in scene.geometry.items() for matrix, name in nodes if name == key]
    vertices = [trimesh.transform_points(part.vertices, matrix) for part, matrix in parts]
    if not sum(map(len, vertices)):
        raise ValueError("it has no vertices")
    starts = np.cumsum([0, *map(len, vertices)])
    faces = [_triangles(getattr(part, "faces", ())) + starts[i] for i, (part, _) in enumerate(parts)]
    attributes = [_attributes(part) for part, _ in parts]
    shared = [name for name in attributes[0] if all(name in found for found in attributes)]
    values = {name: np.concatenate([found[name] for found in attributes]) for name in shared}
    return MeshArrays(np.vstack(vertices), np.vstack(faces), values)


def _attributes(part: Any) -> dict[str, np.ndarray]:
    """Return the per-vertex data of one trimesh geometry, colours included."""
    found = {name: np.squeeze(values) for name, values in getattr(part, "vertex_attributes", {}).items()}
    if part.visual.kind == "vertex":
        found |= dict(zip(("red", "green", "blue", "alpha"), part.visual.vertex_colors.T, strict=False))
    return found


def _read_vtk(path: Path) -> MeshArrays:
    pyvista = _pyvista()
    # VTK reports a damaged file by printing, and then hands back whatever it got.
    caught = pyvista.VtkErrorCatcher(send_to_logging=False)
    with pyvista.vtk_verbosity("off"), caught, warnings.catch_warnings(action="ignore"):
        data = pyvista.read(path)
    if caught.events or not data.n_points:
        raise ValueError(caught.events[0].alert if caught.events else "it has no vertices")
    # Corner nodes alone would cut through curved cells, so these are split at their middle nodes.
    skin = data.extract_surface(pass_pointid=True, algorithm="dataset_surface").triangulate()
    faces = np.asarray(skin.point_data["vtkOriginalPointIds"])[skin.regular_faces] if skin.faces.size else ()
    values = {name: np.array(column) for name, column in data.point_data.items()}
    return MeshArrays(data.points, faces, values, data.max_cell_dimensionality == 3)


_READERS = {".ply": _read_ply, ".obj": _read_obj, ".off": _read_off}
_READERS |= dict.fromkeys((".stl", ".glb"), _read_with_trimesh) | dict.fromkeys(VTK_SUFFIXES, _read_vtk)
MESH_SUFFIXES = tuple(_READERS)


def read_mesh(path: str | os.PathLike[str]) -> MeshArrays:
    """Read a mesh file, choosing the format by its suffix."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise ValueError(f"Cannot read {path} as a mesh: its name must end in one of {', '.join(_READERS)}.")
    require_readable(path)
    try:
        return _READERS[suffix](path)
    except (OSError, ImportError, MemoryError):
        raise
    except Exception as error:  # The parsers raise every kind of exception on a damaged file.
        raise ValueError(f"{path} is damaged or is no {suffix[1:].upper()} file: {error}") from error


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
        file.write(_ply_faces(faces))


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
    pyvista = _pyvista()
    data = pyvista.read(source) if source.suffix.lower() in VTK_SUFFIXES else None
    if data is None or (suffix == ".vtp" and not isinstance(data, pyvista.PolyData)):
        points = vertices.copy()
        data = pyvista.PolyData.from_regular_faces(points, faces) if len(faces) else pyvista.PolyData(points)
    data = data.cast_to_unstructured_grid() if suffix == ".vtu" else data
    data.point_data.update(fields)
    # pyvista knows its suffixes in lower case only.
    data.save(path.with_suffix(suffix))
    path.with_suffix(suffix).replace(path)
