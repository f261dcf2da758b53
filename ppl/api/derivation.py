"""A model's derivation. Nothing is worked out until it is printed."""

from functools import cached_property

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.inference.methods import source_of
from ppl.inference.problem import Compiler
from ppl.render.derivation import writers
from ppl.render.derivation.compose import compose


class Derivation:
    """The blocks of q, their update equations, and the code that runs them. `str()` gives it as terminal text."""

    def __init__(self, analysis: Analysis, compiler: Compiler) -> None:
        self._analysis, self._compiler = analysis, compiler

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The factors of q in the order of a sweep, each with its `variables` and its `family`."""
        return self._analysis.blocks

    def latex(self) -> str:
        """A whole document, for pdflatex."""
        return writers.latex(self._document)

    def markdown(self) -> str:
        """Markdown with `$$` mathematics, for GitHub and notebooks."""
        return writers.markdown(self._document)

    def source(self) -> str:
        """The Python module that `fit` runs, with each block's equations as a comment."""
        return source_of(self._compiler, self._analysis, writers.updates_as_text(self._document))

    @cached_property
    def _document(self) -> writers.Document:
        return compose(self._analysis)

    def __str__(self) -> str:
        return writers.text(self._document)

    def __repr__(self) -> str:
        return f"<Derivation of {self._analysis.graph.name!r} in {len(self.blocks)} blocks; print it to read it>"

    def _repr_markdown_(self) -> str:
        return self.markdown()
