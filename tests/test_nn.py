import io
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebvander
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

from manifold_convres import nn


def by_definition(network, x):
    """The class as the paper states it: every row and channel, through torch's own convolution."""
    z = torch.zeros(len(x), network.n_channels, network.in_features, dtype=x.dtype)
    z[:, 0] = x
    for block in network.blocks:
        hidden = z
        for layer in block.layers:
            padded = functional.pad(hidden, (0, layer.weight.shape[2] - 1))
            hidden = functional.conv1d(padded, layer.weight, layer.bias).relu()
        z = z + hidden
    weight = network.readout_weight
    return torch.einsum("ncr,krc->nk", z[:, :, : weight.shape[1]], weight) + network.readout_bias


def run(function, X, **options):
    builder = nn.NetworkBuilder(X.shape[1], **options)
    return builder.compile(function(builder.input))(torch.tensor(X)).numpy()


def value_and_gradient(network, X):
    x = torch.tensor(X, requires_grad=True)
    y = network(x)
    return y.detach().numpy(), torch.autograd.grad(y.sum(), x)[0].numpy()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(*[st.integers(1, 5)] * 6)
def test_forward_is_the_definition(in_features, n_blocks, n_channels, depth, kernel_size, out_features):
    torch.manual_seed(0)
    network = nn.ConvResNet(in_features, n_blocks, n_channels, depth, kernel_size, out_features).double()
    x = torch.randn(7, in_features, dtype=torch.float64)
    assert network(x).shape == ((7,) if out_features == 1 else (7, out_features))
    torch.testing.assert_close(network(x).reshape(7, -1), by_definition(network, x))
    assert network.size()[:4] == (n_blocks, depth, n_channels, kernel_size)


@pytest.mark.parametrize("n_blocks", [1, 8, 64])
def test_initial_output_and_gradients_are_moderate_at_any_depth(n_blocks):
    torch.manual_seed(0)
    network = nn.ConvResNet(3, n_blocks=n_blocks)
    y = network(torch.randn(200, 3))
    y.square().mean().backward()
    assert 0.01 < y.std() < 2
    assert all(0 < weights.grad.norm() < 100 for weights in network.parameters())


def test_network_learns_in_a_plain_torch_loop():
    torch.manual_seed(0)
    x = functional.normalize(torch.randn(600, 3))
    y = torch.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]
    network = nn.ConvResNet(3, n_blocks=2, n_channels=16)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-2)
    for _ in range(250):
        optimizer.zero_grad()
        functional.mse_loss(network(x[:400]), y[:400]).backward()
        optimizer.step()
    assert (network(x[400:]) - y[400:]).std() < 0.06 * y.std()


