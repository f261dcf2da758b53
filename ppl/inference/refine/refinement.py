"""Refinement: q(g) q(rest | g) in place of the blocks' product, where g is the few numbers that govern the rest.

Given g, the rest is solved with no dependence cut, and has an ELBO L(g) of log p(data, g). The best q(g) is then
proportional to exp L(g), and the ELBO of the whole is the log of its integral. q(g) is held on weighted points. The
construction is that of Rue, Martino and Chopin (2009), with variational solutions for their Laplace approximation.

`routes` chooses g and the solver of the rest, `few_numbers` or `many_numbers` lays the points, and `draws` mixes them.
Where the points show that the posterior has a shape which they cannot follow, `moves` takes over from them.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from zlib import crc32

import numpy as np

from ppl.conjugacy.gradient import NotDifferentiable
from ppl.conjugacy.refinement import Split
from ppl.errors import NotConjugateError, listed
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Refinement, Solution
from ppl.inference.refine.conditional import Values
from ppl.inference.refine.density import Density
from ppl.inference.refine.draws import as_sample
from ppl.inference.refine.few_numbers import points_by_value
from ppl.inference.refine.importance import WeightedPoints
from ppl.inference.refine.labellings import has_empty_component, one_labelling
from ppl.inference.refine.laplace import Gaussian
from ppl.inference.refine.many_numbers import points_by_gradient, unweighted, weights_hold
from ppl.inference.refine.moves import HamiltonianMoves
from ppl.inference.refine.routes import SEVERAL, Route, exact_joint, routes, splits_of
from ppl.inference.refine.start import first_values
from ppl.inference.run import running
from ppl.numerics.arrays import Array
from ppl.thresholds import thresholds

STARTING_DRAWS = 128
# A model that has no other way to be fitted may take this many times the usual work.
NEEDED = 10
# A route that has begun may take this many times the budget, since what it needs is known only by trying.
OVERRUN = 3
# One with components, which linear response serves well unless its data is small, may take this share of it.
SHARE_FOR_COMPONENTS = 0.05
MOST_SHORTFALL = 0.3
# Points that are worth fewer draws than this do not describe q(g), and are given up.
LEAST_EFFECTIVE = 25


def is_refinable(problem: Problem) -> bool:
    """Whether refinement is wanted, and may be had, as far as can be told before the blocks are fitted."""
    choices, unknowns = problem.analysis.choices, problem.analysis.joint.unknowns
    if not choices.refine or choices.deflated or problem.observations >= thresholds.fewest_unrefined:
        return False
    return not any(unknown.is_point for unknown in unknowns.values()) and bool(splits_of(problem))


def refined(solution: Solution, options: Options) -> Solution:
    """Return a converged solution with its refinement, if it is wanted and there is one to be had."""
    problem = solution.problem
    unknowns = problem.analysis.joint.unknowns
    if not solution.converged or solution.is_exact or not is_refinable(problem):
        return solution
    budget = thresholds.most_refining_work * (SHARE_FOR_COMPONENTS if any(u.states for u in unknowns.values()) else 1)
    with running(problem, options.threads):
        factors = problem.completed(solution.factors)
        if has_empty_component(problem, factors):
            return solution
        # Each factor has its own stream, so that the draws of g do not depend on how many rows there are.
        rngs = (np.random.default_rng([options.seed, crc32(ascii(name).encode())]) for name in factors)
        draws = (factor.draw(rng, STARTING_DRAWS) for factor, rng in zip(factors.values(), rngs, strict=True))
        start = {name: x for each in draws for name, x in each.items()}
        refinement = RouteSearch(problem, options, budget, solution.history[-1]).run(start)
    return replace(solution, refinement=refinement)


def fitted_by_refinement(problem: Problem, options: Options) -> Solution:
    """Fit a model that is conjugate only given some numbers. Each block's factor is left at one draw.

    If the best route finds no peak from the first values, the draws of a short pilot run say where to look.
    """
    rng, analysis = np.random.default_rng(options.seed), problem.analysis
    with running(problem, options.threads):
        start = first_values(problem, options.init, rng)
        search = RouteSearch(problem, options, NEEDED * thresholds.most_refining_work)
        refinement = search.run(start, tries=1) or search.run(search.moves.pilot() or start)
        if refinement is None:
            raise _refusal(problem)
        values = {name: draws[0] for name, draws in refinement.sample.draw(rng, 1).items()}
        factors = {block.name: block.prepare(problem.data).at(values) for block in analysis.blocks}
    return Solution(problem, factors, (refinement.elbo,), converged=True, refinement=refinement)


def _refusal(problem: Problem) -> NotConjugateError:
    """Say why refinement failed, after the analyser's own account of what is not conjugate, which has advice."""
    choices, account = problem.analysis.choices, ""
    try:
        problem.with_choices(replace(choices, refine=False, governing=(), blocks=()))
    except NotConjugateError as error:
        account = f"{error}\n"
    return NotConjugateError(
        f"{account}Nor could the posterior of {listed(choices.governing)} be put on weighted points: it has no clear "
        "peak, or would take too long. Give `init=` values near the answer, use tighter priors, or use method='gibbs'."
    )


