"""Priors that have no normaliser. Only data can make their posteriors proper."""

from typing import Any

import numpy as np

from ppl.distributions.base import Distribution
from ppl.distributions.constraints import POSITIVE, REAL, Array
from ppl.errors import ModelError
from ppl.ir.nodes import ZERO, Expr, lift, log


class _Improper(Distribution):
    is_proper = False

    def moments(self) -> tuple[Expr, Expr]:
        return lift(np.nan), lift(np.inf)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        raise ModelError("Nothing can be drawn from an improper prior. Give the variable a proper one.")


class Flat(_Improper):
    """An improper prior, constant on the real numbers."""

    tag = "Flat"
    support = REAL

    def log_density(self, x: Expr) -> Expr:
        return ZERO


class Jeffreys(_Improper):
    """An improper prior for a scale, with density 1 / x on the positive numbers."""

    tag = "Jeffreys"
    support = POSITIVE

    def log_density(self, x: Expr) -> Expr:
        return -log(x)
