"""New members are solved by the generated sweep, each until it has converged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import ppl
from ppl.examples import lda


@pytest.fixture(scope="module")
def corpus():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(60, 0.1), 7)
    counts = rng.poisson(rng.integers(1, 200, (90, 1)) * rng.dirichlet(np.full(7, 0.3), 90) @ topics)
    return lda.model(7, 0.2, 0.05).fit({"w": sparse.csr_array(counts[:70])}, max_sweeps=20, tol=0), counts[70:]


def fixed_point(fit, counts):
    table = fit["beta"].params["concentration"]
    table, a = np.exp(special.psi(table) - special.psi(table.sum(1, keepdims=True))), np.ones((len(counts), 7))
    for _ in range(3000):
        scales = np.exp(special.psi(a))
        a = 0.2 + scales * (counts / (scales @ table) @ table.T)
    return a


@pytest.mark.parametrize("tile", [2**18, 500])
def test_members_reach_the_fixed_point_of_plain_iteration(corpus, force, tile):
    fit, counts = corpus
    counts = np.vstack([counts, np.zeros(60, int)])
    force(least_local_move=1e-5, tile_entries=tile)
    found = fit.infer({"w": sparse.csr_array(counts)})["theta"].params["concentration"][:-1]
    assert_allclose(found, fixed_point(fit, counts)[:-1], atol=5e-3)
    assert_allclose(found.sum(1), 1.4 + counts[:-1].sum(1), rtol=1e-12)


def test_a_member_stops_where_it_would_alone(corpus):
    fit, counts = corpus
    together = fit.infer({"w": sparse.csr_array(counts)})["theta"].mean
    for row in (0, 7, 19):
        assert_allclose(fit.infer({"w": sparse.csr_array(counts[[row]])})["theta"].mean[0], together[row], rtol=1e-9)


def counts_in_groups(nested):
    with ppl.Model() as model:
        a, g = ppl.Normal("a", 0.0, sd=2.0), ppl.Plate("g")
        with g:
            u = ppl.Normal("u", 0.0, sd=2.0)
        if nested:
            with g, ppl.Plate("n", within=g):
                ppl.Poisson("y", ppl.exp(a + u), observed=True)
        else:
            with ppl.Plate("n"):
                ppl.Poisson("y", ppl.exp(a + u[ppl.Index("g", g)]), observed=True)
    return model


OLD, NEW = {"g": [*"aabbcc"], "y": [2, 4, 3, 1, 5, 3]}, {"g": ["z", "z"], "y": [50_000, 50_000]}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("method", ["vb", "em"])
def test_a_new_group_far_above_its_prior_is_found(nested, method):
    """A whole Newton step from the prior's mean would take the log rate to thousands."""
    fit = counts_in_groups(nested).fit(OLD, method=method)
    mode = optimize.brentq(lambda u: 100_000 - 2 * np.exp(fit["a"].mean + u) - u / 4, 0, 20)
    new = fit.infer(NEW)["u"]
    assert_allclose([new.mean[-1], new.sd[-1]], [mode, 100_000**-0.5], rtol=0.01)


def test_an_update_or_a_warm_start_finds_a_group_far_above_its_prior():
    model = counts_in_groups(nested=True)
    fit = model.fit(OLD, refine=False)
    for later in (fit.update(NEW), model.fit({key: OLD[key] + NEW[key] for key in OLD}, init=fit, refine=False)):
        assert later["a"].mean + later["u"].mean[-1] == pytest.approx(np.log(50_000), abs=1e-3)
