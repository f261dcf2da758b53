"""The protocol that every kind of block follows. The driver never asks which kind it holds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

from ppl.blocks.base.affine import BeginChanges
from ppl.blocks.base.algebra import (
    PosteriorAlgebra,
)
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.layout import StoredLayout, read_axes, write_axes
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, reading
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.cached import cached
from ppl.ir.nodes import ONE, Axis, Expr, Ref
from ppl.ir.rewrite import walk
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Refusal:
    """Why some variables do not form a block."""

    reason: str
    """A clause for the user to read."""
    at: Occurrence | None = None
    """The term at fault, if there is one."""


class CoupledMembers(Refusal):
    """A refusal only because a term ties members of a plate together. Each member is conjugate given the others."""


class Cost(NamedTuple):
    """The estimated work and memory of one update of a block."""

    flops: float
    bytes: float


@dataclass(frozen=True)
class Block(PosteriorAlgebra, ABC):
    """Variables that share one factor of q."""

    unknowns: tuple[Unknown, ...]
    batch_axes: tuple[Axis, ...]
    """The axes along which its posterior is independent."""
    split: tuple[Axis, ...] = field(default=(), kw_only=True)
    """The batch axes along which q cuts a dependence. Updating all members at once may then overshoot."""

    tag: ClassVar[str]
    """The name of this kind in a saved file. It never changes."""
    presenter: ClassVar[str] = ""
    """The class that prints this kind's equations, as "module:Class", so that a fit imports no rendering.

    A kind that names none is printed as the natural parameter of each of its sufficient statistics.
    """
    anchors_are_exact: ClassVar[bool] = True
    """Whether a deviation has mean 0 even when multiplied by the block's other statistics."""
    is_conjugate: ClassVar[bool] = True
    """Whether its statistics are those of a family. If not, they are whatever functions of it the log joint holds."""
    takes_points: ClassVar[bool] = False
    is_enumerated: ClassVar[bool] = False
    """Whether it is only selectors, whose factor lists the probabilities of their joint states member by member."""
    transient: ClassVar[bool] = False
    """Whether it is cheaper to solve again than to keep. Its factor then gives the log normaliser."""

    @classmethod
    @abstractmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        """The block, or why there is none; `None` if these are not this kind's sort of variable."""

    @property
    @abstractmethod
    def family(self) -> str: ...

    @abstractmethod
    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        """Where a statistic's coefficient goes in the natural parameters, which is also where its mean is read.

        An axis of the atoms that the slot lacks is summed inside the statistic.
        """

    @abstractmethod
    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        """The axes of the array that holds a statistic's natural parameter, and its expectation."""

    @abstractmethod
    def prepare(self, data: Environment) -> Factor:
        """A factor with the layout for this data set, and no values yet."""

    def mean(self, atoms: tuple[Expr, ...]) -> list[ExpectedStatistic]:
        """The moments whose product is a statistic's mean."""
        return [self.slot(atoms)]

    def with_own_bounds(self, term: Term) -> Term:
        """The term, respelled if the block can make a bound in it tighter for reading only one member."""
        return term

    def rewritten(self, term: Term) -> list[Term]:
        """Terms that add up to this one, spelled as the block's statistics need."""
        return [term]

    def declared(self, ref: Ref) -> Ref:
        """A variable's entry as it was spelled before it was `rewritten`."""
        return ref

    def implied(self, slot: ExpectedStatistic) -> tuple[Expr, ...]:
        """Known atoms that a statistic has built in, such as a gate that is 0 only where the statistic is."""
        return ()

    def keeps_constraints(self, name: str) -> bool:
        """Whether its factor holds a chain to the steps that have no noise."""
        return False

    def members(self, slot: ExpectedStatistic) -> list[Expr]:
        """The subscripts that say which member an entry of a slot belongs to."""
        return [at for axis, at in zip(self.axes(slot.statistic), slot.at, strict=True) if axis in self.batch_axes]

    @property
    def changes_of_variables(self) -> BeginChanges | None:
        """The class that shifts and maps the variables of this kind's factors, if its family is closed under that."""
        return None

    def dense_axes(self, name: str) -> list[Axis] | None:
        """The axes along which a variable has one dense covariance, so that a matrix may map it, or `None`."""
        return None

    @property
    def conditional(self) -> Block:
        """The block whose factor is the complete conditional: this one, or the one that it draws from."""
        return self

    @property
    def repeats_drawn(self) -> Expr:
        """How many draws a sampler counts for each member, which may stand for several alike."""
        return ONE

    def cost(self, sizes: Sizes) -> Cost:
        entries = sum(volume(unknown.axes, sizes) for unknown in self.unknowns)
        return Cost(30 * entries, 16 * entries)

    def least_numbers(self, sizes: Sizes) -> float:
        """The fewest numbers that the block's factor can hold. `cost` is an estimate, which may be above the truth."""
        return sum(volume(unknown.axes, sizes) for unknown in self.unknowns)

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        """The tier in which blocks merge into this one, and why they do. Lower tiers merge first."""
        return 1, "they share a term, and the log joint is linear in the statistics of their joint family"

    @property
    def anchored(self) -> frozenset[str]:
        """The variables whose statistics are deviations from their current means."""
        return frozenset()

    @cached
    def variables(self) -> tuple[str, ...]:
        return tuple(unknown.name for unknown in self.unknowns)

    @cached
    def named(self) -> Mapping[str, Unknown]:
        return by_name(self.unknowns)

    @property
    def improper(self) -> frozenset[str]:
        """The variables for which only the data can make the posterior proper."""
        return frozenset(unknown.name for unknown in self.unknowns if unknown.is_flat)

    @cached
    def name(self) -> str:
        return ", ".join(name.replace("\\", "\\\\").replace(",", "\\,") for name in self.variables)

    @property
    def plates(self) -> tuple[str, ...]:
        return tuple(axis.plate for axis in self.batch_axes)

    def shape(self, data: Environment) -> tuple[int, ...]:
        return tuple(map(data.size, self.plates))

    def unknown(self, name: str) -> Unknown:
        return self.named[name]

    def is_in(self, read: Expr | Term) -> bool:
        """Whether an expression or a term mentions one of the block's variables."""
        return not self.named.keys().isdisjoint(read.names)

    def subscripts(self, atom: Expr) -> tuple[Unknown, dict[Axis, Expr]]:
        """The block's variable that an atom reads, and the subscript on each of its axes."""
        return subscripts(atom, self.named)

    def stored_layout(self) -> StoredLayout:
        """What a saved file holds of this block. A kind adds each choice of its own that shapes its factor's arrays."""
        return {
            "kind": self.tag,
            "variables": list(self.variables),
            "points": [unknown.name for unknown in self.unknowns if unknown.is_point and not unknown.is_drawn],
            "copies": write_axes(*self.batch_axes),
            "split": write_axes(*self.split),
        }

    def with_layout(self, stored: StoredLayout) -> Self:
        """This block with the choices of a `stored_layout`, whatever today's costs would prefer."""
        return replace(self, batch_axes=read_axes(stored["copies"]), split=read_axes(stored["split"]))


