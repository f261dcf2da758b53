"""Hearing what generated code tells a block, without solving it."""

from typing import Any, Self

from ppl.blocks.base.factor import Factor, Natural


class Listener:
    """It reads as its factor does, and an update only keeps the natural parameters."""

    def __init__(self, factor: Factor) -> None:
        self.factor = factor
        self.natural: Natural = {}

    def updated(self, natural: Natural) -> Self:
        self.natural = natural
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.factor, name)
