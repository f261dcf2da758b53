"""How well chains have mixed: the rank-normalised split R-hat and the bulk effective sample size.

Both follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Arrays run over draws, chains and entries. An entry
that never moves gets NaN.
"""

import numpy as np
from scipy import special

from ppl.numerics.arrays import Array

FEWEST_DRAWS = 4


def r_hat(draws: Array) -> Array:
    """Give the rank-normalised split R-hat: the worse for location or for spread (Vehtari and others, 2021)."""
    if len(draws) < FEWEST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    halves = _halves(draws)
    variances = [_variances(_scores(each)) for each in (halves, np.abs(halves - np.median(halves, (0, 1))))]
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(np.fmax(*(pooled / within for within, pooled in variances))))


def effective_size(draws: Array) -> Array:
    """Give the effective sample size. Autocorrelations are summed in pairs for as long as those stay positive, and are
    made to fall (Geyer, 1992).
    """
    if len(draws) < FEWEST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    scores = _scores(_halves(draws))
    length, count = len(scores), len(scores) * scores.shape[1]
    within, pooled = _variances(scores)
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(0), 2 * length, axis=0)) ** 2
    covariances = np.fft.irfft(spectrum.mean(1), axis=0)[: length - length % 2] / length
    with np.errstate(all="ignore"):
        correlations = 1 - (within - covariances) / pooled
    correlations[0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlations[::2] + correlations[1::2], 0), axis=0)
    return np.asarray(count / np.maximum(2 * pairs.sum(0) - 1, 1 / np.log10(count)))


def half_sample_mode(draws: Array) -> Array:
    """Estimate a mode as the middle of the densest half of the densest half, and so on (Bickel and Frühwirth, 2006)."""
    draws = np.sort(draws, axis=0)
    while len(draws) > 1:
        half = (len(draws) + 1) // 2
        start = (draws[half - 1 :] - draws[: len(draws) - half + 1]).argmin(0)
        draws = np.take_along_axis(draws, start + np.arange(half).reshape(-1, *(1,) * (draws.ndim - 1)), axis=0)
    return np.asarray(draws[0])


def _halves(draws: Array) -> Array:
    """Make each half of a chain a chain of its own, so that a drift shows as a disagreement."""
    half = len(draws) // 2
    return np.concatenate([draws[:half], draws[-half:]], axis=1)


def _scores(draws: Array) -> Array:
    """Give the normal scores of the ranks over all chains, which exist however heavy the tails."""
    from scipy.stats import rankdata

    ranks = rankdata(draws.reshape(len(draws) * draws.shape[1], -1), axis=0)
    return np.asarray(special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """Give the variance within the chains, and that over them all."""
    within = draws.var(0, ddof=1).mean(0)
    return within, within * (1 - 1 / len(draws)) + draws.mean(0).var(0, ddof=1)
