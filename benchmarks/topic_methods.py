"""The time that collapsed and stochastic LDA take to reach a peer's held-out perplexity, with the same fixed priors."""

import os
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import tomotopy
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaMulticore
from scipy import sparse

from benchmarks import inputs
from benchmarks.report import Row
from benchmarks.scoring import documents
from benchmarks.timing import Mark
from benchmarks.topics import ALPHA, ETA, race, scikit_learn, split

TOPICS, PEER_PASSES = 50, 5
# Iterations of tomotopy: the speed-up to reach.
TARGETS = {200: 3, 1000: 15}


def gibbs_peer(counts: sparse.csr_array, stops: list[int]) -> Iterator[tuple[float, np.ndarray]]:
    """After each number of tomotopy's iterations, the seconds so far and the topics of its last state."""
    peer = tomotopy.LDAModel(k=TOPICS, alpha=ALPHA, eta=ETA, seed=0)
    peer.optim_interval = 0
    for words, repeats in documents(counts):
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
    peer, start = scikit_learn(TOPICS, total_samples=counts.shape[0]), perf_counter()
    for _ in range(PEER_PASSES):
        peer.partial_fit(counts)
    return perf_counter() - start, peer.components_


def collapsed_rows(folder: Path, name: str) -> Iterator[Row]:
    train, score = split(inputs.corpus(folder, name))
    for iterations, (theirs, topics) in zip(TARGETS, list(gibbs_peer(train, list(TARGETS))), strict=True):
        work, peer = f"Collapsed LDA, {name}, tomotopy x{iterations}", Mark(theirs, iterations, score(topics))
        yield race(work, train, TOPICS, score, peer.loss, peer, TARGETS[iterations], collapse=True)


def stochastic_rows(folder: Path, name: str) -> Iterator[Row]:
    train, score = split(inputs.corpus(folder, name))
    for library, run in (("gensim", gensim_peer), ("scikit-learn", scikit_learn_peer)):
        theirs, topics = run(train)
        peer = Mark(theirs, PEER_PASSES, score(topics))
        yield race(f"SVI LDA, {name}, {library}", train, TOPICS, score, peer.loss, peer, 4, method="svi")


def rows(folder: Path) -> Iterator[Row]:
    yield from collapsed_rows(folder, "ap")
    yield from collapsed_rows(folder, "kos")
    yield from stochastic_rows(folder, "sotu_paragraphs")
