"""Marginal likelihoods in closed form."""

import numpy as np
from scipy import special, stats


def sequence(codes, states, concentration):
    """The log probability of draws from a Dirichlet's one vector, in this order."""
    counts = np.bincount(np.asarray(codes, int), minlength=states)
    rising = special.poch(concentration, counts).prod() / special.poch(states * concentration, counts.sum())
    return np.log(rising)


def normal_wishart_evidence(rows, strength):
    """A row at a time, from Student-t predictives."""
    mean, df, spread, total = np.zeros(2), 3, np.eye(2), 0.0
    for row in rows:
        total += stats.multivariate_t.logpdf(row, mean, spread * (strength + 1) / (strength * (df - 1)), df - 1)
        spread = spread + np.outer(row - mean, row - mean) * strength / (strength + 1)
        mean, df, strength = mean + (row - mean) / (strength + 1), df + 1, strength + 1
    return total
