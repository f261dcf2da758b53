"""Small models with data, at least one for each kind of block. Each gives (model, data, options)."""

import numpy as np

import ppl
from ppl.examples import gmm, lda, mf


def vague(name):
    return ppl.Gamma(name, 1.5, rate=0.7)


def after_one_sweep(case):
    """A mean-field fit that is far from its optimum, where a wrong update would show."""
    model, data, options = case(np.random.default_rng(0))
    return model.fit(data, max_sweeps=1, tol=0, refine=False, **options)


def topics(rng):
    return (
        lda.model(topics=2, alpha=0.6, eta=0.8),
        {"w": [list(rng.integers(4, size=length)) for length in (3, 5, 2)]},
        {},
    )


def weighted_topics(rng):
    model, data, _ = topics(rng)
    return model, data, {"weights": {"doc": [1.0, 3.0, 2.0]}}


def mixture(rng):
    return gmm.model(components=2, concentration=0.5, strength=0.3, scale=0.7), {"x": rng.normal(size=(7, 2))}, {}


def weighted_mixture(rng):
    model, data, _ = mixture(rng)
    return model, data, {"weights": {"n": rng.integers(1, 4, size=7)}}


def mixture_with_gaps(rng):
    model, data, _ = mixture(rng)
    data["x"][1, 0] = data["x"][4] = np.nan
    return model, data, {}


def ratings(rng):
    data = {"user": rng.integers(3, size=9), "item": rng.integers(4, size=9), "rating": rng.normal(size=9) * 3}
    return mf.model(rank=2, vague=1.5), data, {}


def regression(rng, scaled=False):
    with ppl.Model() as model:
        n, d, tau = ppl.Plate("n"), ppl.Plate("d", 2), vague("tau")
        b = ppl.Normal("b", 1.0, precision=0.2 * tau if scaled else 0.2)
        with d:
            w = ppl.Normal("w", 0.5, precision=tau if scaled else vague("alpha"))
        with n:
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return model, {"x": rng.normal(size=(6, 2)), "y": rng.normal(size=6)}, {}


def scaled_regression(rng):
    return regression(rng, scaled=True)


def split_regression(rng):
    model, data, _ = regression(rng)
    return model, data, {"independent": {"w": ["d"]}}


def hierarchical_mean(rng):
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d", 2)
        centre = ppl.MvNormal("centre", [1.0, -1.0], covariance=[[2.0, 0.5], [0.5, 1.0]], over=d)
        spread = ppl.InverseWishart("Sigma", 4.0, scale=[[1.0, 0.3], [0.3, 2.0]], over=d)
        with n:
            ppl.MvNormal("x", centre, covariance=spread, observed=True)
    return model, {"x": rng.normal(size=(5, 2))}, {}


def factors_with_gaps(rng):
    with ppl.Model() as model:
        n, d, q = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("q", 2)
        with d:
            tau = vague("tau")
            with q:
                w = ppl.Normal("w", 0.3, sd=1.0)
        with n, q:
            z = ppl.Normal("z", 0.0, sd=1.0)
        with n, d:
            ppl.Normal("x", w @ z, precision=tau, observed=True)
    return model, {"x": np.where(np.eye(4, 3), np.nan, 3 * rng.normal(size=(4, 3)))}, {}


def mixed_effects(rng):
    with ppl.Model() as model:
        n, group, term = ppl.Plate("n"), ppl.Plate("group"), ppl.Plate("term", ["level", "slope"])
        beta, spread = ppl.Param("beta", over=term), ppl.Param("Sigma", over=(term, term))
        with group:
            b = ppl.MvNormal("b", 0.0, covariance=spread)
        with n:
            line = beta + b[ppl.Index("g", group)]
            ppl.Normal("y", line["level"] + line["slope"] * ppl.Data("x"), sd=ppl.Param("sigma"), observed=True)
    return model, {"g": np.arange(12) % 3, "x": rng.normal(size=12), "y": rng.normal(size=12) + np.arange(12) % 3}, {}


def point_mixture(rng):
    with ppl.Model() as model:
        n, k = ppl.Plate("n"), ppl.Plate("k", 2)
        pi = ppl.Param("pi", over=k)
        with k:
            mu, variance = ppl.Param("mu"), ppl.Param("v")
        with n:
            z = ppl.Categorical("z", pi)
            ppl.Normal("x", mu[z], variance=variance[z], observed=True)
    return model, {"x": rng.normal(size=12) + 2 * (np.arange(12) % 2)}, {}


