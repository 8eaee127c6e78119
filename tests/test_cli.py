"""The commands, from files to files."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file
from scipy.spatial.transform import Rotation
from shapes import error

from manifold_convres import ManifoldClassifier, ManifoldRegressor, load
from manifold_convres._util._atomic import atomic_write
from manifold_convres.cli import main
from manifold_convres.manifolds import LonLat, Mesh

FIT = "fit samples.csv --lonlat lon,lat --target height"


def run(command):
    try:
        return main(shlex.split(command))
    except SystemExit as stop:
        return stop.code


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """In a new folder, write a table of the height sin(lat) and of a wind, and a model of the height."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(0, 2 * np.pi, 200), np.arcsin(rng.uniform(-1, 1, 200))
    table = pd.DataFrame(
        {"id": [f"{i:04}" for i in range(200)], "lon": np.degrees(lon), "lat": np.degrees(lat)}
    )
    table = table.assign(height=np.sin(lat), u=-np.sin(lat) * np.cos(lon), v=np.sin(lon))
    table.to_csv("samples.csv", index=False)
    ManifoldRegressor(LonLat(), solver="construct").fit(table[["lon", "lat"]], table.height).save("model")
    return table


def test_fit_reports_and_predict_keeps_rows_and_columns(samples, capsys):
    samples.loc[[3, 50], "height"] = np.nan
    samples.to_csv("samples.csv", index=False)
    assert run(f"{FIT} -o new") == 0
    report = capsys.readouterr()
    for line in (
        "points: 198",
        "skipped: 2 rows",
        "dimension: 2",
        "charts: ",
        "cross-validated error: ",
        "between the samples: ",
    ):
        assert line in report.out
    assert report.err

    Path("queries.csv").write_text("LAT,note,lon\n30.0,007,10\n,gap,5\n-60,last,350\n")
    assert run("predict new --std --gradient queries.csv -o out.csv") == 0
    assert "left empty: 1 row without" in capsys.readouterr().out
    lines, out = Path("out.csv").read_text().splitlines(), pd.read_csv("out.csv")
    assert lines[0] == "LAT,note,lon,prediction,prediction_std,gradient_east,gradient_north"
    assert lines[1].startswith("30.0,007,10,")
    assert lines[2] == ",gap,5,,,,"
    assert_allclose(out.iloc[[0, 2], 3:], [[0.5, 0, 0, 0.75**0.5], [-(0.75**0.5), 0, 0, 0.5]], atol=1e-3)


def test_a_european_table_gives_the_same_model_and_comes_back_european(samples):
    Path("euro.csv").write_text("Messung\n" + samples.to_csv(sep=";", decimal=",", index=False), "utf-8-sig")
    for name in "samples", "euro":
        assert run(f"{FIT.replace('samples', name)} -o {name}.model") == 0
        assert run(f"predict {name}.model {name}.csv -o {name}.out.csv") == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("euro.out.csv", sep=";", decimal=","), pd.read_csv("samples.out.csv")
    )


def test_a_grid_becomes_netcdf():
    assert run("predict model --grid 2.5 --region 170 -170 -10 90 --std -o map.nc") == 0
    with netcdf_file("map.nc", mmap=False) as file:
        lon, lat, values = (file.variables[name] for name in ("lon", "lat", "prediction"))
        assert_array_equal(lon[:], np.arange(170, 191, 2.5))
        assert (lat.units, values.dimensions) == (b"degrees_north", ("lat", "lon"))
        assert_allclose(values[:] - np.sin(np.radians(lat[:]))[:, None], 0, atol=1e-3)
        assert {"prediction_std", "in_support"} < set(file.variables)


def test_a_saved_classifier_predicts_its_labels(samples, capsys):
    sides = samples.lat.gt(0).map({True: "north", False: "=south"}).astype(object)
    ManifoldClassifier(LonLat(), solver="construct").fit(samples[["lon", "lat"]], sides).save("sides")
    Path("queries.csv").write_text("lon,lat\n10,60\n200,-60\n")
    assert run("predict sides queries.csv -o out.npz") == 0
    with np.load("out.npz") as out:
        assert out["prediction"].tolist() == ["north", "=south"]

    Path("queries.csv").write_text("lon,lat\n10,60\n5,\n200,-60\n")
    assert run("predict sides queries.csv -o out.csv --plot map.png") == 0
    assert Path("out.csv").read_text().splitlines()[1:] == ["10,60,north", "5,,", "200,-60,'=south"]
    assert run("predict sides queries.csv --std -o out.csv") == 1
    assert "need a regressor" in capsys.readouterr().err


