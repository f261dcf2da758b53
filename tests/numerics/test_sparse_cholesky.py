"""Sparse Gaussians against dense algebra, and cubature against the moments of a normal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppl.numerics.quadrature import cubature
from ppl.numerics.sparse_cholesky import SparseCholesky, SparsityPattern


@pytest.mark.parametrize("dense_columns", [0, 2])
def test_it_matches_dense_algebra(dense_columns):
    rng, size = np.random.default_rng(0), 25
    roots = rng.normal(size=(3, size, size)) * (rng.random((size, size)) < 0.08)
    sparse, dense = roots @ roots.swapaxes(1, 2) + np.eye(size), rng.normal(size=(dense_columns, size, 3))
    left, right = np.nonzero(sparse[0])
    pattern = SparsityPattern.of(size, left, right, np.inf)
    values = np.zeros((len(pattern.rows), 3))
    values[pattern.places(left, right)] = sparse[:, left, right].T
    whole, sides = sparse + np.einsum("cip,cjp->pij", dense, dense), rng.normal(size=(size, 3))
    factors, covariance = SparseCholesky(pattern, values, dense), np.linalg.inv(whole)
    assert len(pattern.rows) < size * size / 3
    assert_allclose(factors.log_determinant, np.linalg.slogdet(whole)[1])
    assert_allclose(factors.solve(sides), np.einsum("pij,jp->ip", covariance, sides))
    assert_allclose(factors.covariances()[pattern.places(left, right)], covariance[:, left, right].T, atol=1e-12)
    assert_allclose(np.cov(factors.take(np.ones(20_000, int)).draw(rng)), covariance[1], atol=0.04)
    assert SparsityPattern.of(size, left, right, 50) is None


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_cubature_has_the_fourth_moments(size):
    nodes, weights = cubature(size)
    line = nodes @ np.arange(1, size + 1) / np.linalg.norm(np.arange(1, size + 1))
    assert_allclose([weights @ line**power for power in range(6)], [1, 0, 1, 0, 3, 0], atol=1e-12)
