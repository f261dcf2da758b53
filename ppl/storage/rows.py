"""Leaving the training rows out: from the data, and from the posteriors in which they hide."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ppl.blocks.base.factor import Factor
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of
from ppl.data.nonzeros import Nonzeros, is_count_matrix
from ppl.graph.model import Graph
from ppl.inference.problem import Solution
from ppl.inference.run import running
from ppl.numerics.arrays import Array
from ppl.posterior.joint.withheld import Withheld, on_rows, row_plates


@dataclass(frozen=True)
class Selection:
    """What is saved of a stage."""

    has_rows: bool
    factors: Mapping[str, Factor]
    """The factors that are not left out, by block."""
    hidden: frozenset[str]
    """The unknowns whose posteriors are left out."""

    @staticmethod
    def whole(solution: Solution) -> "Selection":
        """All that the stage has. One that was loaded may lack some factors."""
        factors = {name: factor for name, factor in solution.factors.items() if not isinstance(factor, Withheld)}
        return Selection(True, factors, _lost(solution, factors))

    @staticmethod
    def without(solution: Solution, names: Collection[str]) -> "Selection":
        """No rows, and nothing of these unknowns. The rest of a block goes too if its kind cannot keep it apart."""
        factors = {}
        for block in solution.problem.analysis.blocks:
            factor, gone = solution.factors[block.name], [name for name in block.variables if name in names]
            if isinstance(factor, Withheld) or len(gone) == len(block.variables):
                continue
            if not factor.arrays:  # it is recomputed from the rows, which will not be there
                with running(solution.problem):
                    factor = solution.problem.update(block, solution.factors)
            if kept := factor.without(gone) if gone else factor:
                factors[block.name] = kept
        return Selection(False, factors, frozenset(names) | _lost(solution, factors))


def _lost(solution: Solution, factors: Collection[str]) -> frozenset[str]:
    """The unknowns of the other blocks, unless draws stand for them."""
    blocks = () if solution.sample or solution.refinement else solution.problem.analysis.blocks
    return frozenset(name for block in blocks if block.name not in factors for name in block.variables)


def anonymous_plates(graph: Graph) -> set[str]:
    """The plates of the rows, less those of the sequences that a forecast is for or reads."""
    hidden = on_rows(graph)
    named = {plate for v in graph.variables.values() if v.name not in hidden for plate in v.plates}
    return row_plates(graph) - named - {plate for v in graph.variables.values() if v.first for plate in v.plates[:-1]}


def without_rows(dataset: Dataset, graph: Graph, kept: Collection[str] = ()) -> Dataset:
    """The data with no value, gap, label, parent or weight of a row. The variables that are `kept` stay whole."""
    hidden, anonymous, rows = on_rows(graph).difference(kept), anonymous_plates(graph), row_plates(graph)

    def less(arrays: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        return {name: Withheld(name) if name in names else array for name, array in arrays.items()}

    labels = {
        plate: range(len(labels)) if plate in anonymous and graph.plates[plate].labels is None else labels
        for plate, labels in dataset.labels.items()
    }
    return Dataset(
        labels,
        less(dataset.values, hidden),
        less(dataset.seen, hidden),
        less(dataset.parents, anonymous),
        uniform(dataset.weights, rows, dataset),
        {plate: labels for plate, labels in dataset.aliases.items() if plate not in anonymous},
    )


def uniform(arrays: Mapping[str, Any], plates: Collection[str], dataset: Dataset, one: float = 1.0) -> dict[str, Array]:
    """Weights or masks by plate, with `one` for every member of these plates."""
    ones = {plate: np.broadcast_to(one, dataset.size(plate)) for plate in arrays if plate in plates}
    return {**arrays, **ones}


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
