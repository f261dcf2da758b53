"""Whole fits of two relatives of LDA that no library ships, against the time that version 0.2.0 took on two cores."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd

import ppl
from benchmarks import inputs
from benchmarks.report import Row, faster
from ppl import Categorical, Dirichlet, Plate

TOPICS = 20


def author_topics() -> ppl.Model:
    """Each token picks one of its document's authors, and then one of their topics (Rosen-Zvi and others, 2004)."""
    with ppl.Model("Author-topic") as model:
        topic, author, doc = Plate("topic", TOPICS), Plate("author"), Plate("doc")
        with topic:
            usage = Dirichlet("usage", 0.01, over=Plate("word"))
        with author:
            interest = Dirichlet("interest", 0.1, over=topic)
        with doc:
            credit = ppl.Data("credit", over=author)
        with doc, Plate("token", within=doc):
            Categorical("w", usage[Categorical("z", interest[Categorical("by", credit)])], observed=True)
    return model


def supervised_topics() -> ppl.Model:
    """A document's year is a regression on the shares of its tokens' topics (Blei and McAuliffe, 2007)."""
    with ppl.Model("Supervised LDA") as model:
        topic, doc, tau = Plate("topic", TOPICS), Plate("doc"), ppl.Gamma("tau", 1e-3, rate=1e-3)
        with topic:
            usage, era = Dirichlet("usage", 0.01, over=Plate("word")), ppl.Normal("era", 1900.0, sd=100.0)
        with doc:
            share = Dirichlet("share", 0.1, over=topic)
            with Plate("token", within=doc) as token:
                z = Categorical("z", share)
                Categorical("w", usage[z], observed=True)
            ppl.Normal("year", ppl.sum(era[z], over=token) / token.size, precision=tau, observed=True)
    return model


def row(model: ppl.Model, data: Any, earlier_seconds: float) -> Row:
    start = perf_counter()
    fit = model.fit(data, progress=False)
    seconds, quality = perf_counter() - start, f"ELBO {fit.elbo:.0f} at sweep {fit.sweeps}"
    return faster(f"{model.graph.name}, sotu_paragraphs", seconds, earlier_seconds, target=10, quality=quality)


def rows(folder: Path) -> Iterator[Row]:
    counts, docs = inputs.corpus(folder, "sotu_paragraphs"), inputs.table(folder, "sotu_paragraphs", "docs")
    credit = pd.get_dummies(docs["fileid"].str.split("-").str[1], dtype=float)
    yield row(author_topics(), {"w": counts, "credit": credit}, 72)
    yield row(supervised_topics(), {"w": counts[::2], "year": docs["year"].to_numpy()[::2]}, 37)
