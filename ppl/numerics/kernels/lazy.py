"""Loops that are compiled only for work that repays loading Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# The interpreter runs this many innermost steps a hundred times over before Numba has loaded.
LEAST_FOR_COMPILING = 1500


def for_work(function: Function, steps: float) -> Function:
    return function if steps < LEAST_FOR_COMPILING else _compiled(function)  # type: ignore[return-value]


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    from ppl.numerics.kernels.compile import kernel

    return kernel(function)