class RouteSearch:
    """The search for the best route that is within a budget of work, and whose points pass their checks."""

    def __init__(self, problem: Problem, options: Options, budget: float, floor: float = -np.inf) -> None:
        """`floor` is the ELBO of the blocks' own q."""
        self.problem, self.seed, self.budget, self.floor = problem, options.seed, budget, floor
        self.unknowns, self.moves = exact_joint(problem).unknowns, HamiltonianMoves(problem, options, OVERRUN * budget)
        self._spare = budget

    def run(self, start: Values, tries: int | None = None) -> Refinement | None:
        """`start` has joint draws of every unknown, draws first, which say where to look. One gives only a place."""
        for route in islice(filter(self._is_affordable, routes(self.problem, start)), tries):
            draws = route.coordinates.vectors(start, (len(next(iter(start.values()))),))
            numbers = {name: start[name][0].size for name in route.split.rest if not self.unknowns[name].is_selector}
            density = Density(route.solver, route.coordinates, OVERRUN * self.budget, numbers)
            density.is_allowed = one_labelling(density, self.unknowns, draws)
            points = _points(route, density, _first_guess(draws, self.seed), self.seed)
            self._spare -= OVERRUN * self.budget - density.budget
            if points and (found := self._finished(route, density, points)):
                return found
        return None

    def _is_affordable(self, route: Route) -> bool:
        is_within = route.least_work <= min(self.budget, self.budget + self._spare)
        return is_within and (not route.split.is_nested or self.moves.can_afford())

    def _finished(self, route: Route, density: Density, points: WeightedPoints) -> Refinement | None:
        """Check the points. Those that cannot follow the posterior give way to moves, or to a closer proposal."""
        # The refined family holds the blocks' own, so an ELBO well below theirs means that some mass was missed.
        if not points.log_integral > (-np.inf if route.uses_gradient else self.floor - MOST_SHORTFALL):
            return None
        elbo = max(points.log_integral - density.mean_gap(points.weights), self.floor)
        centre = route.coordinates.values((points.weights @ points.points)[None])[0]
        rng, is_uneven = np.random.default_rng(self.seed), route.uses_gradient and not weights_hold(points)
        is_poor = is_uneven or route.solver.is_rough(centre, rng)
        if is_poor and (moved := self.moves.points({name: x[0] for name, x in centre.items()})):
            sample, effective = moved
            return Refinement(Split(tuple(self.unknowns), ()), sample, elbo, sample.length * sample.chains, effective)
        if is_uneven and route.coordinates.size <= SEVERAL:
            again = replace(density, solved=[], count=0)
            closer = points_by_value(again, _first_guess(points.points, self.seed), self.seed)
            if closer and (found := self._finished(replace(route, uses_gradient=False), again, closer)):
                return found
        kept = unweighted(points) if is_uneven else points
        if not kept or kept.effective < LEAST_EFFECTIVE:
            return None
        sample, count = as_sample(kept, route.coordinates, density.solved, self.unknowns, rng), len(kept.points)
        return Refinement(route.split, sample, elbo, count, min(kept.effective, count))


def _points(route: Route, density: Density, start: Gaussian, seed: int) -> WeightedPoints | None:
    if not route.uses_gradient:
        return points_by_value(density, start, seed)
    with suppress(NotDifferentiable):
        return points_by_gradient(density, start, np.random.default_rng(seed))
    return None


def _first_guess(draws: Array, seed: int) -> Gaussian:
    """The Gaussian of some draws, nudged, since a start on a plane of symmetry would never leave it."""
    (count, size), centre = draws.shape, draws.mean(0)
    if count > 2 * size:
        axes = np.transpose(np.linalg.qr((draws - centre) / count**0.5, "r"))
    else:
        axes = np.diag(draws.std(0)) if count > 1 else 0.1 * np.eye(size)
    return Gaussian(centre + axes @ np.random.default_rng(seed).normal(0, 0.05, size), axes)
