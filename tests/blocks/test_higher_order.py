"""Chains of higher order and with singular noise, against dense algebra, direct maximisation and statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import ppl
from ppl import Chain, Data, MvNormal, Normal, Plate

RNG = np.random.default_rng(0)
Y = 5 + np.cumsum(RNG.normal(size=18)) + np.tile([2.0, 0, -2], 6)
Y[[4, 11]] = np.nan
AHEAD = 5
STEPS = len(Y) + AHEAD


def path_covariance(transition, noise, first, steps=STEPS):
    """The covariance of the first entry of a vector chain at all its steps."""
    size = len(transition)
    loadings = np.linalg.inv(np.eye(steps * size) - np.kron(np.eye(steps, k=-1), transition))[::size]
    return loadings @ linalg.block_diag(first, *[noise] * (steps - 1)) @ loadings.T


def lagged_covariance(slopes, noise, first, steps=STEPS):
    is_later = np.arange(steps) >= len(slopes)
    lags = sum(slope * np.eye(steps, k=-1 - lag) for lag, slope in enumerate(slopes))
    loadings = np.linalg.inv(np.eye(steps) - lags * is_later[:, None])
    return loadings * np.where(is_later, noise, first) @ loadings.T


def conditioned(signal, y, noise=0.25):
    """The evidence, and the mean and variance of the signal at every step."""
    seen = np.flatnonzero(np.isfinite(y))
    total = signal[np.ix_(seen, seen)] + noise * np.eye(len(seen))
    gain = np.linalg.solve(total, signal[seen]).T
    return stats.multivariate_normal.logpdf(y[seen], cov=total), gain @ y[seen], np.diag(signal - gain @ signal[seen])


def vector_chain(t, transition, **noise):
    k = Plate("k", len(transition))
    k0 = Plate("k0", like=k)
    a, noise = Data("A", transition, over=(k, k0)), {key: make(k, k0) for key, make in noise.items()}
    with t:
        x = Chain(
            "x", MvNormal.dist(0.0, covariance=9.0, over=k), lambda prev: MvNormal.dist(a @ prev[k0], over=k, **noise)
        )
        return x[0]


def ar2(t):
    with t:
        x = Chain("x", Normal.dist(0.0, sd=3.0), lambda a, b: Normal.dist(1.2 * a - 0.4 * b, sd=1.0))
    return x, lagged_covariance([1.2, -0.4], 1, 9)


def level_season_and_intercept(t, noise=0.3):
    mu = Normal("mu", 0.0, sd=5.0)
    with t:
        level = Chain("level", Normal.dist(0.0, sd=3.0), lambda prev: Normal.dist(prev, sd=1.0))
        season = Chain("x", Normal.dist(0.0, sd=2.0), lambda *past: Normal.dist(-sum(past), sd=noise), order=3)
    return mu + level + season, 25 + lagged_covariance([1], 1, 9) + lagged_covariance([-1] * 3, noise**2, 4)


def fixed_season(t):
    return level_season_and_intercept(t, noise=0.0)


def straight_line(t):
    drift = Normal("drift", 0.0, sd=2.0)
    with t:
        x = Chain("x", Normal.dist(0.0, sd=3.0), lambda prev: Normal.dist(prev + drift, variance=0.0))
    return x, 9 + 4 * np.outer(range(STEPS), range(STEPS))


def companion_form(t):
    a = np.array([[0.5, 0.2, -0.3], [1, 0, 0], [0, 1, 0]])
    return vector_chain(t, a, covariance=lambda k, _: [2.0, 0, 0]), path_covariance(
        a, np.diag([2.0, 0, 0]), 9 * np.eye(3)
    )


def arma(t):
    a, noise = np.array([[0.7, 1], [0, 0]]), 1.5 * np.outer([1, 0.4], [1, 0.4])
    return vector_chain(t, a, covariance=lambda *ks: Data("Q", noise, over=ks)), path_covariance(
        a, noise, 9 * np.eye(2)
    )


def built(signal, ragged=False):
    with ppl.Model() as model:
        t = Plate("t", within=Plate("series")) if ragged else Plate("t")
        mean, covariance = signal(t)
        with t:
            Normal("y", ppl.Deterministic("signal", mean), sd=0.5, observed=True)
    return model, covariance


@pytest.mark.parametrize("signal", [ar2, level_season_and_intercept, fixed_season, straight_line, companion_form, arma])
def test_a_fit_its_draws_and_its_forecast_are_those_of_dense_algebra(signal, tmp_path):
    model, covariance = built(signal)
    fit, (evidence, mean, variance) = model.fit({"y": Y}), conditioned(covariance, Y)
    assert fit.exact and fit.elbo == pytest.approx(evidence, abs=1e-7)
    assert_allclose([fit["signal"].mean, fit["signal"].var], [mean[:-AHEAD], variance[:-AHEAD]], 1e-7)
    assert_allclose(fit.sample(2000)["signal"].var(0), variance[:-AHEAD], 0.15)
    fit.save(tmp_path / "fit.ppl", data=False)
    for each in (fit, ppl.load(tmp_path / "fit.ppl")):
        forecast = each.predict("y", ahead=AHEAD)
        assert_allclose([forecast.mean, forecast.var], [mean[-AHEAD:], variance[-AHEAD:] + 0.25], 1e-7)
    assert_allclose(forecast.sample(2000).var(0), variance[-AHEAD:] + 0.25, 0.15)
    so_far = conditioned(covariance, np.where(np.arange(len(Y)) <= 8, Y, np.nan))
    if signal in (ar2, companion_form):
        assert np.ravel(fit["x"].filtered.mean[8])[0] == pytest.approx(so_far[1][8])
    assert "Kalman" in str(model.derive())


@pytest.mark.parametrize("signal", [ar2, companion_form])
def test_ragged_sequences_with_weights_and_one_shorter_than_the_order(signal):
    model, covariance = built(signal, ragged=True)
    series, weights = [Y[:9], Y[9:10], np.append(Y[12:], np.nan)], [2.0, 1.0, 3.0]
    fit, expected = model.fit({"y": series}, weights={"series": weights}), [conditioned(covariance, y) for y in series]
    assert fit.elbo == pytest.approx(np.dot(weights, [each[0] for each in expected]))
    ahead = [each[2][len(y) : len(y) + 3] for each, y in zip(expected, series, strict=True)]
    assert_allclose(fit.predict("signal", ahead=3).var, np.ravel(ahead), 1e-7)


def test_an_ar2_agrees_with_direct_maximisation_seen_or_hidden():
    rng, x = np.random.default_rng(1), [0.0, 0.0]
    for _ in range(78):
        x.append(1.3 * x[-1] - 0.6 * x[-2] + rng.normal())
    for noise in (0.0, 0.25):
        y = x + noise**0.5 * rng.normal(size=80)
        y[30] = np.nan
        with ppl.Model() as model:
            a, b, q = map(ppl.Param, "abq")
            with Plate("t"):
                name, first = "x" if noise else "y", Normal.dist(0.0, sd=3.0)
                state = Chain(name, first, lambda u, v: Normal.dist(a * u + b * v, variance=q), observed=not noise)  # noqa: B023
                if noise:
                    Normal("y", state, variance=noise, observed=True)

        def solved(theta, y=y, noise=noise):
            return conditioned(lagged_covariance(theta[:2], theta[2], 9, 83), y, noise)

        fit, best = model.fit({"y": y}), optimize.minimize(lambda t: -solved(t)[0], [1.2, -0.5, 1.0])
        found = [fit[name].mean for name in "abq"]
        assert_allclose([*found, fit.elbo], [*best.x, -best.fun], atol=2e-3)
        assert_allclose(fit.predict("y", ahead=3).var, solved(found)[2][80:] + noise, 1e-4)


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_seasonal_structural_model_forecasts_as_statsmodels_does(is_vector):
    structural = pytest.importorskip("statsmodels.tsa.statespace.structural")
    rng = np.random.default_rng(3)
    y = (
        100
        + np.cumsum(rng.normal(size=60))
        + np.tile([5.0, 1, -2, -4], 15) * np.linspace(1, 2, 60)
        + rng.normal(size=60)
    )
    with ppl.Model() as model:
        r, q, s = map(ppl.Param, "rqs")
        k = Plate("k", 3)
        k0 = Plate("k0", like=k)
        a, mask = Data("A", [[-1, -1, -1], [1, 0, 0], [0, 1, 0]], over=(k, k0)), Data("mask", [1, 0, 0], over=k)
        with Plate("t"):
            level = Chain("level", ppl.Flat.dist(), lambda prev: Normal.dist(prev, variance=q))
            if is_vector:
                season = Chain(
                    "season", ppl.Flat.dist(over=k), lambda x: MvNormal.dist(a @ x[k0], covariance=s * mask, over=k)
                )[0]
            else:
                season = Chain("season", ppl.Flat.dist(), lambda u, v, w: Normal.dist(-u - v - w, variance=s))
            Normal("y", level + season, variance=r, observed=True)
    fit, peer = model.fit({"y": y}), structural.UnobservedComponents(y, "llevel", seasonal=4, use_exact_diffuse=True)
    variances = [fit[name].mean for name in "rqs"]
    assert_allclose(variances, peer.fit(disp=False).params, atol=5e-3)
    ours, theirs = fit.predict("y", ahead=9), peer.smooth(variances).get_forecast(9)
    assert_allclose([ours.mean, ours.var], [theirs.predicted_mean, theirs.var_pred_mean], 1e-4)


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_an_uncertain_variance_of_a_singular_step_matches_quadrature():
    a = np.array([[0.5, 0.4], [1, 0]])
    model, _ = built(
        lambda t: (
            vector_chain(
                t, a, covariance=lambda k, _: ppl.InverseGamma("v", 3.0, scale=4.0) * Data("mask", [1, 0], over=k)
            ),
            None,
        )
    )
    v = np.linspace(0.5, 25, 100)
    logs = [conditioned(path_covariance(a, np.diag([each, 0]), 9 * np.eye(2)), Y)[0] for each in v]
    p = np.exp(logs) * stats.invgamma.pdf(v, 3, scale=4)
    assert model.fit({"y": Y})["v"].mean == pytest.approx(p @ v / p.sum(), rel=0.02)
    sampled = model.fit({"y": Y}, method="gibbs", draws=150, warmup=20, chains=2)
    assert sampled["v"].mean == pytest.approx(p @ v / p.sum(), rel=0.1)
    draws = sampled.sample(20)["x"]
    assert_allclose(draws[:, 1:, 1], draws[:, :-1, 0], atol=1e-6)


def test_what_could_break_a_constraint_is_refused():
    def unknown_slope(t):
        slope = ppl.Beta("slope", 2.0, 2.0)
        with t:
            return Chain("x", Normal.dist(0.0, sd=1.0), lambda prev: Normal.dist(slope * prev, sd=0.0)), None

    with pytest.raises(ppl.Error, match="no noise"):
        built(unknown_slope)[0].fit({"y": Y})
    with pytest.raises(ppl.Error, match="no noise"):
        built(straight_line)[0].fit({"y": Y}, independent={"x": ["t"]})
    with pytest.raises(ppl.DataError, match="same directions"):
        built(arma)[0].fit({"y": Y, "Q": np.eye(2)})


def test_a_diagram_has_an_edge_for_each_lag():
    edges = built(ar2)[0].diagram(unroll=3, hide=["y", "signal"]).edges
    assert edges == [("x[1]", "x[3]"), ("x[2]", "x[3]")]


def test_a_discrete_chain_of_order_two_is_counted():
    with ppl.Model() as model:
        one, two = Plate("one", 2), Plate("two", 2)
        with one, two:
            p = ppl.Beta("p", 1.0, 1.0)
        with Plate("t"):
            Chain("z", ppl.Bernoulli.dist(0.5), lambda a, b: ppl.Bernoulli.dist(p[a, b]), observed=True)
    fit = model.fit({"z": [0, 0, 1, 0, 0, 1, 0, 0, 1]})
    assert_allclose(fit["p"].mean, [[4 / 5, 1 / 4], [1 / 4, 1 / 2]])
