"""Maximum likelihood and empirical Bayes, against closed forms and SciPy's optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppl


def one_way():
    with ppl.Model() as model:
        mu, between, within = ppl.Param("mu"), ppl.Param("between"), ppl.Param("within")
        with ppl.Plate("batch"):
            effect = ppl.Normal("effect", 0.0, sd=between)
            with ppl.Plate("run"):
                ppl.Normal("y", mu + effect, sd=within, observed=True)
    return model


@pytest.mark.parametrize(("unit", "offset"), [(1.0, 0.0), (1e-8, 0.0), (1e8, 0.0), (1.0, 1e9)])
def test_variance_components_in_any_units(unit, offset):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, (8, 1)) + rng.normal(size=(8, 5))
    fit = one_way().fit({"y": y * unit + offset})
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var() - within / 5
    assert fit.exact and fit.converged and np.isnan(fit["mu"].sd)
    found = [(fit["mu"].mean - offset) / unit, fit["between"].mean / unit, fit["within"].mean / unit]
    assert_allclose(found, [y.mean(), between**0.5, within**0.5], rtol=1e-3)
    likelihood = stats.multivariate_normal(np.full(5, y.mean()), between + within * np.eye(5)).logpdf(y).sum()
    assert fit.elbo + y.size * np.log(unit) == pytest.approx(likelihood, abs=1e-4)


def test_a_variance_of_zero_is_reached():
    y = np.random.default_rng(1).normal(size=(6, 5))
    y -= 0.7 * y.mean(axis=1, keepdims=True)
    fit = one_way().fit({"y": y})
    assert fit.converged and fit["between"].mean < 1e-3
    assert fit.elbo == pytest.approx(stats.norm(y.mean(), y.std()).logpdf(y).sum(), abs=1e-6)


@pytest.mark.parametrize("spelling", ["covariance", "precision"])
def test_a_matrix(spelling):
    x = np.random.default_rng(2).normal(size=(30, 3)) @ np.triu(np.ones((3, 3)))
    with ppl.Model() as model:
        d = ppl.Plate("d")
        mean, matrix = ppl.Param("mean", over=d), ppl.Param("matrix", over=(d, d))
        with ppl.Plate("n"):
            ppl.MvNormal("x", mean, **{spelling: matrix}, observed=True)
    found = model.fit({"x": x})["matrix"].mean
    assert_allclose(found if spelling == "covariance" else np.linalg.inv(found), np.cov(x.T, ddof=0), rtol=1e-9)


def beta_binomial():
    with ppl.Model() as model:
        a, b = ppl.Param("a"), ppl.Param("b")
        with ppl.Plate("group"):
            ppl.Binomial("k", 10, ppl.Beta("p", a, b), observed=True)
    return model


def test_a_beta_prior_is_learned():
    fit = beta_binomial().fit({"k": [1, 4, 5, 9]})
    assert_allclose([fit["a"].mean, fit["b"].mean, fit.elbo], [1.52142, 1.64992, -9.448476], atol=1e-5)


def test_an_estimate_with_no_maximum_stays_finite_and_says_so():
    with pytest.warns(ppl.ConvergenceWarning, match="'a'.* runs off"):
        fit = beta_binomial().fit({"k": [10, 10, 10, 10]})
    assert np.isfinite([fit["a"].mean, fit["b"].mean]).all() and fit.elbo == pytest.approx(0, abs=1e-3)


def test_a_gamma_shape():
    with ppl.Model() as model:
        shape, rate = ppl.Param("shape"), ppl.Param("rate")
        with ppl.Plate("n"):
            ppl.Gamma("x", shape, rate=rate, observed=True)
    for unit in (1.0, 1e8):
        fit = model.fit({"x": np.array([1, 2, 4, 8]) * unit})
        assert_allclose([fit["shape"].mean, fit["rate"].mean * unit], [1.922771, 0.512739], atol=1e-5)


@pytest.mark.parametrize(("symmetric", "expected"), [(False, [3.132734, 6.001010, 4.604276]), (True, 2.986317)])
def test_a_dirichlet_concentration(symmetric, expected):
    with ppl.Model() as model:
        k = ppl.Plate("k")
        alpha = ppl.Param("alpha", over=() if symmetric else k)
        with ppl.Plate("n"):
            ppl.Dirichlet("theta", alpha, over=k, observed=True)
    fit = model.fit({"theta": [[0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0.4, 0.4, 0.2]]})
    assert_allclose(fit["alpha"].mean, expected, atol=1e-5)


def test_a_von_mises_concentration():
    with ppl.Model() as model:
        mean, concentration = ppl.Param("mean"), ppl.Param("concentration")
        with ppl.Plate("n"):
            ppl.VonMises("x", mean, concentration=concentration, observed=True)
    fit = model.fit({"x": [0, 0.5, 1, -0.5]})
    assert_allclose([fit["mean"].mean, fit["concentration"].mean], [0.25, 3.686880], atol=1e-5)


def test_a_variance_that_adds_to_known_ones():
    y, se = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([7.0, 5, 8, 5, 4, 5, 5, 9])
    with ppl.Model() as model:
        mu, extra = ppl.Param("mu"), ppl.Param("extra")
        with ppl.Plate("study"):
            ppl.Normal("y", mu, variance=extra + ppl.Data("se") ** 2, observed=True)
    fit = model.fit({"y": y, "se": se})
    best = optimize.minimize(lambda p: -stats.norm.logpdf(y, p[0], np.sqrt(np.exp(p[1]) + se**2)).sum(), [0, 3])
    assert_allclose([fit["mu"].mean, fit["extra"].mean, fit.elbo], [best.x[0], np.exp(best.x[1]), -best.fun], rtol=1e-4)


def test_latent_classes_reach_the_maximum_likelihood():
    rng = np.random.default_rng(3)
    x = rng.random((300, 6)) < np.where(rng.random((300, 1)) < 0.3, 0.85, 0.2)
    with ppl.Model() as model:
        k, item = ppl.Plate("k", 2), ppl.Plate("item")
        pi = ppl.Param("pi", over=k)
        with k, item:
            p = ppl.Param("p")
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            with item:
                ppl.Bernoulli("x", p[z], observed=True)

    def loss(free):
        share, table = special.expit(free[0]), special.expit(free[1:].reshape(2, 1, 6))
        return -np.log([share, 1 - share] @ stats.bernoulli.pmf(x, table).prod(-1)).sum()

    assert model.fit({"x": x}).elbo == pytest.approx(
        -optimize.minimize(loss, np.repeat([0, 1, -1], [1, 6, 6])).fun, abs=1e-5
    )


def test_a_whole_number_cannot_be_a_param():
    with ppl.Model() as model:
        ppl.Binomial("k", ppl.Param("trials"), 0.5, observed=True)
    with pytest.raises(ppl.ModelError, match="'trials'.*whole number"):
        model.derive()


def test_each_group_has_its_own_frequencies():
    with ppl.Model() as model:
        group, kind = ppl.Plate("group"), ppl.Plate("kind", 3)
        with group:
            p = ppl.Param("p", over=kind)
            with ppl.Plate("row", within=group):
                ppl.Categorical("w", p, observed=True)
    fit = model.fit({"w": [[0, 1, 1], [2, 2, 0, 1]]})
    assert fit["p"].mean == pytest.approx(np.array([[1 / 3, 2 / 3, 0], [0.25, 0.25, 0.5]]), abs=1e-9)
