"""Fitted models inside autograd, and the parts of `nn` in a training loop of one's own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from manifold_convres import Atlas, ManifoldRegressor, load
from manifold_convres.export.torch_module import FittedModule
from manifold_convres.manifolds import LonLat
from manifold_convres.model import Networks
from manifold_convres.nn import ConvResNet, ConvResNetAtlas
from manifold_convres.nn.batched import forward, forward_pairs, random_stack, unstack

TICKS = np.linspace(-1, 1, 21)
GRID = np.stack(np.meshgrid(TICKS, TICKS), axis=2).reshape(-1, 2)
SPHERE = np.random.default_rng(0).normal(size=(900, 3))
SPHERE /= np.linalg.norm(SPHERE, axis=1, keepdims=True)


def saddle(X):
    return X[:, 0] * X[:, 1] + X[:, 1]


def step(X):
    return saddle(X) + 2.0 * (X[:, 0] + 0.4 * X[:, 1] > 0.03)


def input_gradient(module, X):
    points = torch.tensor(X, requires_grad=True)
    module(points).sum().backward()
    return points.grad.numpy()


@pytest.fixture(
    scope="module", params=[("construct", saddle), ("train", saddle), ("auto", step)], ids=lambda p: p[0]
)
def on_grid(request):
    solver, function = request.param
    model = ManifoldRegressor(solver=solver).fit(GRID, function(GRID))
    levels = model._fitted.groups[0].model.levels
    assert sum(isinstance(level.pieces, Networks) for level in levels) == (solver != "construct")
    return model


def test_the_module_equals_predict_in_the_inputs_dtype(on_grid):
    module, queries = on_grid.to_torch(), np.r_[GRID, 0.97 * GRID, 1e3 * GRID[:5]]
    assert_allclose(module(torch.tensor(queries)), on_grid.predict(queries), rtol=0, atol=1e-12)
    assert module(torch.tensor(queries, dtype=torch.float32)).dtype == torch.float32
    assert module(torch.empty(0, 2)).shape == (0,)


def test_the_gradient_is_the_derivative_on_grid_points_and_chart_centres(on_grid):
    h, found = 1e-7, input_gradient(on_grid.to_torch(), GRID)
    for axis, shift in enumerate(h * np.eye(2)):
        ahead, here, behind = (on_grid.predict(GRID + sign * shift) for sign in (1, 0, -1))
        # At a kink, any value between the one-sided slopes is right.
        low, high = np.sort([ahead - here, here - behind], axis=0) / h
        assert np.all((low - 1e-5 < found[:, axis]) & (found[:, axis] < high + 1e-5))
    assert_allclose(found, on_grid.predict_gradient(GRID), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("solver", "tolerance"), [("construct", 1e-5), ("train", 0.1)])
def test_the_gradient_is_right_where_relu_products_have_kinks(solver, tolerance):
    module = ManifoldRegressor(solver=solver).fit(GRID, saddle(GRID)).to_torch()
    points = np.array([[0, 0], [0, 0.7], [0.5, 0], [0.5, 0.5], [-0.5, 0.5]])
    assert_allclose(input_gradient(module, points), np.c_[points[:, 1], points[:, 0] + 1], atol=tolerance)


def test_several_outputs_pass_gradcheck_in_the_users_coordinates():
    lonlat = np.degrees(np.c_[np.arctan2(SPHERE[:, 1], SPHERE[:, 0]), np.arcsin(SPHERE[:, 2])])
    module = ManifoldRegressor(LonLat(), solver="train").fit(lonlat, np.sin(2 * SPHERE[:, :2])).to_torch()
    points = torch.tensor([[0.0, 0], [180, 30], [-90, -45]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(module, points)


def test_an_optimiser_finds_the_minimum_of_a_fit():
    module = ManifoldRegressor().fit(GRID, ((GRID - [0.3, -0.2]) ** 2).sum(axis=1)).to_torch()
    point = torch.zeros(1, 2, requires_grad=True)
    optimiser = torch.optim.SGD([point], lr=0.3)
    for _ in range(20):
        optimiser.zero_grad()
        module(point).sum().backward()
        optimiser.step()
    assert_allclose(point.detach(), [[0.3, -0.2]], atol=1e-4)


def test_bad_points_are_refused(on_grid):
    with pytest.raises(ValueError, match=r"shape \(n, 2\)"):
        on_grid.to_torch()(torch.zeros(4, 3))
    with pytest.raises(ValueError, match="row 1"):
        on_grid.to_torch()(torch.tensor([[0, 0], [0, torch.nan]]))


@given(
    K=st.integers(1, 4),
    n_blocks=st.integers(1, 3),
    depth=st.integers(1, 3),
    kernel_size=st.none() | st.integers(1, 5),
)
def test_each_network_of_a_stack_is_a_convresnet(K, n_blocks, depth, kernel_size):
    generator = torch.Generator().manual_seed(0)
    weights = [w.double() for w in random_stack(3, K, 2, n_blocks, 5, depth, kernel_size, generator)]
    weights[-1].normal_(generator=generator)
    z = torch.randn(3, 7, K, generator=generator, dtype=torch.float64)
    plain = [unstack([w[i] for w in weights], depth, K)(z[i]).detach() for i in range(3)]
    assert_allclose(forward(weights, depth, z), torch.stack(plain), atol=1e-12)


@given(which=st.lists(st.integers(0, 4), max_size=60))
def test_pairs_are_evaluated_by_their_own_networks_however_they_fall(which):
    generator = torch.Generator().manual_seed(0)
    weights, which = random_stack(5, 2, 1, 2, 4, 2, None, generator), torch.tensor(which, dtype=torch.long)
    weights[-1].normal_(generator=generator)
    z = torch.randn(len(which), 2, generator=generator)
    expected = forward(weights, 2, z.expand(5, -1, -1))[which, torch.arange(len(which))]
    assert_allclose(forward_pairs(weights, 2, z, which), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "atlas"])
def test_the_networks_learn_in_a_plain_torch_loop(kind):
    X, y = torch.tensor(SPHERE), torch.tensor(np.sin(3 * SPHERE[:, 0]), dtype=torch.float32)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = ConvResNet(3, 2, 12) if kind == "plain" else ConvResNetAtlas(Atlas(radius=1.5).fit(SPHERE))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(100):
        optimiser.zero_grad()
        (network(X[:600]) - y[:600]).square().mean().backward()
        optimiser.step()
    assert (network(X[600:]) - y[600:]).square().mean().sqrt() < 0.2 * y.std()


def test_the_atlas_module_is_the_partition_times_each_charts_network():
    atlas, queries = Atlas().fit(SPHERE[:150]), np.r_[SPHERE[-30:], [[9, 9, 9]]]
    module = ConvResNetAtlas(atlas, kernel_size=2, out_features=2).double()
    module.weights[-1].data.normal_(generator=torch.Generator().manual_seed(0))
    partition = torch.tensor(atlas.partition_of_unity(queries).toarray())
    parts = [
        rho[:, None] * module.chart_network(i)(module.chart_inputs(queries, i))
        for i, rho in enumerate(partition.T)
    ]
    assert_allclose(module(queries).detach(), sum(parts).detach(), atol=1e-10)
    assert torch.autograd.gradcheck(module, torch.tensor(queries[:3], requires_grad=True))


def test_the_network_of_a_chart_exports_for_any_batch():
    module = ConvResNetAtlas(Atlas().fit(SPHERE[:150]))
    module.weights[-1].data.fill_(0.5)
    network, z = module.chart_network(0), module.chart_inputs(SPHERE[:9], 0)
    program = torch.export.export(network, (z[:4],), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert_allclose(program.module()(z).detach(), network(z).detach(), rtol=1e-6)


def test_second_derivatives_are_those_of_predict(on_grid):
    module, points = on_grid.to_torch(), 0.97 * GRID[::7]
    hessians = torch.vmap(torch.func.hessian(lambda x: module(x[None])[0]))(torch.tensor(points))
    assert_allclose(
        np.trace(hessians, axis1=1, axis2=2), on_grid.predict_laplacian(points), rtol=1e-6, atol=1e-6
    )


def test_the_hessian_of_a_saddle():
    module = ManifoldRegressor(solver="construct").fit(GRID, saddle(GRID)).to_torch()
    hessian = torch.autograd.functional.hessian(
        lambda x: module(x[None])[0], torch.tensor([0.2, 0.3]).double()
    )
    assert_allclose(hessian, [[0, 1], [1, 0]], atol=1e-4)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("models/*.model")), ids=lambda path: path.stem
)
def test_every_kind_of_model_is_the_same_in_torch(path):
    model = load(path)
    X, module = np.array(model.metadata_["X"]), FittedModule(model._fitted, model.n_features_in_, False)
    expected = model._outputs(X.reshape(len(X), -1))
    assert_allclose(module(torch.tensor(X)), expected, rtol=1e-9, atol=1e-9)
    assert_allclose(torch.vmap(module)(torch.tensor(X[:, None]))[:, 0], expected, rtol=1e-9, atol=1e-9)


def test_an_exported_program_runs_without_the_package(tmp_path):
    model = load(Path(__file__).parent / "models/v1-angles-trained.model")
    X = torch.tensor(model.metadata_["X"], dtype=torch.float64)
    program = torch.export.export(model.to_torch(), (X[:3],), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, tmp_path / "fit.pt2")
    torch.save(X, tmp_path / "X.pt")
    code = (
        "import sys, torch; sys.modules['manifold_convres'] = None;"
        "torch.save(torch.export.load('fit.pt2').module()(torch.load('X.pt')), 'y.pt')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_allclose(torch.load(tmp_path / "y.pt"), model.predict(X.numpy()), rtol=1e-9)
