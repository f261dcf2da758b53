"""Where tasks run and their results stay: on the current `dask.distributed` client, or else on this machine."""

from __future__ import annotations

import ctypes
import math
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import dask
import dask.base
import dask.threaded
from distributed import Client

from ppl.errors import DataError
from ppl.thresholds import thresholds

Tasks: TypeAlias = dict[Any, Any]
"""A Dask graph."""

# A worker begins to spill at a share of its limit. Its code takes some bytes of that.
SPILLING_SHARE, CODE_BYTES = 0.6, 400e6
LARGEST_REUSED = 2**24


@dataclass(frozen=True)
class Scheduler:
    """A Dask scheduler, with the library's own way of keeping results between passes."""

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

    def spilling(self) -> Scheduler:
        """This scheduler, for results that may not fit in memory."""
        return replace(self, spills=not self.client)

    def room(self) -> float:
        """How many bytes of data may stay in memory from pass to pass."""
        if not self.client:
            return thresholds.most_resident_bytes
        limits = self.client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit or math.inf)
        free = sum(max(0, SPILLING_SHARE * limit - CODE_BYTES) for limit in limits.values())
        return thresholds.resident_share_of_workers * free

    def run(self, tasks: Tasks, keys: Sequence[Any]) -> Tasks:
        """Compute some keys, and give a graph of just their results, which stay where they were computed."""
        if not self.client:
            return dict(zip(keys, self.get(tasks, list(keys), num_workers=self.threads), strict=True))
        if self.client.status != "running":
            raise DataError(
                "The rows of this fit lay on a Dask client that has been closed. Read them while it is open, or give "
                "the data to `predict` or `infer`."
            )
        # The shared factors travel in the graph, however large they are.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return dict(zip(keys, self.get(tasks, list(keys), sync=False), strict=True))

    def fetch(self, result: Any) -> Any:
        return self.client.gather(result) if self.client else result


@cache
def reuse_freed_pages() -> None:
    """Undo Dask's setting that has glibc hand back all but tiny blocks.

    Each tile would otherwise fault its temporaries in afresh, which more than doubles the time of a sweep.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2 * LARGEST_REUSED)
        mallopt(mmap_threshold, LARGEST_REUSED)
