"""Functions of arrays that may lie in partitions. For arrays in memory, each is a plain call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class InPieces(ABC):
    """A value that each partition of the data has its own of."""

    @abstractmethod
    def beside(self, function: Callable[..., Any], *arguments: Any) -> InPieces:
        """The function's result in each of the same partitions."""

    @abstractmethod
    def total(self) -> Any:
        """The sum over the partitions."""


def piecewise(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that treats each row alone, in each partition if an argument lies in partitions."""
    for argument in arguments:
        if isinstance(argument, InPieces):
            return argument.beside(function, *arguments)
    return function(*arguments)


def added_up(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that gives a sum over the rows, or a tuple of sums, and add up the partitions' results."""
    result = piecewise(function, *arguments)
    return result.total() if isinstance(result, InPieces) else result
