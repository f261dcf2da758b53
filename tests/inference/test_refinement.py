"""Refined fits against posteriors that are found by quadrature, by dense algebra or by enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ppl
from ppl import Data, HalfNormal, Index, Normal, Plate

GROUP = np.repeat(np.arange(8), 3)
Y = np.random.default_rng(1).normal(np.random.default_rng(2).normal(1, 0.8, 8)[GROUP])


def moments(logs, *values):
    """The mean and sd of each value, on a grid with these log weights."""
    weights = special.softmax(logs)
    means = [np.sum(weights * x) for x in values]
    return [(mean, np.sum(weights * (x - mean) ** 2) ** 0.5) for mean, x in zip(means, values, strict=True)]


def assert_close(posterior, truth, error=0.06):
    mean, sd = truth
    assert_allclose((posterior.mean - mean) / sd, 0, atol=error)
    assert_allclose(posterior.sd / sd, 1, atol=error)


def groups(is_centred=True):
    with ppl.Model() as model:
        mu, tau, s = Normal("mu", 0.0, sd=3.0), HalfNormal("tau", scale=1.0), HalfNormal("s", scale=2.0)
        with Plate("g") as g:
            u = Normal("u", mu, sd=tau) if is_centred else ppl.Deterministic("u", mu + tau * Normal("z", 0.0, sd=1.0))
        with Plate("n"):
            Normal("y", u[Index("g", g)], sd=s, observed=True)
    return model


def groups_exactly(group, y):
    """The log evidence, and the moments of tau, s, mu and u[0], by dense algebra on a grid of the two scales."""
    tau, s = np.meshgrid(np.arange(0.025, 4, 0.05), np.arange(0.325, 2.5, 0.05))
    shared = 9 + np.multiply.outer(tau**2, group[:, None] == group)
    covariance = shared + np.multiply.outer(s**2, np.eye(len(y)))
    solved = np.linalg.solve(covariance, y[:, None])[..., 0]
    logs = -(solved @ y + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    logs += stats.halfnorm.logpdf(tau) + stats.halfnorm.logpdf(s, scale=2)
    found = dict(zip(["tau", "s"], moments(logs, tau, s), strict=True))
    for name, across, prior in (("mu", np.full(solved.shape, 9.0), 9), ("u", shared[..., 0, :], 9 + tau**2)):
        variance = prior - (across * np.linalg.solve(covariance, across[..., None])[..., 0]).sum(-1)
        (mean, between), (within, _) = moments(logs, (across * solved).sum(-1), variance)
        found[name] = mean, (between**2 + within) ** 0.5
    return special.logsumexp(logs) + 2 * np.log(0.05), found


@pytest.fixture(scope="module")
def fit():
    return groups().fit({"g": GROUP, "y": Y})


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("gaps", [0, 4])
def test_scales_and_effects_have_the_true_posterior_in_either_spelling(is_centred, gaps):
    kept = np.arange(24) % 6 != 5 if gaps else np.ones(24, bool)
    fit = groups(is_centred).fit({"g": GROUP, "y": np.where(kept, Y, np.nan)})
    evidence, truth = groups_exactly(GROUP[kept], Y[kept])
    assert evidence - 0.1 < fit.elbo < evidence + 0.01
    for name in ("tau", "s", "mu"):
        assert fit[name].accuracy == "refined"
        assert_close(fit[name], truth[name])
    assert_allclose([fit["u"].mean[0], fit["u"].sd[0]], truth["u"], atol=0.04)


def test_a_weight_counts_a_row_again():
    weights = 1 + np.arange(24) % 2
    fit = groups().fit({"g": GROUP, "y": Y}, weights={"n": weights})
    assert_close(fit["tau"], groups_exactly(GROUP.repeat(weights), Y.repeat(weights))[1]["tau"])


def test_the_blocks_own_q_is_kept_apart(fit):
    plain = groups().fit({"g": GROUP, "y": Y}, refine=False)
    assert plain["s"].accuracy == "mean field" and "left at mean field" in str(plain.summary())
    assert plain.elbo == fit.history[-1] < fit.elbo
    assert "Refinement" in str(fit.derivation) and "Refinement" not in str(plain.derivation)
    assert "Refinement" in str(groups().derive({"g": GROUP, "y": Y}))
    assert set(fit.summary().table["accuracy"]) == {"refined"}


def test_a_seed_repeats_and_a_file_keeps_the_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.ppl")
    for other in (groups().fit({"g": GROUP, "y": Y}), ppl.load(tmp_path / "fit.ppl")):
        assert (other.elbo, other["tau"].accuracy, other["u"].family) == (fit.elbo, "refined", fit["u"].family)
        assert_array_equal(other["u"].interval(), fit["u"].interval())
        assert_array_equal(other["tau"].params["values"], fit["tau"].params["values"])


@pytest.mark.parametrize("group", [0, 99])
def test_a_score_is_a_ratio_of_evidences(fit, group):
    expected = groups_exactly(np.append(GROUP, group), np.append(Y, 2.0))[0] - groups_exactly(GROUP, Y)[0]
    assert fit.log_predictive({"g": [group], "y": [2.0]}) == pytest.approx([expected], abs=0.03)


def test_a_prediction_has_the_uncertainty_of_the_scales(fit):
    truth, predicted = groups_exactly(GROUP, Y)[1], fit.predict("y", {"g": [99]})
    variance = truth["mu"][1] ** 2 + sum(np.square(truth[name]).sum() for name in ("tau", "s"))
    assert_allclose([predicted.mean[0], predicted.sd[0]], [truth["mu"][0], variance**0.5], rtol=0.05)


def test_an_update_goes_on_from_the_blocks_own_q():
    with ppl.Model() as model:
        mu, tau = Normal("mu", 0.0, sd=3.0), ppl.Gamma("tau", 2.0, rate=2.0)
        with Plate("n"):
            Normal("y", mu, precision=tau, observed=True)
    fit = model.fit({"y": Y[:12]})
    updated, whole = fit.update({"y": Y[12:]}), model.fit({"y": Y}, refine=False)
    assert (fit["tau"].accuracy, updated["tau"].accuracy) == ("refined", "mean field")
    assert updated["mu"].mean == pytest.approx(whole["mu"].mean, abs=0.01)
    assert fit["tau"].params["shape"] == pytest.approx(fit["tau"].mean ** 2 / fit["tau"].var, rel=1e-4)


def test_members_are_integrated_one_by_one():
    hits = np.repeat([0, 1, 2, 3, 4], [25, 12, 8, 7, 8])
    with ppl.Model() as model:
        mu, tau = Normal("mu", 0.0, sd=2.0), HalfNormal("tau", scale=2.0)
        with Plate("n"):
            ppl.Binomial("y", 4, logits=Normal("u", mu, sd=tau), observed=True)
    fit, z = model.fit({"y": hits}), np.linspace(-6, 6, 121)
    mu, tau = np.meshgrid(np.linspace(-3, 1, 41), np.linspace(0.3, 5, 48))
    each = stats.binom.pmf(np.arange(5)[:, None, None, None], 4, special.expit(mu[..., None] + tau[..., None] * z))
    logs = np.log(each @ stats.norm.pdf(z))[hits].sum(0) + stats.norm.logpdf([mu, tau], 0, 2).sum(0)
    for name, truth in zip(["mu", "tau"], moments(logs, mu, tau), strict=True):
        assert_close(fit[name], truth)


def test_a_negative_binomial_and_its_mixture_agree():
    y = np.random.default_rng(0).negative_binomial(2, 0.3, 40)
    b, k = np.meshgrid(np.linspace(0.5, 2.5, 81), np.arange(0.05, 16, 0.1))
    logs = stats.nbinom.logpmf(y[:, None, None], k, k / (k + np.exp(b))).sum(0)
    truths = moments(logs + stats.norm.logpdf(b, 0, 3) + stats.gamma.logpdf(k, 2), b, k)
    for is_mixture in (False, True):
        with ppl.Model() as model:
            mean, shape = ppl.exp(Normal("b", 0.0, sd=3.0)), ppl.Gamma("k", 2.0, rate=1.0)
            with Plate("n"):
                if is_mixture:
                    ppl.Poisson("y", mean * ppl.Gamma("frailty", shape, rate=shape), observed=True)
                else:
                    ppl.NegativeBinomial("y", shape, mean=mean, observed=True)
        fit = model.fit({"y": y})
        for name, truth in zip("bk", truths, strict=True):
            assert_close(fit[name], truth)


def test_a_field_of_counts_with_a_constraint_on_its_sum():
    """The reference is importance sampling from Laplace's approximation, at each scale of a grid."""
    size, rng = 120, np.random.default_rng(0)
    y = rng.poisson(np.exp(1 + np.sin(np.arange(size) / 6)))
    with ppl.Model() as model:
        level, s = ppl.Flat("level"), HalfNormal("s", scale=1.0)
        with Plate("t") as t:
            x = ppl.Chain("x", Normal.dist(0.0, sd=10.0), lambda before: Normal.dist(before, sd=s))
            ppl.Poisson("y", ppl.exp(level + x), observed=True)
        Normal("total", ppl.sum(x, over=t), sd=1.0, observed=True)
    fit = model.fit({"y": y, "total": 0.0})
    design, steps = np.c_[np.eye(size), np.ones(size)], np.diff(np.eye(size, size + 1), axis=0)
    scales, logs, levels = np.linspace(0.1, 0.45, 12), [], []
    for scale in scales:
        prior, w = steps.T @ steps / scale**2 + np.pad(np.ones((size, size)), (0, 1)), np.r_[np.zeros(size), 1.5]
        prior[0, 0] += 0.01
        for _ in range(8):
            covariance = np.linalg.inv(prior + design.T * np.exp(design @ w) @ design)
            w += covariance @ (design.T @ (y - np.exp(design @ w)) - prior @ w)
        z, root = np.kron([[1], [-1]], rng.normal(size=(1000, size + 1))), np.linalg.cholesky(covariance)
        draws = w + z @ root.T
        likelihood = draws @ design.T @ y - np.exp(draws @ design.T).sum(1) - (draws @ prior * draws).sum(1) / 2
        constant = np.log(root.diagonal()).sum() - (size - 1) * np.log(scale) - scale**2 / 2
        logs.append(likelihood + (z**2).sum(1) / 2 + constant)
        levels.append(draws[:, -1])
    for name, truth in zip(["s", "level"], moments(np.array(logs), scales[:, None], np.array(levels)), strict=True):
        assert_close(fit[name], truth, 0.1)


