"""Each call on a fit, against its oracle, over random additive models. `python -m helpers.oracles` makes a long run."""

import pytest
from helpers import oracles
from helpers.additive_models import additive

# The last three once found a fault.
SEEDS = [*range(10), 16, 75, 88]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_call_agrees_with_its_oracle(seed):
    for outcome in oracles.outcomes(seed).values():
        if isinstance(outcome, Exception) and not oracles.is_documented(outcome):
            outcome.add_note(str(additive(seed)))
            raise outcome


@pytest.mark.parametrize(
    "check", [oracles.new_rows_are_predicted, oracles.a_score_is_a_ratio_of_evidences, oracles.a_forecast_is_true]
)
def test_the_oracles_notice_a_fit_of_other_rows(check):
    trial = oracles.Trial(8)
    check(trial)
    trial.fit = trial.fitted(trial.case.old.assign(y=trial.case.old.y + 0.1))
    with pytest.raises(AssertionError):
        check(trial)
