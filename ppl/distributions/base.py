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
    """Takes the argument, then the distribution's event axes, and by keyword the partners that were given."""
    partners: tuple[str, ...] = ()
    """The auxiliary parameters that go with this spelling and no other."""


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
    auxiliary: bool = False
    """Whether it only helps to spell another parameter or to read the data, so that array methods do not take it."""
    is_only_spelled: bool = False
    """Whether it cannot be given under its own name."""
    is_internal: bool = False
    """Whether the library adds it, so that it is neither checked nor printed."""
    default: Callable[..., Expr] | None = None
    """The parameter's value where it is not given, as a function of the event axes."""
    has_own_plate: bool = False
    """Whether it is a vector along another plate than `over=`. That plate's axis is the last of the event axes."""
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, distribution: Distribution, owner: type) -> Expr:
        for name, spelling in self.spellings.items():
            if name in distribution.arguments:
                partners = {key: x for key, x in distribution.arguments.items() if key in spelling.partners}
                return spelling.convert(distribution.arguments[name], *distribution.event, **partners)
        if self.name not in distribution.arguments:
            if self.default:
                return self.default(*distribution.event)
            raise ModelError(f"To be drawn or predicted, a {owner.__name__} needs `{self.name}=`. Declare it with one.")
        return distribution.arguments[self.name]

    @property
    def constraints(self) -> dict[str, Constraint]:
        """Each name under which it may be given."""
        own = {} if self.is_only_spelled else {self.name: self.constraint}
        return own | {name: spelling.constraint for name, spelling in self.spellings.items()}


@dataclass(frozen=True)
class Distribution(ABC):
    """A distribution whose arguments are expressions.

    `event` holds copies of the `over` axis. The value and each argument range over the first `rank` of them.
    Array methods take the parameters in the order declared, already broadcast, with their event axes last.
    """

    arguments: Mapping[str, Expr]
    """The arguments, as the user spelled them."""
    event: tuple[Axis, ...] = ()
    allowed: Expr = ONE
    """0 at each entry of the value that a known zero in a concentration holds at 0, and 1 at the others."""

    support: ClassVar[Constraint]
    is_proper: ClassVar[bool] = True
    has_moments: ClassVar[bool] = True
    """Whether `moments` has a closed form. If not, it gives NaN, and draws stand in."""
    tag: ClassVar[str]
    """The distribution's name in a saved file, which never changes. By default it is the class's name."""

    def __post_init__(self) -> None:  # noqa: B027
        """A class whose support depends on its arguments narrows it here."""

    def __init_subclass__(cls) -> None:
        cls.tag = vars(cls).get("tag", cls.__name__)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Parameter]:
        """Every parameter, in the order declared."""
        declared = (item for base in reversed(cls.__mro__) for item in vars(base).items())
        return {name: value for name, value in declared if isinstance(value, Parameter)}

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        """The parameters that the array methods take."""
        return {name: parameter for name, parameter in cls.declared().items() if not parameter.auxiliary}

    @classmethod
    def plain(cls) -> type[Distribution]:
        """The class before any truncation, censoring or ordering."""
        return cls

    @classmethod
    def axes_of(cls, key: str, event: Sequence[Axis]) -> tuple[Axis, ...]:
        """The event axes over which an argument ranges."""
        has_own_plate = key in cls.declared() and cls.declared()[key].has_own_plate
        return tuple(event[-1:] if has_own_plate else event[: cls.constraints()[key].rank])

    @classmethod
    def constraints(cls) -> dict[str, Constraint]:
        """The constraint on each argument, in every spelling."""
        return {name: c for parameter in cls.declared().values() for name, c in parameter.constraints.items()}

    @classmethod
    def event_rank(cls) -> int:
        return max(constraint.rank for constraint in (cls.support, *cls.constraints().values()))

    @classmethod
    def posteriors(cls) -> tuple[type[Family], ...]:
        """The families to try for its posterior. With none, the built-in ones on its support are tried."""
        return ()

    @property
    def written(self) -> dict[str, Expr]:
        """The arguments that the user gave."""
        internal = {name for name, parameter in self.declared().items() if parameter.is_internal}
        return {key: argument for key, argument in self.arguments.items() if key not in internal}

    @property
    def size(self) -> Expr:
        """The length of an event axis."""
        return Size(self.event[0].plate)

    def conditions(self) -> dict[str, Expr]:
        """Requirements beyond each argument's constraint: a sentence, and what must be positive for it to hold."""
        return {}

    def conditions_on(self, x: Expr) -> dict[str, Expr]:
        """Requirements on an observed value beyond `observable`, in the form of `conditions`."""
        return {}

    @property
    def observable(self) -> Constraint:
        """The values that data may have."""
        return self.support

    @classmethod
    def has_cdf(cls) -> bool:
        """Whether it gives `log_cdf` or `log_sf`, and so can be truncated and censored."""
        return cls.log_cdf is not Distribution.log_cdf or cls.log_sf is not Distribution.log_sf

    def log_cdf(self, x: Expr) -> Expr:
        """log P(X <= x). A class gives this, or `log_sf`, or both if each is accurate in its own tail."""
        return apply("log1mexp", self.log_sf(x))

    def log_sf(self, x: Expr) -> Expr:
        """log P(X > x), the log of the survival function."""
        return apply("log1mexp", self.log_cdf(x))

    def log_between(self, above: Expr, up_to: Expr, has_lower: Expr = ONE, has_upper: Expr = ONE) -> Expr:
        """log P(a < X <= b), as F(b) S(a) - F(a) S(b), which loses no digits in either tail.

        Where `has_lower` or `has_upper` is 0, the range has no end on that side.
        """
        outer = has_upper * self.log_cdf(up_to) + has_lower * self.log_sf(above)
        return outer + has_lower * has_upper * apply("log1mexp", self.log_odds_ratio(above, up_to))

    def log_odds_ratio(self, a: Expr, b: Expr) -> Expr:
        """log {F(a) / S(a)} - log {F(b) / S(b)}."""
        return self.log_cdf(a) - self.log_sf(a) - self.log_cdf(b) + self.log_sf(b)

    def supported(self, x: Expr) -> Expr:
        """The nearest value in the closure of the support."""
        for function, edge in (("maximum", self.support.low), ("minimum", self.support.high)):
            x = apply(function, x, edge) if np.isfinite(edge) else x
        return x

    def entries(self) -> Distribution | None:
        """The distribution of each entry of a vector, if they are independent."""
        return None

    @abstractmethod
    def log_density(self, x: Expr) -> Expr:
        """The log density at x, with every constant."""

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

    def has_parameters(self) -> Expr:
        """1 at the entries whose parameters matter. No formula of the mean statistics or the mode reads the others."""
        return ONE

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
