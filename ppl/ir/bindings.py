"""What gives the leaves of an expression their arrays, and its plates their sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

from ppl.ir.nodes import Expr, Member, Ref
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic

Leaf: TypeAlias = Ref | ExpectedStatistic | Member


class Environment(Protocol):
    """A source of sizes and arrays: a dataset, or `Bindings` laid over one."""

    def size(self, plate: str, /) -> int: ...

    def array(self, leaf: Leaf, /) -> Any:
        """The whole array that a leaf is an entry of; for a `Member`, its code."""


class HasExpectations(Protocol):
    """A factor of q, or anything else that gives the means of statistics."""

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Any: ...


@dataclass(frozen=True, slots=True, eq=False)
class Bindings:
    """One layer of sizes and arrays. Whatever the layer lacks is read from the `base` beneath it.

    For example, `Bindings(data, factors=q)` evaluates expectations under q, and `Bindings(data, values={"mu": draw})`
    evaluates a density at a draw. The mappings are not copied, so a later change to one is seen.
    """

    base: Environment | None = None
    values: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The values of variables, by name."""
    factors: Mapping[str, HasExpectations] = field(default_factory=dict, kw_only=True)
    """The factors that give each `ExpectedStatistic`, by the name of its block."""
    arrays: Mapping[Expr, Any] = field(default_factory=dict, kw_only=True)
    """The arrays of any other leaves, each under its `unsubscripted` leaf. These come first."""
    sizes: Mapping[str, int] = field(default_factory=dict, kw_only=True)

    def size(self, plate: str) -> int:
        return self.sizes[plate] if self.base is None or plate in self.sizes else self.base.size(plate)

    def array(self, leaf: Leaf) -> Any:
        if self.arrays and (key := unsubscripted(leaf)) in self.arrays:
            return self.arrays[key]
        if isinstance(leaf, Ref) and leaf.role == "value" and leaf.name in self.values:
            return self.values[leaf.name]
        if isinstance(leaf, ExpectedStatistic) and leaf.block in self.factors:
            return self.factors[leaf.block].expect(leaf.statistic)
        if self.base is None:
            raise KeyError(leaf)
        return self.base.array(leaf)


def summed(leaf: ExpectedStatistic, positions: tuple[int, ...], environment: Environment) -> Any:
    """Sum a statistic's mean over some of its axes. Its factor does that, if it has one."""
    layer = environment if isinstance(environment, Bindings) else Bindings()
    if leaf.block in layer.factors and unsubscripted(leaf) not in layer.arrays:
        return layer.factors[leaf.block].expect(leaf.statistic, positions)
    return environment.array(leaf).sum(positions)


@lru_cache(maxsize=4096)
def unsubscripted(leaf: Expr) -> Expr:
    """A leaf with no subscripts, which names its whole array."""
    return leaf.rebuild(())
