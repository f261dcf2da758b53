"""Minibatches of data in partitions. Each takes members from every partition, however the rows are sorted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.conjugacy.batches import Batching, why_unsampled
from ppl.data.subsets import Subsets, with_population
from ppl.distributed.datasets import PartitionData, PartitionedRows
from ppl.distributed.problem import PartitionedProblem
from ppl.distributed.start import starter_on_sample
from ppl.errors import ModelError
from ppl.inference.init import Starter
from ppl.inference.minibatches import Batches, Minibatch
from ppl.inference.options import Options

MOST_SHARES = 2**17


class PartitionedBatches(Batches):
    """Minibatches whose members are assigned once and kept, so that a step reads no rows but its own."""

    problem: PartitionedProblem

    def __init__(self, problem: PartitionedProblem, options: Options) -> None:
        rows, batching = problem.rows, problem.batching
        if reason := why_unsampled(batching):
            raise ModelError(f"method='svi' cannot take minibatches of plate {batching.plate!r}: {reason}. Use 'vb'.")
        super().__init__(problem, batching, sum(rows.lengths(batching.plate)), options)
        if self.count > (most := max(64, MOST_SHARES // len(rows.sizes))):
            raise ModelError(
                f"`batch_size={options.batch_size}` makes {self.count:,} steps a pass, each of which visits all "
                f"{len(rows.sizes):,} partitions. Give at least {-(-self.members // most):,}, or leave it out."
            )
        dealt, shares = rows.partitions.then(_Dealer(rows, batching, self.count, options.seed).shares).kept(self.count)
        self._batches = []
        for place, share in enumerate(shares):
            sizes = {number: own[place] for number, own in dealt if own[place]}
            total = {plate: sum(own[plate] for own in sizes.values()) for plate in sizes[min(sizes)]}
            self._batches.append(problem.batch(share.among(sizes), total, self.count))

    def everything(self) -> Minibatch:
        return Minibatch(self.problem, self.problem.unsolved)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Minibatch]:
        return (Minibatch(self._batches[n], self._batches[n].unsolved) for n in rng.permutation(self.count))

    def starter(self, rng: np.random.Generator) -> Starter:
        return starter_on_sample(self.problem, self.options)


class _Dealer:
    """Deals the members of a partition among the minibatches, at random."""

    def __init__(self, rows: PartitionedRows, batching: Batching, count: int, seed: int) -> None:
        self.graph, self.plate, self.owners = rows.cut.graph, batching.plate, batching.owners
        self.population, self.runs, self.count, self.seed = batching.population, rows.runs(self.plate), count, seed

    def shares(self, partition: PartitionData) -> tuple[Any, ...]:
        """The sizes of a partition's shares, then each share. Dealing runs on across partitions, to keep sizes even."""
        run, subsets = self.runs[partition.number], Subsets(self.graph, partition.counted, self.plate, self.owners)
        order = np.random.default_rng([self.seed, partition.number]).permutation(run.stop - run.start)
        members = (np.sort(order[(place - run.start) % self.count :: self.count]) for place in range(self.count))
        # Each share is its own population, since the driver scales the sums up.
        shares = [with_population(subsets.of(m)[0], self.population, len(m)) if len(m) else None for m in members]
        sizes = [
            share and {p: n for p, n in share.sizes.items() if p in (self.plate, *self.owners)} for share in shares
        ]
        return [(partition.number, sizes)], *(
            share and PartitionData(partition.number, share, share) for share in shares
        )
