"""The entry-wise functions that an expression may apply, as array code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

# A finite stand-in for log 0, so that 0 log 0 is 0.
LOG_ZERO = -1e30


def log(x: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(np.log(x), LOG_ZERO)


def power(x: Any, exponent: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.power(x, exponent, dtype=float)


def _over_halves(function: Callable[[Any], Any], x: Any, size: Any) -> Any:
    return function(np.asarray(x)[..., None] - np.arange(np.max(size)) / 2).sum(-1)


def multilgamma(x: Any, size: Any) -> Any:
    """The log of the multivariate gamma function."""
    return _over_halves(special.gammaln, x, size) + size * (size - 1) / 4 * np.log(np.pi)


def multidigamma(x: Any, size: Any) -> Any:
    return _over_halves(special.digamma, x, size)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "pi": lambda: np.pi,
    "log": log,
    "exp": np.exp,
    "power": power,
    "sigmoid": special.expit,
    "normal_cdf": special.ndtr,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "multilgamma": multilgamma,
    "multidigamma": multidigamma,
    "less": lambda a, b: np.less(a, b).astype(float),
    "less_equal": lambda a, b: np.less_equal(a, b).astype(float),
    "maximum": np.maximum,
    "where": np.where,
}
