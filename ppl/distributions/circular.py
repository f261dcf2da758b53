"""Distributions of angles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.distributions.base import Family, Parameter
from ppl.distributions.constraints import ANGLE, NONNEGATIVE, REAL, Array
from ppl.ir.nodes import PI, Const, Expr, add, apply, factors_of, log, terms_of


def _cos_and_sin(angle: Expr) -> tuple[Expr, Expr]:
    """Written in those of each summand, so that a density is linear in them."""
    summands = terms_of(angle)
    if len(summands) > 1:
        (cos_a, sin_a), (cos_b, sin_b) = _cos_and_sin(summands[0]), _cos_and_sin(add(*summands[1:]))
        return cos_a * cos_b - sin_a * sin_b, sin_a * cos_b + cos_a * sin_b
    if factors_of(angle)[0] == Const(-1.0):
        cos, sin = _cos_and_sin(-angle)
        return cos, -sin
    return apply("cos", angle), apply("sin", angle)


class VonMises(Family):
    """An angle in radians, about a mean direction, with `concentration=`. At a concentration of 0 it is uniform."""

    tag = "VonMises"
    support = ANGLE
    mean = Parameter(REAL, symbol="m")
    concentration = Parameter(NONNEGATIVE, keyword=True, symbol=r"\kappa")

    @property
    def log_normaliser(self) -> Expr:
        return log(2 * PI) + apply("log_bessel", self.concentration)

    @property
    def resultant(self) -> Expr:
        """The mean of cos(x - mean)."""
        return apply("bessel_ratio", self.concentration)

    def log_density(self, x: Expr) -> Expr:
        cos, sin = _cos_and_sin(self.mean)
        return self.concentration * (cos * apply("cos", x) + sin * apply("sin", x)) - self.log_normaliser

    def statistics(self, x: Expr) -> dict[str, Expr]:
        return {"cos x": apply("cos", x), "sin x": apply("sin", x)}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        cos, sin = natural["cos x"], natural["sin x"]
        return {"mean": apply("arctan2", sin, cos), "concentration": (cos**2 + sin**2) ** 0.5}

    def expectations(self) -> dict[str, Expr]:
        return {key: self.resultant * statistic for key, statistic in self.statistics(self.mean).items()}

    def moments(self) -> tuple[Expr, Expr]:
        """The mean and variance of the angle, taken within half a turn of its mode."""
        return self.mode(), apply("angle_variance", self.concentration)

    def mode(self) -> Expr:
        return apply("arctan2", apply("sin", self.mean), apply("cos", self.mean))

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        mean, concentration = parameters
        return np.asarray(np.arctan2(np.sin(mean), np.cos(mean)) + rng.vonmises(0.0, concentration))
