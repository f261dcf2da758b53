import numpy as np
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
