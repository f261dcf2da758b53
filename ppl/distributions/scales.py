"""Precisions, variances, standard deviations and correlations. Most have some power that is a gamma or a Wishart."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ppl.distributions.base import Distribution, Family, Parameter, positive_part
from ppl.distributions.constraints import CORRELATION, POSITIVE, POSITIVE_DEFINITE, Array
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import Delta, Expr, apply, digamma, lgamma, log, total, where
from ppl.ir.rewrite import substitute
from ppl.numerics.wishart import entry_quantiles

TINY = np.finfo(float).tiny
# A vague gamma often draws less than this. As a precision, that would give values whose squares overflow.
LEAST_DRAW = 1e-150


class ScaleFamily(Family):
    """A family of scales. Its statistics are x to a `power`, which is gamma or Wishart, and log x or log det x."""

    power: ClassVar[int]
    precision_key: ClassVar[str]
    log_key: ClassVar[str]


def _finite_above(least: Expr | float, count: Expr, moment: Expr) -> Expr:
    """A moment that exists only where a count is large enough."""
    return where(apply("less", least, count), moment, np.inf)


class _PowerOfGamma(ScaleFamily):
    """The parameters are the shape and the rate of x to the `power`."""

    support = POSITIVE
    log_key = "log x"

    @property
    def pair(self) -> list[Expr]:
        return [self.arguments[name] for name in self.parameters()]

    def log_density(self, x: Expr) -> Expr:
        a, b = self.pair
        return (self.power * a - 1) * log(x) - b * x**self.power + a * log(b) - lgamma(a) + log(abs(self.power))

    def _log_tail(self, x: Expr, is_lower: bool) -> Expr:
        a, b = self.pair
        return apply(
            "log_gamma_cdf" if is_lower == (self.power > 0) else "log_gamma_sf", a, log(b) + self.power * log(x)
        )

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_tail(x, is_lower=True)

    def log_sf(self, x: Expr) -> Expr:
        return self._log_tail(x, is_lower=False)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {self.log_key: log(x), self.precision_key: x**self.power}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        shape, rate = self.parameters()
        return {shape: (natural[self.log_key] + 1) / self.power, rate: -natural[self.precision_key]}

    def expectations(self) -> dict[str, Expr]:
        a, b = self.pair
        return {self.log_key: (digamma(a) - log(b)) / self.power, self.precision_key: a / b}

    def mode(self) -> Expr:
        a, b = self.pair
        return (positive_part(a - 1 / self.power) / b) ** (1 / self.power)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        a, b = parameters
        return np.asarray(np.maximum(rng.standard_gamma(a) / b, LEAST_DRAW) ** (1 / cls.power))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        a, b = parameters
        tail = special.gammaincinv if cls.power > 0 else special.gammainccinv
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray((tail(a, probability) / b) ** (1 / cls.power))


class Gamma(_PowerOfGamma):
    """A gamma distribution with a shape and `rate=`."""

    tag = "Gamma"
    power, precision_key = 1, "x"
    shape = Parameter(POSITIVE, symbol="a")
    rate = Parameter(POSITIVE, keyword=True, symbol="b")

    def moments(self) -> tuple[Expr, Expr]:
        return self.shape / self.rate, self.shape / self.rate**2


class InverseGamma(_PowerOfGamma):
    """A variable whose reciprocal is gamma, with this shape and with `scale=` as its rate."""

    tag = "InverseGamma"
    power, precision_key = -1, "inverse x"
    shape = Parameter(POSITIVE, symbol="a")
    scale = Parameter(POSITIVE, keyword=True, symbol="b")

    def moments(self) -> tuple[Expr, Expr]:
        mean = self.scale / (self.shape - 1)
        return _finite_above(1, self.shape, mean), _finite_above(2, self.shape, mean**2 / (self.shape - 2))


class RootInverseGamma(_PowerOfGamma):
    """The square root of an inverse gamma: the posterior of a standard deviation under a Jeffreys prior."""

    tag = "RootInverseGamma"
    power, precision_key = -2, "inverse square x"
    shape = Parameter(POSITIVE, symbol="a")
    scale = Parameter(POSITIVE, keyword=True, symbol="b")

    def moments(self) -> tuple[Expr, Expr]:
        mean = self.scale**0.5 * apply("gamma_ratio", self.shape - 0.5)
        variance = self.scale / (self.shape - 1) - mean**2
        return _finite_above(0.5, self.shape, mean), _finite_above(1, self.shape, variance)


class _PowerOfWishart(ScaleFamily):
    support = POSITIVE_DEFINITE
    log_key = "logdet x"
    df = Parameter(POSITIVE, symbol=r"\nu")
    scale = Parameter(POSITIVE_DEFINITE, keyword=True, symbol="W")

    def raised(self, matrix: Expr, power: int) -> Expr:
        return matrix if power > 0 else inverse(matrix, *self.event)

    @property
    def diagonals(self) -> Expr:
        """The product of the scale's diagonal entries in each row and column."""
        row, column = self.event
        return substitute(self.scale, {column: row}) * substitute(self.scale, {row: column})

    def conditions(self) -> dict[str, Expr]:
        return {"df must exceed the size of the matrix less 1": self.df - self.size + 1}

    def log_density(self, x: Expr) -> Expr:
        trace = total(self.raised(self.scale, -self.power) * self.raised(x, self.power), self.event)
        log_volume = self.df * (self.size * log(2) + self.power * logdet(self.scale, *self.event))
        kernel = (self.power * self.df - self.size - 1) * logdet(x, *self.event) - trace
        return (kernel - log_volume) / 2 - apply("multilgamma", self.df / 2, self.size)

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {self.log_key: logdet(x, *self.event), self.precision_key: self.raised(x, self.power)}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        df = self.power * (2 * natural[self.log_key] + self.size + 1)
        return {"df": df, "scale": self.raised(-2 * natural[self.precision_key], -self.power)}

    def expectations(self) -> dict[str, Expr]:
        spread = apply("multidigamma", self.df / 2, self.size) + self.size * log(2)
        return {
            self.log_key: self.power * spread + logdet(self.scale, *self.event),
            self.precision_key: self.df * self.raised(self.scale, self.power),
        }

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        df, scale = parameters
        steps = np.arange(scale.shape[-1])
        bartlett = np.tril(rng.standard_normal(scale.shape), -1)
        bartlett[..., steps, steps] = np.sqrt(np.maximum(rng.chisquare(df[..., None] - steps), TINY))
        root = np.linalg.cholesky(scale) @ (bartlett if cls.power > 0 else np.linalg.inv(bartlett).swapaxes(-1, -2))
        return np.asarray(root @ root.swapaxes(-1, -2))

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array:
        df, scale = map(np.asarray, parameters)
        return entry_quantiles(probability, df, scale, is_inverse=cls.power < 0)


