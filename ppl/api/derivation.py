"""A model's derivation. Nothing is worked out until it is printed."""

from collections.abc import Callable, Mapping

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.block import Block


class Derivation:
    """The blocks of q, their update equations, and the code that runs them."""

    def __init__(self, analysis: Analysis, source: Callable[[Mapping[str, str]], str]) -> None:
        self._analysis, self._source = analysis, source

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The factors of q in the order of a sweep, each with its `variables` and its `family`."""
        return self._analysis.blocks

    def source(self) -> str:
        """The Python module that `fit` runs, with each block's equations as a comment."""
        return self._source({block.name: f"q({block.name}) is {block.family}" for block in self.blocks})
