"""Scores that are computed the same way for every library. No library's own score is used."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special, stats

# Scores this close are a tie: a fraction of an RMSE or a perplexity or, which is the same, nats for each held-out row.
TIE = 1e-3


def rmse(predicted: ArrayLike, actual: ArrayLike) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


def mixture_log_density(x: np.ndarray, weights: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> float:
    """The mean over the rows of `x`, under a Gaussian mixture with these parameters."""
    parts = [stats.multivariate_normal(m, np.linalg.inv(p)).logpdf(x) for m, p in zip(means, precisions, strict=True)]
    return float(special.logsumexp(parts, b=weights[:, None], axis=0).mean())


def documents(counts: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each document's words, and how often it has each."""
    return zip(np.split(counts.indices, counts.indptr[1:-1]), np.split(counts.data, counts.indptr[1:-1]), strict=True)


def halve_documents(counts: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each document's tokens, split at random into two halves."""
    rng = np.random.default_rng(0)
    first = counts.copy()
    first.data = np.concatenate([rng.multivariate_hypergeometric(n, n.sum() // 2) for _, n in documents(counts)])
    return first, counts - first


def completion_perplexity(topics: np.ndarray, alpha: float, seen: sparse.csr_array, held: sparse.csr_array) -> float:
    """Perplexity by document completion: fit each document's shares to `seen`, and score `held`.

    `topics` is topic by word. Its rows are normalised here, so a Dirichlet's concentrations give its mean.
    """
    by_word = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T)
    total = 0.0
    for (words, counts), (later_words, later_counts) in zip(documents(seen), documents(held), strict=True):
        total += later_counts @ np.log(by_word[later_words] @ _shares(by_word[words], counts, alpha))
    return float(np.exp(-total / held.sum()))


def _shares(chances: np.ndarray, counts: np.ndarray, alpha: float) -> np.ndarray:
    """By EM, from the chance of each of a document's words under each topic."""
    topics = chances.shape[1]
    shares, total = np.full(topics, 1 / topics), counts.sum() + topics * alpha
    for _ in range(500):
        previous, shares = shares, (shares * (counts / (chances @ shares) @ chances) + alpha) / total
        if np.abs(shares - previous).sum() < 1e-5:
            break
    return shares
