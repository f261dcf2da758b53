"""The names that a distribution of your own needs. It is one class, and the rest is derived."""

import inspect

from ppl.distributions import Distribution, Family, Parameter, Spelling, constraints
from ppl.distributions.constraints import Constraint
from ppl.errors import ModelError, listed
from ppl.graph.declarations import Declaration
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import PI, Expr, apply, digamma, exp, lgamma, log, total, where


def distribution(family: type[Distribution]) -> Declaration:
    """Decorate a class to make it callable in a model, as the built-in ones are. The class stays at `.family`."""
    if not (inspect.isclass(family) and issubclass(family, Distribution)):
        raise ModelError(f"@distribution takes a subclass of ppl.extend.Distribution or Family, but got {family!r}.")
    missing = sorted(family.__abstractmethods__) + ["support"] * (not hasattr(family, "support"))
    if missing := missing or _underived(family):
        raise ModelError(f"The distribution {family.__name__} must also define {listed(missing)}.")
    family.__qualname__ += ".family"  # where pickle must look, now that the name is the declaration's
    return Declaration(family)


def _underived(family: type[Distribution]) -> list[str]:
    """The methods that a family leaves out, and that cannot be derived for it."""
    if not issubclass(family, Family):
        return []
    written = {name for base in family.__mro__[: family.__mro__.index(Family)] for name in vars(base)}
    same_keys = ["statistics", "from_natural", "expectations"]
    needed = [*same_keys, "moments", "mode", "draw"] if family.event_rank() else same_keys
    return [name for name in needed if name not in written] if family.event_rank() or written & {*same_keys} else []


__all__ = [
    "PI",
    "Constraint",
    "Distribution",
    "Expr",
    "Family",
    "Parameter",
    "Spelling",
    "apply",
    "constraints",
    "digamma",
    "distribution",
    "exp",
    "inverse",
    "lgamma",
    "log",
    "logdet",
    "total",
    "where",
]
