import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import ppl
from ppl.examples import changepoint
from ppl.numerics.categories import categories

X = {"x": [1.0, 2.0, 3.0]}
# The posterior of the Normal-Gamma model given X.
TAU, MU = stats.gamma(2.5, scale=1 / 3.5), stats.t(5, 1.5, np.sqrt(3.5 / 2.5 / 4))


def test_a_posterior_has_the_moments_and_quantiles_of_its_family(normal_gamma):
    fit = normal_gamma[0].fit(X)
    for name, twin in (("tau", TAU), ("mu", MU)):
        assert_allclose([fit[name].mean, fit[name].var, fit[name].sd], [twin.mean(), twin.var(), twin.std()])
        assert_allclose(fit[name].interval(0.9), twin.interval(0.9))
        assert stats.kstest(fit[name].sample(2000), twin.cdf).pvalue > 0.001
    assert fit["tau"].params == pytest.approx({"shape": 2.5, "rate": 3.5})
    assert (fit["tau"].mode, fit["tau"].dims, fit["mu"].family) == (pytest.approx(1.5 / 3.5), (), "StudentT")


def test_changing_a_result_leaves_the_fit_alone(regression, rng):
    data = {"x": rng.normal(size=(9, 2)), "y": rng.normal(size=9)}
    fit = regression[0].fit(data)
    before, y = fit["w"].to_frame(), data["y"].copy()
    for array in (fit["w"].mean, fit["w"].cov, fit["w"].params["mean"], fit["y"].mean, fit["y"].mode, fit["w"].mode):
        array[...] = 0
    fit.coords["d"][0] = "other"
    pd.testing.assert_frame_equal(fit["w"].to_frame(), before)
    assert_array_equal(data["y"], y)


def test_frames_and_modes_carry_labels():
    with ppl.Model() as model:
        doc, word = ppl.Plate("doc"), ppl.Plate("mean")
        with doc:
            p = ppl.Dirichlet("p", 1.0, over=word)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("w", p, observed=True)
    fit = model.fit(pd.DataFrame({"doc": ["x", "y", "x", "x"], "w": ["<b>", "to", "<b>", None]}))
    frame = fit["p"].to_frame()
    assert list(frame) == ["doc", "mean_", "mean", "sd", "low", "high"]
    assert frame.iloc[0].tolist()[:3] == ["x", "<b>", 0.75]
    assert fit["w"].mode.tolist() == ["<b>", "to", "<b>", "<b>"]
    assert_allclose(fit["w"].mean, [[1, 0], [0, 1], [1, 0], [0.75, 0.25]])
    assert fit["w"].to_frame()["doc"].tolist() == list("xxyyxxxx")
    assert "<b>" not in fit["p"]._repr_html_()
    assert "&lt;b&gt;" in fit.summary()._repr_html_()


def test_a_missing_leaf_is_predicted():
    with ppl.Model() as model:
        z = ppl.Normal("z", 3.0, variance=0.01)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("x", z, variance=1.0), variance=1.0, observed=True)
    fit = model.fit({"y": [1, 2, np.nan]})
    assert_allclose(fit["y"].mean, [1, 2, 2.985149], atol=1e-6)
    assert_allclose(fit["y"].var, [0, 0, 2.009901], atol=1e-6)
    assert_allclose(np.array(fit["y"].interval())[:, 2], stats.norm(2.985149, 2.009901**0.5).interval(0.95), atol=1e-5)
    assert_array_equal(fit["y"].sample(5)[:, :2], [[1, 2]] * 5)


def test_idle_members_and_pruned_latents_get_their_predictive():
    with ppl.Model() as model:
        group, spread = ppl.Plate("group", ["a", "b", "idle"]), ppl.Gamma("spread", 2.0, rate=2.0)
        ppl.Normal("unused", 1.0, precision=spread)
        with group:
            u = ppl.Normal("u", 0.0, precision=spread)
        with ppl.Plate("n"):
            ppl.Normal("y", u[ppl.Index("g", group)], sd=1.0, observed=True)
    fit = model.fit({"g": ["a", "b", "a"], "y": [1.0, -2.0, 0.5]}, refine=False)
    shape, rate = fit["spread"].params.values()
    twin = stats.t(2 * shape, 0, np.sqrt(rate / shape))
    assert_allclose([fit["u"].var[2], fit["unused"].var], twin.var())
    assert_allclose(np.array(fit["u"].interval())[:, 2], twin.interval(0.95))
    assert_allclose(fit["unused"].interval(), np.add(twin.interval(0.95), 1))
    assert_allclose(fit["u"].cov, np.diag(fit["u"].var), atol=1e-12)
    assert stats.kstest(fit["u"].sample(2000)[:, 2], twin.cdf).pvalue > 0.001


