"""Starts and accelerators change how soon a fit gets there, and never where the fixed points are."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import ppl
from benchmarks import gallery, inputs
from benchmarks.timing import trace
from ppl.conjugacy.symmetries import SymmetryFinder
from ppl.examples import gmm, mf, pca
from ppl.inference.accelerators import ACCELERATORS
from ppl.inference.accelerators.parameter_expansion import ParameterExpansion
from ppl.ir.statistics import ValueOf


def accelerated_by(*kinds):
    return mock.patch("ppl.inference.cavi.ACCELERATORS", kinds)


@pytest.mark.parametrize("kind", ACCELERATORS)
def test_each_accelerator_alone_is_ahead_of_plain_ascent(kind):
    case = gallery.case("pca", 900)
    with accelerated_by():
        plain = trace(case.fit, max_sweeps=40, tol=0)
    with accelerated_by(kind):
        bounds = [each.bound for each in trace(case.fit, max_sweeps=40, tol=0) if each.count <= plain[-1].count]
    assert np.diff(bounds).min() > -1e-9 and bounds[-1] > plain[-1].bound + 0.01


@pytest.mark.parametrize("name", ["pca", "mf"])
def test_plain_ascent_finds_nothing_more(name):
    case = gallery.case(name, 600)
    fit = case.fit(tol=1e-4)
    with accelerated_by():
        assert fit.converged and case.fit(init=fit, max_sweeps=30, tol=0).elbo == pytest.approx(fit.elbo, abs=0.01)


def test_a_move_along_symmetries_keeps_each_cell_and_raises_the_bound():
    case = gallery.case("mf", 600)
    with accelerated_by():
        solution = case.fit(max_sweeps=3, tol=0).solution
    problem, i, j = solution.problem, *(solution.problem.dataset.values[name] for name in ("user", "item"))
    moved = ParameterExpansion(problem, frozenset()).proposal(solution.factors, solution.factors)

    def cells(q):
        (a, u), (b, v) = ([q[block].expect(ValueOf(name)) for name in block.split(", ")] for block in ("a, u", "b, v"))
        return q["mu"].expect(ValueOf("mu")) + a[i] + b[j] + (u[i] * v[j]).sum(1)

    assert_allclose(cells(moved), cells(solution.factors))
    assert problem.sweep(moved, frozenset(moved))[1].elbo > solution.elbo + 0.1


def test_a_variable_that_is_read_twice_is_not_moved():
    def symmetries(is_read_twice):
        with ppl.Model() as model:
            n, d, k = ppl.Plate("n", 9), ppl.Plate("d", 4), ppl.Plate("k", 2)
            with n, k:
                z = ppl.Normal("z", 0.0, sd=1.0)
            with d, k:
                w = ppl.Normal("w", 0.0, sd=1.0)
            with n, d:
                ppl.Normal("x", z @ w, sd=1.0, observed=True)
            with n, k:
                ppl.Normal("y", z if is_read_twice else 0.0, sd=1.0, observed=True)
        fit = model.fit({"x": np.eye(9, 4), "y": np.ones((9, 2))}, max_sweeps=1, tol=0)
        return SymmetryFinder(fit.solution.problem.analysis).symmetries()[1]

    assert len(symmetries(False)) == 1 and symmetries(True) == []


@pytest.mark.parametrize("unit", [1.0, 30.0])
def test_a_product_of_picked_vectors_has_formed_after_two_sweeps(unit):
    table = gallery.case("mf", 12_000).data.eval("rating = rating * @unit")
    train, test = table[:11_000], table[11_000:]
    errors = mf.model(4).fit(train, max_sweeps=2, tol=0).predict("rating", test).mean - test["rating"]
    assert errors.std() / unit < 0.8  # the noise has sd 0.6, and the product 1.06


@pytest.mark.parametrize("example", [mf, pca])
def test_weak_factors_are_found_beside_a_strong_one(example):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(120, 3)) @ (rng.normal(size=(20, 3)) * [100, 1, 0.3]).T
    x, (i, j) = rng.normal(clean, 0.05), np.indices(clean.shape).reshape(2, -1)
    data = {"user": i, "item": j, "rating": x.ravel()} if example is mf else {"x": x}
    assert example.model(5).fit(data)["tau"].mean ** -0.5 == pytest.approx(0.05, rel=0.15)


def test_a_product_inside_a_link_leaves_zero():
    rng = np.random.default_rng(0)
    log_rates = 3 + np.outer(rng.normal(size=12), rng.normal(0, 0.5, 15))
    with ppl.Model() as model:
        with ppl.Plate("i") as i:
            u = ppl.Normal("u", 0.0, sd=1.0)
        with ppl.Plate("j") as j:
            v = ppl.Normal("v", 0.0, sd=1.0)
        with i, j:
            ppl.Poisson("y", ppl.exp(3 + u * v), observed=True)
    fit = model.fit({"y": rng.poisson(np.exp(log_rates))}, point=["v"])
    assert np.std(3 + np.outer(fit["u"].mean, fit["v"].mean) - log_rates) < 0.3 * log_rates.std()


def test_a_race_ends_once_three_starts_agree():
    case = gallery.case("communities", 2000)
    with mock.patch("ppl.inference.init.search.AGREEING", 99):
        whole = trace(case.fit)
    early = trace(case.fit)
    assert early[-1].count < whole[-1].count and early[-1].bound == pytest.approx(whole[-1].bound, abs=1e-3)


def test_a_split_posterior_leaves_the_cusp_of_its_prior():
    y = np.random.default_rng(0).normal(size=(2, 400))
    with ppl.Model() as model, ppl.Plate("d"):
        w = ppl.Laplace("w", 1.7, scale=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", w, sd=1.0, observed=True)
    fit = model.fit({"y": y}, independent={"w": ["d"]})
    # So far below the cusp, the prior is exp(w), which shifts the mean by 1 / n.
    assert_allclose(fit["w"].mean, y.mean(1) + 1 / 400, atol=1e-4)


@pytest.mark.filterwarnings("ignore::ppl.PriorWarning")
def test_the_lasso_leaves_the_cusp_of_its_prior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 5))
    y = rng.normal(x @ [2, 0, 0, 0.6, 0])
    with ppl.Model() as model:
        with ppl.Plate("d") as d:
            w = ppl.Laplace("w", 0.0, scale=0.1)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    expected = Lasso(10 / 50, fit_intercept=False, tol=1e-10).fit(x, y).coef_
    assert_allclose(model.fit({"x": x, "y": y}, method="map")["w"].mean, expected, atol=1e-3)


def test_a_median_leaves_a_row_that_it_starts_on():
    with ppl.Model() as model:
        centre = ppl.Param("centre")
        with ppl.Plate("n"):
            ppl.Laplace("y", centre, scale=1.0, observed=True)
    assert model.fit({"y": [0.0, 3.0, 4.0, 6.0, 9.0]})["centre"].mean == pytest.approx(4.0, abs=1e-3)


@pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_leap_out_of_the_family_of_an_emptying_component_is_refused(seed):
    """A Wishart with df below D - 1 has finite formulas, and they can exceed any true ELBO."""
    fit = gmm.model(8, 0.01, 0.01).fit({"x": inputs.clusters(20_000, 8, 3)[0]}, seed=seed)
    assert fit.converged and np.diff(fit.history).min() > -1e-6
