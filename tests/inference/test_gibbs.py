"""Gibbs sampling as a user meets it, against enumeration, quadrature and closed forms."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import sparse, special, stats

import ppl
from ppl.conjugacy.choices import Choices
from ppl.data.bind import bind
from ppl.inference.gibbs import GIBBS, sample
from ppl.inference.options import Options
from ppl.inference.problem import Problem
from ppl.numerics.diagnostics import effective_size, r_hat

X = np.array([[1.0, -1.0], [1.0, 0.0], [1.0, 0.5], [1.0, 1.0], [1.0, 2.0], [1.0, 3.0]])
Y = np.array([0.2, 0.9, 1.8, 1.7, 3.4, 3.9])
CLUSTERS = np.random.default_rng(0).normal(np.repeat([-4.0, 0.0, 5.0], [30, 20, 10]), 0.5)
unmixed = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def regression():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 3.0, rate=1.0)
        with (d := ppl.Plate("d")):
            w = ppl.Normal("w", 0.0, precision=0.1 * tau)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return model, w, tau


def mixture(concentration=1.0):
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        pi = ppl.Dirichlet("pi", concentration, over=k)
        with k:
            mu = ppl.Normal("mu", 0.0, sd=10.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.Deterministic("centre", mu[z])
            ppl.Normal("x", mu[z], sd=0.5, observed=True)
    return model


@pytest.fixture(scope="module")
def sampled():
    model, w, tau = regression()
    return model.fit({"x": X, "y": Y}, method="gibbs", draws=1000, warmup=5, chains=3), w, tau


def normal_gamma_posterior():
    precision = X.T @ X + 0.1 * np.eye(2)
    mean = np.linalg.solve(precision, X.T @ Y)
    return mean, np.linalg.inv(precision), 6.0, 1 + (Y @ Y - mean @ precision @ mean) / 2


def test_marginals_match_the_closed_form(sampled):
    (fit, _, _), (mean, unit, shape, rate) = sampled, normal_gamma_posterior()
    np.testing.assert_allclose(fit["w"].mean, mean, atol=0.02)
    np.testing.assert_allclose(fit["w"].cov, unit * rate / (shape - 1), rtol=0.15)
    np.testing.assert_allclose(fit["tau"].interval(0.8), stats.gamma(shape, scale=1 / rate).interval(0.8), rtol=0.05)
    assert fit["tau"].mode == pytest.approx((shape - 1) / rate, rel=0.25)
    assert (fit.elbo, fit.history, fit.converged, fit.exact) == (None, None, True, False)


def test_expressions_and_samples_use_the_joint_draws(sampled):
    fit, w, tau = sampled
    draws = fit.sample(3000)
    assert len(np.unique(draws["tau"])) == 3000 and draws["tau"].mean() == pytest.approx(fit["tau"].mean)
    for expression, values in [
        (tau * (w[1] - 1) ** 2, draws["tau"] * (draws["w"][:, 1] - 1) ** 2),
        (w[0] + w[1], draws["w"].sum(1)),
        (ppl.log(tau), np.log(draws["tau"])),
    ]:
        assert (fit[expression].mean, fit[expression].sd) == pytest.approx((values.mean(), values.std()), rel=0.04)


def test_predictions_match_the_closed_form(sampled):
    (fit, _, _), (mean, unit, shape, rate), x = sampled, normal_gamma_posterior(), np.array([1.0, 4.0])
    exact = stats.t(2 * shape, x @ mean, np.sqrt(rate / shape * (1 + x @ unit @ x)))
    predicted = fit.predict("y", {"x": [x]})
    assert (*predicted.mean, *predicted.sd) == pytest.approx((exact.mean(), exact.std()), rel=0.05)
    np.testing.assert_allclose(np.ravel(predicted.interval(0.9)), exact.interval(0.9), atol=0.1)
    np.testing.assert_allclose(fit.log_predictive({"x": [x], "y": [4.0]}), exact.logpdf(4.0), atol=0.05)


def test_the_summary_shows_the_diagnostics(sampled):
    summary = sampled[0].summary()
    assert summary.table["r_hat"].between(0.99, 1.01).all() and summary.table["ess"].between(2400, 3600).all()
    assert not summary.cuts and "3 x 1,000 Gibbs draws" in str(summary)


def test_arviz_gets_the_chains_in_order_and_agrees_on_the_diagnostics(sampled):
    arviz, fit = pytest.importorskip("arviz"), sampled[0]
    draws = fit.to_arviz()["posterior"]["tau"].to_numpy()
    row = fit.summary().table.set_index("variable").loc["tau"]
    assert draws.shape == (3, 1000)
    assert row["r_hat"] == pytest.approx(float(arviz.rhat(draws)))
    assert row["ess"] == pytest.approx(float(arviz.ess(draws)), rel=0.02)


def test_a_saved_sample_answers_as_before(sampled, tmp_path):
    sampled[0].save(tmp_path / "fit")
    loaded = ppl.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded["w"].sample(5), sampled[0]["w"].sample(5))
    assert str(loaded.summary()) == str(sampled[0].summary())


def test_what_needs_a_variational_fit_says_so(sampled):
    for call in (lambda fit: fit.update({"x": X, "y": Y}), lambda fit: fit.linear_response()):
        with pytest.raises(ppl.ModelError, match="bound"):
            call(sampled[0])


def test_diagnostics_of_an_autoregression_and_of_chains_apart():
    from scipy.signal import lfilter

    draws = lfilter([1.0], [1.0, -0.8], np.random.default_rng(0).normal(size=(5000, 4, 1)), axis=0)
    assert effective_size(draws) == pytest.approx(20_000 * 0.2 / 1.8, rel=0.15)
    assert r_hat(draws) < 1.01
    assert r_hat(draws + [[0], [0], [0], [2]]) > 1.1 and r_hat(draws * [[1], [1], [1], [5]]) > 1.1


def test_tiny_lda_from_counts_matches_enumeration():
    counts, a = np.array([[3, 1, 0], [0, 1, 2]]), np.array([0.3, 0.7])
    docs, words = (np.repeat(codes, counts[counts > 0]) for codes in np.nonzero(counts))
    states = np.eye(2)[np.array(list(itertools.product([0, 1], repeat=7)))]
    by_doc, by_word = (np.einsum("snk,nj->sjk", states, np.eye(3)[codes]) for codes in (docs, words))
    logs = special.gammaln(by_doc + a).sum((1, 2)) + special.gammaln(by_word + 0.5).sum((1, 2))
    weights = special.softmax(logs - special.gammaln(by_word.sum(1) + 1.5).sum(1))
    # Many copies of the corpus, each with topics of its own, stand for one long run.
    with ppl.Model() as model:
        copy, topic, word, doc = ppl.Plate("copy", 200), ppl.Plate("topic", 2), ppl.Plate("word"), ppl.Plate("doc")
        with copy, topic:
            beta = ppl.Dirichlet("beta", 0.5, over=word)
        with doc:
            theta, own = ppl.Dirichlet("theta", a, over=topic), ppl.Index("own", copy)
            with ppl.Plate("token", within=doc):
                ppl.Categorical("w", beta[own, ppl.Categorical("z", theta)], observed=True)
    data = {"w": sparse.csr_array(np.tile(counts, (200, 1))), "own": np.repeat(np.arange(200), 2)}
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        fit = model.fit(data, method="gibbs", draws=400, warmup=100, chains=1)
    exact = weights @ states[:, [0, 3, 4, 5], 0]
    np.testing.assert_allclose(fit["z"].mean[:, 0].reshape(200, 4).mean(0), exact, atol=0.02)
    shares = (by_doc[:, 0, 0] + 0.3) / 5
    assert fit["theta"].var[::2, 0].mean() == pytest.approx(
        weights @ (shares * (5 * shares + 1) / 6) - (weights @ shares) ** 2, rel=0.08
    )


def test_weights_on_joint_selectors_mean_repeated_members():
    table, seen = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([[0.9, 0.1], [0.2, 0.8]])
    with ppl.Model() as model:
        k, j, v = (ppl.Plate(name, 2) for name in "kjv")
        first, second = ppl.Data("table", table, over=(k, j)), ppl.Data("seen", seen, over=(j, v))
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with ppl.Plate("n"):
            ppl.Categorical("y", second[ppl.Categorical("z", first[ppl.Categorical("x", pi)])], observed=True)
    grid = np.linspace(0, 1, 2001)
    weights = special.softmax(np.log(np.column_stack([grid, 1 - grid]) @ table @ seen) @ [9, 3])
    fit = model.fit({"y": [0, 1]}, weights={"n": [9, 3]}, method="gibbs", draws=2500, warmup=50, chains=1)
    assert fit["pi"].mean[0] == pytest.approx(weights @ grid, abs=0.04)
    assert fit["pi"].sd[0] == pytest.approx(np.sqrt(np.cov(grid, aweights=weights, ddof=0)), abs=0.025)


def test_a_hierarchy_with_a_half_cauchy_matches_quadrature():
    y, sd = np.array([-6.0, -1.0, 0.5, 3.0, 8.0, np.nan]), 1.5
    with ppl.Model() as model:
        tau = ppl.HalfCauchy("tau", scale=5.0)
        with ppl.Plate("group"):
            ppl.Normal("y", ppl.Normal("theta", 0.0, sd=tau), sd=sd, observed=True)
    grid = np.linspace(0.005, 100, 10_000)
    weights = special.softmax(stats.norm.logpdf(y[:5, None], 0, np.hypot(grid, sd)).sum(0) - np.log1p(grid**2 / 25))
    fit = model.fit({"y": y}, method="gibbs", draws=800, warmup=50, chains=2)
    np.testing.assert_allclose(fit["tau"].interval(0.5), np.interp([0.25, 0.75], weights.cumsum(), grid), rtol=0.07)
    assert fit["theta"].mean[4] == pytest.approx(8 * weights @ (grid**2 / (grid**2 + sd**2)), abs=0.15)
    assert fit["theta"].sd[5] == pytest.approx(np.sqrt(weights @ grid**2), rel=0.15)


def test_new_members_are_inferred_with_the_uncertainty_of_the_rest():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=2.0)
        with ppl.Plate("group"):
            ppl.Normal("y", ppl.Normal("effect", mu, sd=1.0), sd=1.0, observed=True)
    fit = model.fit({"y": [3.0]}, method="gibbs", draws=200, warmup=0, chains=1)
    mean, variance = fit["mu"].mean, fit["mu"].var
    new = fit.infer({"y": [0.0]})
    assert (*new["effect"].mean, *new["effect"].var) == pytest.approx((mean / 2, 0.5 + variance / 4), abs=0.07)
    assert new["mu"].var == pytest.approx(variance)
    exact = stats.norm.pdf(0.0, fit["mu"].sample(200), np.sqrt(2)).mean()
    np.testing.assert_allclose(fit.log_predictive({"y": [0.0]}), np.log(exact))


def test_a_tempered_likelihood_gives_the_power_posterior():
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 2.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Poisson("y", rate, observed=True)
    problem = Problem(
        model.graph, bind(model.graph, {"y": [9, 7, 8, 12]}), Choices(GIBBS.method, likelihood_power=0.25)
    )
    marginal = sample(problem, Options(draws=2000, warmup=0, chains=1)).sample.marginal("rate")
    assert (marginal.mean(), marginal.var()) == pytest.approx((11 / 2, 11 / 4), rel=0.08)


@pytest.fixture(scope="module")
def switched():
    """A start from which chains take the clusters in different orders."""
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        fit = mixture().fit({"x": CLUSTERS}, method="gibbs", draws=30, warmup=5, chains=1)
    centres = fit.solution.sample.arrays["draws mu"]
    np.random.default_rng(0).permuted(centres, axis=-1, out=centres)
    return fit


def test_exchangeable_components_are_aligned_and_not_averaged(switched):
    fit = mixture().fit({"x": CLUSTERS}, method="gibbs", draws=80, warmup=0, chains=5, init=switched)
    order = fit["mu"].mean.argsort()
    np.testing.assert_allclose(fit["mu"].mean[order], [part.mean() for part in np.split(CLUSTERS, [30, 50])], atol=0.05)
    np.testing.assert_allclose(fit["pi"].mean[order], np.array([31, 21, 11]) / 63, atol=0.02)
    np.testing.assert_array_equal(fit["z"].mode, np.repeat(order, [30, 20, 10]))
    np.testing.assert_allclose(fit["centre"].mean, fit["mu"].mean[fit["z"].mode], atol=0.01)
    np.testing.assert_array_equal(fit.predict("z", {"x": [-4.0, 5.0]}).mode, order[[0, 2]])
    assert "Label switching on 'k' was undone" in str(fit.summary())


def test_label_switching_that_cannot_be_undone_is_named_and_a_common_start_cures_it(switched):
    model = mixture([1.0, 1.1, 1.2])
    with pytest.warns(ppl.ConvergenceWarning, match="label switching"):
        assert not model.fit({"x": CLUSTERS}, method="gibbs", draws=30, warmup=0, chains=5, init=switched).converged
    start = model.fit({"x": CLUSTERS})
    fit = model.fit({"x": CLUSTERS}, method="gibbs", draws=150, warmup=0, chains=2, init=start)
    np.testing.assert_allclose(fit["mu"].mean, start["mu"].mean, atol=0.05)


@unmixed
def test_the_seed_alone_fixes_the_draws():
    model, x = mixture(), np.resize(CLUSTERS, 120_000)
    one, two, other = (
        model.fit({"x": x}, method="gibbs", draws=2, warmup=0, chains=1, init={"mu": [-1, 0, 1]}, **options).sample(2)
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    )
    assert all(np.array_equal(one[name], two[name]) for name in ("z", "mu"))
    assert not np.array_equal(one["mu"], other["mu"])


@unmixed
def test_past_the_memory_limit_large_variables_are_thinned_but_still_averaged(force):
    x, options = np.linspace(-3, 3, 400), {"method": "gibbs", "draws": 50, "warmup": 0, "chains": 2}
    whole = mixture().fit({"x": x}, **options)
    force(most_draw_bytes=12_000)
    thin = mixture().fit({"x": x}, **options)
    assert sum(array.nbytes for key, array in thin.solution.sample.arrays.items() if key.startswith("draws")) <= 12_000
    np.testing.assert_array_equal(thin["z"].mean, whole["z"].mean)
    assert len(np.unique(thin["mu"].sample(100)[:, 0])) == 100
    some, every = (
        {(mu.tobytes(), z.tobytes()) for mu, z in zip(draws["mu"], draws["z"], strict=True)}
        for draws in (thin.sample(100), whole.sample(100))
    )
    assert len(some) == 14 and some < every and "'z' kept one draw in 8" in str(thin.summary())


@unmixed
def test_an_interrupted_run_keeps_its_draws():
    seen = []

    def stop(progress):
        seen.append(progress.fit()["tau"].mean)
        if progress.sweep == 25:
            raise KeyboardInterrupt

    with pytest.warns(ppl.ConvergenceWarning, match="interrupted after 20"):
        fit = regression()[0].fit({"x": X, "y": Y}, method="gibbs", warmup=5, callback=stop)
    assert len(seen) == 20 and fit["tau"].mean == seen[-1] == pytest.approx(fit["tau"].sample(80).mean())


def test_what_cannot_be_sampled_is_refused_by_name():
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Normal("y", ppl.Normal("effect", 0.0, sd=1.0), sd=1.0, observed=True)
    with pytest.raises(ppl.ModelError, match="own draw of 'effect'"):
        model.fit({"y": [1.0, 2.0]}, weights={"n": [2, 3]}, method="gibbs")
    with pytest.raises(ppl.ModelError, match="whole numbers"):
        mixture().fit({"x": [1.0, 2.0]}, weights={"n": [2, 0.5]}, method="gibbs")
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Param("level"), sd=1.0, observed=True)
    with pytest.raises(ppl.ModelError, match="point estimate of 'level'"):
        model.fit({"y": 1.0}, method="gibbs")


def test_the_derivation_shows_full_conditionals():
    text = " ".join(str(mixture().derive(method="gibbs")).split())
    assert "Complete conditional of π: Dirichlet" in text and "p(π | rest) = Dirichlet(α)" in text
    assert "A sweep draws z, μ and then π." in text and "bound" not in text


@pytest.mark.parametrize(
    "options", [{"draws": 10}, {"method": "gibbs", "restarts": 2}, {"method": "gibbs", "chains": 0}], ids=str
)
def test_options_must_suit_the_method(options):
    with pytest.raises(ppl.ModelError, match=f"`{list(options)[-1]}=`"):
        mixture().fit({"x": CLUSTERS}, **options)
