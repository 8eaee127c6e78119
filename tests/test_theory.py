import numpy as np
import pytest
import torch
from geomstats.geometry.euclidean import Euclidean
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.product_manifold import ProductManifold
from geomstats.geometry.stiefel import Stiefel
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from manifold_convres import theory
from manifold_convres.manifolds import Angles, LonLat, Product, Quaternions
from manifold_convres.theory._domains import on_domain
from manifold_convres.theory._functions import value_and_gradient
from manifold_convres.theory._local import LocalFit
from manifold_convres.theory._study import ORDERS, Case, converge, target

CIRCLE, SPHERE = Hypersphere(1), Hypersphere(2)


def sample(domain, n=200):
    return on_domain(domain)[0].sample(n, np.random.default_rng(1))


@pytest.mark.parametrize(
    ("domain", "options"),
    [
        (1, {"smoothness": 5, "resolution": 5}),
        (2, {"resolution": 3}),
        (3, {"smoothness": 2, "resolution": 2, "variant": "paper"}),
        (CIRCLE, {"resolution": 3}),
        (CIRCLE, {"variant": "paper"}),
        (theory.Lifted(CIRCLE, 10), {"resolution": 2, "radius": 0.6}),
        (SPHERE, {"smoothness": 2, "resolution": 1, "radius": 0.55}),
    ],
)
def test_literal_network_equals_the_closed_form_on_and_off_the_domain(domain, options):
    approximation = theory.approximate(target, domain, **options)
    X = sample(domain, 40)
    X[20:] += 0.1 * np.random.default_rng(0).normal(size=X[20:].shape)
    value, gradient = value_and_gradient(approximation.to_convresnet(cells_per_block=5), X)
    assert_allclose(value, approximation.predict(X), atol=1e-12)
    assert_allclose(gradient, value_and_gradient(approximation.to_torch(), X)[1], atol=1e-9)


def test_blocks_trade_against_width_and_leave_the_function_alone():
    approximation = theory.approximate(target, theory.Lifted(CIRCLE, 4), resolution=2, radius=0.6)
    X, sizes = sample(theory.Lifted(CIRCLE, 4), 30), []
    for n_blocks, kernel_size in [(approximation.n_cells, 4), (7, 3), (1, 2)]:
        network = approximation.to_convresnet(n_blocks, kernel_size=kernel_size)
        assert_allclose(network(torch.tensor(X)), approximation.predict(X), atol=1e-12)
        sizes.append(network.size())
        assert sizes[-1].n_blocks <= n_blocks + 1
        assert sizes[-1].kernel_size == kernel_size
    assert sizes[0].width < sizes[1].width < sizes[2].width
    assert sizes[0].depth == sizes[1].depth == sizes[2].depth


@pytest.mark.parametrize("variant", ["blend", "paper"])
def test_output_is_exactly_zero_outside_every_chart(variant):
    approximation = theory.approximate(target, CIRCLE, radius=0.5, variant=variant)
    X = sample(CIRCLE, 60) * np.repeat([0.49, 1.51, 1e3], 20)[:, None]
    assert_array_equal(approximation.to_convresnet()(torch.tensor(X)), 0)
    assert_array_equal(approximation.predict(X), 0)


@pytest.mark.parametrize(
    "case",
    [
        *(Case("interval", 1, smoothness, (16, 32, 64)) for smoothness in (2, 3, 4)),
        Case("interval, averaged Taylor", 1, 3, (16, 32, 64), "paper"),
        Case("square", 2, 3, (16, 32, 64)),
        Case("circle", CIRCLE, 3, (4, 16, 64)),
        Case("circle in R^100", theory.Lifted(CIRCLE, 100), 3, (4, 64)),
        Case("sphere", SPHERE, 3, (4, 64)),
        Case("circle, the paper's split", CIRCLE, 3, (256, 4096), "paper"),
    ],
    ids=lambda case: f"{case.name}, {case.smoothness}",
)
def test_error_falls_at_the_promised_rate(case):
    assert_allclose(
        converge(case._replace(n_points=1500)).slopes(), case.smoothness - np.array(ORDERS), atol=0.15
    )


