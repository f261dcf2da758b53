"""Models from the literature that are not in the gallery, each against planted truth or an independent answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_recovers(fit, **truths):
    corrected = fit.linear_response(list(truths))
    assert fit.converged
    for name, truth in truths.items():
        assert np.all(np.abs(fit[name].mean - truth) < 3 * corrected[name].sd), name
    assert "The sweep and the bound" in str(fit.derivation)


def test_site_occupancy_agrees_with_maximum_likelihood(rng):
    """MacKenzie and others (2002). A species that is present is not always seen."""
    forest = rng.normal(size=400)
    seen = (rng.random((400, 4)) < 0.4) & (rng.logistic(0.3 + 1.2 * forest) > 0)[:, None]
    with ppl.Model() as model:
        a, b, p = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 0.0, sd=10.0), ppl.Beta("p", 1.0, 1.0)
        with ppl.Plate("site"):
            present = ppl.Bernoulli("present", logits=a + b * ppl.Data("forest"))
            with ppl.Plate("visit"):
                ppl.Bernoulli("seen", present * p, observed=True)
    fit = model.fit({"forest": forest, "seen": seen}, refine=False)

    def cost(x):
        occupied, hits = special.expit(x[0] + x[1] * forest), seen.sum(1)
        return -np.log(occupied * x[2] ** hits * (1 - x[2]) ** (4 - hits) + (1 - occupied) * (hits == 0)).sum()

    best = optimize.minimize(cost, [0, 1, 0.5], method="Nelder-Mead").x
    assert_allclose([fit[name].mean for name in "abp"], best, atol=0.04)
    assert_recovers(fit, a=0.3, b=1.2, p=0.4)


def test_survival_with_a_shared_frailty(rng):
    """Clayton (1978). Censored exponential lifetimes have a Poisson likelihood."""
    family, treated = np.arange(1200) % 150, rng.integers(2, size=1200)
    time = rng.exponential(1 / (0.5 * rng.gamma(3, 1 / 3, 150)[family] * np.exp(-0.7 * treated)))
    with ppl.Model() as model:
        families = ppl.Plate("family")
        hazard, kappa = ppl.Gamma("hazard", 1.0, rate=0.1), ppl.Gamma("kappa", 1.0, rate=0.1)
        effect = ppl.Normal("effect", 0.0, sd=3.0)
        with families:
            frailty = ppl.Gamma("frailty", kappa, rate=kappa)
        with ppl.Plate("person"):
            risk = hazard * frailty[ppl.Index("family", families)] * ppl.exp(effect * ppl.Data("treated"))
            ppl.Poisson("died", ppl.Data("time") * risk, observed=True)
    fit = model.fit({"family": family, "treated": treated, "time": np.minimum(time, 3), "died": time < 3})
    assert_recovers(fit, hazard=0.5, effect=-0.7, kappa=3.0)


def test_a_switching_autoregression(rng):
    """After Hamilton (1989): a hidden chain switches the intercept of an observed one."""
    regime, y = np.cumsum(rng.random(800) < 0.05) % 2, np.zeros(800)
    for t in range(1, 800):
        y[t] = rng.normal([-1.0, 1.5][regime[t]] + 0.4 * y[t - 1])
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        phi, tau = ppl.Normal("phi", 0.0, sd=1.0), ppl.Gamma("tau", 1.0, rate=1.0)
        with k:
            moves, c = ppl.Dirichlet("A", 1.0, over=k), ppl.Normal("c", 0.0, sd=5.0)
        with ppl.Plate("t"):
            s = ppl.Chain("s", ppl.Categorical.dist(0.5, over=k), lambda last: ppl.Categorical.dist(moves[last]))
            first = ppl.Normal.dist(0.0, sd=5.0)
            ppl.Chain("y", first, lambda last: ppl.Normal.dist(c[s] + phi * last, precision=tau), observed=True)
    fit = model.fit({"y": y})
    rank = fit["c"].mean.argsort().argsort()
    assert_recovers(fit, phi=0.4, tau=1.0, c=np.array([-1.0, 1.5])[rank])
    assert np.mean(rank[fit["s"].path] == regime) > 0.96


def test_stochastic_volatility(rng):
    """Taylor (1982). The log variance of each return follows an autoregression."""
    path = np.zeros(1000)
    for t in range(1, 1000):
        path[t] = rng.normal(0.95 * path[t - 1], 0.3)
    with ppl.Model() as model:
        mu, phi = ppl.Normal("mu", 0.0, sd=10.0), ppl.Normal("phi", 0.0, sd=1.0)
        q = ppl.InverseGamma("q", 2.5, scale=0.1)
        with ppl.Plate("t"):
            h = ppl.Chain("h", ppl.Normal.dist(0.0, sd=1.0), lambda last: ppl.Normal.dist(phi * last, variance=q))
            ppl.Normal("y", 0.0, sd=ppl.exp((mu + h) / 2), observed=True)
    fit = model.fit({"y": rng.normal(0, np.exp((path - 1) / 2))})
    assert_recovers(fit, mu=-1.0, phi=0.95, q=0.09)
    low, high = fit[mu + h].interval(0.9)
    assert 0.8 < np.mean((low < path - 1) & (path - 1 < high)) < 0.97


def test_lee_carter_is_refused_with_advice_that_works(rng):
    """Brouhns, Denuit and Vermunt (2002): deaths by age and year, with a product inside a log link."""
    logs = np.linspace(-6, -2, 10)[:, None] + np.outer(np.linspace(1.5, 0.5, 10), np.linspace(0.6, -0.6, 30))
    data = {"deaths": rng.poisson(1e5 * np.exp(logs))}
    with ppl.Model() as model:
        age, year = ppl.Plate("age"), ppl.Plate("year")
        with age:
            a, b = ppl.Normal("a", 0.0, sd=10.0), ppl.Normal("b", 1.0, sd=1.0)
        with year:
            k = ppl.Normal("k", 0.0, sd=1.0)
        with age, year:
            ppl.Poisson("deaths", 1e5 * ppl.exp(a + b * k), observed=True)
    with pytest.raises(ppl.NotConjugateError, match=r"""point=\[["']b["']\]"""):
        model.fit(data, refine=False)
    assert_allclose(model.fit(data, point=["b"])[a + b * k].mean, logs, atol=0.1)


def test_two_parameter_item_response(rng):
    """Birnbaum (1968). Each item's discrimination is positive, so it goes on a grid."""
    slopes, levels = np.linspace(0.6, 2, 12), np.linspace(-1, 1, 12)
    ability = stats.norm.ppf(np.linspace(0.001, 0.999, 500))
    with ppl.Model() as model:
        person, item = ppl.Plate("person"), ppl.Plate("item")
        with person:
            theta = ppl.Normal("theta", 0.0, sd=1.0)
        with item:
            a, b = ppl.LogNormal("a", 0.0, sd=0.5), ppl.Normal("b", 0.0, sd=2.0)
        with person, item:
            ppl.Bernoulli("right", logits=a * (theta - b), observed=True)
    fit = model.fit({"right": rng.logistic(slopes * (ability[:, None] - levels)) > 0})
    assert_allclose(fit["b"].mean, levels, atol=0.4)
    assert np.corrcoef(fit["a"].mean, slopes)[0, 1] > 0.8 and np.corrcoef(fit["theta"].mean, ability)[0, 1] > 0.85
    assert "Block a: Grid" in str(fit.derivation)


def test_a_mixed_membership_block_model(rng):
    """Airoldi and others (2008). Each end of each pair takes a role of its own."""
    shares, (i, j) = rng.dirichlet([0.1] * 3, 60), np.nonzero(~np.eye(60, dtype=bool))
    chances = 0.02 + 0.78 * np.eye(3)
    with ppl.Model() as model:
        node, k = ppl.Plate("node"), ppl.Plate("k", 3)
        with k, ppl.Plate("l", like=k):
            p = ppl.Beta("p", 1.0, 1.0)
        with node:
            theta = ppl.Dirichlet("theta", 0.1, over=k)
        with ppl.Plate("pair"):
            sender = ppl.Categorical("sender", theta[ppl.Index("i", node)])
            receiver = ppl.Categorical("receiver", theta[ppl.Index("j", node)])
            ppl.Bernoulli("edge", p[sender, receiver], observed=True)
    data = {"i": i, "j": j, "edge": rng.random(len(i)) < ((shares[i] @ chances) * shares[j]).sum(1)}
    fit, from_truth = model.fit(data), model.fit(data, init={"theta": 0.997 * shares + 0.001, "p": chances})
    # Mean field hardens the shares, which blurs the chances by about 0.1 at its best optima.
    assert fit.elbo > from_truth.elbo - 1
    assert_allclose(fit["p"].mean, chances, atol=0.15)
