"""Fits with each family, against evidences and posteriors in closed form."""

import pickle
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import ppl

ROWS = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])


def factor(fit, name):
    return fit.factors[fit.solution.problem.analysis.expectation.block_of[name].name]


def posterior(fit, name):
    return factor(fit, name).marginal(name)


def assert_exact(fit, evidence, atol=1e-6):
    assert fit.exact
    assert_allclose(fit.elbo, evidence, rtol=0, atol=atol)


def assert_params(fit, name, family, **params):
    assert posterior(fit, name).family == family
    for key, value in params.items():
        assert_allclose(posterior(fit, name).params[key], value, 1e-9)


def log_integral(log_density, low, high):
    return np.log(integrate.quad(lambda t: np.exp(log_density(t)), low, high, epsabs=0, epsrel=1e-10)[0])


def log_beta(concentration):
    return special.gammaln(concentration).sum() - special.gammaln(np.sum(concentration))


SPREADS = {
    "precision": (lambda: ppl.Gamma("s", 2.0, rate=1.0), lambda s, k: {"precision": k * s}),
    "reciprocal": (lambda: ppl.Gamma("s", 2.0, rate=1.0), lambda s, k: {"variance": 1 / (k * s)}),
    "variance": (lambda: ppl.InverseGamma("s", 2.0, scale=1.0), lambda s, k: {"variance": s / k}),
    "sd": (lambda: ppl.InverseGamma("s", 2.0, scale=1.0), lambda s, k: {"sd": ppl.sqrt(s / k)}),
}


def normal_gamma(spelling, centre, strength=1.0):
    prior, spread = SPREADS[spelling]
    with ppl.Model("m") as model:
        s = prior()
        mu = ppl.Normal("mu", centre, **spread(s, strength))
        with ppl.Plate("n"):
            ppl.Normal("x", mu, **spread(s, 1.0), observed=True)
    return model


@pytest.mark.parametrize("spelling", SPREADS)
@pytest.mark.parametrize(("centre", "dtype"), [(0, float), (1e4, np.float32), (1e9, float)])
def test_normal_gamma_in_each_spelling_and_far_from_zero(spelling, centre, dtype):
    fit = normal_gamma(spelling, centre).fit({"x": (centre + np.arange(3)).astype(dtype)})
    assert_exact(fit, -5.276480)
    assert_allclose(list(posterior(fit, "s").params.values()), [3.5, 2.375], 1e-9)
    expected = stats.t(7, centre + 0.75, np.sqrt(2.375 / 3.5 / 4))
    assert_allclose(posterior(fit, "mu").quantile(0.9), expected.ppf(0.9), rtol=0, atol=1e-6)


def test_joint_draws_and_the_joint_mode_of_a_variance():
    joint = factor(normal_gamma("variance", 0.0).fit({"x": [0.0, 1, 2]}), "s")
    draws = joint.draw(np.random.default_rng(0), 5000)
    assert stats.kstest(draws["s"], stats.invgamma(3.5, scale=2.375).cdf).pvalue > 1e-3
    assert stats.kstest((draws["mu"] - 0.75) / np.sqrt(draws["s"] / 4), "norm").pvalue > 1e-3
    assert_allclose(joint.modes()["s"], 2.375 / (3.5 + 0.5 + 1))


def test_the_printed_update_of_a_variance_is_the_textbooks():
    text = str(normal_gamma("variance", 0.0).derive())
    assert "a = 2 + ½ N" in text
    assert "precision = β/s" in text


def normal_wishart(prior, spelling, strength=1.0):
    with ppl.Model("m") as model:
        s = prior("s", 3.0, scale=1.0, over=ppl.Plate("d"))
        mu = ppl.MvNormal("mu", 0.0, **{spelling: s * strength})
        with ppl.Plate("n"):
            ppl.MvNormal("x", mu, **{spelling: s}, observed=True)
    return model


