"""The threads of a fit. Tiles supply the parallelism, so BLAS is held to one thread meanwhile."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ppl.host import cores

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _threaded_libraries() -> list[Any]:
    return [library for library in _blas().lib_controllers if library.num_threads != 1]


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit BLAS from the calling thread, and afterwards undo only what this call changed.

    A call changes nothing if the limit is already set, or while another thread has control of it.
    """
    libraries = _threaded_libraries()
    limit = _blas().select(filepath=[each.filepath for each in libraries]).limit(limits=1) if libraries else None
    with limit if limit and any(each.num_threads == 1 for each in libraries) else nullcontext():
        yield


class _SharedLimit:
    """One limit on BLAS from the start of the first of some overlapping fits to the end of the last.

    OpenBLAS has one setting for the whole process, and threadpoolctl lets only the thread that made it undo it. The
    first fit's thread may be long gone by then, so a thread of its own holds the limit.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._fits = threading.Lock(), 0
        self._holder: threading.Thread | None = None
        self._is_held, self._is_over = threading.Event(), threading.Event()

    def _hold(self) -> None:
        try:
            with _one_blas_thread():
                self._is_held.set()
                self._is_over.wait()
        finally:
            self._is_held.set()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._lock:
                self._fits += 1
                if self._holder is None and _threaded_libraries():
                    self._is_held, self._is_over = threading.Event(), threading.Event()
                    holder = threading.Thread(target=self._hold, name="ppl-blas", daemon=True)
                    holder.start()
                    self._holder = holder
                    self._is_held.wait()
            yield
        finally:
            with self._lock:
                self._fits = max(self._fits - 1, 0)  # a child that was forked within a fit has counted none
                if self._holder and not self._fits:
                    self._is_over.set()
                    self._holder.join()
                    self._holder = None


_SHARED_LIMIT = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_SHARED_LIMIT.reset)


@cache
def keep_freed_pages() -> None:
    """Stop glibc from handing freed pages back to the system, which it does until it has seen a large block freed.

    Every sweep would otherwise fault its temporaries in again, at a third of its time on data of middling size.
    """
    np.empty(30 << 20, np.uint8)


@contextmanager
def workers(threads: int | None) -> Iterator[Mapper]:
    """A `map` over threads that keeps order, with BLAS held to one thread. Its threads start when it is first used.

    Each thread also limits BLAS for itself, since MKL and OpenMP keep their setting thread by thread.
    """
    threads = threads or cores()
    keep_freed_pages()
    with _SHARED_LIMIT.held(), _one_blas_thread(), ThreadPoolExecutor(threads, thread_name_prefix="ppl") as pool:
        yield map if threads == 1 else lambda function, items: pool.map(_one_blas_thread()(function), items)