@pytest.mark.parametrize("out", ["map.nc", "map.ply"])
def test_formats_of_numbers_take_numbered_classes_and_refuse_named_ones(samples, out, capsys):
    ball = trimesh.creation.icosphere(2)
    ball.export("ball.ply")
    X = samples[["lon", "lat"]].to_numpy()
    manifold, X, where = (LonLat(), X, "--grid 30") if out == "map.nc" else (None, ball.vertices, "ball.ply")
    for name, labels in ("named", ["low", "high"]), ("numbered", [3, 7]):
        y = np.take(labels, X[:, -1] > 0)
        ManifoldClassifier(manifold, solver="construct").fit(X, y).save(name)
    assert run(f"predict named {where} -o {out}") == 1
    assert "classes are text" in capsys.readouterr().err and not Path(out).exists()
    assert run(f"predict numbered {where} -o {out}") == 0
    if out == "map.nc":
        with netcdf_file(out, mmap=False) as file:
            assert_array_equal(file.variables["prediction"][[0, -1], 0], [3, 7])
    else:
        assert_array_equal(Mesh.load(out).point_data["prediction"], load("numbered").predict(X))


def test_fit_can_train_the_charts(samples):
    predictions = {}
    for solver in "construct", "train":
        assert run(f"{FIT} --solver {solver} -q -o {solver}") == 0
        assert load(solver).solver == solver
        assert run(f"predict {solver} samples.csv -o out.csv") == 0
        predictions[solver] = pd.read_csv("out.csv").prediction
    assert error(predictions["train"], samples.height) < 0.05
    assert error(predictions["train"], predictions["construct"]) > 1e-9


def test_wind_in_radians_from_npz_to_npz(samples):
    np.savez("wind.npz", where=np.radians(samples[["lon", "lat"]]), wind=samples[["u", "v"]], year=2024)
    assert run("fit wind.npz --lonlat where --radians --target wind --vector-field -o wind") == 0
    assert run("predict wind wind.npz -o out.npz") == 0
    with np.load("out.npz") as out:
        assert out["year"] == 2024
        assert_allclose(np.c_[out["prediction_wind_0"], out["prediction_wind_1"]], out["wind"], atol=1e-3)
    assert run("predict wind wind.npz --divergence --curl -o out.npz") == 0
    with np.load("out.npz") as out:
        model = load("wind")
        assert_allclose(out["curl"], model.predict_curl(out["where"]))
        assert_allclose(out["divergence"], model.predict_divergence(out["where"]))


@pytest.mark.parametrize("option", ["--angles 1,2", "--coords 1,2,3", "--quaternions 1,2,3,4"])
def test_other_coordinates_in_a_table_without_a_header(option):
    q = Rotation.random(300, 0).as_quat()
    X = {"a": 180 * q, "c": q, "q": q}[option[2]]
    y = np.cos(np.radians(X[:, 0])) if option[2] == "a" else X[:, 0] * X[:, 1]
    np.savetxt("points.xyz", np.c_[X, y, np.ones(300)])
    assert run(f"fit points.xyz {option} --target 5 --weight 6 -o new") == 0
    assert run("predict new points.xyz -o out.csv") == 0
    assert_allclose(pd.read_csv("out.csv").prediction, y, atol=1e-3)


@pytest.mark.parametrize("suffix", [".ply", ".vtu"])
def test_a_mesh_gets_its_missing_values_back_in_the_file_s_order(suffix):
    if suffix != ".ply":
        pytest.importorskip("pyvista")
    ball = trimesh.creation.icosphere(2)
    ball.vertex_attributes["heat"] = np.where(np.arange(162) % 4, ball.vertices[:, 2], np.nan)
    ball.export("ball.ply")
    assert run("fit ball.ply --target heat -o new") == 0
    assert run(f"predict new ball.ply --gradient -o out{suffix}") == 0
    out = Mesh.load(f"out{suffix}")
    assert isinstance(load("new").manifold, Mesh)
    assert_array_equal(out.faces, ball.faces)
    assert_array_equal(out.point_data["heat"], ball.vertex_attributes["heat"])
    assert_allclose(out.point_data["prediction"], ball.vertices[:, 2], atol=1e-3)
    along_z = out.point_data["gradient_z"] if suffix == ".ply" else out.point_data["gradient"][:, 2]
    assert_allclose(along_z, 1 - ball.vertices[:, 2] ** 2, atol=0.05)


