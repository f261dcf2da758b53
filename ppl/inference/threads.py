"""The threads of a fit. Tiles supply the parallelism, so BLAS is held to one thread meanwhile."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from ppl.codegen.runtime.workspace import Mapper


class _SingleThreadedBlas:
    """The setting is the whole process's, so the first fit to start makes it and the last to end undoes it."""

    def __init__(self) -> None:
        self.lock, self.fits, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.fits:
                self.undo.enter_context(_controller().limit(limits=1, user_api="blas"))
            self.fits += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.fits -= 1
            if not self.fits:
                self.undo.close()


_BLAS = _SingleThreadedBlas()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def keep_freed_pages() -> None:
    """glibc hands freed pages back to the system until it has seen one large block freed. Every sweep would then fault
    its temporaries in again, which costs a third of its time on data of middling size."""
    np.empty(30 << 20, np.uint8)


@contextmanager
def workers(threads: int | None) -> Iterator[Mapper]:
    """A `map` that keeps order. Its threads start only when it is first used."""
    threads = threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    keep_freed_pages()
    with _BLAS, ThreadPoolExecutor(threads, thread_name_prefix="ppl") as pool:
        yield map if threads == 1 else pool.map
