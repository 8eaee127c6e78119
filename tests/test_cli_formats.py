"""Files of other tools go in, and grids and arrays come out."""

import bz2
import gzip
import lzma
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyvista
import xarray
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from manifold_convres import ManifoldRegressor, load
from manifold_convres.cli import main
from manifold_convres.io import _table, predict_grid, read_table
from manifold_convres.io._numbers import degrees
from manifold_convres.manifolds import Angles, LonLat, Quaternions

LON, LAT = np.linspace(-10, 10, 11), np.linspace(6, -6, 7)
X = np.stack(np.meshgrid(LON, LAT), axis=2).reshape(-1, 2)
TABLE = pd.DataFrame({"lon": X[:, 0], "lat": X[:, 1], "t": 280 + X[:, 0] / 4 - X[:, 1] / 2})
CSV, BLANKS = TABLE.to_csv(index=False).encode(), TABLE.to_csv(index=False, header=False, sep=" ")
GRID = xarray.Dataset(
    {"t": (("lat", "lon"), TABLE.t.to_numpy().reshape(7, 11), {"units": "K", "long_name": "air"})},
    {"lat": LAT, "lon": LON},
)
FIT = "--lonlat lon,lat --target t -o model -q"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return main(shlex.split(command))


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data/table.csv", CSV)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["by hand"]}).to_excel(book, sheet_name="about")
        TABLE.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)


def lettered(form):
    cells = TABLE.assign(
        lon=[form(abs(v), "EW"[v < 0]) for v in TABLE.lon], lat=[form(abs(v), "NS"[v < 0]) for v in TABLE.lat]
    )
    return lambda path: cells.to_csv(path, index=False)


PACKED = {"t": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280, "_FillValue": -32768}}
WRITERS = {
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "a.csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "a.txt.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "a.zip": zipped,
    "a.parquet": TABLE.set_index("lon").to_parquet,
    "a.xlsx": workbook,
    "packed.nc": lambda path: GRID.to_netcdf(path, encoding=PACKED),
    "classic.grd": lambda path: GRID.expand_dims(time=1).to_netcdf(path, engine="scipy"),
    "stations.nc": TABLE.to_xarray().to_netcdf,
    "seconds.csv": lettered(lambda size, letter: f"{size:.0f}°00'00.0\"{letter}"),
    "letter first.csv": lettered(lambda size, letter: f"{letter} {size}"),
    "colons.csv": lettered(lambda size, letter: f"{size:.0f}:00{letter.lower()}"),
    "COLVAR": lambda path: path.write_text(
        f"#! FIELDS lon lat t\n#! SET min_lon -pi\n{BLANKS}#! FIELDS lon lat t\n"
    ),
    "gstools.txt": lambda path: path.write_text(f"# lon, lat, t\n{BLANKS}"),
    "segments.txt": lambda path: path.write_text(f"lon lat t\n> -Z1 first\n{BLANKS}>\n>last one\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_numbers(name):
    WRITERS[name](Path(name))
    table = read_table(Path(name), ["lon", "lat", "t"], None, {"lon": "EW", "lat": "NS"})
    assert_array_equal(table.numbers(["lon", "lat", "t"]), TABLE)


@given(st.integers(0, 179), st.integers(0, 59), st.integers(0, 599), st.sampled_from("EW"))
def test_minutes_and_seconds_add_to_the_degrees(whole, minutes, tenths, letter):
    size = whole + minutes / 60 + tenths / 36_000
    cells = [f"{whole}° {minutes}' {tenths / 10}\" {letter}", f"-{whole}:{minutes}:{tenths / 10}"]
    assert_allclose(degrees(cells, 0, "EW"), [size if letter == "E" else -size, -size])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "lon,lat,t\n10N,5E,1\n", "'10N' in column 'lon', on line 2 of a.csv, is not E or W"),
        ("a.csv", "lon,lat,t\n10°61'E,5N,1\n", "60 minutes"),
        ("a.csv", "lon,lat,t\n10,5,1\n11,6,3 W\n", "'3 W' in column 't'"),
        ("a.geojson", '{"type": "FeatureCollection"}', "format is not read"),
        ("a.kml", '<?xml version="1.0"?>\n<kml></kml>', "format is not read"),
        ("a.asc", "ncols 4\nnrows 6\n", "format is not read"),
        ("a.h5", "\x89HDF\r\n\x1a\n\0\0\0\0", "format is not read"),
        ("a.csv.gz", "not packed", "Cannot read a.csv.gz"),
        ("a.nc", "text", "as a NetCDF file"),
        ("a.xlsx", "text", "as an Excel workbook"),
        ("a.parquet", "text", "as a Parquet file"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(name, content, cause, capsys):
    Path(name).write_text(content, encoding="utf-8")
    assert run(f"fit {name} {FIT}") == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet", "a.xlsx", "packed.nc"])
def test_the_limit_is_on_what_a_file_unpacks_to(name, monkeypatch):
    WRITERS[name](Path(name))
    monkeypatch.setattr(_table, "MAX_FILE_BYTES", 500)
    with pytest.raises(ValueError, match="unpacks to more"):
        read_table(Path(name), ["t"], None)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.xlsx", "openpyxl", "excel"),
        ("a.parquet", "pyarrow.parquet", "parquet"),
        ("packed.nc", "netCDF4", "netcdf"),
    ],
)
def test_a_missing_reader_names_its_install_command(name, module, extra, monkeypatch, capsys):
    WRITERS[name](Path(name))
    monkeypatch.setitem(sys.modules, module, None)
    assert run(f"fit {name} {FIT}") == 1
    assert f"pip install 'manifold_convres[{extra}]'" in capsys.readouterr().err


