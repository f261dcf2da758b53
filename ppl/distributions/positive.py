"""Distributions of sizes and waiting times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Family, Parameter
from ppl.distributions.constraints import NONNEGATIVE, POSITIVE, REAL, Array
from ppl.distributions.gaussian import SPREADS, Normal
from ppl.distributions.scales import Gamma
from ppl.ir.nodes import PI, Expr, apply, exp, lgamma, lift, log


class Exponential(Distribution):
    """An exponential distribution with mean 1 / `rate=`."""

    tag = "Exponential"
    support = NONNEGATIVE
    rate = Parameter(POSITIVE, keyword=True, symbol="b")

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        return (Gamma,)

    def log_density(self, x: Expr) -> Expr:
        return log(self.rate) - self.rate * x

    def log_sf(self, x: Expr) -> Expr:
        return -self.rate * x

    def moments(self) -> tuple[Expr, Expr]:
        return 1 / self.rate, self.rate**-2

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        (rate,) = parameters
        return np.asarray(rng.standard_exponential(rate.shape) / rate)

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        (rate,) = parameters
        return np.asarray(-np.log1p(-probability) / rate)


class Weibull(Distribution):
    """A waiting time with a shape and `scale=`, whose survival function is exp(-(x / scale) ** shape)."""

    tag = "Weibull"
    support = POSITIVE
    shape = Parameter(POSITIVE, symbol="k")
    scale = Parameter(POSITIVE, keyword=True, symbol=r"\lambda")

    def _log_cumulative_hazard(self, x: Expr) -> Expr:
        return self.shape * (log(x) - log(self.scale))

    def log_density(self, x: Expr) -> Expr:
        return log(self.shape) - log(x) + self._log_cumulative_hazard(x) + self.log_sf(x)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_gamma_cdf", 1, self._log_cumulative_hazard(x))

    def log_sf(self, x: Expr) -> Expr:
        return -exp(self._log_cumulative_hazard(x))

    def moments(self) -> tuple[Expr, Expr]:
        first, second = (exp(lgamma(1 + power / self.shape)) for power in (1, 2))
        return self.scale * first, self.scale**2 * (second - first**2)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        shape, scale = parameters
        return np.asarray(scale * rng.weibull(shape))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        shape, scale = parameters
        return np.asarray(scale * (-np.log1p(-probability)) ** (1 / shape))


class HalfNormal(Distribution):
    """The size of a normal variable with mean 0 and standard deviation `scale=`."""

    tag = "HalfNormal"
    support = NONNEGATIVE
    scale = Parameter(POSITIVE, keyword=True, symbol="s")

    def log_density(self, x: Expr) -> Expr:
        return (log(2 / PI) - x**2 / self.scale**2) / 2 - log(self.scale)

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_gamma_cdf", 0.5, 2 * (log(x) - log(self.scale)) - log(2))

    def log_sf(self, x: Expr) -> Expr:
        return log(2) + apply("log_normal_cdf", -x / self.scale)

    def moments(self) -> tuple[Expr, Expr]:
        return self.scale * (2 / PI) ** 0.5, self.scale**2 * (1 - 2 / PI)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        (scale,) = parameters
        return np.asarray(scale * np.abs(rng.standard_normal(scale.shape)))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        (scale,) = parameters
        return np.asarray(scale * np.sqrt(2) * special.erfinv(probability))


class HalfCauchy(Distribution):
    """The size of a Cauchy variable about 0. Its median is `scale=`, and it has no mean."""

    tag = "HalfCauchy"
    support = NONNEGATIVE
    scale = Parameter(POSITIVE, keyword=True, symbol="s")

    def log_density(self, x: Expr) -> Expr:
        return log(2 / PI) - log(self.scale) - log(1 + (x / self.scale) ** 2)

    def log_cdf(self, x: Expr) -> Expr:
        return log(apply("arctan2", x, self.scale)) + log(2 / PI)

    def log_sf(self, x: Expr) -> Expr:
        return log(apply("arctan2", self.scale, x)) + log(2 / PI)

    def moments(self) -> tuple[Expr, Expr]:
        return lift(np.inf), lift(np.inf)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        (scale,) = parameters
        return np.asarray(scale * np.abs(rng.standard_cauchy(scale.shape)))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        (scale,) = parameters
        return np.asarray(scale * np.tan(np.pi * probability / 2))


class LogNormal(Family):
    """A variable whose log is normal, with this mean and with one of `precision=`, `variance=` and `sd=`."""

    tag = "LogNormal"
    support = POSITIVE
    mean = Parameter(REAL, symbol="m")
    precision = Parameter(POSITIVE, keyword=True, spellings=SPREADS)

    def log_density(self, x: Expr) -> Expr:
        return Normal(self.arguments).log_density(log(x)) - log(x)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"log x": log(x), "squared log x": log(x) ** 2}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        precision = -2 * natural["squared log x"]
        return {"mean": (natural["log x"] + 1) / precision, "precision": precision}

    def expectations(self) -> dict[str, Expr]:
        return {"log x": self.mean, "squared log x": self.mean**2 + 1 / self.precision}

    def entropy(self, x: Expr, means: Mapping[str, Expr]) -> Expr:
        return self.mean + (1 + log(2 * PI) - log(self.precision)) / 2

    def log_cdf(self, x: Expr) -> Expr:
        return Normal(self.arguments).log_cdf(log(x))

    def log_sf(self, x: Expr) -> Expr:
        return Normal(self.arguments).log_sf(log(x))

    def moments(self) -> tuple[Expr, Expr]:
        mean = exp(self.mean + 0.5 / self.precision)
        return mean, mean**2 * (exp(1 / self.precision) - 1)

    def mode(self) -> Expr:
        return exp(self.mean - 1 / self.precision)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.asarray(np.exp(Normal.draw(rng, *parameters)))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        return np.asarray(np.exp(Normal.quantile(probability, *parameters)))
