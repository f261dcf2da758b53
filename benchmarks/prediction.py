"""What a fit costs to use: predicting many rows, inferring new documents, binding labels, and small calls.

Times are those of the processor, summed over threads, so more cores help neither side.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.decomposition import LatentDirichletAllocation
from threadpoolctl import threadpool_limits

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster, within
from benchmarks.scoring import halve_documents
from ppl.data.bind import bind
from ppl.examples import gmm, lda, mf, regression

ROWS, FEW_ROWS, USERS, ITEMS = 1_000_000, 10, 20_000, 5_000
TOPICS, ALPHA, ETA, SWEEPS = 50, 0.1, 0.01, 15


def seconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of some calls, after one that warms up."""
    times = []
    for _ in range(1 + repeats):
        start = process_time()
        call()
        times.append(process_time() - start)
    return min(times[1:])


def ratings(size: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    u, v = rng.normal(0, 0.7, (USERS, 3)), rng.normal(0, 0.7, (ITEMS, 3))
    user, item = rng.integers(USERS, size=size), rng.integers(ITEMS, size=size)
    return pd.DataFrame({"user": user, "item": item, "rating": rng.normal(3 + (u[user] * v[item]).sum(1), 0.5)})


def cases(size: int) -> Iterator[tuple[str, ppl.Model, Any, str]]:
    """Each with its data and the variable to predict."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((size, 10))
    yield "factorization", mf.model(10), ratings(size), "rating"
    yield "regression", regression.model(tuple("abcdefghij")), {"x": x, "y": rng.normal(x.sum(1))}, "y"
    yield "mixture", gmm.model(10), {"x": inputs.clusters(size, 2, 10)[0]}, "z"


def predicted(fit: ppl.Fit, name: str, data: Any) -> Any:
    return fit.predict(name, data).mean


def many_rows() -> Iterator[Row]:
    for work, model, data, name in cases(ROWS):
        fit = model.fit(data, max_sweeps=3, progress=False)
        ours = seconds(partial(predicted, fit, name, data))
        sweep = seconds(partial(fit.solution.problem.sweep, fit.solution.factors))
        yield within(f"Predict {ROWS:,} rows, {work}", ours, 2 * sweep, unit="s", quality="against two sweeps")


def few_rows() -> Iterator[Row]:
    for work, model, data, name in cases(500):
        fit = model.fit(data, max_sweeps=100, progress=False)
        few = {column: np.asarray(data[column])[:FEW_ROWS] for column in data}
        ours = seconds(partial(predicted, fit, name, few), 10)
        yield within(f"Predict {FEW_ROWS} rows, {work}", 1e3 * ours, 5, unit="ms")
        if fit.exact:  # any other update is a fit, of as many sweeps as it needs
            ours = seconds(partial(fit.update(few).update, few), 10)
            yield within(f"Update with {FEW_ROWS} rows, {work}", 1e3 * ours, 5, unit="ms")


def binding() -> Row:
    table = ratings(ROWS)
    table = table.assign(user="user " + table["user"].astype(str), item="item " + table["item"].astype(str))
    ours = seconds(partial(bind, mf.model().graph, table))
    return within(f"Bind {ROWS:,} rows with string labels", ours, 0.5, unit="s")


def documents(folder: Path) -> Iterator[Row]:
    """Both are given the same topics and one half of each new document, and are scored on the other half."""
    train, test = inputs.split_corpus(corpus := inputs.corpus(folder, "ap"))
    fit = lda.model(TOPICS, ALPHA, ETA).fit({"w": train}, max_sweeps=SWEEPS, progress=False)
    topics = fit["beta"].params["concentration"]
    peer = LatentDirichletAllocation(TOPICS, doc_topic_prior=ALPHA, topic_word_prior=ETA, max_iter=0).fit(train)
    peer.components_ = topics
    peer.exp_dirichlet_component_ = np.exp(special.psi(topics) - special.psi(topics.sum(1, keepdims=True)))

    def perplexity(shares: np.ndarray, cells: Any) -> float:
        probabilities = np.einsum("ck,kc->c", shares[cells.row], fit["beta"].mean[:, cells.col])
        return float(np.exp(-cells.data @ np.log(probabilities) / cells.data.sum()))

    def inferred(counts: Any) -> np.ndarray:
        return fit.infer({"w": counts})["theta"].mean

    # The larger set is the whole corpus. Most of it was trained on, which helps both sides alike.
    for seen, held in map(halve_documents, (test, corpus)):
        calls = partial(inferred, seen), partial(peer.transform, seen)
        quality = "perplexity {:.1f}, scikit-learn {:.1f}".format(*(perplexity(f(), held.tocoo()) for f in calls))
        ours, theirs = (seconds(call, 5) for call in calls)
        yield faster(f"Infer {seen.shape[0]:,} documents, ap, K={TOPICS}", ours, theirs, target=3, quality=quality)


def rows(folder: Path) -> Iterator[Row]:
    with threadpool_limits(1):
        yield from many_rows()
        yield from documents(folder)
        yield binding()
        yield from few_rows()
