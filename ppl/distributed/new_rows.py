"""New data in partitions. Each is answered alone, so one pass first checks that none needs another's rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ppl.conjugacy.batches import plates_within, why_tied
from ppl.data.bind import bind_new, given_after
from ppl.data.dataset import Dataset
from ppl.data.labels import Array
from ppl.distributed.datasets import CutPlate, PartitionedRows
from ppl.distributed.inputs import PartitionedInput, PartitionInput
from ppl.distributed.labels import keys_of, repeated
from ppl.distributed.per_partition import PerPartition
from ppl.errors import DataError
from ppl.graph.model import Graph

Plates = str | Collection[str] | None


@dataclass(frozen=True)
class NewRows:
    """New data in partitions, each of which a fit can answer alone."""

    rows: PartitionedRows
    """The partitions, each a `PartitionInput` as it was given."""
    grown: list[str]
    """The other plates that gain members."""
    has_observations: bool

    def require_no_growth(self, plates: Collection[str]) -> None:
        for plate in (plate for plate in self.grown if plate in plates):
            raise DataError(
                f"The data has new members of plate {plate!r}, which its partitions share, so none of them can answer "
                "alone. Give these rows in memory, with .compute()."
            )


@dataclass(frozen=True)
class _NewRowSummary:
    number: int
    sizes: Mapping[str, int]
    inherited: Mapping[str, int]
    keys: Array | None
    has_observations: bool


def new_rows(
    graph: Graph, inputs: PartitionedInput, fitted: PerPartition, new: Plates, ignore: Collection[str]
) -> NewRows:
    """Check new data against a fit whose dataset is `fitted`, and find the plate along which it is cut."""
    summaries: list[_NewRowSummary] = inputs.each.then(_summaries, graph, fitted, inputs.plate, new, ignore).total()
    if not summaries:
        raise inputs.all_empty
    lineage = graph.lineage(inputs.plate)
    plate = next((plate for plate in lineage if not any(summary.inherited[plate] for summary in summaries)), None)
    if plate is None:
        raise DataError(f"Dask data must hold new members of plate {inputs.plate!r}. Give the fit's own in memory.")
    keys = [summary.keys for summary in summaries if summary.keys is not None]
    straddling = (f"the rows of {lineage[0]} {label!r} lie in several partitions" for label in repeated(keys))
    reason = next(straddling, None) if plate != inputs.plate or len(lineage) == 1 else None
    if reason := reason or why_tied(graph, plate, plates_within(graph, plate)):
        raise DataError(f"Plate {plate!r} cannot be cut into partitions: {reason}. Give these rows in memory.")
    cut, sizes = CutPlate(graph, plate), {summary.number: summary.sizes for summary in summaries}
    grown = (
        p
        for summary in summaries
        for p, size in summary.sizes.items()
        if p not in cut.plates and size > summary.inherited[p]
    )
    rows = PartitionedRows(inputs.each.among(sizes), sizes, inputs, cut, bool(keys))
    return NewRows(rows, list(dict.fromkeys(grown)), any(summary.has_observations for summary in summaries))


def _summaries(
    partition: PartitionInput | None, graph: Graph, fitted: Dataset, plate: str, new: Plates, ignore: Collection[str]
) -> list[_NewRowSummary]:
    if partition is None:
        return []
    with partition.named_in_errors():
        keys = keys_of(given_after(graph, partition.data, fitted, new, ignore), plate)
        dataset, inherited = bind_new(graph, partition.data, fitted, new=new, ignore=ignore)
    has_observations = any(variable.name in dataset.values for variable in graph.of_kind("observed"))
    return [_NewRowSummary(partition.number, dataset.sizes, inherited, keys, has_observations)]