def sticks(rng):
    with ppl.Model() as model:
        n, k = ppl.Plate("n"), ppl.Plate("k", 3)
        pi = ppl.StickBreaking("pi", vague("alpha"), over=k)
        with k:
            tau = vague("tau")
            mu = ppl.Normal("mu", 2.0, precision=0.1 * tau)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.Normal("x", mu[z], precision=tau[z], observed=True)
    return model, {"x": rng.normal(size=6)}, {}


def two_selectors(rng):
    with ppl.Model() as model:
        n, k, two = ppl.Plate("n"), ppl.Plate("k", 3), ppl.Plate("two", 2)
        rho, pi = ppl.Beta("rho", 2.0, 1.0), ppl.Dirichlet("pi", 1.0, over=k)
        with k, two:
            rate = vague("rate")
        with n:
            ppl.Poisson("x", rate[ppl.Categorical("z", pi), ppl.Bernoulli("s", rho)], observed=True)
    return model, {"x": rng.poisson(3, size=5)}, {}


def gated_factors(rng):
    with ppl.Model() as model:
        n, d, k, q = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 2), ppl.Plate("q", 2)
        pi, tau = ppl.Dirichlet("pi", 1.0, over=k), vague("tau")
        with k, d, q:
            w = ppl.Normal("w", 0.5, sd=1.0)
        with n:
            z = ppl.Categorical("z", pi)
            with q:
                s = ppl.Normal("s", 0.0, sd=1.0)
            with d:
                ppl.Normal("x", w[z] @ s, precision=tau, observed=True)
    return model, {"x": 2 * rng.normal(size=(4, 2))}, {}


def gated_precision(rng):
    with ppl.Model() as model:
        rho = ppl.Beta("rho", 1.0, 1.0)
        with ppl.Plate("n"):
            mean = ppl.where(ppl.Bernoulli("s", rho), 2.0, 0.0)
            ppl.Normal("x", mean, precision=vague("u"), observed=True)
    return model, {"x": rng.normal(size=5)}, {}


