"""Loops that are compiled only for work that repays loading Numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from ppl.thresholds import thresholds

Function = TypeVar("Function", bound=Callable[..., Any])


# A run that says nothing is taken to call a loop about this many times.
USUAL_CALLS = 100
_calls = ContextVar("calls", default=USUAL_CALLS)


@contextmanager
def expecting(calls: int) -> Iterator[None]:
    """Until the block ends, this thread takes it that each loop will be called so many times."""
    token = _calls.set(max(calls, USUAL_CALLS))
    try:
        yield
    finally:
        _calls.reset(token)


def for_work(function: Function, steps: float) -> Function:
    is_small = steps * _calls.get() / USUAL_CALLS < thresholds.least_for_compiling
    return function if is_small else _compiled(function)  # type: ignore[return-value]


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    from ppl.numerics.kernels.compile import kernel

    return kernel(function)
