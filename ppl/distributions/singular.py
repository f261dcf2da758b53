"""The step of a Gaussian chain that has no noise in some directions.

Its density is relative to the linear constraints N (x - mean) = 0, where the rows of N span the null space of the
covariance. The block of the chain imposes those constraints exactly.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import NONNEGATIVE, REAL, SEMIDEFINITE, Array
from ppl.distributions.gaussian import MvNormal, Normal
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import ONE, PI, Delta, Expr, apply, factors_of, log, mul, total
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.variational import Residual
from ppl.numerics.linalg import square_root, times_vector

# A covariance has no noise in a direction if its variance there is under this share of its largest.
NULL = 1e-13


class Singular(Distribution):
    """A normal distribution with constraints, whose rows are the argument `directions`."""

    @abstractmethod
    def constraint(self, x: Expr) -> Expr:
        """N (x - mean), which is 0 with certainty."""


class NoiselessNormal(Singular, Normal):
    """A number that equals its mean. `directions` is 1."""

    tag = "Noiseless Normal"
    precision = replace(
        Normal.declared()["precision"],
        spellings={
            key: replace(each, constraint=NONNEGATIVE) for key, each in Normal.declared()["precision"].spellings.items()
        },
    )
    directions = Parameter(REAL, keyword=True, optional=True, auxiliary=True, is_internal=True)

    def constraint(self, x: Expr) -> Expr:
        return x - self.mean

    def conditions(self) -> dict[str, Expr]:
        return {"a step that was declared with no noise can have none": apply("equal", self.moments()[1], 0)}

    def log_density(self, x: Expr) -> Expr:
        """The term is 0. It is written out, so that whatever the mean reads is solved together with the chain."""
        residual = Residual(x - self.mean)
        return (self.directions - 1) * residual * residual / 2


class SingularMvNormal(Singular, MvNormal):
    """A normal vector whose covariance is the product of a `vanishing` factor, and of others that are positive."""

    tag = "Singular MvNormal"
    precision = Parameter(
        SEMIDEFINITE,
        keyword=True,
        is_only_spelled=True,
        auxiliary=True,
        spellings={"covariance": Spelling(SEMIDEFINITE, inverse)},
    )
    noise = Parameter(
        SEMIDEFINITE, is_only_spelled=True, spellings={"covariance": Spelling(SEMIDEFINITE, lambda x, *_: x)}
    )
    vanishing = Parameter(REAL, keyword=True, optional=True, auxiliary=True, is_internal=True)
    directions = Parameter(REAL, keyword=True, optional=True, auxiliary=True, is_internal=True)

    @property
    def covariance(self) -> Expr:
        return self.noise

    @property
    def _is_diagonal(self) -> bool:
        """Whether `directions` is a vector, with 1 at each entry that has no noise. Otherwise it is the matrix N."""
        return self.event[1] not in self.directions.axes

    def _times(self, left: Expr, right: Expr) -> Expr:
        row, column = self.event
        inner = fresh_axis(row.plate, left.axes | right.axes | {row, column})
        return total(substitute(left, {column: inner}) * substitute(right, {row: inner}), [inner])

    @property
    def _transposed(self) -> Expr:
        row, column = self.event
        return substitute(self.directions, {row: column, column: row})

    def constraint(self, x: Expr) -> Expr:
        row, column = self.event
        if self._is_diagonal:
            return self.directions * (x - self.mean)
        lengths = total(self.directions**2, [column]) ** 0.5
        return total(self.directions * substitute(x - self.mean, {row: column}), [column]) / apply(
            "maximum", lengths, 1e-300
        )

    def conditions(self) -> dict[str, Expr]:
        if self._is_diagonal:
            holds = apply("equal", apply("equal", self.vanishing, 0), self.directions)
        else:
            leak, size = self._times(self.directions, self.vanishing) ** 2, total(self.directions**2, self.event)
            holds = apply("less", leak, 1e4 * NULL**2 * size**3)
        return {"the covariance must have no noise in the same directions as it was declared with": holds}

    def log_density(self, x: Expr) -> Expr:
        row, column = self.event
        residual, hidden = Residual(x - self.mean), (*factors_of(self.vanishing), Delta(row, column))
        scale = mul(*(factor for factor in factors_of(self.covariance) if factor not in hidden))
        if self._is_diagonal:
            entries = Normal({"mean": self.mean, "variance": scale * (self.vanishing + self.directions)})
            return total((1 - self.directions) * entries.log_density(x), [row])
        # With W the inverse of M + N'N, the pseudo-inverse of M is W M W.
        padded, squares = (
            self.vanishing + self._times(self._transposed, self.directions),
            total(self.directions**2, [column]),
        )
        is_null, whole = apply("less", 0, squares), inverse(padded, row, column)
        precision = self._times(whole, self._times(self.vanishing, whole)) / scale
        volume = logdet(padded, row, column) - total(log(squares + ONE - is_null), [row])
        distance = total(precision * residual * substitute(residual, {row: column}), self.event)
        return -(total(1 - is_null, [row]) * (log(2 * PI) + log(scale)) + volume + distance) / 2

    def entries(self) -> None:
        return None

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, covariance = parameters
        return np.asarray(mean + times_vector(square_root(covariance), rng.standard_normal(mean.shape)))


# Users know each by the name that they declared it under.
NoiselessNormal.__name__, SingularMvNormal.__name__ = Normal.__name__, MvNormal.__name__
