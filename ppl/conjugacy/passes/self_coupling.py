"""Terms that read several members of a block which q makes independent, such as z[i] and z[j].

Their mean is a product of means, except where subscripts coincide. With cumulants κ, for any number of reads,

    E[f(z_i) g(z_j) ...] = ∑ over the partitions of the reads of ∏ over their parts of 1[all coincide] κ(part)

which for two is E[f] E[g] + 1[i = j] (E[f g] - E[f] E[g]). Each cumulant is written out as products of moments, and the
reads in different moments are marked as different twins: independent draws of the same unknown.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import permutations, product
from typing import TypeVar

from ppl.blocks.base.block import by_name, subscripts
from ppl.conjugacy.markov_blanket import Occurrence, reading
from ppl.conjugacy.terms import REMEMBERED, Term, collect, placed
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Axis, Expr, Pow, Ref, same
from ppl.ir.rewrite import fresh_axes, transform, walk

T = TypeVar("T")
Read = tuple[tuple[Expr, ...], list[Expr]]
"""The subscripts of one member along the axes that q is split on, and the atoms that read it."""

# Four reads have 60 terms, and five would have 358.
MOST_READS = 4


def members_read(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> dict[tuple[Expr, ...], list[Expr]]:
    """The atoms that read these variables, by their subscripts along the axes."""
    named, groups = by_name(unknowns), defaultdict(list)
    for atom in (atom for atom in term.atoms if not named.keys().isdisjoint(atom.names)):
        at = subscripts(atom, named)[1]
        groups[tuple(at[axis] for axis in axes)].append(atom)
    return groups


def _reads(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Every read of these variables, however deep: its atom, and its subscripts along the axes."""
    named = by_name(unknowns)
    for atom in term.atoms:
        for ref in (n for n in walk(atom) if isinstance(n, Ref) and n.role == "value" and n.name in named):
            at = subscripts(ref, named)[1]
            yield atom, tuple(at[axis] for axis in axes)