def test_a_monotone_function_has_exact_quantiles_and_moments(normal_gamma):
    model, mu, tau = normal_gamma
    fit = model.fit(X)
    assert_allclose(fit[tau**-0.5].interval(), np.array(TAU.interval(0.95))[::-1] ** -0.5)
    assert_allclose(fit[tau**-0.5].mean, TAU.expect(lambda t: t**-0.5))
    assert_allclose(fit[tau**-0.5].var, TAU.expect(lambda t: 1 / t) - TAU.expect(lambda t: t**-0.5) ** 2)
    assert_allclose(fit[ppl.log(tau)].mean, TAU.expect(np.log))
    assert_allclose(fit[ppl.sigmoid(mu)].mean, MU.expect(stats.logistic.cdf), rtol=1e-6)
    assert_allclose(fit[2 * mu + 1].interval(), 2 * np.array(MU.interval(0.95)) + 1)
    assert fit[tau**-3].mean == np.inf


def test_other_expressions_come_from_joint_draws(normal_gamma):
    model, mu, tau = normal_gamma
    fit = model.fit(X)
    # Given the precision, this is a standard normal; it is not if the two are drawn apart.
    pivot = fit[(mu - 1.5) * ppl.sqrt(4 * tau)]
    assert_allclose([pivot.mean, pivot.sd, *pivot.interval()], [0, 1, -1.96, 1.96], atol=0.09)
    draws = fit.sample(4000)
    assert stats.kstest((draws["mu"] - 1.5) * np.sqrt(4 * draws["tau"]), stats.norm.cdf).pvalue > 0.001
    assert_allclose(
        fit[mu**2].interval(0.5), np.quantile(MU.rvs(100_000, random_state=0) ** 2, [0.25, 0.75]), rtol=0.05
    )


@pytest.mark.parametrize("count", [3, 60])
def test_contrasts_respect_a_joint_block(groups, count, rng):
    model, mu, u = groups
    g, y = np.arange(2 * count) % count, rng.normal(size=2 * count)
    prior = 9 + np.diag([0.0] + [4.0] * count)
    design = np.eye(count + 1)[g + 1]
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
    mean, fit = covariance @ design.T @ y, model.fit({"g": g, "y": y})
    contrast = np.eye(count + 1)[1] - 3 * np.eye(count + 1)[2] + np.eye(count + 1)[0]
    twin = stats.norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))
    assert_allclose(fit[u[0] - 3 * u[1] + mu].interval(), twin.interval(0.95))
    centring = np.eye(count + 1)[1:] - np.eye(count + 1)[0]
    assert_allclose(fit[u - mu].cov, centring @ covariance @ centring.T, atol=1e-12)
    expected = integrate.quad(lambda x: np.exp(x) * stats.norm.pdf(x, mean[0], covariance[0, 0] ** 0.5), -30, 30)[0]
    assert_allclose(fit[ppl.exp(mu)].mean, expected)


def test_variances_lose_nothing_far_from_zero():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            mu = ppl.Normal("mu", ppl.Data("centre", [1e9, 1e9 + 1]), sd=0.5)
        z = ppl.Categorical("z", [0.5, 0.5], over=k)
        ppl.Deterministic("chosen", mu[z])
        ppl.Normal("y", 0.0, sd=1.0, observed=True)
    assert_allclose(model.fit({"y": 0.0})["chosen"].var, 0.5)


def test_sums_within_ragged_rows_have_exact_moments():
    with ppl.Model() as model:
        doc, k = ppl.Plate("doc"), ppl.Plate("k", 2)
        token, value = ppl.Plate("token", within=doc), ppl.Data("value", [0.0, 3.0], over=k)
        with doc:
            with token:
                z = ppl.Categorical("z", [0.4, 0.6], over=k)
                ppl.Normal("x", value[z], sd=2.0, observed=True)
            ppl.Deterministic("total", ppl.sum(value[z], over=token))
    fit = model.fit({"x": [[0.0, 1.0, 2.0], [3.0]]})
    p, parents = fit["z"].mean[:, 1], [0, 0, 0, 1]
    assert_allclose(fit["total"].mean, np.bincount(parents, 3 * p))
    assert_allclose(fit["total"].var, np.bincount(parents, 9 * p * (1 - p)))


