"""`Model`: the whole pipeline on one screen."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ppl.graph import scope
from ppl.graph.model import Graph
from ppl.graph.plates import checked_name

if TYPE_CHECKING:
    import networkx as nx


class Model:
    """A plate model. Declare its plates and variables inside `with`."""

    def __init__(self, name: str = "Model") -> None:
        self.graph = Graph(checked_name(name, "model"))

    @property
    def name(self) -> str:
        return self.graph.name

    def __enter__(self) -> Self:
        scope.enter(scope.Scope(self.graph))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def to_networkx(self) -> nx.DiGraph[str]:
        """The dependency graph. Each node has the attributes `kind`, `plates` and `distribution`."""
        return self.graph.to_networkx()
