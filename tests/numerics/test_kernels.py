"""The vector kernels against NumPy and SciPy, at sizes that leave lanes and groups of four part full."""

import operator
from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl
from ppl.numerics import linalg, softmax, sparse
from ppl.numerics.kernels import quadratic
from ppl.numerics.spectral import leading


@pytest.mark.parametrize(("rows", "size", "members"), [(0, 2, 3), (1, 1, 1), (37, 2, 5), (530, 5, 4), (70, 19, 7)])
@pytest.mark.parametrize("quadratics", ["none", "squares", "pairs"])
def test_sums_with_monomials(rows, size, members, quadratics):
    rng = np.random.default_rng(0)
    x, anchor, weights = rng.normal(size=(rows, size)), rng.normal(size=size), rng.random((members, rows))
    centred = list((x - anchor).T)
    products = {
        "none": [],
        "squares": [a * a for a in centred],
        "pairs": [a * b for a, b in combinations_with_replacement(centred, 2)],
    }
    listed = np.array([np.ones(rows), *centred, *products[quadratics]])
    coefficients, out, some = rng.normal(size=(members, len(listed))), np.empty((members, rows)), np.arange(members)[1:]
    quadratic.polynomials(x, anchor, coefficients, np.arange(len(out)), out)
    assert_allclose(out, coefficients @ listed, atol=1e-11)
    assert_allclose(quadratic.moments(x, anchor, weights, some, len(listed)), weights[some] @ listed.T, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (3, 37), (50, 16)])
def test_softmax(force, shape):
    force(least_for_kernel=1)
    logits = np.random.default_rng(0).normal(1e3, 300, shape)
    p, log_normaliser = softmax.softmax(logits, 0)
    assert_allclose(p, special.softmax(logits, 0), rtol=1e-12, atol=1e-250)
    assert_allclose(log_normaliser, special.logsumexp(logits, 0))


@pytest.mark.parametrize(("count", "size"), [(3, 4), (131, 2), (150, 13), (2, 201)])
def test_a_batch_of_inverses_with_one_that_has_none(count, size):
    roots = np.random.default_rng(0).normal(size=(count, size, 2 * size))
    matrices = roots @ roots.swapaxes(1, 2)
    matrices[0, -1, -1] = -1
    inverses, logdets = linalg.invert(matrices)
    assert np.isnan(logdets[0]) and np.isnan(inverses[0]).all()
    assert_allclose(inverses[1:], np.linalg.inv(matrices[1:]), atol=1e-9)
    assert_allclose(logdets[1:], np.linalg.slogdet(matrices[1:])[1])


@pytest.mark.parametrize("least", [1, np.inf])
def test_row_dots_and_the_sums_that_divide_by_them(force, least):
    force(least_for_kernel=least)
    rng = np.random.default_rng(0)
    own, table, weights = rng.random((6, 5)), rng.random((9, 5)), rng.random(43)
    i, j = np.sort(rng.integers(6, size=43)), rng.integers(9, size=43)
    dots = (own[i] * table[j]).sum(1)
    assert_allclose(sparse.row_dot(own, (i,), table, (j,)), dots)
    assert_allclose(sparse.sum_into((6,), (i,), weights, table, (j,), own), np.eye(6)[i].T * weights / dots @ table[j])


@pytest.mark.parametrize("shape", [(40, 25), (25, 40)])
def test_leading_directions_stop_at_the_rank(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    left, values, right = leading(matrix, 5, rng, steps=2)
    assert_allclose(values, np.linalg.svd(matrix)[1][:3])
    assert_allclose(left * values @ right.T, matrix, atol=1e-10)


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_a_comparison_that_is_summed_makes_no_table(compare):
    rng = np.random.default_rng(0)
    x, cuts, y = rng.integers(8, size=30), rng.permutation(np.arange(-1, 10)), rng.poisson(2, 30)
    with ppl.Model() as model:
        with ppl.Plate("k") as k:
            cut = ppl.Data("cut")
        which = ppl.Categorical("which", 1 / k.size, over=k)
        with ppl.Plate("n"):
            ppl.Poisson("y", ppl.where(compare(ppl.Data("x"), cut[which]), 1.5, 2.5), observed=True)
    fit = model.fit({"x": x, "cut": cuts, "y": y})
    logs = stats.poisson.logpmf(y, np.where(compare(x, cuts[:, None]), 1.5, 2.5)).sum(1)
    assert_allclose(fit["which"].mean, special.softmax(logs))
    assert "less" not in fit.derivation.source()
