"""Estimating the work of a term, in numbers touched, so that equal ways of writing it can be compared."""

from __future__ import annotations

from collections.abc import Iterable

from ppl.blocks.base.block import Sizes, volume
from ppl.codegen.lower.terms import as_term
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Add, Axis, Expr, Mul, Ref, Sum
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.order import CALL, Operand, cheapest_order


class Work:
    """`Work` estimates the cost of terms for plates of given sizes. What depends on the data alone is free."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._known: dict[Expr, float] = {}

    def of_sum(self, terms: Iterable[Term]) -> float:
        """Estimate the work of the terms, and of adding them from the smallest to the largest."""
        work, axes = 0.0, frozenset[Axis]()
        for count, term in enumerate(sorted(terms, key=lambda term: self._touching(term.expr.axes))):
            axes |= term.expr.axes
            work += self.of(term) + bool(count) * self._touching(axes)
        return work

    def of(self, term: Term) -> float:
        """Estimate the work of the atoms, and of contracting them in the cheapest order."""
        free, operands = term.expr.axes, [atom.axes for atom in term.atoms]
        work = sum(map(self._of_atom, dict.fromkeys(term.atoms))) + CALL * (abs(term.coefficient) != 1)
        for position, axes in enumerate(operands):
            operands[position] = axes & free.union(*operands[:position], *operands[position + 1 :])
            work += self._touching(axes) * (operands[position] != axes and bool(term.atoms[position].blocks))
        varying = [Operand(axes, bool(atom.blocks)) for axes, atom in zip(operands, term.atoms, strict=True) if axes]
        scalars = len(operands) - len(varying)
        return work + CALL * scalars + cheapest_order(varying, free, lambda axis: self.sizes[axis.plate])[0]

    def _of_atom(self, atom: Expr) -> float:
        if not atom.blocks or isinstance(atom, Ref | ExpectedStatistic):
            return 0.0
        if atom not in self._known:
            if isinstance(atom, Add):
                self._known[atom] = self.of_sum(map(as_term, atom.terms))
            elif isinstance(atom, Mul | Sum):
                self._known[atom] = self.of(as_term(atom))
            else:
                self._known[atom] = self._touching(atom.axes) + sum(map(self._of_atom, atom.children))
        return self._known[atom]

    def _touching(self, axes: frozenset[Axis]) -> float:
        return CALL + volume(axes, self.sizes)
