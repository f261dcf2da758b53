"""Programs that pass a limit, each with what its refusal must say.

cd tests && python -m helpers.oversized   # runs them under a cap on memory and processor time
"""

import json
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

import ppl
from ppl.examples import gmm, lda, mf

CASES = {}
MOST_BYTES, MOST_SECONDS = 3 * 2**30, 120


def refused(message):
    return lambda program: CASES.setdefault(program.__name__, (program, message))


def _normals(count, prefix="a"):
    return [ppl.Normal(f"{prefix}{i}", 0.0, sd=1.0) for i in range(count)]


def _observe(mean):
    ppl.Normal("y", mean, sd=1.0, observed=True)


@refused("at most 2,000 variables, and 'a2000'")
def variables():
    with ppl.Model():
        _normals(10**6)


@refused("'a' has 13 plates")
def plates():
    with ppl.Model():
        ppl.Data("a", over=[ppl.Plate(f"p{i}", 2) for i in range(13)])


@refused("Plate 'k' has size")
def members():
    with ppl.Model():
        ppl.Plate("k", 10**12)


@refused("'a0' is nested over 50 deep")
def depth():
    with ppl.Model():
        reduce(lambda x, _: ppl.sigmoid(x), range(10**6), *_normals(1))


@refused("'a0' has over 20,000 parts")
def doubling():
    with ppl.Model():
        reduce(lambda x, _: ppl.exp(x) + ppl.sigmoid(x), range(40), *_normals(1))


@refused("is nested over 50 deep")
def depth_through_names():
    with ppl.Model():
        reduce(lambda x, i: ppl.Deterministic(f"d{i}", ppl.sigmoid(x)), range(1000), *_normals(1))


@refused("multiplies out to over 100,000 terms")
def terms():
    with ppl.Model() as model:
        _observe(reduce(lambda x, i: x * sum(_normals(10, f"a{i}_")), range(12), 1.0))
    model.derive()


@refused("reads 30 Bernoulli variables")
def switches():
    with ppl.Model() as model:
        ppl.Bernoulli("y", logits=sum(ppl.Bernoulli(f"s{i}", 0.5) for i in range(30)), observed=True)
    model.derive()


@refused("joint states of 'z0', 'z1'")
def states():
    with ppl.Model() as model:
        k = ppl.Plate("k", 100)
        p, level = ppl.Dirichlet("p", 1.0, over=k), ppl.Data("level", np.arange(100.0), over=k)
        ppl.Bernoulli("y", logits=sum(level[ppl.Categorical(f"z{i}", p)] for i in range(4)), observed=True)
    model.fit({"y": 1})


@refused("posterior of .*'u'.* GB")
def posterior():
    mf.model(rank=10**6).fit({"user": np.arange(10**6), "item": np.arange(10**6) % 7, "rating": np.ones(10**6)})


@refused("joint states of 'z'")
def components():
    gmm.model(components=10**8).fit({"x": np.eye(3)})


@refused("posterior of 'Lambda'.* GB")
def matrices():
    gmm.model(components=3).fit({"x": np.zeros((2, 10**6))})


@refused("posterior of 'beta'.* GB")
def vocabulary():
    lda.model(topics=10**5).fit({"w": sparse.eye_array(5, 10**7, dtype=int, format="csr")})


def _diagonal(size, rows):
    with ppl.Model() as model:
        mu = ppl.Normal("mu", 0.0, sd=1.0)
        with ppl.Plate("i", size), ppl.Plate("j", size):
            ppl.Normal("x", mu, sd=1.0, observed=True)
    model.fit(pd.DataFrame({"i": np.arange(rows), "j": np.arange(rows), "x": 1.0}))


@refused("'x', with all the cells of 'i', 'j'.* GB")
def declared_cells():
    _diagonal(10**6, rows=2)


@refused("'x', with all the cells of 'i', 'j'.* GB")
def labelled_cells():
    _diagonal(None, rows=10**6)


