"""A value with a piece in each partition. Functions of it pile up, and run as one task a partition when it is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from ppl.distributed.kept import Box, Folder
from ppl.distributed.scheduler import Scheduler, Tasks, reuse_freed_pages
from ppl.inference.piecewise import InPieces
from ppl.inference.threads import workers

BRANCHES = 8
NUMBER = object()
"""As an argument, it gives each partition its own number."""


class Source(NamedTuple):
    """As an argument, it gives each partition the result of a task."""

    tasks: Tasks
    keys: Mapping[int, Any]


@dataclass(frozen=True)
class Partitions:
    scheduler: Scheduler
    numbers: Sequence[int]
    """Once it is known which are empty, those are left out."""

    def each(self, function: Callable[..., Any], *arguments: Any) -> Scattered:
        return Scattered(self, function, arguments)

    def together(self, values: Mapping[Any, Any]) -> Scattered:
        return self.each(_named, list(values), *values.values())

    def sent(self, piece: Callable[[int], object]) -> Scattered:
        """The driver makes each piece from its partition's number."""
        keys = _keys("piece", self.numbers)
        return self.each(Box.opened, Source({key: Box(piece(number)) for number, key in keys.items()}, keys))

    def constant(self, value: object) -> Scattered:
        """The same for all. It is sent once, however many passes read it."""
        key = _name("constant")
        tasks = self.scheduler.run({key: Box(value)}, [key])
        return self.each(Box.opened, Source(tasks, dict.fromkeys(self.numbers, key)))


@dataclass(frozen=True, eq=False, repr=False)
class Scattered(InPieces):
    where: Partitions
    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    """Another of these gives each partition its own piece. A plain value is the same for all."""

    def beside(self, function: Callable[..., Any], *arguments: Any) -> Scattered:
        return self.where.each(function, *arguments)

    def then(self, function: Callable[..., Any], *arguments: Any) -> Scattered:
        return self.beside(function, self, *arguments)

    def among(self, numbers: Iterable[int]) -> Scattered:
        return replace(self, where=replace(self.where, numbers=list(numbers)))

    def source(self) -> Source:
        calls, sources = dict[int, tuple[Callable[..., Any], list[Any]]](), dict[int, Source]()

        def listed(value: Any) -> Any:
            if isinstance(value, Source):
                sources[id(value)] = value
            elif isinstance(value, Scattered) and id(value) not in calls:
                calls[id(value)] = value.make, list(map(listed, value.arguments))
            return _Result(id(value)) if value is NUMBER or isinstance(value, Source | Scattered) else value

        listed(self)
        program, keys = _name("program"), _keys("pass", self.where.numbers)
        tasks: Tasks = {program: Box((calls, [id(NUMBER), *sources]))}
        tasks |= {key: (_run, program, n, *(each.keys[n] for each in sources.values())) for n, key in keys.items()}
        return Source(reduce(operator.ior, (each.tasks for each in sources.values()), tasks), keys)

    def total(self, combine: Callable[[Any, Any], Any] | None = None) -> Any:
        """By default the sum, of numbers and arrays in any tuples and dicts."""
        return self.then(_alone).kept(0, combine)[0]

    def pieces(self) -> list[Any]:
        return list(self.then(lambda piece: [piece]).total())

    def first(self) -> Any:
        return self.among(self.where.numbers[:1]).total()

    def kept(self, count: int, combine: Callable[[Any, Any], Any] | None = None) -> tuple[Any, list[Scattered]]:
        """Of tuples: the total of their first items, and `count` more, which stay where they were computed."""
        where, places = self.where, range(1, count + 1)
        if count and where.scheduler.spills:
            folder = Folder()
            total = where.each(folder.write, NUMBER, self).total(combine)
            return total, [where.each(folder.read, NUMBER, place) for place in places]
        tasks, results = self.source()
        kept = [_keys("kept", where.numbers) for _ in places]
        for place, keys in zip(places, kept, strict=True):
            tasks |= {key: (_boxed, results[number], place) for number, key in keys.items()}
        root = _tree(tasks, list(results.values()), partial(_combined, combine or _added))
        done = where.scheduler.run(tasks, [root, *(key for keys in kept for key in keys.values())])
        sources = (Source({key: done[key] for key in keys.values()}, keys) for keys in kept)
        return where.scheduler.fetch(done[root])[0], [where.each(Box.opened, source) for source in sources]


class _Result(NamedTuple):
    """Stands for an input of the task, or for what an earlier call gave."""

    key: int


def _run(program: Box, *inputs: Any) -> Any:
    """Dask supplies the parallelism, so each task keeps to one thread."""
    reuse_freed_pages()
    calls, keys = program.value
    results = dict(zip(keys, inputs, strict=True))
    with workers(1), np.errstate(all="ignore"):
        for key, (function, arguments) in calls.items():
            results[key] = function(*(results[a.key] if isinstance(a, _Result) else a for a in arguments))
    return results[key]


def _tree(tasks: Tasks, keys: list[Any], combine: Callable[..., Any]) -> Any:
    """Adds a tree of tasks, and gives its root. Its shape is fixed, so no digit depends on which worker ran what."""
    level = _keys("total", range(0, len(keys), BRANCHES))
    tasks |= {key: (combine, *keys[start : start + BRANCHES]) for start, key in level.items()}
    return level[0] if len(level) == 1 else _tree(tasks, list(level.values()), combine)


def _combined(combine: Callable[[Any, Any], Any], *results: tuple[Any, ...]) -> tuple[Any]:
    with np.errstate(all="ignore"):
        return (reduce(combine, (result[0] for result in results)),)


def _added(left: Any, right: Any) -> Any:
    if type(left) is dict:
        return {key: _added(left[key], right[key]) for key in left}
    return tuple(map(_added, left, right)) if type(left) is tuple else left + right


def _name(what: str) -> str:
    return f"ppl-{what}-{uuid4().hex}"


def _keys(what: str, numbers: Iterable[int]) -> dict[int, tuple[str, int]]:
    name = _name(what)
    return {number: (name, number) for number in numbers}


def _alone(piece: Any) -> tuple[Any]:
    return (piece,)


def _boxed(results: tuple[Any, ...], place: int) -> Box:
    return Box(results[place])


def _named(names: list[Any], *values: Any) -> dict[Any, Any]:
    return dict(zip(names, values, strict=True))
