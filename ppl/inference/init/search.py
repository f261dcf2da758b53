"""The search for a higher maximum than the one that a first ascent has reached.

Other starts race the first until three agree. Then moves are tried on the winner, and each is kept if it raises the
ELBO. The search ends when it has no move left, or has spent its allowance of sweeps on trials that failed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init.context import all_components
from ppl.inference.init.moves import by_turns, mover_of
from ppl.inference.init.racing import MOST_SWEEPS, chase, resolution
from ppl.inference.init.recutting import recuts
from ppl.inference.init.strategies import Starts
from ppl.inference.problem import Factors, Problem
from ppl.thresholds import thresholds

MOST_RACERS, AGREEING = 8, 3
# ELBOs within this many resolutions of each other are the same maximum.
SAME = 5.0
# The search goes round again unless the two best racers are this near, in nats, and moves did not take the best far.
# It also does while racers neither agree nor all lie that close, which is the sign of many maxima.
NEAR, FAR = 20.0, 100.0
# How many moves may fail in a round: where the racers agree, and where they do not.
FEW_FAILURES, MOST_FAILURES = 3, 20
# A search may waste a sweep for every so many observed values, within these limits.
VALUES_PER_SWEEP, WASTED_SWEEPS = 8, (200, 1200)
# A search that could afford fewer sweeps than this is not begun.
FEWEST_SWEEPS = 40
# Trials that succeed are not charged, but all trials together take at most this many allowances.
MOST_ALLOWANCES = 3
# The best ascent is taken to keep up its latest gain for at most this many sweeps.
HORIZON = 10


def sweep_work(problem: Problem, share: float = 1.0) -> float:
    """Estimate the operations of a sweep on a share of the rows. Python's own work on a block counts as a million."""
    analysis = problem.analysis
    components = sum(analysis.sizes[each.plate] for each in all_components(problem) if not each.is_labelled)
    solved = (block for block in analysis.blocks if block.name not in problem.plan.factored)
    products = 16 * problem.observations / share * components + sum(
        block.cost(analysis.sizes).flops for block in solved
    )
    return 1e6 * len(analysis.blocks) + share * min(analysis.flops, products)


def allowance(problem: Problem, passes: int, sample: Problem | None = None) -> int:
    """Return the sweeps, of a problem or of its sample, that a search may waste after a fit has taken `passes`.

    It may take as much work as the fit has, within limits. Small data has few nats at stake, and gets fewer sweeps.
    """
    work = np.clip(passes * sweep_work(problem), thresholds.least_search_work, 3 * thresholds.least_search_work)
    each = sweep_work(sample, sample.observations / problem.observations) if sample else sweep_work(problem)
    sweeps = int(min(work / each, np.clip(problem.observations / VALUES_PER_SWEEP, *WASTED_SWEEPS)))
    return sweeps if sweeps >= FEWEST_SWEEPS else 0


class OptimumSearch:
    """One search from a settled ascent. `best` is the highest ascent so far."""

    def __init__(self, starts: Starts, first: CoordinateAscent, sweeps: int, rng: np.random.Generator) -> None:
        self.starts, self.context, self.best, self.rng = starts, starts.context, first, rng
        self.allowed, self.spent, self.wasted = sweeps, 0, 0
        self.racers = [first.score.elbo]
        """The ELBO that each start has reached."""
        self.same = SAME * resolution(first.problem)

    def run(self) -> CoordinateAscent:
        while True:
            self._race()
            self._move(FEW_FAILURES if self._racers_within(self.same) >= AGREEING else MOST_FAILURES)
            second, first = sorted(self.racers)[-2:]
            is_confirmed = first - second < max(NEAR, self.same) and self.best.score.elbo - first < FAR
            is_rugged = self._racers_within(self.same) < AGREEING and self._racers_within(FAR) < len(self.racers)
            if (is_confirmed and not is_rugged) or not self._has_sweeps():
                return self.best

    def _racers_within(self, nats: float) -> int:
        return sum(bound > self.best.score.elbo - nats for bound in self.racers)

    def _has_sweeps(self, share: float = 1.0) -> bool:
        return self.wasted < share * self.allowed and self.spent < share * MOST_ALLOWANCES * self.allowed

    def _race(self) -> None:
        """Race more starts, with up to half of the sweeps that are left, until enough have reached the best maximum."""
        share = (1 + self.wasted / self.allowed) / 2
        for attempt in range(len(self.racers), len(self.racers) + MOST_RACERS - 1):
            self.racers.append(self._try(partial(self.starts.start, attempt, self.rng)))
            if self._racers_within(self.same) >= AGREEING or not self._has_sweeps(share):
                return

    def _move(self, most_failures: int) -> None:
        """Try moves on the best ascent. After one succeeds the list is made anew, less those that have failed."""
        failed, trials = set[Hashable](), self._trials()
        while trials and self._has_sweeps() and len(failed) < most_failures:
            (key, start), before = trials.pop(0), self.best
            if key not in failed:
                self._try(start)
                if self.best is before:
                    failed.add(key)
                else:
                    trials, most_failures = self._trials(), MOST_FAILURES

    def _trials(self) -> list[tuple[Hashable, Callable[[], Factors]]]:
        q, plates = self.best.score.q, self.context.components
        cuts = [trial for each in plates for trial in recuts(self.starts, each, q, self.rng)]
        movers = (mover_of(self.starts, each, q, self.rng) for each in plates)
        return cuts + by_turns(*(mover.trials() for mover in movers if mover))

    def _try(self, start: Callable[[], Factors]) -> float:
        """Climb from a start, keep the ascent if it is the best, and return its ELBO."""
        context, formed = self.context, self.starts.forming.passes
        target = self.best.score.elbo + self.same
        try:
            rival = chase(CoordinateAscent(context.problem, start(), context.held, context.fresh), target)
        except (Improper, np.linalg.LinAlgError):  # as when a component is left with one row
            self.spent, self.wasted = self.spent + MOST_SWEEPS // 4, self.wasted + MOST_SWEEPS // 4
            return -math.inf
        # The best may still be rising, and a rival must beat what as many more sweeps would make of it.
        target += min(len(rival.history), HORIZON) * float(np.diff(self.best.history[-2:]).sum())
        sweeps, has_won = rival.passes + self.starts.forming.passes - formed, target < rival.score.elbo < math.inf
        self.spent, self.wasted = self.spent + sweeps, self.wasted + sweeps * (not has_won)
        self.best = rival if has_won else self.best
        return rival.score.elbo
