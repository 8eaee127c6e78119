import numpy as np
import pytest
import torch
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from numpy.testing import assert_allclose
from test_theory import SPHERE, sample

from manifold_convres import ManifoldClassifier, ManifoldRegressor, nn, theory
from manifold_convres.theory import _study
from manifold_convres.theory.__main__ import main


def first(x):
    return x[:, 0]


def zero(x):
    return 0 * x[:, 0]


@pytest.mark.parametrize(
    ("domain", "scale", "reach"),
    [
        (Hypersphere(1), 1e-3, 1e-3),
        (SPHERE, 6371, 6371),
        (Hypersphere(3), 1, 1),
        (theory.Lifted(SPHERE, 50), 1, 1),
        (theory.Torus(2, 0.5), 1, 0.5),
        (theory.Torus(1.5, 1), 1, 0.5),
    ],
)
def test_reach_of_spheres_and_tori(domain, scale, reach):
    assert_allclose(theory.estimate_reach(scale * sample(domain, 5000) + 100), reach, rtol=0.05)


def test_reach_sees_a_gap_between_sheets():
    circle = sample(Hypersphere(1), 2000)
    assert_allclose(theory.estimate_reach(np.r_[circle, circle + np.array([2.3, 0])], 1), 0.15, rtol=0.02)


def test_reach_does_not_take_noise_for_curvature():
    X = sample(SPHERE, 4000) + 1e-3 * np.random.default_rng(0).normal(size=(4000, 3))
    assert_allclose(theory.estimate_reach(X, 2), 1, rtol=0.05)


def test_flat_cloud_has_infinite_reach():
    assert theory.estimate_reach(sample(2, 500) @ np.array([[1, 2, 3], [0, 1, -1]]), 2) == np.inf


@pytest.mark.parametrize(
    ("domain", "s", "p", "norm"),
    [
        (1, 0, 2, (1 / 3) ** 0.5),
        (1, 1, 2, (4 / 3) ** 0.5),
        (1, 0.5, np.inf, 1),
        # The double integral of |x - y|^a over the unit square is 2 / ((a + 1)(a + 2)).
        (1, 0.5, 2, (1 / 3 + 1) ** 0.5),
        (1, 0.95, 1, 1 / 2 + 2 / (0.05 * 1.05)),
        (SPHERE, 0, 2, (4 * np.pi / 3) ** 0.5),
        (SPHERE, 1, 2, (4 * np.pi) ** 0.5),
        (SPHERE, 0.5, np.inf, 2**0.5),
        # By symmetry the integrand is 1 / (3 |x - y|), and the mean of 1 / |x - y| on the sphere is one.
        (SPHERE, 0.5, 2, (4 * np.pi / 3 + (4 * np.pi) ** 2 / 3) ** 0.5),
        # The sampler is uniform in the angles, not in area: the integral of x^2 is pi^2 R r (2 R^2 + 3 r^2).
        (theory.Torus(2, 1), 0, 2, (22 * np.pi**2) ** 0.5),
    ],
)
def test_sobolev_norms_of_a_coordinate(domain, s, p, norm):
    assert_allclose(theory.sobolev_error(first, zero, domain, s, p, n_points=4000), norm, rtol=0.03)


def test_norm_takes_in_the_rotations_that_their_sampler_misses():
    # The volume is 16 sqrt(2) pi^2, and an entry's mean square is 1 / 3.
    error = theory.sobolev_error(first, zero, SpecialOrthogonal(3), p=2, n_points=4000)
    assert_allclose(error, (16 * 2**0.5 * np.pi**2 / 3) ** 0.5, rtol=0.05)


def test_fitted_regressor_is_measured_like_any_model():
    X = sample(SPHERE, 400)
    model = ManifoldRegressor(solver="construct").fit(X, 2 * X[:, 0])
    for s, norm in [(0, 1), (0.5, 2**0.5), (1, 1)]:
        assert_allclose(theory.sobolev_error(model, first, SPHERE, s, n_points=500), norm, rtol=0.02)
    result = theory.robustness(model, X[:50], 2 * X[:50, 0], 0.02, n_steps=5)
    assert result.risk < 1e-3 < result.adversarial_risk <= result.bound


def test_fractional_norm_finds_a_fine_ripple():
    # |sin a - sin b| / |a - b|^(1/2) peaks at 1.204, where the gap t has tan(t / 2) = t.
    error = theory.sobolev_error(lambda x: torch.sin(1e4 * x[:, 0]), zero, 1, s=0.5)
    assert_allclose(error, 120.4, rtol=0.01)


