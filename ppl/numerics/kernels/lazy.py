"""Loops that are compiled only for work that repays loading Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from ppl.thresholds import thresholds

Function = TypeVar("Function", bound=Callable[..., Any])


def for_work(function: Function, steps: float) -> Function:
    return function if steps < thresholds.least_for_compiling else _compiled(function)  # type: ignore[return-value]


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    from ppl.numerics.kernels.compile import kernel

    return kernel(function)
