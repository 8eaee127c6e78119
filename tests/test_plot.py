"""Pictures show the right values in the right places, on every manifold."""

import base64
import gzip
import json
import sys
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.collections import PathCollection, PolyCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.exceptions import NotFittedError

from manifold_convres import Atlas, ManifoldClassifier, ManifoldRegressor, datasets, plot
from manifold_convres.manifolds import Angles, LonLat, Mesh, Quaternions
from manifold_convres.plot import _flat, _solid

AWKWARD = r"$\nope_{ US$ </script><b>5%{x}</b> é"
KINDS = ["globe", "radians", "torus", "circle", "mesh", "cloud", "plane", "lifted", "rotations"]


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(_flat, "_PIXELS", 12_800)
    monkeypatch.setattr(_solid, "_SIDE", 120)
    yield
    pyplot.close("all")


def lonlat(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.c_[rng.uniform(-180, 180, n), np.degrees(np.arcsin(rng.uniform(-1, 1, n)))]


def tilt(X):
    return LonLat().embed(X) @ [0, 1, 2]


def fit(manifold, X, y, **options):
    return ManifoldRegressor(manifold, solver="construct", **options).fit(X, y)


@cache
def case(kind):
    ring, lobes = datasets.make_torus(600), datasets.make_mesh_field(400)
    turns = datasets.make_rotations(300)
    manifold, X, y = {
        "globe": (LonLat(), lonlat(600), tilt(lonlat(600))),
        "radians": (LonLat(degrees=False), np.radians(lonlat(600)), tilt(lonlat(600))),
        "torus": (Angles(), ring.coordinates, ring.y),
        "circle": (Angles(), ring.coordinates[:, :1], np.sin(np.radians(ring.coordinates[:, 0]))),
        "mesh": (Mesh(lobes.X, lobes.faces), lobes.X, lobes.X[:, 2]),
        "cloud": (None, ring.X, ring.y),
        "plane": (None, ring.coordinates, ring.coordinates[:, 0]),
        "lifted": (None, datasets.lift(ring, 8).X, ring.y),
        "rotations": (Quaternions(), turns.coordinates, turns.y),
    }[kind]
    return fit(manifold, X, y), X, y


def axes(projection=None):
    return Figure().add_subplot(projection=projection)


def painted(ax):
    """Return x, y and the value at every coloured pixel of ordinary axes."""
    image = ax.images[len(ax.images) // 2]
    values, (left, right, bottom, top) = image.get_array(), image.get_extent()
    rows, columns = np.nonzero(~np.ma.getmaskarray(values))
    x = left + (right - left) * (columns + 0.5) / values.shape[1]
    return x, bottom + (top - bottom) * (rows + 0.5) / values.shape[0], values.compressed()


def only(ax, kind):
    (found,) = (artist for artist in ax.collections if type(artist) is kind)
    return found


def script(page):
    return gzip.decompress(base64.b64decode(page.split('atob("')[1].partition('"')[0])).decode()


def traces(page):
    """Return the traces that a page hands to plotly, with their arrays decoded."""

    def decode(entry):
        if "bdata" not in entry:
            return entry
        return np.frombuffer(base64.b64decode(entry["bdata"]), entry["dtype"])

    code = script(page)
    start = code.index("[", code.rindex("Plotly.newPlot("))
    return json.JSONDecoder(object_hook=decode).raw_decode(code, start)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_every_picture_draws_on_the_given_axes(kind):
    model, X, y = case(kind)
    pictures = [plot.atlas, plot.partition, plot.tangent_planes, plot.prediction, plot.spread, plot.gradient]
    pictures += [lambda m, ax: plot.error(m, X, y, ax=ax), lambda m, ax: plot.field(X, y, m.manifold, ax=ax)]
    figure = Figure(figsize=(8, 4), dpi=40)
    for picture, ax in zip(pictures, figure.subplots(2, 4).flat, strict=True):
        assert picture(model, ax=ax) is ax
        assert ax.has_data()
    figure.draw_without_rendering()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(("kind", "to_degrees"), [("globe", 1), ("radians", 180 / np.pi)])
def test_a_map_has_each_value_at_its_own_coordinates(kind, to_degrees):
    x, y, values = painted(plot.prediction(case(kind)[0], ax=axes()))
    assert len(values) > 0.99 * 12_800
    assert_allclose(values, tilt(np.c_[x, y] * to_degrees), atol=1e-3)


def test_the_whole_globe_is_projected_with_equal_areas():
    ax = plot.prediction(case("globe")[0])
    cells = only(ax, QuadMesh)
    corners = np.degrees(cells.get_coordinates().data)
    middles = (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2
    assert ax.name == "mollweide"
    assert np.abs(cells.get_array().ravel() - tilt(middles)).max() < 1e-3


@given(st.floats(-180, 360), st.floats(1, 150), st.floats(-80, 40))
def test_a_regional_map_frames_its_points_wherever_they_are(west, width, south):
    X = np.random.default_rng(0).uniform((west, south), (west + width, south + 30), (200, 2))
    wrapped = np.c_[(X[:, 0] + 180) % 360 - 180, X[:, 1]]
    ax = plot.field(wrapped, X[:, 1], LonLat(), ax=axes(), colorbar=False)
    left, right = ax.get_xlim()
    assert ((X[:, 0] - left) % 360 < right - left).all()
    assert right - left < 1.1 * width + 3


def test_places_without_samples_are_left_blank():
    X = lonlat(1500)
    X = X[X[:, 1] > -30]
    _, y, _ = painted(plot.prediction(fit(LonLat(), X, tilt(X)), ax=axes()))
    assert -55 < y.min() < -30


def test_error_is_prediction_minus_target_on_a_scale_centred_on_zero():
    model, X, y = case("globe")
    ax = plot.error(model, X, y - 2, ax=axes())
    assert_allclose(painted(ax)[2], 2, atol=1e-3)
    assert_allclose(ax.images[0].get_clim(), (-2, 2), atol=1e-3)
    assert ax.get_title() == "Error (RMSE 2)"


def test_spread_and_output_choose_what_is_drawn():
    X = lonlat(600)
    noise = np.random.default_rng(1).normal(size=(600, 2)) * [0.01, 0.3]
    model = fit(LonLat(), X, tilt(X)[:, None] + noise)
    for output, size in enumerate([0.01, 0.3]):
        assert np.median(painted(plot.spread(model, output=output, ax=axes()))[2]) == pytest.approx(size, 0.3)


@given(st.floats(-89, 89), st.floats(-180, 180))
def test_a_mesh_shows_its_near_side_from_any_direction(elevation, azimuth):
    ball, toward = trimesh.creation.icosphere(3), LonLat().embed(np.array([[azimuth, elevation]]))[0]
    ax = plot.field(ball.vertices, ball.vertices @ toward, ball, view=(elevation, azimuth), ax=axes())
    x, y, depth = painted(ax)
    assert len(depth) == pytest.approx(np.pi * 60**2, rel=0.03)
    assert depth.min() > -0.1
    assert_allclose(x**2 + y**2 + depth**2, 1, atol=0.02)


def test_a_cloud_shows_its_near_side_unmirrored():
    X = datasets.make_sphere(5000).X
    x, y, values = painted(plot.field(X, X @ [1, 2, 3], view=(0, 0), ax=axes()))
    inner = x**2 + y**2 < 0.6
    x, y = x[inner], y[inner]
    assert np.median(np.abs(values[inner] - np.sqrt(1 - x**2 - y**2) - 2 * x - 3 * y)) < 0.1


def test_a_plate_is_never_seen_edge_on():
    across = np.random.default_rng(0).uniform(size=(2000, 2)) @ [[0.5, -(0.75**0.5), 0], [0, 0, 1]]
    x, y, _ = painted(plot.field(across + 1e6, across[:, 2], ax=axes()))
    assert np.ptp(x) == pytest.approx(np.ptp(y), rel=0.1)


def test_arrows_point_uphill_on_a_map():
    ax = plot.gradient(case("globe")[0], ax=axes())
    arrows = only(ax, Quiver)
    step = 1e-4 * np.eye(2)
    slopes = np.stack([tilt(arrows.XY + h) - tilt(arrows.XY - h) for h in step], axis=1)
    # The map stretches east and west, so a direction on the sphere is drawn as (east / cos(lat), north).
    slopes[:, 0] /= np.cos(np.radians(arrows.XY[:, 1])) ** 2
    turn = np.angle((arrows.U + 1j * arrows.V) / (slopes @ [1, 1j]))
    assert np.quantile(np.abs(turn), 0.95) < 0.01


def test_arrows_point_uphill_on_a_mesh():
    arrows = only(plot.gradient(case("mesh")[0], view=(0, 40), ax=axes()), Quiver)
    assert arrows.V.min() > -1e-3
    assert arrows.V.mean() > 0.5


def test_a_vector_field_is_drawn_as_its_arrows_over_its_length():
    X = lonlat(600)
    wind = np.c_[np.cos(np.radians(X[:, 1])), np.zeros(len(X))]
    ax = plot.gradient(fit(LonLat(), X, wind, vector_field=True), ax=axes())
    _, y, speed = painted(ax)
    assert_allclose(speed, np.cos(np.radians(y)), atol=1e-2)
    assert_allclose(only(ax, Quiver).U, 1, atol=0.05)


def test_a_classifier_is_drawn_as_classes_chances_and_mistakes():
    X = lonlat(600)
    labels = np.where(X[:, 1] > 0, "north", AWKWARD)
    model = ManifoldClassifier(LonLat(), solver="construct").fit(X, labels)
    for output in None, 1:
        _, y, values = painted(plot.prediction(model, output=output, ax=axes()))
        assert np.mean((values > 0.5) == (y > 0)) > 0.95
    assert painted(plot.error(model, X, np.where(X[:, 1] > 0, AWKWARD, "north"), ax=axes()))[2].mean() > 0.95
    plot.overview(model).draw_without_rendering()
    assert traces(plot.page(model, X, labels))[0]["colorbar"]["ticktext"][1] == "north"
    with pytest.raises(ValueError, match="needs a regressor"):
        plot.spread(model)


def test_tangent_planes_touch_the_sphere_from_outside():
    atlas = Atlas(radius=0.5).fit(datasets.make_sphere(3000).X)
    squares = only(plot.tangent_planes(atlas, ax=axes()), PolyCollection).get_paths()
    assert len(squares) == len(atlas.levels_[0])
    corners = np.concatenate([square.vertices for square in squares])
    assert np.linalg.norm(corners, axis=1).max() == pytest.approx(np.hypot(1, 0.1 * 2**0.5), abs=0.01)


def test_drawn_weights_sum_to_one():
    ax = plot.partition(case("circle")[0], ax=axes())
    x, weights = np.concatenate([line.get_xydata() for line in ax.lines]).T
    at = np.unique(x[np.isfinite(x)], return_inverse=True)[1]
    assert_allclose(np.bincount(at, weights[np.isfinite(x)]), np.ones(2000))


def test_a_large_atlas_is_shown_at_a_legible_level():
    atlas = Atlas(manifold=LonLat()).fit(lonlat(10_000))
    level = next(i for i, charts in enumerate(atlas.levels_) if len(charts) <= 500)
    assert level > 0
    assert (
        plot.atlas(atlas, ax=axes()).get_title().startswith(f"Level {level}: {len(atlas.levels_[level])} of")
    )


@pytest.mark.parametrize("kind", ["globe", "circle", "mesh", "cloud"])
def test_every_level_can_be_drawn(kind):
    model = case(kind)[0]
    for level in range(len(model.atlas_.levels_)):
        assert plot.atlas(model, level=level, ax=axes()).has_data()


@pytest.mark.parametrize("X", [[[1.0, 2, 3]], [[0.0, 0], [1, 1]], np.arange(5.0)[:, None], np.eye(6)])
def test_tiny_constant_fits_have_pictures(X, tmp_path):
    model = fit(None, X, np.ones(len(X)))
    plot.save(tmp_path / "fit.png", model, X, np.ones(len(X)))
    assert Image.open(tmp_path / "fit.png").width > 500


def test_convergence_gives_the_measured_slope():
    sizes = np.array([10, 100, 1000])
    ax = plot.convergence(sizes, 5.0 / sizes**2, label=AWKWARD, rate=1.5, ax=axes())
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text().endswith("é, slope -2.00")
    assert_allclose(np.divide(*np.diff(np.log(ax.lines[1].get_xydata()), axis=0)[0, ::-1]), -1.5)


@pytest.mark.filterwarnings("error")
def test_titles_and_column_names_stay_text(tmp_path):
    _, X, y = case("torus")
    frame = pd.DataFrame(X, columns=[AWKWARD, "psi"])
    model = fit(Angles(), frame, y)
    figure = plot.overview(model, frame, y, title=AWKWARD, label=AWKWARD)
    figure.axes[0].set_xlabel(r"$\phi$")
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "fit.svg")
    shown = "\n".join(ElementTree.parse(tmp_path / "fit.svg").getroot().itertext())
    assert shown.count(AWKWARD) == 5  # the title, two axes and two colour bars
    assert "\N{GREEK PHI SYMBOL}" in shown

    plot.save(tmp_path / "fit.html", model, title=AWKWARD, label=AWKWARD)
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert r"<h1>$\nope_{ US$ &lt;/script&gt;&lt;b&gt;5%{x}&lt;/b&gt; é</h1>" in page
    first = traces(page)[0]
    for text in first["colorbar"]["title"]["text"], first["hovertemplate"]:
        assert r"&#36;\nope_{ US&#36; &lt;/script&gt;&lt;b&gt;5&#37;{x}&lt;/b&gt; é" in text


def test_the_page_of_a_globe_is_whole_and_holds_the_fit():
    model, X, y = case("globe")
    page = plot.page(model, X, y + 1)
    assert "src=" not in page and "plotly.js v" in script(page) and len(page) < 5e6
    fitted, _, error = (trace for trace in traces(page) if "intensity" in trace)
    assert [fitted["visible"], error["visible"]] == [True, False]
    assert_allclose(fitted["intensity"], fitted["y"] + 2 * fitted["z"], atol=1e-3)
    assert_allclose(error["intensity"], -1, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "shape"), [("mesh", "mesh3d"), ("lifted", "scatter3d"), ("circle", "scatter3d")]
)
def test_pages_show_surfaces_and_clouds(kind, shape):
    assert {trace["type"] for trace in traces(plot.page(*case(kind)))} == {shape}


def test_a_missing_extra_is_named_and_nothing_is_written(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "plotly.graph_objects", None)
    with pytest.raises(ImportError, match="extra 'html'"):
        plot.save(tmp_path / "fit.html", case("globe")[0])
    assert not list(tmp_path.iterdir())


def test_a_failed_picture_leaves_the_old_file(tmp_path):
    model, X, y = case("globe")
    (path := tmp_path / "fit.PNG").write_text("old")
    with pytest.raises(ValueError, match="600 rows but y has 5"):
        plot.save(path, model, X, y[:5])
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, X, y: plot.save("fit.docx", model), "must end in"),
        (lambda model, X, y: plot.prediction(model, output=1), "no output 1"),
        (lambda model, X, y: plot.atlas(model, level=40), "no level 40"),
        (lambda model, X, y: plot.tangent_planes(model, level=-1), "infinite radius"),
        (lambda model, X, y: plot.prediction(model, ax=axes("3d")), "ordinary axes"),
        (lambda model, X, y: plot.prediction(case("mesh")[0], ax=axes("hammer")), "ordinary axes"),
        (lambda model, X, y: plot.error(model, X, np.c_[y, y]), "2 columns"),
        (lambda model, X, y: plot.partition(case("cloud")[0].atlas_), "keeps no samples"),
        (lambda model, X, y: plot.field(X, X), "one column"),
        (lambda model, X, y: plot.field(X, y[1:]), "shape .599,"),
        (lambda model, X, y: plot.field(X[:, ::-1], y, LonLat()), "swapped"),
        (lambda model, X, y: plot.overview(model, y=y), "needs the points"),
        (lambda model, X, y: plot.convergence([1, 2], [1, 0]), "positive"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(*case("globe"))


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        plot.prediction(ManifoldRegressor())


def test_missing_values_are_left_blank():
    _, X, y = case("globe")
    for values in np.where(X[:, 0] < 0, np.nan, y), np.ma.masked_where(X[:, 0] < 0, y):
        shown = painted(plot.field(X, values, LonLat(), ax=axes()))[2]
        assert np.isin(shown, y[X[:, 0] >= 0]).all()
        assert len(shown) == pytest.approx(12_800 / 2, rel=0.05)


def test_three_angles_are_drawn_as_slices_with_each_value_in_its_place():
    X = np.random.default_rng(0).uniform(-180, 180, (1500, 3))
    ax = plot.prediction(fit(Angles(), X, np.sin(np.radians(X)) @ [1, 2, 4], degree=2), ax=axes())
    x, y, values = painted(ax)
    third = np.where(y > 225, np.where(x > 225, 0, -90), np.where(x > 225, 180, 90))
    angles = np.c_[x - 450 * (x > 225), y - 450 * (y > 225), third]
    assert np.median(np.abs(values - np.sin(np.radians(angles)) @ [1, 2, 4])) < 0.05
    assert (ax.get_xlabel(), ax.texts[0].get_text()) == ("angle 1", "angle 3: -90°")


def test_a_volume_is_drawn_by_its_skin():
    box, X = trimesh.creation.box(), np.random.default_rng(0).uniform(-0.5, 0.5, (1000, 3))
    model = fit(Mesh(box.vertices, box.faces, solid=True), X, X[:, 2])
    _, y, values = painted(plot.prediction(model, view=(0, 0), ax=axes()))
    assert_allclose(values, y, atol=1e-3)
    assert {trace["type"] for trace in traces(plot.page(model))} == {"mesh3d"}


def test_sparse_samples_are_marked_on_a_map_across_the_date_line():
    X = np.array([[175.0, 0], [-175, 5], [179, 9]])
    marks = only(plot.prediction(fit(LonLat(), X, X[:, 1]), ax=axes()), PathCollection).get_offsets()
    assert_allclose(np.sort(marks[:, 0] % 360), [175, 179, 185])
    assert np.ptp(marks[:, 0]) == pytest.approx(10)


@pytest.mark.parametrize("kind", ["globe", "cloud", "mesh", "rotations"])
def test_every_wrong_class_is_marked(kind):
    model, X, _ = case(kind)
    classifier = ManifoldClassifier(model.manifold, solver="construct", degree=1).fit(X, X[:, 0] > 0)
    labels = classifier.predict(X) ^ (np.arange(len(X)) < 7)
    assert len(only(plot.error(classifier, X, labels, ax=axes()), PathCollection).get_offsets()) == 7
