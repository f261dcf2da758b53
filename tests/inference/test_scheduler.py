"""Starting, stopping, watching and interrupting a fit."""

import signal
import threading
import warnings

import numpy as np
import pytest
from helpers.evidence import normal_wishart_evidence, sequence
from scipy import optimize, sparse, stats
from threadpoolctl import threadpool_info, threadpool_limits

import ppl
from ppl.examples import gmm, lda, mf

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")

MIXTURE = gmm.model(components=3)
CENTRES = np.array([[-2.0, 0.0], [0.0, 2.0], [2.0, 0.0]])
CLUSTER = np.arange(90) % 3
DATA = {"x": np.random.default_rng(0).normal(CENTRES[CLUSTER], 0.6)}


def test_the_seed_decides_the_fit():
    first, again, *others = (MIXTURE.fit(DATA, seed=seed, max_sweeps=3, tol=0) for seed in (1, 1, 2, 3, 4))
    assert np.array_equal(first.history, again.history) and np.array_equal(first["mu"].mean, again["mu"].mean)
    assert not all(np.array_equal(first["mu"].mean, other["mu"].mean) for other in others)


def test_a_fit_leaves_the_global_generator_alone():
    before = np.random.get_bit_generator().state
    MIXTURE.fit(DATA)
    np.testing.assert_equal(np.random.get_bit_generator().state, before)


def test_restarts_keep_the_best_run():
    rng, seen = np.random.default_rng(0), []
    model, data = lda.model(topics=4), {"w": rng.integers(12, size=(8, 10)).tolist()}
    fit = model.fit(data, restarts=4, max_sweeps=5, tol=0, callback=lambda at: seen.append((at.sweep, at.elbo)))
    ends = [elbo for sweep, elbo in seen if sweep == 5]
    assert len(set(ends)) == 4
    assert fit.elbo == max(ends)
    assert ends[0] == model.fit(data, max_sweeps=5, tol=0).elbo


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_starting_values_decide_which_component_is_which(order):
    for init in ({"mu": CENTRES[order]}, {"z": np.argsort(order)[CLUSTER]}):
        assert MIXTURE.fit(DATA, init=init)["mu"].mean == pytest.approx(CENTRES[order], abs=0.3)


def test_a_fit_goes_on_from_another_and_leaves_it_unchanged():
    early = MIXTURE.fit(DATA, init={"mu": CENTRES / 10}, max_sweeps=2, tol=0)
    means = early["mu"].mean.copy()
    later = MIXTURE.fit(DATA, init=early)
    assert later.history[0] >= early.elbo
    assert later.elbo == pytest.approx(MIXTURE.fit(DATA, init={"mu": CENTRES / 10}).elbo, abs=1e-4)
    assert np.array_equal(early["mu"].mean, means)


def test_a_fit_starts_another_on_more_rows():
    part = MIXTURE.fit({"x": DATA["x"][:45]})
    assert MIXTURE.fit(DATA, init=part)["mu"].mean == pytest.approx(part["mu"].mean, abs=0.4)


def test_no_tolerance_runs_every_sweep_without_a_warning():
    assert len(MIXTURE.fit(DATA, max_sweeps=150, tol=0).history) == 150


def test_stopping_early_warns_at_the_callers_line():
    with pytest.warns(ppl.ConvergenceWarning, match="max_sweeps") as caught:
        fit = MIXTURE.fit(DATA, init={"mu": CENTRES / 10}, max_sweeps=2)
    assert not fit.converged and len(fit.history) == 2
    assert caught[0].filename == __file__


