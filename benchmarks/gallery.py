"""Each gallery model with simulated data of any size. `rows` counts the observed values, or vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse

import ppl
from ppl.examples.items import ITEMS
from ppl.examples.party import INPUTS
from ppl.examples.softmax import BODY


@dataclass(frozen=True)
class Case:
    declare: Callable[[], ppl.Model]
    data: Any
    options: dict[str, Any]

    @cached_property
    def model(self) -> ppl.Model:
        return self.declare()

    def fit(self, **options: Any) -> ppl.Fit:
        return self.model.fit(self.data, progress=False, **self.options, **options)


Simulator = Callable[[Generator, int], Any]

SIMULATORS: dict[str, Simulator] = {}
OPTIONS = {"selection": {"blocks": [["s", "slab"]], "independent": {"s": ["d"], "slab": ["d"]}}}


def swept() -> list[str]:
    """The models that are fitted by sweeps. The others have no conjugate blocks, and are put on weighted points."""
    return [name for name in SIMULATORS if not case(name, 200).fit().solution.problem.analysis.choices.governing]


def case(name: str, rows: int, seed: int = 0) -> Case:
    data = SIMULATORS[name](np.random.default_rng(seed), rows)
    return Case(import_module(f"ppl.examples.{name}").model, data, OPTIONS.get(name, {}))


def simulator(function: Simulator) -> Simulator:
    return SIMULATORS.setdefault(function.__name__, function)


def counts(rng: Generator, tokens: int, length: int = 50, words: int = 1000, topics: int = 8) -> sparse.csr_array:
    """Documents by words, drawn from a topic model."""
    docs = max(tokens // length, 4)
    words = min(words, tokens // 4)
    shares, edges = rng.dirichlet(np.full(topics, 0.2), docs), rng.dirichlet(np.full(words, 0.05), topics).cumsum(1)
    doc = np.repeat(np.arange(docs), length)
    topic = np.repeat(np.tile(np.arange(topics), docs), rng.multinomial(length, shares).ravel())
    word = np.searchsorted((edges + np.arange(topics)[:, None]).ravel(), topic + rng.random(len(doc))) % words
    return sparse.coo_array((np.ones(len(doc)), (doc, word)), (docs, words)).tocsr()


@simulator
def lda(rng: Generator, rows: int) -> Any:
    return {"w": counts(rng, rows)}


@simulator
def nmf(rng: Generator, rows: int) -> Any:
    return {"x": counts(rng, rows)}


@simulator
def gmm(rng: Generator, rows: int) -> Any:
    centres = np.array([[-1.2, 0, 0.3], [0, 1.1, -0.4], [1, -0.4, 0], [0, -0.8, 0.9]])
    return {"x": rng.normal(centres[rng.integers(4, size=rows)], 0.5)}


@simulator
def mf(rng: Generator, rows: int) -> Any:
    users, items = max(rows // 40, 12), max(min(rows // 40, 500), 10)
    u, v = rng.normal(0.3, 0.7, (users, 4)), rng.normal(0, 0.7, (items, 4))
    i, j = rng.integers(users, size=rows), rng.integers(items, size=rows)
    mean = 3 + rng.normal(0, 0.4, users)[i] + rng.normal(0, 0.4, items)[j] + np.einsum("nk,nk->n", u[i], v[j])
    return pd.DataFrame({"user": i, "item": j, "rating": rng.normal(mean, 0.6)})


@simulator
def regression(rng: Generator, rows: int) -> Any:
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["rain", "sun", "wind"])
    return table.assign(y=rng.normal(table @ np.array([2, 0.5, 0]), 0.7))


@simulator
def selection(rng: Generator, rows: int) -> Any:
    x = rng.normal(size=(rows, 30)) + 0.5 * rng.normal(size=(rows, 1))
    return {"x": x, "y": rng.normal(x[:, :4] @ [1.5, -1, 0.7, 2])}


@simulator
def robust(rng: Generator, rows: int) -> Any:
    x = rng.normal(1, 1, rows)
    return {"x": x, "y": 1 + 2 * x + 0.5 * rng.standard_t(3, rows)}


@simulator
def softmax(rng: Generator, rows: int) -> Any:
    table = pd.DataFrame(rng.normal(size=(rows, len(BODY))), columns=list(BODY))
    logits = table.to_numpy() @ rng.normal(size=(len(BODY), 3))
    return table.assign(species=np.array(["a", "b", "c"])[rng.gumbel(logits).argmax(1)])


@simulator
def slopes(rng: Generator, rows: int) -> Any:
    subject, day = np.divmod(np.arange(rows), 8)
    intercept, slope = rng.multivariate_normal([250, 10], [[600, 10], [10, 35]], subject[-1] + 1)[subject].T
    return pd.DataFrame({"subject": subject, "day": day, "y": rng.normal(intercept + slope * day, 25)})


@simulator
def pooling(rng: Generator, rows: int) -> Any:
    error = rng.uniform(1, 6, rows)
    return pd.DataFrame({"y": rng.normal(rng.normal(4, 1.5, rows), error), "error": error})


@simulator
def clinics(rng: Generator, rows: int) -> Any:
    count = max(rows // 50, 8)
    clinic, treated = rng.integers(count, size=rows), rng.integers(2, size=rows)
    logits = -0.5 + treated + rng.normal(0, 0.8, count)[clinic]
    return pd.DataFrame({"clinic": clinic, "treated": treated, "cured": rng.logistic(logits) > 0})


@simulator
def hmm(rng: Generator, rows: int) -> Any:
    states = np.repeat(rng.integers(3, size=rows), rng.geometric(0.1, rows))[:rows]
    return {"count": rng.poisson(np.array([2.0, 5.0, 11.0])[states])}


@simulator
def kalman(rng: Generator, rows: int) -> Any:
    return {"y": rng.normal(rng.normal(0, 0.3, rows).cumsum(), 1)}


@simulator
def changepoint(rng: Generator, rows: int) -> Any:
    year = np.arange(rows)
    return pd.DataFrame({"year": year, "count": rng.poisson(np.where(year < 0.4 * rows, 3, 1))})


@simulator
def pca(rng: Generator, rows: int) -> Any:
    clean = rng.normal(size=(max(rows // 15, 14), 3)) @ rng.normal(size=(3, 15))
    return {"x": np.where(rng.random(clean.shape) < 0.2, np.nan, rng.normal(clean, 0.5))}


@simulator
def raters(rng: Generator, rows: int) -> Any:
    item, count = np.arange(rows) // 5, 20
    rater, truth = rng.integers(count, size=rows), rng.integers(3, size=item[-1] + 1)
    slip = (rng.random(rows) > np.linspace(0.35, 0.9, count)[rater]) * rng.integers(1, 3, rows)
    return pd.DataFrame({"item": item, "rater": rater, "answer": (truth[item] + slip) % 3})


@simulator
def communities(rng: Generator, rows: int) -> Any:
    nodes = int(rows**0.5) + 1
    (i, j), group = np.nonzero(~np.eye(nodes, dtype=bool)), rng.integers(3, size=nodes)
    return pd.DataFrame({"i": i, "j": j, "edge": rng.random(len(i)) < np.where(group[i] == group[j], 0.5, 0.15)})


@simulator
def lifetimes(rng: Generator, rows: int) -> Any:
    genotype = rng.integers(2, size=rows)
    days = np.array([55.0, 25.0])[genotype] * rng.weibull(3.5, rows)
    return pd.DataFrame({"genotype": genotype, "days": days.clip(max=60), "lost": 1 * (days > 60)})


@simulator
def party(rng: Generator, rows: int) -> Any:
    table = pd.DataFrame(rng.normal(size=(rows, len(INPUTS))), columns=INPUTS)
    leaning = rng.logistic(table.to_numpy() @ np.linspace(1.5, 0, len(INPUTS)))
    return table.assign(party=np.digitize(leaning, np.linspace(-2, 2, 6)))


@simulator
def items(rng: Generator, rows: int) -> Any:
    trait = rng.normal(size=(max(rows // len(ITEMS), 20), 1))
    return {"answer": np.digitize(rng.logistic(trait * np.linspace(1, 2, len(ITEMS))), [-0.7, 0.7])}
