"""Statistics that no family declares: whatever functions of some unknowns the log joint happens to be linear in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

from ppl.blocks.base.block import Block, Refusal
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import canonical_binders
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Apply, Axis, Binder, Expr, Member, Pow, Ref, Size, mul
from ppl.ir.rewrite import fresh_axes, replace_nodes, walk
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic

Patterns = Mapping[str, tuple[Expr, tuple[Axis, ...]]]
"""Each statistic by name, over axes of its own."""


def patterns_of(unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint) -> Patterns | Refusal:
    names = {unknown.name for unknown in unknowns}
    for found in occurrences:
        if strangers := sorted(mul(*found.atoms).names & joint.unknowns.keys() - names):
            return Refusal(f"it cannot be separated from {strangers[0]!r}", found)
    patterns = sorted({abstracted(sorted(found.atoms), unknowns)[:2] for found in occurrences})
    patterns += sorted({abstracted([atom], unknowns)[:2] for atom in _alone(names, occurrences, joint)} - {*patterns})
    return {f"statistic {number}": pattern for number, pattern in enumerate(patterns, 1)}


def _alone(names: set[str], occurrences: list[Occurrence], joint: LogJoint) -> Iterator[Expr]:
    """The functions of these unknowns that are a term by themselves.

    One may cancel when a square is multiplied out, as log x does in a LogNormal with mean 1, and is then no occurrence.
    """
    for term in (term for source in {found.source for found in occurrences} for term in joint.terms[source]):
        atoms = list(filter(joint.expander.mentions_unknown, term.atoms))
        if (
            len(atoms) == 1
            and isinstance(atoms[0], Apply | Pow | Ref)
            and atoms[0].names & joint.unknowns.keys() <= names
        ):
            yield atoms[0]


def slot_of(atoms: tuple[Expr, ...], block: Block, patterns: Patterns) -> ExpectedStatistic:
    """The statistic that some atoms spell. Its axes are named in the order of the atoms, so each order is tried."""
    named = {pattern: name for name, pattern in patterns.items()}
    spellings = (abstracted(order, block.unknowns) for order in permutations(sorted(atoms)))
    pattern, axes, at = next(spelling for spelling in spellings if spelling[:2] in named)
    return ExpectedStatistic(block.name, Statistic(named[pattern, axes]), at)


def known_parts(
    patterns: Patterns, unknowns: tuple[Unknown, ...], data: Environment
) -> tuple[dict[Expr, Any], dict[str, int]]:
    """The data and the sizes that evaluating the statistics takes."""
    nodes = [node for pattern, axes in patterns.values() for node in (*walk(pattern), *axes)]
    nodes += [axis for node in nodes if isinstance(node, Binder) for axis in node.bound]
    nodes += [axis for unknown in unknowns for axis in unknown.axes]
    names = [unknown.name for unknown in unknowns]
    leaves = (node for node in nodes if isinstance(node, Ref | Member) and node.names.isdisjoint(names))
    sizes = {node.plate: data.size(node.plate) for node in nodes if isinstance(node, Axis | Size)}
    return {leaf.rebuild(()): data.array(leaf) for leaf in leaves}, sizes


def abstracted(atoms: Sequence[Expr], unknowns: tuple[Unknown, ...]) -> tuple[Expr, tuple[Axis, ...], tuple[Expr, ...]]:
    """A statistic over axes of its own, those axes, and the subscripts that they stand for."""
    statistic, own = mul(*sorted(atoms)), {unknown.name: unknown for unknown in unknowns}
    nodes = [node for atom in atoms for node in walk(atom)]
    reads = [node for node in nodes if isinstance(node, Ref) and node.role == "value" and node.name in own]
    places = {
        at: axis
        for ref in reads
        for axis, at in zip(own[ref.name].axes, ref.at, strict=True)
        if at.axes <= statistic.axes
    }
    # With data inside, the statistic differs from row to row, so it keeps the rows' axes. So it does where rows
    # pair the members of two plates, of whose pairs there may be far more, unless one unknown lies on both.
    bare = replace_nodes(statistic, {ref: ref.rebuild(()) for ref in reads})
    maps = [at for at in places if at.axes and not isinstance(at, Axis)]
    is_paired = len(maps) > 1 and not any(set(maps) <= set(ref.at) for ref in reads)
    if is_paired or any(isinstance(node, Ref) and node.name not in own for node in walk(bare)):
        places = {}
    left = statistic.axes - frozenset[Axis]().union(*(at.axes for at in places))
    places |= {node: node for node in nodes if isinstance(node, Axis) and node in left}
    axes: list[Axis] = []
    for axis in places.values():
        axes += fresh_axes([axis], axes).values()
    renamed = dict(zip(places, axes, strict=True))
    fixed = {ref: ref.rebuild(tuple(renamed.get(at, at) for at in ref.at)) for ref in reads}
    others = {old: new for old, new in renamed.items() if isinstance(old, Axis)}
    return canonical_binders(replace_nodes(statistic, others | fixed)), tuple(axes), tuple(places)
