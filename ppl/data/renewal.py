"""What new data shares with a fit: which members are the same, and which known values still hold."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.data.assemble import parents_of, settled
from ppl.data.dataset import Dataset
from ppl.data.given import Given, plates_of
from ppl.data.labels import equal
from ppl.data.members import Members, extend
from ppl.data.usage import row_plates, why_closed
from ppl.errors import DataError
from ppl.graph.model import Graph, Variable


def replaceable(graph: Graph, named: Collection[str] | None) -> set[str]:
    """The known variables on plates that new data may replace."""
    plates = row_plates(graph, graph.of_kind("observed")) | set(named or ())
    return {variable.name for variable in graph.of_kind("data", "index") if plates & set(variable.plates)}


def new_plates(given: Given, named: Collection[str] | None) -> set[str]:
    """The plates none of whose members are the fit's."""
    graph, observed = given.graph, given.graph.of_kind("observed")
    present = [variable for variable in observed if variable.name in given.values or variable.name in given.ignored]
    rows = row_plates(graph, present or observed)
    if named is None:
        return rows
    return {graph.plates[plate].members for plate in named} | {plate for plate in rows if _is_restated(given, plate)}


def _is_restated(given: Given, plate: str) -> bool:
    """Whether nothing of the fit lies on a plate but known values that are all given afresh."""
    variables = given.graph.of_kind("latent", "param", "data", "index")
    lying = [variable for variable in variables if plate in variable.plates and not is_constant(variable)]
    return bool(lying) and all(variable.name in given.values for variable in lying)


def is_constant(variable: Variable) -> bool:
    """Whether it was declared with one value that serves any members."""
    return variable.kind in ("data", "index") and np.isscalar(variable.value)


def members_of(fitted: Dataset, plate: str) -> Members:
    return Members(plate, fitted.labels[plate], "the fit's data", fitted.aliases.get(plate), fitted.size(plate))


def members_after(given: Given, fitted: Dataset, new: Collection[str]) -> dict[str, Members]:
    graph, members = given.graph, dict[str, Members]()
    for plate in (plate for plate in graph.plates.values() if plate.name in fitted.labels):
        name, claims = plate.name, list(given.spans_on(plate.name))
        if plate.like:
            members[name] = replace(members[plate.like], plate=name)
        elif name in new or (plate.within and not _same_rows(given, name, fitted, members)):
            if closed := why_closed(graph, name):
                raise DataError(f"Plate {name!r} cannot be new, because {closed}. For the fit's members, pass new=().")
            members[name] = settled(given, replace(plate, size=None, labels=None) if claims else plate)
        else:
            members[name] = extend(members_of(fitted, name), claims, why_closed(graph, name))
    return members


def _same_rows(given: Given, plate: str, fitted: Dataset, members: Mapping[str, Members]) -> bool:
    """Whether the rows of a ragged plate are the fit's. Rows that are laid out otherwise can only be new ones."""
    if not members[given.graph.lineage(plate)[-2]].inherited or plate in given.counts:
        return False
    if not any(name == plate for name, _, _ in given.parents):
        return True
    rows = settled(given, given.graph.plates[plate])
    if plate in fitted.weights or not (isinstance(rows.labels, range) or equal(rows.labels, fitted.labels[plate])):
        return False
    parents = parents_of(given, plate, {**members, plate: rows})
    return parents is not None and np.array_equal(parents, fitted.parents[plate])


def inheritance(graph: Graph, fitted: Dataset, members: Mapping[str, Members]) -> Dataset:
    """The known values, parents and weights of the fit that touch no wholly new plate."""
    kept = {plate for plate, each in members.items() if each.inherited}
    values = {
        variable.name: fitted.values[variable.name]
        for variable in graph.of_kind("data", "index")
        if variable.name in fitted.values and {*plates_of(variable), variable.ranges_over} - {None} <= kept
    }
    weights = {
        plate: np.pad(weights, (0, len(members[plate].labels) - len(weights)), constant_values=1.0)
        for plate, weights in fitted.weights.items()
        if plate in kept
    }
    parents = {plate: codes for plate, codes in fitted.parents.items() if plate in kept}
    return Dataset(fitted.labels, values, parents=parents, weights=weights)