def test_matrix_shaped_points_of_a_product_space():
    torus = ProductManifold([CIRCLE, CIRCLE], point_ndim=2)
    X = sample(torus)
    approximation = theory.approximate(target, torus, radius=0.45)
    assert_allclose(approximation.predict(X.reshape(-1, 2, 2)), target(torch.tensor(X)), atol=2e-3)


@given(st.integers(1, 3), st.integers(2, 4), st.integers(1, 9), st.sampled_from(["least_squares", "taylor"]))
def test_polynomials_are_reproduced_with_their_gradient_even_on_kinks(
    dim, smoothness, resolution, polynomials
):
    def f(x):
        assert ((x >= 0) & (x <= 1)).all()
        return (x @ torch.arange(1.0, dim + 1, dtype=x.dtype) / dim - 0.5) ** (smoothness - 1)

    approximation = theory.approximate(f, dim, smoothness, resolution, polynomials=polynomials, levels=40)
    X = np.random.default_rng(0).integers(0, 3 * resolution + 1, (50, dim)) / (3 * resolution)
    value, gradient = value_and_gradient(f, X)
    assert_allclose(approximation.predict(X), value, atol=1e-11)
    assert_allclose(approximation.predict_gradient(X), gradient, atol=1e-8)


def test_averaged_taylor_polynomial_is_the_integral_that_defines_it():
    local, node, y = LocalFit(1, 2, "taylor"), np.array([[1]]), 0.4
    coef = local.coefficients(node, 2, (2 * local.points(node, 2)[..., 0] - 0.7) ** 3)[0]

    def average(g):
        return quad(lambda u: g(u) * np.exp(-1 / (1 - (u / 0.75) ** 2)), -0.75, 0.75)[0]

    expected = average(lambda u: (u + 0.3) ** 3 + 3 * (u + 0.3) ** 2 * (y - u)) / average(lambda u: 1)
    assert_allclose(coef[0] + coef[1] * y, expected)


def test_papers_charts_are_small_and_their_ramps_miss_every_cell():
    approximation = theory.approximate(target, SPHERE, variant="paper")
    charts, x = approximation.charts, torch.tensor(sample(SPHERE, 3000))
    assert charts.radius < 1 / 4
    _, _, z, (step,) = charts.locate(x, approximation.levels)
    nearest = (z * approximation.resolution + torch.tensor([[-2 / 3], [2 / 3]])[..., None]).clamp(min=0)
    for a in (nearest[0, :, 0].ceil(), nearest[1, :, 0].floor()):
        for b in (nearest[0, :, 1].ceil(), nearest[1, :, 1].floor()):
            on_ramp = torch.column_stack([a, b])[step < 1].long().numpy()
            assert len(on_ramp) > 100
            assert not approximation._needed(on_ramp).any()


def test_gradient_is_tangent():
    X = sample(SPHERE)
    gradient = theory.approximate(lambda x: x[:, 2], SPHERE).predict_gradient(X)
    assert_allclose(gradient, [0, 0, 1] - X[:, 2:] * X, atol=1e-3)
    assert_allclose((gradient * X).sum(axis=1), 0, atol=1e-8)


@pytest.mark.parametrize(("domain", "budget"), [(2, 100), (2, 99), (CIRCLE, 1000), (SPHERE, 10**5)])
def test_budget_buys_the_finest_grid_that_fits(domain, budget):
    chosen = theory.approximate(target, domain, budget=budget)
    assert chosen.n_cells <= budget < theory.approximate(target, domain, 3, chosen.resolution + 1).n_cells


def test_large_case_has_a_closed_form_and_refuses_to_export():
    approximation, X = theory.approximate(target, 4, resolution=200), sample(4)
    assert_allclose(approximation.predict(X), target(torch.tensor(X)), atol=1e-6)
    with pytest.raises(ValueError, match=r"too large: about \d.\de\+\d+ weights"):
        approximation.to_convresnet()


