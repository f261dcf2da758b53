"""Changes to the data or its form that must leave the optimum alone."""

import numpy as np
import pytest
from helpers.examples import EXAMPLES, mixture, ratings, topics
from helpers.properties import LARGE_DATA_PATHS
from scipy import integrate, sparse, special, stats

import ppl
from ppl.examples import gmm
from ppl.thresholds import thresholds

TIGHT = 1e-9


@pytest.fixture(params=[{}, LARGE_DATA_PATHS], ids=["small", "large"])
def paths(request):
    """The code that small data gets, or that large data would."""
    with thresholds.forced(**{**request.param, "tile_entries": 256, "thread_work": 2**20}):
        yield


def on_a_grid(values):
    """So that adding 1e9 loses no digit of the data itself."""
    return np.round(values * 1024) / 1024


def mixture_in(unit, offset):
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 3)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            precision = ppl.Wishart("Lambda", 3.0, scale=unit**-2, over=d)
            mu = ppl.MvNormal("mu", offset, precision=0.01 * precision)
        with n:
            z = ppl.Categorical("z", pi)
            ppl.MvNormal("x", mu[z], precision=precision[z], observed=True)
    fit = model.fit({"x": (x := on_a_grid(mixture().data["x"])) * unit + offset}, tol=TIGHT)
    return fit.elbo + x.size * np.log(unit), fit["z"].mean @ (fit["mu"].mean - offset) / unit


def regression_in(unit, offset):
    with ppl.Model() as model:
        d, b = ppl.Plate("d"), ppl.Normal("b", offset, sd=10 * unit)
        with d:
            w = ppl.Normal("w", 0.0, precision=ppl.Gamma("alpha", 1.0, rate=unit**2))
        tau = ppl.Gamma("tau", 1.0, rate=unit**2)
        with ppl.Plate("n"):
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3))
    fit = model.fit({"x": x, "y": on_a_grid(rng.normal(x @ [2, 0, -1])) * unit + offset}, tol=TIGHT)
    return fit.elbo + len(x) * np.log(unit), fit["w"].mean / unit


def factorization_in(unit, offset):
    with ppl.Model() as model:
        user, item, k = ppl.Plate("user"), ppl.Plate("item"), ppl.Plate("k", 1)
        mu, tau = ppl.Normal("mu", offset, sd=10 * unit), ppl.Gamma("tau", 1.0, rate=unit**2)
        alpha = ppl.Gamma("alpha", 1.0, rate=unit**2)
        with user, k:
            u = ppl.Normal("u", 0.0, precision=alpha)
        with item, k:
            v = ppl.Normal("v", 0.0, sd=1.0)
        with ppl.Plate("cell"):
            mean = mu + u[ppl.Index("user", user)] @ v[ppl.Index("item", item)]
            ppl.Normal("rating", mean, precision=tau, observed=True)
    data = ratings().data
    fit = model.fit({**data, "rating": on_a_grid(data["rating"]) * unit + offset}, tol=TIGHT)
    return fit.elbo + len(data["rating"]) * np.log(unit), fit["u"].mean @ fit["v"].mean.T / unit


@pytest.mark.parametrize("fit_in", [pytest.param(mixture_in, marks=pytest.mark.slow), regression_in, factorization_in])
def test_units_and_offsets(fit_in, paths):
    bound, means = fit_in(1.0, 0.0)
    for unit, offset in [(1e-8, 0.0), (1e8, 0.0), (1.0, 1e9)]:
        other_bound, other_means = fit_in(unit, offset)
        assert other_bound == pytest.approx(bound, abs=1e-4)
        assert other_means == pytest.approx(means, abs=1e-3)


@pytest.mark.parametrize("diagonal", [False, True])
def test_tight_clusters_far_apart_keep_their_width(diagonal, paths):
    with ppl.Model() as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 2)
        with k:
            mu = ppl.MvNormal("mu", 0.0, precision=1e-14, over=d)
            if not diagonal:
                precision = ppl.Wishart("precision", 2.0, scale=1e12, over=d)
            else:
                with d:
                    precision = ppl.Gamma("precision", 1.0, rate=1e-12)
        with n:
            z = ppl.Categorical("z", 0.5, over=k)
            ppl.MvNormal("x", mu[z], precision=precision[z], observed=True)
    noise = np.random.default_rng(0).normal(0, 1e-3, (2, 50, 2))
    fit = model.fit({"x": np.concatenate([noise[0], noise[1] + 1e6])}, refine=False)
    found = fit["precision"].mean[fit["mu"].mean[:, 0].argsort()]
    variances = 1 / found if diagonal else np.einsum("kdd->kd", np.linalg.inv(found))
    # The prior is worth two rows, and the uncertain centre costs one.
    assert variances == pytest.approx(noise.var(1) * 50 / 51, rel=1e-4)