def test_a_product_in_a_link_takes_quadrature_over_both_predictors(force):
    """Three numbers to a member are too many to integrate, and 450 are too many for g."""
    rng, x = np.random.default_rng(0), np.tile(np.linspace(-1, 1, 8), (150, 1))
    y = np.tile(rng.poisson(30 * np.exp(0.3 * x[0])), (150, 1))
    with ppl.Model() as model, Plate("m"):
        a, b, c = ppl.LogNormal("a", 0.0, sd=0.2), Normal("b", 0.3, sd=0.2), Normal("c", 3.4, sd=0.3)
        with Plate("n"):
            ppl.Poisson("y", ppl.exp(c + a * b * Data("x")), observed=True)
    fit = model.fit({"x": x, "y": y})
    log_a, b, c = np.meshgrid(np.linspace(-1, 1, 41), np.linspace(-0.3, 1, 41), np.linspace(3, 3.8, 41))
    logs = stats.poisson.logpmf(y[0], np.exp(c[..., None] + (np.exp(log_a) * b)[..., None] * x[0])).sum(-1)
    logs += stats.norm.logpdf(log_a, 0, 0.2) + stats.norm.logpdf(b, 0.3, 0.2) + stats.norm.logpdf(c, 3.4, 0.3)
    for name, truth in zip("abc", moments(logs, np.exp(log_a), b, c), strict=True):
        assert_close(fit[name], truth, 0.12)


