"""Log densities from `scipy.stats`, under the language's names, for arrays whose event axes come last."""

import numpy as np
from scipy import special, stats

EVENT_RANKS = {"MvNormal": 1, "Dirichlet": 1, "StickBreaking": 1, "Multinomial": 1, "Wishart": 2, "InverseWishart": 2}


def argument_rank(family, keyword):
    """How many event axes an argument has. One given by position has no keyword."""
    if family.endswith("Wishart"):
        return 2 if keyword == "scale" else 0
    if family == "MvNormal" and keyword:
        return 2
    return int(family in (*EVENT_RANKS, "Categorical") and keyword != "n")


def _by_parameters(logpdf, x, rank, *parameters):
    """For a density that takes one set of parameters at a time. Each comes with its rank."""
    arrays, ranks = zip((x, rank), *parameters, strict=True)
    leads = [np.shape(array)[: np.ndim(array) - rank] for array, rank in zip(arrays, ranks, strict=True)]
    lead = np.broadcast_shapes(*leads)
    events = [np.shape(array)[len(own) :] for array, own in zip(arrays, leads, strict=True)]
    x, *rows = (np.broadcast_to(a, lead + e).reshape(-1, *e) for a, e in zip(arrays, events, strict=True))
    keys = np.array([b"".join(entry.tobytes() for entry in row) for row in zip(*rows, strict=True)])
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    result = np.empty(len(x))
    for group, first in enumerate(firsts):
        result[groups == group] = logpdf(np.moveaxis(x[groups == group], 0, -1), *(row[first] for row in rows))
    return result.reshape(lead)


def _sd(precision=None, variance=None, sd=None):
    return sd if sd is not None else np.sqrt(1 / precision if variance is None else variance)


def _mv_normal(x, mean, precision=None, covariance=None):
    """That of the entries that are not NaN. Whitened, since the matrix differs from draw to draw."""
    covariance, seen = np.linalg.inv(precision) if covariance is None else covariance, ~np.isnan(x)
    root = np.linalg.cholesky(np.where(seen[..., None] & seen[..., None, :], covariance, np.eye(x.shape[-1])))
    white = np.linalg.solve(root, np.where(seen, x - mean, 0.0)[..., None])[..., 0]
    return (seen * (stats.norm.logpdf(white) - np.log(np.einsum("...ii->...i", root)))).sum(-1)


def _binomial(x, n, p=None, logits=None, probit=None):
    """A link's probabilities are taken in logs, since a draw of the predictor may round them to 0 or 1."""
    if p is not None:
        return stats.binom.logpmf(x, n, p)
    law, predictor = (stats.norm, probit) if logits is None else (stats.logistic, logits)
    return np.log(special.comb(n, x)) + x * law.logcdf(predictor) + (n - x) * law.logsf(predictor)


def _multinomial(x, p=None, logits=None, n=None):
    if p is not None:
        return stats.multinomial.logpmf(x, x.sum(-1), p)
    orders = special.gammaln(x.sum(-1) + 1) - special.gammaln(x + 1).sum(-1)
    return orders + (x * special.log_softmax(logits, -1)).sum(-1)


def _categorical(x, p=None, logits=None):
    return _multinomial(1 * (x[..., None] == np.arange((logits if p is None else p).shape[-1])), p, logits)


def _sticks(x, a, b):
    """As a density of the fractions, which does as well as any other measure in a ratio of two densities."""
    fractions = x / np.flip(np.flip(x, -1).cumsum(-1), -1)
    return stats.beta.logpdf(*(array[..., :-1] for array in np.broadcast_arrays(fractions, a, b))).sum(-1)


DENSITIES = {
    "Bernoulli": lambda x, *p, **link: _binomial(x, 1, *p, **link),
    "Beta": stats.beta.logpdf,
    "BetaSticks": _sticks,
    "Binomial": _binomial,
    "Categorical": _categorical,
    "Dirichlet": lambda x, concentration: _by_parameters(stats.dirichlet.logpdf, x, 1, (concentration, 1)),
    "Exponential": lambda x, rate: stats.expon.logpdf(x, scale=1 / rate),
    "Flat": np.zeros_like,
    "Gamma": lambda x, shape, rate: stats.gamma.logpdf(x, shape, scale=1 / rate),
    "HalfCauchy": stats.halfcauchy.logpdf,
    "HalfNormal": stats.halfnorm.logpdf,
    "InverseGamma": lambda x, shape, scale: stats.invgamma.logpdf(x, shape, scale=scale),
    "InverseWishart": lambda x, df, scale: _by_parameters(stats.invwishart.logpdf, x, 2, (df, 0), (scale, 2)),
    "Jeffreys": lambda x: -np.log(x),
    "Laplace": stats.laplace.logpdf,
    "LogNormal": lambda x, mean, **scale: stats.lognorm.logpdf(x, _sd(**scale), scale=np.exp(mean)),
    "Multinomial": _multinomial,
    "MvNormal": _mv_normal,
    "NegativeBinomial": lambda x, n, mean: stats.nbinom.logpmf(x, n, n / (n + mean)),
    "Normal": lambda x, mean, **scale: stats.norm.logpdf(x, mean, _sd(**scale)),
    "Poisson": stats.poisson.logpmf,
    "RootInverseGamma": lambda x, shape, scale: stats.invgamma.logpdf(x**2, shape, scale=scale) + np.log(2 * x),
    "StickBreaking": lambda x, concentration: _sticks(x, 1.0, concentration),
    "StudentT": lambda x, df, mean, **scale: stats.t.logpdf(x, df, mean, _sd(**scale)),
    "VonMises": lambda x, mean, concentration: stats.vonmises.logpdf(x, concentration, mean),
    "Wishart": lambda x, df, scale: _by_parameters(stats.wishart.logpdf, x, 2, (df, 0), (scale, 2)),
}
