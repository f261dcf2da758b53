"""`Model`: the whole pipeline on one screen."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ppl.api.derivation import Derivation
from ppl.api.fit import Fit
from ppl.codegen.runtime.workspace import Workspace
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import Pattern
from ppl.data.bind import bind
from ppl.data.reading import has_lazy
from ppl.errors import Error, PriorWarning, listed, warn
from ppl.graph import independence, scope
from ppl.graph.expression import Expression
from ppl.graph.model import Graph
from ppl.graph.names import checked_name
from ppl.inference.backend import Backend
from ppl.inference.init import Starter
from ppl.inference.methods import choices_for, require_suited, solve
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Factors, Outline, Problem, Solution
from ppl.inference.refine.routes import likeliest_split
from ppl.inference.run import running
from ppl.posterior.marginals.simulate import simulate
from ppl.posterior.reports.conflict import conflict
from ppl.storage.checkpoint import checked_path, journal_at

if TYPE_CHECKING:
    import networkx as nx

    from ppl.render.diagram import Diagram

Weights = Mapping[str, Any] | None


@dataclass(frozen=True)
class Progress:
    """What a callback is given after each sweep."""

    sweep: int
    elbo: float | None
    fit: Callable[[], Fit]
    """Gives the fit so far."""


class Model:
    """A plate model. Declare its plates and variables inside `with`."""

    def __init__(self, name: str = "Model") -> None:
        self.graph = Graph(checked_name(name, "model"))
        self._compiler = Compiler(self.graph)

    @property
    def name(self) -> str:
        return self.graph.name

    def __enter__(self) -> Self:
        scope.enter(scope.Scope(self.graph))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def __getitem__(self, name: str) -> Expression:
        """A variable, by its name, to build expressions on."""
        variable = self.graph[name]
        return Expression(self.graph, variable.ref, variable.axes)

    def __iter__(self) -> Iterator[str]:
        """The names of the variables, in the order declared."""
        return (variable.name for variable in self.graph.variables.values() if not variable.anonymous)

    def markov_blanket(self, name: str) -> set[str]:
        """The names of a variable's parents, its children and their other parents: all that its update reads."""
        return independence.markov_blanket(self.graph, name)

    def d_separated(self, a: independence.Names, b: independence.Names, given: independence.Names = ()) -> bool:
        """Whether the graph makes `a` and `b` independent given some others. Each is a name or a list of names.

        `Data` and `Index` values are always given. An observed variable is given only if it is named.
        """
        return independence.d_separated(self.graph, a, b, given)

    def to_networkx(self) -> nx.DiGraph[str]:
        """The dependency graph. Each node has the attributes `kind`, `plates` and `distribution`."""
        return self.graph.to_networkx()

    def diagram(
        self,
        *,
        distributions: bool = False,
        blocks: bool = False,
        positions: Mapping[str, tuple[float, float]] | None = None,
        unroll: int | None = None,
        hide: str | Sequence[str] = (),
        priors: bool = False,
    ) -> Diagram:
        """The plate diagram.

        Args:
            distributions: Whether to write each variable's distribution beside it.
            blocks: Whether to colour the blocks of q.
            positions: Pins variables at (x, y), in the units of `Diagram.nodes`.
            unroll: How many steps of each chain to draw, in place of its plate.
            hide: The names of plates and variables to leave out.
            priors: Whether to draw a dot for each prior's constants.
        """
        from ppl.render.diagram import draw

        groups = [block.variables for block in self.derive().blocks] if blocks else None
        shown: dict[str, Any] = {"unroll": unroll, "hide": hide, "priors": priors}
        return draw(self.graph, distributions=distributions, blocks=groups, positions=positions, **shown)

    def derive(self, data: Any = None, *, weights: Weights = None, **choices: Any) -> Derivation:
        """The blocks of q and their updates. With `data`, those that `fit` would use for its sizes and gaps."""
        chosen = choices_for(self.graph, **choices)
        if data is None:
            outline, rows = Outline(self._compiler, Pattern(), self._compiler.analysis(Pattern(), None, chosen)), None
        else:
            problem = _engine_for(data).problem_of(self._compiler, data, weights, chosen, Options())
            outline, rows = problem.outline, problem.all_rows
        require_suited(outline.analysis)
        return Derivation(outline, rows, likeliest_split(outline, rows is not None))

    def start(self, data: Any, *, seed: int = 0, weights: Weights = None, **choices: Any) -> tuple[Workspace, Factors]:
        """The bound data and the starting factors, for running `derive(data).source()` by hand."""
        problem = _problem_in_memory(self._compiler, data, weights, choices_for(self.graph, **choices), Options())
        with running(problem):
            return problem.data, Starter(problem, Options()).start(np.random.default_rng(seed)).q

    def simulate(self, data: Any = None, *, sizes: Mapping[str, Any] | None = None, seed: int = 0) -> dict[str, Any]:
        """One draw of every variable from the priors, by name.

        Args:
            data: The model's `Data` and `Index` values. Values of observed variables give only sizes.
            sizes: The number of members of each plate that has no other. For a ragged plate, that in each parent.
            seed: The same seed gives the same draw.
        """
        return simulate(self.graph, data, sizes, seed)

    def fit(
        self,
        data: Any,
        *,
        weights: Weights = None,
        init: Mapping[str, Any] | Fit | None = None,
        restarts: int = 1,
        seed: int = 0,
        max_sweeps: int = Options.max_sweeps,
        tol: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Progress], object] | None = None,
        batch_size: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        draws: int = Options.draws,
        warmup: int = Options.warmup,
        chains: int = Options.chains,
        **choices: Any,
    ) -> Fit:
        """Fit the model by variational Bayes. No option is needed. Ctrl-C returns the fit so far.

        Args:
            data: A table whose columns carry the variables' names, or a mapping from names to values. Dask
                collections are read a partition at a time.
            weights: For a plate, how many times each member counts.
            init: Values to start from, by name, or an earlier fit to go on from.
            restarts: How many whole runs to make. The one with the highest bound is kept.
            seed: The same seed gives the same fit, on any number of threads.
            max_sweeps: Stopping here before convergence warns.
            tol: Stop once the gain left is estimated to be under this many nats. 0 runs all `max_sweeps`.
            threads: By default, one for each core.
            progress: Whether to show a bar. By default it appears on long fits.
            callback: Called after each sweep.
            batch_size: For `method="svi"`, how many members of the data's plate each step sees.
            checkpoint: A file that is kept up to date. If it is there already, the fit goes on from it.
            draws: With `method="gibbs"`, how many draws each chain keeps.
            warmup: How many it drops before those.
            chains: How many chains there are.
            choices: `method=` is "vb", "em", "map", "gibbs", "ep" or "svi". `point=[names]` gives just those a
                point estimate. `blocks=[[names], ...]` forces those blocks of q. `collapse=True`, or a list of
                names, integrates Dirichlet variables out; `tol` is then how far the average row may still move in a
                sweep.
        """
        start = init.ending if isinstance(init, Fit) else init
        options = Options(
            start, restarts, seed, max_sweeps, tol, threads, progress, callback, draws, warmup, chains, batch_size
        )
        chosen, (problem_of, backend, fit_of) = choices_for(self.graph, **choices), _engine_for(data)
        path = None if checkpoint is None else checked_path(checkpoint, chosen)
        problem = problem_of(self._compiler, data, weights, chosen, options)
        options = replace(options, journal=None if path is None else journal_at(path, problem, options))
        fit = fit_of(solve(problem, options, callback and partial(_report, callback, fit_of), backend))
        if message := conflict(fit.posterior.untied()):
            warn(message, PriorWarning)
        return fit

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: variables {listed(self)}; plates {listed(self.graph.plates)}>"

    def _repr_svg_(self) -> str | None:
        """A model that is too large to draw shows as text."""
        try:
            return self.diagram()._repr_svg_()
        except Error:
            return None


