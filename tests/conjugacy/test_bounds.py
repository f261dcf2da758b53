"""Models that are not conjugate: each rewrite against its formula, and the fit against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl

GRID = np.linspace(-12, 12, 4801)


def exact(log_likelihood, prior=stats.norm):
    """The log evidence, mean and variance of one weight."""
    logs = log_likelihood(GRID[:, None]).sum(1) + prior.logpdf(GRID)
    weights = special.softmax(logs)
    mean = weights @ GRID
    return special.logsumexp(logs) + np.log(GRID[1] - GRID[0]), mean, weights @ (GRID - mean) ** 2


def one_weight(likelihood):
    with ppl.Model() as model:
        w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            likelihood(w * ppl.Data("x"))
    return model


X = np.array([1.0, 2.0, 0.5, -0.7])
LINKS = {
    "logit": (
        lambda e: ppl.Bernoulli("y", logits=e, observed=True),
        [1, 1, 0, 0],
        lambda y, e: stats.bernoulli.logpmf(y, special.expit(e)),
    ),
    "sigmoid": (
        lambda e: ppl.Bernoulli("y", ppl.sigmoid(e), observed=True),
        [1, 1, 0, 0],
        lambda y, e: stats.bernoulli.logpmf(y, special.expit(e)),
    ),
    "probit": (
        lambda e: ppl.Bernoulli("y", probit=e, observed=True),
        [1, 1, 0, 0],
        lambda y, e: special.log_ndtr((2 * y - 1) * e),
    ),
    "binomial": (
        lambda e: ppl.Binomial("y", 10, logits=e, observed=True),
        [7, 9, 4, 3],
        lambda y, e: stats.binom.logpmf(y, 10, special.expit(e)),
    ),
    "poisson": (
        lambda e: ppl.Poisson("y", 2 * ppl.exp(e), observed=True),
        [5, 12, 2, 0],
        lambda y, e: stats.poisson.logpmf(y, 2 * np.exp(e)),
    ),
    "negative binomial": (
        lambda e: ppl.NegativeBinomial("y", 3.0, mean=ppl.exp(e), observed=True),
        [3, 9, 1, 0],
        lambda y, e: stats.nbinom.logpmf(y, 3, 3 / (3 + np.exp(e))),
    ),
}


@pytest.mark.parametrize("link", LINKS)
def test_a_link_gives_nearly_the_exact_posterior(link):
    likelihood, y, log_density = LINKS[link]
    fit = one_weight(likelihood).fit({"x": X, "y": y}, refine=False)
    evidence, mean, variance = exact(lambda w: log_density(np.array(y), w * X))
    assert not fit.exact and fit.converged
    assert evidence - 0.02 < fit.elbo <= evidence
    assert fit["w"].mean == pytest.approx(mean, abs=0.005)
    assert fit["w"].var == pytest.approx(variance, rel=0.07)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    w = (fit["w"].mean + fit["w"].sd * nodes)[:, None]
    energy = weights / weights.sum() @ (log_density(np.array(y), w * X).sum(1) + stats.norm.logpdf(w[:, 0]))
    assert fit.elbo == pytest.approx(energy + stats.norm(0, fit["w"].sd).entropy(), abs=1e-5)


def test_the_logistic_case():
    fit = one_weight(LINKS["logit"][0]).fit({"x": [1, 2, 0.5], "y": [1, 1, 0]})
    assert fit["w"].mean == pytest.approx(0.642140, abs=0.005)
    assert fit["w"].var == pytest.approx(0.542235, rel=0.02)
    assert fit.elbo <= -2.063461


def regression(likelihood, sd=10.0):
    with ppl.Model() as model:
        b, w = ppl.Normal("b", 0.0, sd=sd), ppl.Normal("w", 0.0, sd=sd)
        with ppl.Plate("n"):
            likelihood(b + w * ppl.Data("x"))
    return model


def test_separable_data_has_a_finite_answer_and_a_bound_that_never_falls():
    x = np.linspace(-2, 2, 40)
    fit = regression(LINKS["logit"][0]).fit({"x": x, "y": x > 0})
    assert fit.converged and 5 < fit["w"].mean < 30 and np.diff(fit.history).min() >= -1e-9


def test_large_counts_do_not_overshoot():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    fit = regression(LINKS["poisson"][0], sd=100.0).fit({"x": x, "y": rng.poisson(2 * np.exp(12 + 0.5 * x))})
    assert_allclose([fit["b"].mean, fit["w"].mean], [12, 0.5], atol=1e-3)


def test_a_mixture_of_poisson_regressions_finds_both_lines():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=600), rng.integers(2, size=600)
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            a, b = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 0.0, sd=10.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.Poisson("y", ppl.exp(a[z] + b[z] * ppl.Data("x")), observed=True)
    fit = model.fit({"x": x, "y": rng.poisson(np.exp(np.where(group, 3 + 0.5 * x, 1 - 0.5 * x)))})
    assert_allclose(np.sort(fit["b"].mean), [-0.5, 0.5], atol=0.08)
    assert np.diff(fit.history).min() >= -1e-8


def test_counts_follow_a_random_walk():
    rng = np.random.default_rng(2)
    level = 3 + rng.normal(0, 0.1, 300).cumsum()
    with ppl.Model() as model, ppl.Plate("t"):
        x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=10.0), lambda previous: ppl.Normal.dist(previous, sd=0.1))
        ppl.Poisson("y", ppl.exp(x), observed=True)
    low, high = model.fit({"y": rng.poisson(np.exp(level))})["x"].interval(0.95)
    assert 0.88 < np.mean((low < level) & (level < high)) < 1 and np.mean(high - low) < 0.8


def test_a_mixed_logistic_model_learns_the_spread_of_its_groups():
    rng = np.random.default_rng(3)
    group = np.repeat(np.arange(150), 30)
    effects = rng.normal(0, 0.8, 150)
    with ppl.Model() as model:
        groups, sd, b = ppl.Plate("groups"), ppl.Param("sd"), ppl.Param("b")
        with groups:
            u = ppl.Normal("u", 0.0, sd=sd)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", logits=b + u[ppl.Index("group", groups)], observed=True)
    fit = model.fit({"group": group, "y": rng.random(len(group)) < special.expit(0.5 + effects[group])})
    assert fit["sd"].mean == pytest.approx(effects.std(), abs=0.08)


@pytest.mark.parametrize("link", ["logits", "probit"])
def test_a_product_of_gaussians_takes_a_local_bound(link):
    with ppl.Model() as model:
        u, v = ppl.Normal("u", 1.0, sd=1.0), ppl.Normal("v", 1.0, sd=0.5)
        with ppl.Plate("n"):
            ppl.Bernoulli("y", **{link: u * v}, observed=True)
    y = np.array([1, 1, 0, 1])
    fit = model.fit({"y": y}, refine=False)
    (mu, vu), (mv, vv) = ((fit[name].mean, fit[name].var) for name in "uv")
    m, v = mu * mv, (mu**2 + vu) * (mv**2 + vv) - (mu * mv) ** 2
    if link == "logits":
        rows = (y - 0.5) * m - np.log(2 * np.cosh(np.sqrt(m**2 + v) / 2))
    else:
        rows = special.log_ndtr((2 * y - 1) * m) - v / 2
    assert fit.elbo == pytest.approx(rows.sum() - divergence(mu, vu, 1, 1) - divergence(mv, vv, 1, 0.25), abs=1e-9)
    assert np.diff(fit.history).min() >= -1e-12


def divergence(mean, variance, prior_mean, prior_variance):
    return np.sum((variance + (mean - prior_mean) ** 2) / prior_variance - 1 - np.log(variance / prior_variance)) / 2


def test_softmax_takes_bohnings_bound():
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        with k:
            e = ppl.Normal("e", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Categorical("y", logits=e, observed=True)
    y = [0, 0, 0, 1, 2, 0]
    fit = model.fit({"y": y}, refine=False)
    m, cov, curvature = fit["e"].mean, fit["e"].cov, (np.eye(3) - 1 / 3) / 2
    assert_allclose(cov, np.linalg.inv(np.eye(3) + 6 * curvature), atol=1e-10)
    assert_allclose(m, np.bincount(y) - 6 * special.softmax(m), atol=1e-4)
    energy = m[y].sum() - 6 * (special.logsumexp(m) + np.trace(curvature @ cov) / 2)
    assert fit.elbo == pytest.approx(energy - (np.trace(cov) + m @ m - 3 - np.linalg.slogdet(cov)[1]) / 2, abs=1e-9)


HEAVY = {
    "StudentT": (lambda e: ppl.StudentT("y", 3.0, e, sd=0.5, observed=True), lambda r: stats.t.logpdf(r, 3, scale=0.5)),
    "Laplace": (lambda e: ppl.Laplace("y", e, scale=0.5, observed=True), lambda r: stats.laplace.logpdf(r, scale=0.5)),
}


@pytest.mark.parametrize("name", HEAVY)
def test_heavy_tails_are_the_density_at_the_root_mean_square(name):
    likelihood, log_density = HEAVY[name]
    y = np.array([1.1, 1.9, 9.0, -0.6])
    fit = one_weight(likelihood).fit({"x": X, "y": y}, refine=False)
    mean, variance = fit["w"].mean, fit["w"].var
    rows = log_density(np.sqrt((y - mean * X) ** 2 + variance * X**2))
    evidence, exact_mean, _ = exact(lambda w: log_density(y - w * X))
    assert fit.elbo == pytest.approx(rows.sum() - divergence(mean, variance, 0, 1), abs=1e-9)
    assert fit.elbo < evidence and mean == pytest.approx(exact_mean, abs=0.05)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_student_t_by_maximum_likelihood_is_scipys(unit):
    y = stats.t(3, 2, 1.5).rvs(400, random_state=0)
    with ppl.Model() as model:
        df, mean, sd = ppl.Param("df"), ppl.Param("mean"), ppl.Param("sd")
        with ppl.Plate("n"):
            ppl.StudentT("y", df, mean, sd=sd, observed=True)
    fit = model.fit({"y": y * unit})
    assert fit.converged and fit.sweeps < 60
    assert_allclose([fit["df"].mean, fit["mean"].mean / unit, fit["sd"].mean / unit], stats.t.fit(y), rtol=2e-3)


def test_student_t_learns_its_tails_beside_uncertain_weights():
    rng = np.random.default_rng(4)
    x = rng.normal(size=2000)
    y = 1 + 2 * x + 0.5 * rng.standard_t(3, 2000)
    with ppl.Model() as model:
        w, df, tau = ppl.Normal("w", 0.0, sd=10.0), ppl.Param("df"), ppl.Gamma("tau", 1e-3, rate=1e-3)
        with ppl.Plate("n"):
            ppl.StudentT("y", df, 1 + w * ppl.Data("x"), precision=tau, observed=True)
    fit = model.fit({"x": x, "y": y})
    assert_allclose([fit["df"].mean, fit["tau"].mean], [3, 4], rtol=0.15)


def test_a_count_is_split_over_a_sum_of_rates():
    with ppl.Model() as model:
        a, b = ppl.Gamma("a", 2.0, rate=1.0), ppl.Gamma("b", 3.0, rate=2.0)
        ppl.Poisson("y", a + b, observed=True)
    fit = model.fit({"y": 4}, refine=False)
    q = [stats.gamma(fit[name].params["shape"], scale=1 / fit[name].params["rate"]) for name in "ab"]
    geometric = np.exp([each.expect(np.log) for each in q])
    assert_allclose([each.args[0] for each in q], [2, 3] + 4 * geometric / geometric.sum(), rtol=1e-4)
    priors = (stats.gamma(2), stats.gamma(3, scale=0.5))
    rest = sum(each.expect(prior.logpdf) + each.entropy() - each.mean() for each, prior in zip(q, priors, strict=True))
    assert fit.elbo == pytest.approx(4 * np.log(geometric.sum()) - special.gammaln(5) + rest, abs=1e-6)


def test_poisson_factors_find_planted_parts():
    rng = np.random.default_rng(5)
    parts = np.kron(np.eye(3), np.ones(8))
    with ppl.Model() as model:
        row, column, k = ppl.Plate("row"), ppl.Plate("column"), ppl.Plate("k", 3)
        with row, k:
            theta = ppl.Gamma("theta", 0.3, rate=1.0)
        with k, column:
            beta = ppl.Gamma("beta", 0.3, rate=1.0)
        with row, column:
            ppl.Poisson("x", theta @ beta, observed=True)
    fit = model.fit({"x": rng.poisson(rng.gamma(0.5, 6, (120, 3)) @ parts)})
    assert np.corrcoef(parts, fit["beta"].mean)[:3, 3:].max(1).min() > 0.95
