"""Variables that depend on one another but are no block of q, as the algebra of moments sees them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ppl.blocks.base.block import Block
from ppl.conjugacy.unknown import Unknown
from ppl.data.given import support_of
from ppl.graph.model import Graph, Variable
from ppl.inference.response import Response
from ppl.ir.nodes import Axis


def unknown_of(variable: Variable, has_prior: bool = True) -> Unknown:
    prior = variable.distribution if has_prior else None
    return Unknown(variable.name, variable.axes, support_of(variable), prior, variable.ranges_over)


@dataclass(frozen=True, eq=False)
class DependentGroup:
    unknowns: tuple[Unknown, ...]

    @property
    def batch_axes(self) -> tuple[Axis, ...]:
        """There is no axis along which they are independent."""
        return ()

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(unknown.name for unknown in self.unknowns)

    def unknown(self, name: str) -> Unknown:
        return self.unknowns[self.variables.index(name)]


class SampledGroup(DependentGroup):
    """The unknowns of a sampler. None has a family."""

    @staticmethod
    def of(graph: Graph, names: Iterable[str]) -> SampledGroup:
        return SampledGroup(tuple(unknown_of(graph[name], has_prior=False) for name in names))


@dataclass(frozen=True, eq=False)
class ResponseGroup(DependentGroup):
    """Blocks that linear response has made dependent."""

    blocks: tuple[Block, ...]
    response: Response

    def are_apart(self, x: str, y: str) -> bool:
        """Whether two variables are still independent."""
        return {x, y}.isdisjoint(self.response.names) and not any({x, y} <= {*b.variables} for b in self.blocks)
