"""Geweke's joint-distribution test of the sampler, on every kind of block.

Each model is repeated in many independent worlds. In each, the unknowns and the data are drawn from the model, and the
sampler starts from those unknowns. If it is right, they and the data still have the model's joint distribution after
any number of sweeps, so no product of two entries changes its mean.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.data.bind import bind
from ppl.inference.hamiltonian.nuts import PathPlan
from ppl.inference.mcmc.chain import Chain
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.methods import choices_for
from ppl.inference.problem import Problem
from ppl.inference.run import running

WORLDS, WARMUP, SWEEPS, MOST_ERRORS = 3000, 30, 6, 4.8


def families(world):
    k = ppl.Plate("k", 3)
    with world:
        ppl.Poisson("y", ppl.Gamma("rate", 3.0, rate=ppl.Gamma("b", 3.0, rate=2.0)), observed=True)
        ppl.Binomial("successes", 5, ppl.Beta("p", 2.0, 1.0), observed=True)
        ppl.Multinomial("counts", ppl.Dirichlet("shares", 0.5, over=k), n=4, observed=True)
        ppl.Multinomial("tables", ppl.StickBreaking("sticks", 1.5, over=k), n=4, observed=True)
        ppl.VonMises("heading", ppl.VonMises("angle", 1.0, concentration=1.0), concentration=2.0, observed=True)


def hierarchy(world):
    group = ppl.Plate("group", 3)
    with world:
        mu, variance = ppl.Normal("mu", 0.0, sd=1.0), ppl.InverseGamma("variance", 3.0, scale=2.0)
        with group:
            ppl.Normal("y", ppl.Normal("effect", mu, sd=1.0), variance=variance, observed=True)


def normal_wishart(world):
    d = ppl.Plate("d", 2)
    with world:
        lam = ppl.Wishart("lam", df=4.0, scale=0.5, over=d)
        mu = ppl.MvNormal("mu", 1.0, precision=0.5 * lam, over=d)
        with ppl.Plate("n", 2):
            ppl.MvNormal("y", mu, precision=lam, observed=True)


def factors(world):
    row, column, rank = ppl.Plate("row", 2), ppl.Plate("column", 2), ppl.Plate("rank", 2)
    with world:
        with row, rank:
            u = ppl.Normal("u", 0.5, sd=1.0)
        with column, rank:
            v = ppl.Normal("v", 0.5, sd=1.0)
        with row, column:
            ppl.Normal("y", u @ v, sd=1.0, observed=True)


def two_selectors(world):
    k, j = ppl.Plate("k", 2), ppl.Plate("j", 3)
    table = ppl.Data("table", [[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], over=(k, j))
    with world:
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with j:
            rate = ppl.Gamma("rate", 2.0, rate=0.5)
        with ppl.Plate("n", 2):
            ppl.Poisson("y", rate[ppl.Categorical("z", table[ppl.Categorical("x", pi)])], observed=True)


def gated(world):
    k = ppl.Plate("k", 2)
    slope = ppl.Data("slope", [0.5, -2.0], over=k)
    with world:
        tau = ppl.Gamma("tau", 3.0, rate=1.0)
        with ppl.Plate("n", 2):
            z = ppl.Categorical("z", [0.3, 0.7], over=k)
            ppl.Normal("y", slope[z] * ppl.Normal("s", 1.0, sd=1.0), precision=tau, observed=True)


def discrete_chain(world):
    k = ppl.Plate("k", 2)
    means = ppl.Data("means", [-1.0, 1.0], over=k)
    with world:
        with k:
            a = ppl.Dirichlet("A", 0.7, over=k)
        with ppl.Plate("t", 4):
            z = ppl.Chain("z", ppl.Categorical.dist([0.2, 0.8], over=k), lambda prev: ppl.Categorical.dist(a[prev]))
            ppl.Normal("y", means[z], sd=1.0, observed=True)


def gaussian_chain(world):
    with world:
        a, tau = ppl.Normal("a", 0.5, sd=0.5), ppl.Gamma("tau", 3.0, rate=2.0)
        with ppl.Plate("t", 4):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(a * prev, precision=tau))
            ppl.Normal("y", x, sd=1.0, observed=True)


def coupled_selectors(world):
    node, k = ppl.Plate("node", 4), ppl.Plate("k", 2)
    p = ppl.Data("p", [[0.9, 0.1], [0.2, 0.8]], over=(k, ppl.Plate("l", like=k)))
    with (pair := ppl.Plate("pair", 4)):
        i, j = ppl.Index("i", node, [0, 1, 2, 0]), ppl.Index("j", node, [1, 2, 3, 2])
    with world:
        with node:
            z = ppl.Categorical("z", 0.5, over=k)
        with pair:
            ppl.Bernoulli("y", p[z[i], z[j]], observed=True)


def spike_and_slab(world):
    n, d = ppl.Plate("n", 2), ppl.Plate("d", 2)
    x = ppl.Data("x", [[1.0, 1.2], [2.0, 1.5]], over=(n, d))
    with world:
        with d:
            w = ppl.where(ppl.Bernoulli("s", 0.5), ppl.Normal("slab", 0.0, sd=1.0), 0.0)
        with n:
            ppl.Normal("y", x @ w, sd=0.7, observed=True)
    return {"blocks": [["s", "slab"]], "independent": {"s": ["d"], "slab": ["d"]}}


def moved_numbers(world):
    n, d = ppl.Plate("n", 3), ppl.Plate("d", 2)
    x = ppl.Data("x", [[1.0, 1.2], [2.0, -1.5], [0.5, 1.0]], over=(n, d))
    with world:
        scale, p = ppl.HalfCauchy("scale", scale=1.0), ppl.Beta("p", 2.0, 1.0)
        with d:
            w = ppl.Normal("w", p, sd=scale)
        with n:
            ppl.Bernoulli("y", logits=x @ w / (1 + scale), observed=True)


def moved_arrays(world):
    k, d = ppl.Plate("k", 3), ppl.Plate("d", 2)
    levels = ppl.Data("levels", [0.0, 2.0, 4.0], over=k)
    with world:
        shares = ppl.Dirichlet("shares", [1.0, 0.5, 2.0], over=k)
        ppl.Normal("level", shares @ levels, sd=0.5, observed=True)
        lam = ppl.Wishart("lam", df=3.0, scale=0.5, over=d)
        ppl.MvNormal("y", 0.0, covariance=lam, observed=True)
        angle = ppl.VonMises("angle", 3.0, concentration=1.0)
        ppl.VonMises("heading", 2 * angle, concentration=2.0, observed=True)


def moved_through_a_map(world):
    group = ppl.Plate("group", 2)
    with (row := ppl.Plate("row", 3)):
        owner = ppl.Index("owner", group, [0, 1, 1])
    with world:
        with group:
            effect = ppl.Normal("effect", 0.0, sd=1.0)
        with row:
            ppl.StudentT("y", 3.0, effect[owner], sd=0.5, observed=True)


def moved_chain(world):
    with world:
        a, s = ppl.Normal("a", 0.5, sd=0.2), ppl.LogNormal("s", -0.5, sd=0.3)
        with ppl.Plate("t", 3):
            x = ppl.Chain("x", ppl.Normal.dist(0.0, sd=1.0), lambda prev: ppl.Normal.dist(a * prev, sd=s))
            ppl.Bernoulli("y", logits=x, observed=True)


def moved_vector(world):
    d = ppl.Plate("d", 2)
    shape = ppl.Data("shape", [[1.0, 0.8], [0.8, 1.0]], over=(d, ppl.Plate("e", like=d)))
    with world:
        f = ppl.MvNormal("f", 0.5, covariance=ppl.LogNormal("s", 0.0, sd=0.4) * shape, over=d)
        with d:
            ppl.Bernoulli("y", logits=f, observed=True)


def moved_with_a_selector_summed_out(world):
    with world:
        p, shift = ppl.Beta("p", 2.0, 2.0), ppl.Normal("shift", 0.0, sd=1.0)
        with ppl.Plate("n", 2):
            ppl.Binomial("y", 3, ppl.Bernoulli("present", p) * ppl.sigmoid(shift), observed=True)


def moved_between_sweeps(world):
    k = ppl.Plate("k", 2)
    means = ppl.Data("means", [-1.0, 1.0], over=k)
    with world:
        s = ppl.LogNormal("s", 0.0, sd=0.5)
        with k:
            a = ppl.Dirichlet("A", 0.7, over=k)
        with ppl.Plate("t", 3):
            z = ppl.Chain("z", ppl.Categorical.dist([0.2, 0.8], over=k), lambda prev: ppl.Categorical.dist(a[prev]))
            ppl.Normal("y", means[z], sd=s, observed=True)


CASES = {
    families: {"Gamma", "Beta", "Dirichlet", "BetaSticks", "VonMises"},
    hierarchy: {"MvNormal", "InverseGamma"},
    normal_wishart: {"Normal-Wishart"},
    factors: {"MvNormal"},
    two_selectors: {"Categorical", "Dirichlet", "Gamma"},
    gated: {"Categorical-Normal", "Gamma"},
    discrete_chain: {"Categorical chain", "Dirichlet"},
    gaussian_chain: {"Gaussian chain", "Normal", "Gamma"},
    coupled_selectors: {"Categorical"},
    spike_and_slab: {"Bernoulli-Normal"},
    moved_numbers: {"Hamiltonian"},
    moved_arrays: {"Hamiltonian"},
    moved_through_a_map: {"Hamiltonian"},
    moved_chain: {"Hamiltonian", "Normal"},
    moved_vector: {"Hamiltonian"},
    moved_with_a_selector_summed_out: {"Hamiltonian", "Bernoulli", "Beta"},
    moved_between_sweeps: {"Hamiltonian", "Categorical chain", "Dirichlet"},
}


def wrapped(values):
    """A whole turn makes no difference to the model, but it would to a rank."""
    return values | {name: np.angle(np.exp(1j * values[name])) for name in values.keys() & {"angle", "heading"}}


def after_sweeps(problem, truth, elsewhere):
    """Hamiltonian moves are tuned on a chain that starts `elsewhere`, so that they know nothing of the truth."""
    chain = Chain(problem, {b.name: b.prepare(problem.data).at(elsewhere) for b in problem.analysis.blocks}, [1])
    sampler = Sampler([chain])
    sum(sampler.warm_up(0 if all(block.is_conjugate for block in problem.analysis.blocks) else WARMUP))
    chain.put(truth)
    if sampler.adaptation:
        sampler.adaptation.plan = PathPlan(depth=5)
        sampler.adaptation.chains[0].place(truth, chain.q)
    *_, last = sampler.draws(SWEEPS)
    return {name: draws[-1] for name, draws in last.runs[0].items()}


def run(case, **changes):
    """The families of the blocks, and a column for each entry of each variable before and after the sweeps."""
    with ppl.Model() as model:
        options = case(ppl.Plate("world", WORLDS)) or {}
    truth = wrapped(model.simulate(seed=0))
    observed = {variable.name: truth[variable.name] for variable in model.graph.of_kind("observed")}
    choices = replace(choices_for(model.graph, method="gibbs", **options), **changes)
    problem = Problem(model.graph, bind(model.graph, observed), choices)
    with running(problem, threads=1):
        drawn = wrapped(after_sweeps(problem, truth, wrapped(model.simulate(seed=1))))
    assert all((drawn[name] != truth[name]).mean(0).min() > 0.05 for name in drawn), "something never moves"
    columns = [np.hstack([values[name].reshape(WORLDS, -1) for name in drawn]) for values in (truth, drawn)]
    data = np.hstack([values.reshape(WORLDS, -1) for values in observed.values()])
    return {block.family for block in problem.analysis.blocks}, *(np.hstack([each, data]) for each in columns)


def largest_error(before, after):
    """In standard errors, among the means of all ranks and of all their products."""
    ranks = stats.rankdata(np.vstack([before, after]), axis=0) / WORLDS - 1
    ranks = np.hstack([ranks, np.ones((2 * WORLDS, 1))])
    products = ranks[:, :, None] * ranks[:, None, :]
    changes = (products[WORLDS:] - products[:WORLDS]).reshape(WORLDS, -1)
    changes = changes[:, changes.std(0) > 0]
    return np.abs(changes.mean(0) / stats.sem(changes)).max()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_sweeps_keep_the_joint_distribution(case):
    found, before, after = run(case)
    assert found == CASES[case]
    assert largest_error(before, after) < MOST_ERRORS


@pytest.mark.parametrize("case", [hierarchy, moved_through_a_map], ids=lambda case: case.__name__)
def test_a_sampler_that_is_a_little_wrong_is_caught(case):
    assert largest_error(*run(case, likelihood_power=0.8)[1:]) > MOST_ERRORS
