"""The time that collapsed and stochastic LDA take to reach a peer's held-out perplexity, with the same fixed priors."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import tomotopy
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaMulticore
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks import inputs
from benchmarks.report import Row, faster
from benchmarks.scoring import completion_perplexity, halve_documents
from benchmarks.topics import ALPHA, ETA, TOPICS, Reached
from ppl.examples import lda

MOST_SWEEPS, PEER_PASSES = 200, 5
Score = Callable[[np.ndarray], float]


def gibbs_peer(counts: sparse.csr_array, stops: list[int]) -> Iterator[tuple[float, np.ndarray]]:
    """After each number of tomotopy's iterations, the seconds so far and the topics of its last state."""
    peer = tomotopy.LDAModel(k=TOPICS, alpha=ALPHA, eta=ETA, seed=0)
    peer.optim_interval = 0
    for words, repeats in zip(*(np.split(a, counts.indptr[1:-1]) for a in (counts.indices, counts.data)), strict=True):
        peer.add_doc(np.repeat(words, repeats).astype(str).tolist())
    seconds = 0.0
    for stop in stops:
        start = perf_counter()
        peer.train(stop - peer.global_step, workers=os.cpu_count())
        seconds += perf_counter() - start
        topics = np.full((TOPICS, counts.shape[1]), ETA)
        topics[:, list(map(int, peer.used_vocabs))] = [peer.get_topic_word_dist(k, False) for k in range(TOPICS)]
        yield seconds, topics


def gensim_peer(counts: sparse.csr_array) -> tuple[float, np.ndarray]:
    corpus = list(Sparse2Corpus(sparse.csr_matrix(counts), documents_columns=False))
    words, start = {word: str(word) for word in range(counts.shape[1])}, perf_counter()
    peer = LdaMulticore(
        corpus, TOPICS, words, passes=PEER_PASSES, alpha=ALPHA, eta=ETA, eval_every=None, random_state=0
    )
    return perf_counter() - start, peer.state.get_lambda().astype(float)


def scikit_learn_peer(counts: sparse.csr_array) -> tuple[float, np.ndarray]:
    """By `partial_fit`, which leaves out the scoring that `fit` ends with."""
    peer = LatentDirichletAllocation(
        TOPICS, doc_topic_prior=ALPHA, topic_word_prior=ETA, total_samples=counts.shape[0], random_state=0
    )
    start = perf_counter()
    for _ in range(PEER_PASSES):
        peer.partial_fit(counts)
    return perf_counter() - start, peer.components_


def race(counts: sparse.csr_array, score: Score, goal: float, **options: Any) -> tuple[float, str]:
    """The seconds of a whole fit, from declaring the model, with the fewest sweeps that reach `goal`."""
    scores: list[float] = []

    def fit(**more: Any) -> None:
        lda.model(TOPICS, ALPHA, ETA).fit({"w": counts}, tol=0, progress=False, **options, **more)

    def check(progress: Any) -> None:
        scores.append(score(progress.fit()["beta"].mean))
        if scores[-1] <= goal:
            raise Reached

    with contextlib.suppress(Reached):
        fit(max_sweeps=MOST_SWEEPS, callback=check)
    start = perf_counter()
    fit(max_sweeps=len(scores))
    seconds = perf_counter() - start if scores[-1] <= goal else math.inf
    return seconds, f"perplexity {scores[-1]:.0f} at sweep {len(scores)}, the peer {goal:.0f}"


def split(folder: Path, name: str) -> tuple[sparse.csr_array, Score]:
    """The documents are shuffled, because the online peers take them in the order given."""
    train, test = inputs.split_corpus(inputs.corpus(folder, name))
    seen, held = halve_documents(test)
    shuffled = train[np.random.default_rng(0).permutation(train.shape[0])]
    return shuffled, partial(completion_perplexity, alpha=ALPHA, seen=seen, held=held)


def rows(folder: Path) -> Iterator[Row]:
    targets = {200: 3, 1000: 10}
    for name in ("ap", "kos"):
        train, score = split(folder, name)
        for iterations, (theirs, topics) in zip(targets, list(gibbs_peer(train, list(targets))), strict=True):
            ours, quality = race(train, score, score(topics), collapse=True)
            work = f"Collapsed LDA, {name}, tomotopy x{iterations}"
            yield faster(work, ours, theirs, target=targets[iterations], quality=quality)
    train, score = split(folder, "sotu_paragraphs")
    for name, peer in (("gensim", gensim_peer), ("scikit-learn", scikit_learn_peer)):
        theirs, topics = peer(train)
        ours, quality = race(train, score, score(topics), method="svi")
        yield faster(f"SVI LDA, sotu_paragraphs, {name}", ours, theirs, target=4, quality=quality)
