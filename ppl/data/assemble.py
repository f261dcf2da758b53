"""Assembling a dataset from the values that were given and the members of each plate."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl.data.censoring import censoring_inputs, completed
from ppl.data.dataset import Dataset
from ppl.data.given import Given, plates_of, support_of
from ppl.data.labels import Array, Codes
from ppl.data.members import PlateMembers
from ppl.data.nonzeros import Nonzeros, as_stored
from ppl.data.positions import require_sure_positions
from ppl.data.values import (
    aligned,
    filled,
    first_true,
    gaps_in,
    refuse_two_words,
    require_counts,
    require_whole,
    require_within,
)
from ppl.distributions.constraints import BINARY
from ppl.errors import DataError
from ppl.graph.model import Graph, Variable


def frame_of(members: Mapping[str, PlateMembers]) -> Dataset:
    """A dataset that has its plates and no values yet."""
    aliases = {plate: each.aliases for plate, each in members.items() if each.aliases is not None}
    reordered = tuple(plate for plate, each in members.items() if each.positions is not None)
    return Dataset({plate: each.labels for plate, each in members.items()}, {}, aliases=aliases, reordered=reordered)


def parents_of(given: Given, plate: str, members: Mapping[str, PlateMembers]) -> Codes | None:
    """The parent of each row of a ragged plate, on which all data must agree."""
    parent, frame = given.graph.lineage(plate)[-2], frame_of(members)
    found = [
        (title, aligned(title, cells, [plate], parent, members, frame))
        for name, title, cells in given.parents
        if name == plate
    ]
    if (known := members[plate].parents) is not None:
        found.insert(0, (members[plate].source, known))
    for title, codes in found[1:]:
        if (differs := (codes != found[0][1]) & (codes >= 0)).any():
            raise DataError(
                f"{found[0][0]} and {title} must divide plate {plate!r} among {parent!r} in the same way, "
                f"but differ{frame.describe([plate], first_true(differs))}."
            )
    return found[0][1] if found else None


def assemble(given: Given, members: Mapping[str, PlateMembers], earlier: Dataset | None = None) -> Dataset:
    """Align and check everything. Known values and parents that were not given come from `earlier`."""
    graph, frame = given.graph, frame_of(members)
    earlier = earlier or frame
    _check_counts(given)
    for each in members.values():
        require_sure_positions(given, each)
    values, seen, parents = dict[str, Array | Nonzeros](), dict[str, Array](), {}
    for plate in (plate for plate in members if graph.plates[plate].within):
        codes = parents_of(given, plate, members)
        parents[plate] = earlier.parents.get(plate) if codes is None else codes
    records = censoring_inputs(graph)
    for variable in sorted(graph.of_kind("observed", "data", "index"), key=lambda variable: variable.name in records):
        name, title, plates = variable.name, repr(variable.name), plates_of(variable)
        array = None
        if name in given.values:
            if support_of(variable) is BINARY:
                refuse_two_words(title, given.values[name])
            array = aligned(title, given.values[name], plates, variable.ranges_over, members, frame)
        states_a_gap = name in earlier.values and name in given.values and given.values[name].gaps().any()
        if variable.distribution is None and not states_a_gap:
            array = _remembered(array, earlier.values.get(name), tuple(map(frame.size, plates)))
        if name in records:
            unseen = {v.name: ~seen[v.name] if v.name in seen else v.name not in values for v in records[name]}
            array = completed(variable, array, tuple(map(frame.size, plates)), unseen, records[name])
        if array is None:
            continue
        if isinstance(stored := as_stored(variable, array), Nonzeros):
            require_counts(title, stored, plates, frame)
            values[name] = stored
            continue
        array, support = stored, support_of(variable)
        if variable.distribution is None:
            require_whole(title, array, plates, frame, advice_on_gaps(variable))
        if variable.distribution is None or (gaps := gaps_in(array)) is None:
            require_within(title, support, array, plates, frame)
            values[name] = array
        elif not gaps.all():
            values[name], seen[name] = filled(title, support, array, gaps, plates, frame), ~gaps
    blank = tuple(v.name for v in graph.of_kind("observed") if v.name in given.values and v.name not in values)
    dataset = replace(frame, values=values, seen=seen, weights=given.counts, blank=blank)
    return replace(dataset, parents=_whole(graph, parents, frame))


def advice_on_gaps(variable: Variable) -> str:
    """What to do about a gap in a known variable."""
    if variable.kind == "index":
        return 'An Index can have no gaps. Drop those rows, or give them a label of their own, such as "unknown".'
    return (
        "An input can have no gaps. Drop those rows, fill the gaps, or give the input a distribution so that they are "
        f"inferred: ppl.Normal({variable.name!r}, mean, sd=..., observed=True) in place of ppl.Data."
    )


def _remembered(array: Array | None, earlier: Array | None, shape: tuple[int, ...]) -> Array | None:
    """The new values, with the earlier ones of the leading members wherever the new data has none."""
    if earlier is None:
        return array
    if array is None:
        return earlier if earlier.shape == shape else None
    if not shape or (gaps := gaps_in(array)) is None:
        return array
    array, leading = array.copy(), tuple(map(slice, earlier.shape))
    np.copyto(array[leading], earlier, where=gaps[leading])
    return array


def _whole(graph: Graph, parents: Mapping[str, Codes | None], frame: Dataset) -> dict[str, Codes]:
    for plate, codes in parents.items():
        if codes is None or len(codes) != frame.size(plate) or codes.min(initial=0) < 0:
            parent = graph.plates[plate].within
            raise DataError(
                f"Nothing says to which {parent!r} each {plate!r} belongs. Give a list of lists, or a long table "
                f"with a column {parent!r}."
            )
    return {plate: codes for plate, codes in parents.items() if codes is not None}


def _check_counts(given: Given) -> None:
    for plate in given.counts:
        titles = list(dict.fromkeys(title for title, _ in given.spans_on(plate)))
        if len(titles) > 1:
            raise DataError(
                f"{titles[0]} and {titles[1]} both lie on plate {plate!r}, but a count matrix does not say which of "
                "its entries go with which. Give lists of lists or a long table."
            )
