"""The search for the best maximum: its starts, its moves, its samples, and its verdict on copies."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest
from scipy import stats

import ppl
from benchmarks import gallery, papers
from benchmarks.timing import trace
from ppl.inference.init.context import all_components
from ppl.inference.init.sample import sample_of
from ppl.inference.init.strategies import Starts

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")

CENTRES = np.array([-9.0, -3.0, 3.0, 9.0])
LABELS = np.arange(400) % 4
X = np.random.default_rng(0).normal(CENTRES[LABELS], 0.7)


def mixture(means=lambda: ppl.Normal("mu", 0.0, sd=10.0), states=4, chained=False):
    with ppl.Model() as model:
        k = ppl.Plate("k", states)
        with k:
            mu, moves = means(), ppl.Dirichlet("moves", 1.0, over=k) if chained else None
        with ppl.Plate("n"):
            even = ppl.Categorical.dist(1 / states, over=k)
            follows = (lambda last: ppl.Categorical.dist(moves[last])) if chained else None
            z = ppl.Chain("z", even, follows) if chained else ppl.Categorical("z", 1 / states, over=k)
            ppl.Normal("x", mu[z], sd=0.7, observed=True)
    return model


@pytest.fixture
def bad_starts():
    """Every start puts two states in the first cluster, and one on the last two, which no sweep can mend."""

    def start(self, attempt, rng):
        values = self.placed(rng, self.context.scales) | {"mu": np.array([-9.3, -8.7, -3.0, 6.0])}
        return self.context.points(values)

    with mock.patch.object(Starts, "start", start):
        yield


@pytest.mark.parametrize(
    ("name", "seed"), [("poisson_tensor", 2), ("switching_autoregression", 0), ("independent_factors", 5)]
)
def test_a_default_fit_is_as_high_as_one_from_the_planted_values(name, seed):
    model, data, planted = papers.build(name, seed)
    fit = model.fit(data, refine=False)
    assert fit.elbo > model.fit(data, init=planted, refine=False).elbo - 5
    assert np.diff(fit.history).min() > -1e-6


def test_components_are_the_states_of_selectors_and_the_terms_of_products():
    model, data, planted = papers.build("factor_analysers", rows=20)
    problem = model.fit(data, init=planted, max_sweeps=1, tol=0, refine=False).solution.problem
    assert {each.plate: each.parameters for each in all_components(problem)} == {"k": ("mu", "w"), "q": ("s", "w")}


def test_a_move_mends_what_every_start_gets_wrong(bad_starts):
    assert np.sort(mixture().fit({"x": X})["mu"].mean) == pytest.approx(CENTRES, abs=0.2)


@pytest.mark.parametrize("chained", [False, True])
def test_large_data_is_searched_on_a_sample(bad_starts, force, chained):
    force(fewest_searched_rows=80, sampled_per_unknown=2)
    fit = mixture(chained=chained).fit({"x": X})
    assert sample_of(fit.solution.problem, np.random.default_rng(0)).observations < len(X) / 4
    assert np.sort(fit["mu"].mean) == pytest.approx(CENTRES, abs=0.2)


def test_partitions_are_searched_too(bad_starts):
    fit = mixture().fit({"x": da.from_array(X, chunks=200)})
    assert np.sort(fit["mu"].mean) == pytest.approx(CENTRES, abs=0.2)


def test_a_checkpoint_from_before_the_search_goes_on_to_the_same_fit(bad_starts, tmp_path):
    whole = mixture().fit({"x": X})
    with pytest.warns(ppl.ConvergenceWarning):
        mixture().fit({"x": X}, max_sweeps=2, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(mixture().fit({"x": X}, checkpoint=tmp_path / "run").history, whole.history)


@pytest.mark.parametrize("init", [None, 1.0])
def test_a_param_that_a_selector_picks_from_breaks_its_symmetry(init):
    fit = mixture(lambda: ppl.Param("mu", init)).fit({"x": X})
    assert np.sort(fit["mu"].mean) == pytest.approx([X[k == LABELS].mean() for k in range(4)], abs=1e-3)
    assert fit.elbo == pytest.approx(np.log(stats.norm.pdf(X[:, None], fit["mu"].mean, 0.7).mean(1)).sum())


@pytest.mark.parametrize("start", [[0.0] * 4, [-9.0, -3.0, 6.0, 6.0]], ids=["all", "two"])
@pytest.mark.parametrize("rows", [X, da.from_array(X, chunks=200)], ids=["memory", "partitions"])
def test_copies_are_not_called_converged(start, rows):
    with pytest.warns(ppl.ConvergenceWarning, match="plate 'k' ended as copies"):
        assert not mixture().fit({"x": rows}, init={"mu": start}).converged


def test_empty_components_are_not_copies():
    case = gallery.case("gmm", 200)
    fit = case.fit()
    assert fit.converged and (fit["z"].mean.sum(0) < 1e-3).sum() >= 2


@pytest.mark.parametrize("name", ["gmm", "pca", "robust"])
def test_each_restart_begins_somewhere_else(name):
    firsts = []
    gallery.case(name, 200).fit(restarts=4, max_sweeps=1, tol=0, callback=lambda sweep: firsts.append(sweep.elbo))
    assert len(set(np.round(firsts, 6))) == 4


def test_an_easy_fit_spends_few_sweeps_on_the_search():
    assert trace(lambda **options: mixture().fit({"x": X}, refine=False, **options))[-1].count < 100


def test_a_seeded_selector_does_not_hide_an_overshooting_step():
    with ppl.Model() as model:
        level = ppl.Normal("level", 0.0, sd=5.0)
        with ppl.Plate("n"):
            ppl.Poisson("y", ppl.exp(level + 1.5 * ppl.Bernoulli("z", 0.5)), observed=True)
    fit = model.fit({"y": [450, 2008, 440, 2020, 460]}, refine=False)
    assert fit["level"].mean == pytest.approx(np.log(450), abs=0.02)


@pytest.mark.parametrize("init", [None, {"precision": np.tile([25.0, 0.25], (3, 1))}], ids=["default", "planted"])
def test_each_group_keeps_its_own_states_apart(init):
    """The sources of an ICA are such groups. Fresh starts of local blocks must not put their states back alike."""
    with ppl.Model() as model:
        source, c = ppl.Plate("source"), ppl.Plate("c", 2)
        with source:
            pi = ppl.Dirichlet("pi", 2.0, over=c)
            with c:
                precision = ppl.Gamma("precision", 1.0, rate=0.1)
        with ppl.Plate("n"), source:
            ppl.Normal("s", 0.0, precision=precision[ppl.Categorical("z", pi)], observed=True)
    rng = np.random.default_rng(0)
    fit = model.fit({"s": rng.normal(0, rng.choice([0.2, 2.0], (600, 3)))}, init=init, refine=False)
    assert np.sort(fit["precision"].mean) == pytest.approx(np.tile([0.25, 25.0], (3, 1)), rel=0.3)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_groups_that_lie_far_apart_each_fill_their_own_states(is_ragged):
    with ppl.Model() as model, ppl.Plate("g") as g:
        with ppl.Plate("c", 2) as c:
            mu = ppl.Normal("mu", 0.0, sd=100.0)
        pi = ppl.Dirichlet("pi", 2.0, over=c)
        with ppl.Plate("n", within=g if is_ragged else None):
            ppl.Normal("y", mu[ppl.Categorical("z", pi)], sd=1.0, observed=True)
    centres = 20.0 * np.arange(8)[:, None] + [0, 6]
    fit = model.fit({"y": np.random.default_rng(0).normal(np.tile(centres, 30))}, refine=False)
    assert np.sort(fit["mu"].mean) == pytest.approx(centres, abs=0.6)
