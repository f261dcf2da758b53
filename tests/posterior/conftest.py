import numpy as np
import pytest

import ppl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def normal_gamma():
    with ppl.Model() as model:
        tau = ppl.Gamma("tau", 1.0, rate=1.0)
        mu = ppl.Normal("mu", 0.0, precision=tau)
        with ppl.Plate("n"):
            ppl.Normal("x", mu, precision=tau, observed=True)
    return model, mu, tau


@pytest.fixture(scope="session")
def normal_wishart():
    with ppl.Model() as model:
        d = ppl.Plate("d", 2)
        precision = ppl.Wishart("Lambda", 3.0, scale=1.0, over=d)
        mu = ppl.MvNormal("mu", 0.0, precision=precision, over=d)
        with ppl.Plate("n"):
            ppl.MvNormal("x", mu, precision=precision, observed=True)
    return model


@pytest.fixture(scope="session")
def regression():
    with ppl.Model() as model:
        d = ppl.Plate("d", ["a", "b"])
        b, tau = ppl.Flat("b"), ppl.Jeffreys("tau")
        with d:
            w = ppl.Flat("w")
        with ppl.Plate("n"):
            ppl.Normal("y", b + ppl.Data("x", over=d) @ w, precision=tau, observed=True)
    return model, b, w


@pytest.fixture(scope="session")
def groups():
    """y ~ N(u[g], 1), u ~ N(mu, 4), mu ~ N(0, 9): one Gaussian block."""
    with ppl.Model() as model:
        group, mu = ppl.Plate("group"), ppl.Normal("mu", 0.0, variance=9.0)
        with group:
            u = ppl.Normal("u", mu, variance=4.0)
        with ppl.Plate("n"):
            ppl.Normal("y", u[ppl.Index("g", group)], variance=1.0, observed=True)
    return model, mu, u


@pytest.fixture(scope="session")
def mixture():
    with ppl.Model() as model:
        k = ppl.Plate("k", 2)
        pi = ppl.Dirichlet("pi", 1.0, over=k)
        with k:
            tau = ppl.Gamma("tau", 2.0, rate=2.0)
            mu = ppl.Normal("mu", 0.0, precision=0.01 * tau)
        with ppl.Plate("n"):
            z = ppl.Categorical("z", pi)
            ppl.Normal("x", mu[z], precision=tau[z], observed=True)
    return model


@pytest.fixture(scope="session")
def factorization():
    with ppl.Model() as model:
        user, item, k = ppl.Plate("user"), ppl.Plate("item"), ppl.Plate("k", 2)
        tau = ppl.Gamma("tau", 20.0, rate=5.0)
        with user, k:
            u = ppl.Normal("u", 0.0, sd=1.0)
        with item, k:
            v = ppl.Normal("v", 0.0, sd=1.0)
        with ppl.Plate("row"):
            ppl.Normal("y", u[ppl.Index("user", user)] @ v[ppl.Index("item", item)], precision=tau, observed=True)
    return model
