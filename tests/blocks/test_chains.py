"""Chains against enumeration, a dense Gaussian and the textbook recursions."""

import itertools
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, special, stats

import ppl
from ppl.ir.statistics import ENTROPY, IndicatorOf

START = np.array([0.5, 0.3, 0.2])
MOVES = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5]])
LEFT_TO_RIGHT = np.array([[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]])
MEANS = np.array([-1.0, 0.5, 2.0])
Y = np.array([-0.8, 0.9, np.nan, 2.4, 0.1])


@pytest.fixture(params=["interpreted", "compiled"])
def either_kernel(request, force):
    force(least_for_compiling=np.inf if request.param == "interpreted" else 0)


def factor_of(fit, name):
    return fit.factors[next(block.name for block in fit.derivation.blocks if name in block.variables)]


def blocks_of(fit):
    return {block.variables: block.family for block in fit.derivation.blocks}


def markov(name, start, moves, observed=False):
    return ppl.Chain(name, ppl.Categorical.dist(start), lambda prev: ppl.Categorical.dist(moves[prev]), observed)


def known_tables(k, start=START, moves=MOVES):
    return ppl.Data("start", start, over=k), ppl.Data("A", moves, over=(k, k))


def known_hmm(layout="one", start=START, moves=MOVES, means=MEANS, observed=False):
    with ppl.Model() as model:
        k, n = ppl.Plate("k", len(start)), ppl.Plate("n")
        t = ppl.Plate("t", within=n if layout == "ragged" else None)
        tables, mu = known_tables(k, start, moves), ppl.Data("mu", means, over=k)
        if layout == "one":
            with t:
                ppl.Normal("y", mu[markov("z", *tables, observed)], sd=1.0, observed=True)
        else:
            with n, t:
                ppl.Normal("y", mu[markov("z", *tables, observed)], sd=1.0, observed=True)
    return model


def emissions(y, means=MEANS):
    return np.nan_to_num(stats.norm.logpdf(np.asarray(y)[:, None], means))


class Enumerated:
    """Every path of one sequence, with its probability."""

    def __init__(self, logs, start=START, moves=MOVES):
        length, states = logs.shape
        self.paths = paths = np.array(list(itertools.product(range(states), repeat=length)))
        moves, steps = np.broadcast_to(moves, (length, states, states)), np.arange(length)
        with np.errstate(divide="ignore"):
            prior = np.log(start[paths[:, 0]]) + np.log(moves[steps[1:], paths[:, :-1], paths[:, 1:]]).sum(1)
        joint = prior + logs[steps, paths].sum(1)
        self.evidence, self.p, self.best = special.logsumexp(joint), special.softmax(joint), paths[joint.argmax()]
        hot = np.eye(states)[paths]
        self.marginals = np.einsum("p,ptk->tk", self.p, hot)
        self.counts = np.einsum("p,pti,ptj->ij", self.p, hot[:, :-1], hot[:, 1:])


# Discrete chains


@pytest.mark.parametrize("moves", [MOVES, LEFT_TO_RIGHT], ids=["scaled", "in logs"])
def test_a_discrete_chain_is_exact(moves, either_kernel):
    fit, exact = known_hmm(moves=moves).fit({"y": Y}), Enumerated(emissions(Y), moves=moves)
    chain = pickle.loads(pickle.dumps(factor_of(fit, "z")))
    assert fit.exact
    assert fit.elbo == pytest.approx(exact.evidence)
    assert fit["z"].mean == pytest.approx(exact.marginals)
    assert chain.expect(ENTROPY) == pytest.approx(stats.entropy(exact.p))
    assert chain.expect(IndicatorOf("previous z", "z"), summed=(0,)) == pytest.approx(exact.counts)
    assert chain.expect(IndicatorOf("z", "previous z")).sum(0) == pytest.approx(exact.counts.T)
    assert np.array_equal(fit["z"].path, exact.best)
    filtered = [Enumerated(emissions(Y[: t + 1]), moves=moves).marginals[-1] for t in range(len(Y))]
    assert fit["z"].filtered.mean == pytest.approx(np.array(filtered))


@pytest.mark.parametrize("moves", [MOVES, LEFT_TO_RIGHT])
def test_draws_are_whole_paths(moves):
    exact = Enumerated(emissions(Y[:3]), moves=moves)
    draws = factor_of(known_hmm(moves=moves).fit({"y": Y[:3]}), "z").draw(np.random.default_rng(0), 8000)["z"]
    shares = np.bincount(draws @ [9, 3, 1], minlength=27) / len(draws)
    assert shares == pytest.approx(exact.p, abs=0.02)
    assert not shares[exact.p == 0].any()


