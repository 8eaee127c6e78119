"""The compiled solver equals a plain Gaussian process with the same covariance."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander
from numpy.testing import assert_allclose
from scipy.linalg import null_space

from manifold_convres.fitting.constructed._least_squares import Block, losses, solve
from manifold_convres.fitting.constructed._priors import Prior, choose_terms, deviations

TERMS, RIDGES = 21, np.array([1e-4, 0.1])


@pytest.fixture(params=[12, TERMS - 1, TERMS, TERMS + 1, 60], ids="{} samples".format)
def problem(request):
    n, rng = request.param, np.random.default_rng(0)
    X, weights = rng.uniform(-0.9, 0.9, (n, 2)), rng.uniform(0.5, 2, n)
    y = np.sin(3 * X[:, 0]) * X[:, 1] + 0.05 * rng.normal(size=n)
    terms = choose_terms((0, 0), TERMS, 31)[None]
    block = Block(
        X, y[:, None].copy(), weights, np.arange(n, dtype=np.int32), np.array([0, n]), np.zeros((1, 2)),
        np.eye(2)[None], np.zeros((1, 2)), np.ones((1, 2)), np.zeros(1, int), terms, 0.95,
    )  # fmt: skip
    basis = [np.ones(n)]
    for parent, axis, degree in terms[0, 1:]:
        basis.append(basis[parent] * chebvander(X[:, axis], degree)[:, -1])
    spread = deviations(terms, np.zeros((1, 2), int), [Prior(2, 0)], 0)
    return block, spread, np.transpose(basis), y, weights / weights.mean()


@pytest.mark.parametrize("ridge", RIDGES)
def test_coefficients_and_leave_one_out_residuals(problem, ridge):
    block, spread, basis, y, weights = problem
    penalty = np.diag(np.r_[0, ridge / spread[0, 0] ** 2])

    def plain(w):
        return np.linalg.solve(basis.T * w @ basis + penalty, basis.T * w @ y)

    candidates = spread, np.zeros(1, int), np.array([ridge]), np.zeros(1)
    coefficients, held_out = solve(block, np.arange(len(y), dtype=np.uint32), block.starts, *candidates)
    assert_allclose(coefficients[0, 0], plain(weights), atol=1e-8)
    refitted = [y[i] - basis[i] @ plain(weights * (np.arange(len(y)) != i)) for i in range(len(y))]
    assert_allclose(held_out[:, 0], refitted, atol=1e-8)


def test_losses_are_the_marginal_likelihood_of_contrasts(problem):
    block, spread, basis, y, weights = problem
    contrasts = null_space(np.sqrt(weights)[None]).T * np.sqrt(weights)
    features, z = contrasts @ basis[:, 1:] * spread[0, 0], contrasts @ y
    for ridge, found in zip(RIDGES, losses(block, spread, RIDGES)[0, 0, 0], strict=True):
        K = features @ features.T + ridge * np.eye(len(z))
        misfit = z @ np.linalg.solve(K, z)
        excess = max(np.log(misfit / (z @ z)), 0)
        assert found == pytest.approx((len(z) * np.log(misfit) + np.linalg.slogdet(K)[1] + excess**2) / 4)


@pytest.mark.parametrize(("shape", "degree", "count"), [((0, 0), 4, 15), ((0, 0, 0), 3, 20), ((0,), 31, 32)])
def test_terms_are_each_monomial_up_to_the_degree_once(shape, degree, count):
    powers = [np.zeros(len(shape), int)]
    for parent, axis, p in choose_terms(shape, count, degree)[1:]:
        powers.append(powers[parent] + p * np.eye(len(shape), dtype=int)[axis])
    assert len(np.unique(powers, axis=0)) == count and np.sum(powers, axis=1).max() == degree
