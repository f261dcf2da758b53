"""Each rule of the planner leaves the numbers as the plain interpreter has them, and is taken where it should be."""

import pytest
from helpers import rule_cases as cases
from helpers.properties import Trial, code_matches_interpreter

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PriorWarning", "ignore::ppl.ConvergenceWarning")

VARIANTS = [
    (cases.ancestry, ()),
    (cases.ancestry, ("gaps", "weights")),
    (cases.ancestry, ("alleles", "gaps")),
    (cases.authored_topics, ("weights",)),
    (cases.authored_topics, ("learned credit",)),
    (cases.scored_topics, ("gaps", "weights")),
    (cases.sparse_factors, ("weights",)),
    (cases.sparse_factors, ("offset", "gaps")),
    (cases.few_effects, ("noise", "gaps")),
    (cases.core_tensor, ()),
    (cases.network, ()),
    (cases.ratings, ()),
    (cases.ratings, ("biases", "gaps", "weights")),
]


@pytest.mark.parametrize(("declare", "features"), VARIANTS)
def test_the_code_matches_the_interpreter(declare, features):
    code_matches_interpreter(Trial(cases.subject(declare, *features)))
