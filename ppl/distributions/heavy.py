"""Symmetric distributions with heavier tails than the normal."""

from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Parameter
from ppl.distributions.constraints import POSITIVE, REAL, Array
from ppl.distributions.gaussian import Normal
from ppl.ir.nodes import PI, Expr, apply, lgamma, lift, log, where
from ppl.ir.variational import Residual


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

    def _logit(self, x: Expr) -> Expr:
        """The logit of 1/2 + t / (2 sqrt(df + t²)), which is Beta(df / 2, df / 2) for a standard t."""
        return 2 * apply("arcsinh", (x - self.mean) * self.precision**0.5 / self.df**0.5)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.df / 2, self.df / 2, self._logit(x))

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_beta_cdf", self.df / 2, self.df / 2, -self._logit(x))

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


class _LocationScale(Distribution):
    """A distribution of the form mean + scale z."""

    support = REAL
    mean = Parameter(REAL, symbol="m")
    scale = Parameter(POSITIVE, keyword=True, symbol="b")


class Laplace(_LocationScale):
    """A Laplace distribution with a mean and `scale=`, its mean distance from there."""

    tag = "Laplace"

    def log_density(self, x: Expr) -> Expr:
        residual = Residual(x - self.mean)
        return apply("minus_sqrt", residual * residual) / self.scale - log(2 * self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_laplace_cdf", (x - self.mean) / self.scale)

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_laplace_cdf", (self.mean - x) / self.scale)

    def moments(self) -> tuple[Expr, Expr]:
        return self.mean, 2 * self.scale**2

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.laplace(*parameters))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        mean, scale = parameters
        return np.asarray(mean - np.sign(probability - 0.5) * scale * np.log1p(-abs(2 * probability - 1)))


class Cauchy(_LocationScale):
    """A Cauchy distribution, with half of its mass within `scale=` of its centre `mean`."""

    tag = "Cauchy"

    def log_density(self, x: Expr) -> Expr:
        residual = Residual(x - self.mean)
        return apply("minus_log1p", residual * residual / self.scale**2) - log(PI) - log(self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return log(apply("arctan2", self.scale, self.mean - x)) - log(PI)

    def log_sf(self, x: Expr) -> Expr:
        return log(apply("arctan2", self.scale, x - self.mean)) - log(PI)

    def moments(self) -> tuple[Expr, Expr]:
        """The centre stands for the mean, which does not exist."""
        return self.mean, lift(np.inf)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, scale = parameters
        return np.asarray(mean + scale * rng.standard_cauchy(mean.shape))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        mean, scale = parameters
        return np.asarray(mean + scale * np.tan(np.pi * (probability - 0.5)))


class Logistic(_LocationScale):
    """A logistic distribution, whose CDF is sigmoid((x - mean) / scale)."""

    tag = "Logistic"

    def log_density(self, x: Expr) -> Expr:
        return self.log_cdf(x) + self.log_sf(x) - log(self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_sigmoid", (x - self.mean) / self.scale)

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_sigmoid", (self.mean - x) / self.scale)

    def log_odds_ratio(self, a: Expr, b: Expr) -> Expr:
        return (a - b) / self.scale

    def moments(self) -> tuple[Expr, Expr]:
        return self.mean, (PI * self.scale) ** 2 / 3

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(rng.logistic(*parameters))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        mean, scale = parameters
        return np.asarray(mean + scale * special.logit(probability))
