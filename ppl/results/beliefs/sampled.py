"""The draws of a sampler, as the algebra of moments sees them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ppl.conjugacy.expand import Unknown
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis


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
