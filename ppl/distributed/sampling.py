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
from ppl.distributed.datasets import CutPlate, DataSummary, PartitionData, WholeData
from ppl.thresholds import thresholds

MOST_SAMPLED_NUMBERS = 2**25


class SampledMembers:
    """The members in the sample: the same share of every partition, so that the order of the rows does not matter."""

    def __init__(self, whole_data: WholeData, summaries: Sequence[DataSummary], seed: int) -> None:
        cut, self.seed = whole_data.cut, seed
        shared = (variable for variable in cut.graph.of_kind("latent", "param") if not cut.divides(variable.name))
        unknowns = sum(volume(variable.axes, whole_data.sizes) for variable in shared)
        wanted = max(
            thresholds.least_sampled_numbers, min(MOST_SAMPLED_NUMBERS, thresholds.sampled_per_unknown * unknowns)
        )
        self.share = min(
            1.0, max(wanted / sum(summary.numbers for summary in summaries), 1 / whole_data.sizes[cut.plate])
        )
        ends = accumulate(summary.sizes[cut.plate] for summary in summaries)
        self.runs = {
            summary.number: (end - summary.sizes[cut.plate], end) for summary, end in zip(summaries, ends, strict=True)
        }

    def of(self, number: int) -> Array:
        start, end = self.runs[number]
        count = round(self.share * end) - round(self.share * start)
        return np.sort(np.random.default_rng([self.seed, number]).choice(end - start, count, replace=False))

    def everywhere(self) -> Array:
        """The sampled members' positions in the whole plate."""
        return np.concatenate([start + self.of(number) for number, (start, _) in self.runs.items()])


@dataclass(frozen=True)
class RowSample:
    """The sampled rows of some partitions, and which members their observations use. Samples merge by addition."""

    used: Mapping[str, Array]
    """A mask on each shared plate, of the members that some observation depends on."""
    unused_rows: frozenset[str]
    """The cut plates that have unused members."""
    partly_needed: frozenset[str]
    """The unknowns on the cut plates that have steps after the last observation of a sequence."""
    needed: Mapping[str, Array]
    """The steps that some observation depends on, for each shared unknown along a chain that also has others."""
    samples: list[Dataset]

    @staticmethod
    def of(partition: PartitionData, whole_data: WholeData, sampled: SampledMembers) -> RowSample:
        cut, dataset = whole_data.cut, whole_data.imposed(partition.dataset)
        used = whole_data.used(dataset)
        labels = {plate: range(len(each)) if plate in cut.plates else each for plate, each in dataset.labels.items()}
        aliases = {plate: each for plate, each in dataset.aliases.items() if plate not in cut.plates}
        sample = replace(dataset, labels=labels, aliases=aliases)
        if sampled.share < 1:
            sample, _ = Subsets(cut.graph, sample, cut.plate, plates_within(cut.graph, cut.plate)).of(
                sampled.of(partition.number)
            )
        unused_rows = frozenset(plate for plate in cut.plates if plate in used and not used[plate].all())
        shared = {plate: mask for plate, mask in used.items() if plate not in cut.plates}
        needed = whole_data.needed(dataset)
        own = frozenset(filter(cut.divides, needed))
        return RowSample(shared, unused_rows, own, {name: needed[name] for name in needed.keys() - own}, [sample])

    def __add__(self, other: RowSample) -> RowSample:
        used = {plate: mask | other.used[plate] for plate, mask in self.used.items()}
        either = {name: mask | other.needed[name] for name, mask in self.needed.items() if name in other.needed}
        needed = {name: mask for name, mask in either.items() if not mask.all()}
        unused_rows, partly_needed = self.unused_rows | other.unused_rows, self.partly_needed | other.partly_needed
        return RowSample(used, unused_rows, partly_needed, needed, self.samples + other.samples)

    def sample(self, cut: CutPlate) -> Dataset:
        """The sample as one dataset. Gaps are filled anew, since a partition may have had nothing to fill them from."""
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
        """Each plate that has unused members, with the mask of the used ones if the plate is shared."""
        return {
            **dict.fromkeys(self.unused_rows),
            **{plate: mask for plate, mask in self.used.items() if not mask.all()},
        }
