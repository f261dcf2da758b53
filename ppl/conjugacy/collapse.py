"""Integrating out Dirichlet tables: a rewrite of the terms that count into them.

A table whose only terms are a known prior and (indicators) x (known amount) x log table[...] integrates to a ratio of
gamma functions of its counts. Those terms leave the log joint, and what is left is derived as any model is.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.complete_conditional import own_weights
from ppl.conjugacy.terms import Term, is_indicator
from ppl.conjugacy.unknown import states_of
from ppl.distributions import Dirichlet
from ppl.errors import ModelError, listed
from ppl.graph.dependence import connected
from ppl.ir.nodes import Apply, Axis, Expr, Ref, mul, same
from ppl.ir.rewrite import fresh_axis


@dataclass(frozen=True)
class Count:
    """One term, as what it adds to a table. Its expressions range over `rows` and the selectors' `states`."""

    term: Term
    table: Ref
    """The cell that is counted."""
    member: tuple[Expr, ...]
    """The member of the selectors that owns the count."""
    rows: tuple[Axis, ...]
    states: Mapping[str, Axis]
    amount: Expr
    """What one member owns."""
    load: Expr
    """What the table holds for it: more than that, where the member stands for several."""

    def position(self, selector: str | None) -> int | None:
        """The axis of the table that a selector's state is on."""
        state = self.states.get(selector) if selector else None
        return self.table.at.index(state) if state in self.table.at else None

    def is_plain(self, selector: str) -> bool:
        """Whether the selector's state does no more than run along one axis of the table."""
        users = [at for at in (*self.table.at, self.amount, self.load) if self.states.get(selector) in at.axes]
        return selector not in self.states or users == [self.states[selector]]


@dataclass(frozen=True)
class Group:
    """Selectors that are updated jointly, one member of their plates at a time."""

    blocks: tuple[Block, ...]
    counts: tuple[Count, ...]
    inner: str | None
    """The selector whose states lie side by side in every table. The others' joint states are listed one by one."""

    @property
    def states(self) -> dict[str, str]:
        """The plate that each selector ranges over."""
        return {unknown.name: states_of(unknown) for block in self.blocks for unknown in block.unknowns}


@dataclass(frozen=True, eq=False)
class Collapse:
    """The Dirichlet tables that are integrated out, the selectors that count into them, and the rest of the model."""

    tables: tuple[Block, ...]
    groups: tuple[Group, ...]
    rest: Analysis
    """Without the counted terms. In it a table's update is its prior, and a selector's is its other evidence."""

    @property
    def selectors(self) -> tuple[Block, ...]:
        return tuple(block for group in self.groups for block in group.blocks)

    @property
    def others(self) -> tuple[Block, ...]:
        return tuple(block for block in self.rest.blocks if block not in self.tables + self.selectors)

    def counts(self, table: Block) -> list[tuple[Group, Count]]:
        return [(group, c) for group in self.groups for c in group.counts if c.table.name in table.variables]


def collapse_of(analysis: Analysis) -> Collapse:
    """Raises the reason if a table that was asked for cannot be integrated out."""
    wanted, unknowns = analysis.choices.collapse, analysis.joint.unknowns
    names = [u.name for u in unknowns.values() if isinstance(u.prior, Dirichlet)] if wanted is True else wanted
    found = {name: _counts(name, analysis) for name in names or ()}
    reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    if not found:
        raise ModelError("`collapse=` integrates out Dirichlet variables, and the model has none. Leave it out.")
    if reasons and (wanted is not True or len(reasons) == len(found)):
        why = " ".join(f"{name!r} cannot be collapsed: {reason}." for name, reason in reasons.items())
        raise ModelError(f"{why} Fit without {'`collapse=`' if len(reasons) == len(found) else 'collapsing it'}.")
    counts = [count for counted in found.values() if not isinstance(counted, str) for count in counted]
    gone, joint = {count.term for count in counts}, analysis.joint
    factors = {name: tuple(term for term in terms if term not in gone) for name, terms in joint.terms.items()}
    rest = replace(analysis, joint=replace(joint, terms=factors))
    tables = tuple(block for block in analysis.blocks if block.variables[0] in found.keys() - reasons.keys())
    collapse = Collapse(tables, _groups(counts, analysis), rest)
    _check_rest(collapse)
    return collapse


