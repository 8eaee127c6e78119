"""Mesh files keep their vertex order and their values, or are refused."""

import json
import struct
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from manifold_convres.io._meshes import MeshTable, write_mesh
from manifold_convres.io._table import Field
from manifold_convres.manifolds import Mesh
from manifold_convres.manifolds.mesh._files import MAX_FILE_BYTES

# A unit square and a triangle beside it; the first and the last vertex are unused.
VERTICES = [[9, 9, 9], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0], [7, 7, 7]]
ROWS = [" ".join(map(str, vertex)) for vertex in VERTICES]
OBJ = "\n".join(
    [
        "# caf\xe9",
        "mtllib absent.mtl",
        *(f"v {row}" for row in ROWS[:5]),
        *("vt 0 0", "vt 1 0", "vt 1 1", "vn 0 0 1", "usemtl a", "f -4/1/1 -3/2/1 -2/3/1 -1/1/1"),
        *(f"v\t{row}" for row in ROWS[5:]),
        *("usemtl b", "f 3/3 6/1 \\", "4/2 # across the seam", ""),
    ]
)
PLY = "\n".join(
    [
        *("ply", "format ascii 1.0", "element vertex 7"),
        *(f"property float {name}" for name in ("x", "y", "z", "heat")),
        *("element face 2", "property list uchar int vertex_indices", "end_header"),
        *(f"{row} {i / 2}" for i, row in enumerate(ROWS)),
        *("4 1 2 3 4", "3 2 5 3", ""),
    ]
)
OFF = "\n".join(["OFF", "7 2 0", *ROWS, "4 1 2 3 4", "3 2 5 3", ""])
TEXTS = {"obj": OBJ, "ply": PLY, "off": OFF}


def area(mesh):
    return trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
@pytest.mark.parametrize("kind", TEXTS)
def test_text_formats_keep_every_vertex_in_order(tmp_path, kind, encoding, newline):
    path = tmp_path / f"mesh.{kind.upper()}"
    path.write_text(TEXTS[kind], encoding=encoding, newline=newline)
    mesh = Mesh.load(path)
    assert_array_equal(mesh.vertices, VERTICES)
    assert (len(mesh.faces), area(mesh)) == (3, 1.5)
    if kind == "ply":
        assert_array_equal(mesh.point_data["heat"], np.arange(7) / 2)


def test_binary_ply_may_mix_quads_and_triangles(tmp_path):
    header = PLY[: PLY.index("end_header")].replace("ascii", "binary_little_endian") + "end_header\n"
    rows, faces = (
        np.c_[VERTICES, np.arange(7)].astype("<f4"),
        struct.pack("<B4iB3i", 4, 1, 2, 3, 4, 3, 2, 5, 3),
    )
    (tmp_path / "mixed.ply").write_bytes(header.encode() + rows.tobytes() + faces)
    mesh = Mesh.load(tmp_path / "mixed.ply")
    assert_array_equal(np.c_[mesh.vertices, mesh.point_data["heat"]], rows)
    assert area(mesh) == 1.5


def test_stl_keeps_its_corners(tmp_path):
    box = trimesh.creation.box()
    box.export(tmp_path / "box.stl")
    assert_array_equal(Mesh.load(tmp_path / "box.stl").vertices, box.triangles.reshape(-1, 3))


def test_glb_places_its_parts_and_keeps_their_attributes(tmp_path):
    scene, box = trimesh.Scene(), trimesh.creation.box()
    for i in range(5):
        part = trimesh.creation.box([1, 1, 1 + i])
        part.vertex_attributes["_heat"] = np.arange(8, dtype="f4") + 8 * i
        scene.add_geometry(part, transform=trimesh.transformations.translation_matrix([3 * i, 0, 0]))
    scene.export(tmp_path / "parts.glb")
    mesh = Mesh.load(tmp_path / "parts.glb")
    assert_allclose(mesh.vertices[:, 0], np.concatenate([box.vertices[:, 0] + 3 * i for i in range(5)]))
    assert_array_equal(mesh.point_data["_heat"], np.arange(40))
    assert area(mesh) == pytest.approx(70)