def test_result_repeats_and_the_global_seed_is_left_alone():
    X, before = sample(CIRCLE), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (theory.approximate(target, CIRCLE) for _ in range(2))
    assert_array_equal(first.predict(X), second.predict(X))
    assert_allclose(first.predict(X[:1]), first.predict(X)[:1], atol=1e-13)
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("f", "domain", "options", "message"),
    [
        (target, "sphere", {}, "domain must be"),
        (target, 0, {}, "domain must be a positive"),
        (target, Euclidean(2), {}, "compact manifold"),
        (target, Stiefel(4, 2), {}, "charts of radius"),
        (target, 40, {}, "values of f for each cell"),
        (target, 1, {"smoothness": 1}, "at least 2"),
        (target, 1, {"resolution": 2.5}, "resolution"),
        (target, 1, {"resolution": 4, "budget": 9}, "not both"),
        (target, 1, {"variant": "best"}, "variant"),
        (target, CIRCLE, {"budget": 10}, "too small"),
        (target, CIRCLE, {"radius": 1.5}, "no inverse"),
        (target, CIRCLE, {"resolution": 4, "variant": "paper"}, "at least 8"),
        (lambda x: x, 2, {}, r"must map \(7, 2\) to \(7,\)"),
        (lambda x: (-x[:, 0]).log(), 1, {}, "NaN"),
    ],
)
def test_bad_arguments_are_named(f, domain, options, message):
    with pytest.raises(ValueError, match=message):
        theory.approximate(f, domain, **options)


@pytest.mark.parametrize(("X", "message"), [([[0.5, np.nan]], "NaN"), ([[0.5]], "1 coordinates")])
def test_bad_points_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        theory.approximate(target, 2).predict(X)


def test_a_function_of_longitude_and_latitude_is_approximated_in_those():
    def height(x):
        return torch.deg2rad(x[:, 1]).sin()

    coarse, fine = (theory.approximate(height, LonLat(), resolution=N, radius=0.4) for N in (4, 16))
    X = np.array([[0.0, 0], [180, 30], [-179.9, -60], [20, 90]])
    assert np.abs(fine.predict(X) - np.sin(np.radians(X[:, 1]))).max() < 1e-4
    assert np.abs(fine.predict_gradient(X) - np.c_[np.zeros(4), np.cos(np.radians(X[:, 1]))]).max() < 1e-2
    assert np.abs(fine.to_torch()(torch.tensor(X)).numpy() - fine.predict(X)).max() < 1e-12
    before, after = (
        theory.sobolev_error(m, height, LonLat(), s=1, p=2, n_points=300) for m in (coarse, fine)
    )
    assert after < before / 8  # the theorem promises sixteen


@pytest.mark.parametrize(
    ("geometry", "columns", "f"),
    [
        (Angles(dim=1), 1, lambda x: torch.deg2rad(x[:, 0]).cos()),
        (Product(Angles(dim=1), Hypersphere(1)), 3, lambda x: torch.deg2rad(x[:, 0]).cos() * x[:, 1]),
        (Quaternions(), 4, lambda x: x[:, 0] * x[:, 3]),
    ],
    ids=["circle", "product", "rotations"],
)
def test_other_geometries_are_domains_too(geometry, columns, f):
    X = geometry.coordinates(np.random.default_rng(0).normal(size=(20, geometry.n_coordinates(columns))))
    found = theory.approximate(f, geometry, radius=0.55 if columns == 4 else 0.4).predict(X)
    assert np.abs(found - f(torch.tensor(X)).numpy()).max() < 1e-3


@pytest.mark.parametrize(
    ("domain", "message"), [(Angles(), "how many angles"), (Product(LonLat(), 1), "closed")]
)
def test_a_geometry_that_the_theorems_do_not_cover_is_refused(domain, message):
    with pytest.raises(ValueError, match=message):
        theory.approximate(lambda x: x[:, 0], domain)
