"""Gibbs chains that are swept as one batch are still apart from one another, and each has its own log joint."""

import numpy as np
import pytest
from helpers.random_models import random_model
from scipy import stats

import ppl
from ppl.blocks.base.sample import LOG_JOINT
from ppl.inference.mcmc.chain import Chain
from ppl.inference.mcmc.sweeping import BatchedSweeps
from ppl.inference.run import running

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")

Y = np.array([0.2, 0.9, 1.8, 1.7, 3.4, 3.9])


@pytest.mark.parametrize("most", [0, 1e9], ids=["one after another", "as a batch"])
def test_the_chains_are_independent_and_their_log_joints_are_scipys(force, most):
    force(most_for_batch_of_chains=most)
    with ppl.Model() as model:
        mu, tau = ppl.Normal("mu", 0.0, sd=3.0), ppl.Gamma("tau", 3.0, rate=1.0)
        with ppl.Plate("n"):
            ppl.Normal("y", mu, precision=tau, observed=True)
    arrays = model.fit({"y": Y}, method="gibbs", draws=400, warmup=5, chains=3).solution.sample.arrays
    mu, tau = arrays["draws mu"], arrays["draws tau"]
    likelihood = stats.norm(mu, tau**-0.5).logpdf(Y[:, None, None]).sum(0)
    np.testing.assert_allclose(arrays[LOG_JOINT], stats.norm(0, 3).logpdf(mu) + stats.gamma(3).logpdf(tau) + likelihood)
    assert np.abs(np.corrcoef(np.hstack([mu, tau]).T)[[0, 0, 1, 3, 3, 4], [1, 2, 2, 4, 5, 5]]).max() < 0.2


def scores_agree(seed):
    """Whether the model could be tried. Each instance's log joint must be that of one chain at the same values."""
    subject = random_model(seed, 4)
    options = {name: value for name, value in subject.options.items() if name not in ("weights", "point", "method")}
    try:
        fit = subject.declare(ppl).fit(subject.data, method="gibbs", draws=4, warmup=0, chains=1, **options)
    except ppl.Error:
        return False
    problem, blocks = fit.solution.problem, fit.solution.problem.analysis.blocks
    if problem.analysis.joint.weighted or not all(block.is_conjugate for block in blocks):
        return False
    with running(problem):
        sweeps = BatchedSweeps([Chain(problem, fit.solution.factors, [n]) for n in range(3)])
        sweeps.step()
        sweeps.hand_back()
        alone = [problem.sweep(chain.q, frozenset(chain.q))[1].elbo for chain in sweeps.chains]
        np.testing.assert_allclose(sweeps.present().log_joints[0], alone, rtol=1e-9, atol=1e-9)
    return True


def test_each_instance_of_a_random_model_scores_as_a_chain_of_its_own():
    assert sum(map(scores_agree, [*range(8), 96, 132, 289])) >= 8
