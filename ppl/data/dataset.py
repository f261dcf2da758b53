"""Checked data, in the one form that the rest of the library reads."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.data.labels import as_array, as_labels, label_at, locate
from ppl.data.mapped import copied
from ppl.data.nonzeros import Nonzeros
from ppl.data.steps import previous_steps
from ppl.errors import DataError, suggestion
from ppl.ir.nodes import Member, Ref
from ppl.ir.plates import cells_of
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class Dataset:
    """The checked data of a model. Arrays follow each variable's `axes`, and a ragged plate is one flat axis.

    Rows are in the user's order, except that each step of a chain comes after the one before it.
    """

    labels: Mapping[str, NDArray[Any] | range]
    """The members of each plate in use. On a ragged plate, a label may recur under another parent."""
    values: Mapping[str, Any]
    """The values as float64, or as intp codes of members. A gap holds some valid value. An absent variable has none.

    A matrix of counts that are mostly zeros is a `Nonzeros`. `array` gives its dense form.
    """
    seen: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Where an observed variable has a value; only for those with gaps."""
    parents: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)
    """The code of each row's parent, for each ragged plate."""
    weights: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """How many times each member of a plate counts, where that is not once."""
    aliases: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The labels that the data had on a plate that did not take them, by which later data is aligned."""
    needed: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Where some observation depends on an unknown along a chain, over its plates; only for those where not all is."""
    reordered: tuple[str, ...] = ()
    """The plates of chains whose steps are in another order than the rows that gave them."""
    blank: tuple[str, ...] = ()
    """The observed variables that were given with nothing but gaps. Like those left out, they have no `values`."""

    @property
    def sizes(self) -> dict[str, int]:
        return {plate: len(labels) for plate, labels in self.labels.items()}

    @cached_property
    def cell_sizes(self) -> dict[str, int]:
        """The sizes of the hidden plates that list the nonzeros of count matrices."""
        return {cells_of(name): len(each.counts) for name, each in self.values.items() if isinstance(each, Nonzeros)}

    def size(self, plate: str) -> int:
        return len(self.labels[plate])

    def count(self, names: Iterable[str]) -> float:
        """How many values these variables have."""
        present = (name for name in names if name in self.values)
        return float(sum(self.seen[name].sum() if name in self.seen else self.values[name].size for name in present))

    def code(self, plate: str, label: Hashable) -> int:
        code = int(locate(as_labels([label]), self.labels[plate])[0])
        if code < 0:
            raise DataError(
                f"The model selects {label!r} from plate {plate!r}, but the data has no such member. "
                + suggestion(label, as_array(self.labels[plate]).tolist())
            )
        return code

    def describe(self, plates: Sequence[str], codes: Sequence[int]) -> str:
        """Where an entry of an array is, in the user's labels, to follow a verb in a message."""
        places: list[str] = []
        for plate, code in zip(plates, codes, strict=True):
            labels = self.labels[plate]
            label = label_at(self.aliases.get(plate, labels) if isinstance(labels, range) else labels, code)
            row = not places and isinstance(label, int)
            places.append(f"row {label} of {plate!r}" if row else f"{label!r} of {plate!r}")
        return " at " + ", ".join(places) if places else ""

    def previous(self, plate: str) -> NDArray[np.intp]:
        """The member before each one under the same parent. A first member is its own."""
        return previous_steps(self.parents.get(plate, np.zeros(self.size(plate), np.intp)))

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        """The array that a known leaf of an expression reads."""
        if isinstance(leaf, Member):
            return self.code(leaf.plate, leaf.label)
        assert isinstance(leaf, Ref)
        match leaf.role:
            case "seen":
                return copied(self.seen[leaf.name], float, self.values[leaf.name])
            case "needed":
                return self.needed[leaf.name].astype(float)
            case "parent":
                return self.parents[leaf.name]
            case "previous" | "first":
                previous = self.previous(leaf.name)
                return previous if leaf.role == "previous" else (previous == np.arange(len(previous))).astype(float)
            case "weight":
                return self.weights.get(leaf.name, np.broadcast_to(1.0, self.size(leaf.name)))
            case "count" | "row" | "column":
                cells = Nonzeros.of(self.values[leaf.name])
                return {"count": cells.counts, "row": cells.rows, "column": cells.columns}[leaf.role]
        return np.asarray(self.values[leaf.name])
