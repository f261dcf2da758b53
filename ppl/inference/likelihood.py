"""The likelihood of a model's parameters, with the latents of each observation summed out.

The parameters are turned into data. If what is left has an exact posterior, its bound is the log likelihood.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl.conjugacy.log_joint import relevant, weights_of
from ppl.data.dataset import Dataset
from ppl.errors import ModelError, NotConjugateError, listed, suggestion
from ppl.graph.model import Graph, Variable
from ppl.inference.init.centres import centres
from ppl.inference.pattern import pattern_of
from ppl.inference.problem import Problem, Solution
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, add, mul, total
from ppl.numerics.arrays import Array

Values = Mapping[str, Array]


class Likelihood:
    """Each member of the `plate` is one observation. By default that is the observed variables' outermost plate."""

    def __init__(self, graph: Graph, dataset: Dataset, plate: str | None = None) -> None:
        self.graph, self.dataset = graph, dataset
        random = relevant(graph, pattern_of(graph, dataset)[0])
        self.observed = [variable for variable in random if variable.name in dataset.values]
        self.plate = _plate(self.observed, plate)
        unknown = [variable for variable in random if variable.name not in dataset.values]
        read = {name for variable in random for name in graph.inline(variable.log_density()).names}
        self.parameters = [variable for variable in unknown if self.plate not in variable.plates]
        self.parameters += [variable for variable in graph.of_kind("param") if variable.name in read]
        for variable in self.parameters:
            if weighted := dataset.weights.keys() & variable.plates:
                raise ModelError(
                    f"Each member of {min(weighted)!r} stands for several, each with its own {variable.name!r}. "
                    f"Make those members the observations, with plate={min(weighted)!r}."
                )
        self.counts = self._counts()
        """How many observations each member stands for."""
        self._problem = self._given_parameters()
        self.latents = [name for block in self._problem.analysis.blocks for name in block.variables]
        if not self._problem.analysis.is_exact:
            raise self._not_summable(self.latents)
        with np.errstate(all="ignore"):
            start, transient = centres(self._problem).of, self._problem.plan.transient
        blanks = {block.name: block.prepare(self._problem.data) for block in self._problem.analysis.blocks}
        self._q = {name: blank if name in transient else blank.at(start) for name, blank in blanks.items()}
        densities = (total(graph.inline(v.log_density()), v.batch_axes) for v in self.parameters if v.distribution)
        self._log_prior = add(*densities)

    def _counts(self) -> Array:
        """A member of which nothing is seen is no observation."""
        is_seen, own = np.zeros(self.dataset.size(self.plate), bool), (Axis(self.plate),)
        for variable in self.observed:
            axis = next(axis for axis in variable.batch_axes if self.plate in self.graph.lineage(axis.plate))
            others = tuple(position for position, other in enumerate(variable.axes) if other != axis)
            seen = self.dataset.seen.get(variable.name)
            rows = np.arange(self.dataset.size(axis.plate)) if seen is None else np.flatnonzero(seen.any(others))
            lineage = self.graph.lineage(axis.plate)
            for inner in reversed(lineage[lineage.index(self.plate) + 1 :]):
                rows = self.dataset.parents[inner][rows]
            is_seen[rows] = True
        return is_seen * evaluate(mul(*weights_of(own, self.graph, frozenset(self.dataset.weights))), own, self.dataset)

    def _given_parameters(self) -> Problem:
        known = {
            v.name: replace(v, kind="index" if v.ranges_over else "data", distribution=None, first=None, value=None)
            for v in self.parameters
        }
        shapes = {v.name: [self.dataset.size(axis.plate) for axis in v.axes] for v in self.parameters}
        placeholders = {v.name: np.zeros(shapes[v.name], np.intp if v.ranges_over else float) for v in self.parameters}
        graph = replace(self.graph, variables={**self.graph.variables, **known})
        try:
            return Problem(graph, _with(self.dataset, placeholders))
        except NotConjugateError:
            raise self._not_summable([v.name for v in graph.of_kind("latent") if self.plate in v.plates]) from None

    def _not_summable(self, names: list[str]) -> ModelError:
        return ModelError(
            f"This needs the likelihood of each member of {self.plate!r} with its latents summed out, but "
            f"{listed(names)} cannot be summed out exactly. Compare bounds with ppl.compare, or score held-out data "
            "with fit.log_predictive."
        )

    def posterior(self, values: Values) -> Solution:
        """The posterior of the latents given these parameters. Transient blocks are solved only when read."""
        problem = self._at(values)
        is_solved = self._q.keys() <= problem.plan.transient.keys()
        return Solution(problem, self._q if is_solved else problem.sweep(self._q)[1].q, (), converged=True)

    def __call__(self, values: Values) -> float:
        return self._at(values).sweep(self._q)[1].elbo

    def _at(self, values: Values) -> Problem:
        return self._problem.on(_with(self._problem.data.dataset, values))

    def log_prior(self, values: Values) -> float:
        return float(evaluate(self._log_prior, (), _with(self.dataset, values)))


def _with(dataset: Dataset, values: Values) -> Dataset:
    return replace(dataset, values={**dataset.values, **values})


def _plate(observed: list[Variable], asked: str | None) -> str:
    shared = [plate for plate in observed[0].plates if all(plate in variable.plates for variable in observed)]
    if not shared:
        raise ModelError(
            f"This needs repeated observations, but no one plate holds {listed(v.name for v in observed)}. "
            "Compare bounds with ppl.compare."
        )
    if asked is not None and asked not in shared:
        raise ModelError(
            f"`plate=` takes a plate of the observed variables, not {asked!r}. {suggestion(asked, shared)}"
        )
    return asked or shared[0]
