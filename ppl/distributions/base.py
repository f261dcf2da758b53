"""What a distribution declares. It never says how it combines with another: that is derived."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ppl.distributions.constraints import Array, Constraint
from ppl.distributions.inversion import inverse_cdf
from ppl.errors import ModelError
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ONE, Axis, Expr, Ref, Size, apply, where
from ppl.ir.rewrite import replace_nodes

if TYPE_CHECKING:
    from ppl.distributions.derived import ExponentialForm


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
    """An exponential family that can be a posterior: log p(x | θ) = h(x) + η(θ) · t(x) - A(θ).

    A scalar family need give only `log_density`. SymPy derives each formula that it leaves out, and draws invert the
    CDF numerically. The built-in families write theirs out, so that fitting them does not import SymPy. One that writes
    `statistics` also writes `from_natural` and `expectations`, since the three have the same keys.
    """

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        return (cls,)

    @classmethod
    def _form(cls) -> ExponentialForm:
        from ppl.distributions.derived import exponential_form

        return exponential_form(cls)

    @classmethod
    def is_derived(cls) -> bool:
        """Whether its statistics come from its log density."""
        return cls.statistics is Family.statistics

    @property
    def _theta(self) -> dict[str, Expr]:
        return {name: getattr(self, name) for name in self.parameters()}

    def statistics(self, x: Expr) -> dict[str, Expr]:
        """The sufficient statistics t(x), by name."""
        return self._form().statistics(x)

    def base_measure(self, x: Expr) -> dict[str, Expr]:
        """The functions of x in the log density whose coefficients are constant, by name."""
        return self._form().base_measure(x) if self.is_derived() else {}

    def from_natural(self, natural: Mapping[str, Expr]) -> dict[str, Expr]:
        """The usual parameters θ, given the coefficient η of each statistic in a log density."""
        return self._form().from_natural(natural)

    def expectations(self) -> dict[str, Expr]:
        """The mean of each statistic, E[t] = ∂A/∂η."""
        return self._form().expectations(self._theta)

    def moments(self) -> tuple[Expr, Expr]:
        return self._form().moments(self._theta)

    def mode(self) -> Expr:
        """The most probable value, on the edge of the support where the density is highest there."""
        return self._form().mode(self._theta)

    def entropy(self, x: Expr, means: Mapping[str, Expr]) -> Expr:
        """The entropy relative to the base measure: minus the log density, with each statistic at its mean."""
        if self.is_derived():
            return self._form().entropy(self._theta, means)
        statistics = self.statistics(x)
        return -replace_nodes(self.log_density(x), {statistics[key]: mean for key, mean in means.items()})

    @classmethod
    def draw(cls, rng: np.random.Generator, *parameters: Any) -> Array:
        return inverse_cdf(rng.random(np.shape(parameters[0])), parameters, cls._log_densities, cls.support)

    @classmethod
    def quantile(cls, probability: float, *parameters: Any) -> Array | None:
        if not cls.is_derived():
            return None
        return inverse_cdf(np.asarray(probability), parameters, cls._log_densities, cls.support)

    @classmethod
    def _log_densities(cls, x: Array, parameters: Sequence[Array]) -> Array:
        """The log density of a table of values, with one row for each entry of the parameters."""
        row, column = axes = Axis("row"), Axis("column")
        density = cls({name: Ref(name, (row,)) for name in cls.parameters()}).log_density(Ref("", (row, column)))
        arrays = {"": x} | {name: array[:, 0] for name, array in zip(cls.parameters(), parameters, strict=True)}
        return evaluate(density, axes, Bindings(values=arrays, sizes={"row": len(x), "column": x.shape[1]}))


def positive_part(x: Expr) -> Expr:
    return where(apply("less", 0, x), x, 0)
