"""The arguments of a NumPy module's `fit`, and the lines that read the sizes and masks off them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.errors import printable
from ppl.ir.bindings import Environment
from ppl.ir.nodes import Axis, Member, Ref
from ppl.render.derivation.code.identifiers import Identifiers
from ppl.render.derivation.notation import Notation, parent_of


@dataclass
class Inputs:
    """The known arrays that the equations read, noted as they are written."""

    notation: Notation
    names: Identifiers
    gapped: frozenset[str]
    """The observed variables that have gaps."""
    arrays: dict[Ref, None] = field(default_factory=dict)
    """The arguments, each as a `Ref` with no subscripts."""
    members: dict[Member, str] = field(default_factory=dict)
    """The arguments that give the position of a member which the model names, where only the data can tell it."""
    chains: dict[str, None] = field(default_factory=dict)
    """The plates whose steps the equations follow."""

    def read(self, ref: Ref) -> str:
        """The name of a known array."""
        whole = Ref(ref.name, role="value" if ref.role == "given" else ref.role)
        if ref.role in ("previous", "first"):
            self.chains[ref.name] = None
            if parent_of(self.notation.graph, ref.name):
                self.read(Ref(ref.name, role="parent"))
        else:
            self.arrays[Ref(ref.name) if ref.role == "seen" else whole] = None
        return self.names.array(whole)

    def position(self, member: Member) -> str:
        """The position of a member that the model names."""
        plate = self.notation.graph.plates[self.notation.algebra.members(member.plate)]
        if plate.labels:
            return str(plate.labels.index(member.label))
        return self.members.setdefault(member, self.names.member(member))

    def signature(self) -> str:
        """The arrays, and then by keyword the sizes that no array's shape gives."""
        sizes = (self.names.size(plate) + "=None" * bool(self._codes(plate)) for plate in self._unsized())
        return ", ".join([*map(self.names.array, self._arguments()), "*", *self.members.values(), *sizes])

    def values(self, data: Environment) -> dict[str, Any]:
        """The arguments for some bound data."""
        found: dict[str, Any] = {self.names.array(ref): np.array(data.array(ref)) for ref in self._arguments()}
        for ref in (ref for ref in self._arguments() if ref.role == "value" and ref.name in self.gapped):
            found[self.names.array(ref)] = np.where(data.array(Ref(ref.name, role="seen")), data.array(ref), np.nan)
        found |= {name: int(data.array(member)) for member, name in self.members.items()}
        return found | {self.names.size(plate): data.size(plate) for plate in self._unsized()}

    def lines(self) -> Iterator[str]:
        """The code that checks the arguments in, with a comment on each."""
        name = self.names.array
        for ref in self._arguments():
            kind = "int" if self._holds_codes(ref) else "float"
            comment = f"  # {printable(self._meaning(ref))}"
            if ref.role == "value" and ref.name in self.gapped:
                fill = f", np.eye(np.shape({name(ref)})[-1])" * (ref.name in self.notation.algebra.symmetric)
                yield f"{name(ref)}, {name(Ref(ref.name, role='seen'))} = with_gaps({name(ref)}{fill}){comment}"
                yield from [f"{name(ref)} = {name(ref)}.astype(int)"] * (kind == "int")
            else:
                yield f"{name(ref)} = np.asarray({name(ref)}, {kind}){comment}"
        for plate in self._plates():
            if value := self._size(plate):
                yield f"{self.names.size(plate)} = {value}  # the size of {printable(plate)}"
        for plate in self.chains:
            previous, first, parents = (name(Ref(plate, role=role)) for role in ("previous", "first", "parent"))
            steps = f"np.arange({self.names.size(plate)})"
            is_ragged = parent_of(self.notation.graph, plate)
            yield f"{previous} = " + (f"previous_rows({parents})" if is_ragged else f"np.maximum({steps} - 1, 0)")
            yield f"{first} = 1.0 * ({previous} == {steps})"

    def _arguments(self) -> list[Ref]:
        """The observed variables first, and then the rest as the model declares them."""
        graph = self.notation.graph
        order = [*(variable.name for variable in graph.of_kind("observed")), *graph.variables, *graph.plates]
        return sorted(self.arrays, key=lambda ref: (ref.role != "value", order.index(ref.name), ref.role))

    def _axes(self, ref: Ref) -> tuple[Axis, ...]:
        if ref.role in ("parent", "weight"):
            return (Axis(ref.name),)
        return self.notation.graph[ref.name].batch_axes if ref.role == "needed" else self.notation.graph[ref.name].axes

    def _range(self, ref: Ref) -> str | None:
        """The plate whose members an argument's entries are."""
        if ref.role == "parent":
            return parent_of(self.notation.graph, ref.name)
        return self.notation.graph[ref.name].ranges_over if ref.role == "value" else None

    def _holds_codes(self, ref: Ref) -> bool:
        law = self.notation.graph[ref.name].distribution if ref.role == "value" else None
        return bool(self._range(ref)) or (law is not None and type(law).__name__ == "Bernoulli")

    def _meaning(self, ref: Ref) -> str:
        over = " and ".join(axis.plate for axis in self._axes(ref))
        meaning = f"over {over}" if over else "a number"
        if plate := self._range(ref):
            meaning += f": a position in {plate}, from 0"
        meaning += {"weight": ": how many times each counts", "needed": ": 1 if any data depends on it"}.get(
            ref.role, ""
        )
        return meaning + ", with NaN in the gaps" * (ref.role == "value" and ref.name in self.gapped)

    def _plates(self) -> list[str]:
        """The plates that some variable lies on or ranges over. One that is `like=` another has that one's size."""
        graph = self.notation.graph
        used = {plate for v in graph.variables.values() for plate in (*v.plates, *(a.plate for a in v.axes))}
        used |= {variable.ranges_over for variable in graph.variables.values() if variable.ranges_over}
        return list(dict.fromkeys(self.notation.algebra.members(plate) for plate in graph.plates if plate in used))

    def _fixed_size(self, plate: str) -> str | None:
        """A plate's size as it is declared, or as an argument's shape gives it."""
        if size := self.notation.graph.plates[plate].size:
            return str(size)
        places = ((ref, n, axis) for ref in self._arguments() for n, axis in enumerate(self._axes(ref)))
        members = self.notation.algebra.members
        return next((f"{self.names.array(ref)}.shape[{n}]" for ref, n, a in places if members(a.plate) == plate), None)

    def _codes(self, plate: str) -> list[str]:
        """The arguments whose entries are members of a plate."""
        members = self.notation.algebra.members
        return [self.names.array(ref) for ref in self._arguments() if members(self._range(ref) or "") == plate]

    def _unsized(self) -> list[str]:
        return [plate for plate in self._plates() if not self._fixed_size(plate)]

    def _size(self, plate: str) -> str | None:
        highest = [f"{codes}.max()" for codes in self._codes(plate)]
        most = highest[0] if len(highest) == 1 else f"max({', '.join(highest)})"
        return self._fixed_size(plate) or (f"{self.names.size(plate)} or {most} + 1" if highest else None)
