"""The dense algebra of the kernels gives what NumPy gives, in the layout that it promises."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from manifold_convres._util import linalg

sizes, seeds = st.integers(1, 40) | st.integers(120, 140), st.integers(0, 2**16)


def random(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def definite(seed, size):
    B = random(seed, size, size)
    return B @ B.T + np.eye(size)


@given(sizes, sizes, sizes, seeds)
def test_products(rows, depth, columns, seed):
    A, B = random(seed, rows, depth), random(seed + 1, depth, columns)
    assert_allclose(linalg.multiply(A, B, False), A @ B, atol=1e-12)
    assert_allclose(linalg.multiply(A, B.T.copy(), True), A @ B, atol=1e-12)
    assert_allclose(np.triu(linalg.gram(A)), np.triu(A @ A.T), atol=1e-12)


@given(sizes, sizes, seeds)
def test_the_factor_and_its_substitutions_read_the_upper_triangle_alone(size, count, seed):
    A, B = definite(seed, size), random(seed, count, size)
    L, factor = np.linalg.cholesky(A), linalg.factor(np.where(np.tri(size, k=-1), np.nan, A), 0.0)
    assert_allclose(factor, L.T, atol=1e-10)
    for transpose, matrix in ((False, L), (True, L.T)):
        linalg.substitute(factor, rows := B.copy(), transpose)
        assert_allclose(matrix @ rows.T, B.T, atol=1e-10)


def test_a_singular_matrix_gets_the_factor_of_one_very_near_it():
    A = np.outer(*[random(0, 30)] * 2)
    L = linalg.factor(A, 0.0)
    assert_allclose(L.T @ L, A, atol=1e-12)
    assert (L.diagonal() > 0).all()


@given(sizes, seeds)
def test_the_tridiagonal_form_is_an_orthogonal_change_of_basis(size, seed):
    A, Q = definite(seed, size), np.eye(size)
    diagonal, beside = linalg.tridiagonalise(np.triu(A), Q)
    assert_allclose(Q @ Q.T, np.eye(size), atol=1e-12)
    assert_allclose(
        Q.T @ A @ Q, np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1), atol=1e-10
    )