def spike_and_slab(rng):
    with ppl.Model() as model:
        n, d, rho, tau = ppl.Plate("n"), ppl.Plate("d", 3), ppl.Beta("rho", 1.0, 1.0), vague("tau")
        with d:
            w = ppl.Deterministic("w", ppl.where(ppl.Bernoulli("s", rho), ppl.Normal("slab", 0.0, sd=1.0), 0.0))
        with n:
            ppl.Normal("y", ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return model, {"x": rng.normal(size=(5, 3)), "y": rng.normal(size=5)}, {}


def spike_with_its_slab(rng):
    model, data, _ = spike_and_slab(rng)
    return model, data, {"blocks": [["s", "slab"]], "independent": {"s": ["d"], "slab": ["d"]}}


def change_point(rng):
    with ppl.Model() as model:
        n, tau = ppl.Plate("n"), vague("tau")
        early, late = ppl.Normal("early", 1.0, sd=2.0), ppl.Normal("late", 1.0, sd=2.0)
        when = ppl.Categorical("when", 1 / n.size, over=n)
        with n:
            year = ppl.Data("year")
            ppl.Normal("y", ppl.where(year >= year[when], late, early), precision=tau, observed=True)
    return model, {"year": np.arange(5.0), "y": rng.normal(size=5)}, {}


def change_point_with_its_noise(rng):
    with ppl.Model() as model:
        n, tau = ppl.Plate("n"), ppl.Gamma("tau", 2.0, rate=1.0)
        early, late = ppl.Normal("early", 1.0, precision=tau), ppl.Normal("late", 1.0, precision=2 * tau)
        when = ppl.Categorical("when", 1 / n.size, over=n)
        with n:
            year = ppl.Data("year")
            ppl.Normal("y", ppl.where(year >= year[when], late, early), precision=tau, observed=True)
    return model, {"year": np.arange(5.0), "y": rng.normal(size=5)}, {}


def graph_blocks(rng):
    with ppl.Model() as model:
        node, k = ppl.Plate("node", 4), ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", [1.0, 2.0], over=k)
        with k, ppl.Plate("l", like=k):
            p = ppl.Beta("p", 1.0, 1.0)
        with node:
            z = ppl.Categorical("z", pi)
        with ppl.Plate("pair"):
            ppl.Bernoulli("edge", p[z[ppl.Index("i", node)], z[ppl.Index("j", node)]], observed=True)
    return model, {"i": [0, 0, 1, 2, 3, 3], "j": [1, 2, 1, 3, 0, 1], "edge": rng.integers(2, size=6)}, {}


def supervised_topics(rng):
    with ppl.Model() as model:
        k, doc = ppl.Plate("k", 2), ppl.Plate("doc")
        token, tau = ppl.Plate("token", within=doc), vague("tau")
        with k:
            rate, eta = vague("rate"), ppl.Normal("eta", 1.0, sd=1.0)
        with doc:
            with token:
                z = ppl.Categorical("z", [0.3, 0.7], over=k)
                ppl.Poisson("x", rate[z], observed=True)
            ppl.Normal("y", ppl.sum(eta[z], over=token) / token.size, precision=tau, observed=True)
    return model, {"x": [[0, 3], [5, 1, 2]], "y": rng.normal(size=2)}, {}


def hidden_markov(rng):
    with ppl.Model() as model:
        k, user = ppl.Plate("k", 2), ppl.Plate("user")
        start = ppl.Dirichlet("start", 1.0, over=k)
        with k:
            a, rate = ppl.Dirichlet("A", 1.0, over=k), vague("rate")
        with user, ppl.Plate("step", within=user):
            z = ppl.Chain("z", ppl.Categorical.dist(start), lambda before: ppl.Categorical.dist(a[before]))
            ppl.Poisson("x", rate[z], observed=True)
    return model, {"x": [list(rng.poisson(3, size=length)) for length in (3, 2)]}, {}


def state_space(rng):
    with ppl.Model() as model:
        t, k, tau = ppl.Plate("t"), ppl.Plate("k", 2), vague("tau")
        other = ppl.Plate("other", like=k)
        with k:
            c = ppl.Normal("C", 1.0, sd=1.0)
            with other:
                a = ppl.Normal("A", 0.2, sd=1.0)
        with t:
            first = ppl.MvNormal.dist(0.5, precision=2.0, over=k)
            x = ppl.Chain("x", first, lambda before: ppl.MvNormal.dist(a @ before[other], precision=1.0, over=k))
            ppl.Normal("y", c @ x, precision=tau, observed=True)
    return model, {"y": 2 * rng.normal(size=3)}, {}


def random_walk(rng):
    with ppl.Model() as model:
        step, noise = ppl.Param("step"), vague("tau")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda before: ppl.Normal.dist(before, variance=step))
            ppl.Normal("y", level, precision=noise, observed=True)
    return model, {"y": np.where(np.arange(5) == 2, np.nan, 3 * rng.normal(size=5))}, {}


def logistic(rng):
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d", 2)
        with d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with n:
            ppl.Bernoulli("y", logits=ppl.Data("x", over=d) @ w, observed=True)
    return model, {"x": rng.normal(size=(5, 2)), "y": rng.integers(2, size=5)}, {}


def softmax(rng):
    with ppl.Model() as model:
        n, k = ppl.Plate("n"), ppl.Plate("k", 3)
        with k:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with n:
            ppl.Categorical("y", logits=ppl.Data("x") * w, over=k, observed=True)
    return model, {"x": rng.normal(size=5), "y": rng.integers(3, size=5)}, {}


def summed_rates(rng):
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 2)
        with n, k:
            theta = vague("theta")
        with k, d:
            beta = vague("beta")
        with n, d:
            ppl.Poisson("x", theta @ beta, observed=True)
    return model, {"x": [[0, 3, 0], [1, 0, 0], [0, 2, 5]]}, {}


