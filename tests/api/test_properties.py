"""The general checks, over the examples and over random models. `PPL_RANDOM_MODELS=1000` makes a long run."""

import os
from functools import cache

import pytest
from helpers.examples import EXAMPLES, mixture
from helpers.properties import CHECKS, Trial, bound_matches_scipy, code_matches_interpreter, updates_are_optimal
from helpers.random_models import random_model
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from ppl.conjugacy.terms import Term

RANDOM_MODELS = int(os.environ.get("PPL_RANDOM_MODELS", 40))


@cache
def trial_of(example):
    return Trial(example())


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example, check):
    check(trial_of(example))


# A smaller seed is no smaller a model, so a failure is shown as it is.
@pytest.mark.slow
@settings(max_examples=RANDOM_MODELS, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.builds(random_model, seed=st.sampled_from(range(10**6)), budget=st.integers(1, 6)))
def test_random_model(subject):
    note(repr(subject))
    trial = Trial(subject)
    for check in CHECKS:
        check(trial)


@pytest.mark.parametrize(
    ("seed", "budget"),
    [(5308, 5), (5147, 6), (83, 1)],
    ids=["a selector read through two maps", "a split conditional block", "a chain that ends in a gap"],
)
def test_rare_model(seed, budget):
    trial = Trial(random_model(seed, budget))
    for check in CHECKS:
        check(trial)


def test_the_checks_notice_a_bound_that_is_one_nat_out():
    trial = Trial(mixture())
    trial.elbo += 1
    with pytest.raises(AssertionError):
        bound_matches_scipy(trial)


@pytest.mark.parametrize("check", [updates_are_optimal, code_matches_interpreter])
def test_the_checks_notice_an_update_that_is_a_tenth_out(check):
    trial = Trial(mixture())
    natural = trial.problem.analysis.updates["pi"]
    trial.interpreter.updates = {
        **trial.problem.analysis.updates,
        "pi": {key: [Term(1.1) * term for term in terms] for key, terms in natural.items()},
    }
    with pytest.raises(AssertionError):
        check(trial)
