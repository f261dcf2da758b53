"""Past a limit the refusal is quick and names its cause. Within them, large models work."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.oversized import CASES
from scipy import stats

import ppl


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory that the system enforces")
def test_each_oversized_program_is_refused_under_a_cap_on_memory_and_time():
    command = [sys.executable, "-m", "helpers.oversized"]
    outcomes = json.loads(
        subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout
    )
    assert outcomes.keys() == CASES.keys()
    wrong = {
        name: text for name, (is_ours, text) in outcomes.items() if not (is_ours and re.search(CASES[name][1], text))
    }
    assert wrong == {}


def test_a_walk_of_200_variables_is_solved_exactly():
    with ppl.Model() as model:
        x = 0.0
        for step in range(200):
            x = ppl.Normal(f"x{step}", x, sd=1.0)
        ppl.Normal("y", x, sd=1.0, observed=True)
    fit = model.fit({"y": 3.0})
    assert fit.exact and fit.elbo == pytest.approx(stats.norm(0, np.sqrt(201)).logpdf(3))
    assert fit["x99"].mean == pytest.approx(3 * 100 / 201)
