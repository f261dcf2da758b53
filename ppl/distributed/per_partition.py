"""Values that each partition has its own of. Functions of them pile up, and run as one task a partition when read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from ppl.distributed.scheduler import Scheduler, Tasks, reuse_freed_pages
from ppl.distributed.storing import Opaque, SpillFolder
from ppl.inference.piecewise import InPieces
from ppl.inference.threads import workers

BRANCHES = 8
NUMBER = object()
"""An argument that gives each partition its own number."""


class TaskResults(NamedTuple):
    """An argument that gives each partition the result of a Dask task."""

    tasks: Tasks
    keys: Mapping[int, Any]


@dataclass(frozen=True)
class Partitions:
    """Some partitions, and the scheduler that runs their tasks."""

    scheduler: Scheduler
    numbers: Sequence[int]
    """The partitions' numbers, without the empty ones once those are known."""

    def each(self, function: Callable[..., Any], *arguments: Any) -> PerPartition:
        return PerPartition(self, function, arguments)

    def together(self, values: Mapping[Any, Any]) -> PerPartition:
        """A dict in each partition, of its own value of each of these."""
        return self.each(_named, list(values), *values.values())

    def sent(self, partition: Callable[[int], object]) -> PerPartition:
        """A value that the driver makes for each partition, from its number."""
        keys = new_keys("piece", self.numbers)
        return self.each(
            Opaque.opened, TaskResults({key: Opaque(partition(number)) for number, key in keys.items()}, keys)
        )

    def constant(self, value: object) -> PerPartition:
        """A value that is the same in all partitions. It is sent once, however many passes read it."""
        key = _name("constant")
        tasks = self.scheduler.run({key: Opaque(value)}, [key])
        return self.each(Opaque.opened, TaskResults(tasks, dict.fromkeys(self.numbers, key)))


@dataclass(frozen=True, eq=False, repr=False)
class PerPartition(InPieces):
    """The result of `make(*arguments)` in each partition, not yet computed."""

    where: Partitions
    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    """A `PerPartition` among them gives each partition its own value. A plain value is the same for all."""

    def beside(self, function: Callable[..., Any], *arguments: Any) -> PerPartition:
        return self.where.each(function, *arguments)

    def then(self, function: Callable[..., Any], *arguments: Any) -> PerPartition:
        return self.beside(function, self, *arguments)

    def among(self, numbers: Iterable[int]) -> PerPartition:
        return replace(self, where=replace(self.where, numbers=list(numbers)))

    def source(self) -> TaskResults:
        """The Dask tasks that compute it, with all the piled-up functions fused into one task for each partition."""
        calls, sources = dict[int, tuple[Callable[..., Any], list[Any]]](), dict[int, TaskResults]()

        def listed(value: Any) -> Any:
            if isinstance(value, TaskResults):
                sources[id(value)] = value
            elif isinstance(value, PerPartition) and id(value) not in calls:
                calls[id(value)] = value.make, list(map(listed, value.arguments))
            return _Result(id(value)) if value is NUMBER or isinstance(value, TaskResults | PerPartition) else value

        listed(self)
        program, keys = _name("program"), new_keys("pass", self.where.numbers)
        tasks: Tasks = {program: Opaque((calls, [id(NUMBER), *sources]))}
        tasks |= {key: (_run, program, n, *(each.keys[n] for each in sources.values())) for n, key in keys.items()}
        return TaskResults(reduce(operator.ior, (each.tasks for each in sources.values()), tasks), keys)

    def total(self, combine: Callable[[Any, Any], Any] | None = None) -> Any:
        """Combine the partitions' values. By default it adds numbers and arrays, within any tuples and dicts."""
        return self.then(_alone).kept(0, combine)[0]

    def collected(self) -> list[Any]:
        """Each partition's value, brought to the driver."""
        return list(self.then(lambda partition: [partition]).total())

    def first(self) -> Any:
        return self.among(self.where.numbers[:1]).total()

    def computed(self) -> PerPartition:
        """The same values, computed now and kept where they were computed."""
        return self.then(lambda value: (0, value)).kept(1)[1][0]

    def kept(self, count: int, combine: Callable[[Any, Any], Any] | None = None) -> tuple[Any, list[PerPartition]]:
        """Compute tuples: give the total of their first items, and leave `count` more where they were computed."""
        where, places = self.where, range(1, count + 1)
        if count and where.scheduler.spills:
            folder = SpillFolder()
            total = where.each(folder.write, NUMBER, self).total(combine)
            return total, [where.each(folder.read, NUMBER, place) for place in places]
        # Between workers, Dask would turn each `Statistic` that keys a dict into a plain tuple.
        tasks, results = self.then(Opaque).source()
        kept = [new_keys("kept", where.numbers) for _ in places]
        for place, keys in zip(places, kept, strict=True):
            tasks |= {key: (_boxed, results[number], place) for number, key in keys.items()}
        root = _tree(tasks, list(results.values()), partial(_combined, combine or _added))
        done = where.scheduler.run(tasks, [root, *(key for keys in kept for key in keys.values())])
        sources = (TaskResults({key: done[key] for key in keys.values()}, keys) for keys in kept)
        return where.scheduler.fetch(done[root]).opened()[0], [where.each(Opaque.opened, source) for source in sources]


class _Result(NamedTuple):
    """A place-holder for an input of the task, or for what an earlier call gave."""

    key: int


def _run(program: Opaque, *inputs: Any) -> Any:
    """Make the piled-up calls of one partition, on one thread, since Dask supplies the parallelism."""
    reuse_freed_pages()
    calls, keys = program.value
    results = dict(zip(keys, inputs, strict=True))
    with workers(1), np.errstate(all="ignore"):
        for key, (function, arguments) in calls.items():
            results[key] = function(*(results[a.key] if isinstance(a, _Result) else a for a in arguments))
    return results[key]


def _tree(tasks: Tasks, keys: list[Any], combine: Callable[..., Any]) -> Any:
    """Add a tree of tasks, and give its root. Its shape is fixed, so no digit depends on which worker ran what."""
    level = new_keys("total", range(0, len(keys), BRANCHES))
    tasks |= {key: (combine, *keys[start : start + BRANCHES]) for start, key in level.items()}
    return level[0] if len(level) == 1 else _tree(tasks, list(level.values()), combine)


def _combined(combine: Callable[[Any, Any], Any], *results: Opaque) -> Opaque:
    """The total of some tuples' first items, as a tuple of one."""
    with np.errstate(all="ignore"):
        return Opaque((reduce(combine, (each.opened()[0] for each in results)),))


def _added(left: Any, right: Any) -> Any:
    if type(left) is dict:
        return {key: _added(left[key], right[key]) for key in left}
    return tuple(map(_added, left, right)) if type(left) is tuple else left + right


def _name(what: str) -> str:
    return f"ppl-{what}-{uuid4().hex}"


def new_keys(what: str, numbers: Iterable[int]) -> dict[int, tuple[str, int]]:
    name = _name(what)
    return {number: (name, number) for number in numbers}


def _alone(partition: Any) -> tuple[Any]:
    return (partition,)


def _boxed(results: Opaque, place: int) -> Opaque:
    return Opaque(results.opened()[place])


def _named(names: list[Any], *values: Any) -> dict[Any, Any]:
    return dict(zip(names, values, strict=True))
