"""A share of the hard data and of the survey. `make survey` runs all of both."""

import numpy as np
import pytest
from helpers import survey
from helpers.hard_data import GALLERY, HARDSHIPS, endure, hard_case
from helpers.random_models import random_model

import ppl
from ppl.examples import pooling

# Every model and every hardship comes up, and so does each pair that once went wrong.
SPREAD = [(GALLERY[number % len(GALLERY)], each) for number, each in enumerate(HARDSHIPS)]
ONCE_WRONG = [
    ("gmm", "scale 1e8"),
    ("slopes", "constant outcome"),
    ("pca", "identical rows"),
    ("softmax", "offset inputs"),
]


@pytest.mark.parametrize(("name", "hardship"), [pair for pair in SPREAD + ONCE_WRONG if hard_case(*pair)])
def test_hard_data_is_fitted_or_else_refused_for_a_reason(name, hardship):
    assert endure(name, hardship, max_sweeps=100) in {"converged", "not converged", "refused"}


@pytest.mark.parametrize(
    "seed",
    [*range(12), 45, 60, 120, 159, 318, 488, 594, 613, 626, 799, 827, 1342, 1523, 1772, 3257, 8385]
    + [20000, 20053, 20082, 20091, 20193, 20206, 20360],
)
def test_a_random_program_gives_a_verified_fit_or_an_error(seed):
    assert survey.examine(survey.program(seed))


@pytest.mark.parametrize("seed", [(5297, 6), (5284, 5)], ids=["improper at the start", "Params that are alike"])
def test_a_rare_model_reaches_a_bound_that_holds(seed):
    subject = random_model(*seed)
    fit = subject.declare(ppl).fit(subject.data, **subject.options)
    assert fit.converged
    survey.bound_holds(subject, fit)


def test_a_grid_follows_a_posterior_that_many_rows_make_narrow():
    y = np.random.default_rng(0).normal(5, 5, 100_000)
    fit = pooling.model().fit({"y": y, "error": 4.0})
    assert fit.converged and fit["tau"].mean == pytest.approx(np.sqrt(y.var() - 16), abs=0.005)


def test_a_softmax_far_from_the_data_predicts_a_certainty():
    x = np.linspace(-1, 1, 40)
    with ppl.Model() as model:
        with ppl.Plate("k") as k:
            w = ppl.Normal("w", 0.0, sd=5.0)
        with ppl.Plate("n"):
            ppl.Categorical("y", logits=w * ppl.Data("x"), over=k, observed=True)
    far = model.fit({"x": x, "y": (x > 0).astype(int)}).predict("y", {"x": [-1e4, 1e4]})
    assert far.mean == pytest.approx(np.eye(2))


def test_a_fit_does_not_stop_while_its_gains_grow():
    assert endure("selection", "identical rows") == "converged"
