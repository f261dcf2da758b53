"""A whole fit by a method that climbs: it starts, sweeps until it has converged, and restarts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.blocks.base.block import volume
from ppl.blocks.base.factor import Improper, NoMaximum
from ppl.codegen.runtime.workspace import tiles_run_by
from ppl.errors import ConvergenceWarning, DataError, ModelError, listed, warn
from ppl.inference.backend import Backend
from ppl.inference.boundary import lost_in_rounding, no_maximum, survivors
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.conditioning import deflated, ill_conditioned
from ppl.inference.driver import Watch
from ppl.inference.init.copies import copied_components
from ppl.inference.init.racing import is_ready_for_search
from ppl.inference.journal import State
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.progress import progress_bar
from ppl.inference.runaway import running_off
from ppl.inference.stopping import default_tolerance, iterations, only_creeps
from ppl.inference.threads import workers
from ppl.ir.functions import LOG_IMPOSSIBLE

Run = Callable[[np.random.Generator, int], Iterator[Solution]]
"""A run takes random numbers and the count of earlier runs, and yields the solution after each sweep."""


def ascents(problem: Problem, options: Options, backend: Backend) -> Run:
    """Return the runs of coordinate ascent. The first goes on from a checkpoint, if there is one."""
    starter = backend.starter(problem, options)

    def run(rng: np.random.Generator, attempt: int) -> Iterator[Solution]:
        state = options.journal and options.journal.resumed()
        search = partial(starter.improved, rng=rng.spawn(1)[0])  # its numbers are the same after a checkpoint
        ascent = CoordinateAscent.resumed(problem, state) if state else starter.first(rng, attempt)
        return climb(ascent, options, search if (state.get("will search") if state else starter.searches) else None)

    return run


def ascend(
    problem: Problem,
    options: Options,
    watch: Watch,
    backend: Backend,
    runs_of: Callable[[Problem, Options, Backend], Run] = ascents,
) -> Solution:
    """Return the best of `options.restarts` runs, with a warning if it has not converged.

    Where rounding spoils a Gaussian block, or makes it seem improper, the fit begins again with that block deflated.
    """
    best, was_interrupted = None, False
    while True:
        with running(problem, options.threads):
            try:
                best, was_interrupted = _best_of_runs(problem, options, watch, backend, runs_of)
                again = None if was_interrupted else deflated(problem, ill_conditioned(best))
            except Improper as failure:
                again = None if isinstance(failure, NoMaximum) else deflated(problem, failure.names)
                if not again and not best:
                    raise
        if not again:
            break
        problem, options = again, replace(options, journal=None)
    assert best
    with running(best.problem, options.threads):
        if was_interrupted or not (doubt := _why_unconverged(best, options)):
            return best
    warn(doubt, ConvergenceWarning)
    return replace(best, converged=False)


def _best_of_runs(
    problem: Problem,
    options: Options,
    watch: Watch,
    backend: Backend,
    runs_of: Callable[[Problem, Options, Backend], Run],
) -> tuple[Solution, bool]:
    """Make the runs, and return the best with whether Ctrl-C cut them short."""
    journal = options.journal
    ended, earlier = journal.earlier if journal else (0, None)
    runs = [_unpacked(problem, earlier)] if earlier else []
    with progress_bar(problem, options) as report:

        def run(sweeps: Run, seed: np.random.SeedSequence) -> None:
            runs[:] = [_best(runs)] if runs else []
            finished = len(runs)
            if journal:
                journal.begin(seed.spawn_key[0], _packed(runs[0]) if runs else None)
            try:
                for solution in sweeps(np.random.default_rng(seed), seed.spawn_key[0]):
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
            survivors(partial(run, runs_of(problem, options, backend)), seeds)
        except KeyboardInterrupt:
            if not runs:
                raise
            warn(
                f"The fit was interrupted after {runs[-1].sweeps} sweeps, so it has not converged.", ConvergenceWarning
            )
            return replace(_best(runs), converged=False), True
    return _best(runs), False


def _why_unconverged(best: Solution, options: Options) -> str | None:
    """A warning's message, if a solution has not converged or only seems to have."""
    if (best.converged and lost_in_rounding(best)) or ill_conditioned(best):
        return "Rounding errors stopped the fit before it converged. Centre and scale the inputs."
    if best.history and options.tol != 0 and (names := running_off(best)):
        return f"The estimate of {listed(names)} runs off: the ELBO has no maximum. Give it a prior."
    if best.converged and best.history and (plate := copied_components(best)):
        return (
            f"Some members of plate {plate!r} ended as copies of one another, so the fit has not told them apart. The "
            "data may hold fewer components. Otherwise give them different values in `init=`, or raise `restarts=`."
        )
    if best.converged or options.tol == 0:
        return None
    return f"The fit has not converged after {best.sweeps} sweeps. Raise `max_sweeps=`, or pass `init=fit`."


