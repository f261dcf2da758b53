"""Distributions of categories and counts."""

from typing import Any

import numpy as np

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import (
    BINARY,
    COUNT,
    COUNTS,
    MEMBER,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITIES,
    PROBABILITY,
    REAL,
    REAL_VECTOR,
    Array,
)
from ppl.ir.nodes import Axis, Expr, apply, exp, lgamma, log, total
from ppl.ir.rewrite import substitute
from ppl.numerics.categories import categories


def _softmax(logits: Expr, axis: Axis) -> Expr:
    """The softmax, written in logs so that large logits do not overflow."""
    return exp(logits - log(total(exp(logits), [axis])))


_LINKS = {
    "logits": Spelling(REAL, lambda logits: apply("sigmoid", logits)),
    "probit": Spelling(REAL, lambda probit: apply("normal_cdf", probit)),
}


class Bernoulli(Distribution):
    """The number 1 with probability `p`, else 0. `logits=` or `probit=` may stand for `p`."""

    tag = "Bernoulli"
    support = BINARY
    p = Parameter(PROBABILITY, spellings=_LINKS)

    def log_density(self, x: Expr) -> Expr:
        return x * log(self.p) + (1 - x) * log(1 - self.p)

    def moments(self) -> tuple[Expr, Expr]:
        return self.p, self.p * (1 - self.p)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        (p,) = parameters
        return np.asarray(rng.random(p.shape) < p, dtype=float)


class Binomial(Distribution):
    """The number of successes in `n` trials, each with probability `p`. `logits=` or `probit=` may stand for `p`."""

    tag = "Binomial"
    support = COUNT
    n = Parameter(COUNT)
    p = Parameter(PROBABILITY, spellings=_LINKS)

    def log_density(self, x: Expr) -> Expr:
        orders = lgamma(self.n + 1) - lgamma(x + 1) - lgamma(self.n - x + 1)
        return x * log(self.p) + (self.n - x) * log(1 - self.p) + orders

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.n - x, x + 1, log(1 - self.p) - log(self.p))

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", x + 1, self.n - x, log(self.p) - log(1 - self.p))

    def moments(self) -> tuple[Expr, Expr]:
        return self.n * self.p, self.n * self.p * (1 - self.p)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        n, p = parameters
        return np.asarray(rng.binomial(n.astype(np.int64), p), dtype=float)


class Categorical(Distribution):
    """A member of the plate `over=`, with probabilities `p` that sum to 1, or with `logits=`."""

    tag = "Categorical"
    support = MEMBER
    p = Parameter(PROBABILITIES, spellings={"logits": Spelling(REAL_VECTOR, _softmax)})

    def log_density(self, x: Expr) -> Expr:
        return log(substitute(self.p, {self.event[0]: x}))

    def moments(self) -> tuple[Expr, Expr]:
        """The mean and variance of the indicator of each member."""
        return self.p, self.p * (1 - self.p)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(categories(parameters[0], rng.random(parameters[0].shape[:-1])))


class Multinomial(Distribution):
    """How many of `n=` draws fall on each member of `over=`, with probabilities `p`. Data gives its own totals."""

    tag = "Multinomial"
    support = COUNTS
    p = Parameter(PROBABILITIES, spellings={"logits": Spelling(REAL_VECTOR, _softmax)})
    n = Parameter(COUNT, keyword=True, optional=True)

    def log_density(self, x: Expr) -> Expr:
        orders = lgamma(total(x, self.event) + 1) - total(lgamma(x + 1), self.event)
        return total(x * log(self.p), self.event) + orders

    def moments(self) -> tuple[Expr, Expr]:
        return self.n * self.p, self.n * self.p * (1 - self.p)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        p, n = parameters
        return np.asarray(rng.multinomial(n.astype(np.int64), p / p.sum(-1, keepdims=True)), dtype=float)


class Poisson(Distribution):
    """A count with mean `rate`."""

    tag = "Poisson"
    support = COUNT
    rate = Parameter(NONNEGATIVE)

    def log_density(self, x: Expr) -> Expr:
        return x * log(self.rate) - self.rate - lgamma(x + 1)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_gamma_sf", x + 1, log(self.rate))

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_gamma_cdf", x + 1, log(self.rate))

    def moments(self) -> tuple[Expr, Expr]:
        return self.rate, self.rate

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.poisson(*parameters), dtype=float)


class NegativeBinomial(Distribution):
    """A count with `mean=`, and variance mean + mean**2 / n. As `n` grows it becomes Poisson."""

    tag = "NegativeBinomial"
    support = COUNT
    n = Parameter(POSITIVE)
    mean = Parameter(NONNEGATIVE, keyword=True)

    def log_density(self, x: Expr) -> Expr:
        odds = log(self.mean) - log(self.n)
        orders = lgamma(x + self.n) - lgamma(self.n) - lgamma(x + 1)
        return x * apply("log_sigmoid", odds) + self.n * log(1 - apply("sigmoid", odds)) + orders

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.n, x + 1, log(self.n) - log(self.mean))

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", x + 1, self.n, log(self.mean) - log(self.n))

    def moments(self) -> tuple[Expr, Expr]:
        return self.mean, self.mean + self.mean**2 / self.n

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        n, mean = parameters
        return np.asarray(rng.poisson(rng.standard_gamma(n) * mean / n), dtype=float)
