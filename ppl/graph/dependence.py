"""Questions about a dependency graph, answered by NetworkX.

Importing NetworkX takes longer than many a fit, so it is imported only for a question whose answer is not plain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    import networkx as nx

Item = TypeVar("Item")
Name = TypeVar("Name", str, int)
Parents: TypeAlias = Mapping[str, frozenset[str]]
"""A directed acyclic graph, as the parents of each node."""


def connected(links: Iterable[Iterable[Name]]) -> list[tuple[Name, ...]]:
    """The connected components, where each link joins all of its names. The components are sorted, and so is each."""
    groups = {frozenset(link) for link in links} - {frozenset()}
    largest = max(groups, key=len, default=frozenset())
    groups = {group for group in groups if not group < largest}
    if sum(map(len, groups)) > len(frozenset().union(*groups)):  # some links overlap
        import networkx as nx

        graph: nx.Graph[Name] = nx.Graph()
        for group in groups:
            nx.add_path(graph, group)
        groups = set(map(frozenset, nx.connected_components(graph)))
    return sorted(tuple(sorted(group)) for group in groups)


def linked(items: Iterable[Item], links: Callable[[Item], Iterable[Hashable]]) -> list[list[Item]]:
    """Groups of items, in their own order, where two that have a link in common are in the same group."""
    listed, holders = list(items), defaultdict[Hashable, list[int]](list)
    for number, item in enumerate(listed):
        for link in links(item):
            holders[link].append(number)
    shared = [numbers for numbers in holders.values() if len(numbers) > 1]
    alone = ([number] for number in set(range(len(listed))).difference(*shared))
    return [[listed[number] for number in group] for group in connected([*shared, *alone])]


def ancestry(parents: Parents, names: Set[str]) -> set[str]:
    """Some nodes together with all their ancestors."""
    if names >= parents.keys() - frozenset().union(*parents.values()):  # every node leads to one with no child
        return set(parents)
    return set(_ancestry(tuple(parents.items()), frozenset(names)))


@lru_cache(maxsize=256)
def _ancestry(parents: tuple[tuple[str, frozenset[str]], ...], names: frozenset[str]) -> frozenset[str]:
    import networkx as nx

    layers = nx.bfs_layers(_directed(dict(parents)).reverse(copy=False), list(names))
    return frozenset(name for layer in layers for name in layer)


def markov_blanket(parents: Parents, name: str) -> set[str]:
    """A node's parents, its children and its children's other parents: its neighbours in the moral graph."""
    import networkx as nx

    return set(nx.moral_graph(_directed(parents))[name])


def d_separated(parents: Parents, first: Set[str], second: Set[str], given: Set[str]) -> bool:
    """Whether `given` blocks every path between two other sets of nodes (Pearl, 1988; Bishop, 2006, section 8.2.2)."""
    import networkx as nx

    return bool(nx.is_d_separator(_directed(parents), set(first), set(second), set(given)))


def _directed(parents: Parents) -> nx.DiGraph[str]:
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, name) for name, own in parents.items() for parent in own)
    return graph
