"""Blocked Gibbs sampling: several chains in step, a warm-up, and then the draws that are kept."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from ppl.conjugacy.method import Method
from ppl.errors import ConvergenceWarning, listed, warn
from ppl.inference.backend import Backend
from ppl.inference.collapsed.plan import collapsed_source
from ppl.inference.conditioning import drawn_in_rounding
from ppl.inference.draws.mixing import complaint
from ppl.inference.draws.record import Recorder
from ppl.inference.driver import Driver, Watch
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.mcmc.start import start_chains
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.progress import progress_bar
from ppl.inference.run import running
from ppl.numerics.kernels.lazy import expecting


def sample(problem: Problem, options: Options, watch: Watch = None, backend: Backend | None = None) -> Solution:
    """Run the chains and keep their draws. `watch` sees the solution so far after each draw that is kept."""
    sweeps_in_all = options.chains * (options.warmup + options.draws)
    with running(problem, options.threads), expecting(sweeps_in_all), progress_bar(problem, options) as report:
        chains, recorder = start_chains(problem, options), Recorder(problem, options.draws, options.chains)
        sampler, is_watched = Sampler(chains), bool(watch and options.callback)

        def so_far(sweeps: int) -> Solution:
            return Solution(problem, chains[0].q, (), converged=False, unscored=sweeps)

        try:
            for done in accumulate(sampler.warm_up(options.warmup)):
                report(so_far(done))
            for batch in sampler.draws(options.draws, 1 if is_watched else options.draws):
                recorder.extend(*batch)
                report(solution := so_far(options.warmup + recorder.length))
                if watch and is_watched:
                    watch(replace(solution, sample=recorder.sample()))
        except KeyboardInterrupt:
            if not recorder.length:
                raise
            warn(f"Sampling was interrupted after {recorder.length} draws.", ConvergenceWarning)
        spoiled = drawn_in_rounding(problem, chains[0].q)
    drawn = recorder.sample()
    rounding = spoiled and f"Rounding errors spoil the draws of {listed(spoiled)}. Centre and scale the inputs."
    if message := rounding or complaint(drawn, problem.analysis) or sampler.complaint():
        warn(message, ConvergenceWarning)
    return replace(so_far(options.warmup + recorder.length), converged=message is None, sample=drawn)


GIBBS = Driver(
    Method("gibbs", draws=True, checkpoints=False, runs_on_partitions=False), sample, ("draws", "warmup", "chains")
)
COLLAPSED_GIBBS = replace(GIBBS, method=replace(GIBBS.method, collapses=True), source=collapsed_source)
