"""A tape laid out in memory, in the form that `ppl.numerics.kernels.tape` runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ppl.numerics.arrays import Array


class Op(IntEnum):
    """The operations on vectors a and b. Some also read a table: the codes c, a matrix M, or a Python function."""

    INPUT = auto()
    CONSTANT = auto()
    ADD = auto()
    ADD_NUMBER = auto()
    TIMES = auto()
    TIMES_NUMBER = auto()
    DOT = auto()
    GATHER = auto()
    """out[i] = a[c[i]]"""
    SCATTER = auto()
    """out[c[i]] += a[i]"""
    BY_ROWS = auto()
    """out = M a"""
    BY_COLUMNS = auto()
    """out = M' a"""
    POWER = auto()
    EXP = auto()
    """This and those down to DIGAMMA are the entry-wise functions of the same names."""
    LOG = auto()
    SIGMOID = auto()
    LOG_SIGMOID = auto()
    MINUS_LOG1P = auto()
    LGAMMA = auto()
    DIGAMMA = auto()
    ROW_MAX = auto()
    """The largest entry in each of the equal stretches of a."""
    FORWARDS = auto()
    """out[i] = a[i] + b[i] out[c[i]], where c[i] < i"""
    BACKWARDS = auto()
    """The transpose of FORWARDS."""
    MATRIX_PRODUCT = auto()
    """This and the next two act on stacks of matrices, whose shapes are in c."""
    CHOLESKY = auto()
    TRIANGULAR_INVERSE = auto()
    CALL = auto()


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector: the result of one operation."""

    op: Op
    size: int
    inputs: tuple[Vector, ...] = ()
    table: Any = None
    """A constant's values, or the operation's table."""


def in_order(outputs: Iterable[Vector]) -> list[Vector]:
    """Return these nodes and all that they are computed from, each after its inputs."""
    done: dict[Vector, None] = {}
    pending = list(outputs)
    while pending:
        if waiting := [node for node in pending[-1].inputs if node not in done]:
            pending += waiting
        else:
            done[pending.pop()] = None
    return list(done)


class TapeProgram:
    """The instructions that compute some nodes from the `position`, which comes first in memory.

    The `settings` are inputs that seldom change. What follows from them alone is computed by a prelude.
    """

    def __init__(self, position: Sequence[Vector], settings: Sequence[Vector], outputs: Sequence[Vector]) -> None:
        nodes, varying = in_order(outputs), set(position)
        for node in nodes:
            varying.update(() if varying.isdisjoint(node.inputs) else [node])
        nodes = list(dict.fromkeys([*position, *settings, *sorted(nodes, key=varying.__contains__)]))
        self.prelude = sum(node not in varying and bool(node.inputs) for node in nodes)
        ends = np.cumsum([node.size for node in nodes]).tolist()
        self.places = {node: slice(end - node.size, end) for node, end in zip(nodes, ends, strict=True)}
        self.memory = np.zeros(ends[-1])
        self.calls: list[Vector] = []
        codes, matrices, lines = _Tables(np.uint32), _Tables(float), list[tuple[int, ...]]()
        for node in nodes:
            if node.op is Op.CONSTANT:
                self.memory[self.places[node]] = node.table
            elif node.op is Op.CALL:
                lines.append((node.op, 0, 0, 0, 0, 0, len(self.calls)))
                self.calls.append(node)
            elif node.op is not Op.INPUT:
                out, a, b = (self.places[each].start for each in (node, node.inputs[0], node.inputs[-1]))
                tables = matrices if node.op in (Op.BY_ROWS, Op.BY_COLUMNS) else codes
                lines.append((node.op, out, node.size, a, node.inputs[0].size, b, tables.place(node.table)))
        self.instructions = np.array(lines, np.uint64).reshape(-1, 7)
        self.codes, self.matrices = codes.joined(), matrices.joined()

    @property
    def work(self) -> float:
        """Roughly how many nanoseconds one run takes."""
        entries = self.instructions[self.prelude :, [2, 4]].max(1, initial=0).sum()
        in_python = sum(4000 + 10 * node.size for node in self.calls)
        return float(entries / 4 + len(self.matrices) / 6 + 10 * len(self.instructions) + in_python)

    def addresses(self, nodes: Iterable[Vector]) -> Array:
        """Return where the entries of these nodes lie in memory, one node after another."""
        return np.concatenate([np.arange(self.places[node].start, self.places[node].stop) for node in nodes])


class _Tables:
    """Tables end to end. One that an operation shares with its derivative is kept once."""

    def __init__(self, dtype: type) -> None:
        self._dtype, self._size = dtype, 0
        self._starts: dict[int, int] = {}
        self._tables: list[Array] = [np.empty(0)]

    def place(self, table: Array | None) -> int:
        if table is not None and id(table) not in self._starts:
            self._starts[id(table)], self._size = self._size, self._size + table.size
            self._tables.append(table.ravel())
        return self._starts.get(id(table), 0)

    def joined(self) -> Array:
        return np.concatenate(self._tables, dtype=self._dtype, casting="unsafe")


class Machine:
    """A program with a memory of its own, so that each thread can run one. `machine[node]` is a writable view."""

    def __init__(self, program: TapeProgram) -> None:
        self._places, self._memory = program.places, program.memory.copy()
        self.calls: list[tuple[Callable[..., Any], Array, list[Array]]] = [
            (node.table, self[node], [self[each] for each in node.inputs]) for node in program.calls
        ]
        self.whole = program.instructions, self._memory, program.codes, program.matrices, id(self)
        """What the kernel needs in order to run it."""
        self.arguments = (program.instructions[program.prelude :], *self.whole[1:])
        """The same without the prelude, to run it again at another position."""
        _MACHINES[id(self)] = self

    def __getitem__(self, node: Vector) -> Array:
        return self._memory[self._places[node]]


# A kernel can hold a number, but no Python object.
_MACHINES = WeakValueDictionary[int, Machine]()


def call_python(handle: int, number: int) -> None:
    """Carry out a `CALL` instruction for the kernel."""
    function, out, inputs = _MACHINES[handle].calls[number]
    out[:] = function(*inputs)
