"""With default options, a fit finds the structure that was planted in simulated data."""

import numpy as np
import pytest
from scipy import linalg, optimize, sparse, stats

import ppl
from ppl.examples import gmm, lda, mf

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def vague(name):
    return ppl.Gamma(name, 1e-3, rate=1e-3)


def matched(found, planted):
    """The rows of `found` that are nearest to those of `planted`, each used once."""
    return optimize.linear_sum_assignment(np.abs(planted[:, None] - found).sum(-1))[1]


def in_use(posterior):
    return int((posterior.mean.var(0) > posterior.var.mean(0)).sum())


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_a_gaussian_mixture_finds_its_clusters_and_empties_the_rest(rng):
    centres = np.array([[-1.5, 0], [0, 1.5], [1.5, 0], [0, -1.5]])
    z = rng.choice(4, 600, p=[0.4, 0.3, 0.2, 0.1])
    x = centres[z] + np.einsum("nij,nj->ni", rng.normal(np.eye(2), 0.2, (4, 2, 2))[z], rng.normal(0, 0.25, (600, 2)))
    fit = gmm.model(components=8).fit({"x": x})
    assert (fit["pi"].mean > 0.01).sum() == 4
    assert (matched(fit["mu"].mean, centres)[z] == fit["z"].mode).mean() > 0.98


def test_small_clusters_are_told_apart_beside_long_ones_that_draw_the_seeds(rng):
    z = np.repeat(np.arange(6), [200, 200, 30, 30, 30, 30])
    centres = np.array([[0, 0], [0, 3], [9, 0], [9, 0.8], [9, 2.2], [9, 3]])
    x = rng.normal(centres[z], np.where(z[:, None] < 2, [2, 0.2], 0.1))
    with ppl.Model() as model:
        k, d = ppl.Plate("k", 6), ppl.Plate("d")
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k, d:
            mu, tau = ppl.Normal("mu", 0.0, sd=10.0), ppl.Gamma("tau", 1.0, rate=1e-3)
        with ppl.Plate("n"):
            state = ppl.Categorical("z", pi)
            with d:
                ppl.Normal("x", mu[state], precision=tau[state], observed=True)
    fit = model.fit({"x": x})
    assert (matched(fit["mu"].mean, centres)[z] == fit["z"].mode).mean() > 0.98


def test_lda_finds_its_topics(rng):
    topics = rng.dirichlet(np.full(60, 0.1), 4)
    counts = rng.multinomial(80, rng.dirichlet(np.full(4, 0.3), 150) @ topics)
    found = lda.model(topics=4, alpha=0.3, eta=0.1).fit({"w": sparse.csr_array(counts)})["beta"].mean
    assert np.abs(found[matched(found, topics)] - topics).sum(1).max() < 0.2


def test_a_factorization_finds_its_rank_and_fills_the_gaps(rng):
    biases = 3 + rng.normal(size=(60, 1)) + rng.normal(size=40)
    matrix = biases + rng.normal(size=(60, 2)) @ rng.normal(size=(2, 40))
    i, j = np.nonzero(rng.random(matrix.shape) < 0.5)
    fit = mf.model(rank=5).fit({"user": i, "item": j, "rating": rng.normal(matrix[i, j], 0.3)})
    filled = fit["mu"].mean + fit["a"].mean[:, None] + fit["b"].mean + fit["u"].mean @ fit["v"].mean.T
    assert in_use(fit["u"]) == 2
    assert rms(filled - matrix) < 0.2
    assert fit["tau"].mean ** -0.5 == pytest.approx(0.3, rel=0.15)


def test_dawid_skene_beats_the_majority(rng):
    with ppl.Model() as model:
        question, worker, k = ppl.Plate("question"), ppl.Plate("worker"), ppl.Plate("k", 4)
        said = ppl.Plate("said", like=k)
        pi, prior = ppl.Dirichlet("pi", 1.0, over=k), ppl.Data("prior", 1 + 3 * np.eye(4), over=(k, said))
        with worker, k:
            confusion = ppl.Dirichlet("confusion", prior, over=said)
        with question:
            z = ppl.Categorical("z", pi)
        with ppl.Plate("row"):
            i, j = ppl.Index("question", question), ppl.Index("worker", worker)
            ppl.Categorical("answer", confusion[j, z[i]], observed=True)
    truth, skill = rng.integers(4, size=300), np.array([0.9, 0.8, 0.7, 0.1, 0.1, 0.0, 0.0, 0.0])
    answers = np.where(rng.random((300, 8)) < skill, truth[:, None], rng.integers(4, size=(300, 8)))
    i, j = np.indices(answers.shape).reshape(2, -1)
    fit = model.fit({"question": i, "worker": j, "answer": answers.ravel()})
    assert (fit["z"].mode == truth).mean() > max(0.93, (stats.mode(answers, axis=1).mode == truth).mean())


