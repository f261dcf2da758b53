from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl

MOVES, EMITS = np.array([[0.7, 0.3], [0.2, 0.8]]), np.array([[0.9, 0.1], [0.3, 0.7]])


def hmm(ragged=False, learned=False):
    with ppl.Model() as model:
        k, symbol, sequence = ppl.Plate("k", 2), ppl.Plate("symbol", 2), ppl.Plate("sequence")
        emits = ppl.Data("emits", EMITS, over=(k, symbol))
        with k:
            moves = ppl.Dirichlet("moves", 1.0, over=k) if learned else ppl.Data("moves", MOVES, over=k)
        with ppl.Plate("t", within=sequence if ragged else None):
            z = ppl.Chain("z", ppl.Categorical.dist([0.6, 0.4], over=k), lambda z: ppl.Categorical.dist(moves[z]))
            ppl.Categorical("y", emits[z], observed=True)
    return model


def test_filtering_and_forecasts():
    fit = hmm().fit({"y": [0, 1, 1]})
    assert_allclose(fit["z"].filtered.mean[:, 1], [0.181818, 0.817935, 0.944605], atol=1e-6)
    assert_allclose(fit["z"].mean[:, 1], [0.341781, 0.902969, 0.944605], atol=1e-6)
    assert fit["z"].path.tolist() == [0, 1, 1]
    assert_allclose(fit.predict("y", ahead=2).mean[:, 1], [0.563382, 0.511691], atol=1e-6)
    assert_allclose(fit.predict("y", ahead=2).sample(20_000).mean(0), [0.563382, 0.511691], atol=0.015)


def test_each_sequence_goes_on_from_its_own_end():
    fit = hmm(ragged=True).fit({"y": [[0], [0, 1, 1]]})
    forecast = fit.predict("y", ahead=2)
    first = [np.array([9, 2]) / 11 @ np.linalg.matrix_power(MOVES, h) @ EMITS[:, 1] for h in (1, 2)]
    assert_allclose(forecast.mean[:, 1], [*first, 0.563382, 0.511691], atol=1e-6)
    assert forecast.to_frame()[["sequence", "t"]].drop_duplicates().to_numpy().tolist() == [
        [0, 1],
        [0, 2],
        [1, 1],
        [1, 2],
    ]
    assert_allclose(fit.log_predictive({"y": [[0, 1, 1], [0]]}), [-2.154131, np.log(0.66)], atol=1e-6)
    assert_allclose(fit.predict("y", {"y": [[0, 1, 1]]}, ahead=1).mean[:, 1], 0.563382, atol=1e-6)


def test_uncertain_moves_are_averaged_over():
    fit = hmm(learned=True).fit({"y": [0, 1, 1, 1, 0, 0, 1]})
    moves = fit["moves"].sample(100_000, seed=1)
    assert_allclose(fit.predict("z", ahead=2).mean[1], fit["z"].mean[-1] @ (moves @ moves).mean(0), atol=0.03)


def test_a_level_with_inputs():
    with ppl.Model() as model, ppl.Plate("t"):
        push = ppl.Data("push")
        level = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda x: ppl.Normal.dist(0.5 * x + push, variance=2.0))
        ppl.Normal("y", level, variance=3.0, observed=True)
    fit = model.fit({"y": [1.0, np.nan, 2.0], "push": [0.0, 0.0, 0.0]})
    mean, var = fit["x"].mean[-1], fit["x"].var[-1]
    twin = stats.norm([mean / 2 + 1, mean / 4 + 0.5 + 4], np.sqrt([var / 4 + 5, var / 16 + 5.5]))
    assert_allclose(fit.predict("y", {"push": [1.0, 4.0]}, ahead=2).interval(), twin.interval(0.95))
    with pytest.raises(ppl.DataError, match="needs 'push' for the 2 steps"):
        fit.predict("y", ahead=2)


