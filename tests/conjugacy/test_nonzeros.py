"""Counts that are mostly zeros: the same answers as sums over every cell, and nothing dense."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import ppl
from ppl.data import assemble
from ppl.data.nonzeros import Nonzeros


def factorization(rank=3):
    with ppl.Model() as model:
        row, column, k = ppl.Plate("row"), ppl.Plate("column"), ppl.Plate("k", rank)
        with row, k:
            theta = ppl.Gamma("theta", 0.3, rate=1.0)
        with k, column:
            beta = ppl.Gamma("beta", 0.3, rate=1.0)
        with row, column:
            ppl.Poisson("x", theta @ beta, observed=True)
    return model


def clusters(of_multinomials=True):
    with ppl.Model() as model:
        row, column, k = ppl.Plate("row"), ppl.Plate("column"), ppl.Plate("k", 3)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            if of_multinomials:
                p = ppl.Dirichlet("p", 0.5, over=column)
            else:
                with column:
                    p = ppl.Gamma("p", 0.5, rate=1.0)
        with row:
            z = ppl.Categorical("z", pi)
            if of_multinomials:
                ppl.Multinomial("x", p[z], observed=True)
            else:
                with column:
                    ppl.Poisson("x", p[z], observed=True)
    return model


def crossed(likelihood):
    with ppl.Model() as model:
        row, column = ppl.Plate("row"), ppl.Plate("column")
        with row:
            a = ppl.Normal("a", 0.0, sd=1.0)
        with column:
            b = ppl.Normal("b", 0.0, sd=1.0)
        with row, column:
            likelihood(a + b)
    return model


def zero_inflated():
    with ppl.Model() as model:
        row, column, on = ppl.Plate("row"), ppl.Plate("column"), ppl.Beta("on", 1.0, 1.0)
        with column:
            rate = ppl.Gamma("rate", 1.0, rate=1.0)
        with row, column:
            ppl.Poisson("x", ppl.where(ppl.Bernoulli("s", on), rate, 0.01), observed=True)
    return model


def blocks():
    with ppl.Model() as model:
        row, column, k, j = ppl.Plate("row"), ppl.Plate("column"), ppl.Plate("k", 3), ppl.Plate("j", 3)
        with k, j:
            rate = ppl.Gamma("rate", 1.0, rate=1.0)
        with row:
            z = ppl.Categorical("z", 1 / k.size, over=k)
        with column:
            y = ppl.Categorical("y", 1 / j.size, over=j)
        with row, column:
            ppl.Poisson("x", rate[z, y], observed=True)
    return model


def planted(rows=150, width=30, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=rows)
    return rng.poisson(0.02 + 0.8 * np.kron(np.eye(3), np.ones(width))[group]), group


X, GROUP = planted()
MODELS = {
    "factorization": factorization,
    "multinomials": clusters,
    "poisson clusters": lambda: clusters(of_multinomials=False),
    "log link": lambda: crossed(lambda e: ppl.Poisson("x", ppl.exp(e), observed=True)),
    "binomial": lambda: crossed(lambda e: ppl.Binomial("x", 9, logits=e, observed=True)),
    "zero-inflated": zero_inflated,
    "blocks": blocks,
}


@pytest.mark.parametrize("name", MODELS)
def test_sweeps_over_the_nonzeros_are_sweeps_over_every_cell(name, monkeypatch):
    model, weights = MODELS[name](), {"row": 1 + np.arange(len(X)) % 3} if name != "log link" else None
    options = {"weights": weights, "max_sweeps": 3, "tol": 0}
    start = model.fit({"x": X}, **options)
    stored = model.fit({"x": sparse.coo_array(X)}, init=start, **options)
    monkeypatch.setattr(assemble, "as_stored", lambda variable, array: np.asarray(array))
    whole = model.fit({"x": X}, init=start, **options)
    assert isinstance(stored.solution.problem.dataset.values["x"], Nonzeros)
    assert_allclose(stored.history, whole.history, rtol=1e-9)


def test_the_bound_of_a_factorization_is_cemgils():
    fit = factorization().fit({"x": sparse.csr_array(X)}, max_sweeps=5, tol=0)
    geometric, rest = [], 0.0
    for name in ("theta", "beta"):
        shape, rate = fit[name].params["shape"], fit[name].params["rate"]
        geometric.append(np.exp(special.digamma(shape)) / rate)
        prior = -0.7 * np.log(geometric[-1]) - shape / rate - special.gammaln(0.3)
        rest += np.sum(prior + stats.gamma(shape, scale=1 / rate).entropy())
    cells = X * np.log(geometric[0] @ geometric[1]) - fit["theta"].mean @ fit["beta"].mean - special.gammaln(X + 1)
    assert fit.elbo == pytest.approx(cells.sum() + rest, rel=1e-10)


def test_dense_and_sparse_input_give_the_same_fit():
    rows, columns = np.nonzero(X)
    # Cells out of order, each in two parts, of which some are stored zeros.
    parts = np.r_[X[rows, columns] - 1, np.ones(len(rows), int)][::-1]
    scattered = sparse.coo_matrix((parts, (np.tile(rows, 2)[::-1], np.tile(columns, 2)[::-1])), X.shape)
    fits = [factorization().fit({"x": x}, max_sweeps=4, tol=0) for x in (X, scattered)]
    assert_array_equal(fits[0].history, fits[1].history)
    assert scattered.nnz == len(parts)


@pytest.mark.parametrize("name", ["factorization", "multinomials", "poisson clusters"])
def test_a_matrix_that_no_memory_could_hold_densely_is_fitted_and_saved(name, tmp_path):
    rng, size = np.random.default_rng(0), 100_000
    x = sparse.coo_array((np.ones(size), rng.integers(size, size=(2, size))), (size, size))
    fit = MODELS[name]().fit({"x": x}, max_sweeps=2, tol=0)
    fit.save(tmp_path / "fit.ppl")
    assert ppl.load(tmp_path / "fit.ppl").elbo == fit.elbo < 0


@pytest.mark.parametrize("options", [{}, {"method": "svi", "batch_size": 50}])
def test_multinomial_rows_are_clustered(options):
    found = clusters().fit({"x": sparse.csr_array(X)}, **options)["z"].mode
    assert len(set(zip(found, GROUP, strict=True))) == len(set(found)) == 3


def test_results_have_the_users_plates(tmp_path):
    fit = factorization().fit({"x": sparse.csr_array(X)})
    fit.save(tmp_path / "fit.ppl")
    for each in (fit, ppl.load(tmp_path / "fit.ppl")):
        assert set(each.coords) == {"row", "column", "k"}
        assert_array_equal(each["x"].mean, X)
        assert_array_equal(each.sample(2)["x"][1], X)
        assert_allclose(each.predict("x").mean, fit["theta"].mean @ fit["beta"].mean)
    assert "cells of" not in f"{fit.derivation}{fit.summary()}"
    again = fit.infer({"x": sparse.csr_array(X[:10])})
    assert_allclose(again["theta"].mean, fit["theta"].mean[:10], atol=0.05)


def test_a_matrix_of_zeros_leaves_only_the_rates():
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("row"), ppl.Plate("column"):
            ppl.Poisson("x", rate, observed=True)
    assert model.fit({"x": sparse.csr_array((3, 4))}).elbo == pytest.approx(-2 * np.log(13))


@pytest.mark.parametrize("value", [-1.0, 0.5, np.inf])
def test_a_cell_that_is_no_count_is_named(value):
    with pytest.raises(ppl.DataError, match=f"'x' must be .* at row 2 of 'row', 1 of 'column' it is {value:g}"):
        factorization().fit({"x": sparse.coo_array(([1, value], ([0, 2], [0, 1])), (4, 4))})


def test_a_stored_nan_is_a_gap():
    x = np.where(np.arange(X.size).reshape(X.shape) == 5, np.nan, X)
    fit = factorization().fit({"x": sparse.csr_array(x)}, max_sweeps=3, tol=0)
    assert fit["x"].mean[0, 5] == pytest.approx(fit["theta"].mean[0] @ fit["beta"].mean[:, 5])
