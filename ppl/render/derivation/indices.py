"""Writing subscripts, and the conditions that compare them. The IR counts members from 0, and a page from 1."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

from ppl.errors import printable
from ppl.graph.model import lag_of
from ppl.ir.nodes import Add, Apply, Axis, Const, Delta, Expr, Member, Ref, Size
from ppl.render.derivation import calls
from ppl.render.derivation import typeset as t
from ppl.render.derivation.document import End
from ppl.render.derivation.gates import complement, differing, first_step
from ppl.render.derivation.notation import Notation, parent_of, written
from ppl.render.derivation.typeset import Math, fenced, mark, word
from ppl.render.names import latex_text

_COMMA, _DIFFERS, _ABOVE = mark(","), mark(r" \ne ", " ≠ ", 1.35), mark(" > ", width=1.35)
_REVERSED = {"less": _ABOVE, "less_equal": mark(r" \ge ", " ≥ ", 1.35)}


@dataclass(frozen=True)
class Indices(ABC):
    """The part of a printer that knows which letter each index has."""

    notation: Notation
    scope: Mapping[Expr, Math] = field(default_factory=dict)
    """The index that each axis, and the parent of each ragged one, is written as."""

    @abstractmethod
    def show(self, expr: Expr) -> Math:
        """Any expression, written out."""

    def opening(self, axes: Iterable[Axis]) -> tuple[Self, list[Math]]:
        """A printer that knows these axes too, and the new indices."""
        scope, new = dict(self.scope), []
        for axis in sorted(axes, key=lambda axis: (list(self.notation.indices).index(axis.plate), abs(axis.copy))):
            for subscript, plate in self.lineage(axis, axis.plate):
                if subscript == axis or subscript not in scope:
                    used = {index.text for key, index in scope.items() if key != subscript}
                    letter = written(self.notation.indices[plate])
                    primed = (letter + mark("'" * n, "′" * n, 0.3 * n) for n in count())
                    scope[subscript] = next(index for index in primed if index.text not in used)
                    new.append(scope[subscript])
        return replace(self, scope=scope), new

    def lineage(self, subscript: Expr, plate: str) -> list[tuple[Expr, str]]:
        """The ragged ancestors of a member, outermost first, and then the member, each with its plate."""
        parent = parent_of(self.notation.graph, plate)
        above = self.lineage(Ref(plate, (subscript,), "parent"), parent) if parent else []
        return [*above, (subscript, plate)]

    def indices(self, subscript: Expr) -> list[Math]:
        """The indices that one subscript is written as. A row of a ragged plate comes after its ancestors."""
        match subscript:
            case Axis(plate):
                return [self.scope[part] for part, _ in self.lineage(subscript, plate)]
            case Ref(_, _, "previous"):
                row, lag = lag_of(subscript)
                *above, own = self.indices(row)
                return [*above, own + mark(f"-{lag}", f"−{lag}", 1.3)]
            case Ref(_, (row,), "parent"):
                return self.indices(row)[:-1] or [word("parent") + fenced(self.show(row))]
            case End(plate, is_last):
                return [self.show(Size(plate)) if is_last else mark("1")]
            case Member(plate, label):
                return [self._label(plate, label)]
        return [self.show(subscript)]

    def _label(self, plate: str, label: object) -> Math:
        """A member that the model names. A number is a position on a plate that has only a size, and else a label."""
        info = self.notation.graph.plates[self.notation.algebra.members(plate)]
        if isinstance(label, int) and info.size and not info.labels:
            return mark(str(label + (plate not in self.notation.from_zero)))
        text = label if isinstance(label, str) and not label.isdigit() else f"'{label}'"
        return mark(rf"\textup{{{latex_text(text)}}}", printable(text))

    def conditions(self, gates: Iterable[Expr], summed: Sequence[Axis]) -> list[Math]:
        """The conditions under a sum's sign. Those that an index differs from several others are written as one."""
        clauses = [self.condition(gate, summed) for gate in gates]
        index = [self.indices(axis)[-1] for axis in summed][-1:]
        lead = index[0] + _DIFFERS if index else _DIFFERS
        others = [Math(c.pieces[len(lead.pieces) :]) for c in clauses if c.pieces[: len(lead.pieces)] == lead.pieces]
        if len(others) < 2:
            return clauses
        rest = (clause for clause in clauses if clause.pieces[: len(lead.pieces)] != lead.pieces)
        return [*rest, index[0] + mark(r" \notin ", " ∉ ", 1.35) + fenced(_COMMA.join(others), "{")]

    def condition(self, gate: Expr, summed: Iterable[Axis] = ()) -> Math:
        """What must hold for a gate to be 1. Under a sum's sign, the side with a `summed` index comes first."""
        summed = set(summed)

        def sides(delta: Delta) -> list[Math]:
            pair = sorted(self._counted(delta), key=lambda x: (x.axes.isdisjoint(summed), not isinstance(x, Ref)))
            return [_COMMA.join(self.indices(side)[-1:] if denied else self.indices(side)) for side in pair]

        if first := first_step(gate):
            row, lag = lag_of(first.at[0])
            within = calls.COMPARISONS["less_equal"] if lag else t.EQUALS
            return self.indices(row)[-1] + (within if first == gate else _ABOVE) + mark(str(lag + 1))
        denied = [delta for delta in differing(gate) if self._are_siblings(delta)]
        if pairs := list(map(sides, differing(gate))):
            tuples = (_COMMA.join(side) for side in zip(*pairs, strict=True))
            return _DIFFERS.join(fenced(each) if "," in each.text and "[" not in each.text else each for each in tuples)
        if isinstance(gate, Delta):
            return t.EQUALS.join(sides(gate))
        if unequal := complement(gate):
            return _DIFFERS.join(map(self.show, self._counted(unequal)))
        assert isinstance(gate, Apply)
        left, right = self._counted(gate)
        if gate.function in _REVERSED and (isinstance(left, Const) or (right in summed and left not in summed)):
            return self.show(right) + _REVERSED[gate.function] + self.show(left)
        return self.show(left) + calls.COMPARISONS[gate.function] + self.show(right)

    def _are_siblings(self, delta: Delta) -> bool:
        """Whether two rows are known to have the same ancestors, which then need not be compared."""
        left, right = map(self.indices, delta.children)
        return left[:-1] == right[:-1]

    def _counted(self, comparison: Expr) -> list[Expr]:
        """The two sides of a comparison. A number that is compared with a member is counted from 1, as that is."""
        plates = [self._plate_of(side) for side in comparison.children]
        is_shifted = any(plate is not None and plate not in self.notation.from_zero for plate in plates)
        return [
            self.notation.algebra.tidy(side + 1) if is_shifted and plate is None else side
            for side, plate in zip(comparison.children, plates, strict=True)
        ]

    def _plate_of(self, side: Expr) -> str | None:
        """The plate that an expression is a member of, unless it is a plain number."""
        if isinstance(side, Axis | Member | End):
            return side.plate
        if isinstance(side, Add) and len(moved := [term for term in side.terms if not isinstance(term, Const)]) == 1:
            return self._plate_of(moved[0])
        if isinstance(side, Ref) and side.role in ("previous", "parent"):
            return side.name
        variable = self.notation.graph.variables.get(side.name) if isinstance(side, Ref) else None
        return variable.ranges_over if variable else None

    def subscripts(self, entry: Ref) -> tuple[Expr, ...]:
        """An entry's subscripts, with each plain number counted as its plate is."""
        variable = self.notation.graph.variables.get(entry.name)
        if not variable or len(variable.axes) != len(entry.at):
            return entry.at
        return tuple(
            at + 1 if isinstance(at, Const) and axis.plate not in self.notation.from_zero else at
            for axis, at in zip(variable.axes, entry.at, strict=True)
        )
