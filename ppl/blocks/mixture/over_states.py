"""A selector jointly with a block that it gates: q(z) q(x | z).

The inner variables get one more axis, over the selector's states, and every term that reads them is gated by the
selector. The inner block is then solved once for each state, and its log normaliser joins the selector's logits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ppl.blocks.base.algebra import Entry, FactorReader, MarginalMean
from ppl.blocks.base.block import Block, Cost, CoupledMembers, Refusal, Sizes, Wrapper, first_match, slots_in
from ppl.blocks.base.layout import StoredLayout
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.mixture.factor import StateMixtureFactor
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, reading
from ppl.conjugacy.passes.self_coupling import reads_one_member, sums_members
from ppl.conjugacy.terms import Term, is_indicator
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.ir.bindings import Environment
from ppl.ir.nodes import ONE, Axis, Delta, Expr, Ref
from ppl.ir.rewrite import fresh_axis, replace_nodes, walk
from ppl.ir.statistics import IndicatorOf, Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic, LocalBound


@dataclass(frozen=True)
class StateMixture(Wrapper):
    """The inner variables' axes are the selector's, then the states, then the rest of their own."""

    selector: EnumeratedBlock
    shares_bounds: bool = False
    """Whether some bound sums over members, so that no one state is its own."""

    tag = "Conditional"
    presenter = "ppl.blocks.mixture.equations:StateMixturePresenter"

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        selectors, gated = (tuple(u for u in unknowns if u.is_selector is kind) for kind in (True, False))
        if len(selectors) != 1 or not gated:
            return None
        (z,) = selectors
        if not all(set(z.axes) <= set(unknown.axes) for unknown in gated):
            return Refusal(f"one value of the other serves many copies of {z.name!r}")
        indicators, statistics = [], []
        for found in occurrences:
            term = _gated(Term(1.0, found.atoms, tuple(found.term.axes)), z, gated)
            own = reading(term.atoms, {z.name})
            indicators.append(replace(found, atoms=own))
            if rest := term.without(own).atoms:
                statistics.append(replace(found, term=found.term.without(found.atoms).times(*rest), atoms=rest))
        selector = EnumeratedBlock.match(selectors, indicators, joint, sizes)
        if not isinstance(selector, EnumeratedBlock):
            return selector
        state = fresh_axis(states_of(z), [axis for unknown in unknowns for axis in unknown.axes])
        widened = tuple(replace(u, axes=(*z.axes, state, *(a for a in u.axes if a not in z.axes))) for u in gated)
        inner = first_match((GaussianBlock, FamilyBlock, NormalWishartBlock), widened, statistics, joint, sizes)
        if isinstance(inner, Block) and inner.batch_axes[: len(z.axes) + 1] != (*z.axes, state):
            return CoupledMembers(f"the other is coupled along a plate of {z.name!r}")
        shares_bounds = any(sums_members(found.term, gated, z.axes) for found in occurrences)
        return cls(unknowns, z.axes, inner, selector, shares_bounds) if isinstance(inner, Block) else inner

    @property
    def family(self) -> str:
        return f"{self.selector.family}-{self.inner.family}"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        return 2, f"the rest can be solved once for each state of {self.selector.variables[0]!r}"

    def cost(self, sizes: Sizes) -> Cost:
        inner = self.inner.cost(sizes)
        return Cost(inner.flops + self.selector.cost(sizes).flops, inner.bytes)

    def rewritten(self, term: Term) -> list[Term]:
        """Each state gets a bound of its own, unless one bound may read many members' states."""
        is_shared = self.split or self.shares_bounds
        aside = [a for a in term.atoms if is_shared and (isinstance(a, LocalBound) or not self.is_in(a))]
        return [self._by_state(term, aside)]

    def with_own_bounds(self, term: Term) -> Term:
        is_own = (self.split or self.shares_bounds) and reads_one_member(term, self.unknowns, self.batch_axes)
        return self._by_state(term) if is_own else term

    def _by_state(self, term: Term, aside: Sequence[Expr] = ()) -> Term:
        return _gated(term, self.selector.unknowns[0], tuple(map(self.unknown, self.inner.variables)), aside)

    def declared(self, ref: Ref) -> Ref:
        own = self.unknown(ref.name).axes
        if len(ref.at) == len(own):
            return ref
        at = dict(zip(self.inner.unknown(ref.name).axes, ref.at, strict=True))
        return replace(ref, at=tuple(at[axis] for axis in own))

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return self.mean(atoms)[-1]

    def mean(self, atoms: tuple[Expr, ...]) -> list[ExpectedStatistic]:
        return [replace(slot, block=self.name) for slot in slots_in((self.selector, self.inner), atoms)]

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return (self.selector if isinstance(statistic, IndicatorOf) else self.inner).axes(statistic)

    def prepare(self, data: Environment) -> StateMixtureFactor:
        state = self.inner.batch_axes[len(self.batch_axes)]
        orders = {
            widened.name: tuple(
                [axis for axis in widened.axes if axis != state].index(axis) for axis in self.unknown(widened.name).axes
            )
            for widened in self.inner.unknowns
        }
        return StateMixtureFactor(
            batch_axes=self.plates,
            shape=self.shape(data),
            blanks={"selector": self.selector.prepare(data), "inner": self.inner.prepare(data)},
            name=self.selector.variables[0],
            orders=orders,
        )

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        """The selector and a Gaussian have Cov(1[z = k], x) = P(k) (E[x | k] - E[x])."""
        z, x = (a, b) if b.name in self.anchored else (b, a)
        if z.name not in self.selector.variables or x.name not in self.anchored:
            return super().covariance_within(a, b, q)
        at, state = self.subscripts_of(x), z.state or ONE
        given_state = q.read(ValueOf(x.name), *(at.get(axis, state) for axis in self.inner.unknown(x.name).axes))
        return [Term.of(self.probability(z, q), given_state - q.read(MarginalMean(x.name), *x.ref.at))]

    def stored_layout(self) -> StoredLayout:
        return super().stored_layout() | {"selector": self.selector.stored_layout()}

    def with_layout(self, stored: StoredLayout) -> Self:
        return replace(super().with_layout(stored), selector=self.selector.with_layout(stored["selector"]))


def _gated(term: Term, z: Unknown, gated: tuple[Unknown, ...], aside: Sequence[Expr] = ()) -> Term:
    """Give each inner variable its selector's state as a subscript, with an indicator if the term has none."""
    own = {unknown.name: unknown for unknown in gated}
    nodes = (node for atom in term.atoms if atom not in aside for node in walk(atom))
    reads = (node for node in nodes if isinstance(node, Ref) and node.role == "value")
    widened = {}
    for ref in sorted({ref for ref in reads if ref.name in own and len(ref.at) == len(own[ref.name].axes)}):
        at = dict(zip(own[ref.name].axes, ref.at, strict=True))
        selector = Ref(z.name, tuple(at.pop(axis) for axis in z.axes), twin=ref.twin)
        state = next(
            (atom.children[1] for atom in term.atoms if is_indicator(atom) and atom.children[0] == selector), None
        )
        if state is None:
            bound = [node for atom in term.atoms for node in walk(atom) if isinstance(node, Axis)]
            state = fresh_axis(states_of(z), [*term.axes, *bound])
            term = replace(term.times(Delta(selector, state)), summed=(*term.summed, state))
        widened[ref] = ref.rebuild((*selector.at, state, *at.values()))
    if not widened:
        return term
    return replace(term, atoms=tuple(atom if atom in aside else replace_nodes(atom, widened) for atom in term.atoms))
