"""The time that LDA takes to reach the held-out perplexity of scikit-learn's batch LDA, with the same priors."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import TIE, completion_perplexity, halve_documents
from benchmarks.timing import Mark, Stopwatch, followed_by, time_to_reach
from ppl.examples import lda

TOPICS, ALPHA, ETA = (20, 50, 200), 0.1, 0.01
PEER_SWEEPS = 30

Score = Callable[[np.ndarray], float]
"""From topics by words, their held-out perplexity."""


def split(counts: sparse.csr_array) -> tuple[sparse.csr_array, Score]:
    """The documents to train on are shuffled, because online methods take them in the order given."""
    train, test = inputs.split_corpus(counts)
    seen, held = halve_documents(test)
    shuffled = train[np.random.default_rng(0).permutation(train.shape[0])]
    return shuffled, partial(completion_perplexity, alpha=ALPHA, seen=seen, held=held)


def scikit_learn(topics: int, seed: int = 0, **options: Any) -> LatentDirichletAllocation:
    return LatentDirichletAllocation(topics, doc_topic_prior=ALPHA, topic_word_prior=ETA, random_state=seed, **options)


def peer_run(counts: sparse.csr_array, topics: int, score: Score) -> Stopwatch:
    """It leaves out the scoring that the peer's `fit` ends with."""
    scikit_learn(topics, max_iter=1, n_jobs=-1).fit(counts[:50])  # starts its workers
    peer, watch = scikit_learn(topics, max_iter=PEER_SWEEPS, n_jobs=-1), Stopwatch()
    peer._em_step = followed_by(peer._em_step, partial(watch.mark, lambda: score(peer.components_)))
    peer.fit(counts)
    return watch


def race(
    work: str,
    counts: sparse.csr_array,
    topics: int,
    score: Score,
    goal: float,
    peer: Mark,
    target: float,
    **options: Any,
) -> Row:
    declare = partial(lda.model, topics, ALPHA, ETA)
    ours = time_to_reach(goal, lambda fit: score(fit["beta"].mean), declare, {"w": counts}, **options)
    quality = f"perplexity {ours.loss:.0f} at sweep {ours.sweeps}, the peer {peer.loss:.0f} at {peer.sweeps}"
    return faster(work, ours.seconds, peer.seconds, target=target, quality=quality, as_good=ours.loss <= goal)


def rows(folder: Path) -> Iterator[Row]:
    for name in ("ap", "kos"):
        train, score = split(inputs.corpus(folder, name))
        for topics in TOPICS:
            work, peer = f"LDA to the peer's perplexity, {name}, K={topics}", peer_run(train, topics, score)
            goal = peer.least * (1 + TIE)
            yield race(work, train, topics, score, goal, peer.reaching(goal), 8)
