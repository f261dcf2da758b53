"""Logs of tail probabilities that stay accurate where the probabilities themselves underflow.

SciPy gives each probability. Below `SMALLEST`, its log is the log of the leading term less that of a continued fraction
(NIST Digital Library of Mathematical Functions, 8.9.1, 8.9.2 and 8.17.22), which converges fast that far out.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from ppl.numerics.arrays import Array

# A finite stand-in for log 0, so that 0 log 0 is 0.
LOG_ZERO = -1e30
SMALLEST, DEPTH = 1e-280, 40


def log_gamma_cdf(shape: Array, log_x: Array) -> Array:
    """log P(X <= x) for X ~ Gamma(shape, 1). A shape of 0 puts all the mass at 0."""

    def far(a: Array, log_x: Array) -> Array:
        x, rest = np.exp(log_x), np.zeros(a.shape)
        for n in range(DEPTH, 0, -1):
            rest = (n / 2 if n % 2 == 0 else -(a + n // 2)) * x / (a + n + rest)
        return np.asarray(a * log_x - x - special.gammaln(a) - np.log(a + rest))

    with np.errstate(all="ignore"):
        return _logs(np.where(shape > 0, special.gammainc(shape, np.exp(log_x)), 1.0), far, shape, log_x)


def log_gamma_sf(shape: Array, log_x: Array) -> Array:
    """log P(X > x) for X ~ Gamma(shape, 1)."""

    def far(a: Array, log_x: Array) -> Array:
        x, rest = np.exp(log_x), np.zeros(a.shape)
        for n in range(DEPTH, 0, -1):
            rest = n * (a - n) / (x + 2 * n + 1 - a + rest)
        return np.asarray(a * log_x - x - special.gammaln(a) - np.log(x + 1 - a + rest))

    with np.errstate(all="ignore"):
        return _logs(np.where(shape > 0, special.gammaincc(shape, np.exp(log_x)), 0.0), far, shape, log_x)


def log_beta_cdf(a: Array, b: Array, logit_x: Array) -> Array:
    """log P(X <= x) for X ~ Beta(a, b). The upper tail is `log_beta_cdf(b, a, -logit_x)`.

    All the mass is at 0 if a is not positive, and at 1 if b is not.
    """

    def far(a: Array, b: Array, logit_x: Array) -> Array:
        x, rest = special.expit(logit_x), np.zeros(a.shape)
        for n in range(DEPTH, 0, -1):
            m = n // 2
            rest = (m * (b - m) if n % 2 == 0 else -(a + m) * (a + b + m)) * x / ((a + n - 1) * (a + n) * (1 + rest))
        leading = a * special.log_expit(logit_x) + b * special.log_expit(-logit_x) - special.betaln(a, b)
        return np.where(b > 0, leading - np.log(a) - np.log1p(rest), LOG_ZERO)

    with np.errstate(all="ignore"):
        nearer = special.expit(-np.abs(logit_x))  # the smaller of x and 1 - x, which has all its digits
        p = np.where(logit_x < 0, special.betainc(a, b, nearer), special.betaincc(b, a, nearer))
        return _logs(np.where(a > 0, np.where(b > 0, p, 0.0), 1.0), far, a, b, logit_x)


def _logs(probabilities: Array, far: Callable[..., Array], *arguments: Array) -> Array:
    logs, is_far = np.array(np.log(probabilities)), probabilities < SMALLEST
    if is_far.any():
        logs[is_far] = np.fmax(far(*(np.broadcast_to(x, logs.shape)[is_far] for x in arguments)), LOG_ZERO)
    return logs
