"""What the analyser is told of the data: where the gaps and weights are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ppl.conjugacy.log_joint import Pattern, relevant
from ppl.data.dataset import Dataset
from ppl.distributions.censored import Censored
from ppl.errors import DataError
from ppl.graph.model import Graph, Variable
from ppl.inference.needed import needed_entries
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Ref, Sum
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.numerics.sequences import Sequences


def pattern_of(graph: Graph, dataset: Dataset) -> tuple[Pattern, Dataset]:
    """The pattern, and the data with weight 0 on each member that no observation depends on.

    Such a member is only a prediction. Counted, it would seem to be evidence for its own prior.
    """
    pattern = gaps_of(graph, dataset)
    unused = {plate: used for plate, used in used_members(graph, dataset, pattern).items() if not used.all()}
    needed = needed_entries(graph, dataset, relevant(graph, pattern)) if dataset.values else {}
    pattern = replace(pattern, unused=frozenset(unused), partly_needed=frozenset(needed))
    return pattern, replace(counting(dataset, unused), needed=needed)


def gaps_of(graph: Graph, dataset: Dataset) -> Pattern:
    """The pattern of gaps and weights, short of which members and steps no observation depends on."""
    _check_weights(graph, dataset)
    observed = frozenset(variable.name for variable in graph.of_kind("observed"))
    return Pattern(
        absent=observed.difference(dataset.values),
        missing=frozenset(dataset.seen),
        partly_missing=frozenset(name for name, seen in dataset.seen.items() if _is_partly_missing(graph[name], seen)),
        weighted=frozenset(dataset.weights),
        unmet=frozenset(_unmet_cases(graph, dataset)),
    )


def _unmet_cases(graph: Graph, dataset: Dataset) -> Iterator[tuple[str, str]]:
    """The kinds of censoring that no row has. Exact records stay, so that every parent is in the log joint."""
    for variable in graph.of_kind("observed"):
        if isinstance(variable.distribution, Censored) and variable.name in dataset.values:
            for case, rows in variable.distribution.cases(variable.ref).items():
                rows = graph.inline(rows)
                if case != "exact" and rows.names <= dataset.values.keys() - dataset.seen.keys() | {variable.name}:
                    is_met = evaluate(rows, variable.axes, dataset) * dataset.seen.get(variable.name, True)
                    yield from [] if is_met.any() else [(variable.name, case)]


def counting(dataset: Dataset, used: Mapping[str, Array]) -> Dataset:
    """The data with weight 0 on all but these members of some plates."""
    weights = {plate: mask * dataset.weights.get(plate, 1.0) for plate, mask in used.items()}
    return replace(dataset, weights={**dataset.weights, **weights})


def _check_weights(graph: Graph, dataset: Dataset) -> None:
    """A weight repeats a member with all that lies on it. That has no meaning for one that others refer to."""
    for variable in graph.variables.values() if dataset.weights else ():
        sums = (node for expr in variable.reads for node in walk(expr) if isinstance(node, Sum))
        uses = {
            **{axis.plate: "sums over it" for node in sums for axis in node.bound},
            **{axis.plate: "is a vector over it" for axis in variable.axes if axis not in variable.batch_axes},
            **({variable.ranges_over: "picks a member of it"} if variable.ranges_over else {}),
        }
        for plate, use in uses.items():
            if graph.plates[plate].members in dataset.weights or plate in dataset.weights:
                raise DataError(
                    f"Plate {plate!r} cannot take `weights=`, because {variable.name!r} {use}. Weigh the rows instead."
                )


def _is_partly_missing(variable: Variable, seen: Array) -> bool:
    event = tuple(range(len(variable.batch_axes), seen.ndim))
    return bool(event) and bool((seen.any(event) != seen.all(event)).any())


def used_members(graph: Graph, dataset: Dataset, pattern: Pattern) -> dict[str, Array]:
    """The members that something observed lies on or reads, for each plate that latent variables repeat along."""
    kept = relevant(graph, pattern)
    latent = {v.name for v in kept if v.kind == "latent" or v.name in pattern.absent | pattern.missing}
    read = {name for variable in kept for name in graph.inline(variable.log_density()).names - {variable.name}}
    used = {
        axis.plate: np.zeros(dataset.size(axis.plate), bool)
        for name in latent & read
        for axis in graph[name].batch_axes
    }
    for variable in kept:
        present = {axis: _present(variable, axis, dataset) for axis in variable.batch_axes}
        for axis, rows in present.items():
            if axis.plate in used and variable.name in dataset.values:
                used[axis.plate][rows] = True
        for ref in {node for node in walk(graph.inline(variable.log_density())) if isinstance(node, Ref)}:
            if ref.role != "value" or ref.name not in latent & read or ref.name == variable.name:
                continue
            for axis, at in zip(graph[ref.name].batch_axes, ref.at, strict=False):
                if at == axis and axis in present:
                    continue
                if at.axes and at.axes <= present.keys() and at.names.isdisjoint(latent):
                    codes = evaluate(at, along := sorted(at.axes), dataset).astype(np.intp, copy=False)
                    for position, row in enumerate(along):
                        codes = codes[(slice(None),) * position + (present[row],)]
                    used[axis.plate][codes] = True
                else:
                    used[axis.plate][:] = True
    for plate in used.keys() & {variable.plates[-1] for variable in kept if variable.first}:
        used[plate] = used[plate] if used[plate].all() else Sequences(dataset.previous(plate)).up_to_last(used[plate])
    for plate in sorted(used, key=lambda plate: -len(graph.lineage(plate))):
        if (parent := graph.plates[plate].within) in used:
            used[parent][dataset.parents[plate][used[plate]]] = True
    return used


def _present(variable: Variable, axis: Axis, dataset: Dataset) -> Array | slice:
    """The members along an axis at which a variable has any value."""
    if variable.name not in dataset.seen:
        return slice(None)
    others = tuple(position for position, other in enumerate(variable.axes) if other != axis)
    return np.asarray(dataset.seen[variable.name].any(others))
