"""`log_predictive` where the likelihood is sharp or the row is wide, against quadrature and evidences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl
from ppl.numerics.quadrature import log_integrals

Z = np.linspace(-12, 22, 40_001)


def log_integral(logs, points):
    return special.logsumexp(logs, -1) + np.log(points[1] - points[0])


def counts_by_group(sd):
    with ppl.Model() as model:
        scale = sd()
        with ppl.Plate("g") as g:
            u = ppl.Normal("u", 5.0, sd=scale)
        with ppl.Plate("row"):
            ppl.Poisson("y", ppl.exp(u[ppl.Index("g", g)]), observed=True)
    return model


def test_the_nodes_go_to_where_the_integrand_is():
    centre, width = np.array([0.0, 300.0, -40.0, 2.0]), np.array([1.0, 1e-4, 50.0, 1e-7])
    found = log_integrals(lambda i, z: stats.t.logpdf(z, 30, centre[i, None], width[i, None]), np.arange(4))
    assert_allclose(found, 0, atol=1e-6)


def test_a_large_count_in_a_new_group():
    fit, y = counts_by_group(lambda: 2.0).fit({"g": [0, 1], "y": [100, 300]}), np.array([0, 150, 5000, 100_000])
    expected = log_integral(stats.poisson.logpmf(y[:, None], np.exp(Z)) + stats.norm.logpdf(Z, 5, 2), Z)
    assert_allclose(fit.log_predictive({"g": [9] * 4, "y": y}), expected, atol=1e-5)


def test_a_large_count_in_a_new_group_under_an_uncertain_scale():
    model, y = counts_by_group(lambda: ppl.HalfNormal("s", scale=2.0)), np.array([150, 5000])
    fit = model.fit({"g": range(6), "y": [100, 300, 20, 900, 55, 400]})
    z, scales = Z[::5], fit["s"].sample(2000)
    prior = np.log(stats.norm.pdf(z, 5, scales[:, None]).mean(0))
    expected = log_integral(stats.poisson.logpmf(y[:, None], np.exp(z)) + prior, z)
    assert_allclose(fit.log_predictive({"g": [9, 9], "y": y}), expected, atol=0.1)


def test_a_wide_row_scores_the_ratio_of_evidences(rng):
    with ppl.Model() as model:
        d, tau = ppl.Plate("d"), ppl.Gamma("tau", 1.0, rate=1.0)
        with d:
            mu = ppl.Normal("mu", 0.0, precision=0.01 * tau)
        with ppl.Plate("n"), d:
            ppl.Normal("y", mu, precision=tau, observed=True)
    y = rng.normal(size=(4, 200))
    fit = model.fit({"y": y[:3]})
    assert_allclose(fit.log_predictive({"y": y[3:]}), model.fit({"y": y}).elbo - fit.elbo, atol=1e-6)


def test_a_new_sequence_scores_the_ratio_of_evidences():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=10.0)
        with ppl.Plate("t", within=ppl.Plate("s")):
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
            ppl.Normal("y", mu + level, sd=1.0, observed=True)
    old, new = [[1.0, 2.0]], [[9.0, None, 7.0], [], [3.0]]
    fit = model.fit({"y": old})
    expected = [model.fit({"y": [*old, each]}).elbo - fit.elbo for each in new]
    assert_allclose(fit.log_predictive({"y": new}), expected, atol=1e-8)


@pytest.mark.parametrize("method", ["vb", "gibbs"])
def test_a_member_scores_the_same_alone(method):
    model = counts_by_group(lambda: ppl.HalfNormal("s", scale=2.0))
    options = {"draws": 200, "warmup": 50} if method == "gibbs" else {}
    fit = model.fit({"g": range(4), "y": [100, 300, 20, 900]}, method=method, **options)
    g, y = [1, 7, 0, 8], [280, 40, None, 3000]
    alone = [fit.log_predictive({"g": [label], "y": [count]})[0] for label, count in zip(g, y, strict=True)]
    assert_allclose(fit.log_predictive({"g": g, "y": y}), alone, atol=1e-5)


def test_an_empty_member_alone_is_as_in_a_batch(groups):
    fit = groups[0].fit({"g": ["a"], "y": [1.0]})
    assert fit.log_predictive({"g": ["b"], "y": [np.nan]}).tolist() == [0]
    alone, batch = fit.infer({"g": ["b"], "y": [np.nan]}), fit.infer({"g": ["b", "a"], "y": [np.nan, 1.0]})
    assert alone.elbo == 0
    assert_allclose([alone["u"].mean, alone["u"].sd], [batch["u"].mean, batch["u"].sd])
    with pytest.raises(ppl.DataError, match="no observed value"):
        fit.log_predictive({"g": ["b"]})
