"""Taking a term apart, and putting it in a form by which equal sums are recognised."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ppl.codegen.plan.tiling import sends
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Delta, Expr, Sum
from ppl.ir.rewrite import fresh_axes, substitute, walk

_COPY = re.compile(r",-?\d+\)")


def axes_of(exprs: Iterable[Expr]) -> frozenset[Axis]:
    """Give the free axes of any of these expressions."""
    return frozenset[Axis]().union(*(expr.axes for expr in exprs))


def as_term(expr: Expr) -> Term:
    """Write a product as a term. If it is just a sum over axes, that is opened."""
    term = Term.of(expr)
    if len(term.atoms) == 1 and isinstance(inner := term.atoms[0], Sum) and not is_count_table(inner):
        return Term(term.coefficient) * Term.of(inner.body).over(inner.bound)
    return term


def is_count_table(expr: Expr) -> bool:
    """Say whether an expression sends rows of the data alone to members. It is computed once, and then only read."""
    return isinstance(expr, Sum) and not expr.blocks and bool(sends(Term.of(expr.body).over(expr.bound)))


def nodes_in_sweeps(atoms: Iterable[Expr]) -> Iterator[Expr]:
    """Give the nodes of some atoms, but for those inside tables of counts."""
    pending = list(atoms)
    while pending:
        if not is_count_table(node := pending.pop()):
            yield node
            pending += node.children


def appearing(atoms: Iterable[Expr]) -> list[Axis]:
    """List the free axes of a product, in an order that does not depend on how their copies are numbered."""
    ordered = sorted(atoms, key=lambda atom: _COPY.sub(")", atom.key))
    nodes = (node for atom in ordered for node in walk(atom) if isinstance(node, Axis) and node in atom.axes)
    return list(dict.fromkeys(nodes))


def renumbered(term: Term) -> tuple[Term, dict[Axis, Axis]]:
    """Number all of a term's axes in order of appearance. Give that term, and the new name of each axis."""
    names = fresh_axes(dict.fromkeys([*appearing(term.atoms), *term.summed]), ())
    term = term.renamed(names)
    return Term(term.coefficient, tuple(sorted(term.atoms)), tuple(sorted(term.summed))), names


def split(term: Term, rows: Iterable[Axis], needed: Iterable[Axis] = ()) -> tuple[Term, Term]:
    """Split a term into the part that must be inside the sum over these rows, and the rest, which then multiplies it.

    Rows that are sent to members all go inside, since a sum that kept them apart could not be sent afterwards. The sums
    over the `needed` axes stay outside.
    """
    rows = set(rows).union(*(at.axes for at in sends(term).values())) & set(term.summed)
    sent = sends(term, rows)
    inside, outside = [], []
    for atom in term.atoms:
        at_members = substitute(atom, {at: axis for axis, at in sent.items()})
        if any(atom == Delta(axis, at) for axis, at in sent.items()):
            inside += [] if atom in inside else [atom]
        elif at_members.axes & rows:
            inside.append(substitute(atom, sent))
        else:
            outside.append(at_members)
    inner = tuple(axis for axis in term.summed if axis in axes_of(inside) - axes_of(outside) - set(needed))
    rest = tuple(axis for axis in term.summed if axis not in inner)
    return Term(1.0, tuple(inside), inner), Term(term.coefficient, tuple(outside), rest)
