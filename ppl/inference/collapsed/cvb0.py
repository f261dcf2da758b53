"""Collapsed variational Bayes to zeroth order, CVB0 (Asuncion et al., 2009)."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.errors import DataError
from ppl.inference.collapsed.counting import IMPOSSIBLE, Counting
from ppl.inference.collapsed.rows import Rows
from ppl.inference.init import Starter
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.run import Run, check_bound
from ppl.inference.stopping import default_tolerance, remaining_gain, rounding
from ppl.numerics.arrays import Array

# A lane has its own copy of the counts, and is worth that once its rows touch this many times as many cells.
MOST_LANES, LANE_WORK, LEAST_LANE_WORK = 16, 8, 2**21
# The last digit of a probability, which is kept in single precision.
ROUNDING = 2e-7
MOST_SETTLING_SWEEPS = 50
# The sd of the logs of a starting table. No choice is ever ruled out here, so a bold start is safe, and faster.
JITTER = 1.3
NO_DRAWS = np.empty(0, np.int32), np.empty(0, np.intp), np.empty(0)


class CVB0:
    """One run. Each row keeps its probabilities, and the tables keep the sums of those."""

    def __init__(self, problem: Problem, start: Factors) -> None:
        self.problem, self.counting = problem, Counting(problem, start)
        self.counts = self.counting.tables.flat(self.counting.priors)
        self.r = [np.zeros(rows.states_in_all, np.float32) for rows in self.counting.rows]
        self.rest, self.rest_has_settled = self.counting.first, not self.counting.collapse.others
        self._logits, self._opening = self.counting.first_logits, self.counting.opening(start)
        self.members = sum(len(rows.options) - 1 for rows in self.counting.rows)
        self.moves: list[float] = []
        """How far the average row moved in each sweep, in total variation."""

    @property
    def movement(self) -> float:
        """In an average sweep of the last tenth of the run, so that one quiet sweep does not end it."""
        window = max(2, len(self.moves) // 10)
        return float(np.mean(self.moves[-window:])) if len(self.moves) > window else math.inf

    def step(self, settle: bool) -> None:
        """With `settle`, the other blocks run on until they converge, since the rows need not show that they move."""
        if self.moves and self.counting.collapse.others:
            self._update_rest(MOST_SETTLING_SWEEPS if settle else 1)
        moved = sum(map(self._visit, self.counting.rows, self.r, self._logits))
        if not math.isfinite(moved):
            raise DataError(IMPOSSIBLE)
        self.moves.append(moved / 2 / max(self.members, 1))

    def _update_rest(self, most_sweeps: int) -> None:
        selectors, bounds, observations = self.counting.selectors(self.r), list[float](), self.problem.observations
        self.rest_has_settled = False
        while len(bounds) < most_sweeps and not self.rest_has_settled:
            self.rest = self.counting.rest(self.rest.others | selectors)
            check_bound(self.rest.bound)
            bounds.append(self.rest.bound)
            left = remaining_gain(bounds, rounding(self.rest.bound, observations))
            self.rest_has_settled = left < default_tolerance(observations, 1, 0)
        self._logits = self.counting.logits(self.rest)

    def _visit(self, rows: Rows, r: Array, logits: Array) -> float:
        """Each lane sees the others' rows as they were before the sweep. Their number depends on the data alone."""
        from ppl.numerics.kernels.collapsed import visit

        affordable = r.size / max(LANE_WORK * self.counts.size, LEAST_LANE_WORK)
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

    def factors(self, is_kept: bool) -> Factors:
        """Unless they are to be kept while the run goes on, the selectors' factors share its arrays."""
        selectors = self.counting.selectors([r.copy() for r in self.r] if is_kept else self.r)
        return self.rest.others | self.counting.posteriors(self.counts) | selectors


def default_movement(members: int, sweeps: int) -> float:
    """Rounding, where that comes quickly. Among many rows a few go on changing sides for ever, so it loosens."""
    return min(1e-3, max(ROUNDING, 1e-3 * min(1.0, members / 1e4) * (sweeps / 100) ** 2))


def averaging_runs(problem: Problem, options: Options) -> Run:
    problem.compiler.collapse(problem.analysis)
    starter = Starter(problem, options)

    def run(rng: np.random.Generator) -> Iterator[Solution]:
        averaging, is_still = CVB0(problem, starter.unswept(rng, JITTER)), False
        for sweeps in range(1, options.max_sweeps + 1):
            averaging.step(settle=is_still)
            tolerance = default_movement(averaging.members, sweeps) if options.tol is None else options.tol
            is_still = averaging.movement < tolerance
            converged = is_still and averaging.rest_has_settled
            yield Solution(problem, averaging.factors(options.callback is not None), (), converged, unscored=sweeps)
            if converged:
                return

    return run
