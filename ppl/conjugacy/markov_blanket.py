"""The Markov blanket of some variables: the terms of the log joint that mention them.

Every other term is a constant of their complete conditional. So these terms alone decide whether the variables are
conjugate, and what their update is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass

from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Expr


def markov_blanket(names: Set[str], terms: Iterable[Term]) -> list[Term]:
    """The terms that mention any of these variables: those of their own densities, and of their children's."""
    return [term for term in terms if not names.isdisjoint(term.names)]


@dataclass(frozen=True)
class Occurrence:
    """A term of a Markov blanket, multiplied out, and the statistic of the blanket's own variables in it."""

    source: str
    """The variable whose log density the term comes from."""
    term: Term
    atoms: tuple[Expr, ...]
    """The atoms that mention the variables. Their product is the statistic, and the rest is its coefficient."""


def occurrences_of(names: Collection[str], joint: LogJoint, among: Iterable[str] | None = None) -> list[Occurrence]:
    """Every occurrence of these unknowns, or only those in the Markov blanket of some `among` them."""
    own = frozenset(names)
    return [Occurrence(source, term, reading(term.atoms, own)) for source, term in joint.products_of(among or names)]


def restricted(occurrences: Iterable[Occurrence], unknowns: Iterable[Unknown]) -> list[Occurrence]:
    """The occurrences of some of the variables, in the same terms."""
    own = {unknown.name for unknown in unknowns}
    return [
        Occurrence(found.source, found.term, atoms) for found in occurrences if (atoms := reading(found.atoms, own))
    ]


def reading(atoms: tuple[Expr, ...], names: Set[str]) -> tuple[Expr, ...]:
    """The atoms that read any of these variables."""
    return tuple([atom for atom in atoms if not names.isdisjoint(atom.names)])