@pytest.mark.parametrize("sd", [1.0, 10.0, 100.0, 1000.0])
def test_a_slow_creep_is_not_called_converged(sd):
    """Two halves of one sum, kept apart. Each sweep closes only about 2 / sd² of the way to the optimum."""
    with ppl.Model() as model:
        ppl.Normal("y", ppl.Normal("a", 0.0, sd=sd) + ppl.Normal("b", 0.0, sd=sd), sd=1.0, observed=True)
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        fit = model.fit({"y": 3 * sd}, blocks=[["a"], ["b"]])
    correlation = 1 / (1 + sd**-2)
    optimum = stats.norm.logpdf(3 * sd, 0, np.sqrt(2 * sd**2 + 1)) + np.log1p(-(correlation**2)) / 2
    assert fit.converged or sd > 100
    assert fit.converged == (optimum - fit.elbo < 1e-4)


@pytest.mark.parametrize("shape", [1e-3, 1e-6])
def test_a_weak_variance_is_followed_to_its_optimum(shape):
    """With the effects solved, the bound is a function of their expected precision alone."""
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", shape, rate=shape)
        with ppl.Plate("n"):
            ppl.Normal("y", ppl.Normal("effect", 0.0, precision=tau), sd=1.0, observed=True)
    y = 1.05 * stats.zscore(np.random.default_rng(0).normal(size=2000))

    def loss(log_tau):
        return shape * (np.exp(log_tau) - log_tau) - stats.norm.logpdf(y, 0, np.sqrt(1 + np.exp(-log_tau))).sum()

    fit = model.fit({"y": y}, refine=False)
    assert fit.converged
    assert loss(np.log(fit["tau"].mean)) == pytest.approx(optimize.minimize_scalar(loss, (0, 3)).fun, abs=0.01)


def test_a_callback_sees_each_sweep_and_the_fit_so_far():
    seen = []
    fit = MIXTURE.fit(DATA, init={"mu": CENTRES / 10}, callback=seen.append)
    assert [(at.sweep, at.elbo) for at in seen] == list(enumerate(fit.history, 1))
    second = MIXTURE.fit(DATA, init={"mu": CENTRES / 10}, max_sweeps=2, tol=0)
    assert np.array_equal(seen[1].fit()["z"].mean, second["z"].mean)