class _Engine(NamedTuple):
    """What differs between data in memory and data in partitions."""

    problem_of: Callable[[Compiler, Any, Weights, Choices, Options], Problem]
    backend: Backend
    fit_of: Callable[[Solution], Fit]


def _engine_for(data: Any) -> _Engine:
    if not has_lazy(data):
        return _Engine(_problem_in_memory, Backend(), Fit)
    from ppl.api.distributed import PartitionedFit
    from ppl.distributed import building
    from ppl.distributed.backend import PartitionedBackend

    def problem_in_partitions(
        compiler: Compiler, data: Any, weights: Weights, choices: Choices, options: Options
    ) -> Problem:
        """Refinement and linear response need all the rows at hand."""
        return building.build_problem(compiler, data, weights, replace(choices, refine=False), options)

    return _Engine(problem_in_partitions, PartitionedBackend(), PartitionedFit)


def _problem_in_memory(compiler: Compiler, data: Any, weights: Weights, choices: Choices, options: Options) -> Problem:
    return Problem(compiler, bind(compiler.graph, data, weights=weights), choices)


def _report(callback: Callable[[Progress], object], fit_of: Callable[[Solution], Fit], solution: Solution) -> None:
    callback(Progress(solution.sweeps, solution.elbo, partial(fit_of, solution)))