def test_a_grid_with_holes_is_filled_on_its_own_nodes_with_its_units():
    GRID.where(GRID.lon != 2).to_netcdf("holes.nc", encoding=PACKED)
    assert run(f"fit holes.nc {FIT}") == run("predict model holes.nc --std --gradient -o out.nc") == 0
    out = xarray.load_dataset("out.nc")
    xarray.testing.assert_allclose(out.prediction, GRID.t, rtol=0, atol=0.1)
    assert (out.prediction.long_name, out.prediction_std.units, out.gradient_east.units) == (
        "prediction of air",
        "K",
        "K rad-1",
    )
    assert_allclose(out.prediction.actual_range, [274.5, 285.5], atol=0.1)


def test_time_in_a_grid_must_be_named_and_comes_back_as_dates(capsys):
    days = xarray.DataArray(np.arange(4.0), {"time": pd.date_range("2024-02-27", periods=4)})
    (GRID + days).to_netcdf("days.nc")
    assert run(f"fit days.nc {FIT}") == 1
    assert "Add --coords time" in capsys.readouterr().err
    assert run(f"fit days.nc --coords time {FIT}") == run("predict model days.nc -o same.nc") == 0
    xarray.testing.assert_allclose(
        xarray.load_dataset("same.nc").prediction, (GRID + days).t, rtol=0, atol=0.1
    )
    assert run("predict model --grid 2,2,0.5 --region 0 4 0 2 2024-02-28 2024-02-29 -o out.nc") == 0
    out = xarray.load_dataset("out.nc").prediction
    assert out.dims == ("time", "lat", "lon")
    assert out.sel(time="2024-02-28T12", lat=0, lon=4) == pytest.approx(282.5, abs=0.01)
    Path("serial.csv").write_text("lon,lat,time\n0,0,45350\n")
    assert run("predict model serial.csv -o out.csv") == 1
    assert "spreadsheet's day numbers" in capsys.readouterr().err


def test_a_projected_grid_spans_the_samples_and_is_the_one_that_python_gives():
    P = np.array([500_030, 5_000_030]) + np.random.default_rng(0).uniform(0, 900, (200, 2))
    pd.DataFrame({"east": P[:, 0], "north": P[:, 1], "z": P[:, 0] - 5e5}).to_csv("utm.csv")
    assert run("fit utm.csv --coords east,north --target z -o model -q") == 0
    assert run("predict model --grid 100,500 --std -o out.nc") == 0
    out = xarray.load_dataset("out.nc")
    assert_array_equal(out.east, 5e5 + 100 * np.arange(11))
    assert_allclose(out.prediction - (out.east - 5e5), 0, atol=0.01)
    xarray.testing.assert_identical(out, predict_grid(load("model"), (100, 500), std=True))


@pytest.fixture(scope="module")
def regional():
    return ManifoldRegressor(LonLat()).fit(X, TABLE.t)


