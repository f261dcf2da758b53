"""What a block costs in a sweep once it is planned, and what a costly one buys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ppl.blocks.base.block import Block, Cost, Sizes, volume
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence, occurrences_of
from ppl.conjugacy.tables import Key, key_of, widest
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import walk
from ppl.ir.variational import LocalBound, Mean

# From this many members on, one direction among them is a small part of their posterior.
MANY_MEMBERS = 32
# A solve of this many flops is quick whatever the data.
FEW_FLOPS = 2e7
# A block that buys little may cost this many flops for each number that a pass over its terms touches.
FLOPS_FOR_A_NUMBER = 30


def planned_cost(block: Block, joint: LogJoint, sizes: Sizes) -> Cost:
    """Give a block's cost in a sweep. Selectors whose logits are tables cost only the states that rows must visit."""
    cost = block.cost(sizes)
    if not block.transient or len(block.batch_axes) != 1 or any(unknown.is_point for unknown in block.unknowns):
        return cost
    keys = defaultdict[str, list[Key]](list)
    for found in occurrences_of(block.variables, joint):
        coefficient = found.term.without(found.atoms).atoms
        key = key_of([a for a in coefficient if not (isinstance(a, Ref) and a.role == "weight")], block.batch_axes)
        states = {atom.children[1] for atom in found.atoms}
        if key is None or not set(found.term.summed) <= {*block.batch_axes, *states}:
            return cost
        for atom in found.atoms:
            keys[block.subscripts(atom)[0].name].append(key)
    by_row = [block.unknown(name) for name in block.variables if len(widest(keys[name])) > 1]
    is_factored = len(widest(key for own in keys.values() for key in own)) > 1 and len(by_row) <= 1
    if not is_factored or not all(unknown.states for unknown in block.unknowns):
        return cost
    states_by_row = max(sizes[unknown.states] for unknown in by_row or block.unknowns if unknown.states)
    return Cost(min(cost.flops, FLOPS_FOR_A_NUMBER * states_by_row * volume(block.batch_axes, sizes)), cost.bytes)


def not_worth_coupling(block: Block, joint: LogJoint, sizes: Sizes) -> tuple[Axis, ...]:
    """Give the axes along which a costly block should be independent, since its dependence there buys little.

    That is so where only a local bound ties the many members of a plate together, and it ties all pairs alike, as the
    bound on a softmax over a vocabulary does. The joint posterior then differs in just one direction, their mean.
    """
    axes = {a for u in block.unknowns if u.is_real for a in u.axes if sizes[a.plate] >= MANY_MEMBERS}
    if not (axes := axes - set(block.batch_axes)) or len(block.unknowns) > 1:
        return ()
    occurrences = occurrences_of(block.variables, joint)
    coefficients = {
        atom for found in occurrences for atom in found.term.without(found.atoms).atoms if not _has_mean(atom)
    }
    touched = block.least_numbers(sizes) + max((volume(atom.axes, sizes) for atom in coefficients), default=0)
    if block.cost(sizes).flops <= max(FEW_FLOPS, FLOPS_FOR_A_NUMBER * touched):
        return ()
    bounded = {
        name
        for name, terms in joint.terms.items()
        if any(isinstance(atom, LocalBound) and block.is_in(atom) for term in terms for atom in term.atoms)
    }
    return tuple(axis for axis in sorted(axes) if _is_tied_alike(block, axis, occurrences, bounded))


def _has_mean(atom: Expr) -> bool:
    """Say whether an atom is a bound's own quantity, which is a table however many rows read it."""
    return any(isinstance(node, Mean) for node in walk(atom))


def _is_tied_alike(block: Block, axis: Axis, occurrences: Sequence[Occurrence], bounded: set[str]) -> bool:
    ties = []
    for found in occurrences:
        if len(reads := {block.subscripts(atom)[1][axis] for atom in found.atoms}) > 1:
            is_alike = not any(atom.axes & reads for atom in found.term.without(found.atoms).atoms)
            ties.append(found.source in bounded and is_alike and all(isinstance(read, Axis) for read in reads))
    return bool(ties) and all(ties)
