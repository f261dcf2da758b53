"""Refinement: q(g) q(rest | g) in place of the blocks' product, where g is the few numbers that govern the rest.

Given g, the rest is solved with no dependence cut, and has an ELBO L(g) of log p(data, g). The best q(g) is then
proportional to exp L(g), and the ELBO of the whole is the log of its integral. q(g) is held on weighted points. The
construction is that of Rue, Martino and Chopin (2009), with the library's own updates for their Laplace approximation.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ppl.conjugacy.log_joint import LogJoint, log_joint
from ppl.conjugacy.refinement import Split, splits
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.transforms import unconstrain
from ppl.errors import ModelError, NotConjugateError, listed
from ppl.inference.init.context import InitContext
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Refinement, Solution
from ppl.inference.refine.conditional import Conditional, Solver, Values
from ppl.inference.refine.coordinates import Coordinates
from ppl.inference.refine.draws import as_sample
from ppl.inference.refine.importance import WeightedPoints, weighted_points
from ppl.inference.refine.laplace import Gaussian, ModeSearch, stencil
from ppl.inference.refine.members import Members
from ppl.inference.refine.swept import Swept
from ppl.inference.run import running
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

SEARCH = ModeSearch(0.5, (27.0, 9.0, 3.0, 1.0, 0.3, 0.1, 0.01), shortest_step=0.7, most_rescaling=1.6, most_rounds=40)
USUAL_ROUNDS, STARTING_DRAWS = 3, 128
# A model that has no other way to be fitted may take this many times the usual work.
NEEDED = 30
MOST_SHORTFALL = 0.3
# The points are to be worth between these many independent draws: more where they cost less than `SPARE_WORK` in all.
FEWEST_EFFECTIVE, MOST_EFFECTIVE, SPARE_WORK = 200, 2000, 5e6
# Points that are worth fewer draws than this do not describe q(g), and are given up.
LEAST_EFFECTIVE = 100
# Further than this from its mode, in its log, a scale leaves the rest with no digits.
FURTHEST_LOG = 12.0


def refined(solution: Solution, options: Options) -> Solution:
    """Return a converged solution with its refinement, if it is wanted and there is one to be had.

    A model with a categorical latent is left to linear response. The components that it picks from can trade their
    labels, so q(g) would have a mode for each labelling.
    """
    problem, rng = solution.problem, np.random.default_rng(options.seed)
    choices = problem.analysis.choices
    is_wanted = choices.refine and not choices.deflated and solution.converged and not solution.is_exact
    is_small = problem.observations < thresholds.fewest_unrefined
    if not is_wanted or not is_small or any(u.states or u.is_point for u in problem.analysis.joint.unknowns.values()):
        return solution
    with running(problem, options.threads):
        if not (found := _splits(problem)):
            return solution
        factors = problem.completed(solution.factors).values()
        start = {name: draws for factor in factors for name, draws in factor.draw(rng, STARTING_DRAWS).items()}
        refinement = _refinement(problem, found, start, options.seed, thresholds.most_refining_work)
    # The refined family holds the blocks' own, so an ELBO well below theirs means that some mass was missed.
    if refinement is None or refinement.elbo < solution.history[-1] - MOST_SHORTFALL:
        return solution
    return replace(solution, refinement=replace(refinement, elbo=max(refinement.elbo, solution.history[-1])))


def fitted_by_refinement(problem: Problem, options: Options) -> Solution:
    """Fit a model that is conjugate only given some numbers. Each block's factor is left at one draw."""
    rng, unknowns = np.random.default_rng(options.seed), problem.analysis.joint.unknowns
    with running(problem, options.threads):
        start = _start(problem, options, rng)
        refinement = _refinement(problem, _splits(problem), start, options.seed, NEEDED * thresholds.most_refining_work)
        if refinement is None:
            raise NotConjugateError(
                f"The model is conjugate only given {listed(problem.analysis.choices.governing)}, and their posterior "
                "could not be put on weighted points: it has no clear peak, is far from Gaussian, or would take too "
                "long. Give `init=` values near the answer, use tighter priors, or use method='gibbs'."
            )
        values = {name: draws[0] for name, draws in refinement.sample.draw(rng, 1).items() if name in unknowns}
        factors = {block.name: block.prepare(problem.data).at(values) for block in problem.analysis.blocks}
    return Solution(problem, factors, (refinement.elbo,), converged=True, refinement=refinement)


def _start(problem: Problem, options: Options, rng: np.random.Generator) -> Values:
    """One value of each unknown, with a first axis of length 1: from `init=` if it has one, or else from its prior."""
    earlier = options.init if isinstance(options.init, Solution) else None
    context = InitContext(problem, {} if earlier or options.init is None else options.init)
    start = {name: np.asarray(value, float)[None] for name, value in (context.values.of | context.given).items()}
    if earlier and (sample := earlier.refinement.sample if earlier.refinement else earlier.sample):
        start |= {n: x for n, x in sample.draw(rng, 1).items() if n in start and x.shape == start[n].shape}
    return start


def _exact_joint(problem: Problem) -> LogJoint:
    """The log joint with no local bound in it, and no variable marked as a point."""
    return problem.compiler.once((LogJoint, problem.pattern), lambda: log_joint(problem.graph, problem.pattern))


