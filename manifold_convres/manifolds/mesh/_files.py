"""Mesh files to arrays and back, with value i always belonging to the file's vertex i."""

import io
import json
import os
import re
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._ply import read_ply

MAX_FILE_BYTES = 2 * 2**30
VTK_SUFFIXES = (".vtk", ".vtu", ".vtp")


class _UnsupportedError(ValueError):
    """The file is valid, but uses a feature that is not read."""


class MeshArrays(NamedTuple):
    """The arguments of `Mesh`."""

    vertices: Any
    faces: Any
    point_data: Mapping[str, np.ndarray] = {}
    solid: bool = False
    cell_centers: Any = ()
    cell_data: Mapping[str, np.ndarray] = {}


def require_readable(path: Path) -> None:
    """Refuse, before reading any of it, a file that is missing, empty or past the limit."""
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device. Give the name of a file.")
    if not size:
        raise ValueError(f"{path} is empty.")
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES // 2**30} GiB.")


def import_pyvista() -> Any:
    try:
        import pyvista
    except ImportError as error:
        raise ImportError(
            "VTK, VTU and VTP files need pyvista: pip install 'manifold_convres[vtk]'"
        ) from error
    return pyvista


def _read_ply(path: Path) -> MeshArrays:
    elements = read_ply(path.read_bytes())
    if "vertex" not in elements:
        raise ValueError("it has no vertices")
    if "tristrips" in elements:
        raise _UnsupportedError("triangle strips")
    values = {name: c for name, c in elements["vertex"].items() if isinstance(c, np.ndarray) and c.ndim == 1}
    face = elements.get("face", {"vertex_indices": ()})
    faces = face["vertex_index" if "vertex_index" in face else "vertex_indices"]
    vertices = np.column_stack([values.pop(axis) for axis in "xyz"])
    on_faces = {
        name: c for name, c in face.items() if c is not faces and isinstance(c, np.ndarray) and c.ndim == 1
    }
    centers = [vertices[np.array(corners)].mean(axis=0, dtype=float) for corners in faces] if on_faces else ()
    return MeshArrays(vertices, faces, values, False, centers, on_faces)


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
    return MeshArrays(table[:, :3], polygons, colours)


def _read_off(path: Path) -> MeshArrays:
    text = re.sub(r"#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    keyword, _, body = text.partition("OFF")
    if body.split()[:1] == ["BINARY"] or keyword.strip().endswith(("4", "n")):
        raise _UnsupportedError("binary data or other than three dimensions")
    counts, *rows = filter(str.strip, body.splitlines() or ["0 0"])
    n_vertices, n_faces = map(int, counts.split()[:2])
    if not n_vertices:
        raise ValueError("it has no vertices")
    faces = [row.split() for row in rows[n_vertices : n_vertices + n_faces]]
    if len(rows) < n_vertices + n_faces or any(len(face) <= int(face[0]) for face in faces):
        raise ValueError(
            f"its header announces {n_vertices + n_faces} vertices and faces, but it holds fewer"
        )
    polygons = [list(map(int, face[1 : 1 + int(face[0])])) for face in faces]
    return MeshArrays(np.loadtxt(rows[:n_vertices], usecols=range(3), ndmin=2), polygons)


def _read_glb(path: Path) -> MeshArrays:
    # trimesh puts zeros for what it cannot decode, and drops what it cannot draw.
    with path.open("rb") as file:
        header = json.loads(file.read(struct.unpack("<12xI4x", file.read(20))[0]))
    if packed := [name for name in header.get("extensionsRequired", ()) if "compression" in name]:
        raise _UnsupportedError(f"compressed geometry ({packed[0]})")
    for part in (part for mesh in header.get("meshes", ()) for part in mesh["primitives"]):
        if any("sparse" in header["accessors"][index] for index in part["attributes"].values()):
            raise _UnsupportedError("sparse accessors")
        if part.get("mode") == 6:
            raise _UnsupportedError("triangle fans")
    return _read_with_trimesh(path)


def _read_with_trimesh(path: Path) -> MeshArrays:
    import trimesh

    # Beside a material, trimesh would not give a GLB's colours as those of its vertices.
    stream, kind = io.BytesIO(path.read_bytes()), path.suffix[1:].lower()
    scene = trimesh.load_scene(stream, kind, process=False, skip_materials=True)
    nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
    # The graph lists its nodes in no fixed order; the geometries are in the file's.
    parts = [(part, matrix) for key, part in scene.geometry.items() for matrix, name in nodes if name == key]
    parts = [(part, matrix) for part, matrix in parts if not isinstance(part, trimesh.path.Path3D)]
    vertices = [trimesh.transform_points(part.vertices, matrix) for part, matrix in parts]
    if not sum(map(len, vertices)):
        raise ValueError("it has no vertices")
    starts = np.cumsum([0, *map(len, vertices)])
    faces = [getattr(part, "faces", np.zeros((0, 3), int)) + starts[i] for i, (part, _) in enumerate(parts)]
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
    pyvista = import_pyvista()
    # VTK reports a damaged file by printing, and then hands back whatever it got.
    caught = pyvista.VtkErrorCatcher(send_to_logging=False)
    with pyvista.vtk_verbosity("off"), caught, warnings.catch_warnings(action="ignore"):
        data = pyvista.read(path)
    if caught.events or not data.n_points:
        raise ValueError(caught.events[0].alert if caught.events else "it has no vertices")
    return from_pyvista(data)


def from_pyvista(data: Any) -> MeshArrays:
    """Return the arrays of a PyVista data set, which is left as it is."""
    values, on_cells = (
        {name: np.array(a) for name, a in own.items()} for own in (data.point_data, data.cell_data)
    )
    data = data.copy(deep=False)
    # VTK's own record of a skin's points is wrong for quadratic cells.
    data.clear_data()
    centers = data.cell_centers().points if on_cells else ()
    data.point_data["vertex"] = np.arange(data.n_points)
    # Corner nodes alone would cut through curved cells, so these are split at their middle nodes.
    skin = data.extract_surface(pass_pointid=False, algorithm="dataset_surface").triangulate()
    faces = np.asarray(skin.point_data["vertex"])[skin.regular_faces] if skin.faces.size else ()
    return MeshArrays(data.points, faces, values, data.max_cell_dimensionality == 3, centers, on_cells)


_READERS = {".ply": _read_ply, ".obj": _read_obj, ".off": _read_off}
_READERS |= {".stl": _read_with_trimesh, ".glb": _read_glb} | dict.fromkeys(VTK_SUFFIXES, _read_vtk)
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
    except OSError, ImportError, MemoryError:
        raise
    except _UnsupportedError as error:
        raise ValueError(f"{path} has {error}, which cannot be read. Export it again without.") from None
    except Exception as error:  # The parsers raise every kind of exception on a damaged file.
        raise ValueError(f"{path} is damaged or is no {suffix[1:].upper()} file: {error}") from error
