"""New members are solved by the generated sweep, each until it has converged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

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