def test_a_vector_state(rng):
    turn = np.array([[0.8, -0.5], [0.3, 0.9]])
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        before = ppl.Plate("before", like=k)
        a, c = ppl.Data("a", turn, over=(k, before)), ppl.Data("c", [1.0, 2.0], over=k)
        with ppl.Plate("t"):
            first = ppl.MvNormal.dist(0.0, precision=1.0, over=k)
            x = ppl.Chain("x", first, lambda x: ppl.MvNormal.dist(a @ x[before], precision=2.0, over=k))
            ppl.Normal("y", c @ x, sd=1.0, observed=True)
    fit = model.fit({"y": rng.normal(size=6)})
    mean, cov = fit["x"].mean[-1], fit["x"].cov[-1]
    for _ in range(3):
        mean, cov = turn @ mean, turn @ cov @ turn.T + np.eye(2) / 2
    forecast = fit.predict("y", ahead=3)
    assert_allclose([forecast.mean[-1], forecast.var[-1]], [mean @ [1, 2], [1, 2] @ cov @ [1, 2] + 1])
    assert_allclose(forecast.sample(20_000).var(0), forecast.var, rtol=0.05)


def walk(name="level", first=3.0, sd=1.0):
    return ppl.Chain(name, ppl.Normal.dist(0.0, sd=first), lambda prev: ppl.Normal.dist(prev, sd=sd))


def walk_covariance(steps, first=3.0, sd=1.0):
    return first**2 + sd**2 * np.minimum.outer(np.arange(steps), np.arange(steps))


def conditional(covariance, y):
    """The mean and covariance of a centred normal vector's entries after the leading ones, given that those are `y`."""
    n = len(y)
    slopes = np.linalg.solve(covariance[:n, :n], covariance[:n, n:]).T
    return slopes @ y, covariance[n:, n:] - slopes @ covariance[:n, n:]


def level_and_input():
    with ppl.Model() as model:
        b = ppl.Normal("b", 0.0, variance=4.0)
        with ppl.Plate("t"):
            ppl.Normal("y", walk() + b * ppl.Data("x"), sd=1.0, observed=True)
    return model


X, Y = np.array([0.0, 1, 0, 2, 1, 3, 0]), np.array([1, 3.5, 1.2, 5.9, 4])


@pytest.mark.parametrize(("method", "within"), [("vb", 1e-9), ("gibbs", 0.25)])
def test_the_last_state_covaries_with_a_coefficient(method, within):
    mean, cov = conditional(walk_covariance(7) + 4 * np.outer(X, X) + np.eye(7), Y)
    forecast = level_and_input().fit({"x": X[:5], "y": Y}, method=method).predict("y", {"x": X[5:]}, ahead=2)
    assert_allclose([forecast.mean, forecast.var], [mean, cov.diagonal()], atol=within)
    assert_allclose(np.cov(forecast.sample(8000).T), cov, atol=0.3)


def test_a_level_a_slope_and_a_season(rng):
    steps, month = 30, np.arange(30) % 4
    with ppl.Model() as model:
        with ppl.Plate("month", 4) as months:
            season = ppl.Normal("season", 0.0, sd=5.0)
        drift = ppl.Normal("drift", 0.0, sd=0.5)
        with ppl.Plate("t"):
            slope = walk("slope", 1.0, 0.1)
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=3.0), lambda x: ppl.Normal.dist(x + slope + drift, sd=1))
            ppl.Normal("y", level + season[ppl.Index("month", months)], sd=0.5, observed=True)
    sums = np.tril(np.ones((steps, steps))) * (np.arange(steps) > 0)
    whole = walk_covariance(steps) + sums @ (walk_covariance(steps, 1.0, 0.1) + 0.25) @ sums.T
    y = rng.normal(size=24).cumsum()
    mean, cov = conditional(whole + 25 * np.equal.outer(month, month) + np.eye(steps) / 4, y)
    forecast = model.fit({"month": month[:24], "y": y}).predict("y", {"month": month[24:]}, ahead=6)
    padded = model.fit({"month": month, "y": [*y, *[None] * 6]})["y"]
    for got in ([forecast.mean, forecast.var], [padded.mean[24:], padded.var[24:]]):
        assert_allclose(got, [mean, cov.diagonal()])
    assert_allclose(forecast.interval(), stats.norm(mean, np.sqrt(cov.diagonal())).interval(0.95))


