"""Increasing vectors, and the ordered categories that they cut a latent scale into."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.distributions.base import Distribution, Parameter, Spelling
from ppl.distributions.constraints import (
    INCREASING,
    MEMBER,
    PROBABILITIES,
    REAL,
    Array,
    increasing_in,
    vectors_of,
)
from ppl.distributions.discrete import Categorical
from ppl.distributions.gaussian import Normal
from ppl.distributions.heavy import Logistic
from ppl.distributions.variants import Variant
from ppl.ir.nodes import ONE, Axis, Const, Expr, Size, apply, exp, lgamma, total


class Ordered(Variant):
    """Independent draws of the base along `over=`, given that they increase: K! times the product of K densities.

    If the base's arguments differ along the plate, the normaliser has no closed form, and the prior counts as improper.
    """

    has_moments = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "support", increasing_in(self.inner.support))
        object.__setattr__(self, "is_proper", self.base.is_proper and self.is_exchangeable)

    @classmethod
    def inherited(cls, base: type[Distribution]) -> dict[str, Any]:
        return {"support": increasing_in(base.support)} | {name: _along(p) for name, p in base.declared().items()}

    @property
    def is_exchangeable(self) -> bool:
        """Whether all the entries have the same arguments."""
        return not any(self.event[0] in argument.axes for argument in self.arguments.values())

    def log_density(self, x: Expr) -> Expr:
        orders = lgamma(self.size + 1) if self.is_proper else 0
        return total(self.inner.log_density(x), self.event) + orders

    def moments(self) -> tuple[Expr, Expr]:
        return Const(math.nan), Const(math.nan)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return np.sort(cls.base.draw(rng, *parameters), axis=-1)


def _along(parameter: Parameter) -> Parameter:
    """A scalar parameter as one that has a value for each entry of a vector."""
    spellings = {
        name: Spelling(vectors_of(each.constraint), partial(_entry_wise, each))
        for name, each in parameter.spellings.items()
    }
    return replace(parameter, constraint=vectors_of(parameter.constraint), spellings=spellings)


def _entry_wise(spelling: Spelling, argument: Expr, _: Axis) -> Expr:
    return spelling.convert(argument)


def _log_probability(scale: Distribution, cuts: Expr, event: tuple[Axis, ...], code: Expr) -> Expr:
    """log P(cuts[code - 1] < X <= cuts[code]) for a latent `scale` X. The first level and the last have one cut."""
    cut, top = event[1], Size(event[1].plate)
    is_first, is_last = apply("equal", code, 0), apply("equal", code, top)
    # Every case is computed at every level, so an end that has no cut is put one unit past the other.
    is_under, is_over = apply("equal", code, cut + 1), apply("equal", code, cut)
    below = total((is_under + is_first * is_over) * cuts, [cut]) - is_first
    above = total((is_over + is_last * is_under) * cuts, [cut]) + is_last
    return scale.log_between(below, above, has_lower=1 - is_first, has_upper=1 - is_last)


def _logistic(predictor: Expr) -> Distribution:
    return Logistic({"mean": predictor, "scale": ONE})


def _normal(predictor: Expr) -> Distribution:
    return Normal({"mean": predictor, "precision": ONE})


_SCALES = {"logits": _logistic, "probit": _normal}


def _probabilities(link: str, predictor: Expr, *event: Axis, cuts: Expr) -> Expr:
    return exp(_log_probability(_SCALES[link](predictor), cuts, event, event[0]))


class Ordinal(Distribution):
    """A member of the ordered plate `over=`, with P(y <= j) = F(cuts[j] - predictor) (McCullagh 1980).

    The predictor is `logits=` for a logistic F, or `probit=` for a normal one. The plate has one member more than
    there are cuts.
    """

    tag = "Ordinal"
    support = MEMBER
    cuts = Parameter(INCREASING, symbol="c", auxiliary=True, has_own_plate=True)
    p = Parameter(
        PROBABILITIES,
        keyword=True,
        is_only_spelled=True,
        spellings={link: Spelling(REAL, partial(_probabilities, link), partners=("cuts",)) for link in _SCALES},
    )

    def conditions(self) -> dict[str, Expr]:
        fits = apply("equal", self.size, Size(self.event[1].plate) + 1)
        return {"`over=` must have one member more than there are cuts": fits}

    def log_density(self, x: Expr) -> Expr:
        (link,) = _SCALES.keys() & self.arguments.keys()
        return _log_probability(_SCALES[link](self.arguments[link]), self.cuts, self.event, x)

    def moments(self) -> tuple[Expr, Expr]:
        """The mean and variance of the indicator of each member."""
        return self.p, self.p * (1 - self.p)

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return Categorical.draw(rng, *parameters)