@pytest.mark.parametrize(("prior", "spelling"), [(ppl.Wishart, "precision"), (ppl.InverseWishart, "covariance")])
def test_normal_wishart_in_each_spelling(prior, spelling):
    fit = normal_wishart(prior, spelling).fit({"x": ROWS})
    assert_exact(fit, -10.915558)
    scatter = np.eye(2) + ROWS.T @ ROWS - 4 * 0.75**2
    scale = scatter if spelling == "covariance" else np.linalg.inv(scatter)
    assert_params(fit, "s", prior.__name__, df=6, scale=scale)
    assert_allclose(posterior(fit, "mu").cov(), scatter / 3 / 4)
    draws = factor(fit, "mu").draw(np.random.default_rng(0), 5000)["mu"]
    assert stats.kstest(draws @ [1, -1], stats.t(5, 0, np.sqrt([1, -1] @ scatter @ [1, -1] / 20)).cdf).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("prior", "spelling", "strength"), [(ppl.Wishart, "precision", 1e-20), (ppl.InverseWishart, "covariance", 1e20)]
)
def test_a_matrix_recovers_from_a_far_anchor(prior, spelling, strength, seed):
    x = np.random.default_rng(seed).normal(size=(20, 2)) + 1e9
    fit = normal_wishart(prior, spelling, strength).fit({"x": x})
    scatter = np.eye(2) + 20 * np.cov(x.T, bias=True) + 1e-20 * np.outer(x.mean(0), x.mean(0))
    assert_allclose(posterior(fit, "mu").cov(), scatter / 20 / 20, rtol=0, atol=1e-8)


def regression(spelling):
    with ppl.Model("m") as model:
        d, b, s = ppl.Plate("d"), ppl.Flat("b"), ppl.Jeffreys("s")
        with d:
            w = ppl.Flat("w")
        with ppl.Plate("n"):
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, **{spelling: s}, observed=True)
    return model


@pytest.mark.parametrize("offset", [0, 1e9, -3e9, 7e9])
@pytest.mark.parametrize(
    ("spelling", "family"), [("precision", "Gamma"), ("variance", "InverseGamma"), ("sd", "RootInverseGamma")]
)
def test_improper_priors_give_least_squares(spelling, family, offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 2))
    y = x @ [1, -2] + rng.normal(size=12) + offset
    fit = regression(spelling).fit({"x": x, "y": y})
    design = np.column_stack([x, np.ones(12)])
    estimate, (squares,), *_ = np.linalg.lstsq(design, y - offset)
    error = np.sqrt(squares / 9 * np.diag(np.linalg.inv(design.T @ design)))
    assert_allclose(posterior(fit, "w").quantile(0.975), stats.t(9, estimate, error).ppf(0.975)[:2], 1e-5)
    assert posterior(fit, "s").family == family
    evidence = special.gammaln(4.5) - 4.5 * np.log(np.pi * squares) - np.linalg.slogdet(design.T @ design)[1] / 2
    assert_exact(fit, evidence - np.log(2) * (spelling == "sd"), 1e-5)


@pytest.mark.parametrize("spelling", ["precision", "variance", "sd"])
@pytest.mark.parametrize(
    ("x", "y", "name"),
    [
        ([[0.0], [1]], [1.0, 5], "'s'"),
        ([[1.0], [1], [1]], [1.0, 5, 2], "'w'"),
        ([[-1.0], [0], [1]], [2.0, 2, 2], "'s'"),
    ],
    ids=["no spare row", "collinear", "no spread"],
)
def test_an_improper_posterior_is_refused(spelling, x, y, name):
    with pytest.raises(ppl.ModelError, match=f"{name}.* is improper"):
        regression(spelling).fit({"x": np.array(x), "y": y})


def test_a_flat_mean_needs_an_observation():
    with ppl.Model("m") as model:
        mu = ppl.Flat("mu")
        with ppl.Plate("n"):
            ppl.Normal("y", mu * ppl.Data("x"), sd=1.0, observed=True)
    assert_params(model.fit({"y": [1.0, 2, 6], "x": [1, 1, 1]}), "mu", "Normal", mean=3, sd=3**-0.5)
    with pytest.raises(ppl.ModelError, match="'mu' is improper"):
        model.fit({"y": [1.0, np.nan], "x": [0, 1]})


def counts_model(prior):
    with ppl.Model("m") as model:
        rate = prior()
        with ppl.Plate("n"):
            ppl.Poisson("y", rate, observed=True)
    return model


def test_a_jeffreys_rate_needs_a_count():
    model = counts_model(lambda: ppl.Jeffreys("rate"))
    assert_params(model.fit({"y": [0, 3]}), "rate", "Gamma", shape=3, rate=2)
    with pytest.raises(ppl.ModelError, match="'rate' is improper"):
        model.fit({"y": [0, 0]})


def test_an_exponential_prior_and_likelihood():
    with ppl.Model("m") as model:
        rate = ppl.Exponential("rate", rate=2.0)
        with ppl.Plate("n"):
            ppl.Exponential("wait", rate=rate, observed=True)
    fit = model.fit({"wait": [0.0, 1.0, 2.0]})
    assert_params(fit, "rate", "Gamma", shape=4, rate=5)
    assert_exact(fit, np.log(2 * 6 / 5**4))