def test_a_point_has_no_spread():
    with ppl.Model() as model:
        mu = ppl.Param("mu")
        with ppl.Plate("n"):
            ppl.Normal("x", mu, sd=2.0, observed=True)
    fit = model.fit(X)
    assert_allclose([fit["mu"].mean, fit[mu * 2].mean], [2, 4])
    assert np.isnan([fit["mu"].sd, fit[mu * 2].sd, *fit["mu"].interval()]).all()
    assert_allclose(fit.predict("x").sd, 2)


def test_the_summary_names_survivors_and_cuts(mixture, normal_gamma, rng):
    with ppl.Model() as sparse:
        k = ppl.Plate("k", list("abcd"))
        pi = ppl.Dirichlet("pi", 0.01, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=10.0)
        with ppl.Plate("n"):
            ppl.Normal("x", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    fit = sparse.fit({"x": np.r_[rng.normal(-6, 1, 100), rng.normal(6, 1, 100)]})
    assert fit.summary().components == {"k": sorted(set(fit["z"].mode))}
    assert "k: 2 of 4" in str(fit.summary())
    assert any("'pi' from 'z'" in cut for cut in fit.summary().cuts)
    exact = normal_gamma[0].fit(X).summary()
    assert exact.cuts == ()
    assert_allclose(exact.table["mean"], [TAU.mean(), 1.5])


def test_a_fit_pickles(mixture, rng):
    fit = mixture.fit({"x": rng.normal(size=30)})
    assert_allclose(pickle.loads(pickle.dumps(fit))["z"].mean, fit["z"].mean)


def test_mistakes_are_named(normal_gamma, groups):
    fit = normal_gamma[0].fit(X)
    for call, message in (
        (lambda: fit["taus"], "Did you mean 'tau'"),
        (lambda: fit[0], "name of a variable"),
        (lambda: fit[groups[1]], "another model"),
        (lambda: fit["mu"].interval(95), "between 0 and 1"),
        (lambda: fit["mu"].sample(0), "whole number"),
        (lambda: fit["mu"].path, "Chain"),
        (lambda: fit.predict("x", ahead=2), "Chain"),
    ):
        with pytest.raises(ppl.ModelError, match=message):
            call()


@pytest.mark.parametrize("states", [3, 40])
def test_categories_come_with_their_probabilities_however_their_rows_repeat(states):
    p = np.random.default_rng(0).dirichlet(np.ones(states), (2, 1))
    p[..., 1] = 0
    levels = np.broadcast_to((np.arange(5000)[:, None, None] + 0.5) / 5000, (5000, 2, 3))
    repeated = np.broadcast_to(p, (5000, 2, 3, states))
    for table in (repeated, repeated.copy()):
        shares = (categories(table, levels)[..., None] == np.arange(states)).mean(0)
        assert shares == pytest.approx(repeated[0] / p.sum(-1, keepdims=True), abs=3e-4)
        assert not shares[..., 1].any()


def test_control_characters_never_reach_a_terminal():
    name, plate, label = "w\x1b[2J", "k\r", "a\u202e\x07"
    with ppl.Model("m\x1b") as model, ppl.Plate(plate, [label, "b"]):
        ppl.Normal("y", ppl.Normal(name, 0.0, sd=1.0), sd=1.0, observed=True)
    fit = model.fit({"y": [0.5, 1.0]})
    for text in (repr(fit.summary()), repr(fit[name])):
        assert text.replace("\n", "").isprintable()
        assert r"w\x1b[2J" in text and r"a\u202e\x07" in text


def test_a_summary_leaves_out_what_descends_from_an_improper_prior_alone():
    with ppl.Model() as model:
        ppl.Normal("child", ppl.Flat("level"), sd=1.0)
        ppl.Normal("y", ppl.Normal("mu", 0.0, sd=1.0), sd=1.0, observed=True)
    fit = model.fit({"y": 1.0})
    assert fit.summary().table["variable"].tolist() == ["mu"]


def test_draws_given_one_of_many_states_follow_their_state():
    counts = np.random.default_rng(0).poisson(np.repeat([4.0, 2.5], 15))
    drawn = changepoint.model().fit({"year": np.arange(30), "count": counts}).sample(20_000)
    before = np.concatenate([[0], counts.cumsum()])[drawn["when"]]
    levels = stats.gamma.cdf(drawn["early"], 1 + before, scale=1 / (0.2 + drawn["when"]))
    assert len(np.unique(drawn["when"])) > 10
    assert stats.kstest(levels, "uniform").statistic < 0.015
