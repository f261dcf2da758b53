"""Each kind's closed-form covariances, against dense algebra or enumeration, and the default that stands for them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppl
from ppl.blocks.base.algebra import PosteriorAlgebra
from ppl.blocks.gaussian.block import GaussianBlock

rng = np.random.default_rng(0)


def conditioned(prior, design):
    """The posterior covariance of a linear model with noise of variance 1."""
    return np.linalg.inv(np.linalg.inv(prior) + design.T @ design)


def grouped_regression(groups=40):
    with ppl.Model() as model:
        group, d = ppl.Plate("group", groups), ppl.Plate("d", 2)
        mu = ppl.Normal("mu", 0.0, sd=2.0)
        with d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with group:
            a = ppl.Normal("a", 0.0, sd=1.0)
        with ppl.Plate("n"):
            x, g = ppl.Data("x", over=d), ppl.Index("g", group)
            ppl.Normal("y", mu + ppl.sum(x * w, d) + a[g], sd=1.0, observed=True)
    data = {"x": rng.normal(size=(120, 2)), "g": np.arange(120) % groups, "y": rng.normal(size=120)}
    design = np.column_stack([np.ones(120), data["x"], np.eye(groups)[data["g"]]])
    return model.fit(data), a, mu, conditioned(np.diag([4.0] + [1.0] * (groups + 2)), design)


def test_groups_covary_through_the_dense_part():
    fit, a, mu, covariance = grouped_regression()
    assert fit.solution.problem.analysis.blocks[0].eliminated
    sums = np.column_stack([np.ones(40), np.zeros((40, 2)), np.eye(40)])
    assert_allclose(fit[a + mu].cov, sums @ covariance @ sums.T)


def test_a_kind_with_no_formulas_is_read_from_draws(monkeypatch):
    monkeypatch.setattr(GaussianBlock, "covariance_within", PosteriorAlgebra.covariance_within)
    fit, a, mu, covariance = grouped_regression()
    exact = np.sqrt(covariance[0, 0] + 2 * covariance[0, 3:] + covariance.diagonal()[3:])
    assert_allclose(fit[a + mu].sd, exact, rtol=0.06)
    assert not np.allclose(fit[a + mu].sd, exact, rtol=1e-6)


@pytest.mark.parametrize("series", [1, 3])
def test_a_chain_covaries_with_its_border_and_its_neighbours(series):
    with ppl.Model() as model:
        mu, s = ppl.Normal("mu", 0.0, sd=3.0), ppl.Plate("s", series)
        with s, ppl.Plate("t"):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda before: ppl.Normal.dist(before, sd=1.0))
            ppl.Normal("y", mu + x, sd=1.0, observed=True)
    fit = model.fit({"y": rng.normal(size=(series, 5))})
    prior = np.zeros((1 + 5 * series,) * 2)
    prior[0, 0], prior[1:, 1:] = 9, np.kron(np.eye(series), np.minimum.outer(*2 * [np.arange(1, 6)]))
    design = np.column_stack([np.ones(5 * series), np.eye(5 * series)])
    covariance = design @ conditioned(prior, design) @ design.T
    assert_allclose(fit[mu + x].var.ravel(), covariance.diagonal())
    assert_allclose(fit[ppl.sum(mu + x, s)].var, np.einsum("atbt->t", covariance.reshape(series, 5, series, 5)))


def test_two_discrete_chains_covary_within_a_step():
    with ppl.Model() as model, ppl.Plate("t"):
        a, b = (ppl.Chain(n, ppl.Bernoulli.dist(0.5), lambda z: ppl.Bernoulli.dist(0.2 + 0.6 * z)) for n in "ab")
        ppl.Normal("y", a + 2 * b, sd=1.0, observed=True)
    y = np.array([0.3, 2.0, 1.4])
    fit, paths = model.fit({"y": y}), np.array(list(itertools.product([0, 1], repeat=6))).reshape(-1, 2, 3)
    weights = np.where(np.diff(paths), 0.2, 0.8).prod((1, 2)) * np.exp(-(([1, 2] @ paths - y) ** 2).sum(1) / 2)
    assert_allclose(fit[a + b].var, np.cov(paths.sum(1).T, aweights=weights, ddof=0).diagonal())
