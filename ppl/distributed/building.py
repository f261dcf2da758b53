"""Building a problem from Dask data, in three passes: for the labels, for the gaps and sizes, and for a sample."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.conjugacy.batches import Batching, plates_within, why_tied, why_uncut
from ppl.conjugacy.choices import Choices
from ppl.data.dataset import Dataset
from ppl.data.labels import Array, Labels, joined, simplified
from ppl.data.subsets import with_population
from ppl.distributed.datasets import CutPlate, DataSummary, PartitionData, PartitionedRows, WholeData
from ppl.distributed.inputs import PartitionedInput, with_partitioned_input
from ppl.distributed.labels import LabelSummary, summarise_labels
from ppl.distributed.left_in_partitions import LeftInPartitions
from ppl.distributed.per_partition import PerPartition
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.sampling import RowSample, SampledMembers
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError, ModelError
from ppl.inference.methods import methods_that
from ppl.inference.options import Options
from ppl.inference.pattern import counting
from ppl.inference.problem import Compiler, Outline


def build_problem(
    compiler: Compiler, data: Any, weights: Mapping[str, Any] | None, choices: Choices, options: Options
) -> PartitionedProblem:
    """The problem of Dask data, cut along the outermost plate whose members each lie in one partition."""
    graph = compiler.graph
    if not choices.method.runs_on_partitions:
        asked = "`collapse=`" if choices.method.collapses else f"method={choices.method.name!r}"
        raise ModelError(
            f"{asked} needs all the rows in memory. With Dask data, use {methods_that(lambda m: m.runs_on_partitions)}."
        )
    build = partial(_problem_of, compiler, choices, options)
    return with_partitioned_input(build, graph, data, weights, Scheduler.current(options.threads))


def _problem_of(compiler: Compiler, choices: Choices, options: Options, inputs: PartitionedInput) -> PartitionedProblem:
    graph = compiler.graph
    label_summary, lineage, reasons = summarise_labels(inputs), graph.lineage(inputs.plate), []
    for plate in lineage if label_summary.keys and len(lineage) == 2 else lineage[:1]:
        straddling = label_summary.why_straddling(plate) if label_summary.keys and plate == lineage[0] else None
        found = straddling or why_tied(graph, plate, plates_within(graph, plate))
        problem = found or _along(CutPlate(graph, plate), compiler, inputs, label_summary, choices, options)
        if not isinstance(problem, str):
            return problem
        reasons.append(f"Plate {plate!r} cannot be cut into partitions: {problem}.")
    if label_summary.keys and label_summary.why_straddling(lineage[0]):
        raise DataError(
            f"{' '.join(reasons)} Give a table with each {lineage[0]!r} whole in one partition, and all of its data in "
            "that table."
        )
    raise ModelError(f"{' '.join(reasons)} Give the data in memory, with .compute().")


def _along(
    cut: CutPlate,
    compiler: Compiler,
    inputs: PartitionedInput,
    label_summary: LabelSummary,
    choices: Choices,
    options: Options,
) -> PartitionedProblem | str:
    """The problem that is cut along one plate, or the reason why the model does not allow that."""
    graph, given = cut.graph, inputs.each.among(label_summary.values)
    keys = (
        simplified(joined(label_summary.keys))
        if label_summary.keys and cut.plate == graph.lineage(cut.plate)[0]
        else None
    )
    partitions = given.then(PartitionData.of, given.where.constant(label_summary.shared_members(graph, cut.plate)))
    summaries: list[DataSummary] = partitions.then(DataSummary.of, cut).collected()
    whole_data = WholeData.of(summaries, cut, keys is not None)
    sampled = SampledMembers(whole_data, summaries, options.seed)
    row_sample: RowSample = partitions.then(RowSample.of, whole_data, sampled).total()

    pattern = replace(whole_data.pattern, partly_needed=row_sample.partly_needed.union(row_sample.needed))
    whole_data = replace(whole_data, pattern=pattern, shared_steps=row_sample.needed)
    pattern = replace(pattern, unused=frozenset(row_sample.unused))
    analysis = compiler.analysis(pattern, whole_data.sizes, choices)
    along = partial(Batching, analysis, cut.plate, plates_within(graph, cut.plate))
    if reason := why_uncut(batching := compiler.once((analysis, CutPlate, cut.plate), along)):
        return reason

    outline, sample = Outline(compiler, pattern, analysis), row_sample.sample(cut)
    whole = _without_rows(sample, whole_data, keys, row_sample.unused)
    counted = counting(whole, {plate: mask for plate, mask in row_sample.unused.items() if mask is not None})
    counted = replace(counted, needed=row_sample.needed)
    sample = replace(sample, labels=whole.labels) if sampled.share == 1 else sample
    on_sample = _sized(outline, sample, sampled).on(
        sample, whole_data.finished(PartitionData(0, sample, sample), row_sample.unused).counted
    )

    partitions = _placed(
        partitions.then(_finished, whole_data, row_sample.unused, batching.population),
        8 * sum(n.numbers for n in summaries),
    )
    sizes = {summary.number: {plate: summary.sizes[plate] for plate in whole_data.sizes} for summary in summaries}
    rows = PartitionedRows(partitions, sizes, inputs, cut, keys is not None)
    apart = sample.count(v.name for v in graph.of_kind("observed") if not cut.divides(v.name))
    return PartitionedProblem(
        outline.on(whole, with_population(counted, batching.population, counted.size(cut.plate))),
        on_sample,
        sampled.everywhere(),
        batching,
        rows,
        apart + sum(summary.observations for summary in summaries),
    )


def _finished(
    partition: PartitionData, whole_data: WholeData, unused: Mapping[str, Array | None], population: str
) -> PartitionData:
    partition = whole_data.finished(partition, unused)
    counted = with_population(partition.counted, population, partition.counted.size(whole_data.cut.plate))
    return PartitionData(partition.number, partition.dataset, counted)


def _placed(partitions: PerPartition, size: int) -> PerPartition:
    """Keep the partitions in memory if `size` bytes fit there. Otherwise each pass reads them again."""
    scheduler = partitions.where.scheduler
    if size <= scheduler.room():
        return partitions.computed()
    return replace(partitions, where=replace(partitions.where, scheduler=scheduler.spilling()))


def _sized(outline: Outline, sample: Dataset, sampled: SampledMembers) -> Outline:
    """An outline with the same blocks, and with tiles and starts that suit the sample."""
    sizes = {**outline.analysis.sizes, **sample.sizes, **sample.cell_sizes}
    return outline if sampled.share == 1 else outline._replace(analysis=replace(outline.analysis, sizes=sizes))


def _without_rows(sample: Dataset, whole_data: WholeData, keys: Labels | None, unused: Collection[str]) -> Dataset:
    """The whole dataset as the driver has it: true sizes and shared values, and no values on the rows."""
    cut, sizes = whole_data.cut, whole_data.sizes
    plates = [plate for plate in cut.plates if plate in sizes]

    def less(arrays: Mapping[str, Any], is_cut: Callable[[str], bool], what: str) -> dict[str, Any]:
        return {name: LeftInPartitions(what.format(name)) if is_cut(name) else array for name, array in arrays.items()}

    return Dataset(
        {**sample.labels, **{p: range(sizes[p]) for p in plates}, **({} if keys is None else {cut.plate: keys})},
        less(sample.values, cut.divides, "the data of {!r}"),
        less(sample.seen, cut.divides, "the data of {!r}"),
        less(sample.parents, plates.__contains__, "the rows of plate {!r}"),
        less(sample.weights, plates.__contains__, "the weights of plate {!r}")
        | {plate: np.broadcast_to(1.0, sizes[plate]) for plate in plates if plate in unused},
        sample.aliases,
    )