def test_an_observed_inverse_gamma():
    with ppl.Model("m") as model:
        scale = ppl.Gamma("scale", 2.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.InverseGamma("y", 3.0, scale=scale, observed=True)
    y = [0.5, 2.0]
    evidence = log_integral(lambda t: stats.gamma.logpdf(t, 2) + stats.invgamma.logpdf(y, 3, scale=t).sum(), 0, 60)
    assert_exact(model.fit({"y": [*y, np.nan]}), evidence)


@pytest.mark.parametrize(
    ("prior", "child"), [(ppl.Wishart, ppl.InverseWishart), (ppl.InverseWishart, ppl.Wishart)], ids=repr
)
def test_observed_matrices_with_a_learned_scale(prior, child):
    with ppl.Model("m") as model:
        scale = prior("scale", 4.0, scale=1.0, over=ppl.Plate("d"))
        with ppl.Plate("n"):
            child("y", 5.0, scale=scale, observed=True)
    y = stats.wishart(5, np.eye(2)).rvs(3, random_state=0)
    twins = {ppl.Wishart: stats.wishart, ppl.InverseWishart: stats.invwishart}
    learned = np.eye(2) + y.sum(0) if child is ppl.Wishart else np.linalg.inv(np.eye(2) + np.linalg.inv(y).sum(0))
    # Bayes' rule holds at any value of the scale.
    joint = twins[prior](4, np.eye(2)).logpdf(np.eye(2)) + sum(map(twins[child](5, np.eye(2)).logpdf, y))
    assert_exact(model.fit({"y": y}), joint - twins[prior](19, learned).logpdf(np.eye(2)))


def test_an_observed_log_normal_is_a_normal_of_its_logs():
    with ppl.Model("m") as model:
        tau = ppl.Gamma("tau", 2.0, rate=1.0)
        mu = ppl.Normal("mu", 0.0, precision=tau)
        with ppl.Plate("n"):
            ppl.LogNormal("x", mu, precision=tau, observed=True)
    assert_exact(model.fit({"x": np.exp([0, 1, 2, np.nan])}), -5.276480 - 3)


def test_a_latent_log_normal():
    with ppl.Model("m") as model:
        size = ppl.LogNormal("size", 1.0, sd=2.0)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.log(size), sd=1.0, observed=True)
    fit = model.fit({"y": [0.5, 3.0]})
    assert_exact(fit, stats.multivariate_normal([1, 1], 4 + np.eye(2)).logpdf([0.5, 3]))
    assert_params(fit, "size", "LogNormal", mean=3.75 / 2.25, precision=2.25)


def test_beta_binomial():
    with ppl.Model("m") as model, ppl.Plate("group"):
        ppl.Binomial("k", ppl.Data("n"), ppl.Beta("p", 2.0, 3.0), observed=True)
    n, k = [10, 0, 4], [3, 0, 4]
    assert_exact(model.fit({"n": n, "k": k}), stats.betabinom.logpmf(k, n, 2, 3).sum())
    with pytest.raises(ppl.DataError, match="not exceed"):
        model.fit({"n": n, "k": [3, 1, 4]})


def multinomial(concentration, **total):
    with ppl.Model("m") as model:
        k = ppl.Plate("k")
        with ppl.Plate("n"):
            ppl.Multinomial("y", ppl.Dirichlet("p", concentration, over=k), **total, observed=True)
    return model


@pytest.mark.parametrize("total", [{}, {"n": 5}])
def test_dirichlet_multinomial(total):
    y = np.array([[3, 0, 2], [1, 1, 3]])
    assert_exact(multinomial(0.5, **total).fit({"y": y}), stats.dirichlet_multinomial.logpmf(y, [0.5] * 3, 5).sum())


def test_counts_must_sum_to_a_given_total():
    with pytest.raises(ppl.DataError, match="sum to"):
        multinomial(0.5, n=4).fit({"y": np.array([[3, 0, 2]])})


@pytest.mark.parametrize("small", [0.5, 1e-4, 1e-9])
def test_concentrations_below_one(small):
    fit = multinomial(small).fit({"y": np.array([[3, 1, 0]])})
    assert_exact(fit, np.log(4) + log_beta(small + np.array([3, 1, 0])) - log_beta([small] * 3), 1e-5)
    assert_allclose(posterior(fit, "p").params["concentration"], [small + np.array([3, 1, 0])], 1e-6)
    assert posterior(fit, "p").mode().min() == 0


def test_a_concentration_that_rounding_would_lose_is_refused():
    with pytest.raises(ppl.Error, match="at least 1e-12"):
        multinomial(1e-20).fit({"y": np.array([[3, 1, 0]])})


