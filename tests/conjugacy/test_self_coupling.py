"""Variables that are conjugate one member at a time, against exact integration and direct maximisation."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppl

INPUTS, RANK, ROWS, NOISE = 3, 2, 40, 0.5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, INPUTS))
Y = X[:, 0] - 2 * X[:, 0] * X[:, 1] + X[:, 1] * X[:, 2] + NOISE * RNG.normal(size=ROWS)


def factorization_machine(prior=lambda name: ppl.Normal(name, 0.0, sd=1.0)):
    with ppl.Model() as model:
        p, k = ppl.Plate("p", INPUTS), ppl.Plate("k", RANK)
        with p:
            w = ppl.Normal("w", 0.0, sd=1.0)
            with k:
                v = prior("v")
        with ppl.Plate("n"):
            x = ppl.Data("x", over=p)
            pairs = ppl.sum(ppl.sum(x * v, over=p) ** 2 - ppl.sum((x * v) ** 2, over=p), over=k) / 2
            ppl.Normal("y", x @ w + pairs, sd=NOISE, observed=True)
    return model


def log_likelihood(v, w, weights=1.0):
    """Over any leading axes of v (..., inputs, rank) and w (..., inputs)."""
    mean = w @ X.T + ((X @ v) ** 2 - X**2 @ v**2).sum(-1) / 2
    return (weights * stats.norm.logpdf(Y, mean, NOISE)).sum(-1)


def elbo(means, roots, weights):
    """The ELBO of independent Gaussians over each input's (v, w). The integrand is quadratic in each, so ± nodes do."""
    size = RANK + 1
    offsets = np.sqrt(size) * np.concatenate([np.eye(size), -np.eye(size)])
    nodes = means[:, None] + offsets @ roots.swapaxes(1, 2)
    values = np.array(list(product(*nodes)))
    log_joint = log_likelihood(values[..., :RANK], values[..., RANK], weights) + stats.norm.logpdf(values).sum((1, 2))
    return log_joint.mean() + np.linalg.slogdet(roots)[1].sum() + INPUTS * size * np.log(2 * np.pi * np.e) / 2


@pytest.mark.parametrize("weights", [np.ones(ROWS), RNG.integers(0, 4, ROWS).astype(float)], ids=["plain", "weighted"])
def test_a_factorization_machine_ends_at_a_maximum_of_its_elbo(weights):
    options = {"weights": {"n": weights}, "independent": {"v": ["p"], "w": ["p"]}, "blocks": [["v", "w"]]}
    fit = factorization_machine().fit({"x": X, "y": Y}, tol=1e-12, max_sweeps=5000, **options)
    means = np.column_stack([fit["v"].mean, fit["w"].mean])
    lower = np.tril_indices(RANK + 1)

    def loss(numbers):
        roots = np.zeros((INPUTS, RANK + 1, RANK + 1))
        roots[:, *lower] = numbers[means.size :].reshape(INPUTS, -1)
        return -elbo(numbers[: means.size].reshape(means.shape), roots, weights)

    best = optimize.minimize(loss, np.r_[means.ravel(), np.tile(0.1 * np.eye(RANK + 1)[lower], INPUTS)])
    assert fit.elbo == pytest.approx(-best.fun, abs=1e-4)


def test_the_default_blocks_of_a_factorization_machine_find_its_interactions():
    fit = factorization_machine().fit({"x": X, "y": Y})
    assert fit.converged
    assert np.sqrt(np.mean((fit.predict("y", {"x": X}).mean - Y) ** 2)) < 1.2 * NOISE


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (lambda name: ppl.Normal(name, 0.0, sd=1.0), stats.norm.logpdf),
        (lambda name: ppl.StudentT(name, 4.0, 0.0, sd=1.0), stats.t(4).logpdf),
    ],
    ids=["conjugate", "not conjugate"],
)
def test_the_mode_of_a_factorization_machine(prior, log_prior):
    fit = factorization_machine(prior).fit({"x": X, "y": Y}, method="map", tol=1e-13, max_sweeps=5000)

    def loss(numbers):
        v, w = numbers[INPUTS:].reshape(INPUTS, RANK), numbers[:INPUTS]
        return -log_likelihood(v, w) - log_prior(v).sum() - stats.norm.logpdf(w).sum()

    found = np.r_[fit["w"].mean, np.ravel(fit["v"].mean)]
    assert loss(found) == pytest.approx(optimize.minimize(loss, found + 0.01).fun, abs=1e-4)


def test_triples_of_discrete_members_against_enumeration():
    """Each count depends on three members, some of which are the same one."""
    members, rates = 4, np.exp(RNG.normal(0.5, 0.4, (2, 2, 2)))
    triples = RNG.integers(members, size=(12, 3))
    counts = RNG.poisson(2.0, len(triples))
    with ppl.Model() as model:
        node, k = ppl.Plate("node", members), ppl.Plate("k", 2)
        with node:
            z = ppl.Categorical("z", [0.4, 0.6], over=k)
        with k, ppl.Plate("l", like=k), ppl.Plate("m", like=k):
            rate = ppl.Data("rate")
        with ppl.Plate("n"):
            a, b, c = (ppl.Index(name, node) for name in "abc")
            ppl.Poisson("y", rate[z[a], z[b], z[c]], observed=True)
    data = {"rate": rates, "y": counts, **dict(zip("abc", triples.T, strict=True))}
    fit = model.fit(data, independent={"z": ["node"]}, tol=1e-13)
    states = np.array(list(product(range(2), repeat=members)))
    log_joint = np.log([0.4, 0.6])[states].sum(1)
    log_joint += stats.poisson.logpmf(counts, rates[*np.moveaxis(states[:, triples], -1, 0)]).sum(1)
    probabilities = np.asarray(fit["z"].mean)
    q = probabilities[np.arange(members), states].prod(1)
    assert fit.elbo == pytest.approx(q @ (log_joint - np.log(q)))
    for member in range(members):
        given = [np.average(log_joint, weights=q * (states[:, member] == value)) for value in range(2)]
        assert_allclose(probabilities[member], special.softmax(given), atol=1e-5)