def _splits(problem: Problem) -> list[Split]:
    return problem.compiler.once(
        (Split, problem.analysis), lambda: splits(_exact_joint(problem), problem.analysis.sizes)
    )


def _refinement(problem: Problem, found: list[Split], start: Values, seed: int, budget: float) -> Refinement | None:
    """Refine by the best split that is within a budget of work, and whose points pass their check.

    `start` has joint draws of every unknown, draws first, which say where to look. A single draw gives only a place.
    """
    joint = _exact_joint(problem)
    for split, solver in _solvers(problem, found, joint.unknowns, start):
        coordinates = Coordinates([joint.unknowns[name] for name in split.governing], problem.data)
        least = USUAL_ROUNDS * len(stencil(coordinates.size)) + 2 * FEWEST_EFFECTIVE
        if least * solver.work <= budget:
            density = _Density(solver, coordinates)
            points = density.weighted_points(coordinates.vectors(start, (_count(start),)), budget, seed)
            if points and (points.effective >= LEAST_EFFECTIVE or not coordinates.size):
                sample = as_sample(points, coordinates, density.solved, joint.unknowns, np.random.default_rng(seed))
                return Refinement(split, sample, points.log_integral, len(points.points), points.effective)
    return None


def _count(draws: Values) -> int:
    return len(next(iter(draws.values())))


def _solvers(
    problem: Problem, found: list[Split], unknowns: Mapping[str, Unknown], start: Values
) -> Iterator[tuple[Split, Solver]]:
    """The most accurate come first: exact blocks, integrated members, Gaussians by quadrature, a funnel in g."""
    typical = {name: draws.mean(0) for name, draws in start.items()}
    later: list[tuple[Split, Solver]] = []
    for split in sorted(found, key=lambda split: (split.is_nested, not split.is_swept)):
        if split.is_nested:
            yield from later
            later = []
        if not split.is_swept:
            numbers = (unknowns[name] for name in split.rest if not unknowns[name].is_selector)
            sds = {u.name: unconstrain(start[u.name], u.support).std(0) for u in numbers}
            spread = {name: np.where(sd > 0, sd, 1.0) for name, sd in sds.items()}
            yield split, Members(problem.compiler, problem.dataset, split, typical, spread)
        elif swept := _swept(problem, split, typical):
            if swept.analysis.is_exact or split.is_nested:
                yield split, swept
            else:
                later.append((split, swept))
    yield from later


def _swept(problem: Problem, split: Split, typical: Values) -> Swept | None:
    governing, rest = ({name: typical[name] for name in names} for names in (split.governing, split.rest))
    try:
        solver = Swept(problem.compiler, problem.dataset, governing, rest)
    except ModelError:  # The rest is not conjugate given g, or is too large to solve many times at once.
        return None
    return solver if solver.is_whole else None


@dataclass
class _Density:
    """L(g) as a log density of unconstrained coordinates. It keeps q(rest | g) for each weighted point."""

    solver: Solver
    coordinates: Coordinates
    solved: list[Conditional] = field(default_factory=list)

    def weighted_points(self, start: Array, budget: float, seed: int) -> WeightedPoints | None:
        """`start` holds draws of the coordinates. The result is `None` if L(g) has no clear peak."""
        size = self.coordinates.size
        if not size:
            return WeightedPoints(start[:1], self._logs(start[:1], self.solved))
        centre = start.mean(0)
        axes = (
            np.transpose(np.linalg.qr((start - centre) / len(start) ** 0.5, "r"))
            if len(start) > size
            else 0.1 * np.eye(size)
        )
        self._start_from(centre)
        rounds = min(SEARCH.most_rounds, int(budget / self.solver.work / len(stencil(size))))
        # A start on a plane of symmetry would never leave it.
        nudged = Gaussian(centre + axes @ np.random.default_rng(seed).normal(0, 0.05, size), axes)
        about, has_converged = replace(SEARCH, most_rounds=rounds).run(self._searched, nudged)
        if not has_converged:
            return None
        self._start_from(about.centre)
        reach = np.where(
            self.coordinates.is_log, np.maximum(FURTHEST_LOG, 5 * np.linalg.norm(about.axes, axis=1)), np.inf
        )

        def log_density(points: Array) -> Array:
            near = points.clip(about.centre - reach, about.centre + reach)
            return np.where((near == points).all(1), self._logs(near, self.solved), -np.inf)

        enough = float(np.clip(SPARE_WORK / self.solver.work, FEWEST_EFFECTIVE, MOST_EFFECTIVE))
        each_round = 2 ** int(np.log2(max(enough / 1.5, 16 * size)))
        most = int(min(budget / self.solver.work, 12 * enough + size**2))
        return weighted_points(log_density, about, each_round, enough, most, seed)

    def _start_from(self, point: Array) -> None:
        self.solver.start_from(self.coordinates.values(point[None])[0])

    def _searched(self, points: Array) -> Array:
        return self._logs(points, [])

    def _logs(self, points: Array, solved: list[Conditional]) -> Array:
        logs = []
        for part in np.array_split(points, -(-len(points) // self.solver.chunk)):
            values, log_volume = self.coordinates.values(part)
            solved.append(self.solver.solve(values, len(part)))
            logs.append(solved[-1].elbos + log_volume)
        return np.nan_to_num(np.concatenate(logs), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