def left_to_right():
    with ppl.Model("m") as model:
        k = ppl.Plate("k", 3)
        with k:
            rows = ppl.Dirichlet("A", ppl.Data("allowed", [[1, 1, 0], [0, 1, 1], [0, 0, 1]], over=k), over=k)
        with ppl.Plate("t"):
            first = ppl.Categorical.dist([1.0, 0, 0], over=k)
            ppl.Chain("z", first, lambda previous: ppl.Categorical.dist(rows[previous]), observed=True)
    return model


def test_forbidden_transitions_stay_zero():
    fit = left_to_right().fit({"z": [0, 0, 0, 1, 1, 2, 2]})
    assert_exact(fit, -4.276666)
    assert_allclose(posterior(fit, "A").mean(), [[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]])


def test_a_forbidden_transition_in_the_data_is_refused():
    with pytest.raises(ppl.DataError, match="probability 0"):
        left_to_right().fit({"z": [0, 1, 0]})


def test_a_zero_concentration_is_a_component_that_is_not_there():
    def fit(concentration, means):
        with ppl.Model("m") as model:
            k = ppl.Plate("k")
            pi, mean = ppl.Dirichlet("pi", concentration, over=k), ppl.Data("mean", means, over=k)
            with ppl.Plate("n"):
                ppl.Normal("x", mean[ppl.Categorical("z", pi)], sd=1.0, observed=True)
        return model.fit({"x": [-2.0, 0.1, 0.0, 1.5, 3.0]}, tol=1e-12)

    three, two = fit([1.0, 0.0, 2.0], [-1.0, 0.0, 1.0]), fit([1.0, 2.0], [-1.0, 1.0])
    assert_allclose(three.elbo, two.elbo, 1e-9)
    assert posterior(three, "pi").mean()[1] == 0


def test_zeros_beside_a_learned_concentration():
    with ppl.Model("m") as model:
        concentration = ppl.Param("alpha") * ppl.Data("mask", [1, 0, 1], over=ppl.Plate("k"))
        with ppl.Plate("n"):
            ppl.Multinomial("y", ppl.Dirichlet("p", concentration), observed=True)
    y = np.array([[9, 1], [2, 8], [5, 5], [10, 0]])
    masked = model.fit({"y": np.insert(y, 1, 0, axis=1)}, tol=1e-12)
    best = optimize.minimize_scalar(lambda a: -stats.betabinom.logpmf(y[:, 0], 10, a, a).sum(), bounds=(0.1, 10))
    assert_allclose(masked.elbo, -best.fun, 1e-6)


def sticks(concentration):
    with ppl.Model("m") as model:
        pi = ppl.StickBreaking("pi", concentration(), over=ppl.Plate("k", 4))
        with ppl.Plate("n"):
            ppl.Categorical("z", pi, observed=True)
    return model.fit({"z": [0, 0, 0, 1, 3, 3]}, tol=1e-13)


def stick_evidence(alpha):
    return np.sum(special.betaln([4, 2, 1], alpha + np.array([3, 2, 2])) - special.betaln(1, alpha))


def test_stick_breaking():
    fit = sticks(lambda: 1.5)
    assert_exact(fit, stick_evidence(1.5))
    assert_params(fit, "pi", "BetaSticks", a=[4, 2, 1, 3.5], b=[4.5, 3.5, 3.5, 0])


def test_stick_breaking_learns_its_concentration():
    fit = sticks(lambda: ppl.Gamma("alpha", 2.0, rate=1.0))
    a, b = (posterior(fit, "pi").params[name][:-1] for name in "ab")
    alpha = posterior(fit, "alpha")
    assert_allclose(b, alpha.mean() + np.array([3, 2, 2]), 1e-5)
    assert_allclose(list(alpha.params.values()), [5, 1 - np.sum(special.digamma(b) - special.digamma(a + b))], 1e-5)
    assert 0 < log_integral(lambda t: stats.gamma.logpdf(t, 2) + stick_evidence(t), 0, 60) - fit.elbo < 0.3


def test_observed_sticks():
    with ppl.Model("m") as model:
        ppl.StickBreaking("pi", ppl.Gamma("alpha", 2.0, rate=1.0), over=ppl.Plate("k"), observed=True)
    evidence = log_integral(lambda t: stats.gamma.logpdf(t, 2) + stats.beta.logpdf([0.5, 0.4], 1, t).sum(), 0, 60)
    assert_exact(model.fit({"pi": [0.5, 0.2, 0.3]}), evidence)


def test_sticks_share_one_concentration():
    with pytest.raises(ppl.ModelError, match="one number"), ppl.Model("m"):
        ppl.StickBreaking("pi", [1.0, 2.0], over=ppl.Plate("k"))


