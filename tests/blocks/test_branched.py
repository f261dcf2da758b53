"""Selectors that are summed out within a chain's steps give what their joint chain gives."""

from dataclasses import fields

import numpy as np
import pytest
from helpers import rule_cases as cases
from helpers.interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal

from ppl.blocks.discrete_chain.factor import DiscreteChainFactor
from ppl.ir.statistics import ENTROPY, LOG_NORMALISER, IndicatorOf

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")

STATISTICS = [
    ENTROPY,
    LOG_NORMALISER,
    *(IndicatorOf(*names) for names in [["z"], ["pick", "z"], ["previous z", "z"], ["previous pick", "pick"]]),
]


@pytest.fixture(scope="module", params=[(), ("ragged",)], ids=["one run", "ragged"])
def chains(request):
    """The same natural parameters, solved within steps and on the joint states."""
    subject = cases.subject(cases.mixture_emissions, *request.param, steps=9)
    fit = subject.model.fit(subject.data, max_sweeps=2, tol=0, refine=False)
    problem, branched = fit.solution.problem, fit.factors["pick, z"]
    natural = Interpreter(problem).natural(problem.plan.blocks["pick, z"], fit.factors)
    own = {field.name: getattr(branched, field.name) for field in fields(DiscreteChainFactor) if field.init}
    return branched.updated(natural), DiscreteChainFactor(**own).updated(natural)


def test_the_transitions_leave_out_what_hangs_off_the_chain(chains):
    assert [chain.arrays["moves"].shape[-1] for chain in chains] == [2, 6]


@pytest.mark.parametrize("statistic", STATISTICS, ids=repr)
def test_statistics(chains, statistic):
    branched, joint = chains
    modes = joint.modes()
    assert_allclose(branched.expect(statistic), joint.expect(statistic), atol=1e-12)
    assert_allclose(branched.having(**joint.arrays).expect(statistic), joint.expect(statistic), atol=1e-12)
    assert_allclose(branched.at(modes).expect(statistic), joint.at(modes).expect(statistic), atol=1e-12)


def test_paths_filters_and_draws(chains):
    branched, joint = chains
    drawn = branched.draw(np.random.default_rng(0), 4000)
    for name in ("z", "pick"):
        assert_array_equal(branched.path(name), joint.path(name))
        assert_allclose(branched.filtered(name).mean(), joint.filtered(name).mean(), atol=1e-12)
    shares = np.einsum("ntc,ntk->tck", np.eye(3)[drawn["pick"]], np.eye(2)[drawn["z"]]) / 4000
    assert_allclose(shares, joint.expect(IndicatorOf("pick", "z")), atol=0.035)


def test_the_last_steps_alone(chains):
    later = [chain.at_steps("t", np.arange(6, 9), {}) for chain in chains]
    assert_allclose(*(chain.expect(IndicatorOf("pick", "z")) for chain in later), atol=1e-12)
