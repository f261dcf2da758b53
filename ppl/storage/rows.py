"""Leaving the training rows out: from the data, and from the posteriors in which they hide."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ppl.blocks.base.block import Block
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.data.nonzeros import Nonzeros, is_count_matrix
from ppl.graph.model import Graph
from ppl.inference.problem import Solution
from ppl.posterior.joint.withheld import Withheld


@dataclass(frozen=True)
class Selection:
    """What is saved of a stage."""

    has_rows: bool
    hidden: frozenset[str]
    """The unknowns whose posteriors are left out."""

    def keeps(self, block: Block) -> bool:
        return self.hidden.isdisjoint(block.variables)


def row_plates(graph: Graph) -> set[str]:
    """The outermost plates of the observed variables, and those that are ragged within them."""
    outermost = {variable.plates[0] for variable in graph.of_kind("observed") if variable.plates}
    return {plate for plate in graph.plates if graph.lineage(plate)[0] in outermost}


def rows_in_disguise(solution: Solution, graph: Graph) -> set[str]:
    """The unknowns whose posteriors hold the observed values, or are recomputed from them row by row."""
    rows, found = row_plates(graph), set[str]()
    for block in solution.problem.analysis.blocks:
        on_rows = [u for u in block.unknowns if rows.intersection(axis.plate for axis in u.axes)]
        seen = [u for u in block.unknowns if u.name in solution.problem.dataset.values]
        selectors = [unknown.name for unknown in (*on_rows, *seen) if unknown.is_selector]
        factor = solution.factors[block.name]
        if solution.sample:
            found.update(selectors)
        elif selectors or isinstance(factor, Withheld) or (on_rows and not factor.arrays):
            found.update(block.variables)
    return found


def described_by(solution: Solution, selection: Selection) -> set[str]:
    """The plates whose members the saved posteriors speak of."""
    analysis = solution.problem.analysis
    unknowns = [unknown for unknown in analysis.joint.unknowns.values() if unknown.name not in selection.hidden]
    plates = {axis.plate for u in unknowns for axis in u.axes} | {u.states for u in unknowns if u.states}
    plates |= analysis.joint.unused & analysis.joint.weighted  # only its weights tell which members are idle
    return {outer for plate in plates for outer in analysis.graph.lineage(plate)}


def without_rows(dataset: Dataset, graph: Graph, described: Collection[str]) -> Dataset:
    """No observed value, and nothing on the rows but the members of the `described` plates."""
    rows = row_plates(graph)
    hidden = {v.name for v in graph.variables.values() if v.kind == "observed" or rows.intersection(plates_of(v))}
    nameless = {plate for plate in rows.difference(described) if graph.plates[plate].labels is None}

    def less(arrays: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        return {name: Withheld(name) if name in names else array for name, array in arrays.items()}

    return Dataset(
        {plate: range(len(labels)) if plate in nameless else labels for plate, labels in dataset.labels.items()},
        less(dataset.values, hidden),
        less(dataset.seen, hidden),
        less(dataset.parents, nameless),
        less(dataset.weights, nameless),
        {plate: labels for plate, labels in dataset.aliases.items() if plate not in nameless},
    )


def with_blanks(dataset: Dataset, graph: Graph) -> Dataset:
    """Zeros for what was withheld. A factor that is only read keeps some data, for updates that it never makes."""

    def filled(arrays: Mapping[str, Any], per_plate: bool) -> dict[str, Any]:
        plates = {name: (name,) if per_plate else plates_of(graph.variables[name]) for name in arrays}
        return {
            name: np.broadcast_to(0, tuple(map(dataset.size, plates[name]))) if isinstance(array, Withheld) else array
            for name, array in arrays.items()
        }

    values, seen = filled(dataset.values, False), filled(dataset.seen, False)
    for name, array in dataset.values.items():
        if isinstance(array, Withheld) and is_count_matrix(graph.variables[name]):
            values[name] = Nonzeros(sparse.csr_array(values[name].shape))
    parents, weights = filled(dataset.parents, True), filled(dataset.weights, True)
    return replace(dataset, values=values, seen=seen, parents=parents, weights=weights)
