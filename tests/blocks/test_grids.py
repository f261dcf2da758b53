"""Numbers with any prior, against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl

Y, SE = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def summarised(values, logs):
    """The log integral, mean and sd of a density on an even grid of logs."""
    logs = logs + np.log(values)
    weights = special.softmax(logs)
    mean = weights @ values
    return (
        special.logsumexp(logs) + np.log(np.log(values[1] / values[0])),
        mean,
        np.sqrt(weights @ (values - mean) ** 2),
    )


@pytest.mark.parametrize(("unit", "offset"), [(1.0, 0.0), (1e-6, 0.0), (1e6, 0.0), (1.0, 1e8)])
def test_a_small_hierarchical_model_is_exact(unit, offset):
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", offset, sd=5 * unit), ppl.HalfCauchy("tau", scale=5 * unit)
        with ppl.Plate("school"):
            ppl.Normal("y", ppl.Normal("theta", mu, sd=tau), sd=ppl.Data("se"), observed=True)
    fit = model.fit({"y": Y * unit + offset, "se": SE * unit})
    taus = np.geomspace(1e-7, 1e4, 600)
    logs = np.array([stats.multivariate_normal(cov=25 + np.diag(SE**2 + t**2)).logpdf(Y) for t in taus])
    logs += stats.halfcauchy(scale=5).logpdf(taus)
    evidence, mean, sd = summarised(taus, logs)
    assert fit.exact and fit.elbo + 8 * np.log(unit) == pytest.approx(evidence, abs=1e-3)
    assert_allclose([fit["tau"].mean / unit, fit["tau"].sd / unit], [mean, sd], rtol=1e-3)
    weights = special.softmax(logs + np.log(taus))
    assert_allclose(
        np.divide(fit["tau"].interval(0.9), unit),
        np.interp([0.05, 0.95], weights.cumsum() - weights / 2, taus),
        rtol=0.01,
    )
    precisions = 1 / (SE**2 + taus[:, None] ** 2)
    assert (fit["mu"].mean - offset) / unit == pytest.approx(
        weights @ (precisions @ Y / (precisions.sum(1) + 1 / 25)), rel=1e-3
    )
    draws = fit.sample(4000)
    assert np.corrcoef(draws["tau"], draws["theta"].std(1))[0, 1] > 0.85


def test_a_gamma_prior_on_a_shape():
    x = stats.gamma(2.5, scale=0.5).rvs(30, random_state=0)
    with ppl.Model() as model:
        shape, rate = ppl.Gamma("shape", 2.0, rate=1.0), ppl.Gamma("rate", 1.0, rate=0.5)
        with ppl.Plate("n"):
            ppl.Gamma("x", shape, rate=rate, observed=True)
    fit = model.fit({"x": x})
    a = np.geomspace(0.1, 30, 2000)
    logs = (
        (a - 1) * np.log(x).sum()
        - 30 * special.gammaln(a)
        + special.gammaln(1 + 30 * a)
        - (1 + 30 * a) * np.log(0.5 + x.sum())
    )
    expected = summarised(a, logs + np.log(0.5) + stats.gamma(2).logpdf(a))
    assert fit.exact
    assert_allclose([fit.elbo, fit["shape"].mean, fit["shape"].sd], expected, rtol=1e-4)


def test_each_member_of_a_plate_has_a_grid_of_its_own():
    x = np.random.default_rng(0).normal(size=(100, 5)) * np.geomspace(1e-3, 1e3, 100)[:, None]
    with ppl.Model() as model, ppl.Plate("group"):
        sd = ppl.HalfCauchy("sd", scale=1.0)
        with ppl.Plate("n"):
            ppl.Normal("x", 0.0, sd=sd, observed=True)
    fit = model.fit({"x": x})
    sds = np.geomspace(1e-5, 1e6, 3000)
    each = np.array(
        [summarised(sds, stats.norm.logpdf(row, 0, sds[:, None]).sum(1) + stats.halfcauchy.logpdf(sds)) for row in x]
    )
    assert fit.elbo == pytest.approx(each[:, 0].sum(), abs=1e-3)
    assert_allclose(fit["sd"].mean, each[:, 1], rtol=1e-3)


def test_data_may_lie_inside_a_statistic():
    with ppl.Model() as model:
        tau = ppl.HalfNormal("tau", scale=10.0)
        with ppl.Plate("school"):
            ppl.Normal("y", 0.0, variance=tau**2 + ppl.Data("se") ** 2, observed=True)
    fit = model.fit({"y": Y, "se": SE})
    taus = np.geomspace(1e-7, 100, 2000)
    logs = stats.norm.logpdf(Y, 0, np.sqrt(SE**2 + taus[:, None] ** 2)).sum(1) + stats.halfnorm(scale=10).logpdf(taus)
    assert_allclose([fit.elbo, fit["tau"].mean, fit["tau"].sd], summarised(taus, logs), rtol=1e-4)


@pytest.mark.parametrize("dispersion", [lambda: ppl.Param("n"), lambda: ppl.Gamma("n", 1.0, rate=0.1)])
def test_a_negative_binomial_learns_its_dispersion(dispersion):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    with ppl.Model() as model:
        a, b, n = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 0.0, sd=10.0), dispersion()
        with ppl.Plate("row"):
            ppl.NegativeBinomial("y", n, mean=ppl.exp(a + b * ppl.Data("x")), observed=True)
    fit = model.fit({"x": x, "y": rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.5 * x)))})
    assert_allclose([fit[name].mean for name in "abn"], [1, 0.5, 3], rtol=0.06)


def _curve(prior, curve, y, sd=1.0):
    with ppl.Model() as model:
        x = prior("x")
        with ppl.Plate("n"):
            ppl.Normal("y", curve(x), sd=sd, observed=True)
    return model.fit({"y": y})


@pytest.mark.parametrize(
    ("curve", "y"),
    [
        (lambda x: x * x, 100.0),
        (lambda x: x * x, 4.0),
        (lambda x: (x - 20) * (x - 22), 15.0),
        (lambda x: x * x * x - 25 * x, 3.0),
    ],
)
def test_a_grid_holds_every_mode(curve, y):
    fit = _curve(lambda name: ppl.Normal(name, 3.0, sd=10.0), curve, [y] * 5)
    x = np.linspace(-30, 30, 300_001)
    logs = stats.norm(3, 10).logpdf(x) + 5 * stats.norm.logpdf(y - curve(x))
    p = special.softmax(logs)
    mean, sd = p @ x, np.sqrt(p @ x**2 - (p @ x) ** 2)
    assert fit.exact and fit.elbo == pytest.approx(special.logsumexp(logs) + np.log(x[1] - x[0]), abs=1e-3)
    assert_allclose([fit["x"].mean, fit["x"].sd], [mean, sd], atol=1e-3 * sd)
    assert_allclose(fit["x"].interval(0.9), np.interp([0.05, 0.95], p.cumsum(), x), atol=0.01)
    assert stats.kstest(fit["x"].sample(2000), lambda at: np.interp(at, x, p.cumsum())).statistic < 0.05


def test_each_member_has_its_own_modes():
    with ppl.Model() as model, ppl.Plate("member"):
        x = ppl.Normal("x", 0.0, sd=30.0)
        ppl.Normal("y", x * x, sd=1.0, observed=True)
    fit = model.fit({"y": [100.0, -3.0, 400.0]})
    assert fit.exact
    assert_allclose(fit["x"].mean, 0, atol=1e-2)
    assert_allclose(fit["x"].sd[[0, 2]], [10, 20], rtol=1e-3)


def test_a_grid_with_more_modes_than_it_can_hold_is_not_called_exact():
    def curve(x):
        return x * (x * x - 25) * (x * x - 400)

    assert not _curve(lambda name: ppl.Normal(name, 0.0, sd=30.0), curve, [0.0] * 5, sd=100.0).exact


def test_a_grid_that_is_too_coarse_for_a_narrow_peak_with_long_tails_is_not_called_exact():
    with ppl.Model() as model:
        x = ppl.Normal("x", 0.0, sd=1e3)
        ppl.Normal("y", ppl.log(1 + x * x) ** 0.5, sd=0.7, observed=True)
    fit = model.fit({"y": 0.0})
    x = np.linspace(-3e3, 3e3, 600_001)
    logs = stats.norm(0, 1e3).logpdf(x) + stats.norm(0, 0.7).logpdf(np.log1p(x * x) ** 0.5)
    assert not fit.exact or fit.elbo == pytest.approx(special.logsumexp(logs) + np.log(x[1] - x[0]), abs=1e-2)
