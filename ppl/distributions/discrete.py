"""Distributions of categories and counts."""

from typing import Any

import numpy as np

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import (
    BINARY,
    COUNT,
    MEMBER,
    NONNEGATIVE,
    PROBABILITIES,
    PROBABILITY,
    REAL,
    REAL_VECTOR,
    Array,
)
from ppl.ir.nodes import Axis, Expr, apply, exp, lgamma, log, total
from ppl.ir.rewrite import substitute


def _softmax(logits: Expr, axis: Axis) -> Expr:
    return exp(logits) / total(exp(logits), [axis])


class Bernoulli(Distribution):
    """The number 1 with probability `p`, else 0. `logits=` or `probit=` may stand for `p`."""

    support = BINARY
    p = Parameter(
        PROBABILITY,
        spellings={
            "logits": Spelling(REAL, lambda logits: apply("sigmoid", logits)),
            "probit": Spelling(REAL, lambda probit: apply("normal_cdf", probit)),
        },
    )

    def log_density(self, x: Expr) -> Expr:
        return x * log(self.p) + (1 - x) * log(1 - self.p)

    def moments(self) -> tuple[Expr, Expr]:
        return self.p, self.p * (1 - self.p)

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        (p,) = parameters
        return np.asarray(rng.random(p.shape) < p, dtype=float)


class Categorical(Distribution):
    """A member of the plate `over=`, with probabilities `p` that sum to 1, or with `logits=`."""

    support = MEMBER
    p = Parameter(PROBABILITIES, spellings={"logits": Spelling(REAL_VECTOR, _softmax)})

    def log_density(self, x: Expr) -> Expr:
        return log(substitute(self.p, {self.event[0]: x}))

    def moments(self) -> tuple[Expr, Expr]:
        """Those of the indicator of each member."""
        return self.p, self.p * (1 - self.p)

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        cumulative = parameters[0].cumsum(-1)
        thresholds = rng.random(cumulative.shape[:-1]) * cumulative[..., -1]
        return np.asarray((cumulative <= thresholds[..., None]).sum(-1))


class Poisson(Distribution):
    """A count with mean `rate`."""

    support = COUNT
    rate = Parameter(NONNEGATIVE)

    def log_density(self, x: Expr) -> Expr:
        return x * log(self.rate) - self.rate - lgamma(x + 1)

    def moments(self) -> tuple[Expr, Expr]:
        return self.rate, self.rate

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.poisson(*parameters), dtype=float)
