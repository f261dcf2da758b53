"""The bound against the evidence, found by enumeration or quadrature: equal where q is exact, and else below it."""

from itertools import product

import numpy as np
import pytest
from helpers.evidence import normal_wishart_evidence, sequence
from scipy import integrate, special, stats

import ppl
from ppl.examples import gmm, lda


def assert_just_below(fit, evidence, most):
    assert not fit.exact
    assert 0 < evidence - fit.elbo < most


def log_integral(log_integrand, low, high):
    grid = np.linspace(low, high, 2001)
    values = np.array([log_integrand(point) for point in grid])
    return values.max() + np.log(integrate.simpson(np.exp(values - values.max()), x=grid))


def test_a_mixture_misses_little_more_than_its_relabelling():
    x = np.array([[-4, 0], [-4.5, 0.5], [-3.5, 0.2], [4, 1], [4.2, 0], [3.6, 0.4]])
    joints = [
        sequence(z, 2, 1.0) + sum(normal_wishart_evidence(x[np.equal(z, k)], 0.01) for k in range(2))
        for z in product(range(2), repeat=len(x))
    ]
    fit = gmm.model(components=2, concentration=1.0).fit({"x": x})
    assert_just_below(fit, special.logsumexp(joints), np.log(2) + 0.1)
    assert fit.elbo >= max(joints) - 1e-9


def test_lda_lies_between_its_best_assignment_and_the_sum_of_all():
    doc, word = np.array([0, 0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 0, 2, 2, 2, 1])
    joints = [
        sum(sequence(z[doc == side], 2, 0.5) + sequence(word[z == side], 3, 0.5) for side in range(2))
        for z in map(np.array, product(range(2), repeat=len(doc)))
    ]
    fit = lda.model(topics=2, alpha=0.5, eta=0.5).fit({"w": word.reshape(2, 4).tolist()})
    assert_just_below(fit, special.logsumexp(joints), special.logsumexp(joints) - max(joints))


def test_a_product_of_gaussians_misses_little_more_than_its_sign():
    with ppl.Model() as model:
        u = ppl.Normal("u", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", u * ppl.Normal("v", 0.0, sd=1.0), sd=1.0, observed=True)
    y = np.array([3.0, -4.0, 2.5, 5.0])
    evidence = log_integral(lambda u: stats.norm.logpdf(u) + stats.norm.logpdf(y, 0, np.hypot(1, u)).sum(), -9, 9)
    assert_just_below(model.fit({"y": y}), evidence, np.log(2) + 0.7)


@pytest.mark.parametrize("scaled", [True, False])
def test_a_regression_is_exact_only_if_the_noise_scales_its_prior(scaled):
    with ppl.Model() as model:
        d, tau = ppl.Plate("d"), ppl.Gamma("tau", 2.0, rate=2.0)
        w = ppl.MvNormal("w", 0.0, precision=tau if scaled else 1.0, over=d)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 2)), rng.normal(size=12)

    def log_joint(log_tau):
        tau = np.exp(log_tau)
        covariance = x @ x.T / (tau if scaled else 1) + np.eye(12) / tau
        return stats.gamma.logpdf(tau, 2, scale=0.5) + log_tau + stats.multivariate_normal.logpdf(y, cov=covariance)

    fit, evidence = model.fit({"x": x, "y": y}), log_integral(log_joint, -5, 4)
    if scaled:
        assert fit.exact and fit.elbo == pytest.approx(evidence, abs=1e-8)
    else:
        assert_just_below(fit, evidence, 0.1)


def test_crossed_effects_with_gaps_and_idle_members_are_exact_unless_split():
    with ppl.Model() as model:
        with ppl.Plate("g", 4) as g:
            a = ppl.Normal("a", 0.0, sd=2.0)
        with ppl.Plate("h", 3) as h:
            b = ppl.Normal("b", 1.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", a[ppl.Index("i", g)] + b[ppl.Index("j", h)], sd=0.5, observed=True)
    i, j, y = np.array([0, 0, 1, 2, 2, 3]), np.array([0, 1, 1, 0, 1, 2]), np.array([1, 2, -1, 3, 2.5, np.nan])
    covariance = 4 * np.equal.outer(i, i) + np.equal.outer(j, j) + np.eye(6) / 4
    evidence = stats.multivariate_normal.logpdf(y[:5], np.ones(5), covariance[:5, :5])
    fit, split = (model.fit({"i": i, "j": j, "y": y}, blocks=blocks) for blocks in ([], [["a"], ["b"]]))
    assert fit.exact and fit.elbo == pytest.approx(evidence, abs=1e-9)
    assert_just_below(split, evidence, 2.0)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_selectors_that_stay_inside_a_residual_leave_the_evidence_whole(count):
    x, sizes = np.array([0.3, 2.2]), np.arange(1, count + 1)
    with ppl.Model() as model, ppl.Plate("n"):
        ppl.Normal("x", sum(int(size) * ppl.Bernoulli(f"z{size}", 0.5) for size in sizes), sd=1.0, observed=True)
    densities = stats.norm.pdf(x[:, None], np.array(list(product([0, 1], repeat=count))) @ sizes)
    fit = model.fit({"x": x})
    assert fit.elbo == pytest.approx(np.log(densities.mean(1)).sum())
    assert fit.log_predictive({"x": x}) == pytest.approx(np.log(densities.mean(1)))
    assert model.fit({"x": x}, method="em").elbo == pytest.approx(np.log(densities.mean(1)).sum())


@pytest.mark.parametrize("is_known", [False, True])
def test_the_identity_at_two_selectors_says_whether_they_agree(is_known):
    x, p, r = np.array([0.3, 2.2]), np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.3, 0.1])
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        other = ppl.Plate("other", like=k)
        with ppl.Plate("n"):
            y = ppl.Index("y", other) if is_known else ppl.Categorical("y", r, over=other)
            agree = ppl.identity(k, other)[ppl.Categorical("z", p, over=k), y]
            ppl.Normal("x", 2 * agree, sd=1.0, observed=True)
    fit, prior = model.fit({"x": x} | ({"y": [0, 1]} if is_known else {})), p[:2] if is_known else p @ r
    yes, no = prior * stats.norm.pdf(x, 2), (1 - prior) * stats.norm.pdf(x)
    assert fit.elbo == pytest.approx(np.log(yes + no).sum())
    assert fit[agree].mean == pytest.approx(yes / (yes + no))
