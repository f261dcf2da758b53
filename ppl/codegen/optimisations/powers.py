"""Whole powers of the data are written as products, where terms then cancel, as x ** 2 does with x * x."""

from __future__ import annotations

from ppl.codegen.lower.terms import axes_of
from ppl.conjugacy.terms import Term, collect
from ppl.ir.nodes import Expr, Pow, Ref


def with_powers_cancelled(terms: list[Term]) -> list[Term]:
    """Give terms with the same sum, and no more of them."""
    opened = [Term(t.coefficient, tuple(f for atom in t.atoms for f in _factors(atom)), t.summed) for t in terms]
    if opened == terms:
        return terms
    return min(terms, collect(opened, axes_of(term.expr for term in terms)), key=len)


def _factors(atom: Expr) -> list[Expr]:
    is_whole_power = isinstance(atom, Pow) and isinstance(atom.base, Ref) and atom.exponent in (2, 3, 4)
    return [atom.base] * int(atom.exponent) if isinstance(atom, Pow) and is_whole_power else [atom]