def climb(
    ascent: CoordinateAscent, options: Options, search: Callable[[CoordinateAscent], CoordinateAscent] | None = None
) -> Iterator[Solution]:
    """Yield the solution after each sweep of an ascent, until it has converged or the sweeps run out.

    Once the ascent has settled, a `search` is given one turn to find a higher one, which then takes its place.
    """
    problem = ascent.problem
    unknowns = (
        u for block in problem.analysis.blocks if block.name not in problem.plan.transient for u in block.unknowns
    )
    parameters = sum(volume(unknown.axes, problem.analysis.sizes) for unknown in unknowns)
    default = partial(default_tolerance, problem.observations, parameters)

    def has_converged() -> bool:
        if options.tol is not None:
            return options.tol > 0 and ascent.remaining < options.tol
        return ascent.remaining < default(len(ascent.history)) or only_creeps(ascent.history, parameters)

    def so_far() -> Solution:
        return Solution(problem, ascent.score.q, tuple(ascent.history), not search and has_converged())

    def step() -> None:
        nonlocal ascent, search
        if search and (has_converged() or is_ready_for_search(ascent)):
            found, search = search(ascent), None
            if found is not ascent:
                found.follow(ascent)
                ascent = found
                return
        ascent.step()
        check_elbo(ascent.score.elbo)

    return until_done(step, so_far, options, lambda: ascent.state() | {"will search": bool(search)})


def until_done(
    step: Callable[[], None], so_far: Callable[[], Solution], options: Options, state: Callable[[], State] = dict
) -> Iterator[Solution]:
    """Yield the solution after each step of a run, and offer its `state` to the checkpoint."""

    def stepped(*_: object) -> Solution:
        step()
        return so_far()

    solution = so_far()  # one name for every solution, so that no earlier one keeps its factors alive
    if (left := 0 if solution.converged else options.max_sweeps - solution.sweeps) <= 0:
        yield solution  # it was resumed at its end
    steps = iterations(stepped, solution, lambda _, after: not after.converged, left)
    for solution, converged in steps:
        if options.journal:
            options.journal.offer(state, converged or solution.sweeps >= options.max_sweeps)
        yield solution


def _packed(solution: Solution) -> State:
    factors = solution.problem.packed(solution.factors)
    return {"factors": factors, "history": solution.history, "converged": solution.converged}


def _unpacked(problem: Problem, state: State) -> Solution:
    return Solution(problem, problem.unpacked(state["factors"]), state["history"], state["converged"])


@contextmanager
def running(problem: Problem, threads: int | None = None) -> Iterator[None]:
    """Generated code runs inside this: on threads, and with each numerical failure turned into a plain error."""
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
    return max(runs, key=_elbo) if len(runs) > 1 else runs[0]


def _elbo(solution: Solution) -> float:
    """A method with no ELBO of its own is judged by the mean-field ELBO that its factors lead to."""
    if solution.history:
        return solution.history[-1]
    problem = solution.problem
    blanks = {name: solution.factors[name].having() for name in problem.plan.transient}
    return problem.sweep({**solution.factors, **blanks})[1].elbo


def check_elbo(elbo: float) -> None:
    """Refuse data on which the ELBO is not finite, or is the log of 0."""
    if not math.isfinite(elbo):
        raise DataError(
            "The bound is not finite: some numbers in the data or the priors are too extreme. Rescale them."
        )
    if elbo < LOG_IMPOSSIBLE:
        raise DataError("The data has probability 0 under the model. Check the zeros in its probabilities and rates.")