@dataclass(frozen=True)
class Wrapper(Block):
    """A block that solves another on the way: once for each value of a variable, or to take one value from it."""

    inner: Block

    @property
    def anchored(self) -> frozenset[str]:
        return self.inner.anchored

    def least_numbers(self, sizes: Sizes) -> float:
        return self.inner.least_numbers(sizes)

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"inner": self.inner.stored_layout()}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), inner=self.inner.with_layout(stored["inner"]))


def slots_in(parts: Iterable[Block], atoms: tuple[Expr, ...]) -> list[ExpectedStatistic]:
    """A statistic's slot in each of these blocks that it reads."""
    return [part.slot(group) for part in parts if (group := reading(atoms, part.named.keys()))]


def first_match(
    kinds: Iterable[type[Block]],
    unknowns: tuple[Unknown, ...],
    occurrences: list[Occurrence],
    joint: LogJoint,
    sizes: Sizes,
) -> Block | Refusal:
    """The block of the first kind that matches, or else the first reason given."""
    refusal = None
    for kind in kinds:
        if kind.takes_points or not any(unknown.is_point for unknown in unknowns):
            found = kind.match(unknowns, occurrences, joint, sizes)
            if isinstance(found, Block):
                return found
            refusal = refusal or found
    return refusal or Refusal("no family has their statistics together")


def by_name(unknowns: Iterable[Unknown]) -> dict[str, Unknown]:
    return {unknown.name: unknown for unknown in unknowns}


def subscripts(atom: Expr, named: Mapping[str, Unknown]) -> tuple[Unknown, dict[Axis, Expr]]:
    ref = next(node for node in walk(atom) if isinstance(node, Ref) and node.role == "value" and node.name in named)
    return named[ref.name], dict(zip(named[ref.name].axes, ref.at, strict=True))


def volume(axes: Iterable[Axis], sizes: Sizes) -> float:
    return float(math.prod(sizes[axis.plate] for axis in axes))
