"""The list of the methods of inference. Each drives the same generated updates, and gives a `Solution`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.method import MEAN_FIELD, Method
from ppl.errors import ModelError, listed, suggestion
from ppl.graph.model import Graph
from ppl.inference.backend import Backend
from ppl.inference.collapsed.cvb0 import COLLAPSED_VB
from ppl.inference.driver import Watch
from ppl.inference.em import EM
from ppl.inference.ep import EP
from ppl.inference.gibbs import COLLAPSED_GIBBS, GIBBS
from ppl.inference.maximum_a_posteriori import MAP
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Problem, Solution
from ppl.inference.svi import SVI
from ppl.inference.vb import VB

DRIVERS = {driver.method: driver for driver in (VB, EM, MAP, GIBBS, EP, SVI, COLLAPSED_VB, COLLAPSED_GIBBS)}


def solve(problem: Problem, options: Options, watch: Watch = None, backend: Backend | None = None) -> Solution:
    """Fit a problem by the method that it was analysed for."""
    driver = DRIVERS[problem.analysis.choices.method]
    for option in (option for other in DRIVERS.values() for option in other.options if option not in driver.options):
        if getattr(options, option) != getattr(Options, option):
            takers = [other.method for other in DRIVERS.values() if option in other.options]
            own = ", ".join(f"`{each}=`" for each in driver.options)
            raise ModelError(
                f"`{option}=` goes with {methods_that(takers.__contains__)}, but the method is "
                f"{driver.method.name!r}, which takes {own}."
            )
    require_suited(problem.analysis)
    return driver.solve(problem, options, watch, backend or Backend())


def require_suited(analysis: Analysis) -> None:
    """Refuse a model that is not of the kind which its method fits."""
    if check := DRIVERS[analysis.choices.method].check:
        check(analysis)


def source_of(compiler: Compiler, analysis: Analysis, comments: Mapping[str, str]) -> str:
    """Return the code that the method of an analysis runs, with these comments above the blocks' updates."""
    return DRIVERS[analysis.choices.method].source(compiler, analysis, comments)


def choices_for(graph: Graph, method: str = MEAN_FIELD.name, **options: Any) -> Choices:
    """Return the choices that the options of `fit` or `derive` make, checked."""
    choices = Choices.of(graph, method_named(method, bool(options.get("collapse"))), **options)
    return replace(choices, alternatives=tuple(DRIVERS))


def method_named(name: str, collapses: bool) -> Method:
    names = list(dict.fromkeys(method.name for method in DRIVERS))
    if name not in names:
        raise ModelError(f"There is no method {name!r}. {suggestion(name, names)}")
    for method in DRIVERS:
        if (method.name, method.collapses) == (name, collapses):
            return method
    raise ModelError(f"`collapse=` goes with {methods_that(lambda m: m.collapses)}, but the method is {name!r}.")


def methods_that(can: Callable[[Method], bool]) -> str:
    """Name the methods that can do something, for a message: "method='a', 'b' or 'c'"."""
    *others, last = dict.fromkeys(method.name for method in DRIVERS if can(method))
    return f"method={listed(others)} or {last!r}" if others else f"method={last!r}"
