"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Cached, and free of the GIL. Sums may be reordered, but NaN and inf keep their meaning."""
    options = {"nogil": True, "cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return numba.njit(**options)(function)  # type: ignore[call-overload]
