"""Repeated rows as one row with a weight, which makes surveys and tests cheap."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.conjugacy.log_joint import LogJoint, log_joint
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.data.subsets import Subsets
from ppl.graph.model import Graph
from ppl.inference.pattern import gaps_of
from ppl.inference.problem import Compiler
from ppl.ir.nodes import Axis, Binder, Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array

# Merging that leaves more than this share of the rows is not worth its weights.
MOST_LEFT = 0.8


class Merged(NamedTuple):
    """Data with its repeats merged, and the log joint that weighs them."""

    data: Dataset
    joint: LogJoint
    owners: dict[str, Array]
    """The merged member that stands for each original one, for each plate that shrank."""


def merged(compiler: Compiler, dataset: Dataset, apart: Collection[str]) -> Merged:
    """Merge equal members of each plate on which none of the variables `apart` lies."""
    graph = compiler.graph
    dataset, merges = replace(dataset, values={name: np.asarray(x) for name, x in dataset.values.items()}), {}
    for plate in sorted(dataset.labels.keys() - _tied_plates(graph) - {p for n in apart for p in plates_of(graph[n])}):
        size = dataset.size(plate)
        arrays = ((name, array) for each in (dataset.values, dataset.seen) for name, array in each.items())
        own = [np.moveaxis(x, plates_of(graph[n]).index(plate), 0) for n, x in arrays if plate in plates_of(graph[n])]
        own += [dataset.parents[plate]] if plate in dataset.parents else []
        # One column that has too many values settles it, without sorting whole rows.
        if own and size and all(len(np.unique(x.reshape(size, -1)[:, :1])) <= MOST_LEFT * size for x in own):
            table = np.ascontiguousarray(np.concatenate([x.reshape(size, -1) for x in own], 1, dtype=float))
            rows = table.view(np.dtype((np.void, table.strides[0])))[:, 0]
            _, kept, owners = np.unique(rows, return_index=True, return_inverse=True)
            if len(kept) <= MOST_LEFT * size:
                weights = np.bincount(owners, dataset.weights.get(plate)).astype(float)
                dataset, merges[plate] = Subsets(graph, dataset, plate, {}).of(kept)[0], owners
                dataset = replace(dataset, weights={**dataset.weights, plate: weights})
    pattern = gaps_of(graph, dataset)
    return Merged(dataset, compiler.once((LogJoint, pattern), lambda: log_joint(graph, pattern)), merges)


def _tied_plates(graph: Graph) -> set[str | None]:
    """The plates whose members are not interchangeable: something picks, sums, pairs, nests in or steps along them."""
    tied = {other for plate in graph.plates.values() for other in (plate.within, plate.like, plate.like and plate.name)}
    for variable in graph.variables.values():
        tied |= {variable.ranges_over, *(variable.plates if variable.first else ())}
        tied |= {axis.plate for axis in variable.axes if axis not in variable.batch_axes and variable.distribution}
        for node in (node for expr in variable.reads for node in walk(expr)):
            if isinstance(node, Binder):
                tied |= {axis.plate for axis in node.bound}
            elif isinstance(node, Ref) and (read := graph.read_by(node)):
                tied |= {axis.plate for axis, at in zip(read.axes, node.at, strict=True) if at != Axis(axis.plate)}
    return tied
