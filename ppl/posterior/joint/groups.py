"""Variables that share a factor of the posterior but are no block of a fit, such as those of a sampler."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ppl.blocks.base.algebra import Entry, FactorReader, PosteriorAlgebra
from ppl.blocks.base.block import Block
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.data.given import support_of
from ppl.graph.model import Graph, Variable
from ppl.inference.response import Response
from ppl.ir.nodes import Axis
from ppl.ir.statistics import ProductOfDeviations


def unknown_of(variable: Variable, has_prior: bool = True) -> Unknown:
    prior = variable.distribution if has_prior else None
    return Unknown(variable.name, variable.axes, support_of(variable), prior, variable.ranges_over)


@dataclass(frozen=True, eq=False)
class DependentGroup(PosteriorAlgebra):
    """A group stands where a block would when a posterior is read. No sweep can solve it."""

    unknowns: tuple[Unknown, ...]
    batch_axes: tuple[Axis, ...] = field(default=(), kw_only=True)
    """The axes along which the variables are independent."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(unknown.name for unknown in self.unknowns)


class SampledGroup(DependentGroup):
    """The unknowns of a sampler, none of which has a family."""

    @staticmethod
    def of(graph: Graph, names: Iterable[str]) -> SampledGroup:
        return SampledGroup(tuple(unknown_of(graph[name], has_prior=False) for name in names))


@dataclass(frozen=True, eq=False)
class ResponseGroup(DependentGroup):
    """Blocks that linear response has made dependent."""

    blocks: tuple[Block, ...]
    response: Response

    def covariance_within(self, a: Entry, b: Entry, q: FactorReader) -> list[Term] | None:
        names = {a.name, b.name}
        if names <= {*self.response.names}:
            return [Term.of(q.read(ProductOfDeviations(a.name, b.name), *a.ref.at, *b.ref.at))]
        if names.isdisjoint(self.response.names) and not any(names <= {*block.variables} for block in self.blocks):
            return []
        return super().covariance_within(a, b, q)
