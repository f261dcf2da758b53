"""Distributions with heavier tails than the normal. Each is a scale mixture of normals."""

from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Parameter
from ppl.distributions.constraints import POSITIVE, REAL, Array
from ppl.distributions.gaussian import Normal
from ppl.ir.nodes import PI, Expr, Residual, apply, lgamma, log, where


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom. Its scale is one of `precision=`, `variance=` and `sd=`."""

    tag = "StudentT"
    support = REAL
    df = Parameter(POSITIVE, symbol=r"\nu")
    mean = Parameter(REAL, symbol="m")
    precision = Parameter(POSITIVE, keyword=True, spellings=Normal.parameters()["precision"].spellings)

    def log_density(self, x: Expr) -> Expr:
        residual = Residual(x - self.mean)
        normaliser = lgamma((self.df + 1) / 2) - lgamma(self.df / 2) + (log(self.precision) - log(self.df * PI)) / 2
        return normaliser + (self.df + 1) / 2 * apply("minus_log1p", self.precision * residual * residual / self.df)

    def moments(self) -> tuple[Expr, Expr]:
        """The centre stands for the mean even where the tails are too heavy for there to be one."""
        return self.mean, self.df / where(apply("less", 2, self.df), self.df - 2, 0) / self.precision

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        df, mean, precision = parameters
        return np.asarray(mean + rng.standard_t(df) / np.sqrt(precision))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        df, mean, precision = parameters
        return np.asarray(mean + special.stdtrit(df, probability) / np.sqrt(precision))


class Laplace(Distribution):
    """A Laplace distribution with a mean and `scale=`, its mean distance from there."""

    tag = "Laplace"
    support = REAL
    mean = Parameter(REAL, symbol="m")
    scale = Parameter(POSITIVE, keyword=True, symbol="b")

    def log_density(self, x: Expr) -> Expr:
        residual = Residual(x - self.mean)
        return apply("minus_sqrt", residual * residual) / self.scale - log(2 * self.scale)

    def moments(self) -> tuple[Expr, Expr]:
        return self.mean, 2 * self.scale**2

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.laplace(*parameters))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        mean, scale = parameters
        return np.asarray(mean - np.sign(probability - 0.5) * scale * np.log1p(-abs(2 * probability - 1)))
