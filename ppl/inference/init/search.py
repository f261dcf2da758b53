"""The search for a higher maximum than the one that a first ascent has reached.

Other starts race the first until three agree. Then moves are tried on the winner, and each is kept if it raises the
ELBO. The search ends when it has no move left, or has spent its allowance of sweeps on trials that failed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init.context import all_components
from ppl.inference.init.moves import Move, Mover, by_turns, mover_of
from ppl.inference.init.racing import MOST_SWEEPS, chase, recent_gain, resolution
from ppl.inference.init.strategies import Starts
from ppl.inference.problem import Factors, Problem
from ppl.thresholds import thresholds

MOST_RACERS, AGREEING = 8, 3
# ELBOs within this many resolutions of each other are the same maximum.
SAME = 5.0
# The search goes round again unless two racers have come within this many nats of the best.
NEAR = 20.0
# Where the racers agree, only this many moves may fail.
FEW_FAILURES = 3
# With fewer sweeps than the first there is no search, and it never wastes more than the second.
FEWEST_SWEEPS, MOST_WASTED = 40, 1200
# Trials that succeed are not charged, but all trials together take at most this many allowances.
MOST_ALLOWANCES = 3


def sweep_work(problem: Problem, share: float = 1.0) -> float:
    """Estimate the operations of a sweep on a share of the rows. Python's own work on a block counts as a million."""
    analysis = problem.analysis
    components = sum(analysis.sizes[each.plate] for each in all_components(problem))
    solved = (block for block in analysis.blocks if block.name not in problem.plan.factored)
    products = 16 * problem.observations / share * components + sum(
        block.cost(analysis.sizes).flops for block in solved
    )
    return 1e6 * len(analysis.blocks) + share * min(analysis.flops, products)


def allowance(work_so_far: float, work_of_sweep: float) -> int:
    """Return the sweeps that a search may waste: as much work as the fit has taken, within limits."""
    work = min(max(work_so_far, thresholds.least_search_work), 4 * thresholds.least_search_work)
    sweeps = min(int(work / work_of_sweep), MOST_WASTED)
    return sweeps if sweeps >= FEWEST_SWEEPS else 0


class Search:
    """One search from a settled ascent. `best` is the highest ascent so far."""

    def __init__(self, starts: Starts, first: CoordinateAscent, sweeps: int, rng: np.random.Generator) -> None:
        self.starts, self.context, self.best, self.rng = starts, starts.context, first, rng
        self.allowed, self.spent, self.wasted = sweeps, 0, 0
        self.racers = [first.score.bound]
        """The ELBO that each start has reached."""
        self.same = SAME * resolution(first.problem)

    def run(self) -> CoordinateAscent:
        while True:
            self._race()
            self._move(FEW_FAILURES if self._racers_within(self.same) >= AGREEING else math.inf)
            if self._racers_within(max(NEAR, self.same)) >= 2 or not self._has_sweeps():
                return self.best

    def _racers_within(self, nats: float) -> int:
        return sum(bound > self.best.score.bound - nats for bound in self.racers)

    def _has_sweeps(self, share: float = 1.0) -> bool:
        return self.wasted < share * self.allowed and self.spent < share * MOST_ALLOWANCES * self.allowed

    def _race(self) -> None:
        """Race more starts, with up to half of the sweeps that are left, until enough have reached the best maximum."""
        share = (1 + self.wasted / self.allowed) / 2
        for attempt in range(len(self.racers), len(self.racers) + MOST_RACERS - 1):
            self.racers.append(self._try(partial(self.starts.start, attempt, self.rng)))
            if self._racers_within(self.same) >= AGREEING or not self._has_sweeps(share):
                return

    def _move(self, most_failures: float) -> None:
        failed, moves = set[tuple[str, Move]](), self._moves()
        while moves and self._has_sweeps() and len(failed) < most_failures:
            (mover, move), before = moves.pop(0), self.best
            if (mover.components.plate, move) not in failed:
                self._try(partial(mover.moved, move))
                if self.best is before:
                    failed.add((mover.components.plate, move))
                else:
                    moves, most_failures = self._moves(), math.inf

    def _moves(self) -> list[tuple[Mover, Move]]:
        movers = (mover_of(self.starts, each, self.best.score.q, self.rng) for each in self.context.components)
        return by_turns(*([(mover, move) for move in mover.moves()] for mover in movers if mover))

    def _try(self, start: Callable[[], Factors]) -> float:
        """Climb from a start, keep the ascent if it is the best, and return its ELBO."""
        context, formed = self.context, self.starts.forming.passes
        # The best may still be rising, and a rival must beat where it is heading.
        target = self.best.score.bound + self.same + min(5 * recent_gain(self.best), 20 * self.same)
        try:
            rival = chase(CoordinateAscent(context.problem, start(), context.held, context.fresh), target - self.same)
        except (Improper, np.linalg.LinAlgError):  # as when a component is left with one row
            self.spent, self.wasted = self.spent + MOST_SWEEPS // 4, self.wasted + MOST_SWEEPS // 4
            return -math.inf
        sweeps, has_won = rival.passes + self.starts.forming.passes - formed, target < rival.score.bound < math.inf
        self.spent, self.wasted = self.spent + sweeps, self.wasted + sweeps * (not has_won)
        self.best = rival if has_won else self.best
        return rival.score.bound
