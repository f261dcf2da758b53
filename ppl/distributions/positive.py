"""Distributions of positive numbers and positive definite matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Family, Parameter
from ppl.distributions.constraints import POSITIVE, POSITIVE_DEFINITE, Array
from ppl.ir.nodes import Expr, apply, digamma, inverse, lgamma, log, logdet, total, where
from ppl.ir.rewrite import substitute


def positive_part(x: Expr) -> Expr:
    return where(apply("less", 0, x), x, 0)


class Gamma(Family):
    """A gamma distribution with a shape and `rate=`."""

    support = POSITIVE
    shape = Parameter(POSITIVE, symbol="a")
    rate = Parameter(POSITIVE, keyword=True, symbol="b")

    def log_density(self, x: Expr) -> Expr:
        return (self.shape - 1) * log(x) - self.rate * x + self.shape * log(self.rate) - lgamma(self.shape)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"log x": log(x), "x": x}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        return {"shape": natural["log x"] + 1, "rate": -natural["x"]}

    def expectations(self) -> dict[str, Expr]:
        return {"log x": digamma(self.shape) - log(self.rate), "x": self.shape / self.rate}

    def moments(self) -> tuple[Expr, Expr]:
        return self.shape / self.rate, self.shape / self.rate**2

    def mode(self) -> Expr:
        return positive_part(self.shape - 1) / self.rate

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        shape, rate = parameters
        return np.asarray(np.maximum(rng.standard_gamma(shape) / rate, np.finfo(float).tiny))

    @staticmethod
    def quantile(probability: float, *parameters: Any) -> Array:
        shape, rate = parameters
        return np.asarray(special.gammaincinv(shape, probability) / rate)


class Exponential(Distribution):
    """An exponential distribution with mean 1 / `rate=`."""

    support = POSITIVE
    rate = Parameter(POSITIVE, keyword=True, symbol="b")

    def log_density(self, x: Expr) -> Expr:
        return log(self.rate) - self.rate * x

    def moments(self) -> tuple[Expr, Expr]:
        return 1 / self.rate, self.rate**-2

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        (rate,) = parameters
        return np.asarray(rng.standard_exponential(rate.shape) / rate)

    @staticmethod
    def quantile(probability: float, *parameters: Any) -> Array:
        (rate,) = parameters
        return np.asarray(-np.log1p(-probability) / rate)


class Wishart(Family):
    """A Wishart distribution along `over=` twice, with degrees of freedom and `scale=`. Its mean is df times scale."""

    support = POSITIVE_DEFINITE
    df = Parameter(POSITIVE, symbol=r"\nu")
    scale = Parameter(POSITIVE_DEFINITE, keyword=True, symbol="W")

    def conditions(self) -> dict[str, Expr]:
        return {"df must exceed the size of the matrix less 1": self.df - self.size + 1}

    def log_density(self, x: Expr) -> Expr:
        trace = total(inverse(self.scale, *self.event) * x, self.event)
        log_volume = self.df * (self.size * log(2) + logdet(self.scale, *self.event))
        kernel = (self.df - self.size - 1) * logdet(x, *self.event) - trace
        return (kernel - log_volume) / 2 - apply("multilgamma", self.df / 2, self.size)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"logdet x": logdet(x, *self.event), "x": x}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        return {"df": 2 * natural["logdet x"] + self.size + 1, "scale": inverse(-2 * natural["x"], *self.event)}

    def expectations(self) -> dict[str, Expr]:
        spread = apply("multidigamma", self.df / 2, self.size)
        return {"logdet x": spread + self.size * log(2) + logdet(self.scale, *self.event), "x": self.df * self.scale}

    def moments(self) -> tuple[Expr, Expr]:
        row, column = self.event
        diagonals = substitute(self.scale, {column: row}) * substitute(self.scale, {row: column})
        return self.df * self.scale, self.df * (self.scale**2 + diagonals)

    def mode(self) -> Expr:
        return positive_part(self.df - self.size - 1) * self.scale

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        df, scale = parameters
        steps = np.arange(scale.shape[-1])
        bartlett = np.tril(rng.standard_normal(scale.shape), -1)
        bartlett[..., steps, steps] = np.sqrt(rng.chisquare(df[..., None] - steps))
        root = np.linalg.cholesky(scale) @ bartlett
        return np.asarray(root @ root.swapaxes(-1, -2))