@pytest.mark.parametrize("suffix", [".ply", ".vtk", ".VTU", ".vtp"])
def test_written_meshes_read_back_exactly_and_are_refused_when_cut_short(tmp_path, suffix):
    if suffix != ".ply":
        pytest.importorskip("pyvista")
    ball, path = trimesh.creation.icosphere(2), tmp_path / f"out{suffix}"
    vertices = np.vstack([[3, 3, 3], ball.vertices]) + 5e6
    fields = {"heat": np.sin(vertices[:, 0]), "label": np.arange(len(vertices), dtype="u1")}
    table = MeshTable(tmp_path / "source.obj", {}, Mesh(vertices, ball.faces + 1))
    write_mesh(path, table, {name: Field(values) for name, values in fields.items()})
    mesh = Mesh.load(path)
    assert_array_equal(mesh.vertices, vertices)
    assert_array_equal(mesh.faces, ball.faces + 1)
    for name, values in fields.items():
        assert_array_equal(mesh.point_data[name], values, strict=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(ValueError, match="damaged"):
        Mesh.load(path)


def test_a_volume_mesh_gives_its_skin_and_keeps_its_cells(tmp_path):
    pyvista = pytest.importorskip("pyvista")
    pyvista.ImageData(dimensions=(4, 4, 4)).cast_to_unstructured_grid().save(tmp_path / "block.vtu")
    mesh = Mesh.load(tmp_path / "block.vtu")
    assert (mesh.solid, len(mesh.vertices), area(mesh)) == (True, 64, 54)
    write_mesh(tmp_path / "out.vtk", MeshTable(tmp_path / "block.vtu", {}, mesh), {"f": Field(np.ones(64))})
    assert pyvista.read(tmp_path / "out.vtk").volume == pytest.approx(27)


@pytest.mark.parametrize("kind", ["ply", "off"])
def test_a_text_file_that_lacks_its_last_face_is_refused(tmp_path, kind):
    (tmp_path / f"cut.{kind}").write_text(TEXTS[kind].removesuffix("3 2 5 3\n"))
    with pytest.raises(ValueError, match="header announces"):
        Mesh.load(tmp_path / f"cut.{kind}")


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".off", ".stl", ".glb", ".txt"])
def test_a_file_of_another_kind_is_refused_by_name(tmp_path, suffix):
    (tmp_path / f"letter{suffix}").write_text("Dear reader,\nthis is no mesh.\n")
    with pytest.raises(ValueError, match="letter"):
        Mesh.load(tmp_path / f"letter{suffix}")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit is 2 GiB"):
        Mesh.load(tmp_path / "huge.stl")


def test_a_missing_vtk_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvista", None)
    (tmp_path / "a.vtu").write_text("<VTKFile/>")
    with pytest.raises(ImportError, match=r"manifold_convres\[vtk\]"):
        Mesh.load(tmp_path / "a.vtu")


@pytest.mark.parametrize(("order", "endian"), [("<", "little"), (">", "big")])
@pytest.mark.parametrize("faces", [[(1, 2, 3, 4), (2, 5, 3)], [(1, 2, 3), (1, 3, 4), (2, 5, 3)]])
def test_binary_ply_in_either_order_with_further_properties_and_elements(tmp_path, order, endian, faces):
    header = [
        *("ply", f"format binary_{endian}_endian 1.0", "comment gemessen in Z\xfcrich", "element vertex 7"),
        *(f"property float64 {axis}" for axis in "xyz"),
        *("property short depth", f"element face {len(faces)}", "property uchar flag"),
        *("property list int uint vertex_index", "property list uchar float texcoord"),
        *("element camera 1", "property float zoom", "end_header", ""),
    ]
    body = [struct.pack(f"{order}3dh", *vertex, -i) for i, vertex in enumerate(VERTICES)]
    body += [struct.pack(f"{order}Bi{len(f)}IB2f", 9, len(f), *f, 2, 0.5, 0.5) for f in faces]
    (tmp_path / "a.ply").write_bytes("\n".join(header).encode("cp1252") + b"".join(body) + bytes(4))
    mesh = Mesh.load(tmp_path / "a.ply")
    assert_array_equal(mesh.vertices, VERTICES)
    assert_array_equal(mesh.point_data["depth"], -np.arange(7, dtype="i2"), strict=True)
    assert area(mesh) == 1.5