@pytest.mark.parametrize(
    ("step", "east", "count"),
    [
        ("1m", 1, 61),
        ("30s", 1, 121),
        (0.0166667, 1, 61),
        (0.0833, 10, 121),
        (0.667, 2, 4),
        (0.3, 1, 4),
        (0.125, 1, 9),
    ],
)
def test_a_rounded_step_stands_for_the_exact_one(regional, step, east, count):
    lon = predict_grid(regional, step, (0, east, 0, 0)).lon
    assert len(lon) == count and lon[-1] == (0.9 if step == 0.3 else east)


def test_a_mask_leaves_out_what_is_far_from_the_samples(regional):
    grid = predict_grid(regional, 10, mask=True, std=True)
    assert grid.in_support.sel(lon=0, lat=0) and not grid.in_support.sel(lon=100, lat=50)
    assert_array_equal(grid.prediction_std.notnull(), grid.in_support)


def test_angles_in_radians_get_a_grid_in_degrees():
    P = np.random.default_rng(0).uniform(-np.pi, np.pi, (400, 2))
    grid = predict_grid(ManifoldRegressor(Angles(degrees=False)).fit(P, np.cos(P[:, 1])), 90)
    assert_allclose(grid.prediction.sel(angle_1=0), [-1, 0, 1, 0, -1], atol=1e-3)


@pytest.mark.parametrize(
    ("manifold", "columns", "arguments", "cause"),
    [
        (None, 2, ["1m"], "one of arc"),
        (None, 2, [[1, 2, 3]], "one step or one for each"),
        (None, 2, [1, (0, 1, "a", 2)], "number or a date"),
        (None, 2, [1, (1, 0, 0, 1)], "low and the high end"),
        (None, 4, [1], "up to three"),
        (Quaternions(), 4, [1], "up to three"),
    ],
)
def test_a_grid_that_makes_no_sense_is_refused(manifold, columns, arguments, cause):
    model = ManifoldRegressor(manifold).fit(np.eye(columns), np.arange(columns))
    with pytest.raises(ValueError, match=cause):
        predict_grid(model, *arguments)


def test_parquet_keeps_its_types(regional):
    regional.save("model")
    frame = TABLE.assign(id=pd.array([None, *range(76)], "Int64"), name="=a", day=pd.Timestamp("2024-01-31"))
    frame.to_parquet("a.parquet")
    assert run("predict model a.parquet -o out.parquet") == run("predict model a.parquet -o out.csv") == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="prediction"), frame)
    assert pd.read_csv("out.csv").name[0] == "'=a"


def test_cell_data_is_fitted_at_the_centres_and_a_tensor_goes_back_as_one_array(capsys):
    block = pyvista.ImageData(dimensions=(6, 6, 6)).cast_to_unstructured_grid()
    weights = np.arange(18.0).reshape(3, 6)
    block.cell_data["stress"], block.point_data["heat"] = block.cell_centers().points @ weights, np.ones(216)
    block.save("block.vtu")
    assert run("fit block.vtu --target stress -o model -q") == run("predict model block.vtu -o out.vtu") == 0
    out = pyvista.read("out.vtu")
    assert_allclose(out.point_data["prediction"], block.points @ weights, atol=1e-2)
    assert_array_equal(out.cell_data["stress"], block.cell_data["stress"])
    assert (
        run("fit block.vtu --target stress,heat -o other")
        == run("fit block.vtu --target strain -o other")
        == 1
    )
    assert (
        "on the cells but 'heat' on the points" in (said := capsys.readouterr().err)
        and "'heat', 'stress'" in said
    )


def test_values_on_the_faces_of_a_ply_file():
    head = "ply\nformat ascii 1.0\nelement vertex 4\n" + "".join(f"property float {c}\n" for c in "xyz")
    faces = "element face 2\nproperty list uchar int vertex_indices\nproperty float p\nend_header\n"
    Path("a.ply").write_text(f"{head}{faces}0 0 0\n3 0 0\n3 3 0\n0 3 0\n3 0 1 2 7\n3 0 2 3 8\n")
    assert_array_equal(
        read_table(Path("a.ply"), ["p"], None).numbers(["x", "y", "p"]), [[2, 1, 7], [1, 2, 8]]
    )


def test_a_pyvista_object_is_a_manifold_and_is_left_as_it_is():
    ball = pyvista.Sphere()
    before = ball.copy()
    model = ManifoldRegressor(ball).fit(ball.points[::3], ball.points[::3, 2])
    assert_allclose(model.predict(ball.points), ball.points[:, 2], atol=1e-4)
    assert ball == before
