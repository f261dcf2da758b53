"""The time that LDA takes to reach the held-out perplexity of scikit-learn's batch LDA, with the same priors."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import completion_perplexity, halve_documents
from benchmarks.timing import Laps
from ppl.examples import lda

TOPICS, ALPHA, ETA = 50, 0.1, 0.01
PEER_SWEEPS, MOST_SWEEPS = 30, 100


class Reached(Exception):
    """Ends a fit from its callback."""


def scikit_learn(counts: sparse.csr_array, sweeps: int) -> tuple[float, np.ndarray]:
    """The seconds to the end of the last sweep, which leaves out its own scoring, and the topics."""
    peer = LatentDirichletAllocation(
        TOPICS, doc_topic_prior=ALPHA, topic_word_prior=ETA, max_iter=sweeps, n_jobs=-1, random_state=0
    )
    laps, start = Laps(), perf_counter()
    peer._em_step = laps.after(peer._em_step)
    peer.fit(counts)
    return laps.ends[-1] - start, peer.components_


def race(counts: sparse.csr_array, score: Callable[[np.ndarray], float], goal: float) -> tuple[float, list[float]]:
    """The seconds from declaring the model to reaching `goal`, less the scoring, and the score after each sweep."""
    scores: list[float] = []
    seconds, resumed = 0.0, perf_counter()

    def check(progress: Any) -> None:
        nonlocal seconds, resumed
        seconds += perf_counter() - resumed
        scores.append(score(progress.fit()["beta"].mean))
        if scores[-1] <= goal:
            raise Reached
        resumed = perf_counter()

    with contextlib.suppress(Reached):
        lda.model(TOPICS, ALPHA, ETA).fit({"w": counts}, max_sweeps=MOST_SWEEPS, tol=0, callback=check, progress=False)
    return seconds if scores[-1] <= goal else math.inf, scores


def rows(folder: Path) -> Iterator[Row]:
    for name in ("ap", "kos"):
        train, test = inputs.split_corpus(inputs.corpus(folder, name))
        seen, held = halve_documents(test)
        score = partial(completion_perplexity, alpha=ALPHA, seen=seen, held=held)
        # Neither is charged for loading its code or starting its workers.
        race(train[:50], score, math.inf)
        scikit_learn(train[:50], 1)
        theirs, topics = scikit_learn(train, PEER_SWEEPS)
        goal = score(topics)
        ours, scores = race(train, score, goal)
        quality = f"perplexity {scores[-1]:.0f} at sweep {len(scores)}, scikit-learn {goal:.0f} at {PEER_SWEEPS}"
        yield faster(f"LDA to the peer's perplexity, {name}, K={TOPICS}", ours, theirs, target=4, quality=quality)
