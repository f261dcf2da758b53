"""Small data for the tests of partitions, and ways to cut it."""

from itertools import accumulate, pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import sparse

import ppl

CENTRES = np.array([[-4.0, 0.0], [0.0, 4.0], [4.0, 0.0], [0.0, -4.0]])
SHARES = (0, 0.1, 0, 0.55, 0.002, 0.348, 0)


def lengths(rows):
    """Very uneven, with empty ones first, last and between."""
    return tuple(np.diff(np.round(rows * np.cumsum([0, *SHARES])).astype(int)).tolist())


def array(values, chunks=None):
    return da.from_array(values, (chunks or lengths(values.shape[0]), *values.shape[1:]), asarray=False)


def table(frame, chunks=None):
    ends = pairwise(accumulate(chunks or lengths(len(frame)), initial=0))
    return dd.from_map(lambda run: frame.iloc[run[0] : run[1]], list(ends), meta=frame.iloc[:0])


def cut(data):
    return table(data) if isinstance(data, pd.DataFrame) else {name: array(value) for name, value in data.items()}


def clusters(rows=600, seed=0):
    """Sorted by cluster."""
    rng = np.random.default_rng(seed)
    return rng.normal(CENTRES[np.sort(rng.integers(len(CENTRES), size=rows))])


def counts(docs=60, words=40, seed=0):
    rng = np.random.default_rng(seed)
    rates = rng.dirichlet(np.full(3, 0.3), docs) @ rng.dirichlet(np.full(words, 0.1), 3)
    return sparse.csr_array(rng.poisson(30 * rates))


def tokens(docs=60):
    cells = counts(docs).tocoo()
    doc, word = (np.repeat(codes, cells.data) for codes in (cells.row, cells.col))
    return pd.DataFrame({"doc": [f"d{code:03}" for code in doc], "w": [f"w{code}" for code in word]})


def ratings(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    i, j, u, v = rng.integers(80, size=rows), rng.integers(15, size=rows), *rng.normal(size=(2, 80, 2))
    rating = rng.normal(3 + (u[i] * v[j]).sum(1), 0.3)
    return pd.DataFrame({"user": [f"u{code}" for code in i], "item": 10 * j, "rating": rating})


def sequences():
    with ppl.Model("Sequences") as model:
        k, person = ppl.Plate("k", 2), ppl.Plate("person")
        first = ppl.Dirichlet("first", 1.0, over=k)
        with k:
            moves, rate = ppl.Dirichlet("moves", 1.0, over=k), ppl.Gamma("rate", 1.0, rate=0.1)
        with person, ppl.Plate("day", within=person):
            z = ppl.Chain("z", ppl.Categorical.dist(first), lambda before: ppl.Categorical.dist(moves[before]))
            ppl.Poisson("count", rate[z], observed=True)
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(2, size=80), 5)
    return model, pd.DataFrame({"person": np.arange(400) // 25, "count": rng.poisson(np.array([1, 9])[states])})


def factors(biases):
    """Rows have biases, or else each has its own precision for its factors."""
    with ppl.Model("Factors") as model:
        n, d, k = ppl.Plate("n"), ppl.Plate("d"), ppl.Plate("k", 2)
        tau, mu = ppl.Gamma("tau", 1.0, rate=1.0), ppl.Normal("mu", 0.0, sd=5.0)
        with n:
            own = ppl.Normal("bias", 0.0, sd=1.0) if biases else 0.0
            scale = 1.0 if biases else ppl.Gamma("scale", 2.0, rate=2.0)
        with n, k:
            z = ppl.Normal("z", 0.0, precision=scale)
        with d, k:
            w = ppl.Normal("w", 0.0, sd=1.0)
        with n, d:
            ppl.Normal("x", mu + own + w @ z, precision=tau, observed=True)
    return model


def swept(model, data, sweeps=4, **options):
    return model.fit(data, max_sweeps=sweeps, tol=0, threads=1, **options)


def assert_same_course(ours, theirs):
    np.testing.assert_allclose(ours.history, theirs.history, rtol=1e-9)