def test_two_discrete_chains_stay_dependent():
    with ppl.Model() as model, ppl.Plate("t"):
        a, b = (ppl.Chain(n, ppl.Bernoulli.dist(0.5), lambda z: ppl.Bernoulli.dist(0.02 + 0.96 * z)) for n in "ab")
        ppl.Normal("y", 5 * a + 5 * b, sd=0.5, observed=True)
    flipped = (1 - 0.96 ** np.arange(1, 4)) / 2
    assert_allclose(model.fit({"y": [5.0] * 10}).predict("y", ahead=3).var, 0.25 + 50 * flipped * (1 - flipped))


def noisy_walk(*plates):
    with ppl.Model() as model:
        q, outer = ppl.Gamma("q", 3.0, rate=3.0), ppl.Plate("shop")
        steps = ppl.Plate("t", within=outer if "ragged" in plates else None)
        with outer if "crossed" in plates else nullcontext(), steps:
            level = ppl.Chain("level", ppl.Normal.dist(0.0, sd=3.0), lambda x: ppl.Normal.dist(x, precision=q))
            ppl.Normal("y", level, sd=1.0, observed=True)
    return model


def test_uncertain_noise_enters_by_its_mean_variance():
    fit = noisy_walk().fit({"y": Y}, refine=False)
    each = fit["q"].params["rate"] / (fit["q"].params["shape"] - 1)
    assert_allclose(fit.predict("y", ahead=3).var, fit["level"].var[-1] + each * np.arange(1, 4) + 1)


@pytest.mark.parametrize("method", ["vb", "em", "map"])
@pytest.mark.parametrize("layout", ["ragged", "crossed"])
def test_steps_after_the_last_observation_are_no_evidence(method, layout):
    rows = [[1.0, 3, 2, 6, 4, 9], [2.0, None, 0], [5.0]]
    plain = noisy_walk("ragged").fit({"y": rows}, method=method, tol=1e-12, refine=False)
    padded = noisy_walk(layout).fit(
        {"y": [row + [None] * (8 - len(row)) for row in rows]}, method=method, tol=1e-12, refine=False
    )
    assert_allclose([padded.elbo, padded["q"].mean], [plain.elbo, plain["q"].mean], rtol=1e-5)
    after = [8 * number + len(row) + step for number, row in enumerate(rows) for step in range(2)]
    forecast, further = plain.predict("y", ahead=2), plain.predict("y", ahead=8)
    assert_allclose([padded["y"].mean.flat[after], padded["y"].var.flat[after]], [forecast.mean, forecast.var], 1e-4)
    assert_allclose(padded.predict("y", ahead=1).var.ravel(), further.var[[2, 13, 23]], 1e-4)


def test_trailing_gaps_leave_a_hidden_markov_model_as_it_was(tmp_path):
    y = [0, 1, 1, 1, 0, 0, 1]
    plain, padded = (hmm(learned=True).fit({"y": each}, tol=1e-12, refine=False) for each in (y, y + [None] * 50))
    padded.save(tmp_path / "fit.ppl")
    for fit in (padded, ppl.load(tmp_path / "fit.ppl")):
        assert_allclose([fit.elbo, *fit["moves"].sd.flat], [plain.elbo, *plain["moves"].sd.flat], atol=1e-5)
        assert_allclose(fit["z"].mean[7:9], plain.predict("z", ahead=2).mean, atol=0.03)
        assert_allclose(fit["z"].filtered.mean[7:], fit["z"].mean[7:])
        assert fit["z"].path[:7].tolist() == plain["z"].path.tolist()


def shops():
    with ppl.Model() as model, ppl.Plate("t", within=ppl.Plate("shop")):
        ppl.Normal("y", walk() + 2 * ppl.Data("x"), sd=1.0, observed=True)
    return model.fit(pd.DataFrame({"shop": list("aabbb"), "x": 0.0, "y": [1.0, 2, 10, 11, 12]}))


