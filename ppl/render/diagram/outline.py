"""The graph that a diagram shows: the model's own, or one with parts hidden, priors marked or chains unrolled."""

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ppl.graph.model import Graph, Kind, Variable
from ppl.ir.nodes import Const, Delta, Expr, Ref, factors_of, mul
from ppl.ir.rewrite import walk
from ppl.ir.text import as_text
from ppl.render.names import Symbol, as_ratio, symbols

Role = Kind | Literal["constants", "ellipsis"]

# The steps of an unrolled chain stand this many cells apart, so that an edge can pass between two.
_BETWEEN_STEPS = 2


@dataclass(frozen=True)
class Vertex:
    """A variable, one step of a variable along a chain, a prior's constants, or the dots that end a chain."""

    name: str
    variable: str
    """The variable that it shows, or belongs to."""
    role: Role
    symbol: Symbol
    plates: tuple[str, ...] = ()
    parents: frozenset[str] = frozenset()
    """The parents. In a chain, they are those of every step after the first."""
    family: str | None = None
    along: str | None = None
    """The plate that it is a chain along."""
    lags: tuple[int, ...] = ()
    first_parents: frozenset[str] = frozenset()
    """The parents of a chain's first steps."""
    place: float | None = None
    """How far along its row a step of an unrolled chain lies."""

    @property
    def all_parents(self) -> frozenset[str]:
        return self.parents | self.first_parents


def outline(graph: Graph, priors: bool) -> list[Vertex]:
    """The named variables, parents first. With `priors`, each prior's constants are one more parent."""
    named = {name: variable for name, variable in graph.variables.items() if not variable.anonymous}
    signs, vertices = symbols(named), []
    for name, variable in named.items():
        parents, first_parents = variable.parents & named.keys(), frozenset[str]()
        if variable.first and variable.distribution:
            first_parents = parents & _names(variable.first.arguments.values())
            parents &= _names(variable.distribution.arguments.values())
        if priors and (constants := ", ".join(_constants(variable, named))):
            vertices.append(Vertex(_unused(f"{name} prior", named), name, "constants", Symbol(constants)))
            parents |= {vertices[-1].name}
        family = type(variable.distribution).__name__ if variable.distribution else None
        vertex = Vertex(name, name, variable.kind, signs[name], variable.plates, frozenset(parents), family)
        if variable.first:
            vertex = replace(vertex, along=variable.plates[-1], lags=_lags(variable), first_parents=first_parents)
        vertices.append(vertex)
    return vertices


def _names(expressions: Collection[Expr]) -> frozenset[str]:
    return frozenset[str]().union(*(expression.names for expression in expressions))


def _constants(variable: Variable, named: Collection[str]) -> Iterator[str]:
    """The arguments of a latent variable that read no other, as they were written. An array goes by its keyword."""
    if variable.kind != "latent" or not (distribution := variable.distribution):
        return
    positional = {name for name, parameter in distribution.parameters().items() if not parameter.keyword}
    for key, argument in distribution.arguments.items():
        if argument.names.isdisjoint(named):
            value = _as_written(argument)
            yield key if argument.names else value if key in positional else f"{key}={value}"


def _as_written(argument: Expr) -> str:
    """An argument as it was written: 25/3 as a ratio, and a number without the identity that makes it a matrix."""
    argument = mul(*(factor for factor in factors_of(argument) if not isinstance(factor, Delta)))
    ratio = isinstance(argument, Const) and as_ratio(argument.value)
    return str(ratio) if ratio else as_text(argument)


def _lags(chain: Variable) -> tuple[int, ...]:
    """How many steps back each of the values lies that a step of the chain reads."""
    reads = (node for expr in chain.reads for node in walk(expr) if isinstance(node, Ref) and node.name == chain.name)
    lags = {sum(isinstance(node, Ref) and node.role == "previous" for node in walk(read)) for read in reads}
    return tuple(sorted(lags - {0})) or (1,)


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(name + "′", taken) if name in taken else name


def without(vertices: list[Vertex], hidden: Collection[str]) -> list[Vertex]:
    """The graph less some plates and variables. The children of a hidden variable inherit its parents."""
    shown: dict[str, frozenset[str]] = {}
    kept = []
    for vertex in vertices:
        parents, first_parents = (
            frozenset[str]().union(*(shown[name] for name in names)) for names in (vertex.parents, vertex.first_parents)
        )
        if vertex.variable in hidden:
            shown[vertex.name] = parents | first_parents
        else:
            shown[vertex.name] = frozenset([vertex.name])
            plates = tuple(plate for plate in vertex.plates if plate not in hidden)
            kept.append(replace(vertex, plates=plates, parents=parents, first_parents=first_parents))
    return kept


def unrolled(vertices: list[Vertex], along: str, steps: int) -> list[Vertex]:
    """The graph with the first steps of a plate drawn one by one, in place of the plate."""
    taken = {vertex.name for vertex in vertices}
    copies = {
        vertex.name: [_unused(f"{vertex.name}[{step + 1}]", taken) for step in range(steps)]
        for vertex in vertices
        if along in vertex.plates
    }

    def at(names: frozenset[str], step: slice) -> frozenset[str]:
        return frozenset(copy for name in names for copy in (copies[name][step] if name in copies else [name]))

    result = []
    for vertex in vertices:
        if not (own := copies.get(vertex.name)):
            every = slice(None)
            result.append(
                replace(vertex, parents=at(vertex.parents, every), first_parents=at(vertex.first_parents, every))
            )
            continue
        plates, is_chain = tuple(plate for plate in vertex.plates if plate != along), vertex.along == along
        for step, name in enumerate(own):
            now, symbol = slice(step, step + 1), Symbol(vertex.symbol.base, (*vertex.symbol.subscripts, str(step + 1)))
            parents, first_parents = at(vertex.parents, now), at(vertex.first_parents, now)
            copy = replace(vertex, name=name, symbol=symbol, plates=plates, place=_BETWEEN_STEPS * step)
            if is_chain:
                earlier = {own[step - lag] for lag in vertex.lags if lag <= step}
                parents = first_parents if step < max(vertex.lags) else parents | earlier
                copy, first_parents = replace(copy, along=None, lags=()), frozenset()
            result.append(replace(copy, parents=parents, first_parents=first_parents))
        if is_chain:
            name, place = _unused(f"{vertex.name}[…]", taken), _BETWEEN_STEPS * (steps - 1) + 1
            result.append(
                Vertex(name, vertex.variable, "ellipsis", Symbol("⋯"), plates, frozenset(own[-1:]), place=place)
            )
    return result
