"""Minibatches of data in partitions. Each takes members from every partition, however the rows are sorted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ppl.conjugacy.batches import Batching, why_unsampled
from ppl.data.subsets import Subsets
from ppl.errors import ModelError
from ppl.inference.options import Options
from ppl.inference.start import Starter
from ppl.inference.stochastic import Batch, Batches
from ppl.partitioned.parts import Part, Rows, with_population
from ppl.partitioned.problem import Partitioned
from ppl.partitioned.scheduler import combined, each
from ppl.partitioned.start import starter_on_sample

MOST_HANDS = 2**17


class DealtBatches(Batches):
    """The members are dealt out once and kept, so that a step reads no rows but its own."""

    problem: Partitioned

    def __init__(self, problem: Partitioned, options: Options) -> None:
        rows, batching = problem.rows, problem.batching
        if reason := why_unsampled(batching):
            raise ModelError(f"method='svi' cannot take minibatches of plate {batching.plate!r}: {reason}. Use 'vb'.")
        super().__init__(problem, batching, sum(rows.lengths(batching.plate)), options)
        if self.count > (most := max(64, MOST_HANDS // len(rows.sizes))):
            raise ModelError(
                f"`batch_size={options.batch_size}` makes {self.count:,} steps a pass, each of which visits all "
                f"{len(rows.sizes):,} partitions. Give at least {-(-self.members // most):,}, or leave it out."
            )
        dealt = each(_Dealer(rows, batching, self.count, options.seed).hands, rows.parts)
        hands = [dealt.pluck(number).filter(None) for number in range(self.count)]
        kept, sizes = rows.scheduler.keep(hands, combined(_added, each(_sizes, dealt, rows.cut.plates)))
        self._batches = [problem.batch(bag, own, self.count) for bag, own in zip(kept, sizes, strict=True)]

    def everything(self) -> Batch:
        return Batch(self.problem, self.problem.unsolved)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        return (Batch(self._batches[number], self.problem.unsolved) for number in rng.permutation(self.count))

    def starter(self, rng: np.random.Generator) -> Starter:
        return starter_on_sample(self.problem, self.options)


class _Dealer:
    def __init__(self, rows: Rows, batching: Batching, count: int, seed: int) -> None:
        self.graph, self.plate, self.owners = rows.cut.graph, batching.plate, batching.owners
        self.population, self.runs, self.count, self.seed = batching.population, rows.runs(self.plate), count, seed

    def hands(self, part: Part) -> list[Part | None]:
        """Each partition deals on from where the last left off, so that the batches come out equal."""
        run, subsets = self.runs[part.number], Subsets(self.graph, part.counted, self.plate, self.owners)
        order = np.random.default_rng([self.seed, part.number]).permutation(run.stop - run.start)
        hands = (np.sort(order[(number - run.start) % self.count :: self.count]) for number in range(self.count))
        datasets = (with_population(subsets.of(h)[0], self.plate, self.population) if len(h) else None for h in hands)
        return [Part(part.number, dataset, dataset) if dataset else None for dataset in datasets]


def _sizes(hands: list[Part | None], plates: tuple[str, ...]) -> list[Counter[str]]:
    return [Counter({p: n for p, n in hand.dataset.sizes.items() if p in plates} if hand else {}) for hand in hands]


def _added(left: list[Counter[str]], right: list[Counter[str]]) -> list[Counter[str]]:
    return [Counter({plate: a[plate] + b[plate] for plate in {*a, *b}}) for a, b in zip(left, right, strict=True)]