@pytest.mark.parametrize("prior", [0.0, 2.0])
def test_von_mises_mean_with_known_offsets(prior):
    with ppl.Model("m") as model:
        mu = ppl.VonMises("mu", 1.0, concentration=prior)
        with ppl.Plate("n"):
            ppl.VonMises("x", mu - ppl.Data("offset"), concentration=3.0, observed=True)
    x, offset = np.array([3.0, -3.0, 4.0]), np.array([0.0, 0.3, -0.5])

    def joint(t):
        return prior * np.cos(t - 1) - np.log(2 * np.pi * np.i0(prior)) + stats.vonmises.logpdf(x, 3, t - offset).sum()

    fit = model.fit({"x": x, "offset": offset})
    assert_exact(fit, log_integral(joint, -np.pi, np.pi))
    resultant = prior * np.exp(1j) + 3 * np.exp(1j * (x + offset)).sum()
    assert_params(fit, "mu", "VonMises", mean=np.angle(resultant), concentration=abs(resultant))
    with pytest.raises(ppl.DataError, match="radians"):
        model.fit({"x": np.degrees(x), "offset": offset})


@pytest.mark.parametrize("concentration", [2.0, 5000.0])
def test_von_mises_maximum_likelihood(concentration):
    with ppl.Model("m") as model:
        mu, kappa = ppl.Param("mu"), ppl.Param("kappa")
        with ppl.Plate("n"):
            ppl.VonMises("x", mu, concentration=kappa, observed=True)
    x = np.random.default_rng(0).vonmises(2.5, concentration, 200)
    assert_allclose(model.fit({"x": x}).elbo, stats.vonmises.logpdf(x, *stats.vonmises.fit(x, fscale=1)).sum(), 1e-6)


@pytest.mark.parametrize("diagonal", [False, True])
def test_gaps_among_independent_entries_are_dropped(diagonal):
    def fit(as_vector):
        with ppl.Model("m") as model:
            n, d = ppl.Plate("n"), ppl.Plate("d")
            tau = None if diagonal else ppl.Gamma("tau", 2.0, rate=1.0)
            with d:
                tau = ppl.Gamma("tau", 2.0, rate=1.0) if diagonal else tau
                mu = ppl.Normal("mu", 0.0, precision=tau)
            with n:
                if as_vector:
                    ppl.MvNormal("x", mu, precision=tau, observed=True)
                else:
                    with d:
                        ppl.Normal("x", mu, precision=tau, observed=True)
        return model.fit({"x": np.array([[0, np.nan], [1, 4], [np.nan, np.nan], [2, 3]])})

    assert_exact(fit(as_vector=True), fit(as_vector=False).elbo, 1e-10)


@pytest.fixture
def manual(monkeypatch):
    """The examples of the page on adding a distribution, as a module."""
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), vars(module))
    return module


def test_a_users_likelihood_is_derived_fitted_printed_and_drawn(manual):
    assert [block.family for block in manual.retries.derive().blocks] == ["Beta"]
    assert_exact(manual.retries_fit, special.betaln(6, 10) - special.betaln(2, 3))
    assert "Geometric(p)" in str(manual.retries.derive())
    assert set(manual.retries.diagram().nodes) == {"p", "failures"}
    draws = manual.Geometric.family.draw(np.random.default_rng(0), np.full(10_000, 0.25))
    assert_allclose(draws.mean(), 3, 0.05)


def test_a_users_family_is_a_posterior(manual):
    evidence = stats.multivariate_t(np.zeros(3), np.eye(3) / 2, df=4).logpdf([0.5, -1, 2])
    assert_exact(manual.sharpness_fit, evidence)
    assert_params(manual.sharpness_fit, "s", "Nakagami", shape=3.5, rate=3.625)
    assert "Nakagami" in str(manual.sharpness.derive())
    saved = pickle.loads(pickle.dumps(factor(manual.sharpness_fit, "s")))
    assert_allclose(saved.marginal("s").mean(), stats.nakagami(3.5, scale=np.sqrt(3.5 / 3.625)).mean())


def test_a_users_family_does_not_change_other_models(manual):
    with ppl.Model("m") as model:
        ppl.Normal("y", 0.0, sd=1 / ppl.Jeffreys("s"), observed=True)
    assert [block.family for block in model.derive().blocks] == ["Grid"]


def test_an_unfinished_class_is_refused():
    class Unfinished(ppl.extend.Distribution):
        def log_density(self, x):
            return -x

    with pytest.raises(ppl.ModelError, match="'draw', 'moments'.*'support'"):
        ppl.extend.distribution(Unfinished)
