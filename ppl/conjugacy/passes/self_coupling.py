"""Terms that read two copies of a block which q makes independent, such as z[i] and z[j].

Their mean is a product of means, except where the two subscripts coincide: there it is a second moment.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from ppl.blocks.base.block import by_name, subscripts
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.terms import REMEMBERED, Term, collect
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import ONE, Axis, Expr, Ref, same
from ppl.ir.rewrite import transform, walk


def copies_read(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> dict[tuple[Expr, ...], list[Expr]]:
    """The atoms that read these variables, by their subscripts along the axes."""
    named, groups = by_name(unknowns), defaultdict(list)
    for atom in (atom for atom in term.atoms if not named.keys().isdisjoint(atom.names)):
        at = subscripts(atom, named)[1]
        groups[tuple(at[axis] for axis in axes)].append(atom)
    return groups


def _reads(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Each read of these variables, however deep: its atom, and its subscripts along the axes."""
    named = by_name(unknowns)
    for atom in term.atoms:
        for ref in (n for n in walk(atom) if isinstance(n, Ref) and n.role == "value" and n.name in named):
            at = subscripts(ref, named)[1]
            yield atom, tuple(at[axis] for axis in axes)


def sums_copies(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> bool:
    """Whether an atom has a sum over these variables' copies inside it."""
    return any(not at.axes <= atom.axes for atom, copy in _reads(term, unknowns, axes) for at in copy)


def reads_one_copy(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> bool:
    return len({copy for _, copy in _reads(term, unknowns, axes)}) == 1 and not sums_copies(term, unknowns, axes)


def separated(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> list[Term]:
    """The term as a sum in which the second copy is marked as a twin, which is independent of the first."""
    is_done = any(is_twin(atom) and unknown.name in atom.names for atom in term.atoms for unknown in unknowns)
    if is_done or len(groups := copies_read(term, unknowns, axes)) != 2:
        return [term]
    (first, _), (second, atoms) = sorted(groups.items())
    own = by_name(unknowns)

    def changed(twin: bool, at: tuple[Expr, ...]) -> Term:
        def change(node: Expr) -> Expr:
            if not (isinstance(node, Ref) and node.role == "value" and node.name in own):
                return node
            moved = dict(zip(own[node.name].axes, node.at, strict=True)) | dict(zip(axes, at, strict=True))
            return replace(node, at=tuple(moved.values()), twin=twin)

        return term.without(atoms).times(*(transform(atom, change) for atom in atoms))

    apart, together = changed(True, second), changed(False, first)
    # Of the w * w pairs in a member that counts w times, only w are a row with itself.
    repeats = {
        a for a in term.atoms if isinstance(a, Ref) and a.role == "weight" and a.at[0] in set(second) - set(first)
    }
    coincide = list(map(same, first, second))
    corrections = (together.without(repeats).times(*coincide), apart.without(repeats).times(-ONE, *coincide))
    return collect([apart, *corrections], term.axes - set(term.summed))


def copy_by_copy(found: Occurrence, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> Iterator[Occurrence]:
    """An occurrence of its own for each copy that a term reads."""
    names = {unknown.name for unknown in unknowns}
    for term in separated(found.term, unknowns, axes):
        own = [atom for atom in term.atoms if not names.isdisjoint(atom.names)]
        for twin in (False, True):
            if atoms := tuple(untwinned(atom) for atom in own if is_twin(atom) is twin):
                yield Occurrence(found.source, term.without(own).times(*atoms), atoms)


@lru_cache(maxsize=REMEMBERED)
def is_twin(atom: Expr) -> bool:
    return any(isinstance(node, Ref) and node.twin for node in walk(atom))


@lru_cache(maxsize=REMEMBERED)
def untwinned(atom: Expr) -> Expr:
    return transform(atom, lambda node: replace(node, twin=False) if isinstance(node, Ref) and node.twin else node)


def in_turns(term: Term, names: Sequence[str]) -> list[Term]:
    """The term once for each member that it reads, since each takes its turn to be the statistic of an update."""
    return [term, _swapped_twins(term, names)] if any(map(is_twin, term.atoms)) else [term]


def _swapped_twins(term: Term, names: Sequence[str]) -> Term:
    """What lies inside a mean is a known number, and no twin."""

    def swap(node: Expr) -> Expr:
        is_own = isinstance(node, Ref) and node.role == "value" and node.name in names
        return replace(node, twin=not node.twin) if isinstance(node, Ref) and is_own else node

    return replace(term, atoms=tuple(a if a.names.isdisjoint(names) else transform(a, swap) for a in term.atoms))