def test_linear_model_attains_the_robustness_bound():
    X, weights = sample(3, 50), np.array([1.0, -2.0, 2.0])
    result = theory.robustness(
        lambda x: x @ torch.tensor(weights), X, X @ weights + np.tile([1, -1], 25), 0.1
    )
    assert_allclose(result, [1, 1.3, 3, 1.3], rtol=1e-6)


def test_attack_takes_any_loss_and_leaves_a_flat_spot():
    risk = theory.adversarial_risk(
        lambda x: x[:, 0] ** 2, [[0.0]], [0.0], 0.5, loss=lambda a, b: (a - b) ** 2
    )
    assert_allclose(risk, 0.5**4)


@pytest.mark.parametrize("kind", ["approximation", "network"])
def test_risk_grows_with_the_radius_and_stays_under_its_bound(kind):
    torch.manual_seed(0)
    circle = Hypersphere(1)
    model = theory.approximate(_study.target, circle) if kind == "approximation" else nn.ConvResNet(2)
    X = sample(circle, 100)
    small, large = (theory.robustness(model, X, _study.target(torch.tensor(X)), r) for r in (0.02, 0.2))
    assert small.risk < small.adversarial_risk < large.adversarial_risk < large.bound
    assert small.adversarial_risk < small.bound


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.sobolev_error(first, zero, 1, s=2), "s must be"),
        (lambda: theory.sobolev_error(first, zero, 1, p=0), "p must be"),
        (lambda: theory.sobolev_error(first, lambda x: x[:, 0].detach(), 1, s=1), "with torch"),
        (lambda: theory.estimate_reach(np.eye(3), 2), "distinct points"),
        (lambda: theory.estimate_reach([[0, np.nan]]), "NaN"),
        (lambda: theory.estimate_lipschitz(first, [[0.0]], -1), "radius"),
        (lambda: theory.adversarial_risk(first, [[0.0]], [1, 2], 0.1), "one number for each"),
        (lambda: theory.robustness(first, [[0.0]], [1], 0.1, loss=torch.sub), "loss_lipschitz"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_study_prints_its_tables_and_draws(tmp_path, capsys, monkeypatch):
    cases = [_study.Case("interval", 1), _study.Case("interval", 1, 3, (16, 32, 64, 128), "paper")]
    monkeypatch.setattr(_study, "cases", lambda: cases)
    main(["--quick", "-o", str(tmp_path / "study.png")])
    printed = capsys.readouterr().out
    assert "8-128" in printed and "16-128" in printed and "adversarial_risk" in printed
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")


def test_a_linear_classifier_has_the_known_margins_and_spectral_norm():
    W, X = torch.tensor([[2.0, 0], [0, 1], [-2, 0]]).double(), np.array([[1.0, 0], [0.1, 0], [0, 1], [-1, 0]])
    result = theory.robustness(lambda x: x @ W.T, X, [0, 0, 1, 0], radius=0.2)
    assert (result.accuracy, result.adversarial_accuracy) == (0.75, 0.5)
    assert result.lipschitz == pytest.approx(8**0.5)
    worst_margins = np.array([2 - 0.2 * 5**0.5, 0.4 - 0.8, 1 - 0.2 * 5**0.5, -4.8])
    assert result.adversarial_risk == pytest.approx(np.maximum(1 - worst_margins, 0).mean(), rel=1e-3)
    assert result.risk < result.adversarial_risk <= result.bound


@pytest.mark.parametrize("names", [["in", "out"], ["a", "b", "c"]])
def test_a_fitted_classifier_is_attacked_by_its_own_labels(names):
    X = np.random.default_rng(0).random((300, 2))
    place = X[:, 0] * len(names)
    y = np.array(names)[place.astype(int)]
    model = ManifoldClassifier(solver="construct").fit(X, y)
    result = theory.robustness(model, X, y, radius=0.05)
    safe = np.abs(X[:, :1] - np.arange(1, len(names)) / len(names)).min(axis=1) > 0.05
    assert result.accuracy == model.score(X, y)
    assert result.adversarial_accuracy == pytest.approx(safe.mean(), abs=0.05)
    with pytest.raises(ValueError, match="none of the model's"):
        theory.robustness(model, X, np.full(300, "z"), radius=0.05)
