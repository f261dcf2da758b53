"""The updates of a derivation as SymPy equations. Importing this module imports SymPy, so callers do so lazily.

An array is an `IndexedBase`, under the name that the NumPy module gives it. Indices count from 0, as the data's do.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import sympy

from ppl.ir import nodes
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Axis, Delta, Expr, Ref, total
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.ir.symbolic import to_sympy
from ppl.ir.variational import Mean
from ppl.render.derivation.code import sweep
from ppl.render.derivation.code.identifiers import Identifiers
from ppl.render.derivation.compose import Document
from ppl.render.derivation.document import Call, End, Equation, Sign, Solve
from ppl.render.derivation.story import FIRST, LAST


def equations(document: Document) -> list[Any]:
    """The updates in the order of a sweep. Each count, expectation or named quantity comes before its first use."""
    converter, found = _Converter(document, Identifiers(document.notation)), list[Any]()
    for section in document.sections:
        updates, (forward, back) = sweep.updates(section), sweep.recursions(section)
        # The recursions of a chain stand for its density.
        updates = [each for each in updates if not forward or isinstance(each, Solve) or sweep.assignment(each)]
        needed = (each for each in sweep.prerequisites(updates, document) if not sweep.is_alias(each))
        for statement in (*needed, *updates):
            found += map(
                converter.equation, sweep.linear_system(statement) if isinstance(statement, Solve) else [statement]
            )
        found += (converter.equation(each, sweep.chain_axis(forward)) for each in (*forward, *back))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _Converter:
    document: Document
    names: Identifiers
    indices: Mapping[Axis, Any] = field(default_factory=dict)
    """The symbol of each axis that is open."""
    taken: frozenset[Any] = frozenset()

    def equation(self, equation: Equation, along: Axis | None = None) -> Any:
        """An equality. That of a recursion `along` a chain has a value only at the steps where it holds."""
        equation = sweep.assignment(equation) or equation
        inner = self._opening(sorted(equation.left.axes | equation.right.axes))
        right = inner.convert(equation.right)
        if equation.normalised:
            right /= inner.convert(total(equation.right, equation.normalised))
        if along:
            right = sympy.Piecewise((right, inner._holds(equation, along)))
        return sympy.Eq(inner.convert(equation.left), right, evaluate=False)

    def convert(self, expr: Expr) -> Any:
        return to_sympy(expr, self._other)

    def _holds(self, equation: Equation, along: Axis) -> Any:
        step, when = self.indices[along], equation.note[0] if equation.note else None
        if not self._is_ragged(along.plate):
            return {FIRST: sympy.Eq(step, 0), LAST: sympy.Eq(step, self._size(along.plate) - 1)}.get(
                str(when), step > 0
            )
        mark = sympy.IndexedBase(
            self.names.last(along.plate) if when == LAST else self.names.array(Ref(along.plate, role="first"))
        )
        return sympy.Eq(mark[step], int(when in (FIRST, LAST)))

    def _opening(self, axes: Iterable[Axis]) -> _Converter:
        """A converter that knows these axes too. A second index over one plate has a number after its letter."""
        indices, taken = dict(self.indices), set(self.taken)
        for axis in axes:
            letter = self.document.notation.indices[axis.plate].text()
            names = (self.names.claim((letter, n), f"{letter}{n or ''}") for n in count())
            symbols = (sympy.Symbol(name, integer=True) for name in names)
            indices[axis] = next(symbol for symbol in symbols if symbol not in taken)
            taken.add(indices[axis])
        return replace(self, indices=indices, taken=frozenset(taken))

    def _size(self, plate: str) -> Any:
        return BUILT_IN_SIZES.get(plate) or sympy.Symbol(self.names.size(plate), integer=True, positive=True)

    def _is_ragged(self, plate: str) -> bool:
        return bool(self.document.notation.graph.plates[plate].within)

    def _entry(self, name: str, at: Iterable[Expr], **assumptions: bool) -> Any:
        subscripts = tuple(map(self.convert, at))
        return sympy.IndexedBase(name, **assumptions)[subscripts] if subscripts else sympy.Symbol(name, **assumptions)

    def _other(self, node: Expr) -> Any:
        match node:
            case Axis():
                return self.indices[node]
            case nodes.Size(plate):
                return sympy.sympify(self._size(plate))
            case End(plate, is_last):
                return self._size(plate) - 1 if is_last else sympy.Integer(0)
            case nodes.Member(plate, label):
                labels = self.document.notation.graph.plates[self.document.notation.algebra.members(plate)].labels
                return (
                    sympy.Integer(labels.index(label))
                    if labels
                    else self._entry(self.names.member(node), (), integer=True)
                )
            case Ref(plate, (step,), "previous" | "first" as role) if not self._is_ragged(plate):
                return self.convert(step) - 1 if role == "previous" else sympy.KroneckerDelta(self.convert(step), 0)
            case Ref(name, at, role):
                variable = self.document.notation.graph.read_by(node)
                holds_codes = role in ("parent", "previous") or bool(variable and variable.ranges_over)
                return self._entry(self.names.array(node), at, **{"integer": True} if holds_codes else {})
            case Sign():
                return self._entry(self.names.array(node), node.at)
            case Mean(body):
                if not (found := sweep.as_entry(node, self.document)):
                    return sympy.Function("E")(self.convert(body))
                return (
                    self.convert(found)
                    if isinstance(found, Sign)
                    else self._entry(self.names.expectation(found.mean), found.at)
                )
            case Delta(left, right):
                return sympy.KroneckerDelta(self.convert(left), self.convert(right))
            case nodes.Binder():
                return self._binder(node)
        name = node.name if isinstance(node, Call) else getattr(node, "function", type(node).__name__)
        return sympy.Function(name)(*map(self.convert, node.children)) if node.children else sympy.Symbol(name)

    def _binder(self, node: nodes.Binder) -> Any:
        inner = self._opening(node.bound)
        body, indices = inner.convert(node.body), [inner.indices[axis] for axis in node.bound]
        sizes = [self._size(axis.plate) for axis in node.bound]
        if isinstance(node, nodes.SumWithin):
            (row,), (parent,) = node.bound, node.at
            weight = inner.convert(self.document.notation.algebra.tidy(Ref(row.plate, (row,), "weight")))
            body *= weight * sympy.KroneckerDelta(inner.convert(Ref(row.plate, (row,), "parent")), self.convert(parent))
        if isinstance(node, nodes.Sum | nodes.SumWithin):
            return sympy.Sum(body, *((index, 0, size - 1) for index, size in zip(indices, sizes, strict=True)))
        if isinstance(node, Inverse | LogDet):
            matrix = sympy.FunctionMatrix(*sizes, sympy.Lambda(tuple(indices), body))
            at = tuple(map(self.convert, node.at))
            return sympy.Inverse(matrix)[at] if at else sympy.log(sympy.Determinant(matrix))
        return sympy.Function(type(node).__name__.lower())(sympy.Lambda(tuple(indices), body))
