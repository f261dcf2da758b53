"""Probabilities inside a Dirichlet's concentration, against quadrature over them."""

import numpy as np
import pytest
from scipy import special, stats

import ppl

GRID = (np.arange(4000) + 0.5) / 4000
SHARES = np.column_stack([GRID, 1 - GRID])


def log_evidence(counts, concentration):
    """The log probability of sequences with these counts, a row for each, at each point of the grid."""
    c, n = concentration, counts[:, None]
    per_row = special.gammaln(c.sum(-1)) - special.gammaln((c + n).sum(-1))
    return (per_row + (special.gammaln(c + n) - special.gammaln(c)).sum(-1)).sum(0)


def groups(shares, strength=lambda: 3.0):
    with ppl.Model() as model:
        k, group = ppl.Plate("k", 2), ppl.Plate("group")
        concentration = strength() * shares(k)
        with group:
            theta = ppl.Dirichlet("theta", concentration, over=k)
            with ppl.Plate("draw", within=group):
                ppl.Categorical("y", theta, observed=True)
    return model


def uniform(k):
    return ppl.Dirichlet("beta", 1.0, over=k)


@pytest.fixture(scope="module")
def draws():
    rng = np.random.default_rng(0)
    rows = [(rng.random(rng.integers(3, 12)) > p).astype(int).tolist() for p in rng.beta(2.1, 0.9, 40)]
    return rows, np.array([np.bincount(row, minlength=2) for row in rows])


@pytest.mark.parametrize("shares", [uniform, lambda k: ppl.StickBreaking("beta", 1.0, over=k)], ids=["flat", "sticks"])
def test_shared_probabilities_have_a_tight_bound_and_the_true_mean(draws, shares):
    rows, counts = draws
    logs = log_evidence(counts, 3 * SHARES)
    fit = groups(shares).fit({"y": rows}, refine=False)
    assert -0.5 < fit.elbo - (special.logsumexp(logs) - np.log(len(GRID))) < 0
    assert fit["beta"].mean[0] == pytest.approx(special.softmax(logs) @ GRID, abs=0.005)
    assert fit.converged and np.diff(fit.history).min() > -1e-9


def test_an_unknown_strength_takes_the_same_counts(draws):
    rows, counts = draws
    strengths = np.linspace(0.05, 20, 200)
    logs = np.array([log_evidence(counts, a * SHARES[10::20]) + stats.gamma.logpdf(a, 2) for a in strengths])
    fit = groups(uniform, lambda: ppl.Gamma("alpha", 2.0, rate=1.0)).fit({"y": rows}, refine=False)
    assert -2 < fit.elbo - (special.logsumexp(logs) + np.log(np.diff(strengths)[0] / 200)) < 0
    assert fit["alpha"].mean == pytest.approx(special.softmax(logs).sum(1) @ strengths, rel=0.15)


def test_a_weight_repeats_a_whole_group(draws):
    rows, weights = draws[0][:6], [2, 1, 3, 1, 1, 2]
    repeated = groups(uniform).fit({"y": [rows[n] for n in np.arange(6).repeat(weights)]}, refine=False)
    weighted = groups(uniform).fit({"y": rows}, weights={"group": weights}, refine=False)
    assert weighted.elbo == pytest.approx(repeated.elbo, abs=1e-5)


def test_a_sticky_chain_is_bounded_by_its_evidence():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        to = ppl.Plate("to", like=k)
        beta, level = uniform(to), ppl.Data("level", [0.0, 50.0], over=k)
        with k:
            moves = ppl.Dirichlet("moves", 4 * beta + ppl.Data("stay", 3 * np.eye(2), over=to), over=to)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(0.5, over=k), lambda z: ppl.Categorical.dist(moves[z][k], over=k))
            ppl.Normal("x", level[z], sd=1.0, observed=True)
    path = np.repeat([0, 1, 0, 1, 0], [20, 2, 15, 3, 10])
    counts = np.bincount(2 * path[:-1] + path[1:]).reshape(2, 2)
    logs = log_evidence(counts, 4 * SHARES + 3 * np.eye(2)[:, None])
    truth = special.logsumexp(logs) - np.log(2 * len(GRID)) + len(path) * stats.norm.logpdf(0)
    fit = model.fit({"x": 50.0 * path}, refine=False)
    assert -0.5 < fit.elbo - truth < 0
    assert fit["beta"].mean[0] == pytest.approx(special.softmax(logs) @ GRID, abs=0.03)
    assert "Chinese-restaurant counts" in str(model.derive())


def test_such_a_fit_is_saved_and_infers_new_groups(draws, tmp_path):
    fit = groups(uniform).fit({"y": draws[0]}, refine=False)
    fit.save(tmp_path / "fit.ppl")
    new = ppl.load(tmp_path / "fit.ppl").infer({"y": [[0, 1, 1]]})
    assert new["theta"].mean[0] == pytest.approx((3 * fit["beta"].mean + [1, 2]) / 6, abs=0.005)


def test_a_param_that_is_declared_a_simplex_maximises_the_evidence(draws, tmp_path):
    rows, counts = draws
    logs = log_evidence(counts, 3 * SHARES)
    fit = groups(lambda k: ppl.Param("beta", over=k, simplex=True)).fit({"y": rows})
    assert fit["beta"].mean == pytest.approx(SHARES[logs.argmax()], abs=1e-3)
    assert fit.elbo == pytest.approx(logs.max(), abs=1e-3)
    fit.save(tmp_path / "fit.ppl")
    loaded = ppl.load(tmp_path / "fit.ppl")
    assert loaded.infer({"y": [[0]]})["theta"].mean[0] == pytest.approx((3 * fit["beta"].mean + [1, 0]) / 4)


def test_a_declared_simplex_weighs_the_inputs_of_a_regression():
    x = np.random.default_rng(0).normal(size=(50, 2))
    y = x @ [0.9, 0.5]
    with ppl.Model() as model:
        d = ppl.Plate("d")
        w = ppl.Param("w", over=d, simplex=True)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Data("x", over=d) @ w, sd=1.0, observed=True)
    best = np.square(y[:, None] - x @ SHARES.T).sum(0).argmin()
    assert model.fit({"x": x, "y": y})["w"].mean == pytest.approx(SHARES[best], abs=1e-3)
    with pytest.raises(ppl.DataError, match="'w'"):
        model.fit({"x": x, "y": y}, init={"w": [0.9, 0.5]})


def test_a_simplex_needs_an_axis():
    with ppl.Model(), pytest.raises(ppl.ModelError, match="needs `over=`"):
        ppl.Param("p", simplex=True)
