"""The bindings to LAPACK and BLAS give what NumPy gives, in the layout that they promise."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from manifold_convres._util import lapack

sizes, seeds = st.integers(1, 40), st.integers(0, 2**16)


def random(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def definite(seed, size):
    B = random(seed, size, size)
    return B @ B.T + np.eye(size)


@given(sizes, sizes, sizes, seeds)
def test_products(rows, depth, columns, seed):
    A, B = random(seed, rows, depth), random(seed + 1, depth, columns)
    assert_allclose(lapack.multiply(A, B, False), A @ B, atol=1e-12)
    assert_allclose(lapack.multiply(A, B.T.copy(), True), A @ B, atol=1e-12)
    assert_allclose(lapack.gram(A), np.triu(A @ A.T), atol=1e-12)


@given(sizes, sizes, seeds)
def test_the_factor_and_its_substitutions_read_the_upper_triangle_alone(size, count, seed):
    A, B = definite(seed, size), random(seed, count, size)
    L, factor = np.linalg.cholesky(A), np.where(np.tri(size, k=-1), np.nan, A)
    assert lapack.cholesky(factor)
    assert_allclose(np.triu(factor), L.T, atol=1e-10)
    for transpose, matrix in ((False, L), (True, L.T)):
        lapack.substitute(factor, rows := B.copy(), transpose)
        assert_allclose(matrix @ rows.T, B.T, atol=1e-10)


def test_an_indefinite_matrix_has_no_factor():
    assert not lapack.cholesky(np.array([[1.0, 2], [2, 1]]))


@given(sizes, seeds)
def test_the_tridiagonal_form_is_an_orthogonal_change_of_basis(size, seed):
    A, Q = definite(seed, size), np.eye(size)
    diagonal, beside = lapack.tridiagonalise(A.copy(), Q)
    assert_allclose(Q @ Q.T, np.eye(size), atol=1e-12)
    assert_allclose(
        Q.T @ A @ Q, np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1), atol=1e-10
    )
