"""What a model's graph says of conditional independence. A variable is one node, with all of its entries."""

from collections.abc import Collection

from ppl.errors import ModelError, listed
from ppl.graph import dependence
from ppl.graph.model import Graph

Names = str | Collection[str]


def markov_blanket(graph: Graph, name: str) -> set[str]:
    """The variables that a complete conditional reads. A Deterministic stands for the variables that define it."""
    if graph[name].kind == "deterministic":
        raise ModelError(
            f"{name!r} is a Deterministic, so it has no conditional of its own. Ask about a variable that defines it: "
            f"{listed(sorted(graph[name].parents))}."
        )
    variables = [variable for variable in graph.variables.values() if variable.kind != "deterministic"]
    parents = {v.name: frozenset().union(*(graph.inline(e).names for e in v.reads)) - {v.name} for v in variables}
    return {other for other in dependence.markov_blanket(parents, name) if not graph[other].anonymous}


def d_separated(graph: Graph, first: Names, second: Names, given: Names) -> bool:
    """Whether the graph makes two sets of variables independent given a third.

    Data and indices are constants, so they are given unless they are asked about. So is a Deterministic whose parents
    all are (Geiger, Verma and Pearl, 1990).
    """
    left, right, known = (_names(graph, names) for names in (first, second, given))
    if shared := (left & right) | (known & (left | right)):
        raise ModelError(f"A variable may be on one side or be given, but {listed(sorted(shared))} is named twice.")
    known |= {variable.name for variable in graph.of_kind("data", "index")} - left - right
    for variable in graph.of_kind("deterministic"):
        if variable.parents <= known:
            known.add(variable.name)
    return dependence.d_separated(graph.parents, left - known, right - known, known)


def _names(graph: Graph, names: Names) -> set[str]:
    if not isinstance(names, Collection):
        raise ModelError(f"Give the name of a variable, or a list of names, but got {names!r}.")
    return {graph[name].name for name in ([names] if isinstance(names, str) else names)}