def best_bound(model, data, **options):
    return pytest.approx(model.fit(data, tol=TIGHT, refine=False, **options).elbo, abs=1e-6)


@pytest.mark.parametrize("example", [mixture, ratings])
def test_shuffled_rows(example, paths):
    subject = example()
    model, shuffled = (
        subject.declare(ppl),
        {k: np.random.default_rng(0).permutation(v) for k, v in subject.data.items()},
    )
    assert model.fit(shuffled, tol=TIGHT, refine=False).elbo == best_bound(model, subject.data)


def test_counts_lists_and_a_shuffled_long_table(paths):
    subject = topics()
    model, counts = subject.declare(ppl), subject.data["w"].toarray().astype(int)
    lists = [np.repeat(np.arange(len(row)), row).tolist() for row in counts]
    doc, word = np.random.default_rng(0).permutation([(d, w) for d, words in enumerate(lists) for w in words]).T
    expected = best_bound(model, subject.data)
    assert [model.fit(data, tol=TIGHT, refine=False).elbo for data in ({"w": lists}, {"doc": doc, "w": word})] == [
        expected
    ] * 2


def test_sparse_and_dense_counts(paths):
    with ppl.Model() as model:
        row, column = ppl.Plate("row"), ppl.Plate("column")
        with row:
            a = ppl.Gamma("a", 1.0, rate=1.0)
        with column:
            b = ppl.Gamma("b", 2.0, rate=1.0)
        with row, column:
            ppl.Poisson("y", a * b, observed=True)
    y = np.random.default_rng(0).poisson(0.5, (6, 5))
    assert model.fit({"y": sparse.csr_array(y)}, tol=TIGHT, refine=False).elbo == best_bound(model, {"y": y})


@pytest.mark.parametrize("method", ["vb", "map"])
def test_a_parents_weight_does_not_change_the_posterior_of_rows_that_it_sums(method):
    with ppl.Model() as model, ppl.Plate("group") as group:
        with ppl.Plate("row", within=group) as row:
            part = ppl.Data("x") * ppl.Normal("w", 0.0, sd=1.0)
        ppl.Normal("y", ppl.sum(part, over=row), sd=1.0, observed=True)
    x, y = [[1.0, -0.5, 0.3], [0.7, 2.0]], [2.0, -1.0]
    fit = model.fit({"x": x, "y": y}, weights={"group": [3.0, 2.0]}, method=method)
    exact = [np.multiply(own, seen) / (1 + np.dot(own, own)) for own, seen in zip(x, y, strict=True)]
    np.testing.assert_allclose(fit["w"].mean, np.concatenate(exact), atol=1e-3)


def test_splitting_copies_that_never_meet_keeps_a_bound_for_each_state():
    with ppl.Model() as model, ppl.Plate("group"):
        effect = ppl.where(ppl.Bernoulli("on", 0.5), ppl.Normal("w", 0.0, sd=1.0), 0.0)
        ppl.Binomial("y", 12, logits=effect, observed=True)
    y, w = np.array([1, 6, 10]), np.linspace(-8, 8, 4001)
    slab = integrate.trapezoid(stats.binom.pmf(y[:, None], 12, special.expit(w)) * stats.norm.pdf(w), w)
    fit = model.fit({"y": y}, independent={"on": ["group"]})
    np.testing.assert_allclose(fit["on"].mean, slab / (slab + stats.binom.pmf(y, 12, 0.5)), atol=2e-3)


def test_weights_repeated_rows_and_rows_that_are_all_gaps(paths):
    model, x, weights = gmm.model(3, concentration=1.0), mixture().data["x"], np.arange(30) % 4
    expected, repeated = best_bound(model, {"x": x}, weights={"n": weights}), x.repeat(weights, 0)
    assert model.fit({"x": repeated}, tol=TIGHT, refine=False).elbo == expected
    assert model.fit({"x": np.insert(repeated, [0, 7, 7], np.nan, 0)}, tol=TIGHT, refine=False).elbo == expected


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_number_of_threads_changes_no_bit(example):
    subject = example()
    with thresholds.forced(**LARGE_DATA_PATHS):
        model = subject.declare(ppl)
        one, three = (model.fit(subject.data, threads=threads, max_sweeps=3, tol=0) for threads in (1, 3))
        np.testing.assert_array_equal(one.history, three.history)
        np.testing.assert_equal(*({name: dict(f.arrays) for name, f in fit.factors.items()} for fit in (one, three)))