@pytest.mark.parametrize("coords", ["", "--coords a,b,c"])
def test_samples_in_a_table_can_lie_on_a_mesh_file(coords):
    ball = trimesh.creation.icosphere(2)
    ball.export("ball.obj")
    X = ball.triangles_center if coords else ball.vertices
    pd.DataFrame(X, columns=list("abc")).assign(heat=X[:, 0]).to_csv("heat.csv")
    assert run(f"fit heat.csv --mesh ball.obj {coords} --target heat -o new") == 0
    assert run("predict new ball.obj -o out.csv") == 0
    assert_allclose(pd.read_csv("out.csv").prediction, ball.vertices[:, 0], atol=0.01)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit samples.csv -o model", "required: --target"),
        ("fit samples.csv --target height -o model", "Say where the samples are"),
        ("fit absent.csv --lonlat a,b --target c -o model", "absent.csv: No such file"),
        ("fit samples.csv --lonlat lon,lat --target hieght -o model", "Did you mean 'height'"),
        ("fit samples.csv --lonlat lat,lon --target height -o model", "swapped"),
        ("fit samples.csv --lonlat lon --target height -o model", "needs 2 columns"),
        ("fit samples.csv --mesh box.off --target height -o model", "200 rows but box.off has 8 vertices"),
        ("fit bad.csv --lonlat lon,lat --target height -o model", "(3, 95), on line 4 of bad.csv"),
        ("fit bad.csv --lonlat lon,gap --target height -o model", "column 'gap', on line 3 of bad.csv"),
        ("fit box.off --target heat -o model", "no column 'heat'"),
        (f"{FIT} --radians -o model", "look like degrees"),
        (f"{FIT} -o samples.csv", "would"),
        (f"{FIT} -o bad.csv", "would replace"),
        (f"{FIT} -o absent/model", "does not exist"),
        (f"{FIT} -o .", "is a folder"),
        (f"{FIT} -o model --plot map.gif", "must end in"),
        (f"{FIT} -o same.png --plot same.png", "given twice"),
        ("predict samples.csv samples.csv -o bad.csv", "not a manifold_convres model"),
        ("predict model bad.csv -o samples.csv", "on line 4 of bad.csv"),
        ("predict model samples.csv -o ./samples.csv", "given twice"),
        ("predict model samples.csv --columns lon,lat,u -o bad.csv", "takes 2 coordinates"),
        ("predict model box.off -o bad.csv", "--columns"),
        ("predict model samples.csv -o out.ply", "a mesh needs a mesh"),
        ("predict model -o bad.csv", "POINTS, or --grid"),
        ("predict model --grid 0.001 -o map.nc", "limit is 60,000,000"),
        ("predict model --grid -1 -o map.nc", "positive step"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(command, cause, capsys):
    Path("bad.csv").write_text("lon,lat,height,gap\n1,2,,1\n2,3,4,\n3,95,5,1\n")
    trimesh.creation.box().export("box.off")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(command) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_write_is_whole_or_absent_and_keeps_links_and_permissions():
    target, link = Path("private.txt"), Path("link.txt")
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(KeyboardInterrupt), atomic_write(link) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    with atomic_write(link) as temporary:
        assert (temporary.parent, temporary.stat().st_mode & 0o777) == (target.resolve().parent, 0o600)
        temporary.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


@pytest.mark.parametrize("command", [f"{FIT} -o new", "predict model --grid 5 --region 0 60 0 40 -o map.nc"])
def test_plot_draws_a_picture_in_colour(command):
    assert run(f"{command} --plot map.png") == 0
    assert np.ptp(imread("map.png")[..., :3], axis=2).mean() > 0.03


def test_the_demo_is_about_as_accurate_as_scipy_and_saves_its_picture(capsys):
    assert run("demo") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    ours, theirs = (float(row[-3]) for row in rows if row[:1] in (["ManifoldRegressor,"], ["SciPy"]))
    assert ours < 1.05 * theirs < 1
    assert imread("demo.png").shape[1] > 1000


def test_the_module_runs_as_a_program():
    command = [sys.executable, "-m", "manifold_convres", "predict", "model", "samples.csv", "-o", "out.tsv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stderr, done.stdout.splitlines()[0]) == ("", "points: 200")
