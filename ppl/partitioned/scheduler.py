"""Where tasks run and their results stay: on the current `dask.distributed` client, or else on this machine."""

from __future__ import annotations

import operator
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import cloudpickle
import dask
import dask.bag
import dask.base
import dask.threaded
from dask.delayed import delayed
from distributed import Client

Bag: TypeAlias = Any
"""One item for each partition of the data, and none for a partition that is empty."""
Lazy: TypeAlias = Any
"""A single value that is yet to be computed."""

BRANCHES = 4


@dataclass(frozen=True)
class Scheduler:
    get: Callable[..., Any]
    threads: int | None = None
    spills: bool = False
    """Whether what is kept goes to temporary files. A client's workers see to that themselves."""

    @staticmethod
    def current(threads: int | None = None) -> Scheduler:
        return Scheduler(dask.base.get_scheduler() or dask.threaded.get, threads)

    @property
    def client(self) -> Any:
        owner = getattr(self.get, "__self__", None)
        return owner if isinstance(owner, Client) else None

    @property
    def _options(self) -> dict[str, Any]:
        return {"scheduler": self.get, **({} if self.client else {"num_workers": self.threads})}

    def compute(self, lazy: Lazy | Bag) -> Any:
        return lazy.compute(**self._options)

    def _persist(self, *lazies: Lazy | Bag) -> Sequence[Any]:
        return self.client.persist(lazies) if self.client else dask.base.persist(*lazies, **self._options)

    def constant(self, value: object) -> Lazy:
        """A value that many passes read, sent once."""
        return self._persist(literal(value))[0]

    def keep(self, bags: Sequence[Bag], beside: Lazy) -> tuple[list[Bag], Any]:
        """The bags, computed and kept, and a value that is computed in the same pass."""
        if not bags:
            return [], self.compute(beside)
        if not self.spills:
            *kept, beside = self._persist(*bags, beside)
            return kept, self.compute(beside)
        folder = _Folder()
        *files, value = dask.base.compute(*(bag.map_partitions(folder.write) for bag in bags), beside, **self._options)
        return [bag_of([name] for name in names).map_partitions(folder.read) for names in files], value


class _Folder:
    """It is removed with the last graph that reads it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ppl-", dir=dask.config.get("temporary-directory", None)))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def write(self, items: Iterable[object]) -> list[str]:
        with (self.path / uuid4().hex).open("xb") as file:
            cloudpickle.dump(list(items), file)
        return [file.name]

    def read(self, names: Iterable[str]) -> list[object]:
        (name,) = names
        with open(name, "rb") as file:
            return list(cloudpickle.load(file))


def literal(value: object) -> Lazy:
    """Dask neither looks inside it nor hashes it."""
    return delayed(value, name=f"ppl-{uuid4().hex}", traverse=False)


def bag_of(partitions: Iterable[list[Any]]) -> Bag:
    return dask.bag.from_delayed([literal(items) for items in partitions])


def each(function: Callable[..., Any], *arguments: Any) -> Bag:
    """A function of each item of the bags among the arguments. Any other argument is the same for all."""
    return dask.bag.map(function, *(a if dask.base.is_dask_collection(a) else literal(a) for a in arguments))


def combined(function: Callable[[Any, Any], Any], bag: Bag) -> Lazy:
    """In a tree whose shape is fixed, so that no digit depends on which worker ran what."""
    return bag.fold(function, split_every=BRANCHES)


def gathered(bag: Bag) -> Lazy:
    """A list of its items, in order."""
    return combined(operator.add, bag.map_partitions(_as_one))


def _as_one(items: Iterable[object]) -> list[list[object]]:
    return [list(items)]


def alone(item: object) -> list[object]:
    return [item]
