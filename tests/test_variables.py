"""Covariates, dates, missing cells, bounds, heavy tails, bad rows, angles and known noise."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import check_torch_embedding, error

from manifold_convres import ManifoldRegressor, load, plot
from manifold_convres.cli import main
from manifold_convres.fitting import find_bounds, find_outliers
from manifold_convres.io import read_table
from manifold_convres.manifolds import Angles, LonLat, Product, Quaternions

X, Q = np.random.default_rng(0).random((300, 2)), np.random.default_rng(1).uniform(0.1, 0.9, (1000, 2))
NOISE = np.random.default_rng(2).normal(size=300)


def hills(P):
    return np.sin(4 * P[:, 0]) * np.cos(3 * P[:, 1] - 1)


def rain(P):
    return np.maximum(hills(P) - 0.2, 0)


def wall(P):
    return np.exp(6 * hills(P))


def bearing(P):
    return 200 * (P[:, 0] - 0.5) + 40 * hills(P)


def stations(n, seed):
    U = np.random.default_rng(seed).random((n, 3))
    return U * [8, 5, 3000] + [176, 40, 0], 20 + hills(U) - 6.5 * 3 * U[:, 2]


LINKS = {
    "bounds": ({}, rain),
    "both bounds": ({"bounds": (0, 0.5)}, lambda P: rain(P).clip(max=0.5)),
    "upper tail": ({}, wall),
    "lower tail": ({}, lambda P: -wall(P)),
    "angle": ({"period": 360}, lambda P: bearing(P) % 360),
}


@pytest.fixture(scope="module", params=LINKS)
def linked(request):
    parameters, function = LINKS[request.param]
    model = ManifoldRegressor(solver="construct", **parameters).fit(X[:60], function(X[:60]))
    assert model._fitted.link is not None
    return model


def test_a_link_is_saved(linked, tmp_path):
    linked.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == linked.get_params()
    assert_array_equal(loaded.predict(Q, return_std=True), linked.predict(Q, return_std=True))


def test_derivatives_pass_through_a_link(linked):
    points, step = Q[:200], 1e-5
    steps = np.array(
        [[linked.predict(points + sign * step * axis) for sign in (-1, 0, 1)] for axis in np.eye(2)]
    )
    gradient, laplacian = (
        (steps[:, 2] - steps[:, 0]).T / 2 / step,
        np.diff(steps, 2, axis=1).sum((0, 1)) / step**2,
    )
    assert np.mean(np.isclose(linked.predict_gradient(points), gradient, 1e-4, 1e-6)) > 0.98  # not at a kink
    assert np.mean(np.isclose(linked.predict_laplacian(points), laplacian, 1e-2, 0.1)) > 0.98


def test_the_exports_pass_through_a_link(linked):
    points, values = torch.tensor(Q[:20]), linked.predict(Q[:20])
    assert_allclose(linked.to_torch()(points), values)
    assert_allclose(linked.to_convresnet()(points).detach(), values, atol=1e-6 * np.abs(values).max())


def test_an_interval_holds_the_prediction_and_widens_with_its_coverage(linked):
    (low, high), (lower, higher) = linked.predict_interval(Q, 0.5), linked.predict_interval(Q)
    assert (np.diff([lower, low, linked.predict(Q), high, higher], axis=0) >= 0).all()


def test_a_plain_interval_is_the_normal_one():
    model = ManifoldRegressor().fit(X, hills(X) + 0.1 * NOISE)
    values, spread = model.predict(Q, return_std=True)
    assert_allclose(model.predict_interval(Q), [values - 1.96 * spread, values + 1.96 * spread], atol=1e-4)


def test_rain_and_its_intervals_are_never_negative_unless_bounds_are_off():
    model = ManifoldRegressor().fit(X, rain(X))
    assert model.predict(Q).min() == model.predict_interval(Q)[0].min() == 0
    assert ManifoldRegressor(bounds=None).fit(X, rain(X)).predict_interval(Q)[0].min() < 0


def test_ties_from_rounding_or_from_a_design_are_no_bounds():
    assert np.isinf(find_bounds(np.c_[np.round(5 * X[:, 0]), np.arange(300) % 10])).all()


def test_a_steep_wall_is_fitted_as_well_as_its_logarithm_by_hand():
    y, low = wall(X) * np.exp(0.05 * NOISE), wall(Q) < 1
    by_hand = np.exp(ManifoldRegressor().fit(X, np.log(y)).predict(Q))
    values = ManifoldRegressor().fit(X, y).predict(Q)
    assert error(values[low], wall(Q)[low]) < 3 * error(by_hand[low], wall(Q)[low])


@pytest.mark.parametrize("start", [0, -180])
def test_bearings_cross_the_wrap_and_keep_their_convention(start):
    model = ManifoldRegressor(period=360).fit(X, (bearing(X) + 3 * NOISE) % 360 + start)
    values, spread = model.predict(Q, return_std=True)
    assert start <= values.min() < values.max() <= start + 360
    assert np.std((values - start - bearing(Q) + 180) % 360) < 3 / 2
    assert [model.cv_rmse_, np.median(spread)] == pytest.approx([3, 3], rel=0.3)


@pytest.mark.parametrize(("code", "count"), [(1e20, 1), (-9999, 30), (-99, 5), (9.96921e36, 90)])
def test_codes_do_no_harm_and_are_named(code, count):
    y = hills(X) + 0.02 * NOISE
    model = ManifoldRegressor().fit(X, np.r_[np.full(count, code), y[count:]])
    assert_array_equal(model.outliers_, range(count))
    assert_allclose(model.predict(Q), ManifoldRegressor().fit(X[count:], y[count:]).predict(Q), atol=1e-9)


def test_a_region_of_codes_is_discounted_but_a_plateau_is_not():
    region, known = X[:, 0] > 0.8, np.ones((300, 1), bool)
    for value, expected in ((-9999, region), (-1000, np.zeros(300, bool))):
        assert_array_equal(
            find_outliers(lambda: X, np.where(region, value, hills(X))[:, None], known)[:, 0], expected
        )


@pytest.mark.parametrize(
    ("period", "y"),
    [(None, np.zeros(300)), (None, rain(X) > 0), (360, bearing(X) % 360), (24, 9 * X[:, 0] + 20)],
)
def test_a_code_among_constants_classes_or_angles(period, y):
    assert_array_equal(ManifoldRegressor(period=period).fit(X, np.r_[999, y[1:]]).outliers_, [0])


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("copies", [1, 3])
def test_wrong_readings_within_the_range_of_the_data_are_discounted(noise, copies):
    P, y = np.tile(X, (copies, 1)), np.tile(hills(X), copies) + noise * np.resize(NOISE[1:], 300 * copies)
    wrong = np.flatnonzero(np.abs(hills(X)) > 0.6)[:3]
    clean = ManifoldRegressor().fit(np.delete(P, wrong, axis=0), np.delete(y, wrong))
    y[wrong] *= -1
    model = ManifoldRegressor().fit(P, y)
    assert_array_equal(model.outliers_, wrong)
    assert_allclose(model.predict(Q), clean.predict(Q), atol=1e-9)
    assert model.cv_rmse_ == pytest.approx(clean.cv_rmse_)


@pytest.mark.parametrize("y", [hills(X) + 0.3 * NOISE, (X[:, 0] > 0.5) + hills(X) / 9, rain(X), wall(X)])
def test_noise_jumps_and_walls_hold_no_outliers(y):
    assert not len(ManifoldRegressor(solver="construct").fit(X, y).outliers_)


def test_targets_at_a_bound_are_censored():
    """A fit that passes through the zeros themselves must bend at the edge of the rain, and rings."""
    through = ManifoldRegressor(solver="construct", bounds=None).fit(X, rain(X)).predict(Q).clip(0)
    assert error(ManifoldRegressor(solver="construct").fit(X, rain(X)).predict(Q), rain(Q)) < error(
        through, rain(Q)
    )


def test_a_repeated_code_just_past_the_data_is_one_but_a_top_score_is_not():
    depths, scores = (
        np.where(NOISE > 1.3, -9999, 4000 * hills(X) - 4000),
        np.minimum(np.round(50 + 60 * X[:, 0]), 99),
    )
    found = find_outliers(lambda: X, np.c_[depths, scores], np.ones((300, 1), bool))
    assert_array_equal(found, np.c_[NOISE > 1.3, np.zeros(300, bool)])


def test_neighbouring_extremes_support_each_other():
    y, pair = hills(X), np.argsort(np.linalg.norm(X - X[0], axis=1))[:2]
    y[pair] = 40, 60
    model = ManifoldRegressor().fit(X, y)
    assert not len(model.outliers_)
    assert model.predict(X[pair]).min() > 20


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(12, 500), st.sampled_from(["normal", "uniform", "laplace"]))
def test_ordinary_noise_has_few_outliers(seed, n, kind):
    rng = np.random.default_rng(seed)
    Y = getattr(rng, kind)(size=(n, 1))
    assert find_outliers(lambda: rng.random((n, 2)), Y, np.ones((n, 1), bool)).sum() <= (n < 50)


def test_a_code_in_one_output_costs_the_others_nothing():
    Y = np.c_[hills(X), X[:, 0] + 0.1 * NOISE]
    Y[7, 0] = -9999
    model = ManifoldRegressor().fit(X, Y)
    assert_array_equal(model.outliers_, [7])
    assert_allclose(model.predict(Q)[:, 1], ManifoldRegressor().fit(X, Y[:, 1]).predict(Q), atol=1e-9)


def test_missing_cells_and_cells_without_weight_are_not_measured():
    Y = np.c_[hills(X) + 0.1 * NOISE, X[:, 0] + 0.1 * NOISE[::-1]]
    measured = np.c_[X[:, 0] < 0.6, X[:, 1] < 0.7]
    for model in (
        ManifoldRegressor().fit(X, np.where(measured, Y, np.nan)),
        ManifoldRegressor().fit(X, np.where(measured, Y, 5), measured * 1.0),
    ):
        for j, rows in enumerate(measured.T):
            alone = ManifoldRegressor().fit(X[rows], Y[rows, j])
            assert_allclose(np.array(model.predict(Q, True))[..., j], alone.predict(Q, True), atol=1e-6)
            assert model.cv_rmse_[j] == pytest.approx(alone.cv_rmse_)


@pytest.mark.parametrize("n", [1, 2, 5, 40, 300])
def test_without_noise_the_samples_come_back(n):
    y = hills(X[:n]) + 0.1 * NOISE[:n]
    model = ManifoldRegressor(noise=0).fit(X[:n], y)
    assert_allclose(model.predict(X[:n]), y, atol=1e-10)
    assert_allclose(model.predict(X[:n] + 1e-7), y, atol=1e-3)


def test_given_noise_decides_how_much_is_smoothed():
    y = hills(X) + 0.1 * NOISE
    little, right, much = (ManifoldRegressor(noise=noise).fit(X, y) for noise in (0.01, 0.1, 3))
    assert np.std(little.predict(X) - y) < np.std(right.predict(X) - y) < np.std(much.predict(X) - y)
    assert np.std(right.predict(Q) - hills(Q)) < 0.1 / 2
    assert np.median(right.predict(Q, return_std=True)[1]) == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        (
            {"bounds": (-1, None)},
            lambda y: np.where(np.arange(300) == 5, -2, y),
            "outside bounds.*at index 5",
        ),
        ({"bounds": (1, 0)}, None, "low must be less"),
        ({"bounds": "positive"}, None, "bounds must be"),
        ({"bounds": (0, 1), "period": 360}, None, "only one"),
        ({"period": 0}, None, "period must be"),
        ({"noise": -1}, None, "noise must be"),
        ({"noise": 0, "solver": "train"}, None, "cannot reproduce"),
        ({}, lambda y: np.c_[y, y * np.nan], "only NaN in column 1"),
        ({}, lambda y: np.where(y > 0, y, np.nan)[:, None], "NaN"),
        ({}, lambda y: np.c_[y, y + np.inf], "inf"),
    ],
)
def test_contradictions_are_refused(parameters, change, message):
    with pytest.raises(ValueError, match=message):
        ManifoldRegressor(**parameters).fit(X, change(hills(X)) if change else hills(X))


def test_two_values_at_one_site_cannot_be_reproduced():
    with pytest.raises(ValueError, match="at index 3 and at index 300"):
        ManifoldRegressor(noise=0).fit(np.r_[X, X[[3]]], np.r_[hills(X), 2])


def test_the_sphere_times_elevation_learns_the_lapse_rate(tmp_path):
    (P, y), (T, truth) = stations(300, 0), stations(500, 1)
    model = ManifoldRegressor(Product(LonLat(), 1)).fit(P, y + 0.1 * NOISE)
    assert np.std(model.predict(T) - truth) < 0.1
    assert np.median(model.predict_gradient(T)[:, 2]) == pytest.approx(-6.5e-3, rel=0.05)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(T), model.predict(T))
    plot.save(tmp_path / "map.png", model)


@pytest.mark.parametrize(
    "factors", [(Angles(), 1), (2, Angles()), (Quaternions(), LonLat()), (Product(1), 1)]
)
def test_the_tangents_of_a_product_are_the_derivatives_of_its_embedding(factors):
    P = np.random.default_rng(0).uniform(-1, 1, (5, sum(getattr(f, "n_columns", f) or 1 for f in factors)))
    P[:, :4] /= np.linalg.norm(P[:, :4], axis=1, keepdims=True)
    product = Product(*factors).candidates(P)[0]
    E = product.n_coordinates(P.shape[1])
    slopes = [
        (product.embed(P + step) - product.embed(P - step)) / 2e-6 for step in 1e-6 * np.eye(P.shape[1])
    ]
    check_torch_embedding(product, P, np.stack(slopes, axis=2), atol=1e-6)
    assert product.tangent(P).frame.shape == (5, E, product.dim)


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_trend_beside_the_whole_sphere_is_not_lost(seed):
    P = np.random.default_rng(seed).uniform([0, -90, 0], [360, 90, 3000], (1200, 3))
    y = 30 * np.cos(np.radians(P[:, 1])) - 0.0065 * P[:, 2]
    for manifold, points in ((Product(LonLat(), 1), P), (None, np.c_[LonLat().embed(P[:, :2]), P[:, 2]])):
        model = ManifoldRegressor(manifold, "construct").fit(points[:800], y[:800])
        assert error(model.predict(points[800:]), y[800:]) < 0.05


def test_a_mesh_times_time():
    mesh = trimesh.creation.icosphere(2)
    P = np.c_[np.tile(mesh.vertices, (5, 1)), np.repeat(np.arange(5) * 3600, len(mesh.vertices))]
    model = ManifoldRegressor(Product(mesh, 1)).fit(P, P[:, 0] * P[:, 3] / 3600)
    assert error(model.predict(np.c_[mesh.vertices, np.full(162, 5400)]), 1.5 * mesh.vertices[:, 0]) < 0.02


def test_a_product_names_the_columns_that_it_needs():
    with pytest.raises(ValueError, match=r"use Product\(LonLat"):
        ManifoldRegressor(LonLat()).fit(*stations(20, 0))
    with pytest.raises(ValueError, match="needs 4 columns, but X has 3"):
        ManifoldRegressor(Product(LonLat(), 2)).fit(*stations(20, 0))


def test_dates_are_days_since_1970():
    days = np.c_[X[:, 0], 19_000 + np.round(100 * X[:, 1])]
    frame = pd.DataFrame({"x": X[:, 0], "date": pd.to_datetime(days[:, 1], unit="D", utc=True)})
    expected = ManifoldRegressor().fit(days, hills(X)).predict(days)
    assert_allclose(ManifoldRegressor().fit(frame, hills(X)).predict(frame), expected)


def test_the_command_line_takes_them_all(tmp_path, capsys):
    P, y = stations(300, 0)
    dates = pd.to_datetime(19_000 + P[:, 2] // 30, unit="D")
    table = pd.DataFrame({"lon": P[:, 0], "lat": P[:, 1], "date": dates, "t": y, "rain": rain(X)})
    table.loc[3, "t"], table.loc[5, "rain"] = -9999, np.nan
    data, model, out = (str(tmp_path / name) for name in ("data.csv", "model", "out.csv"))
    table.to_csv(data, index=False)
    fit = ["fit", data, "--lonlat", "lon,lat", "--coords", "date", "--target", "t,rain", "-o", model, "-q"]
    assert main([*fit, "--bounds", "1", "none"]) == 1
    assert re.search(r"outside bounds.* on line 2 of", capsys.readouterr().err)
    assert main(fit) == main(["predict", model, data, "-o", out, "--interval", "--gradient"]) == 0
    report, found = capsys.readouterr().out, pd.read_csv(out)
    assert "discounted: an outlier on line 5 of" in report
    assert "not measured: 1 empty cell" in report
    assert error(found["prediction_t"].to_numpy(), y) < 0.02
    assert found["prediction_rain_low"].min() == 0
    assert np.median(found["gradient_t_date"]) == pytest.approx(-6.5e-3 * 30, rel=0.1)
    assert "gradient_t_east" in found


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1970-01-02", "1970-01-03 12:00", "n/a", "1970-01-02T06:00+06:00"], [1, 2.5, np.nan, 1]),
        (["1970/01/02", "1970/02/01"], [1, 31]),
        (["2 Jan 1970"], [1]),
        (["02.01.1970"], [1]),
        (["02/01/1970", "13/01/1970"], [1, 12]),
        (["1/2/1970", "1/13/1970"], [1, 12]),
        (["1/1/1970", "1/2/1970"], "line 3.*the day or the month first"),
        (["1970-01-02", "1970-02-30"], "line 3.*no date"),
    ],
)
def test_dates_in_a_table(cells, expected, tmp_path):
    (path := tmp_path / "dates.csv").write_text("date,id\n" + "".join(f"{cell},a\n" for cell in cells))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_table(path, ["date"], None).numbers(["date"])
    else:
        assert_allclose(read_table(path, ["date"], None).numbers(["date"])[:, 0], expected)
