"""How a local bound names its quantities. Each bound is written once, and serves both the code and the derivation."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Expr
from ppl.ir.variational import LocalBound


class Namer:
    """Gives each quantity of a bound a letter. This one, for the code, leaves every quantity as it is."""

    keeps_digits: ClassVar[bool] = True
    """Whether the formula is for floating point, so that squares are centred and exponentials shifted."""

    def __call__(self, letter: str, definition: Expr, *last: Axis, symmetric: bool = False) -> Expr:
        """What stands for a quantity from here on. The axes that are given come `last` among its subscripts."""
        return definition


UNNAMED = Namer()


class BoundRule(NamedTuple):
    """A kind of local bound, as a derivation states it."""

    words: str
    """The rule and its source. A letter in braces stands for the quantity that has that name."""
    formula: Callable[[LocalBound, Term, LogJoint, Namer], LocalBound]
    """Writes a bound again with names, given the term and the log joint that it is in."""
