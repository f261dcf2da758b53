"""The first pass over the partitions, for the members of each plate that they share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl.conjugacy.batches import plates_within
from ppl.data.assemble import frame_of
from ppl.data.bind import bound_on, given_to_fit
from ppl.data.cells import Cells, Span
from ppl.data.dataset import Dataset
from ppl.data.given import Given, plates_of
from ppl.data.labels import Array, factorize, joined, label_at
from ppl.data.members import PlateMembers
from ppl.data.settling import settled
from ppl.data.usage import plates_in_use
from ppl.data.values import aligned, first_true
from ppl.distributed.inputs import PartitionedInput, PartitionInput
from ppl.errors import DataError
from ppl.graph.model import Graph


@dataclass(frozen=True)
class SharedMembers:
    """The members and values that every partition's data is bound on."""

    plate: str
    members: Mapping[str, PlateMembers]
    """The members of the plates that are not cut."""
    values: Mapping[str, Cells]
    """The values on those plates, of which each partition of a table holds a few."""

    def bound(self, partition: PartitionInput) -> Dataset:
        with partition.named_in_errors():
            given = given_to_fit(partition.graph, partition.data, partition.weights)
            given.values |= self.values
            members = dict(self.members)
            for name in (name for name in plates_in_use(given.graph) if name not in members):
                undeclared = replace(given.graph.plates[name], size=None, labels=None)
                members[name] = settled(given, undeclared, members, whole=False)
            return bound_on(given, {name: members[name] for name in plates_in_use(given.graph)})


@dataclass(frozen=True)
class LabelSummary:
    """The labels that some partitions have on each plate. Summaries merge by addition."""

    spans: Mapping[tuple[str, str, bool], Span]
    """The labels by plate, by the title of their source, and by whether they may name only some members."""
    keys: list[Array]
    """The labels of the outermost plate that the rows name, in each partition of a long table."""
    values: dict[int, dict[str, Cells]]
    """What the table gives of the plates that are not cut, by the number of each partition that is not empty."""

    def __add__(self, other: LabelSummary) -> LabelSummary:
        spans = {**self.spans, **other.spans, **self.spans}
        for key in self.spans.keys() & other.spans.keys():
            left, right = self.spans[key], other.spans[key]
            if left.partial:
                spans[key] = left.merged(right)
        return LabelSummary(spans, self.keys + other.keys, self.values | other.values)

    def why_straddling(self, plate: str) -> str | None:
        """Why the members of a long table's outermost plate do not each lie in one partition, if so."""
        if label := repeated(self.keys):
            return f"the rows of {plate} {label[0]!r} lie in several partitions"
        titles = (title for name, title, is_partial in self.spans if name == plate and not is_partial)
        return next((f"{title} is given apart from the table, for every {plate!r}" for title in titles), None)

    def shared_members(self, graph: Graph, plate: str) -> SharedMembers:
        cut, members = {plate, *plates_within(graph, plate)}, dict[str, PlateMembers]()
        given = Given(graph, spans=[(name, title, span) for (name, title, _), span in self.spans.items()])
        for info in (graph.plates[name] for name in plates_in_use(graph) if name not in cut):
            members[info.name] = (
                replace(members[info.like], plate=info.name) if info.like else settled(given, info, members)
            )
        if self.keys and plate == graph.lineage(plate)[0]:
            whole = settled(given, graph.plates[plate], members)
            whole.place(f"Column {plate!r}", Span.of(joined(self.keys), partial=True))
        names = [name for name in self.values[min(self.values)] if cut.isdisjoint(plates_of(graph[name]))]
        return SharedMembers(plate, members, {name: self._merged(graph, name, members) for name in names})

    def _merged(self, graph: Graph, name: str, members: Mapping[str, PlateMembers]) -> Cells:
        plates, target, frame = plates_of(graph[name]), graph[name].ranges_over, frame_of(members)
        shape, levels = tuple(map(frame.size, plates)), Span(frame.size(target)) if target else None
        whole = Cells(np.full(shape, -1 if target else np.nan), tuple(map(Span, shape)), levels)
        for values in self.values.values():
            own = replace(whole, array=aligned(repr(name), values[name], plates, target, members, frame))
            if (differs := ~own.gaps() & ~whole.gaps() & (own.array != whole.array)).any():
                where = frame.describe(plates, first_true(differs))
                raise DataError(f"{name!r} takes one value{where}, but the table's partitions have several.")
            np.copyto(whole.array, own.array, where=~own.gaps())
        return whole


def summarise_labels(inputs: PartitionedInput) -> LabelSummary:
    label_summary: LabelSummary = inputs.each.then(_label_summary, inputs.plate).total()
    if not label_summary.values:
        raise inputs.all_empty
    return label_summary


def _label_summary(partition: PartitionInput | None, plate: str) -> LabelSummary:
    if partition is None:
        return LabelSummary({}, [], {})
    with partition.named_in_errors():
        given = given_to_fit(partition.graph, partition.data, partition.weights)
    graph, keys = given.graph, keys_of(given, plate)
    outermost = graph.lineage(plate)[0]
    rows = {*plates_within(graph, outermost), *([outermost] if keys is None else [])}
    spans = {(name, title, span.partial): span for name, title, span in given.spans if name not in rows}
    tabled = (v for v in graph.of_kind("observed", "data", "index") if not isinstance(partition.data, Mapping))
    apart = (v.name for v in tabled if {plate, *rows}.isdisjoint(plates_of(v)))
    values = {name: given.values[name] for name in apart if name in given.values}
    return LabelSummary(spans, [] if keys is None else [keys], {partition.number: values})


def keys_of(given: Given, plate: str) -> Array | None:
    """The labels of the outermost plate above this one, if a column names them and each may have many rows."""
    outermost, *inner = given.graph.lineage(plate)
    if inner:
        spans = [cells.levels for name, _, cells in given.parents if name == inner[0]]
    else:
        spans = [c.spans[0] for name, c in given.values.items() if c.spans and given.graph[name].axes[0].plate == plate]
    return next((span.labels for span in spans if span and span.partial), None)


def repeated(labels: list[Array]) -> list[object]:
    """A label that is in two of these arrays, if there is one."""
    codes, distinct = factorize(joined(labels)) if labels else (np.zeros(0, np.intp), np.zeros(0))
    return [label_at(distinct, int(code)) for code in np.flatnonzero(np.bincount(codes) > 1)[:1]]
