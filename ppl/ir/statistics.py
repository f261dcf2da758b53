"""The names of sufficient statistics. A block's natural parameters, and its expectations, are keyed by them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar, Self


class Statistic(tuple[str, ...]):
    """A function t(x) of a block's variables. `Statistic("log x")` is the one that a family declares by that name.

    As a tuple it is the words that spell it in a saved file, by which it also hashes and sorts.
    """

    __slots__ = ()
    tag: ClassVar[tuple[str, ...]] = ()
    """The word that stands for a subclass, before its own arguments."""

    def __new__(cls, *words: str) -> Self:
        return tuple.__new__(cls, cls.tag + words)

    @staticmethod
    def spelled(words: Sequence[str]) -> Statistic:
        """The statistic that these words spell."""
        kind = _BY_TAG.get(tuple(words[:1]), Statistic) if len(words) > 1 else Statistic
        return kind(*words[len(kind.tag) :])

    @property
    def name(self) -> str:
        return self[0]

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that it names. A statistic of a family names none, since its block has only one."""
        return self[1:] if self.tag else ()

    @property
    def variable(self) -> str:
        """The first variable that it names."""
        return self[1]

    @property
    def shared(self) -> tuple[str, ...]:
        """The axes along which its variables are read at the same entry, besides the block's batch axes."""
        return ()

    def expectation(self, block: str) -> str:
        """The statistic's mean as text, such as E[log tau]. A family calls its own variable x."""
        if self == ENTROPY:
            return f"H[{block}]"
        return f"E[{', '.join(self.variables) or re.sub(r'(?<![a-z])x(?![a-z])', lambda _: block, self.name)}]"

    def __getnewargs__(self) -> tuple[str, ...]:
        return self[len(self.tag) :]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.__getnewargs__()))})"


class ValueOf(Statistic):
    """`ValueOf(x)` is t(x) = x, whose expectation is the mean."""

    __slots__ = ()
    tag = ("mean",)


class DeviationOf(Statistic):
    """`DeviationOf(x)` is t(x) = x - m, where the anchor m is the mean of x before its update."""

    __slots__ = ()
    tag = ("deviation",)


class ProductOfDeviations(Statistic):
    """`ProductOfDeviations(x, y, *shared)` is t(x, y) = (x - m_x) (y - m_y), whose expectation is their covariance."""

    __slots__ = ()
    tag = ("cov",)

    def expectation(self, block: str) -> str:
        return f"Cov[{', '.join(self.variables)}]"

    @property
    def variables(self) -> tuple[str, ...]:
        return self[1:3]

    @property
    def shared(self) -> tuple[str, ...]:
        return self[3:]


class IndicatorOf(Statistic):
    """`IndicatorOf(y, z)` is t(y, z)[j, k] = 1[y = j] 1[z = k], whose expectation is their joint probability."""

    __slots__ = ()
    tag = ("p",)


_BY_TAG: dict[tuple[str, ...], type[Statistic]] = {
    kind.tag: kind for kind in (ValueOf, DeviationOf, ProductOfDeviations, IndicatorOf)
}

ENTROPY = Statistic("entropy")
"""The statistic -log q, whose expectation is the entropy of a factor."""
LOG_NORMALISER = Statistic("log normaliser")
"""The log normaliser of a factor: the ELBO's terms in its block, at their maximum."""
