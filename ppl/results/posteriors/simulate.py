"""One draw of every variable from a model's priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.data.bind import bind_known, bind_value, require_known
from ppl.data.dataset import Dataset
from ppl.factors.base import Array
from ppl.graph.model import Graph
from ppl.results.beliefs.belief import Belief
from ppl.results.beliefs.draws import sample
from ppl.results.posteriors.quantity import Quantity


def draws_of_all(belief: Belief, names: list[str], n: int, seed: int) -> dict[str, Array]:
    """Joint draws, draws first, with labels for categories."""
    quantities = [Quantity.named(belief, name) for name in names]
    draws = sample(belief, [(quantity.expr, quantity.axes) for quantity in quantities], n, seed) if names else []
    return {name: each.labelled(values) for name, each, values in zip(names, quantities, draws, strict=True)}


def simulate(graph: Graph, data: Any, sizes: Mapping[str, Any] | None, seed: int) -> dict[str, Any]:
    """The data of observed variables gives only sizes. A variable on a ragged plate is a list for each parent."""
    dataset = _one_row_each(bind_known(graph, data, sizes))
    require_known(graph, dataset)
    known = {v.name: dataset.values[v.name] for v in graph.of_kind("data", "index")}
    known |= {
        v.name: bind_value(graph, v.name, v.value, dataset) for v in graph.of_kind("param") if v.value is not None
    }
    belief = Belief(graph, replace(dataset, values=known, seen={}))
    names = [variable.name for variable in graph.variables.values() if not variable.anonymous]
    return {name: _nested(belief, name, draws[0]) for name, draws in draws_of_all(belief, names, 1, seed).items()}


def _one_row_each(dataset: Dataset) -> Dataset:
    """The cells of a count matrix, as so many rows."""
    parents = {p: np.repeat(dataset.parents[p], counts.astype(np.intp)) for p, counts in dataset.weights.items()}
    labels = {plate: range(len(codes)) for plate, codes in parents.items()}
    return replace(dataset, labels={**dataset.labels, **labels}, parents={**dataset.parents, **parents}, weights={})


def _nested(belief: Belief, name: str, values: Any) -> Any:
    """As `fit` takes it."""
    axes = belief.graph[name].axes
    for plate in reversed(belief.graph.lineage(axes[0].plate)[1:]) if axes else ():
        parents = belief.dataset.parents[plate]
        ends = np.bincount(parents, minlength=belief.size(belief.graph.lineage(plate)[-2])).cumsum()
        groups = np.split(np.argsort(parents, kind="stable"), ends[:-1])
        values = [values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows] for rows in groups]
    return values