def categorical_hmm(start, moves, emit):
    with ppl.Model() as model:
        k, symbol = ppl.Plate("k", 2), ppl.Plate("symbol", 2)
        tables, table = known_tables(k, start, moves), ppl.Data("emit", emit, over=(k, symbol))
        with ppl.Plate("t"):
            ppl.Categorical("y", table[markov("z", *tables)], observed=True)
    return model


@pytest.mark.parametrize(
    ("y", "second", "evidence"), [([0, 1, 0], [0.259623, 0.753509, 0.209811], -2.308855), ([1], [0.888889], -0.798508)]
)
def test_short_chains(y, second, evidence):
    fit = categorical_hmm([0.5, 0.5], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]]).fit({"y": y})
    assert fit["z"].mean[:, 1] == pytest.approx(second, abs=1e-6)
    assert fit.elbo == pytest.approx(evidence, abs=1e-6)


def test_filtering_and_smoothing():
    fit = categorical_hmm([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.9, 0.1], [0.3, 0.7]]).fit({"y": [0, 1, 1]})
    assert factor_of(fit, "z").filtered("z").mean()[:, 1] == pytest.approx([0.181818, 0.817935, 0.944605], abs=1e-6)
    assert fit["z"].mean[:, 1] == pytest.approx([0.341781, 0.902969, 0.944605], abs=1e-6)
    assert fit.elbo == pytest.approx(-2.154131, abs=1e-6)


@pytest.mark.parametrize("weights", [None, [2.0, 0.5, 3.0]])
def test_interleaved_ragged_sequences(weights, either_kernel):
    table = pd.DataFrame({"n": [2, 0, 2, 1, 0, 2, 0, 2], "y": np.random.default_rng(1).normal(size=8)})
    fit = known_hmm("ragged").fit(table, weights=weights and {"n": weights})
    evidences = []
    for _, rows in table.groupby("n"):
        exact = Enumerated(emissions(rows["y"]))
        assert fit["z"].mean[rows.index] == pytest.approx(exact.marginals)
        assert np.array_equal(factor_of(fit, "z").path("z")[rows.index], exact.best)
        evidences.append(exact.evidence)
    assert fit.elbo == pytest.approx(np.dot(weights or np.ones(3), evidences))


def test_empty_and_unseen_sequences_add_nothing():
    fit = known_hmm("ragged").fit({"y": [[], list(Y), [np.nan, np.nan]]})
    assert fit.elbo == pytest.approx(Enumerated(emissions(Y)).evidence)
    assert fit["z"].mean[-2:] == pytest.approx(np.array([START, START @ MOVES]))


