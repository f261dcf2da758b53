"""One draw of every variable from a model's priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.data.bind import bind_known, bind_value, require_known
from ppl.data.dataset import Dataset
from ppl.graph.limits import within_memory
from ppl.graph.model import Graph
from ppl.numerics.arrays import Array
from ppl.posterior.joint.draws import sample
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.marginals.quantity import Quantity


def draws_of_all(posterior: JointPosterior, names: list[str], n: int, seed: int) -> dict[str, Array]:
    """Joint draws, draws first, with labels for categories."""
    quantities = [Quantity.named(posterior, name) for name in names]
    with within_memory("Drawing every variable", "Take fewer draws, or draw one variable at a time."):
        draws = sample(posterior, [(quantity.expr, quantity.axes) for quantity in quantities], n, seed) if names else []
        return {name: each.labelled(values) for name, each, values in zip(names, quantities, draws, strict=True)}


def simulate(graph: Graph, data: Any, sizes: Mapping[str, Any] | None, seed: int) -> dict[str, Any]:
    """The data of observed variables gives only sizes. A variable on a ragged plate is a list for each parent."""
    dataset = _one_row_each(bind_known(graph, data, sizes))
    require_known(graph, dataset)
    known = {v.name: dataset.values[v.name] for v in graph.of_kind("data", "index")}
    known |= {
        v.name: bind_value(graph, v.name, v.value, dataset) for v in graph.of_kind("param") if v.value is not None
    }
    posterior = JointPosterior(graph, replace(dataset, values=known, seen={}))
    names = [variable.name for variable in graph.variables.values() if not variable.anonymous]
    return {name: _nested(posterior, name, draws[0]) for name, draws in draws_of_all(posterior, names, 1, seed).items()}


def _one_row_each(dataset: Dataset) -> Dataset:
    """The cells of a count matrix, as so many rows."""
    parents = {p: np.repeat(dataset.parents[p], counts.astype(np.intp)) for p, counts in dataset.weights.items()}
    labels = {plate: range(len(codes)) for plate, codes in parents.items()}
    return replace(dataset, labels={**dataset.labels, **labels}, parents={**dataset.parents, **parents}, weights={})


def _nested(posterior: JointPosterior, name: str, values: Any) -> Any:
    """A variable's values, nested as `fit` takes them."""
    axes = posterior.graph[name].axes
    for plate in reversed(posterior.graph.lineage(axes[0].plate)[1:]) if axes else ():
        parents = posterior.dataset.parents[plate]
        ends = np.bincount(parents, minlength=posterior.size(posterior.graph.lineage(plate)[-2])).cumsum()
        groups = np.split(np.argsort(parents, kind="stable"), ends[:-1])
        values = [values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows] for rows in groups]
    return values
