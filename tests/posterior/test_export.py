"""Draws for ArviZ, read by ArviZ itself."""

import sys

import numpy as np
import pytest
from scipy import stats

import ppl

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::ppl.ConvergenceWarning")


@pytest.fixture(scope="module")
def az():
    return pytest.importorskip("arviz")


@pytest.fixture(scope="module")
def model():
    with ppl.Model() as model, ppl.Plate("school", ["north", "south"]):
        theta = ppl.Normal("theta", 0.0, sd=1.0)
        ppl.Deterministic("twice", 2 * theta)
        ppl.Normal("y", theta, sd=1.0, observed=True)
    return model


def test_the_summary_is_labelled_and_right(az, model):
    exported = model.fit({"y": [2.0, -4.0]}).to_arviz()
    table = az.summary(exported, var_names=["theta"], round_to=4)
    assert list(table.index) == ["theta[north]", "theta[south]"]
    assert list(table["mean"]) == pytest.approx([1.0, -2.0], abs=0.06)
    assert list(table["sd"]) == pytest.approx([0.5**0.5] * 2, abs=0.05)
    np.testing.assert_array_equal(exported.posterior["twice"], 2 * exported.posterior["theta"])


def test_a_sampler_keeps_its_chains_in_order(az, model):
    fit = model.fit({"y": [2.0, -4.0]}, method="gibbs", draws=30, warmup=5, chains=3)
    draws = fit.solution.sample.arrays["draws theta"].swapaxes(0, 1)
    np.testing.assert_array_equal(fit.to_arviz().posterior["theta"], draws)
    np.testing.assert_array_equal(fit.to_arviz("theta", draws=7).posterior["theta"], draws[:, :7])


def test_names_that_clash_are_told_apart_and_points_are_constants(az, rng):
    with ppl.Model() as model:
        d, centre = ppl.Plate("chain", 2), ppl.Param("centre")
        precision = ppl.Wishart("a/b", 3.0, scale=1.0, over=d)
        with ppl.Plate("n"):
            ppl.MvNormal("y", centre, precision=precision, observed=True)
    fit = model.fit({"y": rng.normal(size=(9, 2))})
    exported = fit.to_arviz(draws=20)
    assert exported.posterior["a_b"].sizes == {"chain": 4, "draw": 20, "chain_": 2, "chain__": 2}
    assert exported.constant_data["centre"].item() == fit["centre"].mean
    assert len(az.summary(exported)) == 4


def test_without_arviz_it_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ppl.Error, match="pip install arviz"):
        model.fit({"y": [2.0, -4.0]}).to_arviz()


def test_loo_is_the_score_of_each_row_left_out_even_where_it_is_alone_in_its_group(az, groups):
    g, y = list("aaabbbcde"), [1.0, 2.0, np.nan, -1.0, 0.5, 0.0, 6.0, -4.0, 1.0]
    exported, whole = groups[0].fit({"g": g, "y": y}).to_arviz(draws=1000), groups[0].fit({"g": g, "y": y}).elbo
    seen = np.flatnonzero(np.isfinite(y))
    expected = [whole - groups[0].fit({"g": g, "y": np.where(np.arange(9) == row, np.nan, y)}).elbo for row in seen]
    logs = exported.log_likelihood["y"].to_numpy().reshape(-1, 8)
    np.testing.assert_allclose(-np.log(np.exp(-logs[:, -3:]).mean(0)), expected[-3:], atol=0.1)
    loo = az.loo(exported, pointwise=True)
    np.testing.assert_allclose(loo.loo_i if hasattr(loo, "loo_i") else loo.elpd_i, expected, atol=0.15)
    np.testing.assert_array_equal(exported.observed_data["y"], np.take(y, seen))


def test_replicates_and_likelihoods_belong_to_the_same_draws(az, model):
    exported = model.fit({"y": [2.0, -4.0]}).to_arviz()
    noise = exported.posterior_predictive["y"] - exported.posterior["theta"]
    assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 1), abs=0.06)
    np.testing.assert_allclose(exported.log_likelihood["y"][0, 0], stats.norm(0, 2**0.5).logpdf([2, -4]))


def test_the_selector_of_a_row_is_summed_out(az, mixture, rng):
    y = np.r_[rng.normal(-4, 1, 15), rng.normal(5, 2, 25)]
    exported = mixture.fit({"x": y}).to_arviz(draws=3)
    pi, mu, tau = (exported.posterior[name][1, 2].to_numpy() for name in ("pi", "mu", "tau"))
    expected = np.log(stats.norm(mu, tau**-0.5).pdf(y[:, None]) @ pi)
    np.testing.assert_allclose(exported.log_likelihood["x"][1, 2], expected)
