"""The draws of a sampler, as the algebra of moments and the summary see them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.expand import Unknown
from ppl.errors import listed
from ppl.factors.sample import Sample
from ppl.graph.model import Graph
from ppl.inference.gibbs.mixing import complaint
from ppl.ir.nodes import Axis

if TYPE_CHECKING:
    from ppl.results.summary import Summary


@dataclass(frozen=True)
class Sampled:
    """One block of all the unknowns, in which nothing is independent and nothing has a family."""

    unknowns: tuple[Unknown, ...]
    copies: tuple[Axis, ...] = ()
    plates: tuple[str, ...] = ()
    name = "draws"

    @staticmethod
    def of(graph: Graph, names: Iterable[str]) -> Sampled:
        variables = map(graph.variables.__getitem__, names)
        return Sampled(
            tuple(Unknown(v.name, v.axes, v.distributions[-1].support, None, v.ranges_over) for v in variables)
        )

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(unknown.name for unknown in self.unknowns)

    def unknown(self, name: str) -> Unknown:
        return self.unknowns[self.variables.index(name)]


def with_diagnostics(summary: Summary, sample: Sample, analysis: Analysis) -> Summary:
    """A sampler cuts no dependence. What matters instead is whether it has mixed."""
    table, found = summary.table.assign(r_hat=np.nan, ess=np.nan), sample.diagnostics
    for name in found:
        rows = table.index[table["variable"] == name]
        table.loc[rows, ["r_hat", "ess"]] = np.column_stack(found[name])[: len(rows)]
    draws = sample.length * sample.chains
    notes = [complaint(sample, analysis) or "The chains agree."]
    notes += [
        f"Label switching on {plate!r} was undone: {count:,} of {draws:,} draws were permuted to match the rest."
        for plate, count in sample.relabelled.items()
        if count
    ]
    if sample.thinned:
        notes.append(
            f"To save memory, {listed(sorted(sample.thinned))} kept one draw in {sample.stride:,}. Means and standard "
            "deviations are over all draws; intervals, samples and expressions use those kept."
        )
    return replace(summary, table=table.round({"ess": 0}), cuts=(), sampling=tuple(notes))
