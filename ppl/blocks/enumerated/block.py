"""Discrete variables, whose states are summed over."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from ppl.blocks.base.algebra import Entry, FactorReader
from ppl.blocks.base.block import Block, Cost, CoupledMembers, Refusal, Sizes, by_name, subscripts, volume
from ppl.blocks.base.layout import StoredLayout
from ppl.blocks.enumerated.factor import EnumeratedFactor
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import Term, is_indicator
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.ir.bindings import Environment
from ppl.ir.nodes import ONE, Axis, Delta, Expr, Ref, mul
from ppl.ir.rewrite import fresh_axis
from ppl.ir.statistics import IndicatorOf, Statistic
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class EnumeratedBlock(Block):
    """Selectors on the same plates. Each member has a table q(y, z, ...), found by variable elimination."""

    cliques: Mapping[str, tuple[str, ...]]
    """Each variable's clique, in the order of elimination: itself, and the later ones it is coupled to by then."""

    tag = "Enumerated"
    presenter = "ppl.blocks.enumerated.equations:EnumeratedPresenter"
    transient = True
    is_enumerated = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(unknown.is_selector for unknown in unknowns):
            return None
        if len({unknown.axes for unknown in unknowns}) > 1:
            return Refusal("they repeat along different plates")
        named, neighbours = by_name(unknowns), {unknown.name: {unknown.name} for unknown in unknowns}
        for found in occurrences:
            read = [subscripts(atom, named) for atom in found.atoms]
            if not all(map(is_indicator, found.atoms)):
                return Refusal("it is a function of many of its entries at once", found)
            if any(at != read[0][1] for _, at in read):
                return CoupledMembers("it couples different members of a plate", found)
            for unknown, _ in read:
                neighbours[unknown.name] |= {other.name for other, _ in read}
        states = {unknown.name: sizes[states_of(unknown)] for unknown in unknowns}
        return cls(unknowns, unknowns[0].axes, _eliminate(neighbours, states))

    @property
    def family(self) -> str:
        return "Bernoulli" if [unknown.states for unknown in self.unknowns] == [None] else "Categorical"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        return 2, "they are discrete, on the same plates, and their joint states can be summed over"

    def cost(self, sizes: Sizes) -> Cost:
        tables = sum(
            volume(self.axes(IndicatorOf(*clique))[len(self.batch_axes) :], sizes) for clique in self.cliques.values()
        )
        # Members are solved a tile at a time, and not kept.
        return Cost(30 * tables * volume(self.batch_axes, sizes), 32 * tables)

    def working_numbers(self, sizes: Sizes) -> float:
        return max(volume(self.axes(IndicatorOf(*clique)), sizes) for clique in self.cliques.values())

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        states = {self.subscripts(atom)[0].name: atom.children[1] for atom in atoms}
        names = [name for name in self.cliques if name in states]
        _, at = self.subscripts(atoms[0])
        return ExpectedStatistic(
            self.name, IndicatorOf(*names), (*(at[axis] for axis in self.batch_axes), *(states[name] for name in names))
        )

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        axes = list(self.batch_axes)
        for name in statistic.variables:
            axes.append(fresh_axis(states_of(self.unknown(name)), axes))
        return tuple(axes)

    def prepare(self, data: Environment) -> EnumeratedFactor:
        return EnumeratedFactor(
            batch_axes=self.plates,
            shape=self.shape(data),
            states={name: data.size(states_of(self.unknown(name))) for name in self.cliques},
            cliques=self.cliques,
            binary=frozenset(unknown.name for unknown in self.unknowns if unknown.states is None),
        )

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """Two variables of one clique have Cov(1[y = j], 1[z = k]) = P(j, k) - P(j) P(k)."""
        if a.name == b.name or not any({a.name, b.name} <= {*clique} for clique in self.cliques.values()):
            return super().covariance_within(a, b, q)
        joint = self.slot(tuple(Delta(entry.ref, entry.state or ONE) for entry in (a, b)))
        return [Term.of(q.read(joint.statistic, *joint.at)), Term.of(-self.probability(a, q), self.probability(b, q))]

    def has_site(self, kept: Collection[str]) -> bool:
        return len(kept) == len(self.variables)

    def site_term(self, statistic: Statistic, coefficient: Ref, anchors: Mapping[str, str]) -> Expr:
        states = zip(statistic.variables, coefficient.at[len(self.batch_axes) :], strict=True)
        return mul(coefficient, *(Delta(self.unknown(name).ref, state) for name, state in states))

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"cliques": [list(clique) for clique in self.cliques.values()]}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), cliques={each[0]: tuple(each) for each in stored["cliques"]})


def _eliminate(neighbours: dict[str, set[str]], states: Mapping[str, int]) -> dict[str, tuple[str, ...]]:
    """Take next the variable whose table is smallest."""
    cliques = {}
    while neighbours:
        name = min(neighbours, key=lambda name: (volume(map(Axis, neighbours[name]), states), name))
        cliques[name] = neighbours.pop(name)
        for other in cliques[name] - {name}:
            neighbours[other] = (neighbours[other] | cliques[name]) - {name}
    return {name: tuple(other for other in cliques if other in clique) for name, clique in cliques.items()}
