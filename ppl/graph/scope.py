"""The model and the plates that are open at the line being run."""

from contextvars import ContextVar
from dataclasses import dataclass

from ppl.errors import ModelError
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis


@dataclass(frozen=True)
class Scope:
    """A model and the plates that were opened in it, outermost first."""

    graph: Graph
    opened: tuple[str, ...] = ()

    @property
    def plates(self) -> tuple[str, ...]:
        """The open plates. Opening a ragged plate opens its parents."""
        return tuple(dict.fromkeys(name for plate in self.opened for name in self.graph.lineage(plate)))

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The array axes of the open plates."""
        parents = {self.graph.plates[plate].within for plate in self.plates}
        return tuple(Axis(plate) for plate in self.plates if plate not in parents)


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("scopes", default=())


def enter(scope: Scope) -> None:
    _scopes.set((*_scopes.get(), scope))


def leave() -> None:
    _scopes.set(_scopes.get()[:-1])


def current(what: str) -> Scope:
    if not _scopes.get():
        raise ModelError(f"{what} needs an open model. Write it inside `with ppl.Model(...):`.")
    return _scopes.get()[-1]


def open_plates(graph: Graph) -> tuple[str, ...]:
    scopes = _scopes.get()
    return scopes[-1].plates if scopes and scopes[-1].graph is graph else ()
