"""The last pass before a fit: a sample of the rows for its start, and the members that no observation depends on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ppl.blocks.base.block import volume
from ppl.conjugacy.batches import plates_within
from ppl.data.dataset import Dataset
from ppl.data.given import plates_of, support_of
from ppl.data.labels import Array
from ppl.data.subsets import Subsets, end_to_end
from ppl.data.values import filled
from ppl.distributed.parts import Cut, Form, Note, Part

# In numbers held. The sample has at least the first, and the second for each shared unknown, up to the third.
LEAST_SAMPLE, SAMPLE_PER_UNKNOWN, MOST_SAMPLE = 2**20, 24, 2**25


class Picks:
    """The same share of the members of every partition, so that it does not matter how the rows are sorted."""

    def __init__(self, form: Form, notes: Sequence[Note], seed: int) -> None:
        cut, self.seed = form.cut, seed
        shared = (variable for variable in cut.graph.of_kind("latent", "param") if not cut.divides(variable.name))
        unknowns = sum(volume(variable.axes, form.sizes) for variable in shared)
        wanted = max(LEAST_SAMPLE, min(MOST_SAMPLE, SAMPLE_PER_UNKNOWN * unknowns))
        self.share = min(1.0, max(wanted / sum(note.numbers for note in notes), 1 / form.sizes[cut.plate]))
        ends = accumulate(note.sizes[cut.plate] for note in notes)
        self.runs = {note.number: (end - note.sizes[cut.plate], end) for note, end in zip(notes, ends, strict=True)}

    def of(self, number: int) -> Array:
        start, end = self.runs[number]
        count = round(self.share * end) - round(self.share * start)
        return np.sort(np.random.default_rng([self.seed, number]).choice(end - start, count, replace=False))

    def everywhere(self) -> Array:
        """Their positions in the whole plate."""
        return np.concatenate([start + self.of(number) for number, (start, _) in self.runs.items()])


@dataclass(frozen=True)
class Probe:
    used: Mapping[str, Array]
    """For each shared plate, the members that some observation depends on."""
    unused_rows: frozenset[str]
    """The cut plates that have any others."""
    samples: list[Dataset]

    @staticmethod
    def of(part: Part, form: Form, picks: Picks) -> Probe:
        cut, dataset = form.cut, form.imposed(part.dataset)
        used = form.used(dataset)
        labels = {plate: range(len(each)) if plate in cut.plates else each for plate, each in dataset.labels.items()}
        aliases = {plate: each for plate, each in dataset.aliases.items() if plate not in cut.plates}
        sample = replace(dataset, labels=labels, aliases=aliases)
        if picks.share < 1:
            sample, _ = Subsets(cut.graph, sample, cut.plate, plates_within(cut.graph, cut.plate)).of(
                picks.of(part.number)
            )
        unused_rows = frozenset(plate for plate in cut.plates if plate in used and not used[plate].all())
        return Probe({plate: mask for plate, mask in used.items() if plate not in cut.plates}, unused_rows, [sample])

    def __add__(self, other: Probe) -> Probe:
        used = {plate: mask | other.used[plate] for plate, mask in self.used.items()}
        return Probe(used, self.unused_rows | other.unused_rows, self.samples + other.samples)

    def sample(self, cut: Cut) -> Dataset:
        """Its gaps are filled anew, since a partition may have had nothing to fill them from."""
        graph, sample = cut.graph, end_to_end(cut.graph, cut.plates, self.samples)
        refilled = {
            name: filled(
                repr(name), support_of(graph[name]), sample.values[name], ~seen, plates_of(graph[name]), sample
            )
            for name, seen in sample.seen.items()
            if seen.any()
        }
        return replace(sample, values={**sample.values, **refilled})

    @property
    def unused(self) -> dict[str, Array | None]:
        """Each plate that has idle members, with the mask of its others if it is shared."""
        return {
            **dict.fromkeys(self.unused_rows),
            **{plate: mask for plate, mask in self.used.items() if not mask.all()},
        }
