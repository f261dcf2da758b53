"""Poisson factorization (Cemgil, 2009): a sparse matrix of counts, at a cost in its nonzeros alone."""

import numpy as np

import ppl
from ppl.examples import datasets


def model(rank: int = 12, shape: float = 0.3) -> ppl.Model:
    """Each count is a sum of parts, one for each factor. A `shape` under 1 favours few parts."""
    with ppl.Model("Poisson factorization") as nmf:
        doc, word, k = ppl.Plate("doc"), ppl.Plate("word"), ppl.Plate("k", rank)
        with doc, k:
            theta = ppl.Gamma("theta", shape, rate=1.0)
        with k, word:
            beta = ppl.Gamma("beta", shape, rate=1.0)
        with doc, word:
            ppl.Poisson("x", theta @ beta, observed=True)
    return nmf


def demo() -> ppl.Fit:
    """Print the leading words of each factor, after its share of all the words."""
    counts, words = datasets.speeches()
    print(f"Factors of {counts.shape[0]:,} passages of State of the Union messages")
    print("Data: The American Presidency Project\n")
    fit = model().fit({"x": counts})
    beta = fit["beta"].mean
    shares = fit["theta"].mean.sum(axis=0) * beta.sum(axis=1) / counts.sum()
    for k in np.argsort(-shares):
        print(f"{shares[k]:4.0%} ", *(words[w] for w in np.argsort(-beta[k])[:8]))
    return fit
