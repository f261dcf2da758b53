"""What both collapsed methods need: the layout of the counts, the rows that are counted, and the rest of the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.deferred import Deferred
from ppl.blocks.base.factor import Factor, Natural
from ppl.codegen.runtime.updates import Recording
from ppl.conjugacy.collapse import Group
from ppl.errors import DataError
from ppl.inference.collapsed.plan import collapse_for, plan_of_rest
from ppl.inference.collapsed.rows import CountedRows
from ppl.inference.collapsed.tables import Tables
from ppl.inference.problem import Factors, Problem
from ppl.numerics.arrays import Array

# With this many counts behind it, a table is as good as known.
CERTAIN = 1e9
IMPOSSIBLE = "The data has probability 0 under the model. Check the zeros in its probabilities and concentrations."


class Rest(NamedTuple):
    """After a sweep of what is not collapsed."""

    others: dict[str, Factor]
    elbo: float
    """Only the terms of those blocks."""
    naturals: Mapping[str, Natural]
    """The natural parameters of the tables and the selectors, without the counts."""


class Counting:
    """A collapsed model's tables of counts, with the rows that add to them."""

    def __init__(self, problem: Problem, start: Factors) -> None:
        self.problem, self.collapse = problem, collapse_for(problem.compiler, problem.analysis)
        counted = self.collapse.tables + self.collapse.selectors
        self.blanks = {block.name: block.conditional.prepare(problem.data) for block in counted}
        self.tables = Tables(self.collapse, problem.data)
        self.first = self.rest(problem.completed(start) if self.collapse.others else {})
        self.priors = {
            table.name: self.blanks[table.name].updated(self.first.naturals[table.name]).arrays["concentration"]
            for table in self.collapse.tables
        }
        """The tables' priors, with the counts that no latent variable decides."""
        self.rows = [CountedRows(g, self.tables, _evidence(g, self.first), problem.data) for g in self.collapse.groups]
        if any((np.diff(rows.options) == 0).any() for rows in self.rows):
            raise DataError(IMPOSSIBLE)
        self.first_logits, self.first = self.logits(self.first), self.first._replace(naturals={})

    def opening(self, start: Factors) -> Array:
        """What the first sweep reads in place of the counts, while those are still being filled."""
        means = {table.name: start[table.name].marginal(table.variables[0]).mean() for table in self.collapse.tables}
        return self.tables.flat({name: a + CERTAIN * (a > 0) * means[name] for name, a in self.priors.items()})

    def rest(self, q: Factors) -> Rest:
        """`q` has the factors of the other blocks, and of the selectors if there are any such."""
        selectors = {block.name: q[block.name] for block in self.collapse.selectors if block.name in q}
        recording = Recording(self.blanks, {name: {} for name in self.blanks})
        sweep = self.problem.runner(plan_of_rest(self.problem.compiler, self.problem.analysis))
        q, score = sweep({**q, **self.blanks, **selectors}, recording)
        return Rest({block.name: q[block.name] for block in self.collapse.others}, score.elbo, recording.naturals)

    def logits(self, rest: Rest) -> list[Array]:
        return [rows.logits(_evidence(rows.group, rest)) for rows in self.rows]

    def posteriors(self, counts: Array) -> dict[str, Factor]:
        """Each table's Dirichlet, with the prior plus these counts. Rounding must not take it below the prior."""
        return {
            name: self.blanks[name].having(concentration=np.maximum(table, self.priors[name], order="C"))
            for name, table in self.tables.named(counts).items()
        }

    def selectors(self, probabilities: Sequence[Array]) -> dict[str, Factor]:
        """The selectors' factors, from the probabilities of the options' states in each group."""
        return {
            block.name: replace(blank, arrays=Deferred(partial(blank.arrays_from_marginals, partial(rows.marginal, r))))
            for rows, r in zip(self.rows, probabilities, strict=True)
            for block in rows.group.blocks
            for blank in [self.blanks[block.name]]
        }


def _evidence(group: Group, rest: Rest) -> Natural:
    return {key: logits for block in group.blocks for key, logits in rest.naturals[block.name].items()}
