"""What both collapsed methods need: the layout of the counts, the rows that are counted, and the rest of the model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.conjugacy.collapse import Group
from ppl.errors import DataError
from ppl.factors.adjusted import Adjusted
from ppl.factors.base import Array, Factor, Natural
from ppl.inference.collapsed.rows import Rows
from ppl.inference.collapsed.tables import Tables
from ppl.inference.problem import Factors, Problem

# With this many counts behind it, a table is as good as known.
CERTAIN = 1e9
IMPOSSIBLE = "The data has probability 0 under the model. Check the zeros in its probabilities and concentrations."


class Rest(NamedTuple):
    """After a sweep of what is not collapsed."""

    others: dict[str, Factor]
    bound: float
    """Only the terms of those blocks."""
    naturals: Mapping[str, Natural]
    """Of the tables and the selectors, without the counts."""


class Counting:
    def __init__(self, problem: Problem, start: Factors) -> None:
        self.problem, self.collapse = problem, problem.compiler.collapse(problem.analysis)
        self.blanks = {b.name: b.prepare(problem.data) for b in self.collapse.tables + self.collapse.selectors}
        self.tables = Tables(self.collapse, problem.data)
        self.first = self.rest(problem.completed(start) if self.collapse.others else {})
        self.priors = {
            table.name: self.blanks[table.name].updated(self.first.naturals[table.name]).arrays["concentration"]
            for table in self.collapse.tables
        }
        """With the counts that no latent variable decides."""
        self.rows = [Rows(g, self.tables, _evidence(g, self.first), problem.data) for g in self.collapse.groups]
        if any((np.diff(rows.options) == 0).any() for rows in self.rows):
            raise DataError(IMPOSSIBLE)
        means = {table.name: start[table.name].marginal(table.variables[0]).mean() for table in self.collapse.tables}
        self.opening = self.tables.flat({name: CERTAIN * (self.priors[name] > 0) * means[name] for name in means})
        """What the first sweep reads, while the counts are still being filled."""

    def rest(self, q: Factors) -> Rest:
        """`q` has the factors of the other blocks, and of the selectors if there are any such."""
        naturals: dict[str, Natural] = {name: {} for name in self.blanks}

        def record(name: str, natural: Natural) -> Natural:
            naturals[name] = natural
            return natural

        tapped = {name: Adjusted.by(partial(record, name), q.get(name, blank)) for name, blank in self.blanks.items()}
        q, score = self.problem.runner(self.problem.compiler.plan_of_rest(self.problem.analysis))({**q, **tapped})
        return Rest({block.name: q[block.name] for block in self.collapse.others}, score.bound, naturals)

    def logits(self, rest: Rest) -> list[Array]:
        return [rows.logits(_evidence(rows.group, rest)) for rows in self.rows]

    def posteriors(self, counts: Array) -> dict[str, Factor]:
        """Each table's Dirichlet, with the prior plus these counts. Rounding must not take it below the prior."""
        return {
            name: self.blanks[name].having(concentration=np.maximum(table, self.priors[name], order="C"))
            for name, table in self.tables.named(counts).items()
        }


def _evidence(group: Group, rest: Rest) -> Natural:
    return {key: logits for block in group.blocks for key, logits in rest.naturals[block.name].items()}
