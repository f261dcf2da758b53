"""The entry-wise functions that an expression may apply, as array code. Generated code imports them by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

# A finite stand-in for log 0, so that 0 log 0 is 0.
LOG_ZERO = -1e30

exp, maximum, where = np.exp, np.maximum, np.where
sigmoid, normal_cdf, lgamma, digamma = special.expit, special.ndtr, special.gammaln, special.digamma


def pi() -> float:
    return np.pi


def log(x: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(np.log(x), LOG_ZERO)


def power(x: Any, exponent: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(x, dtype=float) ** exponent


def less(a: Any, b: Any) -> Any:
    return np.less(a, b).astype(float)


def less_equal(a: Any, b: Any) -> Any:
    return np.less_equal(a, b).astype(float)


def _over_halves(function: Callable[[Any], Any], x: Any, size: Any) -> Any:
    return function(np.asarray(x)[..., None] - np.arange(np.max(size)) / 2).sum(-1)


def multilgamma(x: Any, size: Any) -> Any:
    """The log of the multivariate gamma function."""
    return _over_halves(lgamma, x, size) + size * (size - 1) / 4 * np.log(np.pi)


def multidigamma(x: Any, size: Any) -> Any:
    return _over_halves(digamma, x, size)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "pi": pi,
    "log": log,
    "exp": exp,
    "power": power,
    "sigmoid": sigmoid,
    "normal_cdf": normal_cdf,
    "lgamma": lgamma,
    "digamma": digamma,
    "multilgamma": multilgamma,
    "multidigamma": multidigamma,
    "less": less,
    "less_equal": less_equal,
    "maximum": maximum,
    "where": where,
}
