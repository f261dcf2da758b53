"""Over many seeds, how often our default fit scores as well on held-out data as the peer's, with the same priors.

myFM's priors cannot be made ours, so it keeps its own.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import inputs, mixture, ratings, topics
from benchmarks.report import Row
from benchmarks.scoring import TIE
from ppl.examples import lda, mf, softmax

SEEDS, TARGET = 20, 19
COMPONENTS, TOPICS, DOCUMENTS, RANK = 6, 10, 700, 10

Losses = Callable[[int], tuple[float, float]]
"""From a seed, our held-out loss and the peer's. Each is positive, and lower is better."""


def compare(work: str, measure: str, losses: Losses) -> Row:
    ours, theirs = np.transpose([losses(seed) for seed in range(SEEDS)])
    wins = int(np.sum(ours <= theirs * (1 + TIE)))
    spans = (f"{np.median(each):.4g} ({each.min():.4g} to {each.max():.4g})" for each in (ours, theirs))
    quality = "median {} {}, the peer {}".format(measure, *spans)
    return Row(f"Seeds that do as well, {work}", str(wins), f"of {SEEDS}", "", f">= {TARGET}", wins >= TARGET, quality)


def mixture_row(name: str, train: pd.DataFrame, test: pd.DataFrame) -> Row:
    x, held = (((table - train.mean()) / train.std()).to_numpy() for table in (train, test))

    def losses(seed: int) -> tuple[float, float]:
        fit = mixture.model(COMPONENTS).fit({"x": x}, seed=seed, progress=False)
        ours, theirs = mixture.log_densities(held, fit, mixture.scikit_learn(x.shape[1], COMPONENTS, seed).fit(x))
        return np.exp(-ours), np.exp(-theirs)

    return compare(f"mixture, {name}", "perplexity", losses)


def topics_row(folder: Path) -> Row:
    train, score = topics.split(inputs.corpus(folder, "kos")[:DOCUMENTS])

    def losses(seed: int) -> tuple[float, float]:
        fit = lda.model(TOPICS, topics.ALPHA, topics.ETA).fit({"w": train}, seed=seed, progress=False)
        return score(fit["beta"].mean), score(topics.scikit_learn(TOPICS, seed).fit(train).components_)

    return compare(f"LDA, {DOCUMENTS} documents of kos", "perplexity", losses)


def factorization_row(folder: Path) -> Row:
    train, test = inputs.split_ratings(inputs.ratings(folder, "filmtrust"))

    def losses(seed: int) -> tuple[float, float]:
        fit = mf.model(RANK).fit(train, seed=seed, progress=False)
        return ratings.error(test, fit), ratings.myfm(train, test, RANK, seed=seed).marks[-1].loss

    return compare("factorization, filmtrust", "RMSE", losses)


def rows(folder: Path) -> Iterator[Row]:
    penguins = inputs.table(folder, "penguins")[list(softmax.BODY)].dropna()
    yield mixture_row("penguins", penguins[::2], penguins[1::2])
    oil = (inputs.table(folder, "oilflow", part).drop(columns="label") for part in ("train", "test"))
    yield mixture_row("oilflow", *oil)
    yield topics_row(folder)
    yield factorization_row(folder)
