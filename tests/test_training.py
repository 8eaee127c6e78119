"""Trained charts: when they are used, what they gain, and that they are the networks they claim to be."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import error
from sklearn.neighbors import KNeighborsRegressor

from manifold_convres import ManifoldClassifier, ManifoldRegressor, load
from manifold_convres.fitting.trained import _ensembles, _every_chart
from manifold_convres.model._networks import Networks
from manifold_convres.nn.batched import forward, random_stack

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def sphere(n, seed=0, dim=2):
    X = np.random.default_rng(seed).normal(size=(n, dim + 1))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def circle(n, seed=0):
    return sphere(n, seed, dim=1)


def smooth(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] * X[:, -1]


def cliff(X):
    return (X[:, -1] + 0.3 * np.sin(3 * X[:, 0]) > 0) + 0.5 * X[:, 1]


def crease(X):
    return np.abs(X[:, 2] + 0.3 * X[:, 0] ** 2)


def rmse(model, function, X):
    return np.sqrt(np.mean((model.predict(X) - function(X)) ** 2, axis=0))


def trained_levels(model):
    return [level for level in model._fitted.groups[0].model.levels if isinstance(level.pieces, Networks)]


X, QUERIES = sphere(1000), sphere(10_000, 1)
NOISE = np.random.default_rng(2).normal(size=len(X))


@pytest.fixture(scope="module")
def at_cliff():
    return ManifoldRegressor().fit(X, cliff(X))


@pytest.fixture(scope="module")
def everywhere():
    return ManifoldRegressor(solver="train").fit(X, smooth(X))


@pytest.fixture(params=["at_cliff", "everywhere"])
def model(request):
    return request.getfixturevalue(request.param)


def test_training_beats_polynomials_at_a_jump_and_does_no_harm_elsewhere(at_cliff):
    constructed = ManifoldRegressor(solver="construct").fit(X, cliff(X))
    nearest = KNeighborsRegressor(1).fit(X, cliff(X))
    assert rmse(at_cliff, cliff, QUERIES) < rmse(constructed, cliff, QUERIES)
    assert rmse(at_cliff, cliff, QUERIES) ** 2 < rmse(nearest, cliff, QUERIES) ** 2 / 2
    far = QUERIES[np.abs(QUERIES[:, 2]) > 0.95]
    assert rmse(at_cliff, cliff, far) < 1e-6


@pytest.mark.parametrize(
    ("function", "noise"),
    [(crease, 0), (cliff, 0.05), (lambda X: np.c_[cliff(X), 1e3 * cliff(X) * X[:, 0], np.ones(len(X))], 0)],
    ids=["crease", "noisy jump", "several outputs"],
)
def test_other_breaks_gain_too(function, noise):
    y = (function(X).T + noise * NOISE).T
    auto = [rmse(ManifoldRegressor(random_state=seed).fit(X, y), function, QUERIES) for seed in range(2)]
    constructed = ManifoldRegressor(solver="construct").fit(X, y)
    assert np.all(np.mean(auto, axis=0) <= 0.95 * rmse(constructed, function, QUERIES))


def test_a_jump_in_one_output_does_not_spoil_a_smooth_one():
    def both(X):
        return np.c_[cliff(X), smooth(X)]

    auto, constructed = (ManifoldRegressor(solver=solver).fit(X, both(X)) for solver in ("auto", "construct"))
    assert np.all(rmse(auto, both, QUERIES) <= 1.1 * rmse(constructed, both, QUERIES))


@pytest.mark.parametrize(
    "y",
    [
        smooth(X) + 0.3 * NOISE,
        smooth(X) + NOISE * np.where(X[:, 0] > 0.7, 0.5, 0.001),
        np.where(np.arange(len(X)) % 200, smooth(X), -9999),
        1 / (1.01 - X[:, 0]),
        np.sin(X @ sphere(300, 3).T * np.arange(1, 301) / 3) @ (1 / np.arange(1, 301)),
    ],
    ids=["noise", "a noisy patch", "outliers", "a sharp peak", "rough"],
)
def test_auto_trains_nothing_without_a_break(y):
    assert ManifoldRegressor().fit(X, y).loss_history_ == []


def test_a_fit_that_trains_nothing_does_not_import_torch():
    code = (
        "import sys, numpy as np, manifold_convres as m; X = np.random.default_rng(0).random((300, 2));"
        "m.ManifoldRegressor().fit(X, np.sin(40 * X[:, 0])).predict(X); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_train_gives_every_finest_chart_a_network_and_they_carry_the_fit(everywhere):
    (level,) = trained_levels(everywhere)
    assert len(level.pieces.origins) == len(everywhere.atlas_.levels_[0]) and (level.gates == 1).all()
    nearest = KNeighborsRegressor(weights="distance").fit(X, smooth(X))
    assert rmse(everywhere, smooth, QUERIES) < rmse(nearest, smooth, QUERIES) / 5


def test_the_networks_learn_from_the_samples_and_not_from_the_constructed_charts(everywhere):
    constants = ManifoldRegressor(solver="construct", degree=0).fit(X, smooth(X))
    trained = ManifoldRegressor(solver="train", degree=0).fit(X, smooth(X))
    assert rmse(trained, smooth, QUERIES) < rmse(constants, smooth, QUERIES) / 5


def test_the_networks_learn_from_gradients():
    def waves(P):
        return np.sin(9 * P[:, 0]) * np.cos(7 * P[:, 1])

    P, Q = np.split(np.random.default_rng(0).random((2060, 2)), [60])
    (a, b), options = (P * [9, 7]).T, {"solver": "train", "degree": 0}
    gradients = np.c_[9 * np.cos(a) * np.cos(b), -7 * np.sin(a) * np.sin(b)]
    plain, sloped = (ManifoldRegressor(**options).fit(P, waves(P), gradients=g) for g in (None, gradients))
    assert rmse(sloped, waves, Q) < rmse(plain, waves, Q)
    assert error(sloped.predict_gradient(P), gradients) < error(plain.predict_gradient(P), gradients) / 2
    assert 0.3 < sloped.cv_rmse_ / rmse(sloped, waves, Q) < 3


def test_the_networks_learn_labels():
    model = ManifoldClassifier(solver="train").fit(X, X[:, 0] + NOISE > 0)
    assert len(model.loss_history_) == 1 and model.score(QUERIES, QUERIES[:, 0] > 0) > 0.85


def test_trained_charts_grow_to_average_noise_away():
    points = sphere(4000)
    y = points[:, 0] + np.random.default_rng(0).normal(size=4000)
    # A chart of the finest size has some fifty samples, whose mean alone is off by 0.14.
    assert rmse(ManifoldRegressor(solver="train").fit(points, y), lambda P: P[:, 0], QUERIES) < 0.1


@pytest.mark.parametrize("seed", range(2))
def test_beside_a_jump_the_laplacian_is_that_of_its_own_side(seed):
    rng = np.random.default_rng(seed)
    P, angles = rng.uniform(-1, 1, (3000, 2)), rng.uniform(0, 2 * np.pi, 300)
    model = ManifoldRegressor().fit(P, (np.hypot(*P.T) > 0.5) + P[:, 0] ** 2 + np.sin(P[:, 1]))
    Q = 0.7 * np.c_[np.cos(angles), np.sin(angles)]  # five and a half spacings outside
    assert np.sqrt(np.mean((model.predict_laplacian(Q) - 2 + np.sin(Q[:, 1])) ** 2)) < 0.5


def test_the_loss_history_falls(model):
    (history,) = model.loss_history_
    assert history.shape[1] == 2 and np.all(history[-10:].mean(axis=0) < history[:3].mean(axis=0))


def test_held_out_error_and_error_bars_describe_the_final_blend(at_cliff, everywhere):
    for model, function in ((at_cliff, cliff), (everywhere, smooth)):
        assert 0.6 < model.cv_rmse_ / rmse(model, function, QUERIES) < 1.7
        mean, std = model.predict(QUERIES, return_std=True)
        assert np.mean(np.abs(mean - function(QUERIES)) < 1.96 * std) > 0.9


def test_values_are_continuous_across_the_jump_and_the_edges_of_trained_charts(model):
    def at(t):
        return model.predict(np.c_[0.6 * np.sin(t), 0.8 * np.sin(t), np.cos(t)])

    t = np.linspace(0, 2 * np.pi, 5000)
    roughest = np.abs(np.diff(at(t), 2)).argsort()[-100:]
    low, high = t[roughest], t[roughest + 2]
    for _ in range(25):
        middle = (low + high) / 2
        left = np.abs(at(middle) - at(low)) > np.abs(at(high) - at(middle))
        low, high = np.where(left, low, middle), np.where(left, middle, high)
    assert np.abs(at(high) - at(low)).max() < 1e-6


@given(rows=st.lists(st.integers(0, 499), min_size=1, max_size=40))
def test_a_point_does_not_depend_on_its_batch(at_cliff, everywhere, rows):
    for model in (at_cliff, everywhere):
        assert_allclose(model.predict(QUERIES[rows]), model.predict(QUERIES[:500])[rows], rtol=0, atol=1e-12)


def test_predictions_far_from_the_data_stay_near_its_range(model):
    near = np.r_[X, QUERIES]
    low, high = np.quantile(model.predict(near), [0, 1])
    values = model.predict(np.r_[1e6 * QUERIES[:50], 1.1 * QUERIES[:500], np.zeros((1, 3))])
    assert np.abs(values - (low + high) / 2).max() <= 0.75 * (high - low)


def test_a_fit_repeats_whatever_torchs_state_and_leaves_that_state_alone(everywhere):
    seed, threads = torch.get_rng_state(), torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            again = ManifoldRegressor(solver="train").fit(X, smooth(X))
            gradient = again.predict_gradient(QUERIES[:50])
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(seed, torch.get_rng_state()) and threads == torch.get_num_threads()
    assert_allclose(again.predict(QUERIES), everywhere.predict(QUERIES), rtol=0, atol=1e-12)
    assert_allclose(gradient, everywhere.predict_gradient(QUERIES[:50]), rtol=0, atol=1e-10)


def test_the_size_of_a_block_of_charts_does_not_matter(everywhere, monkeypatch):
    monkeypatch.setitem(_every_chart._BLOCK, "cpu", 2**15)
    model = ManifoldRegressor(solver="train").fit(X, smooth(X))
    assert_allclose(model.predict(QUERIES), everywhere.predict(QUERIES), atol=1e-5)


def test_a_jump_that_is_cut_into_groups_still_gains(monkeypatch):
    """A trial on the worst group comes first, and it needs some hundreds of samples to show a gain."""
    monkeypatch.setattr(_ensembles, "_GROUP", 500)
    X = sphere(12_000)
    auto, constructed = (
        ManifoldRegressor(solver=solver).fit(X, cliff(X)) for solver in ("auto", "construct")
    )
    assert len(trained_levels(auto)[0].pieces.origins) > 2
    assert rmse(auto, cliff, QUERIES) < rmse(constructed, cliff, QUERIES)


def test_saving_and_pickling_keep_trained_charts(model, tmp_path):
    model.save(tmp_path / "model.npz")
    for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(QUERIES), model.predict(QUERIES))
        assert_array_equal(copy.loss_history_, model.loss_history_)


@given(st.integers(1, 3), st.integers(1, 2), st.sampled_from([None, 1, 2, 5]), st.integers(0, 2**16))
def test_the_kernel_gives_the_values_and_slopes_of_the_networks_in_torch(n_blocks, depth, taps, seed):
    generator = torch.Generator().manual_seed(seed)
    weights = random_stack(2, 3, 2, n_blocks, 5, depth, taps, generator)
    weights[-1].normal_(generator=generator)
    z = torch.tensor(QUERIES[:20], requires_grad=True)
    expected = forward([w.double() for w in weights], depth, z.expand(2, -1, -1)).clamp(-1, 2).mean(dim=0)
    networks = Networks(
        np.zeros((1, 3)), np.eye(3)[None], [w.numpy()[None] for w in weights], depth,
        np.array([[[-1.0, -1], [2, 2]]]), np.zeros(1, int), np.arange(3), "cpu",
    )  # fmt: skip
    networks.check(1, 3, 3, 2)
    only = np.zeros(20, int)
    jet = networks.jets(None, QUERIES[:20], np.arange(20), only, only, np.tile(np.eye(3), (20, 1, 1)))
    assert_allclose(jet[0], expected.detach(), atol=1e-12)
    assert_allclose(jet[1:4, :, 1].T, torch.autograd.grad(expected[:, 1].sum(), z)[0], atol=1e-12)


def test_networks_that_do_not_match_their_charts_are_refused(at_cliff):
    (level,) = trained_levels(at_cliff)
    pieces = level.pieces
    narrow = {"origins": pieces.origins[:, :2], "axes": pieces.axes[..., :2]}
    short = {"weights": [*pieces.weights[:-1], pieces.weights[-1][:, :, 1:]]}
    for change in (
        {"owners": pieces.owners + 99},
        {"weights": pieces.weights[1:]},
        {"depth": 0},
        narrow,
        short,
    ):
        with pytest.raises(ValueError, match="networks do not match"):
            replace(level, pieces=replace(pieces, **change)).check(3, 1)


@pytest.mark.parametrize(
    ("parameters", "function"),
    [
        ({"solver": "train", "n_blocks": 2, "n_channels": 6, "depth": 2, "kernel_size": 2}, smooth),
        ({"solver": "auto", "n_channels": 8}, cliff),
    ],
)
def test_the_literal_network_equals_predict(parameters, function):
    points = sphere(100) if function is smooth else circle(200)
    model = ManifoldRegressor(degree=2, **parameters).fit(points, function(points))
    (level,) = trained_levels(model)
    assert level.pieces.weights[0].shape[3] == parameters["n_channels"] and len(level.pieces.weights) == 5
    queries = sphere(200, 1, points.shape[1] - 1)
    assert_allclose(model.to_convresnet()(torch.tensor(queries)), model.predict(queries), rtol=0, atol=1e-8)


@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_a_few_points_train_to_something_sensible(n):
    model = ManifoldRegressor(solver="train").fit(X[:n], 5 + X[:n, 0])
    truth = 5 + QUERIES[:, 0]
    assert error(model.predict(QUERIES), truth) <= 1.1 * error(5 + X[:n, 0].mean(), truth)
    assert np.isfinite(model.cv_rmse_)


def test_training_is_indifferent_to_offsets_and_scales(everywhere):
    model = ManifoldRegressor(solver="train").fit(5e6 + 10 * X, 1e-9 * smooth(X))
    error = np.sqrt(np.mean((1e9 * model.predict(5e6 + 10 * QUERIES) - smooth(QUERIES)) ** 2))
    assert error < 1.5 * rmse(everywhere, smooth, QUERIES)


def test_verbose_shows_a_bar_for_training(capsys):
    ManifoldRegressor(solver="train", verbose=True).fit(X[:60], X[:60, 0])
    assert "Training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"device": "cuda:63"}, "cannot find"),
        ({"device": "gpu"}, "device must be"),
        ({"n_blocks": 0}, "n_blocks"),
        ({"n_channels": 10**6}, "n_channels"),
    ],
)
def test_bad_training_parameters_are_refused_before_any_work(parameters, message):
    with pytest.raises(ValueError, match=message):
        ManifoldRegressor(**parameters).fit(X, X[:, 0])


@needs_gpu
@pytest.mark.parametrize(("solver", "function"), [("train", smooth), ("auto", cliff)])
def test_a_gpu_fit_repeats_and_is_as_good_as_the_cpu(solver, function):
    cpu, gpu, again = (
        ManifoldRegressor(solver=solver, device=device).fit(X, function(X))
        for device in ("cpu", "cuda", "cuda")
    )
    assert_array_equal(gpu.predict(QUERIES), again.predict(QUERIES))
    assert rmse(gpu, function, QUERIES) == pytest.approx(rmse(cpu, function, QUERIES), rel=0.15)