class Wishart(_PowerOfWishart):
    """A Wishart distribution along `over=` twice, with degrees of freedom and `scale=`. Its mean is df times scale."""

    tag = "Wishart"
    power, precision_key = 1, "x"

    def moments(self) -> tuple[Expr, Expr]:
        return self.df * self.scale, self.df * (self.scale**2 + self.diagonals)

    def mode(self) -> Expr:
        return positive_part(self.df - self.size - 1) * self.scale


class InverseWishart(_PowerOfWishart):
    """A matrix along `over=` twice, whose inverse is Wishart with these degrees of freedom and the inverse `scale=`."""

    tag = "InverseWishart"
    power, precision_key = -1, "inverse x"

    def moments(self) -> tuple[Expr, Expr]:
        spare = self.df - self.size
        spread = ((spare + 1) * self.scale**2 + (spare - 1) * self.diagonals) / (spare * (spare - 1) ** 2 * (spare - 3))
        return _finite_above(1, spare, self.scale / (spare - 1)), _finite_above(3, spare, spread)

    def mode(self) -> Expr:
        return self.scale / (self.df + self.size + 1)


class LKJ(Distribution):
    """A correlation matrix along `over=` twice, with density proportional to det(R) ** (concentration - 1).

    It is uniform at a concentration of 1, and nearer the identity above that (Lewandowski, Kurowicka and Joe 2009).
    """

    tag = "LKJ"
    support = CORRELATION
    concentration = Parameter(POSITIVE, symbol=r"\eta")
    centre = Parameter(CORRELATION, is_only_spelled=True, default=Delta)
    """The identity, which tells `draw` the size."""

    def log_density(self, x: Expr) -> Expr:
        half_df = self.concentration + (self.size - 1) / 2
        normaliser = apply("multilgamma", half_df, self.size) - self.size * lgamma(half_df)
        return (self.concentration - 1) * logdet(x, *self.event) - normaliser

    def moments(self) -> tuple[Expr, Expr]:
        return self.centre, (1 - self.centre) / (2 * self.concentration + self.size - 1)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        """The correlations of a Wishart with 2 concentration + K - 1 degrees of freedom."""
        concentration, identity = parameters
        matrix = Wishart.draw(rng, 2 * concentration + identity.shape[-1] - 1, identity)
        sd = np.sqrt(np.einsum("...ii->...i", matrix))
        return np.asarray(matrix / sd[..., None] / sd[..., None, :])