def robust(rng, df=4.0):
    with ppl.Model() as model:
        n, d, tau = ppl.Plate("n"), ppl.Plate("d", 2), vague("tau")
        with d:
            w = ppl.Normal("w", 0.0, sd=2.0)
        with n:
            ppl.StudentT("y", df or ppl.Data("df"), ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    data = {"x": rng.normal(size=(5, 2)), "y": 3 * rng.normal(size=5)}
    return model, data | ({} if df else {"df": 2 + np.arange(5)}), {}


def robust_by_row(rng):
    return robust(rng, df=None)


def median(rng):
    with ppl.Model() as model:
        centre = ppl.Normal("mu", 0.0, sd=2.0)
        with ppl.Plate("n"):
            ppl.Laplace("y", centre, scale=0.7, observed=True)
    return model, {"y": rng.normal(size=5)}, {}


def binary_factors(rng, link="logits"):
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 2)
        with n, k:
            u = ppl.Normal("u", 0.3, sd=1.0)
        with d, k:
            w = ppl.Normal("w", -0.5, sd=1.0)
        with n, d:
            ppl.Bernoulli("y", **{link: u @ w}, observed=True)
    return model, {"y": rng.integers(2, size=(3, 3))}, {}


def probit_factors(rng):
    return binary_factors(rng, "probit")


def count_mixture(rng):
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        with k:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", [0.4, 0.6], over=k)
            ppl.Poisson("y", ppl.exp(w[z] * ppl.Data("x")), observed=True)
    return model, {"x": rng.normal(size=5), "y": rng.poisson(2, size=5)}, {}


def background_and_signal(rng):
    with ppl.Model() as model:
        background, signal = vague("b"), vague("s")
        with ppl.Plate("n"):
            ppl.Poisson("y", background + 2 * signal * ppl.Data("t"), observed=True)
    return model, {"t": rng.random(4), "y": rng.poisson(3, size=4)}, {}


def two_coins(rng):
    with ppl.Model() as model:
        with ppl.Plate("coin", 2):
            p = ppl.Beta("p", 2.0, 1.5)
        with ppl.Plate("n"):
            ppl.Binomial("heads", 4, p[ppl.Bernoulli("s", 0.3)], observed=True)
    return model, {"heads": rng.integers(5, size=5)}, {}


def survival(rng):
    with ppl.Model() as model:
        with (d := ppl.Plate("d", 2)):
            w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            rate = ppl.exp(ppl.Data("x", over=d) @ w)
            ppl.Exponential("t", rate=rate, censored=ppl.Data("alive"), observed=True)
    return model, {"x": rng.normal(size=(5, 2)), "t": rng.exponential(size=5), "alive": [0, 1, 0, 0, 1]}, {}


def grades(rng):
    with ppl.Model() as model:
        grade, cut, slope = ppl.Plate("grade", 3), ppl.Plate("cut", 2), ppl.Normal("b", 0.0, sd=1.0)
        cuts = ppl.Data("cuts", [-1.0, 0.5], over=cut)
        with ppl.Plate("n"):
            ppl.Ordinal("y", cuts, logits=slope * ppl.Data("x"), over=grade, observed=True)
    return model, {"x": rng.normal(size=5), "y": [0, 1, 2, 2, 1]}, {}


CASES = [
    *(survival, grades),
    *(topics, weighted_topics, mixture, weighted_mixture, mixture_with_gaps, ratings, regression, scaled_regression),
    *(split_regression, hierarchical_mean, factors_with_gaps, mixed_effects, point_mixture, sticks, two_selectors),
    *(gated_factors, gated_precision, spike_and_slab, spike_with_its_slab, change_point, graph_blocks),
    change_point_with_its_noise,
    *(supervised_topics, hidden_markov, state_space, random_walk, logistic, softmax, summed_rates, two_coins),
    *(robust, robust_by_row, median, binary_factors, probit_factors, count_mixture, background_and_signal),
]


def shape_on_a_grid(rng):
    with ppl.Model() as model:
        shape, rate = vague("alpha"), vague("beta")
        with ppl.Plate("n"):
            ppl.Gamma("x", shape, rate=rate, observed=True)
    return model, {"x": rng.gamma(2.0, size=5)}, {"blocks": [["alpha"], ["beta"]]}


def learned_shape(rng):
    """A point with no closed form."""
    with ppl.Model() as model:
        shape = ppl.Param("alpha")
        with ppl.Plate("n"):
            ppl.Poisson("x", ppl.Gamma("theta", shape, rate=1.0), observed=True)
    return model, {"x": rng.poisson(3, size=5)}, {}
