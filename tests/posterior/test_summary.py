"""What a summary shows, and probabilities of comparisons."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl


def test_coefficients_and_deterministics_come_before_the_latents_of_rows(rng):
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d")
        with n:
            own = ppl.Normal("own", 0.0, sd=1.0)
        with d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        ppl.Deterministic("total", ppl.sum(w, over=d))
        with n:
            ppl.Normal("y", own + ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    fit = model.fit({"x": rng.normal(size=(30, 20)), "y": rng.normal(size=30)})
    summary = fit.summary(0.9)
    assert summary.table["variable"].tolist() == ["w"] * 20 + ["total"] + ["own"] * 3
    assert_allclose(summary.table.loc[20, ["low", "high"]].tolist(), fit["total"].interval(0.9))
    assert " 5% " in repr(summary) and "97.5%" in repr(fit.summary())


def test_a_precision_matrix_also_shows_as_sds_and_correlations(normal_wishart, rng):
    fit = normal_wishart.fit({"x": rng.multivariate_normal([0, 0], [[4, 1], [1, 1]], 30)})
    params = fit["Lambda"].params
    draws = stats.invwishart(params["df"], np.linalg.inv(params["scale"])).rvs(20_000, rng)
    sds, table = np.sqrt(np.einsum("nii->ni", draws)), fit.summary().table.set_index("variable")
    assert_allclose(table.loc["sd from Lambda", "mean"], sds.mean(0), rtol=0.01)
    correlation = draws[:, 0, 1] / sds.prod(1)
    row = table.loc["correlation from Lambda"]
    assert_allclose([row["mean"], row["sd"]], [correlation.mean(), correlation.std()], atol=0.01)


def test_a_comparison_has_its_probability_for_a_mean(normal_gamma, groups):
    model, mu, tau = normal_gamma
    fit = model.fit({"x": [1.0, 2.0, 3.0]})
    shape, rate = fit["tau"].params.values()
    assert fit[mu > 0].mean == pytest.approx(stats.t(2 * shape, 1.5, (rate / shape / 4) ** 0.5).sf(0), abs=2e-4)
    assert fit[tau <= 1].mean == pytest.approx(stats.gamma(shape, scale=1 / rate).cdf(1), abs=2e-4)
    draws = fit.sample(40_000, seed=3)
    both = (draws["mu"] > 1) & (draws["tau"] > 0.5)
    assert fit[(mu > 1) * (tau > 0.5)].mean == pytest.approx(both.mean(), abs=0.03)
    model, mu, u = groups
    fit = model.fit({"g": ["a", "b", "a"], "y": [1.0, 4.0, 2.0]})
    assert_allclose(fit[u > mu].mean, stats.norm(fit[u - mu].mean, fit[u - mu].sd).sf(0))
    assert_allclose(fit[u > 2].mean, stats.norm(fit["u"].mean, fit["u"].sd).sf(2))


def test_a_density_cannot_read_a_comparison_of_unknowns():
    with ppl.Model():
        positive = ppl.Deterministic("positive", ppl.Normal("b", 0.0, sd=1.0) > 0)
        with pytest.raises(ppl.ModelError, match="A comparison needs known values, but 'b'"):
            ppl.Normal("y", positive, sd=1.0, observed=True)
