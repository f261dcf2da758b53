"""Choosing the class of a distribution from the arguments that it is given."""

from collections.abc import Collection, Mapping

from ppl.distributions.base import Distribution
from ppl.distributions.censored import Censored
from ppl.distributions.ordinal import Ordered
from ppl.distributions.relative import Relative
from ppl.distributions.truncated import Truncated
from ppl.ir.nodes import ONE, Axis, Expr


def options_of(family: type[Distribution]) -> list[str]:
    """The keywords that a distribution takes beyond its own: bounds, and censoring, wherever they have a meaning."""
    if family.event_rank() or not (family.has_cdf() or not family.is_proper):
        return []
    names = [*Truncated.OPTIONS, *(Censored.OPTIONS if family.is_proper else ())]
    return [name for name in names if name not in family.constraints()]


def with_options(family: type[Distribution], given: Collection[str]) -> type[Distribution]:
    """The class that takes the arguments `given`. Truncation comes before censoring."""
    return Censored.of(Truncated.of(family, given), given)


def built(
    family: type[Distribution], arguments: Mapping[str, Expr], event: tuple[Axis, ...], allowed: Expr = ONE
) -> Distribution:
    """The distribution whose `plain()` class is this family. A scalar family along a plate is `Ordered`."""
    kind = Relative.of(with_options(family, arguments), arguments)
    return (Ordered.of(kind, ()) if event and not family.event_rank() else kind)(arguments, event, allowed)
