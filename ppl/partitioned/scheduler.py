"""Where tasks run and their results stay: on the current `dask.distributed` client, or else on this machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask
import dask.base
import dask.threaded
from distributed import Client

Tasks: TypeAlias = dict[Any, Any]
"""A Dask graph."""

# With no client, data of up to this many bytes stays in memory. Any more is read again in each pass.
MOST_RESIDENT = 2**28
# A worker begins to spill at a share of its limit. Its code takes some bytes of that, and the data a third of the rest.
SPILLING_SHARE, CODE_BYTES, DATA_SHARE = 0.6, 400e6, 1 / 3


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

    def room(self) -> float:
        """How many bytes of data may stay in memory from pass to pass."""
        if not self.client:
            return MOST_RESIDENT
        limits = self.client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit or math.inf)
        return DATA_SHARE * sum(max(0, SPILLING_SHARE * limit - CODE_BYTES) for limit in limits.values())

    def run(self, tasks: Tasks, keys: Sequence[Any]) -> Tasks:
        """The graph of just these results, which stay where they are computed."""
        if not self.client:
            return dict(zip(keys, self.get(tasks, list(keys), num_workers=self.threads), strict=True))
        # The shared factors travel in the graph, however large they are.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return dict(zip(keys, self.get(tasks, list(keys), sync=False), strict=True))

    def fetch(self, result: Any) -> Any:
        return self.client.gather(result) if self.client else result
