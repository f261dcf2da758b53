"""Where the variables of a Gaussian block lie in its vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.numerics.arrays import Array


@dataclass(frozen=True)
class Layout:
    """Where each variable's entries lie in the vectors and matrices of one member."""

    axes: Mapping[str, tuple[str, ...]]
    """Each variable's axes, the batch axes included."""
    sizes: Mapping[str, int]
    """The lengths of the axes that are not batch axes."""
    eliminated: str | None = None
    points: frozenset[str] = frozenset()
    """Variables of the dense part that are set to their joint maximum. The rest are conditional on them."""
    crossed: tuple[str, ...] = ()
    """Further axes that the groups of A run over, outside the eliminated one."""
    slices: dict[str, slice] = field(init=False, default_factory=dict)
    widths: dict[str, int] = field(init=False, default_factory=lambda: {"A": 0, "C": 0})
    _views: dict[object, _View] = field(init=False, default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in self.axes:
            start = self.widths[self.part(name)]
            self.widths[self.part(name)] += math.prod(self.sizes[axis] for axis in self.own(name))
            self.slices[name] = slice(start, self.widths[self.part(name)])

    @property
    def groups(self) -> int:
        return math.prod(self.sizes[axis] for axis in (*self.crossed, self.eliminated)) if self.eliminated else 0

    @property
    def point_entries(self) -> list[int]:
        return [entry for name in sorted(self.points) for entry in range(self.widths["C"])[self.slices[name]]]

    def part(self, name: str) -> str:
        return "A" if self.eliminated in self.axes[name] else "C"

    def grouped(self, name: str) -> list[str]:
        return [*self.crossed, self.eliminated] if self.eliminated and self.part(name) == "A" else []

    def own(self, name: str) -> list[str]:
        return [axis for axis in self.axes[name] if axis in self.sizes and axis not in self.grouped(name)]

    def entries(self, vectors: Mapping[str, Array], name: str, batch_axes: tuple[str, ...]) -> Array:
        """A writable view of a variable, with its axes in their own order after any that lead the batch axes."""
        if (name, batch_axes) not in self._views:
            labels = [*batch_axes, *self.grouped(name), *self.own(name)]
            shape = [self.sizes[axis] for axis in labels[len(batch_axes) :]]
            self._views[name, batch_axes] = _View(self.part(name), [self.slices[name]], shape, labels, self.axes[name])
        return self._views[name, batch_axes].of(vectors)

    def pairs(self, matrices: Mapping[str, Array], x: str, y: str, *shared: str) -> Array:
        """A writable view of the entries that pair two variables: batch axes, shared ones, then those of x and y."""
        if (x, y, shared) not in self._views:
            self._views[x, y, shared] = self._pair_view(x, y, shared)
        return self._views[x, y, shared].of(matrices)

    def products(self, left: Array, right: Array, batch_axes: tuple[str, ...], x: str, y: str, *shared: str) -> Array:
        """The products of two variables' entries, laid out as `pairs` are."""
        labels = [
            [(axis, side * (axis not in (*batch_axes, *shared))) for axis in self.axes[name]]
            for name, side in ((x, "x"), (y, "y"))
        ]
        out = list(dict.fromkeys([*((axis, "") for axis in (*batch_axes, *shared)), *labels[0], *labels[1]]))
        return np.einsum(left, list(map(out.index, labels[0])), right, list(map(out.index, labels[1])), range(len(out)))

    def _pair_view(self, x: str, y: str, shared: tuple[str, ...]) -> _View:
        left, right = (
            [(axis, "" if axis in shared else side) for axis in self.axes[name] if axis in self.sizes]
            for name, side in ((x, "x"), (y, "y"))
        )
        out = list(dict.fromkeys([*((axis, "") for axis in shared), *left, *right]))
        if (self.part(x), self.part(y)) == ("C", "A"):
            x, y, left, right = y, x, right, left
        part = self.part(x) if self.part(x) == self.part(y) else "B"
        labels = [(axis, dict(left)[axis]) for axis in self.grouped(x) + self.own(x)]
        labels += [(axis, dict(right)[axis]) for axis in self.own(y)]
        return _View(part, [self.slices[x], self.slices[y]], [self.sizes[axis] for axis, _ in labels], labels, out)


class _View:
    """Slice a part's last axes, unfold them, and put the labelled axes in order. A repeated label is a diagonal."""

    def __init__(
        self, part: str, slices: list[slice], shape: list[int], labels: Sequence[object], out: Sequence[object]
    ) -> None:
        self.part, self.folded, self.shape = part, len(slices) + (part != "C"), tuple(shape)
        self.index: Any = (..., *slices)
        self.labels: Any = (
            None if list(labels) == list(out) else ([..., *map(out.index, labels)], [..., *range(len(out))])
        )

    def of(self, arrays: Mapping[str, Array]) -> Array:
        entries = arrays[self.part][self.index]
        unfolded = entries.reshape(entries.shape[: -self.folded] + self.shape)
        return np.einsum(unfolded, *self.labels) if self.labels else unfolded
