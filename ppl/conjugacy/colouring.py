"""Colouring the members of a split block, so that no two of one colour share a term and all may move at once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from ppl.conjugacy.passes.self_coupling import members_read
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import Named, evaluate
from ppl.ir.nodes import Axis
from ppl.numerics.arrays import Array


def colours_of(
    unknowns: Sequence[Unknown], split: tuple[Axis, ...], terms: Iterable[Term], data: Environment
) -> dict[str, Array]:
    """An array of colours for each variable, which broadcasts against it."""
    if not split:
        return {}
    shape = tuple(data.size(axis.plate) for axis in split)
    colours = Named(_colours(unknowns, split, terms, data, shape).reshape(shape), split)
    return {unknown.name: colours.aligned(unknown.axes) for unknown in unknowns}


def _colours(
    unknowns: Sequence[Unknown],
    split: tuple[Axis, ...],
    terms: Iterable[Term],
    data: Environment,
    shape: tuple[int, ...],
) -> Array:
    import networkx as nx

    meetings: nx.Graph[int] = nx.empty_graph(math.prod(shape))
    for reads in {tuple(members_read(term, unknowns, split)) for term in terms}:
        rows = {frozenset[Axis]().union(*(at.axes for at in read)) for read in reads}
        if len(rows) > 1:
            # The reads run over different rows, so any member may meet any other.
            return np.arange(len(meetings))
        if len(reads) > 1:
            axes = sorted(rows.pop())
            ends = (np.ravel_multi_index([evaluate(at, axes, data).astype(np.intp) for at in r], shape) for r in reads)
            for pair in combinations(ends, 2):
                meetings.add_edges_from(zip(*(end.ravel().tolist() for end in pair), strict=True))
    meetings.remove_edges_from(list(nx.selfloop_edges(meetings)))
    found = nx.greedy_color(meetings)
    return np.array([found[member] for member in meetings])