@refused("'x', with all the cells of 'n', 'd'.* GB")
def sparse_inputs():
    with ppl.Model() as model:
        d = ppl.Plate("d")
        with d:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with ppl.Plate("n"):
            _observe(ppl.Data("x", over=d) @ w)
    model.fit({"x": sparse.eye_array(10**6, format="csr"), "y": np.ones(10**6)})


@refused("posterior of 'z'.* GB")
def chain_states():
    with ppl.Model() as model:
        k = ppl.Plate("k", 10**6)
        rate = ppl.Data("rate", np.arange(1.0, 10**6 + 1), over=k)
        p = ppl.Dirichlet("p", 1.0, over=k)
        with ppl.Plate("t"):
            z = ppl.Chain("z", ppl.Categorical.dist(p), lambda prev: ppl.Categorical.dist(p))
            ppl.Poisson("y", rate[z], observed=True)
    model.fit({"y": [1, 2]})


@refused("Draws of 'a'.* GB")
def simulation():
    with ppl.Model() as model, ppl.Plate("i"), ppl.Plate("j"):
        ppl.Normal("a", 0.0, sd=1.0)
    model.simulate(sizes={"i": 10**6, "j": 10**6})


@refused("entries of 'a'.* GB")
def unobserved():
    with ppl.Model() as model:
        _observe(mu := ppl.Normal("mu", 0.0, sd=1.0))
        with ppl.Plate("i", 10**6), ppl.Plate("j", 10**6):
            ppl.Normal("a", mu, sd=1.0)
    model.fit({"y": 1.0})["a"].mean  # noqa: B018


@refused("Draws of .* GB")
def draws():
    gmm.model(components=2).fit({"x": np.eye(3)}).sample(10**12)


@refused("draws .* GB")
def gibbs_draws():
    gmm.model(components=2).fit({"x": np.eye(3)}, method="gibbs", draws=10**12)


def _long_regression(rows):
    with ppl.Model() as model:
        b = ppl.Normal("b", 0.0, sd=1.0)
        with ppl.Plate("n"):
            ppl.Normal("a", 0.0, sd=1.0)
            _observe(b * ppl.Data("x"))
    return model.fit({"x": np.ones(rows), "y": np.ones(rows)})


@refused("covariance of 'a'.* GB")
def covariance():
    _long_regression(10**5)["a"].cov  # noqa: B018


@refused("covariance of 'y'.* GB")
def predicted_covariance():
    _long_regression(10**5).predict("y").cov  # noqa: B018


def _unobserved_table(rows, columns):
    with ppl.Model() as model:
        _observe(mu := ppl.Normal("mu", 0.0, sd=1.0))
        with ppl.Plate("i", rows), ppl.Plate("j", columns):
            ppl.Normal("a", mu, sd=1.0)
    return model.fit({"y": 1.0})["a"]


@refused("table of 'a'.* GB")
def table():
    _unobserved_table(10**4, 10**4).to_frame()


@refused("Reading 'a' needs more memory")
def together():
    posterior = _unobserved_table(19_000, 19_000)
    return posterior.interval(), posterior.sd


def _sparse_rate():
    with ppl.Model() as model:
        rate = ppl.Gamma("rate", 1.0, rate=1.0)
        with ppl.Plate("i"), ppl.Plate("j"):
            ppl.Poisson("y", rate, observed=True)
    return model.fit({"y": sparse.eye_array(10**5, dtype=int, format="csr")})


@refused("sparse counts.* GB")
def dense_counts():
    ppl.compare({"a": _sparse_rate(), "b": _sparse_rate()})


@refused("entries of 'w'.* GB")
def predicted_words():
    fit = lda.model(topics=2).fit({"w": sparse.eye_array(10**5, dtype=int, format="csr")}, max_sweeps=1, tol=0)
    return fit.predict("w").mean


def outcome(program):
    try:
        program()
    except Exception as error:
        return isinstance(error, ppl.Error), f"{type(error).__name__}: {error}"
    return False, "It was not refused."


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    print(json.dumps({name: outcome(program) for name, (program, _) in CASES.items()}, indent=1))
