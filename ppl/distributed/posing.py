"""From Dask data to a problem, in three passes: for the labels, for the gaps and sizes, and for a sample."""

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
from ppl.distributed.absent import Absent
from ppl.distributed.parts import Cut, Form, Note, Part, Rows, with_population
from ppl.distributed.pieces import Pieces, pieces_of
from ppl.distributed.problem import Partitioned
from ppl.distributed.roster import Census, census_of
from ppl.distributed.sampling import Picks, Probe
from ppl.distributed.scattered import Scattered
from ppl.distributed.scheduler import Scheduler
from ppl.errors import DataError, ModelError
from ppl.inference.options import Options
from ppl.inference.pattern import counting
from ppl.inference.problem import Compiler, Outline


def pose(
    compiler: Compiler, data: Any, weights: Mapping[str, Any] | None, choices: Choices, options: Options
) -> Partitioned:
    """Cut along the outermost plate whose members each lie in one partition, and that the model lets be cut."""
    graph = compiler.graph
    if choices.method == "gibbs" or choices.collapse:
        asked = "`collapse=`" if choices.collapse else "method='gibbs'"
        raise ModelError(
            f"{asked} needs all the rows in memory. With Dask data, use method='vb', 'em', 'map' or 'svi'."
        )
    pieces = pieces_of(graph, data, weights, Scheduler.current(options.threads))
    census, lineage, reasons = census_of(pieces), graph.lineage(pieces.plate), []
    for plate in lineage if census.keys and len(lineage) == 2 else lineage[:1]:
        astride = census.why_astride(plate) if census.keys and plate == lineage[0] else None
        found = astride or why_tied(graph, plate, plates_within(graph, plate))
        posed = found or _along(Cut(graph, plate), compiler, pieces, census, choices, options)
        if not isinstance(posed, str):
            return posed
        reasons.append(f"Plate {plate!r} cannot be cut into partitions: {posed}.")
    if census.keys and census.why_astride(lineage[0]):
        raise DataError(
            f"{' '.join(reasons)} Give a table with each {lineage[0]!r} whole in one partition, and all of its data in "
            "that table."
        )
    raise ModelError(f"{' '.join(reasons)} Give the data in memory, with .compute().")


def _along(
    cut: Cut, compiler: Compiler, pieces: Pieces, census: Census, choices: Choices, options: Options
) -> Partitioned | str:
    """The problem, or why there is none."""
    graph, given = cut.graph, pieces.each.among(census.values)
    keys = simplified(joined(census.keys)) if census.keys and cut.plate == graph.lineage(cut.plate)[0] else None
    parts = given.then(Part.of, given.where.constant(census.roster(graph, cut.plate)))
    notes: list[Note] = parts.then(Note.of, cut).pieces()
    form = Form.of(notes, cut, keys is not None)
    picks = Picks(form, notes, options.seed)
    probe: Probe = parts.then(Probe.of, form, picks).total()

    pattern = replace(form.pattern, unused=frozenset(probe.unused))
    analysis = compiler.analysis(pattern, form.sizes, choices)
    along = partial(Batching, analysis, cut.plate, plates_within(graph, cut.plate))
    if reason := why_uncut(batching := compiler.once((analysis, Cut, cut.plate), along)):
        return reason

    outline, sample = Outline(compiler, pattern, analysis), probe.sample(cut)
    whole = _without_rows(sample, form, keys, probe.unused)
    counted = counting(whole, {plate: mask for plate, mask in probe.unused.items() if mask is not None})
    sample = replace(sample, labels=whole.labels) if picks.share == 1 else sample
    on_sample = _sized(outline, sample, picks).on(sample, form.finished(Part(0, sample, sample), probe.unused).counted)

    parts = _placed(parts.then(_finished, form, probe.unused, batching.population), 8 * sum(n.numbers for n in notes))
    sizes = {note.number: {plate: note.sizes[plate] for plate in form.sizes} for note in notes}
    rows = Rows(parts, sizes, len(pieces.each.where.numbers), cut, keys is not None)
    apart = sample.count(v.name for v in graph.of_kind("observed") if not cut.divides(v.name))
    return Partitioned(
        outline.on(whole, with_population(counted, cut.plate, batching.population)),
        on_sample,
        picks.everywhere(),
        batching,
        rows,
        apart + sum(note.observations for note in notes),
    )


def _finished(part: Part, form: Form, unused: Mapping[str, Array | None], population: str) -> Part:
    part = form.finished(part, unused)
    return Part(part.number, part.dataset, with_population(part.counted, form.cut.plate, population))


def _placed(parts: Scattered, size: int) -> Scattered:
    """Parts stay in memory if that many bytes can. Otherwise each pass reads them again."""
    scheduler = parts.where.scheduler
    if size <= scheduler.room():
        return parts.then(lambda part: (0, part)).kept(1)[1][0]
    return replace(parts, where=replace(parts.where, scheduler=replace(scheduler, spills=not scheduler.client)))


def _sized(outline: Outline, sample: Dataset, picks: Picks) -> Outline:
    """The same blocks, with tiles and starts that suit the sample."""
    sizes = {**outline.analysis.sizes, **sample.sizes, **sample.cell_sizes}
    return outline if picks.share == 1 else outline._replace(analysis=replace(outline.analysis, sizes=sizes))


def _without_rows(sample: Dataset, form: Form, keys: Labels | None, unused: Collection[str]) -> Dataset:
    """Results ask which members are idle of every plate that has some. On a cut plate, only the partitions know."""
    cut, sizes = form.cut, form.sizes
    plates = [plate for plate in cut.plates if plate in sizes]

    def less(arrays: Mapping[str, Any], is_cut: Callable[[str], bool], what: str) -> dict[str, Any]:
        return {name: Absent(what.format(name)) if is_cut(name) else array for name, array in arrays.items()}

    return Dataset(
        {**sample.labels, **{p: range(sizes[p]) for p in plates}, **({} if keys is None else {cut.plate: keys})},
        less(sample.values, cut.divides, "the data of {!r}"),
        less(sample.seen, cut.divides, "the data of {!r}"),
        less(sample.parents, plates.__contains__, "the rows of plate {!r}"),
        less(sample.weights, plates.__contains__, "the weights of plate {!r}")
        | {plate: np.broadcast_to(1.0, sizes[plate]) for plate in plates if plate in unused},
        sample.aliases,
    )
