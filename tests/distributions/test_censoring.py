"""Truncated and censored variables in whole fits, against closed forms, quadrature and direct maximisation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ppl

TIMES = {"t": [2.0, 3.0, 0.5, 4.0, 0.0], "alive": [0, 1, 0, 1, 1]}


def lifetimes(**keywords):
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("row"):
            ppl.Exponential("t", rate=rate, observed=True, **{k: ppl.Data(name) for k, name in keywords.items()})
    return model


def by_quadrature(log_density, low, high):
    """The mean, the sd and the log integral of an unnormalised density."""
    x, step = np.linspace(low, high, 20_001, retstep=True)
    x = x[1:] - step / 2
    top = (logs := log_density(x)).max()
    p = np.exp(logs - top)
    mean = p @ x / p.sum()
    return mean, np.sqrt(p @ (x - mean) ** 2 / p.sum()), top + np.log(p.sum() * step)


def test_right_censored_exponential_times_stay_conjugate():
    fit = lifetimes(censored="alive").fit(TIMES)
    assert fit.exact and fit["rate"].params == pytest.approx({"shape": 4.0, "rate": 10.5})
    assert fit.elbo == pytest.approx(np.log(6 / 10.5**4))


def test_a_censored_value_lies_beyond_its_record_and_a_prediction_is_not_censored(tmp_path):
    fit = lifetimes(censored="alive").fit(TIMES)
    fit.save(tmp_path / "fit.ppl")
    for each in (fit, ppl.load(tmp_path / "fit.ppl"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(each["t"].mean, np.add(TIMES["t"], np.multiply(TIMES["alive"], 3.5)), atol=0.3)
        assert (each.sample(200)["t"] >= TIMES["t"]).all() and each["t"].sd[0] == 0
        assert_allclose(each.predict("t").mean, 3.5)
        assert_allclose(each.predict("t", {"t": [1.0, 2.0]}).mean, 3.5)


def test_scores_and_survival_curves_are_the_lomax_tail():
    model = lifetimes(censored="alive")
    fit, twin, t = model.fit(TIMES), stats.lomax(4, scale=10.5), np.array([1.0, 5.0, 1e6])
    assert_allclose(
        fit.log_predictive({"t": t, "alive": [1, 0, 1]}), np.where([1, 0, 1], twin.logsf(t), twin.logpdf(t)), 1e-6
    )
    assert_allclose(fit.log_predictive({"t": t[:2], "alive": [-1, -1]}), twin.logcdf(t[:2]), 1e-4)
    assert fit[ppl.survival(model["t"], 5.0)].mean == pytest.approx(twin.sf(5), rel=1e-4)
    assert fit.update({"t": [7.0], "alive": [1]})["rate"].params == pytest.approx({"shape": 4.0, "rate": 17.5})


def test_gaps_weights_and_every_kind_of_record_match_quadrature():
    table = pd.DataFrame(
        {"t": [2.0, 3, 1, 0, 2, None], "c": [0, 1, -1, 0, 0, None], "end": [2.0, 0, 0, 1.5, np.inf, None]}
    )
    weights = np.array([1.0, 2, 3, 1, 2, 5])

    def log_density(r):
        rows = [np.log(r) - 2 * r, -3 * r, np.log1p(-np.exp(-r)), np.log1p(-np.exp(-1.5 * r)), -2 * r]
        return weights[:5] @ rows + stats.gamma.logpdf(r, 2)

    model = lifetimes(censored="c", until="end")
    fit = model.fit(table, weights={"row": weights})
    assert_allclose([fit["rate"].mean, fit["rate"].sd, fit.elbo], by_quadrature(log_density, 0, 5), 1e-3)
    draws = fit.sample(100)["t"]
    assert (draws[:, 2] < 1).all() and (draws[:, 3] <= 1.5).all() and (draws[:, 4] > 2).all()
    assert "until" in str(model.derive()) and "Exponential" in model.diagram(distributions=True)._repr_svg_()


@pytest.mark.parametrize(
    ("declare", "twin"),
    [
        (lambda a, **rest: ppl.LogNormal("t", a, sd=1.0, **rest), lambda a: stats.lognorm(1, scale=np.exp(a))),
        (
            lambda a, **rest: ppl.Weibull("t", 0.7, scale=ppl.exp(a), **rest),
            lambda a: stats.weibull_min(0.7, 0, np.exp(a)),
        ),
        (lambda a, **rest: ppl.Gamma("t", 0.7, rate=ppl.exp(-a), **rest), lambda a: stats.gamma(0.7, 0, np.exp(a))),
    ],
)
def test_a_range_may_begin_at_zero(declare, twin):
    with ppl.Model() as model:
        a = ppl.Normal("a", 0.0, sd=1.0)
        with ppl.Plate("row"):
            declare(a, until=ppl.Data("end"), observed=True)

    def log_density(a):
        law = twin(a)
        return stats.norm.logpdf(a) + law.logpdf(2) + law.logcdf(3) + np.log(law.sf(1) - law.sf(4))

    fit = model.fit({"t": [2.0, 0, 0, 1], "end": [2.0, np.inf, 3, 4]})
    assert_allclose([fit["a"].mean, fit["a"].sd, fit.elbo], by_quadrature(log_density, -4, 6), atol=0.02)


def test_a_dask_table_whose_partitions_have_different_kinds_of_record():
    frames = pytest.importorskip("dask.dataframe")
    table = pd.DataFrame({"t": [1.0, 2, 1, 1], "alive": [0, 0, 1, 0]})
    fit = lifetimes(censored="alive").fit(frames.from_pandas(table, 2))
    assert fit["rate"].params == pytest.approx({"shape": 5.0, "rate": 6.0})
    assert_allclose(fit["t"].mean.compute(), [1, 2, 2.5, 1], atol=0.1)


def test_late_entry_is_truncation_by_row():
    fit = lifetimes(censored="alive", lower="entry").fit(TIMES | {"entry": [1.0, 1, 0, 3, 0]})
    assert fit.exact and fit["rate"].params == pytest.approx({"shape": 4.0, "rate": 5.5})
    assert_allclose(fit.predict("t", {"entry": [0.0, 1000.0]}).mean, [5.5 / 3, 1000 + 5.5 / 3], atol=0.15)


def test_a_tobit_agrees_with_direct_maximisation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = (0.5 + 2 * x + 1.5 * rng.normal(size=200)).clip(0, 4)
    side = (y == 4).astype(int) - (y == 0)
    with ppl.Model() as model:
        a, b, sd = map(ppl.Param, ("a", "b", "sd"))
        with ppl.Plate("row"):
            ppl.Normal("y", a + b * ppl.Data("x"), sd=sd, censored=ppl.Data("side"), observed=True)

    def loss(theta):
        law = stats.norm(theta[0] + theta[1] * x, theta[2])
        return -np.select([side > 0, side < 0], [law.logsf(y), law.logcdf(y)], law.logpdf(y)).sum()

    best, fit = optimize.minimize(loss, [0.0, 1.0, 1.0]), model.fit({"x": x, "y": y, "side": side})
    assert_allclose([fit[name].mean for name in ("a", "b", "sd")], best.x, atol=2e-3)
    assert fit.elbo == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.filterwarnings("ignore::ppl.PriorWarning")
def test_a_record_sixty_sds_into_the_tail():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=1.0)
        ppl.Normal("y", mu, sd=1.0, censored=1, observed=True)
    fit = model.fit({"y": 120.0})
    expected = by_quadrature(lambda m: stats.norm.logpdf(m) + stats.norm.logsf(120 - m), 50, 70)
    assert_allclose([fit["mu"].mean, fit["mu"].sd, fit.elbo], expected, 1e-3)
    assert 120 < fit["y"].mean < 120.03


def test_counts_without_zeros_and_with_a_top_code():
    y, side = np.array([1, 1, 2, 4, 4, 3]), np.array([0, 0, 0, 1, 0, -1])
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("row"):
            ppl.Poisson("y", rate, lower=1, censored=ppl.Data("side"), observed=True)

    def log_density(r):
        law = stats.poisson(r)
        rows = [*(law.pmf(k) for k in (1, 1, 2, 4)), law.sf(4), law.pmf(1) + law.pmf(2)]
        return np.log(rows / law.sf(0)).sum(0) + stats.gamma.logpdf(r, 2)

    fit = model.fit({"y": y, "side": side})
    assert_allclose([fit["rate"].mean, fit["rate"].sd, fit.elbo], by_quadrature(log_density, 0, 12), 1e-3)
    draws = fit.sample(100)["y"]
    assert draws[:, 3].min() == 5 and set(draws[:, 5]) == {1, 2} and fit.predict("y").sample(100).min() == 1


@pytest.mark.parametrize(
    ("declare", "twin"),
    [
        (lambda: ppl.Normal("mu", 0.0, sd=2.0, lower=1.5), stats.truncnorm(0.75, 20, 0, 2)),
        (lambda: ppl.Normal("mu", 0.0, sd=2.0, upper=-1), stats.truncnorm(-20, -0.5, 0, 2)),
        (lambda: ppl.Uniform("mu", -1.0, 1.2), stats.uniform(-1, 2.2)),
        (lambda: ppl.Flat("mu", lower=2, upper=5), stats.uniform(2, 3)),
    ],
)
def test_a_bounded_latent_matches_quadrature(declare, twin):
    y = np.array([0.3, 1.4, 1.1])
    with ppl.Model() as model:
        mu = declare()
        with ppl.Plate("row"):
            ppl.Normal("y", mu, sd=1.0, observed=True)
    fit, (low, high) = model.fit({"y": y}), twin.support()
    expected = by_quadrature(lambda m: twin.logpdf(m) + stats.norm.logpdf(y[:, None], m).sum(0), low, high)
    assert_allclose([fit["mu"].mean, fit["mu"].sd, fit.elbo], expected, 2e-3)
    assert low <= fit["mu"].sample(500).min() and fit["mu"].sample(500).max() <= high


@pytest.mark.parametrize(
    ("declare", "twin"),
    [
        (lambda a: ppl.Uniform("b", 0, 1 - a), lambda a: stats.uniform(0, 1 - a)),
        (lambda a: ppl.Normal("b", 0.0, sd=0.5, lower=a), lambda a: stats.truncnorm(2 * a, np.inf, 0, 0.5)),
        (lambda a: ppl.Exponential("b", rate=2.0, upper=a), lambda a: stats.truncexpon(2 * a, scale=0.5)),
    ],
)
def test_a_latent_with_an_unknown_bound_matches_quadrature(declare, twin, tmp_path):
    with ppl.Model() as model:
        ppl.Normal("y", declare(ppl.Beta("a", 2.0, 2.0)), sd=0.2, observed=True)
    model.fit({"y": 0.6}).save(tmp_path / "fit.ppl")
    fit, levels = ppl.load(tmp_path / "fit.ppl"), (np.arange(200) + 0.5) / 200
    a = stats.beta.ppf(levels, 2, 2)[:, None]
    b = twin(a).ppf(levels)
    p = stats.norm.pdf(0.6, b, 0.2)
    expected = [(p * a).sum() / p.sum(), (p * b).sum() / p.sum(), np.log(p.mean())]
    assert_allclose([fit["a"].mean, fit["b"].mean, fit.elbo], expected, atol=0.02)
    assert twin((drawn := model.simulate())["a"]).pdf(drawn["b"]) > 0 and "position" in str(model.derive())


def test_an_update_refuses_a_kind_of_record_that_would_break_conjugacy():
    with pytest.raises(ppl.DataError, match="censored below, which no row of the fit was"):
        lifetimes(censored="alive").fit(TIMES).update({"t": [1.0], "alive": [-1]})


def test_flat_bounds_keep_conjugacy():
    with ppl.Model() as model:
        p, sd = ppl.Uniform("p", 0, 1), ppl.Flat("sd", lower=0)
        with ppl.Plate("row"):
            ppl.Bernoulli("z", p, observed=True)
            ppl.Normal("y", 0.0, sd=sd, observed=True)
    fit = model.fit({"z": [1, 1, 0, 1, 1], "y": [1.0, -2, 0, 1, 2]})
    assert fit.exact and fit["p"].params == pytest.approx({"a": 5, "b": 2})
    assert fit["sd"].params == pytest.approx({"shape": 2, "scale": 5})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"alive": [0, 2, 0, 1, 1]}, r"0 \(exact\), 1 .* row 1"),
        ({"alive": [0, None, 0, 1, 1]}, "'alive' has no value at row 1"),
        ({"alive": [0, 1, 0, 1, -1]}, "a value of 0 cannot be censored below"),
        ({"entry": [2.5, 0, 0, 0, 0]}, "no value may be below `lower`.*row 0"),
        ({"end": [1.0, 3, 1, 4, 0]}, "`until` must not be below the value.*row 0"),
    ],
)
def test_impossible_records_are_refused(data, message):
    with pytest.raises(ppl.DataError, match=message):
        model = lifetimes(censored="alive", lower="entry", until="end")
        model.fit(TIMES | {"entry": 0.0, "end": TIMES["t"]} | data)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ppl.Normal("x", 0.0, sd=1.0, censored=1), "only data can be"),
        (lambda: ppl.Normal("x", 0.0, sd=1.0, lower=2, upper=1), "`lower` must be below `upper`"),
        (lambda: ppl.Gamma("x", 1.0, rate=1.0, upper=-1), "`lower` must be below `upper`"),
        (lambda: ppl.Poisson("x", 1.0, lower=0.5, observed=True), "whole number"),
        (lambda: ppl.VonMises("x", 0.0, concentration=1.0, lower=0), "has a CDF"),
        (lambda: ppl.Normal("x", 0.0, sd=1.0, censored=ppl.Bernoulli("c", 0.5), observed=True), "must be known"),
        (lambda: ppl.Normal("z", ppl.Normal("x", 0.0, sd=1.0, censored=1, observed=True), sd=1.0), "is censored"),
    ],
)
def test_declarations_that_have_no_meaning_are_refused(declare, message):
    with ppl.Model(), pytest.raises(ppl.ModelError, match=message):
        declare()


def test_a_statistic_that_cancels_in_its_prior_is_still_read():
    with ppl.Model() as model:
        scale = ppl.LogNormal("scale", 1.0, sd=1.0)
        ppl.Weibull("t", ppl.Gamma("shape", 4000.0, rate=2000.0), scale=scale, observed=True)
    law = stats.lognorm(1, scale=np.e)
    expected = by_quadrature(lambda s: law.logpdf(s) + stats.weibull_min.logpdf(2, 2, scale=s), 0, 60)[0]
    assert model.fit({"t": 2.0})["scale"].mean == pytest.approx(expected, rel=0.03)
