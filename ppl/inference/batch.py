"""Many independent instances of one problem, solved by one pass of the generated sweep.

Every random variable gets one more plate, `BATCH`, outside its own. The instances share the inputs and the observed
values, and may differ in their starts and in the values of some variables that are given as data.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.choices import Choices
from ppl.data.dataset import Dataset
from ppl.distributions import Distribution
from ppl.graph.model import Graph, PlateInfo, Variable
from ppl.inference.pattern import pattern_of
from ppl.inference.problem import Compiler, Factors, Problem
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref, add
from ppl.ir.rewrite import transform
from ppl.numerics.arrays import Array

BATCH = Axis("\0batch")


def batched_graph(graph: Graph, given: Collection[str] = ()) -> Graph:
    """Return the model with `BATCH` as the first axis of each random variable and Param.

    The `given` latents become observed, so their densities stay in the ELBO. The `given` Params become data.
    """
    repeated = {variable.name for variable in graph.of_kind("latent", "observed", "param")}

    def along_batch(node: Expr) -> Expr:
        is_repeated = isinstance(node, Ref) and node.role == "value" and node.name in repeated
        return node.rebuild((BATCH, *node.children)) if is_repeated else node

    def rewritten(law: Distribution | None) -> Distribution | None:
        if law is None:
            return None
        arguments = {key: transform(graph.inline(x), along_batch) for key, x in law.arguments.items()}
        return replace(law, arguments=arguments, allowed=transform(law.allowed, along_batch))

    def repeat(variable: Variable) -> Variable:
        if variable.name in given:
            variable = replace(variable, kind="observed" if variable.distribution else "data", value=None)
        return replace(
            variable,
            plates=(BATCH.plate, *variable.plates),
            axes=(BATCH, *variable.axes),
            distribution=rewritten(variable.distribution),
            first=rewritten(variable.first),
        )

    kept = (variable for variable in graph.variables.values() if variable.expression is None)
    variables = {variable.name: repeat(variable) if variable.name in repeated else variable for variable in kept}
    return Graph(graph.name, {BATCH.plate: PlateInfo(BATCH.plate), **graph.plates}, variables)


class BatchOfProblems:
    """A model and its data, analysed once for batches of about `size` instances.

    The factors of a batch have the instances along their first axis, so `factor.take(BATCH.plate, ...)` picks some.
    """

    def __init__(
        self, compiler: Compiler, dataset: Dataset, size: int, given: Mapping[str, Array], choices: Choices
    ) -> None:
        """`given` has a valid value, for one instance, of each variable that is to be data."""
        self._graph, self._dataset, names = compiler.graph, dataset, frozenset(given)
        batched = compiler.once((BatchOfProblems, names), lambda: Compiler(batched_graph(compiler.graph, names)))
        values = {name: np.broadcast_to(value, (size, *np.shape(value))) for name, value in given.items()}
        self._first = Problem(batched, self._repeated(dataset, size, values), choices)

    @property
    def analysis(self) -> Analysis:
        return self._first.analysis

    def problem(self, size: int, given: Mapping[str, Array]) -> Problem:
        """The problem of `size` instances. Each of the `given` values has the instances along its first axis."""
        dataset = self._repeated(self._dataset, size, given)
        is_counted = self._first.data.dataset is not self._first.dataset
        return self._first.outline.on(dataset, pattern_of(self._first.graph, dataset)[1] if is_counted else dataset)

    def elbos(self, problem: Problem, q: Factors) -> Array:
        """The ELBO of each instance. The factors must be `completed`."""
        return np.array(evaluate(self.elbo_of_each(problem), [BATCH], Bindings(problem.data, factors=q)))

    def elbo_of_each(self, problem: Problem) -> Expr:
        """The ELBO as an expression whose one free axis is `BATCH`."""
        expr: Expr = problem.compiler.once((self.analysis, BATCH), lambda: _elbo_of_each(self.analysis))
        return expr

    def _repeated(self, dataset: Dataset, size: int, given: Mapping[str, Array]) -> Dataset:
        """The observed values are views, which take no more memory than one instance's."""

        def repeated(arrays: Mapping[str, Array]) -> dict[str, Array]:
            dense = {
                name: np.asarray(x) for name, x in arrays.items() if self._graph[name].kind in ("observed", "param")
            }
            return {**arrays, **{name: np.broadcast_to(x, (size, *x.shape)) for name, x in dense.items()}}

        labels = {**dataset.labels, BATCH.plate: range(size)}
        return replace(
            dataset, labels=labels, values={**repeated(dataset.values), **given}, seen=repeated(dataset.seen)
        )


def _elbo_of_each(analysis: Analysis) -> Expr:
    """Every term of the ELBO is a sum over the batch, which is here left undone."""
    return add(*(replace(term, summed=tuple(a for a in term.summed if a != BATCH)).expr for term in analysis.elbo()))
