"""Affine changes of variables in the factors of q, for the kinds of block whose family is closed under them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

from ppl.blocks.base.factor import Factor
from ppl.numerics.arrays import Array


class ChangesOfVariables(Protocol):
    """Changes that are collected one after another, and made to the factors together at the end."""

    def mean(self, name: str) -> Array:
        """Return a variable's mean after the changes so far."""

    def add(self, name: str, amount: Array, plate: str | None) -> None:
        """Add a number to a variable, or one for each member of a plate."""

    def add_product(self, name: str, source: str, weights: Array) -> None:
        """Add `weights @ source` to a variable, where the source is a vector in the same block."""

    def transform(self, name: str, plate: str, matrix: Array) -> None:
        """Multiply a variable by a matrix along a plate."""

    def factors(self) -> dict[str, Factor]:
        """Return the factors that have changed, by block."""


BeginChanges = Callable[[Mapping[str, Factor], Mapping[str, str]], ChangesOfVariables]
"""A kind's class of changes is called with q, and with the name of each variable's block."""
