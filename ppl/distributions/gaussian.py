"""Normal distributions. Their posteriors are joint blocks, so they need only a density."""

from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import (
    CORRELATION,
    POSITIVE,
    POSITIVE_DEFINITE,
    POSITIVE_VECTOR,
    REAL,
    REAL_VECTOR,
    Array,
)
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import PI, Axis, Delta, Expr, add, apply, factors_of, log, total
from ppl.ir.rewrite import substitute
from ppl.ir.variational import Residual

SPREADS = {"variance": Spelling(POSITIVE, lambda v: 1 / v), "sd": Spelling(POSITIVE, lambda sd: sd**-2)}


class Normal(Distribution):
    """A normal distribution, with one of `precision=`, `variance=` and `sd=`."""

    tag = "Normal"
    support = REAL
    mean = Parameter(REAL, symbol="m")
    precision = Parameter(POSITIVE, keyword=True, spellings=SPREADS)

    def log_density(self, x: Expr) -> Expr:
        residual = Residual(x - self.mean)
        return (log(self.precision) - log(2 * PI) - self.precision * residual * residual) / 2

    def log_cdf(self, x: Expr) -> Expr:
        return apply("log_normal_cdf", (x - self.mean) * self.precision**0.5)

    def log_sf(self, x: Expr) -> Expr:
        return apply("log_normal_cdf", (self.mean - x) * self.precision**0.5)

    def moments(self) -> tuple[Expr, Expr]:
        return self.mean, 1 / self.precision

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, precision = parameters
        return np.asarray(rng.normal(mean, precision**-0.5))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        mean, precision = parameters
        return np.asarray(mean + special.ndtri(probability) / np.sqrt(precision))


def _from_sds(sd: Expr, row: Axis, column: Axis, correlation: Expr | None = None) -> Expr:
    """The precision matrix of entries with these standard deviations. With no correlation they are independent."""
    if correlation is None:
        return Delta(row, column) * sd**-2
    return inverse(correlation, row, column) / (sd * substitute(sd, {row: column}))


class MvNormal(Distribution):
    """A multivariate normal along `over=`, with one of `precision=`, `covariance=`, and `sd=` with `correlation=`."""

    tag = "MvNormal"
    support = REAL_VECTOR
    mean = Parameter(REAL_VECTOR, symbol="m")
    precision = Parameter(
        POSITIVE_DEFINITE,
        keyword=True,
        spellings={
            "covariance": Spelling(POSITIVE_DEFINITE, inverse),
            "sd": Spelling(POSITIVE_VECTOR, _from_sds, partners=("correlation",)),
        },
    )
    correlation = Parameter(CORRELATION, keyword=True, optional=True, auxiliary=True, symbol="R")

    @property
    def log_precision(self) -> Expr:
        """The log determinant of the precision, from the arguments as they were given."""
        signs = {"precision": 1, "covariance": -1, "correlation": -1}
        matrices = (
            sign * logdet(self.arguments[key], *self.event) for key, sign in signs.items() if key in self.arguments
        )
        return add(*matrices, -2 * total(log(self.arguments.get("sd", 1)), self.event[:1]))

    def log_density(self, x: Expr) -> Expr:
        row, column = self.event
        residual = Residual(x - self.mean)
        distance = total(self.precision * residual * substitute(residual, {row: column}), self.event)
        return (self.log_precision - self.size * log(2 * PI) - distance) / 2

    @property
    def covariance(self) -> Expr:
        """The covariance matrix, over the two event axes."""
        row, column = self.event
        if "correlation" in self.arguments:
            return self.correlation * self.arguments["sd"] * substitute(self.arguments["sd"], {row: column})
        return inverse(self.precision, row, column)

    def entries(self) -> Normal | None:
        row, column = self.event
        if Delta(row, column) not in factors_of(self.precision):
            return None
        return Normal({"mean": self.mean, "precision": substitute(self.precision, {column: row})})

    def moments(self) -> tuple[Expr, Expr]:
        row, column = self.event
        return self.mean, substitute(self.covariance, {column: row})

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, precision = parameters
        root = np.linalg.cholesky(precision).swapaxes(-1, -2)
        return np.asarray(mean + np.linalg.solve(root, rng.standard_normal((*mean.shape, 1)))[..., 0])