@pytest.mark.parametrize("count", [3, 30_000])
def test_chains_crossed_with_a_plate(count):
    y, weights = np.random.default_rng(2).normal(size=(3, 4)), np.array([1.0, 2.0, 0.5])
    exact = [Enumerated(emissions(row)) for row in y]
    fit = known_hmm("crossed").fit({"y": np.tile(y, (count // 3, 1))}, weights={"n": np.tile(weights, count // 3)})
    assert fit["z"].mean[-3:] == pytest.approx(np.array([each.marginals for each in exact]))
    assert np.array_equal(factor_of(fit, "z").path("z")[-3:], [each.best for each in exact])
    assert fit.elbo == pytest.approx(count // 3 * weights @ [each.evidence for each in exact])


@pytest.mark.parametrize("plate", ["n", "t"])
def test_transitions_that_vary(plate):
    rng = np.random.default_rng(3)
    y, moves = rng.normal(size=(4, 4)), rng.dirichlet(np.ones(3), (4, 3))
    with ppl.Model() as model:
        k, n, t = ppl.Plate("k", 3), ppl.Plate("n"), ppl.Plate("t")
        start, mu = ppl.Data("start", START, over=k), ppl.Data("mu", MEANS, over=k)
        with n if plate == "n" else t:
            a = ppl.Data("A", moves, over=(k, k))
        with n, t:
            ppl.Normal("y", mu[markov("z", start, a)], sd=1.0, observed=True)
    fit = model.fit({"y": y})
    exact = [Enumerated(emissions(y[i]), moves=moves[i] if plate == "n" else moves) for i in range(4)]
    assert fit["z"].mean == pytest.approx(np.array([each.marginals for each in exact]))
    assert fit.elbo == pytest.approx(sum(each.evidence for each in exact))


def test_a_bernoulli_chain():
    with ppl.Model() as model, ppl.Plate("t"):
        on = ppl.Chain("on", ppl.Bernoulli.dist(0.3), lambda prev: ppl.Bernoulli.dist(0.2 + 0.7 * prev))
        ppl.Normal("y", 2 * on, sd=1.0, observed=True)
    fit = model.fit({"y": Y})
    exact = Enumerated(emissions(Y, [0, 2]), np.array([0.7, 0.3]), np.array([[0.8, 0.2], [0.1, 0.9]]))
    assert fit["on"].mean == pytest.approx(exact.marginals[:, 1])
    assert fit.elbo == pytest.approx(exact.evidence)


def test_selectors_on_the_same_steps_join_the_chain():
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        tables, mu = known_tables(k), ppl.Data("mu", MEANS, over=k)
        with ppl.Plate("t"):
            on = ppl.Chain("on", ppl.Bernoulli.dist(0.3), lambda prev: ppl.Bernoulli.dist(0.2 + 0.7 * prev))
            ppl.Normal("y", mu[markov("z", *tables)] + on - 2 * ppl.Bernoulli("dip", 0.1), sd=1.0, observed=True)
    y = np.array([0.3, -2.0, 2.5])
    fit, means = model.fit({"y": y}), np.add.outer(MEANS, [0, 1]).ravel()
    logs = np.logaddexp(np.log(0.9) + emissions(y, means), np.log(0.1) + emissions(y, means - 2))
    exact = Enumerated(logs, np.kron(START, [0.7, 0.3]), np.kron(MOVES, [[0.8, 0.2], [0.1, 0.9]]))
    assert fit.exact
    assert fit.elbo == pytest.approx(exact.evidence)
    assert fit["z"].mean == pytest.approx(exact.marginals.reshape(3, 3, 2).sum(-1))
    assert fit["on"].mean == pytest.approx(exact.marginals[:, 1::2].sum(-1))


def test_a_partly_observed_chain():
    logs = emissions(Y)
    logs[1, :2] = logs[4, 1:] = -np.inf
    fit, exact = known_hmm(observed=True).fit({"y": Y, "z": [None, 2, None, None, 0]}), Enumerated(logs)
    assert fit["z"].mean == pytest.approx(exact.marginals)
    assert fit.elbo == pytest.approx(exact.evidence)


def forbidding_hmm(observed):
    with ppl.Model() as model:
        k = ppl.Plate("k", 3)
        start, mu = ppl.Data("start", [1.0, 0.0, 0.0], over=k), ppl.Data("mu", 3 * MEANS, over=k)
        with k:
            a = ppl.Dirichlet("A", ppl.Data("allowed", 1.0 * (LEFT_TO_RIGHT > 0), over=k), over=k)
        with ppl.Plate("t"):
            z = markov("z", start, a, observed)
            if not observed:
                ppl.Normal("y", mu[z], sd=0.3, observed=True)
    return model


@pytest.mark.parametrize("observed", [True, False])
def test_forbidden_transitions_stay_at_zero(observed):
    states = np.array([0, 0, 0, 1, 1, 2, 2])
    fit = forbidding_hmm(observed).fit({"z": states} if observed else {"y": 3 * MEANS[states]})
    assert fit["A"].mean == pytest.approx(np.array([[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]]))
    assert not fit["A"].mean[LEFT_TO_RIGHT == 0].any()
    assert fit.elbo == pytest.approx(-4.276666 + (0 if observed else 7 * stats.norm.logpdf(0, 0, 0.3)), abs=1e-6)


def test_a_state_that_underflows_can_come_back(either_kernel):
    y, tables = np.array([0.0, 60.0, 0.0, 0.0, 0.0]), (np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.0, 1.0]]))
    fit = known_hmm("one", *tables, means=[0.0, 60.0]).fit({"y": y})
    assert fit["z"].mean[:, 0] == pytest.approx(np.ones(5))
    assert fit.elbo == pytest.approx(Enumerated(emissions(y, [0, 60]), *tables).evidence)


def test_a_million_steps_do_not_underflow():
    y = np.random.default_rng(4).normal(size=1_000_000)
    # With equal rows the steps are independent, so the evidence is that of a mixture.
    fit = known_hmm(moves=np.tile(START, (3, 1))).fit({"y": y})
    logs = np.log(START) + emissions(y)
    assert fit.elbo == pytest.approx(special.logsumexp(logs, 1).sum(), rel=1e-11)
    assert np.abs(fit["z"].mean - special.softmax(logs, 1)).max() < 1e-9


def test_a_chain_at_given_states_counts_its_moves():
    chain = factor_of(known_hmm().fit({"y": Y}), "z").at({"z": np.array([0, 2, 2, 1, 1])})
    assert chain.expect(IndicatorOf("z"), summed=(0,)).tolist() == [1, 2, 2]
    assert chain.expect(IndicatorOf("previous z", "z"), summed=(0,)).tolist() == [[0, 0, 1], [0, 1, 0], [0, 1, 1]]
    assert chain.expect(IndicatorOf("previous z", "z")).sum((1, 2)).tolist() == [0, 1, 1, 1, 1]
    assert chain.expect(ENTROPY) == 0


def learned_hmm(states, symbols=None):
    with ppl.Model() as model:
        k, n = ppl.Plate("k", states), ppl.Plate("n")
        start = ppl.Dirichlet("start", 1.0, over=k)
        with k:
            a = ppl.Dirichlet("A", 1.0, over=k)
            if symbols:
                emit = ppl.Dirichlet("emit", 1.0, over=ppl.Plate("symbol", symbols))
            else:
                emit = ppl.Gamma("emit", 2.0, rate=0.1)
        with n, ppl.Plate("t", within=n):
            (ppl.Categorical if symbols else ppl.Poisson)("y", emit[markov("z", start, a)], observed=True)
    return model


def planted_states(rng, moves, count, length):
    states = np.empty((count, length), int)
    states[:, 0] = rng.integers(len(moves), size=count)
    for t in range(1, length):
        states[:, t] = (moves[states[:, t - 1]].cumsum(1) < rng.random((count, 1))).sum(1)
    return states


STICKY = np.array([[0.9, 0.08, 0.02], [0.02, 0.9, 0.08], [0.1, 0.05, 0.85]])


def test_planted_rates_are_found():
    rng, rates = np.random.default_rng(5), np.array([4.0, 12.0, 25.0])
    states = planted_states(rng, STICKY, 1, 3000)
    fit = learned_hmm(3).fit({"y": rng.poisson(rates[states]).tolist()})
    order = fit["emit"].mean.argsort()
    assert fit["emit"].mean[order] == pytest.approx(rates, rel=0.05)
    assert fit["A"].mean[order][:, order] == pytest.approx(STICKY, abs=0.04)
    assert np.mean(factor_of(fit, "z").path("z") == order[states[0]]) > 0.96
    assert np.diff(fit.history).min() > -1e-8


def test_planted_symbols_are_found_in_many_sequences():
    rng, emit = np.random.default_rng(6), 0.05 + 0.35 * np.kron(np.eye(3), [1, 1])
    states = planted_states(rng, STICKY, 400, 25)
    y = (emit[states].cumsum(-1) < rng.random((*states.shape, 1))).sum(-1)
    fit = learned_hmm(3, 6).fit({"y": [row[: rng.integers(10, 26)].tolist() for row in y]})
    order = fit["emit"].mean.argmax(1).argsort()
    assert fit["emit"].mean[order] == pytest.approx(emit, abs=0.04)
    assert fit["A"].mean[order][:, order] == pytest.approx(STICKY, abs=0.04)


def test_a_weight_of_two_is_a_sequence_twice():
    first, second, options = [1, 2, 9, 12, 11], [10, 0, 1], {"init": {"emit": [1.0, 10.0]}, "tol": 1e-12}
    weighted = learned_hmm(2).fit({"y": [first, second]}, weights={"n": [2, 1]}, **options, refine=False)
    repeated = learned_hmm(2).fit({"y": [first, first, second]}, **options, refine=False)
    assert weighted.elbo == pytest.approx(repeated.elbo)
    assert weighted["A"].mean == pytest.approx(repeated["A"].mean, abs=1e-5)


def peak_bytes(run):
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_pairs_of_states_are_not_built_for_each_step():
    states, length = 48, 5000
    model, y = learned_hmm(states), [np.random.default_rng(7).poisson(20, length)]
    assert peak_bytes(lambda: model.fit({"y": y}, max_sweeps=2, tol=0)) < 8 * length * states**2 / 2


def test_weights_on_steps_are_refused():
    with pytest.raises(ppl.Error, match="only whole sequences"):
        known_hmm().fit({"y": Y}, weights={"t": np.arange(1.0, 6.0)})


# Gaussian chains

DYNAMICS = np.array([[0.9, -0.3], [0.2, 0.7]])
LOADINGS = np.array([[1.0, 0.0], [0.5, -1.0], [0.3, 2.0]])
NOISE = np.array([[0.5, 0.2], [0.2, 0.3]])


def kalman_filter(y, dynamics, noise, loadings, variance):
    """From a standard normal first state: each step's filtered mean and covariance, and the log likelihood."""
    mean, cov, means, covs, evidence = np.zeros(len(noise)), np.eye(len(noise)), [], [], 0.0
    for row in y:
        seen = ~np.isnan(row)
        if seen.any():
            c = loadings[seen]
            spread = c @ cov @ c.T + variance * np.eye(len(c))
            evidence += stats.multivariate_normal.logpdf(row[seen], c @ mean, spread)
            gain = cov @ c.T @ np.linalg.inv(spread)
            mean, cov = mean + gain @ (row[seen] - c @ mean), cov - gain @ c @ cov
        means.append(mean)
        covs.append(cov)
        mean, cov = dynamics @ mean, dynamics @ cov @ dynamics.T + noise
    return np.array(means), np.array(covs), evidence


def prior_covariance(length, dynamics, noise):
    """That of all the states, from a standard normal first one."""
    mixing = np.linalg.inv(np.eye(length * len(noise)) - np.kron(np.eye(length, k=-1), dynamics))
    return mixing @ linalg.block_diag(np.eye(len(noise)), *[noise] * (length - 1)) @ mixing.T


def conditioned(prior, design, variance, y):
    """The posterior mean and covariance, and the evidence, of a dense linear model."""
    design, y = design[~np.isnan(y)], y[~np.isnan(y)]
    spread = design @ prior @ design.T + variance * np.eye(len(y))
    gain = prior @ design.T @ np.linalg.inv(spread)
    return gain @ y, prior - gain @ design @ prior, stats.multivariate_normal.logpdf(y, cov=spread)


def state_space(learned=False):
    with ppl.Model() as model:
        t, d, k = ppl.Plate("t"), ppl.Plate("d"), ppl.Plate("k", 2)
        k0 = ppl.Plate("k0", like=k)
        with k, k0:
            a = ppl.Normal("A", 0.0, sd=1.0) if learned else ppl.Data("A", DYNAMICS)
        with d:
            tau = ppl.Gamma("tau", 1e-3, rate=1e-3) if learned else 1 / 0.4
            with k:
                c = ppl.Normal("C", 0.0, sd=1.0) if learned else ppl.Data("C", LOADINGS)
        with t:
            x = ppl.Chain(
                "x",
                ppl.MvNormal.dist(0.0, precision=1.0, over=k),
                lambda prev: ppl.MvNormal.dist(a @ prev[k0], covariance=NOISE, over=k),
            )
            with d:
                ppl.Normal("y", c @ x, precision=tau, observed=True)
    return model


def test_a_vector_state_is_exact(either_kernel):
    y = np.random.default_rng(8).normal(size=(7, 3))
    y[2], y[4, 1], y[6] = np.nan, np.nan, np.nan
    fit = state_space().fit({"y": y})
    chain = pickle.loads(pickle.dumps(factor_of(fit, "x")))
    mean, cov, evidence = conditioned(
        prior_covariance(7, DYNAMICS, NOISE), np.kron(np.eye(7), LOADINGS), 0.4, y.ravel()
    )
    assert fit.exact
    assert fit.elbo == pytest.approx(evidence)
    assert chain.path("x").ravel() == pytest.approx(mean)
    assert chain.marginal("x").cov() == pytest.approx(np.einsum("titj->tij", cov.reshape(7, 2, 7, 2)))
    means, covs, evidence = kalman_filter(y, DYNAMICS, NOISE, LOADINGS, 0.4)
    assert fit.elbo == pytest.approx(evidence)
    assert chain.filtered("x").mean() == pytest.approx(means)
    assert chain.filtered("x").cov() == pytest.approx(covs)
    draws = chain.draw(np.random.default_rng(0), 5000)["x"].reshape(5000, -1)
    assert draws.mean(0) == pytest.approx(mean, abs=0.04)
    assert np.cov(draws.T) == pytest.approx(cov, abs=0.04)


def autoregression(name, slope=0.8, variance=0.5, observed=False):
    first = ppl.Normal.dist(0.0, sd=1.0)
    return ppl.Chain(name, first, lambda prev: ppl.Normal.dist(slope * prev, variance=variance), observed)


def scalar_prior(length, slope=0.8, variance=0.5):
    return prior_covariance(length, np.array([[slope]]), np.array([[variance]]))


def noisy_autoregressions(ragged, intercept=False):
    with ppl.Model() as model:
        n, shift = ppl.Plate("n"), ppl.Normal("shift", 0.0, sd=1.0) if intercept else 0.0
        with n, ppl.Plate("t", within=n if ragged else None):
            ppl.Normal("y", autoregression("x") + shift, variance=0.4, observed=True)
    return model


@pytest.mark.parametrize("ragged", [True, False])
def test_weighted_gaussian_sequences(ragged):
    y, weights = np.random.default_rng(9).normal(size=(3, 4)), np.array([2.0, 1.0, 0.5])
    data = pd.DataFrame({"n": np.tile(np.arange(3), 4), "y": y.T.ravel()}) if ragged else {"y": y}
    fit = noisy_autoregressions(ragged).fit(data, weights={"n": weights})
    means, covs, evidences = zip(*(conditioned(scalar_prior(4), np.eye(4), 0.4, row) for row in y), strict=True)
    mean, var = (array.reshape(4, 3).T if ragged else array for array in (fit["x"].mean, fit["x"].var))
    assert mean == pytest.approx(np.array(means))
    assert var == pytest.approx(np.einsum("ntt->nt", covs))
    assert fit.elbo == pytest.approx(weights @ evidences)


@pytest.mark.parametrize("ragged", [True, False])
def test_sequences_that_share_an_intercept(ragged):
    y = np.random.default_rng(10).normal(size=(3, 4))
    fit = noisy_autoregressions(ragged, intercept=True).fit({"y": y.tolist()})
    prior = linalg.block_diag(*[scalar_prior(4)] * 3, 1.0)
    mean, cov, evidence = conditioned(prior, np.c_[np.eye(12), np.ones(12)], 0.4, y.ravel())
    assert fit.elbo == pytest.approx(evidence)
    assert np.append(fit["x"].mean, fit["shift"].mean) == pytest.approx(mean)
    assert np.append(fit["x"].var, fit["shift"].var) == pytest.approx(cov.diagonal())
    along_time = cov[:12, :12] if ragged else np.einsum("ntns->nts", cov[:12, :12].reshape(3, 4, 3, 4))
    assert factor_of(fit, "x").marginal("x").cov() == pytest.approx(along_time)


def test_a_wide_panel_with_an_intercept_is_one_block():
    y = np.random.default_rng(16).normal(1.0, size=(3000, 4))
    fit = noisy_autoregressions(False, intercept=True).fit({"y": y})
    weights = np.linalg.solve(scalar_prior(4) + 0.4 * np.eye(4), np.ones(4))
    precision = 1 + len(y) * weights.sum()
    assert (fit["shift"].mean, fit["shift"].var) == pytest.approx(((y @ weights).sum() / precision, 1 / precision))


def test_a_panel_with_an_effect_for_each_member():
    with ppl.Model() as model:
        shift = ppl.Normal("shift", 0.0, sd=1.0)
        with ppl.Plate("n"):
            effect = ppl.Normal("effect", shift, sd=1.0)
            with ppl.Plate("t"):
                ppl.Normal("y", autoregression("x") + effect, variance=0.4, observed=True)
    y = np.random.default_rng(17).normal(size=(3, 4))
    fit, prior = model.fit({"y": y}), linalg.block_diag(*[scalar_prior(4)] * 3, np.eye(3) + 1)
    mean, cov, evidence = conditioned(prior, np.c_[np.eye(12), np.repeat(np.eye(3), 4, 0)], 0.4, y.ravel())
    assert np.append(fit["x"].mean, fit["effect"].mean) == pytest.approx(mean)
    assert np.append(fit["x"].var, fit["effect"].var) == pytest.approx(cov.diagonal())
    assert fit.elbo == pytest.approx(evidence)


def test_a_chain_can_be_split_between_its_steps():
    y = np.random.default_rng(18).normal(size=(1, 5))
    fit = noisy_autoregressions(False).fit({"y": y}, independent={"x": ["t"]}, tol=1e-12)
    mean, cov, evidence = conditioned(scalar_prior(5), np.eye(5), 0.4, y[0])
    precisions = np.linalg.inv(cov).diagonal()
    assert fit["x"].mean[0] == pytest.approx(mean, abs=1e-5)
    assert fit["x"].var[0] == pytest.approx(1 / precisions)
    assert fit.elbo == pytest.approx(evidence - (np.log(precisions).sum() + np.linalg.slogdet(cov)[1]) / 2)


def test_weighted_sequences_stay_apart_from_what_they_share():
    model, first, second = noisy_autoregressions(True, intercept=True), [0.5, 1.5, 1.0], [-1.0, 2.0]
    weighted = model.fit({"y": [first, second]}, weights={"n": [2, 1]}, tol=1e-12)
    repeated = model.fit({"y": [first, first, second]}, blocks=[["x"]], tol=1e-12)
    assert weighted.elbo == pytest.approx(repeated.elbo)


def structural():
    with ppl.Model() as model:
        p = ppl.Plate("p", 2)
        with p:
            w = ppl.Normal("w", 0.0, sd=2.0)
        with ppl.Plate("t"):
            mean = autoregression("slow") + autoregression("fast", -0.4, 0.2) + ppl.Data("inputs", over=p) @ w
            ppl.Normal("y", mean, variance=0.4, observed=True)
    return model


def test_two_chains_and_a_regression_are_one_block(either_kernel):
    rng = np.random.default_rng(11)
    inputs, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    fit = structural().fit({"y": y, "inputs": inputs})
    prior = linalg.block_diag(scalar_prior(6), scalar_prior(6, -0.4, 0.2), 4 * np.eye(2))
    design = np.c_[np.eye(6), np.eye(6), inputs]
    mean, cov, evidence = conditioned(prior, design, 0.4, y)
    chain, names = factor_of(fit, "w"), ("slow", "fast", "w")
    assert blocks_of(fit) == {("fast", "slow", "w"): "Gaussian chain"}
    assert fit.elbo == pytest.approx(evidence)
    assert np.concatenate([fit[name].mean for name in names]) == pytest.approx(mean)
    assert chain.marginal("slow").cov() == pytest.approx(cov[:6, :6])
    assert chain.marginal("w").cov() == pytest.approx(cov[12:, 12:])
    draws = chain.draw(rng, 5000)
    assert draws.keys() == set(names)
    assert np.cov(np.hstack([draws[name] for name in names]).T) == pytest.approx(cov, abs=0.05)
    # Given the weights, the third step is linear in them.
    past = design[:3, :12]
    gain = (prior[:12, :12] @ past.T @ np.linalg.inv(past @ prior[:12, :12] @ past.T + 0.4 * np.eye(3)))[2]
    variance = prior[2, 2] - gain @ past @ prior[:12, 2] + gain @ inputs[:3] @ cov[12:, 12:] @ inputs[:3].T @ gain
    assert chain.filtered("slow").mean()[2] == pytest.approx(gain @ (y[:3] - inputs[:3] @ mean[12:]))
    assert chain.filtered("slow").var()[2] == pytest.approx(variance)


def test_a_long_chain_with_a_border_takes_linear_memory():
    rng, length = np.random.default_rng(12), 20_000
    model, data = structural(), {"y": rng.normal(size=length), "inputs": rng.normal(size=(length, 2))}
    assert model.fit(data).exact
    assert peak_bytes(lambda: model.fit(data)) < 4000 * length


def test_an_observed_chain_with_gaps():
    with ppl.Model() as model, ppl.Plate("t"):
        autoregression("x", observed=True)
    fit = model.fit({"x": Y})
    mean, cov, evidence = conditioned(scalar_prior(5), np.eye(5), 0.0, Y)
    assert (fit["x"].mean[2], fit["x"].var[2], fit.elbo) == pytest.approx((mean[2], cov[2, 2], evidence))


def test_steps_read_through_an_index():
    day, y = np.array([3, 0, 0, 3, 1]), np.array([0.4, -1.0, -0.6, 0.9, 0.2])
    with ppl.Model() as model:
        t = ppl.Plate("t", 5)
        with t:
            x = autoregression("x")
        with ppl.Plate("row"):
            ppl.Normal("y", x[ppl.Index("day", t)], variance=0.4, observed=True)
    fit = model.fit({"y": y, "day": day})
    mean, _, evidence = conditioned(scalar_prior(5), np.eye(5)[day], 0.4, y)
    assert blocks_of(fit) == {("x",): "Gaussian chain"}
    assert fit["x"].mean == pytest.approx(mean)
    assert fit.elbo == pytest.approx(evidence)


def local_level(q=None, r=None):
    with ppl.Model() as model:
        q, r = q or ppl.Param("q"), r or ppl.Param("r")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda prev: ppl.Normal.dist(prev, variance=q))
            ppl.Normal("y", level, variance=r, observed=True)
    return model


def likelihood_of_differences(y, q, r):
    """Under a flat first level, the evidence is the density of the differences, a moving average."""
    column = np.zeros(len(y) - 1)
    column[:2] = q + 2 * r, -r
    return stats.multivariate_normal.logpdf(np.diff(y), cov=linalg.toeplitz(column))


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_a_flat_first_step(offset):
    y = np.array([1.0, 2.5, 2.0, 4.0, 3.5])
    fit = local_level(0.3, 0.7).fit({"y": np.append(np.nan, offset + y)})
    filtered = factor_of(fit, "level").filtered("level")
    assert fit.elbo == pytest.approx(likelihood_of_differences(y, 0.3, 0.7), abs=1e-6)
    assert np.isnan(filtered.mean()[0])
    assert filtered.var()[:3] == pytest.approx([np.inf, 0.7, 1 / (1 / 1.0 + 1 / 0.7)])
    assert filtered.mean()[1:3] - offset == pytest.approx([1.0, 1 + 1.5 / 1.7], abs=1e-6)


def test_a_flat_chain_with_a_flat_intercept_is_improper():
    with ppl.Model() as model:
        shift = ppl.Flat("shift")
        with ppl.Plate("t"):
            level = ppl.Chain("level", ppl.Flat.dist(), lambda prev: ppl.Normal.dist(prev, variance=0.3))
            ppl.Normal("y", level + shift, variance=0.7, observed=True)
    with pytest.raises(ppl.ModelError, match="improper") as refusal:
        model.fit({"y": Y})
    assert "previous" not in str(refusal.value)


def test_local_level_by_maximum_likelihood():
    rng = np.random.default_rng(13)
    y = 1000 + 30 * rng.normal(size=120).cumsum() + 100 * rng.normal(size=120)
    best = optimize.minimize(lambda logs: -likelihood_of_differences(y, *np.exp(logs)), [7.0, 9.0])
    fit = local_level().fit({"y": y})
    assert fit.elbo == pytest.approx(-best.fun, abs=0.01)
    assert (fit["q"].mean, fit["r"].mean) == pytest.approx(np.exp(best.x), rel=0.05)


def simulated_states(rng, length):
    x = rng.multivariate_normal(np.zeros(2), NOISE, length)
    x[0] = rng.normal(size=2)
    for t in range(1, length):
        x[t] += DYNAMICS @ x[t - 1]
    return x, x @ LOADINGS.T + np.sqrt(0.4) * rng.normal(size=(length, 3))


def test_planted_dynamics_are_found():
    _, y = simulated_states(np.random.default_rng(14), 1500)
    fit = state_space(learned=True).fit({"y": y})
    found, planted = (np.sort_complex(np.linalg.eigvals(matrix)) for matrix in (fit["A"].mean, DYNAMICS))
    assert found == pytest.approx(planted, abs=0.04)
    assert 1 / fit["tau"].mean == pytest.approx(0.4, abs=0.15)
    assert np.diff(fit.history).min() > -1e-8


def test_intervals_of_states_are_calibrated():
    x, y = simulated_states(np.random.default_rng(15), 5000)
    chain = factor_of(state_space().fit({"y": y}), "x")
    for marginal in (chain.marginal("x"), chain.filtered("x")):
        assert 0.94 < np.mean((marginal.quantile(0.025) < x) & (x < marginal.quantile(0.975))) < 0.96


def test_a_precision_that_scales_a_chain_does_not_make_it_dense():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        with ppl.Plate("t"):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, precision=tau), lambda prev: ppl.Normal.dist(prev, precision=tau))
            ppl.Normal("y", x, precision=tau, observed=True)
    assert blocks_of(model.fit({"y": np.arange(1000.0) % 7}))["x",] == "Gaussian chain"


def test_short_chains_do_not_load_numba():
    program = """
import sys, ppl
with ppl.Model() as model, ppl.Plate("t"):
    on = ppl.Chain("on", ppl.Bernoulli.dist(0.5), lambda prev: ppl.Bernoulli.dist(0.1 + 0.8 * prev))
    x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(prev, sd=0.1))
    ppl.Normal("y", x + 3 * on, sd=1.0, observed=True)
model.fit({"y": [0.0, 0.1, 3.0, 3.2] * 25})
print("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_a_flat_start_serves_a_vector():
    y = np.array([[1.0, -2.0], [3.0, 1.0]])
    with ppl.Model() as model:
        d = ppl.Plate("d")
        with ppl.Plate("t"):
            x = ppl.Chain("x", ppl.Flat.dist(over=d), lambda previous: ppl.MvNormal.dist(previous, precision=1.0))
            ppl.MvNormal("y", x, precision=1.0, observed=True)
    fit = model.fit({"y": y})
    assert fit["x"].mean == pytest.approx(np.array([[2, 1], [1, 2]]) @ y / 3)
    assert fit.elbo == pytest.approx(stats.norm(0, 3**0.5).logpdf(y[1] - y[0]).sum())
