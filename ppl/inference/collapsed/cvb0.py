"""Collapsed variational Bayes to zeroth order, CVB0 (Asuncion et al., 2009)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.conjugacy.method import MEAN_FIELD
from ppl.errors import DataError
from ppl.inference.backend import Backend
from ppl.inference.collapsed.counting import IMPOSSIBLE, Counting, Rest
from ppl.inference.collapsed.plan import collapse_for, collapsed_source
from ppl.inference.collapsed.rows import CountedRows
from ppl.inference.driver import Driver
from ppl.inference.init import Starter
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.run import Run, ascend, check_elbo, until_done
from ppl.inference.stopping import default_tolerance, iterate, remaining_gain, rounding
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

# A lane has its own copy of the counts, and is worth that once its rows touch this many times as many cells.
MOST_LANES, LANE_WORK = 16, 8
# The last digit of a probability, which is kept in single precision.
ROUNDING = 2e-7
MOST_SETTLING_SWEEPS = 50
# The sd of the logs of a starting table. No choice is ever ruled out here, so a bold start is safe, and faster.
JITTER = 1.3
NO_DRAWS = np.empty(0, np.int32), np.empty(0, np.intp), np.empty(0)


class CVB0:
    """One run. Each row keeps its probabilities, and the tables keep the sums of those."""

    def __init__(self, problem: Problem, start: Factors, options: Options) -> None:
        self.problem, self.options, self.counting = problem, options, Counting(problem, start)
        self.counts = self.counting.tables.flat(self.counting.priors)
        self.r = [np.zeros(rows.states_in_all, np.float32) for rows in self.counting.rows]
        self.rest, self.rest_has_settled = self.counting.first, not self.counting.collapse.others
        self._logits, self._opening = self.counting.first_logits, self.counting.opening(start)
        self.members = sum(len(rows.options) - 1 for rows in self.counting.rows)
        self.moves: list[float] = []
        """How far the average row moved in each sweep, in total variation."""

    @property
    def is_still(self) -> bool:
        """Whether the rows moved little in an average sweep of the last tenth of the run. One may be quiet by luck."""
        sweeps, window = len(self.moves), max(2, len(self.moves) // 10)
        tolerance = default_movement(self.members, sweeps) if self.options.tol is None else self.options.tol
        return sweeps > window and float(np.mean(self.moves[-window:])) < tolerance

    def step(self) -> None:
        """Once the rows are still, the other blocks run on until they converge: the rows need not show them moving."""
        if self.moves and self.counting.collapse.others:
            self._update_rest(MOST_SETTLING_SWEEPS if self.is_still else 1)
        moved = sum(map(self._visit, self.counting.rows, self.r, self._logits))
        if not math.isfinite(moved):
            raise DataError(IMPOSSIBLE)
        self.moves.append(moved / 2 / max(self.members, 1))

    def _update_rest(self, most_sweeps: int) -> None:
        selectors, elbos, observations = self.counting.selectors(self.r), list[float](), self.problem.observations

        def sweep(rest: Rest, count: int) -> Rest:
            rest = self.counting.rest(rest.others | selectors)
            check_elbo(rest.elbo)
            elbos.append(rest.elbo)
            return rest

        def is_moving(before: Rest, after: Rest) -> bool:
            return remaining_gain(elbos, rounding(after.elbo, observations)) >= default_tolerance(observations, 1, 0)

        self.rest, self.rest_has_settled = iterate(sweep, self.rest, is_moving, most_sweeps)
        self._logits = self.counting.logits(self.rest)

    def _visit(self, rows: CountedRows, r: Array, logits: Array) -> float:
        """Each lane sees the others' rows as they were before the sweep. Their number depends on the data alone."""
        from ppl.numerics.kernels.collapsed import visit

        affordable = r.size / max(LANE_WORK * self.counts.size, thresholds.least_lane_work)
        lanes = 2 ** int(math.log2(min(max(affordable, 1), MOST_LANES)))
        edges = np.searchsorted(rows.options, np.linspace(0, len(rows.row), lanes + 1))

        def run(lane: int) -> tuple[Array, float]:
            counts = self.counts.copy() if lanes > 1 else self.counts
            read = counts if self.moves else self._opening
            arguments = rows.arguments(slice(edges[lane], edges[lane + 1]))
            return counts, visit(read, counts, r, *NO_DRAWS, logits, *arguments)

        results = iter((self.problem.data.map if lanes > 1 else map)(run, range(lanes)))
        merged, moved = next(results)
        for counts, change in results:
            counts -= self.counts
            merged += counts
            moved += change
        self.counts = merged
        return moved

    def so_far(self) -> Solution:
        """Unless a callback may keep them while the run goes on, the selectors' factors share its arrays."""
        selectors = self.counting.selectors([r.copy() for r in self.r] if self.options.callback else self.r)
        factors = self.rest.others | self.counting.posteriors(self.counts) | selectors
        return Solution(self.problem, factors, (), self.is_still and self.rest_has_settled, unscored=len(self.moves))


def default_movement(members: int, sweeps: int) -> float:
    """Rounding, where that comes quickly. Among many rows a few go on changing sides for ever, so it loosens."""
    return min(1e-3, max(ROUNDING, 1e-3 * min(1.0, members / 1e4) * (sweeps / 100) ** 2))


def collapsed_runs(problem: Problem, options: Options, backend: Backend) -> Run:
    collapse_for(problem.compiler, problem.analysis)  # so that a refusal comes before any start is sought
    starter = Starter(problem, options)

    def run(rng: np.random.Generator, attempt: int) -> Iterator[Solution]:
        cvb0 = CVB0(problem, starter.unswept(rng, JITTER), options)
        return until_done(cvb0.step, cvb0.so_far, options)

    return run


COLLAPSED_VB = Driver(
    replace(MEAN_FIELD, collapses=True, checkpoints=False, runs_on_partitions=False),
    partial(ascend, runs_of=collapsed_runs),
    source=collapsed_source,
)