def sums_members(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> bool:
    """Whether an atom has a sum over these variables' members inside it."""
    return any(not at.axes <= atom.axes for atom, member in _reads(term, unknowns, axes) for at in member)


def reads_one_member(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> bool:
    """Whether every read of these variables in a term is of one and the same member."""
    return len({member for _, member in _reads(term, unknowns, axes)}) == 1 and not sums_members(term, unknowns, axes)


def separated(term: Term, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> list[Term]:
    """The term as a sum with the same expectation, in which different twins are independent."""
    is_done = any(is_twin(atom) and unknown.name in atom.names for atom in term.atoms for unknown in unknowns)
    reads: list[Read] = [] if is_done else sorted(members_read(term, unknowns, axes).items())
    atoms = [atom for _, own in reads for atom in own]
    # A Gaussian has no cumulant past the second (Isserlis, 1918), so its entries pair up and never meet in threes.
    is_gaussian = len(atoms) > 2 and _is_polynomial(atoms, unknowns)
    if is_gaussian:
        reads = [(member, [atom]) for member, own in reads for atom in own]
    if not 2 <= len(reads) <= MOST_READS:
        return [term]
    partitions = (parts for parts in _partitions(reads) if not is_gaussian or max(map(len, parts)) <= 2)
    terms = (each for parts in partitions for each in _cumulants(term.without(atoms), parts, unknowns, axes))
    return collect(terms, term.axes - set(term.summed))


def _cumulants(
    rest: Term, parts: list[list[Read]], unknowns: Sequence[Unknown], axes: Sequence[Axis]
) -> Iterator[Term]:
    """The product of each part's cumulant, where κ = ∑ over the part's partitions of (-1)^(n-1) (n-1)! ∏ moments."""
    for (first, _), *others in parts:
        for member, _ in others:
            # Of the w * w pairs in a member that counts w times, only w are a row with itself.
            merged = set(member) - set(first)
            repeats = {a for a in rest.atoms if isinstance(a, Ref) and a.role == "weight" and a.at[0] in merged}
            rest = rest.without(repeats).times(*map(same, first, member))
    for choice in product(*map(_partitions, parts)):
        sign = math.prod((-1) ** (len(moments) - 1) * math.factorial(len(moments) - 1) for moments in choice)
        moments = (moment for own in choice for moment in own)
        twins = (
            _moved(atom, moment[0][0], twin, unknowns, axes)
            for twin, moment in enumerate(moments)
            for _, atoms in moment
            for atom in atoms
        )
        yield replace(rest, coefficient=sign * rest.coefficient).times(*twins)


def _partitions(items: Sequence[T]) -> Iterator[list[list[T]]]:
    """Every way to divide some items into parts. Items and parts stay in order."""
    if not items:
        yield []
        return
    for parts in _partitions(items[:-1]):
        yield [*parts, [items[-1]]]
        for joined in range(len(parts)):
            yield [[*part, items[-1]] if number == joined else part for number, part in enumerate(parts)]


def _moved(atom: Expr, member: tuple[Expr, ...], twin: int, unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> Expr:
    """The atom as it reads one twin of a member."""
    own = by_name(unknowns)

    def change(node: Expr) -> Expr:
        if not (isinstance(node, Ref) and node.role == "value" and node.name in own):
            return node
        at = dict(zip(own[node.name].axes, node.at, strict=True)) | dict(zip(axes, member, strict=True))
        return replace(node, at=tuple(at.values()), twin=twin)

    return transform(atom, change)


def _is_polynomial(atoms: Sequence[Expr], unknowns: Sequence[Unknown]) -> bool:
    """Whether the atoms are plain entries of real variables."""
    return all(unknown.is_real for unknown in unknowns) and all(isinstance(atom, Ref) for atom in atoms)


def member_by_member(
    occurrences: list[Occurrence], unknowns: Sequence[Unknown], axes: Sequence[Axis]
) -> list[Occurrence]:
    """An occurrence of its own for each member that a term reads, where each is conjugate given the others."""
    if not _is_quadratic_in_each(occurrences, unknowns, axes):
        return occurrences
    names, found = by_name(unknowns).keys(), []
    for occurrence in occurrences:
        for term in separated(occurrence.term, unknowns, axes):
            own = reading(term.atoms, names)
            for twin in sorted(set(map(twin_of, own))):
                atoms = tuple(untwinned(atom) for atom in own if twin_of(atom) == twin)
                found.append(Occurrence(occurrence.source, term.without(own).times(*atoms), atoms))
    return found


def _is_quadratic_in_each(occurrences: list[Occurrence], unknowns: Sequence[Unknown], axes: Sequence[Axis]) -> bool:
    """Whether the third derivative of the polynomial terms in any one member is 0, perhaps because terms cancel."""
    named, derivatives = by_name(unknowns), defaultdict(list)
    for found in (found for found in occurrences if _is_polynomial(found.atoms, unknowns)):
        factors = [f for atom in found.term.atoms for f in _repeated(atom)]
        for triple in permutations(found.atoms, 3):
            variables, places = zip(*(subscripts(atom, named) for atom in triple), strict=True)
            targets = list(axes)
            for variable in variables:
                targets += fresh_axes([axis for axis in variable.axes if axis not in axes], targets).values()
            at = [places[0][axis] for axis in axes] + [at for own in places for a, at in own.items() if a not in axes]
            coincide = (same(places[0][axis], own[axis]) for own in places[1:] for axis in axes)
            rest = replace(found.term, atoms=tuple(factors)).without(triple).times(*coincide)
            derivatives[tuple(variable.name for variable in variables), tuple(targets)].append(
                placed(rest, at, targets)
            )
    return not any(collect(terms, targets) for (_, targets), terms in derivatives.items())


def _repeated(atom: Expr) -> list[Expr]:
    """A whole power as that many atoms, so that x² and x x are spelled alike."""
    is_whole = isinstance(atom, Pow) and atom.exponent in range(2, MOST_READS + 1)
    return [atom.base] * int(atom.exponent) if isinstance(atom, Pow) and is_whole else [atom]


@lru_cache(maxsize=REMEMBERED)
def twin_of(atom: Expr) -> int:
    """The number of the twin that an atom reads, which is 0 for the unknown itself."""
    return max((node.twin for node in walk(atom) if isinstance(node, Ref)), default=0)


def is_twin(atom: Expr) -> bool:
    return twin_of(atom) > 0


@lru_cache(maxsize=REMEMBERED)
def untwinned(atom: Expr) -> Expr:
    return transform(atom, lambda node: replace(node, twin=0) if isinstance(node, Ref) and node.twin else node)


def in_turns(term: Term, names: Sequence[str]) -> list[Term]:
    """The term once for each twin of these variables in it, since each takes its turn to be an update's statistic."""
    twins = sorted({twin_of(atom) for atom in term.atoms if not atom.names.isdisjoint(names)} - {0})
    return [term, *(_swapped(term, twin, names) for twin in twins)]


def _swapped(term: Term, twin: int, names: Sequence[str]) -> Term:
    """The term with a twin in the place of the unknown itself. What lies inside a mean is a number, and no twin."""

    def swap(node: Expr) -> Expr:
        is_swapped = isinstance(node, Ref) and node.role == "value" and node.name in names and node.twin in (0, twin)
        return replace(node, twin=twin - node.twin) if isinstance(node, Ref) and is_swapped else node

    return replace(term, atoms=tuple(a if a.names.isdisjoint(names) else transform(a, swap) for a in term.atoms))