def test_a_tensor_factorization_finds_its_rank(rng):
    with ppl.Model() as model:
        user, item, month, r = ppl.Plate("user"), ppl.Plate("item"), ppl.Plate("month"), ppl.Plate("r", 5)
        mu, tau = ppl.Normal("mu", 0.0, sd=100.0), vague("tau")
        with r:
            alpha = vague("alpha")
        with user, r:
            u = ppl.Normal("u", 0.0, precision=alpha)
        with item, r:
            v = ppl.Normal("v", 0.0, sd=1.0)
        with month, r:
            w = ppl.Normal("w", 1.0, sd=1.0)
        with ppl.Plate("row"):
            i, j, t = ppl.Index("user", user), ppl.Index("item", item), ppl.Index("month", month)
            ppl.Normal("rating", mu + ppl.sum(u[i] * v[j] * w[t], over=r), precision=tau, observed=True)
    tensor = 3 + np.einsum("ir,jr,tr", rng.normal(size=(25, 2)), rng.normal(size=(20, 2)), rng.normal(1, 1, (6, 2)))
    i, j, t = np.nonzero(rng.random(tensor.shape) < 0.4)
    fit = model.fit({"user": i, "item": j, "month": t, "rating": rng.normal(tensor[i, j, t], 0.3)})
    assert in_use(fit["u"]) == 2
    assert rms(fit["mu"].mean + np.einsum("ir,jr,tr", *(fit[name].mean for name in "uvw")) - tensor) < 0.15


@pytest.mark.parametrize("lines", [[[0, 2], [0, -2]], [[50, 1], [55, 1]]], ids=["crossing", "parallel"])
def test_a_mixture_of_regressions_finds_its_lines(rng, lines):
    with ppl.Model() as model:
        n, k = ppl.Plate("n"), ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            a, b, tau = ppl.Normal("a", 0.0, sd=100.0), ppl.Normal("b", 0.0, sd=100.0), vague("tau")
        with n:
            z = ppl.Categorical("z", pi)
            ppl.Normal("y", a[z] + b[z] * ppl.Data("x"), precision=tau[z], observed=True)
    lines, z, x = np.array(lines), rng.integers(2, size=300), rng.normal(0, 3, 300)
    fit = model.fit({"x": x, "y": rng.normal(lines[z, 0] + lines[z, 1] * x, 0.5)})
    found = np.column_stack([fit["a"].mean, fit["b"].mean])
    assert found[matched(found, lines)] == pytest.approx(lines, abs=0.2)


def test_relevance_determination_keeps_the_inputs_that_matter(rng):
    with ppl.Model() as model:
        n, d = ppl.Plate("n"), ppl.Plate("d")
        b, tau = ppl.Normal("b", 0.0, sd=100.0), vague("tau")
        with d:
            w = ppl.Normal("w", 0.0, precision=vague("alpha"))
        with n:
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    planted, x = np.array([3, -2, 1, *[0] * 12]), rng.normal(size=(80, 15))
    fit = model.fit({"x": x, "y": rng.normal(5 + x @ planted, 0.5)})
    assert fit["w"].mean == pytest.approx(planted, abs=0.2)
    assert fit["alpha"].mean[3:].min() > 10 * fit["alpha"].mean[:3].max()


def test_factor_analysis_finds_its_subspace_through_gaps(rng):
    with ppl.Model() as model:
        n, d, q = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("q", 5)
        with q:
            alpha = vague("alpha")
        with d:
            mu, tau = ppl.Normal("mu", 0.0, sd=10.0), vague("tau")
            with q:
                w = ppl.Normal("w", 0.0, precision=alpha)
        with n, q:
            z = ppl.Normal("z", 0.0, sd=1.0)
        with n, d:
            ppl.Normal("x", mu + w @ z, precision=tau, observed=True)
    loadings, noise = rng.normal(size=(10, 2)), rng.uniform(0.3, 0.7, 10)
    x = rng.normal(rng.normal(size=10) + rng.normal(size=(200, 2)) @ loadings.T, noise)
    fit = model.fit({"x": np.where(rng.random(x.shape) < 0.2, np.nan, x)})
    assert in_use(fit["z"]) == 2
    assert linalg.subspace_angles(fit["w"].mean[:, fit["alpha"].mean.argsort()[:2]], loadings).max() < 0.15
    assert fit["tau"].mean ** -0.5 == pytest.approx(noise, abs=0.15)


def test_a_topographic_map_follows_a_curve(rng):
    points, centres = np.linspace(-1, 1, 30), np.linspace(-1, 1, 6)
    with ppl.Model() as model:
        n, d, node, basis = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("node", 30), ppl.Plate("basis", 6)
        tau, phi = vague("tau"), ppl.Data("phi", np.exp(-2 * (points[:, None] - centres) ** 2), over=(node, basis))
        with d, basis:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with n:
            z = ppl.Categorical("z", 1 / node.size, over=node)
            with d:
                ppl.Normal("x", phi[z] @ w, precision=tau, observed=True)
    t = rng.uniform(-1, 1, 200)
    fit = model.fit({"x": rng.normal(np.column_stack([2 * t, np.cos(2 * t), t**3]), 0.1)})
    assert abs(stats.spearmanr(fit["z"].mean @ points, t).statistic) > 0.98
    assert fit["tau"].mean ** -0.5 == pytest.approx(0.1, rel=0.2)
