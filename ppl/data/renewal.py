"""What new data shares with a fit: which members are the same, and which known values still hold."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.data.assemble import parents_of
from ppl.data.cells import Span
from ppl.data.dataset import Dataset
from ppl.data.given import Given, plates_of
from ppl.data.labels import Array, are_integers, as_array, equal, label_at, locate
from ppl.data.members import Claims, PlateMembers
from ppl.data.positions import with_doubt
from ppl.data.settling import distinct_labels, settled
from ppl.data.steps import in_step_order, require_placed
from ppl.data.usage import has_chain, is_constant, is_parent, row_plates, why_closed
from ppl.errors import DataError
from ppl.graph.limits import check_room
from ppl.graph.model import Graph, PlateInfo


class Novelty(NamedTuple):
    """What the option `new=` says."""

    plates: Collection[str] | None
    """The plates whose members are all new, or None for the default."""
    labels: Mapping[str, Array]
    """The labels of each plate that are new members, however like the fit's they look."""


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


def fitted_members(graph: Graph, fitted: Dataset) -> dict[str, PlateMembers]:
    """The members of every plate of a fit."""
    members = dict[str, PlateMembers]()
    for plate in (plate for plate in graph.plates.values() if plate.name in fitted.labels):
        members[plate.name] = _inherited(fitted, plate, members)
    return members


def _inherited(fitted: Dataset, plate: PlateInfo, members: Mapping[str, PlateMembers]) -> PlateMembers:
    name = plate.name
    own = PlateMembers(name, fitted.labels[name], "the fit's data", fitted.aliases.get(name), fitted.size(name))
    parents = fitted.parents.get(name)
    if plate.within and isinstance(parents, np.ndarray):  # a file may have left them out
        return replace(own, outer=members[plate.within], parents=parents)
    return own


def members_after(
    given: Given, fitted: Dataset, new: Collection[str], really_new: Mapping[str, Array]
) -> dict[str, PlateMembers]:
    """The members of every plate in new data. Those of the fit lead, unless the plate is new."""
    graph, members = given.graph, dict[str, PlateMembers]()
    for plate in (plate for plate in graph.plates.values() if plate.name in fitted.labels):
        name = plate.name
        if plate.like:
            members[name] = replace(members[plate.like], plate=name)
            continue
        known: PlateMembers | None = replace(_inherited(fitted, plate, members), really_new=really_new.get(name))
        if known and plate.within and name not in new:
            known = _same_rows(given, fitted, known, members)
        if known and name not in new:
            members[name] = _extended(given, known, is_reordered=name in fitted.reordered)
            continue
        if closed := why_closed(graph, name):
            raise DataError(f"Plate {name!r} cannot be new, because {closed}. For the fit's members, pass new=().")
        undeclared = replace(plate, size=None, labels=None) if any(given.spans_on(name)) else plate
        members[name] = settled(given, undeclared, members, whole=False)
    return members


def _same_rows(
    given: Given, fitted: Dataset, known: PlateMembers, members: Mapping[str, PlateMembers]
) -> PlateMembers | None:
    """The fit's members of a ragged plate, if the data speaks of them. Otherwise its rows can only be new ones."""
    graph, plate = given.graph, known.plate
    if not members[graph.lineage(plate)[-2]].inherited or plate in given.counts:
        return None
    if (
        _goes_by_label(given, known)
        or not any(name == plate for name, _, _ in given.parents)
        and not _nested(given, plate)
    ):
        return known
    rows = settled(given, graph.plates[plate], members, whole=False)
    is_labelled = not isinstance(rows.labels, range) and not (rows.outer and isinstance(known.labels, range))
    if plate in fitted.weights or (is_labelled and not equal(rows.labels, known.labels)):
        return None
    parents = parents_of(given, plate, {**members, plate: rows})
    if parents is None or not np.array_equal(parents, fitted.parents[plate]):
        return None
    return replace(rows, inherited=known.inherited) if rows.outer else known


def _nested(given: Given, plate: str) -> list[Span]:
    return [span for _, span in given.spans_on(plate) if span.within]


def _goes_by_label(given: Given, known: PlateMembers) -> bool:
    """Whether the members of a ragged plate are told by their labels, and not by how the rows are laid out."""
    graph, plate = given.graph, known.plate
    if any(variable.ranges_over == plate for variable in graph.of_kind("index")):
        return True
    if isinstance(known.labels, range) or known.parents is None or not (nested := _nested(given, plate)):
        return False
    if is_parent(graph, plate) or has_chain(graph, plate):
        return True
    has_unknowns = any(plate in variable.plates for variable in graph.of_kind("latent", "param"))
    return has_unknowns and any(codes is None or codes.max() >= 0 for codes in map(known.find, nested))


def _extended(given: Given, known: PlateMembers, is_reordered: bool) -> PlateMembers:
    """A fit's members, and then those that it has not seen."""
    graph, claims, members = given.graph, list(given.spans_on(known.plate)), known
    is_chain = has_chain(graph, known.plate)
    listed = [span for _, span in claims if not span.partial and (is_chain or not span.repeats)]
    for span in listed:
        members = members.with_unseen(span)
    valued = len(members.labels)
    for span in (span for _, span in claims if span.partial):
        members = members.with_unseen(span)
    if len(members.labels) > known.inherited:
        _require_open(graph, members, claims)
        if is_chain:
            members = _with_later_steps(graph, members, claims)
        elif members.parents is None and len(members.labels) > valued:
            added = as_array(members.labels)[valued:]
            order = locate(distinct_labels(known.plate, [(claims[0][0], Span.of(added))], sort=True), added)
            members = members.taken(np.concatenate([np.arange(valued), valued + order]))
    if is_reordered:
        return replace(members, doubt="has its steps in another order than the rows of the fit's data")
    return with_doubt(members, claims)


def _require_open(graph: Graph, members: PlateMembers, claims: Claims) -> None:
    if closed := why_closed(graph, members.plate):
        label = as_array(members.labels)[members.inherited :][:1]
        has_it = (t for t, span in claims if span.labels is not None and locate(label, span.labels)[0] >= 0)
        raise DataError(
            f"{next(has_it, 'The data')} has the label {label_at(members.labels, members.inherited)!r}, which the fit "
            f"has not seen. Plate {members.plate!r} cannot gain members, because {closed}. Drop it, or declare it "
            "among the plate's labels and fit again."
        )


def _with_later_steps(graph: Graph, members: PlateMembers, claims: Claims) -> PlateMembers:
    """Put the unseen steps of a chain in order. The steps of a plate of declared size are codes, and skip none."""
    plate, labels, known = graph.plates[members.plate], as_array(members.labels), members.inherited
    if plate.size and not plate.labels and members.aliases is None and are_integers(labels) and labels.min() >= 0:
        check_room(f"Plate {plate.name!r}, up to step {labels.max()},", labels.max(), "Give an earlier step.")
        return replace(members, labels=range(max(labels.max() + 1, known)))
    members = in_step_order(members, claims)
    require_placed(members, claims)
    return members


def inheritance(graph: Graph, fitted: Dataset, members: Mapping[str, PlateMembers]) -> Dataset:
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