@pytest.mark.parametrize("make", [lambda: nn.ConvResNet(2, n_blocks=2), lambda: nn.multiplication_network(4)])
def test_export_keeps_the_function_for_any_batch(make):
    network, file = make(), io.BytesIO()
    batch = {"x": {0: torch.export.Dim("n")}}
    torch.export.save(torch.export.export(network, (torch.rand(4, 2),), dynamic_shapes=batch), file)
    x = torch.rand(9, 2)
    torch.testing.assert_close(torch.export.load(file).module()(x), network(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.ConvResNet(3, n_blocks=0), "n_blocks"),
        (lambda: nn.ConvResNet(3, kernel_size=2.5), "kernel_size"),
        (lambda: nn.ConvResNet(3)(torch.zeros(4, 2)), r"shape \(n, 3\)"),
        (lambda: nn.NetworkBuilder(3, kernel_size=1), "at least 2"),
        (lambda: nn.multiplication_network(levels=0), "levels"),
        (lambda: nn.multiplication_network(bound=0), "bound"),
        (lambda: nn.chart_determination_network([[0, 0]], [1, 2]), "radii"),
        (lambda: nn.chart_determination_network([[0, np.nan]], 1), "finite"),
        (lambda: nn.chart_determination_network([[0, 0]], 1, step="hard"), "step"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("levels", [1, 3, 10])
def test_square_attains_its_error_bounds(levels, rng):
    builder = nn.NetworkBuilder(1)
    network = builder.compile(nn.square(builder.input, levels))
    t = np.r_[rng.uniform(-1, 1, 2000), 2.0 ** -(levels + 1), 1e-12]
    value, slope = value_and_gradient(network, t[:, None])
    assert (value - t**2).min() >= -1e-16
    assert_allclose((value - t**2).max(), 4.0 ** -(levels + 1))
    assert_allclose(np.abs(slope[:, 0] - 2 * t).max(), 2.0**-levels)


@given(st.integers(1, 26), st.sampled_from([0.5, 1.0, 30.0]))
def test_product_holds_its_error_bounds(levels, bound):
    X = np.random.default_rng(levels).uniform(-bound, bound, (500, 2))
    value, gradient = value_and_gradient(nn.multiplication_network(levels, bound), X)
    assert np.abs(value - X.prod(axis=1)).max() <= bound**2 * (4.0 ** -(levels + 1) + 2e-15)
    assert np.abs(gradient - X[:, ::-1]).max() <= bound * (2.0**-levels + 1e-15)


@given(st.floats(-1, 1), st.floats(0, 1), st.integers(1, 12))
def test_product_identities_hold_at_every_level(a, w, levels):
    pairs = torch.tensor([[a, 0], [a, 1], [a, w], [a, 1 - w]], dtype=torch.float64)
    zero, same, part, rest = nn.multiplication_network(levels)(pairs).tolist()
    assert_allclose([zero, same, part + rest], [0, a, a], atol=1e-15)
    assert abs(part) <= 2 * w + 1e-15


def test_gate_makes_zero_exact_and_changes_nothing_else(rng):
    X = rng.uniform(-1, 1, (500, 2))
    # The small offset stands for the rounding that a product may leave.
    value = run(lambda x: nn.gated(nn.product(x[0], nn.relu(x[1])) + 1e-16, nn.relu(x[1])), X)
    assert_array_equal(value[X[:, 1] < 0], 0)
    assert_allclose(value, X[:, 0] * X[:, 1].clip(0), atol=1e-14)


def test_reciprocal_spans_five_decades():
    t = np.geomspace(1e-3, 1e2, 200)
    assert_allclose(run(lambda x: nn.reciprocal(x, 1e-3, 1e2), t[:, None]), 1 / t, rtol=1e-9)


@pytest.mark.parametrize(("n_coordinates", "degree"), [(1, 30), (2, 0), (2, 21), (3, 7), (7, 2)])
def test_chebyshev_series_equals_numpy(n_coordinates, degree, rng):
    powers = itertools.product(range(degree + 1), repeat=n_coordinates)
    exponents = np.array([a for a in powers if sum(a) <= degree])
    coef = rng.normal(size=(len(exponents), 3)) * [1, 1e3, 0]
    Z = np.r_[rng.uniform(-1, 1, (50, n_coordinates)), np.ones((1, n_coordinates))]
    terms = chebvander(Z, degree)[:, np.arange(n_coordinates), exponents].prod(axis=2)
    value = run(lambda z: nn.chebyshev_series(z, exponents, coef), Z)
    assert_allclose(value / [1, 1e3, 1], terms @ coef / [1, 1e3, 1], atol=1e-11)


@pytest.mark.parametrize("step", ["polynomial", "ramp"])
def test_chart_determination_is_its_formula_and_exactly_zero_outside(step, rng):
    centers, radii = rng.normal(size=(4, 3)), rng.uniform(1.5, 3, 4)
    X = np.r_[rng.normal(size=(500, 3)), 1e6 * rng.normal(size=(20, 3))]
    delta = ((X[:, None] - centers) ** 2).sum(axis=2) / radii**2
    expected = np.clip((1 - delta) / 0.25, 0, 1) if step == "ramp" else np.clip(1 - 4 * delta, 0, 1) ** 3
    value = nn.chart_determination_network(centers, radii, step)(torch.tensor(X)).numpy()
    assert_allclose(value, expected, atol=1e-13)
    assert_array_equal(value == 0, expected == 0)


@pytest.mark.parametrize("kernel_size", [2, 3, 4, 7, 9])
def test_built_network_is_literal_for_any_filter_length(kernel_size, rng):
    X, weights = rng.uniform(-1, 1, (20, 7)), rng.normal(size=(2, 7))
    builder = nn.NetworkBuilder(7, kernel_size)
    network = builder.compile(weights @ nn.square(builder.input) + 1)
    assert network.size().kernel_size == min(kernel_size, 7)
    assert_allclose(network(torch.tensor(X)), X**2 @ weights.T + 1, atol=1e-14)
    assert_allclose(by_definition(network, torch.tensor(X)), X**2 @ weights.T + 1, atol=1e-14)


def test_registers_serve_again_and_equal_layers_are_stored_once(rng):
    builder = nn.NetworkBuilder(1)
    state = builder.store(builder.input)
    for _ in range(5):
        builder.add_block((state, 2 * nn.square(state) - 1 - state))
    network, t = builder.compile(state), rng.uniform(-1, 1, (50, 1))
    assert_allclose(network(torch.tensor(t)), np.cos(32 * np.arccos(t[:, 0])), atol=1e-11)
    assert network.n_channels == 5
    assert network.size().n_stored < network.size().n_weights / 10


def test_dense_layers_are_inlined(rng):
    X, first, second = rng.normal(size=(30, 3)), rng.normal(size=(5, 3)), rng.normal(size=(4, 5))
    value = run(lambda x: nn.relu(first @ x - 0.1, then=[(second, np.ones(4))]), X)
    assert_allclose(value, ((X @ first.T - 0.1).clip(0) @ second.T + 1).clip(0), atol=1e-14)


def test_building_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    nn.multiplication_network(3)
    assert torch.equal(before, torch.get_rng_state())
