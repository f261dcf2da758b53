"""The scorers, the clocks and the verdicts that the benchmarks rest on."""

import ast
import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse, stats

from benchmarks import by_hand, gallery
from benchmarks.__main__ import SUITES
from benchmarks.report import faster, within
from benchmarks.scoring import completion_perplexity, halve_documents, mixture_log_density
from benchmarks.timing import Stopwatch, time_to_reach, trace
from ppl.examples import GALLERY, MAIN


def test_document_completion_against_a_direct_maximum():
    topics, alpha = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]), 0.5
    seen, held = np.array([[2, 1, 0], [0, 1, 4]]), np.array([[1, 0, 1], [0, 2, 3]])

    def loss(share, counts):
        return -counts @ np.log([share, 1 - share] @ topics) - alpha * np.log(share * (1 - share))

    shares = [optimize.minimize_scalar(loss, bounds=(0, 1), args=(counts,)).x for counts in seen]
    expected = np.exp(-np.sum(held * np.log([[share, 1 - share] for share in shares] @ topics)) / held.sum())
    found = completion_perplexity(topics * [[10], [3]], alpha, sparse.csr_array(seen), sparse.csr_array(held))
    assert found == pytest.approx(expected, rel=1e-4)


def test_halves_share_out_each_documents_tokens():
    counts = np.random.default_rng(0).poisson(2, (6, 8))
    seen, held = (half.toarray() for half in halve_documents(sparse.csr_array(counts)))
    assert np.array_equal(seen + held, counts)
    assert np.array_equal(seen.sum(1), counts.sum(1) // 2)
    assert min(seen.min(), held.min()) == 0


def test_verdicts():
    assert [faster("", ours, 8, target=4, quality="").met for ours in (2, 2.1, np.inf)] == [True, False, False]
    assert [within("", ours, 1, slack=0.003).met for ours in (0.5, 1.002, 1.004, np.nan)] == [True, True, False, False]


def test_a_worse_answer_misses_at_any_speed():
    row = faster("", 1, 100, target=4, quality="RMSE 2", as_good=False)
    assert (row.met, row.quality) == (False, "WORSE: RMSE 2")


def test_mixture_density_against_its_sum():
    x, weights, means, sds = np.array([-1.0, 0.5, 4.0]), np.array([0.3, 0.7]), np.array([0.0, 3.0]), np.array([1, 0.5])
    expected = np.log(stats.norm.pdf(x[:, None], means, sds) @ weights).mean()
    assert mixture_log_density(x[:, None], weights, means[:, None], sds[:, None, None] ** -2) == pytest.approx(expected)


def test_a_peer_is_charged_only_until_it_first_comes_close():
    watch = Stopwatch()
    for loss in (5.0, 2.001, 2.0, 2.5):
        watch.mark(partial(float, loss))
    assert (watch.least, watch.reaching(2.002).sweeps) == (2.0, 2)


def test_a_race_takes_the_fewest_sweeps_and_a_miss_takes_for_ever():
    case = gallery.case("robust", 200)
    bounds = case.fit(max_sweeps=6, tol=0).history
    halfway, beyond = (bounds[1] + bounds[2]) / 2, bounds[-1] + 10
    won, lost = (
        time_to_reach(-bound, lambda fit: -fit.elbo, lambda: case.model, case.data, 6) for bound in (halfway, beyond)
    )
    assert (won.sweeps, won.loss) == (3, pytest.approx(-bounds[2]))
    assert won.seconds < lost.seconds == np.inf


def test_a_trace_follows_the_fit_and_counts_a_pass_for_each_sweep_at_least():
    case = gallery.case("robust", 200)
    run = trace(case.fit)
    assert [each.bound for each in run] == list(case.fit().history)
    assert np.diff([0, *(each.count for each in run)]).min() >= 1


def test_every_example_has_a_simulator():
    assert set(gallery.SIMULATORS) == {*MAIN, *GALLERY}


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize("case", by_hand.CASES, ids=lambda case: case.declare.__name__)
def test_a_hand_written_sweep_stays_where_the_fit_ended(case):
    model, data = case.build(**({"side": 8, "rank": 2} if "side" in case.sizes else {}))
    fit = model.fit(data, tol=1e-6, max_sweeps=300, refine=False)
    sweep = case.by_hand(data, fit)
    sweep()
    np.testing.assert_allclose(sweep(), fit[case.variable].mean, atol=0.01)


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_finds_what_it_imports_from_the_package(name):
    specification = importlib.util.find_spec(f"benchmarks.{name}")
    tree = ast.parse(Path(specification.origin).read_text())
    own = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("ppl")]
    for node in own:
        exec(ast.unparse(node), {})
