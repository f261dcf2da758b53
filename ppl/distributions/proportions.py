"""Distributions of probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Family, Parameter, positive_part
from ppl.distributions.constraints import CONCENTRATION, POSITIVE, PROPORTION, SIMPLEX, Array
from ppl.ir.nodes import Expr, apply, digamma, lgamma, log, total, where

# A log density holds a concentration less 1, and below this that leaves too few of its digits.
LEAST_CONCENTRATION = 1e-12


def log_gammas(rng: np.random.Generator, shape: Array) -> Array:
    """Logs of gamma draws, which stay finite under a tiny shape where the draws themselves would be 0."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape)


def _share(part: Expr, whole: Expr, otherwise: Expr) -> Expr:
    """Both branches of a `where` are computed, so the divisor must never be 0."""
    return where(whole, part / where(whole, whole, 1), otherwise)


class Beta(Family):
    """A beta distribution with mean a / (a + b)."""

    tag = "Beta"
    support = PROPORTION
    a = Parameter(POSITIVE, symbol="a")
    b = Parameter(POSITIVE, symbol="b")

    def log_density(self, x: Expr) -> Expr:
        normaliser = lgamma(self.a + self.b) - lgamma(self.a) - lgamma(self.b)
        return (self.a - 1) * log(x) + (self.b - 1) * log(1 - x) + normaliser

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"log x": log(x), "log(1 - x)": log(1 - x)}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        return {"a": natural["log x"] + 1, "b": natural["log(1 - x)"] + 1}

    def expectations(self) -> dict[str, Expr]:
        both = digamma(self.a + self.b)
        return {"log x": digamma(self.a) - both, "log(1 - x)": digamma(self.b) - both}

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.a, self.b, log(x) - log(1 - x))

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.b, self.a, log(1 - x) - log(x))

    def moments(self) -> tuple[Expr, Expr]:
        both = self.a + self.b
        return self.a / both, self.a * self.b / (both**2 * (both + 1))

    def mode(self) -> Expr:
        ones, zeros = positive_part(self.a - 1), positive_part(self.b - 1)
        return _share(ones, ones + zeros, apply("less", self.b, self.a))

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.beta(*parameters))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        return np.asarray(special.betaincinv(*parameters, probability))


class Dirichlet(Family):
    """A Dirichlet distribution along `over=`. An entry whose concentration is 0 stays 0."""

    tag = "Dirichlet"
    support = SIMPLEX
    concentration = Parameter(CONCENTRATION, symbol=r"\alpha")

    @property
    def strength(self) -> Expr:
        return total(self.concentration, self.event)

    def conditions(self) -> dict[str, Expr]:
        margin = where(self.concentration, apply("less_equal", LEAST_CONCENTRATION, self.concentration), 1)
        return {f"each concentration must be 0 or at least {LEAST_CONCENTRATION}": margin}

    def log_density(self, x: Expr) -> Expr:
        """An entry that is not allowed adds nothing while it is 0, and has density 0 otherwise."""
        exponent = where(self.allowed, self.concentration - 1, 0)
        normaliser = lgamma(self.concentration + where(self.allowed, 0, 1))
        entries = exponent * log(x) - normaliser + log(self.allowed) * apply("less", 0, x)
        return total(entries, self.event) + lgamma(self.strength)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"log x": log(x), "positive x": apply("less", 0, x)}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        return {"concentration": where(natural["positive x"], 0, natural["log x"] + 1)}

    def expectations(self) -> dict[str, Expr]:
        log_x = digamma(self.concentration) - digamma(self.strength)
        return {"log x": log_x, "positive x": apply("less", 0, self.concentration)}

    def entropy(self, x: Expr, means: Mapping[str, Expr]) -> Expr:
        """The entropy of the entries that are not 0."""
        concentration = where(self.concentration, self.concentration, 1)
        energy = total((concentration - 1) * means["log x"], self.event)
        return total(lgamma(concentration), self.event) - lgamma(self.strength) - energy

    def moments(self) -> tuple[Expr, Expr]:
        mean = self.concentration / self.strength
        return mean, mean * (1 - mean) / (self.strength + 1)

    def mode(self) -> Expr:
        """Entries under 1 are at 0. Where all are, every corner is a mode, and this gives their centre, the mean."""
        excess = positive_part(self.concentration - 1)
        return _share(excess, total(excess, self.event), self.moments()[0])

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        """Draws, in which only a concentration of 0 gives exactly 0, so that their density is finite."""
        (concentration,) = parameters
        floor = np.finfo(float).tiny * (concentration > 0)
        return np.asarray(np.maximum(special.softmax(log_gammas(rng, concentration), axis=-1), floor))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        (concentration,) = parameters
        others = concentration.sum(-1, keepdims=True) - concentration
        inside = (concentration > 0) & (others > 0)
        return np.where(inside, special.betaincinv(concentration, others, probability), concentration > 0)
