"""Blocks of q that linear response has made dependent, as the algebra of moments sees them."""

from __future__ import annotations

from dataclasses import dataclass

from ppl.conjugacy.block import Block
from ppl.conjugacy.expand import Unknown
from ppl.ir.nodes import Axis


@dataclass(frozen=True)
class Tied:
    blocks: tuple[Block, ...]
    corrected: tuple[str, ...]
    """The variables whose covariances with one another are known."""
    copies: tuple[Axis, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in block.variables)

    def owner(self, name: str) -> Block:
        return next(block for block in self.blocks if name in block.variables)

    def unknown(self, name: str) -> Unknown:
        return self.owner(name).unknown(name)

    def are_apart(self, x: str, y: str) -> bool:
        """Whether two variables are still independent."""
        return self.owner(x) is not self.owner(y) and {x, y}.isdisjoint(self.corrected)