def test_a_future_table_in_any_order_or_for_some_sequences():
    fit = shops()
    a, b = fit["level"].mean[[1, 4]]
    frame = fit.predict("y", pd.DataFrame({"shop": list("baba"), "x": [10.0, 1, 20, 2]}), ahead=2).to_frame()
    assert frame[["shop", "t"]].to_numpy().tolist() == [["b", 1], ["a", 1], ["b", 2], ["a", 2]]
    assert_allclose(frame["mean"], [b + 20, a + 2, b + 40, a + 4])
    some = fit.predict("y", pd.DataFrame({"shop": list("bbcc"), "x": 1.0}), ahead=2)
    assert_allclose([some.mean, some.var], [[b + 2, b + 2, 2, 2], [*(fit["level"].var[4] + np.array([2, 3])), 10, 11]])
    with pytest.raises(ppl.DataError, match="has 1 at 'b' of 'shop'"):
        fit.predict("y", pd.DataFrame({"shop": list("aab"), "x": 1.0}), ahead=2)


def test_another_past_with_future_inputs():
    table = pd.DataFrame({"shop": "new", "x": X, "y": [*Y, None, None]})
    mean, cov = conditional(walk_covariance(7) + np.eye(7), Y - 2 * X[:5])
    forecast = shops().predict("y", table, ahead=2)
    assert_allclose([forecast.mean, forecast.var], [mean + 2 * X[5:], cov.diagonal()])
    with pytest.raises(ppl.DataError, match="add 2 rows"):
        shops().predict("y", table[:5], ahead=2)


def test_an_observed_chain_goes_on_from_its_last_value():
    with ppl.Model() as model:
        drift = ppl.Normal("drift", 0.0, sd=2.0)
        with ppl.Plate("t"):
            ppl.Chain("y", ppl.Flat.dist(), lambda y: ppl.Normal.dist(y + drift, sd=1.0), observed=True)
    fit, steps = model.fit({"y": Y}), np.arange(1, 4)
    forecast = fit.predict("y", ahead=3)
    assert_allclose([forecast.mean, forecast.var], [4 + steps * 3 / 4.25, steps + steps**2 / 4.25])


def test_steps_that_are_all_but_known_need_no_draws(rng):
    fit = noisy_walk().fit({"y": np.cumsum(rng.normal(size=8000))}, refine=False)
    forecast = fit.predict("y", ahead=3)
    sd = np.sqrt(fit["level"].var[-1] + np.arange(1, 4) * (1 / fit["q"].sample(10_000)).mean() + 1)
    assert forecast.family == "Normal"
    assert_allclose(forecast.interval()[1] - forecast.mean, stats.norm.ppf(0.975) * sd, rtol=1e-3)


@pytest.mark.parametrize("steps", [pd.date_range("2024", periods=8, freq="MS"), np.arange(2001, 2009)])
def test_a_future_table_must_hold_the_steps_that_come_next(steps):
    with ppl.Model() as model, ppl.Plate("shop") as shop:
        start = ppl.Normal("start", ppl.Data("size"), sd=1.0)
        with ppl.Plate("t", within=shop):
            level = ppl.Chain("level", ppl.Normal.dist(start, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=1.0))
            ppl.Normal("y", level + ppl.Data("x"), sd=1.0, observed=True)
    fit = model.fit(pd.DataFrame({"shop": "a", "size": 1.0, "t": steps[:4], "x": 0.0, "y": [1.0, 2, 3, 4]}))
    future = pd.DataFrame({"shop": "a", "x": [10.0, 20], "y": np.nan})
    for t in (steps[4:6], [1, 2]):
        assert_allclose(fit.predict("y", future.assign(t=t), ahead=2).mean, fit["level"].mean[-1] + future.x)
    for t, problem in ((steps[6:], "leaves out steps"), (steps[2:4], "does not follow")):
        with pytest.raises(ppl.DataError, match=problem):
            fit.predict("y", future.assign(t=t), ahead=2)
