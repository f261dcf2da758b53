"""Normal distributions. Their posteriors are joint blocks, so they need only a density."""

from typing import Any

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import POSITIVE, POSITIVE_DEFINITE, REAL, REAL_VECTOR, Array
from ppl.ir.nodes import PI, Delta, Expr, Residual, factors_of, inverse, log, logdet, total
from ppl.ir.rewrite import substitute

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


class MvNormal(Distribution):
    """A multivariate normal distribution along `over=`, with one of `precision=` and `covariance=`."""

    tag = "MvNormal"
    support = REAL_VECTOR
    mean = Parameter(REAL_VECTOR, symbol="m")
    precision = Parameter(
        POSITIVE_DEFINITE, keyword=True, spellings={"covariance": Spelling(POSITIVE_DEFINITE, inverse)}
    )

    def log_density(self, x: Expr) -> Expr:
        row, column = self.event
        residual = Residual(x - self.mean)
        distance = total(self.precision * residual * substitute(residual, {row: column}), self.event)
        ((spelling, matrix),) = (item for item in self.arguments.items() if item[0] != "mean")
        log_precision = logdet(matrix, row, column) * (1 if spelling == "precision" else -1)
        return (log_precision - self.size * log(2 * PI) - distance) / 2

    def entries(self) -> Normal | None:
        row, column = self.event
        if Delta(row, column) not in factors_of(self.precision):
            return None
        return Normal({"mean": self.mean, "precision": substitute(self.precision, {column: row})})

    def moments(self) -> tuple[Expr, Expr]:
        row, column = self.event
        return self.mean, substitute(inverse(self.precision, row, column), {column: row})

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, precision = parameters
        root = np.linalg.cholesky(precision).swapaxes(-1, -2)
        return np.asarray(mean + np.linalg.solve(root, rng.standard_normal((*mean.shape, 1)))[..., 0])
