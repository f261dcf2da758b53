"""The iteration of expectation propagation.

Each term f(η) is replaced by a Gaussian site, so q is the exact posterior of a Gaussian model, and the generated sweep
solves it. Then every site at once is moved so that q matches the mean and variance that η would have with the true term
in that site's place (Rasmussen and Williams 2006, section 3.6).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.conjugacy.analysis import Analysis
from ppl.data.dataset import Dataset
from ppl.errors import ConvergenceWarning, warn
from ppl.inference.backend import Backend
from ppl.inference.driver import Watch, sweep_source
from ppl.inference.ep.sites import ScalarTerms, scalar_terms, site_names, with_sites
from ppl.inference.ep.tilted import PredictorMarginals, TiltedDistributions
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Factors, Outline, Problem, Solution
from ppl.inference.progress import progress_bar
from ppl.inference.run import check_elbo, climb, running, until_done
from ppl.numerics.sites import QuadraticSites

# By default it has converged once a whole step moves no predictor by this many standard deviations.
TOLERANCE = 1e-6
# Variational Bayes gives the first sites, after at most so many sweeps, to within so many nats.
STARTING_SWEEPS, STARTING_TOLERANCE = 100, 0.01
SHORTEST_STEP, RECOVERY = 2.0**-10, 1.15


class Approximation(NamedTuple):
    """Sites, and all that follows from them."""

    sites: Sequence[QuadraticSites]
    q: Factors
    marginals: Sequence[PredictorMarginals]
    matched: Sequence[QuadraticSites]
    """The sites after a whole step."""
    log_evidence: float


class ExpectationPropagation:
    """Parallel EP, which updates all sites together. It shortens its step when q swings back, or would be improper."""

    def __init__(self, problem: Problem, start: Factors) -> None:
        found, compiler, analysis = _gaussian_model(problem.compiler, problem.analysis)
        self.problem, self._outline = problem, Outline(compiler, problem.pattern, analysis)
        self._tilted = [TiltedDistributions(likelihood, problem) for likelihood in found]
        self.now = self._solved([each.first_sites(each.marginals(start)) for each in self._tilted], start)
        self.sweeps, self.step, self._last_move = 1, 1.0, np.empty(0)
        self.change = math.inf if found else 0.0
        """How far a whole step would have moved a predictor, at the last sweep."""

    def _solved(self, sites: Sequence[QuadraticSites], q: Factors) -> Approximation:
        arrays = {
            name: array.reshape(tilted.shape)
            for number, (own, tilted) in enumerate(zip(sites, self._tilted, strict=True))
            for name, array in zip(site_names(number), own, strict=True)
        }

        def extended(dataset: Dataset) -> Dataset:
            return replace(dataset, values={**dataset.values, **arrays})

        gaussian = self._outline.on(extended(self.problem.dataset), extended(self.problem.data.dataset))
        q, score = gaussian.sweep(q)
        q = gaussian.completed(q)
        marginals = [tilted.marginals(q) for tilted in self._tilted]
        results = [t.matched(m, own) for t, m, own in zip(self._tilted, marginals, sites, strict=True)]
        evidence = score.elbo + sum(share for _, share in results)
        return Approximation(sites, q, marginals, [matched for matched, _ in results], evidence)

    def sweep(self) -> None:
        self.sweeps += 1
        before = self.now
        while not (after := self._tried()):
            if self.step <= SHORTEST_STEP:
                return
            self.step /= 2
        pairs = zip(before.marginals, after.marginals, strict=True)
        moves = [np.nan_to_num((new - old) / a.sd) for a, b in pairs for old, new in zip(a, b, strict=True)]
        move = np.concatenate([np.empty(0), *moves]) / self.step
        self.now, self.change = after, float(np.abs(move).max(initial=0))
        # If each move is r times the last, a step 1 / (1 - r) times as long would reach the fixed point.
        ratio = move @ self._last_move / (self._last_move @ self._last_move) if self._last_move.any() else 0.0
        self.step = float(np.clip(self.step * min(1 / (1 - min(ratio, 0.5)), RECOVERY), SHORTEST_STEP, 1.0))
        self._last_move = move

    def _tried(self) -> Approximation | None:
        """Return the approximation after a step, unless q or some tilted distribution is then improper."""
        sites = [old.towards(new, self.step) for old, new in zip(self.now.sites, self.now.matched, strict=True)]
        try:
            after = self._solved(sites, self.now.q)
        except Improper:
            return None
        return after if math.isfinite(after.log_evidence) else None

    @property
    def is_stuck(self) -> bool:
        return self.step <= SHORTEST_STEP


def propagate(problem: Problem, options: Options, watch: Watch, backend: Backend) -> Solution:
    """Run expectation propagation from a rough variational fit, with a warning if it does not converge."""
    tolerance = TOLERANCE if options.tol is None else options.tol
    with running(problem, options.threads), progress_bar(problem, options) as report:
        ascent = backend.starter(problem, options).first(np.random.default_rng(options.seed))
        rough = deque(climb(ascent, Options(max_sweeps=STARTING_SWEEPS, tol=STARTING_TOLERANCE)), maxlen=1)[0]
        run = ExpectationPropagation(problem, problem.completed(rough.factors))
        check_elbo(run.now.log_evidence)

        def so_far() -> Solution:
            evidence = run.now.log_evidence
            bounds = (evidence,) * problem.analysis.is_exact  # with nothing to approximate, it is the ELBO too
            unscored = run.sweeps - len(bounds)
            return Solution(problem, run.now.q, bounds, run.change < tolerance, unscored, estimate=evidence)

        try:
            for solution in until_done(run.sweep, so_far, options):
                report(solution)
                if watch:
                    watch(solution)
                if run.is_stuck:
                    break
        except KeyboardInterrupt:
            warn(f"The fit was interrupted after {run.sweeps} sweeps, so it has not converged.", ConvergenceWarning)
            return so_far()
    if not (solution := so_far()).converged and tolerance:
        advice = "It need not, where a term is not log-concave" if run.is_stuck else "Raise `max_sweeps=`"
        warn(f"Expectation propagation has not converged after {run.sweeps} sweeps. {advice}.", ConvergenceWarning)
    return solution


def _gaussian_model(compiler: Compiler, analysis: Analysis) -> tuple[list[ScalarTerms], Compiler, Analysis]:
    def derive() -> tuple[list[ScalarTerms], Compiler, Analysis]:
        gaussian = with_sites(analysis, found := scalar_terms(analysis))
        return found, Compiler(gaussian.graph), gaussian

    return compiler.once((analysis, ScalarTerms), derive)


def source(compiler: Compiler, analysis: Analysis, comments: Mapping[str, str]) -> str:
    """Return the generated module that solves the Gaussian model. It reads the sites as data."""
    return sweep_source(*_gaussian_model(compiler, analysis)[1:], comments)