@pytest.mark.parametrize("shape", [30.0, 0.7])
def test_many_numbers_are_followed_by_their_gradient(shape):
    """Each rate has a Gamma posterior, which the analyser cannot see. The skewed ones need Hamiltonian moves."""
    y = np.arange(40) % 2
    with ppl.Model() as model:
        with Plate("g") as g:
            rate = ppl.Gamma("rate", shape, rate=1.0)
        with Plate("n"):
            ppl.Poisson("y", ppl.sqrt(rate[Index("i", g)] * rate[Index("j", g)]), observed=True)
    fit = model.fit({"i": np.arange(40), "j": np.arange(40), "y": y}, seed=1)
    assert set(fit.solution.refinement.split.governing) == {"rate"}
    assert_allclose((fit["rate"].mean - (shape + y) / 2) / np.sqrt(shape + y) * 2, 0, atol=0.15)
    assert np.median(fit["rate"].sd / np.sqrt(shape + y) * 2) == pytest.approx(1, abs=0.05)


def two_means():
    with ppl.Model() as model:
        with Plate("k", 2) as k:
            mu = Normal("mu", 0.0, sd=3.0)
        with Plate("n"):
            Normal("x", mu[ppl.Categorical("z", [0.5, 0.5], over=k)], sd=1.0, observed=True)
    return model


