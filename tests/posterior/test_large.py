"""Routes that are taken only to save time or memory give what the plain formulas give."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

import ppl
from ppl.examples import lda


def test_marginal_of_a_joint_block_never_holds_the_joint_table():
    rows, states = 8_000, 30
    with ppl.Model() as model:
        a, b, word = ppl.Plate("a", states), ppl.Plate("b", states), ppl.Plate("word", 5)
        first = ppl.Data("first", over=a)
        with a:
            second = ppl.Data("second", over=b)
        with b:
            third = ppl.Data("third", over=word)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", second[ppl.Categorical("x", first)])
            ppl.Categorical("w", third[z], observed=True)
    rng = np.random.default_rng(0)
    first, second = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    third, w = rng.dirichlet(np.ones(5), states), rng.integers(5, size=rows)
    fit = model.fit({"first": first, "second": second, "third": third, "w": w})
    assert fit.exact

    tracemalloc.start()
    x, z = fit["x"].mean, fit["z"].mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    joint = np.einsum("a,ab,bw->wab", first, second, third)
    joint /= joint.sum((1, 2), keepdims=True)
    assert_allclose(x, joint.sum(2)[w])
    assert_allclose(z, joint.sum(1)[w])
    assert peak < 8 * rows * states**2 / 2


def test_class_probabilities_of_more_rows_than_a_tile_holds():
    with ppl.Model() as model:
        k, d = ppl.Plate("k", 3), ppl.Plate("d", 2)
        with k, d:
            mu = ppl.Normal("mu", 0.0, sd=5.0)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", 1 / 3, over=k, observed=True)
            with d:
                ppl.Normal("x", mu[z], sd=1.0, observed=True)
    rng = np.random.default_rng(0)
    fit = model.fit({"z": np.arange(9) % 3, "x": rng.normal(size=(9, 2))})
    x = rng.normal(size=(100_000, 2))
    logits = stats.norm(fit["mu"].mean, np.sqrt(1 + fit["mu"].var)).logpdf(x[:, None]).sum(-1)
    assert_allclose(fit.predict("z", {"x": x}).mean, special.softmax(logits, 1))


def test_inferred_members_are_near_the_fixed_point_of_their_updates():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(30, 0.1), 3)
    documents = [rng.choice(30, 40, p=rng.dirichlet(np.ones(3)) @ topics).tolist() for _ in range(60)]
    fit = lda.model(3, 0.5, 0.1).fit({"w": documents})
    beta, theta = fit["beta"].params["concentration"], fit.infer({"w": documents[:20]})["theta"]
    logs = special.psi(beta) - special.psi(beta.sum(1, keepdims=True))
    for words, mean, sd in zip(documents, theta.mean, theta.sd, strict=False):
        columns, gamma = [fit.coords["word"].tolist().index(word) for word in words], np.ones(3)
        for _ in range(300):
            gamma = 0.5 + special.softmax(special.psi(gamma)[:, None] + logs[:, columns], 0).sum(1)
        assert (np.abs(mean - gamma / gamma.sum()) < 0.05 * sd).all()
