"""Each call on a fit, against its oracle, over random additive models. `python -m helpers.oracles` makes a long run."""

import pytest
from helpers import oracles
from helpers.additive_models import additive

# All but the first few once found a fault.
SEEDS, FURTHER_SEEDS = [3, 4, 7, 8, 9, 16, 75, 88], [11, 63, 226, 228, 456, 648, 1866, 3237]


@pytest.mark.parametrize(("seed", "further"), [(s, False) for s in SEEDS] + [(s, True) for s in FURTHER_SEEDS])
def test_each_call_agrees_with_its_oracle(seed, further):
    for outcome in oracles.outcomes(seed, further).values():
        if isinstance(outcome, Exception) and not oracles.is_documented(outcome):
            outcome.add_note(str(additive(seed, further)))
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