def ordered_means(x):
    low, high = np.meshgrid(*[np.linspace(-2.5, 2.5, 101)] * 2)
    logs = np.logaddexp(*stats.norm.logpdf(x, np.array([low, high])[..., None])).sum(-1)
    return moments(
        np.where(low <= high, logs - (low**2 + high**2) / 18 - np.log(1 + (low == high)), -np.inf), low, high
    )


def test_overlapping_components_keep_one_labelling():
    x = np.random.default_rng(0).normal([-0.7, 0.7], 1, (30, 2)).ravel()
    mu = two_means().fit({"x": x})["mu"]
    order = np.argsort(mu.mean)
    assert mu.accuracy == "refined"
    assert_allclose(np.transpose([mu.mean[order], mu.sd[order]]), ordered_means(x), atol=0.02)


def test_linear_response_does_not_overshoot_where_the_components_barely_part():
    x = stats.norm.ppf((np.arange(100) + 0.5) / 100)
    x *= 1.002 / x.std()
    mu = two_means().fit({"x": x}, refine=False, tol=1e-10).linear_response()["mu"]
    (mean, sd), _ = ordered_means(x)
    assert mu.accuracy == "linear response"
    assert_allclose(mu.sd, np.hypot(mean, sd), rtol=0.35)  # the spread over both labellings


def test_a_nonlinear_curve():
    x = np.linspace(0, 4, 12)
    y = np.random.default_rng(0).normal(2 * np.exp(-0.8 * x), 0.3)
    with ppl.Model() as model:
        height, rate = Normal("height", 0.0, sd=3.0), ppl.LogNormal("rate", 0.0, sd=1.0)
        with Plate("n"):
            Normal("y", height / (1 + rate * Data("x")) ** 2, sd=0.3, observed=True)
    fit = model.fit({"x": x, "y": y})
    height, log_rate = np.meshgrid(np.linspace(0.5, 3.5, 61), np.linspace(-2.5, 1.5, 81))
    logs = stats.norm.logpdf(y, height[..., None] / (1 + np.exp(log_rate)[..., None] * x) ** 2, 0.3).sum(-1)
    truths = moments(logs - height**2 / 18 - log_rate**2 / 2, height, np.exp(log_rate))
    for name, truth in zip(["height", "rate"], truths, strict=True):
        assert_close(fit[name], truth)


def test_past_the_budget_a_fit_falls_back_and_says_so(force):
    force(most_refining_work=1)
    assert groups().fit({"g": GROUP, "y": Y})["s"].accuracy == "linear response"
    force(most_response_flops=1)
    fit = groups().fit({"g": GROUP, "y": Y})
    assert fit["s"].accuracy == "mean field" and "left at mean field" in str(fit.summary())


def test_an_offset_deep_inside_a_predictor_counts():
    with ppl.Model() as model:
        mu, tau, s = Normal("mu", 0.0, sd=3.0), HalfNormal("tau", scale=1.0), HalfNormal("s", scale=2.0)
        with Plate("g") as g:
            z = Normal("z", 7.0, sd=1.0)
        with Plate("n"):
            Normal("y", mu + tau * (z[Index("g", g)] - 7), sd=s, observed=True)
    fit, truth = model.fit({"g": GROUP, "y": Y}), groups_exactly(GROUP, Y)[1]
    for name in ("mu", "tau"):
        assert_close(fit[name], truth[name])


def test_the_scale_of_scales_does_not_collapse_at_the_start():
    rng = np.random.default_rng(0)
    with ppl.Model() as model:
        centre, spread = Normal("centre", 0.0, sd=1.0), HalfNormal("spread", scale=1.0)
        with Plate("g"):
            sd = ppl.LogNormal("sd", centre, sd=spread)
            with Plate("n"):
                Normal("y", 0.0, sd=sd, observed=True)
    fit = model.fit({"y": (y := rng.normal(0, rng.lognormal(0, 0.7, (20, 1)), (20, 200)))})
    assert fit.converged and fit["spread"].mean == pytest.approx(np.log(y.std(1)).std(ddof=1), rel=0.1)