@pytest.mark.parametrize("progress", [True, False, None])
def test_the_bar_stays_out_of_logs_unless_asked_for(progress, capsys, force):
    force(seconds_before_bar=0.0)
    MIXTURE.fit(DATA, progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert "Gaussian mixture" in err if progress else not err


@pytest.mark.parametrize(("seconds", "shown"), [(-1.0, True), (np.inf, False)])
def test_a_terminal_gets_a_bar_once_a_fit_is_long(seconds, shown, capsys, monkeypatch, force):
    force(seconds_before_bar=seconds)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    MIXTURE.fit(DATA)
    assert ("sweeps" in capsys.readouterr().err) == shown


def test_ctrl_c_gives_the_fit_so_far():
    def press(at):
        if at.sweep == 3:
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.warns(ppl.ConvergenceWarning, match="interrupted"):
        fit = MIXTURE.fit(DATA, tol=0, callback=press)
    assert not fit.converged
    assert np.array_equal(fit["z"].mean, MIXTURE.fit(DATA, max_sweeps=3, tol=0)["z"].mean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restarts": 0}, "restarts"),
        ({"seed": -1}, "seed"),
        ({"seed": 1.5}, "seed"),
        ({"max_sweeps": True}, "max_sweeps"),
        ({"tol": -1.0}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"threads": 0}, "threads"),
        ({"callback": "print"}, "callback"),
        ({"iterations": 5}, "iterations"),
        ({"blocks": ["mu", "pi"]}, "blocks"),
        ({"blocks": [["mu", "pi"]]}, "'pi'"),
        ({"blocks": [["nu"]]}, "'nu'"),
        ({"init": [1, 2]}, "init"),
        ({"init": {"nu": 0.0}}, "'nu'"),
        ({"init": {"mu": np.zeros((2, 5))}}, "'mu'"),
        ({"init": {"pi": [0.5, 0.5, 0.5]}}, "'pi'"),
        ({"weights": {"n": [1.0]}}, "'n'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ppl.Error, match=message):
        MIXTURE.fit(DATA, **options)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_is_held_to_one_thread_and_then_restored_even_by_a_failure():
    def fail(at):
        raise LookupError(blas_threads())

    with threadpool_limits(2, "blas"):
        before = blas_threads(), threading.active_count()
        MIXTURE.fit(DATA, threads=2)
        with pytest.raises(LookupError, match=r"\{1\}"):
            MIXTURE.fit(DATA, callback=fail)
        assert (blas_threads(), threading.active_count()) == before


def test_no_rows_is_an_error_that_names_the_plate():
    with pytest.raises(ppl.DataError, match="'n' has no members"):
        MIXTURE.fit({"x": np.empty((0, 2))})


def test_one_row_goes_to_one_component():
    """The bound is then the log of that component's share of the evidence, which is a Student-t."""
    fit = MIXTURE.fit({"x": [[1.0, 2.0]]})
    evidence = stats.multivariate_t([0, 0], 101 / 2 * np.eye(2), df=2).logpdf([1, 2])
    assert fit.elbo == pytest.approx(evidence - np.log(3))


@pytest.mark.parametrize("x", [[[0.0, 0.0], [5.0, 5.0]], [[1.0, 1.0]] * 4], ids=["two rows", "equal rows"])
def test_more_components_than_rows(x):
    """The bound reaches the joint probability of the rows all together, or all apart, whichever is higher."""
    fit, x = gmm.model(components=10).fit({"x": x}), np.array(x)
    together = sequence([0] * len(x), 10, 0.01) + normal_wishart_evidence(x, 0.01)
    apart = sequence(range(len(x)), 10, 0.01) + sum(normal_wishart_evidence([row], 0.01) for row in x)
    assert fit.converged
    assert fit.elbo == pytest.approx(max(together, apart), abs=1e-4)


def test_a_factorization_of_one_cell():
    fit = mf.model(rank=3).fit({"user": ["a"], "item": ["b"], "rating": [4.0]})
    assert fit.converged
    assert fit["mu"].mean == pytest.approx(4, abs=min(1, fit["mu"].var ** 0.5))


@pytest.mark.parametrize("is_given", [False, True])
def test_a_start_with_no_spread_is_never_scored(is_given):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(300, 0.05), 3) + 1e-6
    topics /= topics.sum(1, keepdims=True)
    counts = rng.multinomial(30, rng.dirichlet(np.full(3, 0.3), 60) @ topics)
    fit = lda.model(3).fit({"w": sparse.csr_array(counts)}, init={"beta": topics} if is_given else None)
    assert (np.diff(fit.history) >= 0).all()


def test_a_selector_with_one_possible_state_fits_as_an_index_does():
    def authored(is_indexed):
        with ppl.Model() as model:
            topic, word, doc, author = (
                ppl.Plate("topic", 2),
                ppl.Plate("word"),
                ppl.Plate("doc"),
                ppl.Plate("author", 3),
            )
            with topic:
                beta = ppl.Dirichlet("beta", 0.5, over=word)
            with author:
                theta = ppl.Dirichlet("theta", 0.5, over=topic)
            with doc:
                by = ppl.Index("by", author) if is_indexed else ppl.Data("by", over=author)
                with ppl.Plate("token", within=doc):
                    z = ppl.Categorical("z", theta[by if is_indexed else ppl.Categorical("x", by)])
                    ppl.Categorical("w", beta[z], observed=True)
        return model

    by = np.arange(30) % 3
    words = np.array([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5], [0.25] * 4])
    counts = sparse.csr_array(np.random.default_rng(0).multinomial(20, words[by]))
    fit = authored(False).fit({"w": counts, "by": np.eye(3)[by]}, blocks=[["x"], ["z"]])
    assert fit.elbo == pytest.approx(authored(True).fit({"w": counts, "by": by}, refine=False).elbo, abs=1e-3)
    assert np.array_equal(np.ravel(fit["x"].mode), by[counts.tocoo().row])
