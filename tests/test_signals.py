"""The wide chart: signals, images, and clouds that are too sparse for tangent planes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from shapes import error
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from manifold_convres import ManifoldClassifier, ManifoldRegressor, load
from manifold_convres.fitting.trained._wide import filter_taps
from manifold_convres.nn.batched import forward, random_stack

SMALL = {"n_blocks": 2, "n_channels": 12, "degree": 1}


def pulses(n, seed):
    """A sawtooth pulse, anywhere on a wavy background. The class is the way that it leans."""
    rng, t = np.random.default_rng(seed), np.arange(24)
    lean, u = rng.choice([-1, 1], (n, 1)), t - rng.uniform(4, 20, (n, 1))
    background = gaussian_filter(rng.normal(size=(n, 24)), (0, 2))
    return 100 + (np.abs(u) < 2.5) * (0.5 + lean * u / 5) + background, lean[:, 0]


def blobs(n, seed):
    """Images of 6 by 8 pixels with two spots, and the width of the sharper."""
    rng, pixels = np.random.default_rng(seed), np.indices((6, 8)).reshape(2, -1).T
    places, widths = rng.uniform(0.5, [4.5, 6.5], (2, n, 1, 2)), rng.uniform(0.5, 1.5, (2, n, 1))
    return np.exp(-((pixels - places) ** 2).sum(axis=3) / widths**2).sum(axis=0), widths.min(axis=0)[:, 0]


@pytest.fixture(scope="module")
def classifier():
    return ManifoldClassifier(**SMALL).fit(*pulses(400, 0))


@pytest.fixture(scope="module")
def regressor():
    return ManifoldRegressor(**SMALL).fit(*blobs(500, 0))


def test_convolutions_halve_the_mistakes_of_neighbours_on_signals(classifier):
    X, y = pulses(2000, 1)
    assert 1 - classifier.score(X, y) < (1 - KNeighborsClassifier().fit(*pulses(400, 0)).score(X, y)) / 2
    assert classifier.predict_proba(X).max(axis=1).mean() == pytest.approx(classifier.score(X, y), abs=0.05)


def test_on_images_they_beat_neighbours_and_know_their_error(regressor):
    X, y = blobs(1000, 1)
    values, spread = regressor.predict(X, return_std=True)
    assert error(values, y) < error(KNeighborsRegressor().fit(*blobs(500, 0)).predict(X), y)
    assert 0.5 < regressor.cv_rmse_ / np.sqrt(np.mean((values - y) ** 2)) < 2
    assert np.mean(np.abs(values - y) < 1.96 * spread) > 0.85


@pytest.mark.parametrize(("name", "data", "length"), [("classifier", pulses, 5), ("regressor", blobs, 19)])
def test_the_exports_and_the_file_agree_with_the_kernel(name, data, length, request, tmp_path):
    model, X = request.getfixturevalue(name), data(7, 2)[0]
    expected, literal = model._outputs(X)[:, 0], model.to_convresnet()
    assert literal.blocks[0].kernel_sizes[1:] == [length, length]
    assert_allclose(literal(torch.tensor(X)), expected, rtol=0, atol=1e-8)
    assert_allclose(model.to_torch()(torch.tensor(X)), expected, rtol=0, atol=1e-10)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model")._outputs(X)[:, 0], expected)


def test_a_trial_gives_up_on_noise():
    X, y = pulses(300, 0)[0], np.random.default_rng(1).normal(size=300)
    model = ManifoldRegressor(**SMALL).fit(X, y)
    assert model.loss_history_ == []
    assert_array_equal(model.predict(X), ManifoldRegressor(solver="construct", **SMALL).fit(X, y).predict(X))


def test_columns_in_no_order_get_a_network_that_spans_them():
    X = np.random.default_rng(0).normal(size=(2500, 22))
    y = np.abs(X[:, 3] + X[:, 17])
    model = ManifoldRegressor(**SMALL).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.9
    assert_allclose(model.to_convresnet()(torch.tensor(X[:5])), model.predict(X[:5]), rtol=0, atol=1e-8)


@pytest.mark.parametrize("shape", [(30,), (64,), (6, 8), (8, 6), (28, 28)])
def test_filters_follow_the_shape_of_the_data(shape):
    X = gaussian_filter(np.random.default_rng(0).normal(size=(300, *shape)), (0, *[1] * len(shape))).reshape(
        300, -1
    )
    square = np.arange(X.shape[1]).reshape(-1, shape[-1])[:3, :3].ravel()
    assert_array_equal(filter_taps(X, 5), square if len(shape) == 2 else range(5))
    assert filter_taps(np.random.default_rng(1).permuted(X, axis=1), 5) is None


@given(taps=st.sets(st.integers(0, 8), min_size=1, max_size=6))
def test_the_float32_convolution_is_the_plain_one(taps):
    generator, taps = torch.Generator().manual_seed(0), np.array(sorted(taps))
    weights, z = (
        random_stack(1, 9, 2, 2, 4, 2, len(taps), generator),
        torch.randn(1, 5, 9, generator=generator),
    )
    weights[-1].normal_(generator=generator)
    expected = forward([weight.double() for weight in weights], 2, z.double(), taps)
    assert_allclose(forward(weights, 2, z, taps), expected, atol=1e-4)
