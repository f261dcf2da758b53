"""Refined fits of awkward posteriors: long tails, absurd prior means, skewed members and funnels."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import Data, HalfNormal, Index, Normal, Plate
from ppl.inference.refine import gaussian, start
from tests.inference.test_refinement import assert_close, moments


@pytest.mark.parametrize("seed", range(3))
def test_an_sd_that_rests_on_the_long_tail_of_a_scale(seed):
    """With four groups, scales above 10 have under 1% of the mass and about half of the intercept's variance."""
    y, noise = np.array([-0.6, -0.1, 0.2, 0.9]), 0.2
    with ppl.Model() as model:
        mu, tau = Normal("mu", 0.0, sd=100.0), HalfNormal("tau", scale=100.0)
        with Plate("g"):
            ppl.StudentT("y", 1e4, Normal("u", mu, sd=tau), sd=noise, observed=True)
    tau = np.geomspace(1e-4, 600, 2000)
    each = tau**2 + noise**2
    variance = 1 / (4 / each + 1e-4)
    mean = variance * y.sum() / each
    logs = np.log(tau * variance**0.5 / each**2) - tau**2 / 2e4 - (y @ y / each - mean**2 / variance) / 2
    (centre, between), (within, _) = moments(logs, mean, variance)
    assert_close(model.fit({"y": y}, seed=seed)["mu"], (centre, (between**2 + within) ** 0.5), 0.1)


@pytest.mark.parametrize("needs_pilot", [False, True])
def test_a_vague_prior_whose_mean_is_absurd(needs_pilot, monkeypatch):
    if needs_pilot:
        monkeypatch.setattr(start, "LEAST_FACTOR", np.inf)
    y = 25 * np.random.default_rng(0).weibull(3, 30)
    with ppl.Model() as model:
        b, k = Normal("b", 0.0, sd=100.0), ppl.Exponential("k", rate=0.02 if needs_pilot else 0.001)
        with Plate("n"):
            ppl.Weibull("y", k, scale=ppl.exp(-b / k), observed=True)
    fit, (k, b) = model.fit({"y": y}), np.meshgrid(np.linspace(0.5, 6, 200), np.linspace(-20, -1, 400))
    logs = stats.weibull_min.logpdf(y[:, None, None], k, scale=np.exp(-b / k)).sum(0) - b**2 / 2e4
    for name, truth in zip("bk", moments(logs - k * (0.02 if needs_pilot else 0.001), b, k), strict=True):
        assert_close(fit[name], truth)


def test_the_rows_of_a_group_miss_a_gaussian_together(monkeypatch):
    """Seventeen coefficients, all but one held at 0, are too many to govern, so the effects join one Gaussian."""
    monkeypatch.setattr(gaussian, "MOST_MISFITS", (np.inf, np.inf))
    hits = np.repeat([0, 1, 2, 3], [44, 27, 22, 27])
    with ppl.Model() as model:
        with Plate("term") as term:
            b = Normal("b", 0.0, sd=Data("width"))
        s = HalfNormal("s", scale=3.0)
        with Plate("g") as g:
            u = Normal("u", 0.0, sd=s)
        with Plate("n"):
            ppl.Bernoulli("y", logits=Data("x", over=term) @ b + u[Index("i", g)], observed=True)
    x = np.c_[np.ones(360), np.random.default_rng(0).normal(size=(360, 16))]
    y = (np.arange(3) < hits[:, None]).ravel()
    fit = model.fit({"width": np.r_[2, np.full(16, 1e-4)], "x": x, "i": np.arange(360) // 3, "y": y})
    assert fit.solution.refinement.split.governing == ("s",)
    (mu, s), z = np.meshgrid(np.linspace(-2, 1, 31), np.linspace(0.5, 6, 56)), np.linspace(-6, 6, 121)
    each = stats.binom.pmf(np.arange(4)[:, None, None, None], 3, special.expit(mu[..., None] + s[..., None] * z))
    logs = np.log(each @ stats.norm.pdf(z))[hits].sum(0) - mu**2 / 8 - s**2 / 18
    assert_close(fit["s"], moments(logs, s)[0], 0.15)


def test_a_funnel_of_many_scales_is_left_to_moves():
    y = np.r_[4.0, -3.0, np.random.default_rng(0).normal(size=48)]
    with ppl.Model() as model:
        tau = HalfNormal("tau", scale=1.0)
        with Plate("g") as g:
            b = Normal("b", 0.0, sd=ppl.HalfCauchy("own", scale=tau))
        with Plate("n"):
            Normal("y", b[Index("i", g)] / 2 + b[Index("j", g)] / 2, sd=1.0, observed=True)
    fit = model.fit({"i": np.arange(50), "j": np.arange(50), "y": y})
    assert not fit.solution.refinement.split.rest and fit["tau"].accuracy == "refined"
    tau, ratio = np.linspace(0.002, 1.5, 300), np.tan((np.arange(400) + 0.5) / 400 * np.pi / 2)
    each = stats.norm.pdf(y[:, None, None], 0, np.hypot(1, tau[:, None] * ratio)).mean(-1)
    assert_close(fit["tau"], moments(np.log(each).sum(0) - tau**2 / 2, tau)[0], 0.12)
