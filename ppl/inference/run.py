"""A whole fit: starts, sweeps until it stops, and restarts."""

from __future__ import annotations

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.blocks.base.block import volume
from ppl.blocks.base.factor import Improper, NoMaximum, Score
from ppl.codegen.runtime.workspace import tiles_run_by
from ppl.errors import ConvergenceWarning, DataError, ModelError, listed
from ppl.inference.boundary import lost_in_rounding, no_maximum, survivors
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init import Starter
from ppl.inference.journal import State
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.runaway import running_off
from ppl.inference.stopping import default_tolerance
from ppl.inference.threads import workers
from ppl.ir.functions import LOG_IMPOSSIBLE

SECONDS_BEFORE_BAR = 2.0

Run = Callable[[np.random.Generator], Iterator[Solution]]
"""From a new start, the solution after each sweep."""


def ascents(problem: Problem, options: Options) -> Run:
    """Coordinate ascent on the bound."""
    starter = Starter(problem, options)
    return lambda rng: climb(resumed(problem, options) or starter.start(rng), options)


def ascend(
    problem: Problem,
    options: Options,
    watch: Callable[[Solution], object] | None = None,
    method: Callable[[Problem, Options], Run] = ascents,
) -> Solution:
    """The best of a method's runs. `watch` sees the solution so far after each sweep."""
    journal = options.journal
    ended, earlier = journal.earlier if journal else (0, None)
    runs = [_unpacked(problem, earlier)] if earlier else []
    with running(problem, options.threads), progress_bar(problem, options) as report:

        def run(sweeps: Run, seed: np.random.SeedSequence) -> None:
            runs[:] = [_best(runs)] if runs else []
            finished = len(runs)
            if journal:
                journal.begin(seed.spawn_key[0], _packed(runs[0]) if runs else None)
            try:
                for solution in sweeps(np.random.default_rng(seed)):
                    runs[finished:] = [solution]
                    report(solution)
                    if watch:
                        watch(solution)
            except NoMaximum:
                del runs[finished:]
                if not runs:
                    raise

        try:
            seeds = np.random.SeedSequence(options.seed).spawn(options.restarts)[ended:]
            survivors(partial(run, method(problem, options)), seeds)
        except KeyboardInterrupt:
            if not runs:
                raise
            _warn(f"The fit was interrupted after {runs[-1].sweeps} sweeps, so it has not converged.")
            return replace(_best(runs), converged=False)
        best = _best(runs)
        if best.converged and lost_in_rounding(best):
            _warn("Rounding errors stopped the fit before it converged. Centre and scale the inputs.")
            return replace(best, converged=False)
        if best.history and options.tol != 0 and (names := running_off(best)):
            _warn(f"The estimate of {listed(names)} runs off: the ELBO has no maximum. Give it a prior.")
            return replace(best, converged=False)
    if not best.converged and options.tol != 0:
        _warn(f"The fit has not converged after {best.sweeps} sweeps. Raise `max_sweeps=`, or pass `init=fit`.")
    return best


def climb(ascent: CoordinateAscent, options: Options) -> Iterator[Solution]:
    """The solution after each sweep, to the last."""
    problem = ascent.problem
    unknowns = (
        u for block in problem.analysis.blocks if block.name not in problem.plan.transient for u in block.unknowns
    )
    parameters = sum(volume(unknown.axes, problem.analysis.sizes) for unknown in unknowns)
    default = partial(default_tolerance, problem.observations, parameters)

    def so_far() -> Solution:
        tolerance = default(len(ascent.history)) if options.tol is None else options.tol
        return Solution(problem, ascent.score.q, tuple(ascent.history), tolerance > 0 and ascent.remaining < tolerance)

    def step() -> None:
        ascent.step()
        check_bound(ascent.score.bound)

    return until_done(step, so_far, partial(_state_of, ascent), options)


def until_done(
    step: Callable[[], None], so_far: Callable[[], Solution], state: Callable[[], State], options: Options
) -> Iterator[Solution]:
    """The solution after each step. A run that is resumed at its end gives just that."""

    def is_done(solution: Solution) -> bool:
        return solution.converged or solution.sweeps >= options.max_sweeps

    if is_done(solution := so_far()):
        yield solution
    while not is_done(solution):
        step()
        solution = so_far()
        if options.journal:
            options.journal.offer(state, is_done(solution))
        yield solution


def _state_of(ascent: CoordinateAscent) -> State:
    factors = [ascent.problem.packed(q) for q in (ascent.q, ascent.fresh, ascent.score.q)]
    return {"factors": factors, "held": sorted(ascent.held), "bound": ascent.score.bound, "memory": ascent.memory()}


def resumed(problem: Problem, options: Options) -> CoordinateAscent | None:
    if not (state := options.journal and options.journal.resumed()):
        return None
    q, fresh, scored = map(problem.unpacked, state["factors"])
    ascent = CoordinateAscent(problem, q, frozenset(state["held"]), fresh)
    ascent.score = Score(state["bound"], scored)
    ascent.recall(state["memory"])
    return ascent


def _packed(solution: Solution) -> State:
    factors = solution.problem.packed(solution.factors)
    return {"factors": factors, "history": solution.history, "converged": solution.converged}


def _unpacked(problem: Problem, state: State) -> Solution:
    return Solution(problem, problem.unpacked(state["factors"]), state["history"], state["converged"])


@contextmanager
def running(problem: Problem, threads: int | None = None) -> Iterator[None]:
    """Where generated code runs: on threads, with numerical failure judged by its result."""
    with workers(threads) as mapper, tiles_run_by(mapper), np.errstate(all="ignore"):
        try:
            yield
        except NoMaximum as failure:
            raise no_maximum(failure, problem.graph) from None
        except Improper as failure:
            raise ModelError(
                f"The posterior of {listed(failure.names)} is improper: the data and the prior together leave it "
                "undetermined. Give it a proper prior, or drop inputs that repeat one another."
            ) from None


def _best(runs: list[Solution]) -> Solution:
    return max(runs, key=_bound) if len(runs) > 1 else runs[0]


def _bound(solution: Solution) -> float:
    """A method with no bound of its own is judged by the mean-field bound that its factors lead to."""
    if solution.history:
        return solution.history[-1]
    problem = solution.problem
    blanks = {name: solution.factors[name].having() for name in problem.plan.transient}
    return problem.sweep({**solution.factors, **blanks})[1].bound


def check_bound(bound: float) -> None:
    if not math.isfinite(bound):
        raise DataError(
            "The bound is not finite: some numbers in the data or the priors are too extreme. Rescale them."
        )
    if bound < LOG_IMPOSSIBLE:
        raise DataError("The data has probability 0 under the model. Check the zeros in its probabilities and rates.")


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


@contextmanager
def progress_bar(problem: Problem, options: Options) -> Iterator[Callable[[Solution], None]]:
    """A bar that appears only once a fit has proved long, unless it is asked for."""
    began, bar = time.monotonic(), None

    def report(solution: Solution) -> None:
        nonlocal bar
        if bar is None and (
            options.progress or (options.progress is None and time.monotonic() - began > SECONDS_BEFORE_BAR)
        ):
            from tqdm import tqdm

            done = solution.sweeps - 1
            bar = tqdm(desc=problem.graph.name, unit=" sweeps", initial=done, leave=False, disable=_hidden(options))
        if bar is not None:
            bar.set_postfix_str("" if solution.bound is None else f"bound {solution.bound:,.2f}", refresh=False)
            bar.update()

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


def _hidden(options: Options) -> bool:
    """Unasked, the bar is for a person at a terminal or a notebook, and stays out of logs."""
    return not (options.progress or sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))