@given(st.integers(4, 12), st.integers(0, 2**16), st.sampled_from(["obj", "off", "ply"]))
def test_a_star_shaped_polygon_keeps_its_area_and_its_side(tmp_path_factory, n, seed, kind):
    rng = np.random.default_rng(seed)
    radii, turns = rng.uniform(0.1, 1, n), 2 * np.pi * np.arange(n) / n
    axes = np.linalg.qr(rng.normal(size=(3, 2))).Q.T
    rows = [f"{x} {y} {z}" for x, y, z in (radii * [np.cos(turns), np.sin(turns)]).T @ axes]
    face = " ".join(map(str, [n, *range(n)]))
    ply = f"ply\nformat ascii 1.0\nelement vertex {n}" + "".join(f"\nproperty double {a}" for a in "xyz")
    lines = {
        "obj": [*(f"v {row}" for row in rows), "f " + " ".join(str(i + 1) for i in range(n))],
        "off": ["OFF", f"{n} 1 0", *rows, face + " 255 0 0"],
        "ply": [ply, "element face 1", "property list uchar int vertex_indices", "end_header", *rows, face],
    }
    (path := tmp_path_factory.mktemp("star") / f"star.{kind}").write_text("\n".join(lines[kind]))
    mesh = Mesh.load(path)
    assert area(mesh) == pytest.approx(radii @ np.roll(radii, 1) * np.sin(2 * np.pi / n) / 2)
    assert (trimesh.triangles.cross(mesh.vertices[mesh.faces]) @ np.cross(*axes) > 0).all()


@pytest.mark.parametrize("tetrahedra", [False, True])
def test_quadratic_cells_give_the_skin_of_their_volume(tmp_path, tetrahedra):
    pyvista = pytest.importorskip("pyvista")
    from vtkmodules.vtkFiltersGeometry import vtkLinearToQuadraticCellsFilter

    block = pyvista.ImageData(dimensions=(3, 4, 5)).to_hexahedra()
    quadratic = vtkLinearToQuadraticCellsFilter()
    quadratic.SetInputData(block.triangulate() if tetrahedra else block)
    quadratic.Update()
    pyvista.wrap(quadratic.GetOutput()).save(tmp_path / "block.vtu")
    mesh = Mesh.load(tmp_path / "block.vtu")
    assert area(mesh) == pytest.approx(2 * (2 * 3 + 3 * 4 + 2 * 4)) and not mesh.point_data


def edited_glb(path, geometry, change):
    raw = trimesh.Scene(geometry).export(file_type="glb")
    (size,) = struct.unpack_from("<I", raw, 12)
    header = json.loads(raw[20 : 20 + size])
    change(header, header["meshes"][0]["primitives"][0])
    text = json.dumps(header).encode().ljust(4 * size)
    path.write_bytes(
        raw[:8] + struct.pack("<II", len(raw) + 3 * size, len(text)) + b"JSON" + text + raw[20 + size :]
    )
    return path


def test_glb_keeps_its_colours_beside_a_material_and_its_faces_beside_lines(tmp_path):
    box = trimesh.creation.box()
    box.visual.vertex_colors = np.arange(32).reshape(8, 4)

    def add_material(header, part):
        header["materials"], part["material"] = [{"pbrMetallicRoughness": {}}], 0

    mesh = Mesh.load(edited_glb(tmp_path / "a.glb", [box, trimesh.load_path(np.eye(3))], add_material))
    assert_array_equal(mesh.point_data["green"], np.arange(1, 32, 4))
    assert area(mesh) == 6


@pytest.mark.parametrize(
    ("change", "feature"),
    [
        (lambda header, _: header.update(extensionsRequired=["KHR_draco_mesh_compression"]), "draco"),
        (lambda header, _: header.update(extensionsRequired=["EXT_meshopt_compression"]), "meshopt"),
        (
            lambda header, part: header["accessors"][part["attributes"]["POSITION"]].update(sparse={}),
            "sparse",
        ),
        (lambda _, part: part.update(mode=6), "fans"),
    ],
)
def test_a_glb_feature_that_would_be_misread_is_named(tmp_path, change, feature):
    with pytest.raises(ValueError, match=f"{feature}.*cannot be read"):
        Mesh.load(edited_glb(tmp_path / "a.glb", trimesh.creation.box(), change))
