"""Scores that are computed the same way for every library. No library's own score is used."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse


def rmse(predicted: ArrayLike, actual: ArrayLike) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


def halve_documents(counts: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each document's tokens, split at random into two halves."""
    rng = np.random.default_rng(0)
    documents = np.split(counts.data, counts.indptr[1:-1])
    first = counts.copy()
    first.data = np.concatenate([rng.multivariate_hypergeometric(words, words.sum() // 2) for words in documents])
    return first, counts - first


def completion_perplexity(topics: np.ndarray, alpha: float, seen: sparse.csr_array, held: sparse.csr_array) -> float:
    """Perplexity by document completion: fit each document's shares to `seen`, and score `held`.

    `topics` is topic by word. Its rows are normalised here, so a Dirichlet's concentrations give its mean.
    """
    by_word = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T)
    shares = np.full((seen.shape[0], len(topics)), 1 / len(topics))

    def probabilities(cells: sparse.coo_array) -> np.ndarray:
        return np.einsum("ck,ck->c", shares[cells.row], by_word[cells.col])

    seen, held = seen.tocoo(), held.tocoo()
    for _ in range(500):
        ratios = sparse.coo_array((seen.data / probabilities(seen), seen.coords), shape=seen.shape)
        expected = shares * (ratios @ by_word) + alpha
        previous, shares = shares, expected / expected.sum(axis=1, keepdims=True)
        if np.abs(shares - previous).sum(axis=1).mean() < 1e-5:
            break
    return float(np.exp(-held.data @ np.log(probabilities(held)) / held.data.sum()))
