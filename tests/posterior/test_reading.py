"""The first rows of a posterior cost only what they show, and are those of the whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl
from ppl.examples import gmm, lda
from ppl.posterior.marginals.leading import leading

rng = np.random.default_rng(0)


def grouped():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=3.0)
        with ppl.Plate("group") as group:
            a = ppl.Normal("a", 0.0, sd=1.0)
            ppl.Deterministic("centred", a - ppl.sum(a, group) / group.size)
            with ppl.Plate("t"):
                x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda before: ppl.Normal.dist(before, sd=1.0))
                ppl.Normal("y", mu + a + x, sd=1.0, observed=True)
    return model.fit({"y": rng.normal(size=(9, 4))}, blocks=[["mu"], ["a"], ["x"]])


def posteriors():
    mixture, fit = gmm.model(2).fit({"x": rng.normal(size=(30, 2))}, refine=False), grouped()
    topics = lda.model(2).fit({"w": [list(rng.choice(list("abcd"), 5)) for _ in range(8)]}, refine=False)
    yield from ((each, True) for each in (mixture["z"], mixture.predict("x"), topics["theta"], topics["z"]))
    yield from ((each, True) for each in (topics.predict("w"), fit["a"], fit["x"], fit.predict("y")))
    yield fit["centred"], False


def test_the_head_is_the_start_of_the_whole_table(force):
    force(fewest_for_preview=1)
    for posterior, is_cut in posteriors():
        assert (leading(posterior.quantity, 5) is not None) is is_cut, posterior.name
        pd.testing.assert_frame_equal(posterior.head(5), posterior.to_frame().head(5), rtol=1e-6)


def test_a_result_too_large_to_hold_can_still_be_shown():
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=1.0)
        ppl.Normal("y", mu, sd=1.0, observed=True)
        with ppl.Plate("i", 10**9), ppl.Plate("j", 1000):
            ppl.Normal("a", mu, sd=1.0)
    posterior = model.fit({"y": 1.0})["a"]
    assert_allclose(posterior.head()[["mean", "sd"]], [[0.5, 1.5**0.5]] * 12)
    assert "999,999,999,988 more rows" in repr(posterior)


@pytest.mark.parametrize(("family", "twin"), [(ppl.Wishart, stats.wishart), (ppl.InverseWishart, stats.invwishart)])
@pytest.mark.parametrize("size", [1, 3, 9])
def test_intervals_of_a_wishart_hold_their_share_of_draws(family, twin, size):
    loadings = rng.normal(size=(size, 2))
    scale, df = loadings @ loadings.T + 0.02 * np.eye(size), size + 1.5
    draws = twin(df, scale).rvs(20_000, random_state=0).reshape(-1, size, size)
    for level in (0.025, 0.5, 0.9):
        quantiles = family.family.quantile(level, np.full(2, df), np.stack([scale, scale]))[1]
        assert_allclose((draws < quantiles).mean(0), level, atol=4 * np.sqrt(level * (1 - level) / len(draws)))


def test_the_summary_of_a_fit_with_params_says_log_likelihood():
    with ppl.Model() as model:
        mean = ppl.Param("mean")
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("a", mean, sd=1.0), sd=1.0, observed=True)
    title = model.fit({"y": [1.0, 3.0]}).summary().title
    assert f"log-likelihood {stats.norm(2, 2**0.5).logpdf([1, 3]).sum():.3f}" in title
