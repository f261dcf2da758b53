"""What a method of inference must supply in order to be listed in `ppl.inference.methods`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ppl.codegen.emit.source import write_source
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.method import Method
from ppl.inference.backend import Backend
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Problem, Solution

Watch = Callable[[Solution], object] | None
"""A function that is shown the solution so far, after each sweep."""

ASCENT_OPTIONS = ("restarts", "max_sweeps", "tol")


def sweep_source(compiler: Compiler, analysis: Analysis, comments: Mapping[str, str]) -> str:
    """Return the generated module of an ordinary sweep, with these comments above the blocks' updates."""
    return write_source(compiler.plan(analysis), analysis.graph, comments)


@dataclass(frozen=True)
class Driver:
    """A driver runs one method. It chooses the factors and the `update` that the generated sweep is given."""

    method: Method
    solve: Callable[[Problem, Options, Watch, Backend], Solution]
    options: tuple[str, ...] = ASCENT_OPTIONS
    """The options of `fit` that this method reads and some other does not."""
    source: Callable[[Compiler, Analysis, Mapping[str, str]], str] = sweep_source
    """Writes the code that the method runs, for people to read."""
    check: Callable[[Analysis], object] | None = None
    """Raises a `ModelError` if the method cannot fit a model that the analyser accepts."""