def _counts(name: str, analysis: Analysis) -> list[Count] | str:
    """The terms in which latent selectors count into a table, or why it has other terms too."""
    joint, block = analysis.joint, analysis.expectation.block_of.get(name)
    if block is None:
        return "no observation depends on it"
    family = block.conditional.exponential_family(name)
    if len(block.variables) > 1 or not (family and family.kind is Dirichlet):
        return "only a variable whose conditional is a Dirichlet can be"
    if hyper := sorted(frozenset[str]().union(*(t.names for t in joint.terms[name])) & joint.unknowns.keys() - {name}):
        return f"its prior depends on the unknown {listed(hyper)}, and must be known"
    terms = (term for terms in joint.terms.values() for term in terms if name in term.names)
    counts = [_count(term, name, analysis) for term in terms if term.names & joint.unknowns.keys() != {name}]
    reason = next((count for count in counts if isinstance(count, str)), None)
    return reason or [c for c in counts if isinstance(c, Count)] or "no latent variable is counted in it"


def _count(term: Term, name: str, analysis: Analysis) -> Count | str:
    unknowns = analysis.joint.unknowns
    uncertain = [atom for atom in term.atoms if not atom.names.isdisjoint(unknowns)]
    indicators = [atom for atom in uncertain if is_indicator(atom)]
    logarithm, *strangers = sorted((a for a in uncertain if a not in indicators), key=lambda a: name not in a.names)
    if strangers or not (isinstance(logarithm, Apply) and isinstance(table := logarithm.children[0], Ref)):
        return f"a term multiplies it by {listed(sorted(term.names & unknowns.keys() - {name}))}, which is no count"
    picks = [(ref, state) for ref, state in (atom.children for atom in indicators) if isinstance(ref, Ref)]
    for ref, _ in picks:
        block = analysis.expectation.block_of[ref.name]
        if ref.at != picks[0][0].at or block.split or analysis.graph[ref.name].first is not None:
            return f"the members of {ref.name!r} depend on one another, so they cannot be left out one at a time"
        if not block.conditional.is_enumerated:
            return f"{ref.name!r} has no block of selectors alone; `blocks=[[{ref.name!r}]]` would part them"
    states, gates = dict[str, Axis](), list[Expr]()
    for ref, state in picks:
        if isinstance(state, Axis) and state in term.summed and state not in {*states.values(), *ref.axes}:
            states[ref.name] = state
        else:
            states[ref.name] = fresh_axis(states_of(unknowns[ref.name]), [*term.axes, *states.values()])
            gates.append(same(states[ref.name], state))
    known, member = [*term.without(uncertain).atoms, *gates], picks[0][0].at
    amount, load = (
        mul(term.coefficient, *(atom for atom in known if atom not in own_weights(term, at)))
        for at in (member, table.at[:-1])
    )
    return Count(term, table, member, tuple(a for a in term.summed if a not in states.values()), states, amount, load)


def _groups(counts: list[Count], analysis: Analysis) -> tuple[Group, ...]:
    groups = []
    for names in connected([analysis.expectation.block_of[name].name for name in count.states] for count in counts):
        blocks = tuple(block for block in analysis.blocks if block.name in names)
        group = Group(blocks, (), None)
        own = tuple(count for count in counts if count.states.keys() <= group.states.keys())
        plain = [name for name in group.states if all(count.is_plain(name) for count in own)]
        # Side by side, every state is kept. One that is only listed can be dropped where the data rules it out.
        inner = max(plain, key=lambda name: sum(name in count.states for count in own), default=None)
        groups.append(Group(blocks, own, inner))
    while clashing := _clashing(groups):
        groups = [replace(g, inner=None) if any(c.table.name in clashing for c in g.counts) else g for g in groups]
    return tuple(groups)


def _clashing(groups: list[Group]) -> set[str]:
    """The tables that would have to be laid out along two different axes."""
    layouts = {(count.table.name, count.position(group.inner)) for group in groups for count in group.counts}
    return {name for name, position in layouts if any(name == other and position != at for other, at in layouts)}


def _check_rest(collapse: Collapse) -> None:
    rest = collapse.rest
    for block in collapse.others:
        if block.name in rest.overshooting:
            raise ModelError(
                f"With `collapse=` there is no bound, and the update of {listed(block.variables)} needs one, "
                "to tell when it overshoots. Fit without `collapse=`."
            )
    for left in collapse.selectors:
        for right in (right for right in collapse.selectors if rest.coupled(left, right)):
            raise ModelError(
                f"{listed(left.variables)} and {listed(right.variables)} also meet in a term that is not collapsed. "
                "Put them in one block with `blocks=`, or fit without `collapse=`."
            )
