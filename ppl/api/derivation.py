"""A model's derivation. Nothing is worked out until it is printed."""

from functools import cached_property
from typing import Any

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis, analyse
from ppl.conjugacy.refinement import Split
from ppl.errors import ModelError
from ppl.graph.model import Graph
from ppl.inference.methods import source_of
from ppl.inference.problem import Outline
from ppl.ir.bindings import Environment
from ppl.render.derivation import writers
from ppl.render.derivation.code.numpy_module import NumpyModule
from ppl.render.derivation.compose import Document, compose
from ppl.render.derivation.subject import Symbols, restated


class Derivation:
    """The blocks of q, their update equations, and the code that runs them. `str()` gives it as terminal text."""

    def __init__(self, outline: Outline, data: Environment | None = None, split: Split | None = None) -> None:
        (self._compiler, self._pattern, self._analysis), self._data, self._split = outline, data, split

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The factors of q in the order of a sweep, each with its `variables` and its `family`."""
        return self._analysis.blocks

    def text(self, *, updates_only: bool = False, symbols: Symbols = False) -> str:
        """The derivation in Unicode, 100 columns wide.

        Args:
            updates_only: Give only the numbered updates and what defines them, as a fragment to paste.
            symbols: Print each number in a prior as a symbol, whose value is given once. A mapping does so too, and
                chooses letters: for a plate's index, a variable, a prior's argument (`"tau.rate"`) or the parameters
                of a factor (`"q(tau)"`).
        """
        return writers.text(self._with(symbols), updates_only)

    def latex(self, *, updates_only: bool = False, symbols: Symbols = False) -> str:
        """A whole document for pdflatex, or a fragment of one. The options are those of `text`."""
        return writers.latex(self._with(symbols), updates_only)

    def markdown(self, *, updates_only: bool = False, symbols: Symbols = False) -> str:
        """Markdown with `$$` mathematics, for GitHub and notebooks. The options are those of `text`."""
        return writers.markdown(self._with(symbols), updates_only)

    def to_sympy(self, *, symbols: Symbols = False) -> list[Any]:
        """The updates as a list of `sympy.Eq`, each after the definitions that it reads. Indices count from 0."""
        from ppl.render.derivation.code.sympy_equations import equations

        return equations(self._with(symbols))

    def numpy(self, *, symbols: Symbols = False) -> str:
        """The text of a module that needs only NumPy and SciPy. Its `fit` runs the printed updates."""
        return NumpyModule(self._with(symbols)).text

    def numpy_arguments(self) -> dict[str, Any]:
        """The data that this derivation is for, as the keyword arguments of `fit` in the module of `numpy()`."""
        if self._data is None:
            raise ModelError("This derivation was made without data. Use `model.derive(data).numpy_arguments()`.")
        return NumpyModule(self._document).inputs.values(self._data)

    def source(self) -> str:
        """The Python module that `fit` runs, with each block's equations as a comment."""
        return source_of(self._compiler, self._analysis, writers.updates_as_text(self._document))

    @cached_property
    def _document(self) -> Document:
        return compose(restated(self._analysis, self._analysed, self._data, symbols=False), self._split)

    def _with(self, symbols: Symbols) -> Document:
        if symbols is False:
            return self._document
        return compose(restated(self._analysis, self._analysed, self._data, symbols), self._split)

    def _analysed(self, graph: Graph) -> Analysis:
        """The analysis of a copy of the model, for the same data and choices."""
        sizes = None if self._data is None else self._analysis.sizes
        return analyse(graph, self._pattern, sizes, self._analysis.choices)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Derivation of {self._analysis.graph.name!r} in {len(self.blocks)} blocks; print it to read it>"

    def _repr_markdown_(self) -> str:
        return self.markdown()
