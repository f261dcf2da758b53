"""What a distribution declares. It never says how it combines with another: that is derived."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.constraints import Array, Constraint
from ppl.errors import ModelError
from ppl.ir.nodes import ONE, Axis, Expr, Size, apply, where
from ppl.ir.rewrite import replace_nodes


@dataclass(frozen=True)
class Spelling:
    """Another way to give a parameter, such as a variance for a precision."""

    constraint: Constraint
    convert: Callable[..., Expr]
    """Takes the argument, then the distribution's event axes."""


@dataclass
class Parameter:
    """A parameter, declared as a class attribute. On an instance it reads as an expression."""

    constraint: Constraint
    keyword: bool = False
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    symbol: str = ""
    """The letter, in LaTeX, by which textbooks know it."""
    optional: bool = False
    """Whether the density can do without it."""
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, distribution: Distribution, owner: type) -> Expr:
        for name, spelling in self.spellings.items():
            if name in distribution.arguments:
                return spelling.convert(distribution.arguments[name], *distribution.event)
        if self.name not in distribution.arguments:
            raise ModelError(f"To be drawn or predicted, a {owner.__name__} needs `{self.name}=`. Declare it with one.")
        return distribution.arguments[self.name]

    @property
    def constraints(self) -> dict[str, Constraint]:
        """Each name under which it may be given."""
        return {self.name: self.constraint} | {name: spelling.constraint for name, spelling in self.spellings.items()}


@dataclass(frozen=True)
class Distribution(ABC):
    """A distribution whose arguments are expressions.

    `event` holds copies of the `over` axis. The value and each argument range over the first `rank` of them.
    Array methods take the parameters in the order declared, already broadcast, with their event axes last.
    """

    arguments: Mapping[str, Expr]
    """As the user spelled them."""
    event: tuple[Axis, ...] = ()
    allowed: Expr = ONE
    """0 at each entry of the value that a known zero in a concentration holds at 0, and 1 at the others."""

    support: ClassVar[Constraint]
    is_proper: ClassVar[bool] = True
    tag: ClassVar[str]
    """Its name in a saved file, which never changes. A user's distribution need not give one: it is the class's."""

    def __init_subclass__(cls) -> None:
        cls.tag = vars(cls).get("tag", cls.__name__)

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        declared = (item for base in reversed(cls.__mro__) for item in vars(base).items())
        return {name: value for name, value in declared if isinstance(value, Parameter)}

    @classmethod
    def constraints(cls) -> dict[str, Constraint]:
        """The constraint on each argument, in every spelling."""
        return {name: c for parameter in cls.parameters().values() for name, c in parameter.constraints.items()}

    @classmethod
    def event_rank(cls) -> int:
        return max(constraint.rank for constraint in (cls.support, *cls.constraints().values()))

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        """The families to try for its posterior. With none, the built-in ones on its support are tried."""
        return ()

    @property
    def size(self) -> Expr:
        """The length of an event axis."""
        return Size(self.event[0].plate)

    def conditions(self) -> dict[str, Expr]:
        """Requirements beyond each argument's constraint: a sentence, and what must be positive for it to hold."""
        return {}

    def entries(self) -> Distribution | None:
        """The distribution of each entry of a vector, if they are independent."""
        return None

    @abstractmethod
    def log_density(self, x: Expr) -> Expr:
        """With every constant."""

    @abstractmethod
    def moments(self) -> tuple[Expr, Expr]:
        """The mean and variance of each entry."""

    @classmethod
    @abstractmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        """One value for each entry of the parameters."""

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array | None:
        """The quantile of each entry, where it has a closed form."""
        return None


class Family(Distribution):
    """An exponential family that can be a posterior. Its tables of statistics have the same keys."""

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        return (cls,)

    @abstractmethod
    def statistics(self, x: Expr) -> dict[str, Expr]:
        """The sufficient statistics."""

    @abstractmethod
    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        """The usual parameters, given the coefficient of each statistic in a log density."""

    @abstractmethod
    def expectations(self) -> dict[str, Expr]:
        """The mean of each statistic."""

    @abstractmethod
    def mode(self) -> Expr:
        """The most probable value, on the edge of the support where the density is highest there."""

    def entropy(self, x: Expr, means: Mapping[str, Expr]) -> Expr:
        """The log density is linear in the statistics, so its mean is its value at their `means`."""
        statistics = self.statistics(x)
        return -replace_nodes(self.log_density(x), {statistics[key]: mean for key, mean in means.items()})


def positive_part(x: Expr) -> Expr:
    return where(apply("less", 0, x), x, 0)
