"""Which steps of the variables along a chain some observation depends on.

A step after its sequence's last observation is only a prediction. Left in the log joint, it would count as one more
transition in the updates of the chain's parameters, and make them too sure of what they already are.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.data.dataset import Dataset
from ppl.graph.model import Graph, Variable
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences


def needed_entries(graph: Graph, dataset: Dataset, kept: Sequence[Variable]) -> dict[str, Array]:
    """A mask of the entries that something observed depends on, for each unknown along a chain that has others.

    None is listed if all their arguments are known, since those entries are then evidence about nothing.
    """
    along = {variable.plates[-1] for variable in kept if variable.first}
    stepping = {variable.name for variable in kept if along.intersection(variable.plates)}
    affected = [variable for variable in kept if stepping and stepping & graph.ancestry([variable.name])]
    masks = {variable.name: _observed(variable, dataset) for variable in affected}
    unknown = {v.name for v in graph.of_kind("latent", "param", "observed") if not _is_whole(v, dataset)}
    found, read, parameters = {}, set[str](), set[str]()
    for variable in reversed(affected):
        mask, density = masks[variable.name], graph.inline(variable.log_density())
        if variable.first and not mask.all():
            mask = Sequences(dataset.previous(variable.plates[-1])).up_to_last(mask)
        parents = density.names - {variable.name}
        is_unknown = variable.kind == "latent" or variable.first or variable.name in read
        if is_unknown and variable.name in stepping and not mask.all():
            parameters |= parents & unknown
            found[variable.name] = np.broadcast_to(mask, _shape(variable.batch_axes, dataset))
        read |= parents
        for ref in {node for node in walk(density) if isinstance(node, Ref) and node.role == "value"}:
            if ref.name in parents and ref.name in masks and not masks[ref.name].all():
                masks[ref.name][_entries_read(graph[ref.name], ref, variable, mask, dataset, unknown)] = True
    return found if parameters else {}


def _shape(axes: Sequence[Axis], dataset: Dataset) -> tuple[int, ...]:
    return tuple(dataset.size(axis.plate) for axis in axes)


def _is_whole(variable: Variable, dataset: Dataset) -> bool:
    return variable.name in dataset.values and variable.name not in dataset.seen


def _observed(variable: Variable, dataset: Dataset) -> Array:
    """A new mask, over the variable's plates, of the entries that have any value."""
    if variable.name in dataset.seen:
        return np.array(dataset.seen[variable.name].any(tuple(range(len(variable.batch_axes), len(variable.axes)))))
    shape = _shape(variable.batch_axes, dataset)
    return np.broadcast_to(True, shape) if variable.name in dataset.values else np.zeros(shape, bool)


def _entries_read(
    parent: Variable, ref: Ref, child: Variable, mask: Array, dataset: Dataset, unknown: set[str]
) -> tuple[Array | slice, ...]:
    """An index of the parent's entries that the masked entries of a child may read through `ref`."""
    subscripts = ref.at[: len(parent.batch_axes)]
    known = [at for at in subscripts if at.axes <= {*child.batch_axes} and at.names.isdisjoint(unknown)]
    rows = [axis for axis in child.batch_axes if any(axis in at.axes for at in known)]
    reading = mask.any(tuple(number for number, axis in enumerate(child.batch_axes) if axis not in rows))
    if known == rows and reading.all():
        return (slice(None),) * len(subscripts)
    return tuple(
        np.asarray(evaluate(at, rows, dataset), np.intp)[reading] if at in known else slice(None) for at in subscripts
    )
