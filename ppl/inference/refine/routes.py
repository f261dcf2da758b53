"""The ways to refine a fit, the most accurate first. Each is a choice of g, a solver for the rest, and a rule for g."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppl.blocks.base.block import volume
from ppl.conjugacy.log_joint import LogJoint, log_joint
from ppl.conjugacy.refinement import Split, splits
from ppl.distributions.transforms import unconstrain
from ppl.inference.coordinates import Coordinates
from ppl.inference.problem import Outline, Problem
from ppl.inference.refine import few_numbers, many_numbers
from ppl.inference.refine.conditional import Solver, Values
from ppl.inference.refine.gaussian import SparseGaussian
from ppl.inference.refine.members import Members
from ppl.inference.refine.merging import Merged, merged
from ppl.inference.refine.swept import Swept
from ppl.thresholds import thresholds

# Importance weights alone can follow this many numbers; and this many if their posterior is nearly Gaussian.
FEW, SEVERAL = 16, 40
# An exact solver that takes less work than this for a point is not worth comparing with another.
CHEAP = 2e4


@dataclass(frozen=True)
class Route:
    split: Split
    coordinates: Coordinates
    solver: Solver
    uses_gradient: bool

    @property
    def least_work(self) -> float:
        points = (many_numbers if self.uses_gradient else few_numbers).least_points(self.coordinates.size)
        return points * self.solver.work


def exact_joint(problem: Problem) -> LogJoint:
    """The log joint with no local bound in it, and no variable marked as a point."""
    return problem.compiler.once((LogJoint, problem.pattern), lambda: log_joint(problem.graph, problem.pattern))


def splits_of(problem: Problem) -> list[Split]:
    sizes = problem.analysis.sizes
    return problem.compiler.once((Split, problem.analysis), lambda: splits(exact_joint(problem), sizes))


def likeliest_split(outline: Outline, has_data: bool) -> Split | None:
    """The split by which a fit would most likely be refined, judged from the sizes alone."""
    analysis = outline.analysis
    if not analysis.choices.refine or (not analysis.choices.governing and (analysis.is_exact or not has_data)):
        return None
    joint = log_joint(analysis.graph, outline.pattern)
    observed = sum(volume(variable.axes, analysis.sizes) for variable in analysis.graph.of_kind("observed"))
    if not analysis.choices.governing and (analysis.choices.point or observed >= thresholds.fewest_unrefined):
        return None

    def rank(split: Split) -> tuple[bool, bool]:
        return split.is_nested, sum(volume(joint.unknowns[name].axes, analysis.sizes) for name in split.governing) > FEW

    return min(splits(joint, analysis.sizes), key=rank, default=None)


def routes(problem: Problem, start: Values) -> Iterator[Route]:
    """Yield the routes in order. A solver is built only once its turn comes. `start` has draws of every unknown."""
    unknowns, typical = exact_joint(problem).unknowns, {name: draws.mean(0) for name, draws in start.items()}
    coordinates = {s: Coordinates([unknowns[name] for name in s.governing], problem.data) for s in splits_of(problem)}

    tried: list[Route] = []

    @cache
    def rows(*apart: str) -> Merged:
        return merged(problem.compiler, problem.dataset, apart)

    @cache
    def gaussian(split: Split) -> SparseGaussian | None:
        return SparseGaussian.of(rows(*unknowns), split, typical) if split.is_gaussian else None

    @cache
    def swept(split: Split) -> Solver | None:
        if not split.is_swept or (split.is_gaussian and (own := gaussian(split)) and not own.is_exact):
            return None
        governing = {name: typical[name] for name in split.governing}
        rest = {name: start[name][0] if unknowns[name].is_selector else typical[name] for name in split.rest}
        return Swept.of(problem.compiler, rows(*unknowns), governing, rest)

    def exact(split: Split) -> Solver | None:
        if split.plate and all(unknowns[name].is_selector for name in split.rest):
            return members(split)
        if any(other.plate and other.rest == split.rest for other in coordinates) and not split.is_gaussian:
            return None  # Enumerating the same selectors member by member is quicker, and needs no code.
        own = gaussian(split)
        if own and own.is_exact:
            other = swept(split) if own.work > CHEAP else None
            return other if other and other.work < own.work else own
        return swept(split)

    @cache
    def members(split: Split) -> Solver | None:
        if split.is_swept:
            return None
        numbers = (unknowns[name] for name in split.rest if not unknowns[name].is_selector)
        sds = {u.name: unconstrain(start[u.name], u.support).std(0) for u in numbers}
        spread = {name: np.where(sd > 0, sd, 1.0) for name, sd in sds.items()}
        return Members(rows(*split.governing), split, typical, spread)

    def one_predictor(split: Split) -> Solver | None:
        own = gaussian(split)
        return own if own and own.most_predictors == 1 and all(unknowns[n].is_real for n in split.rest) else None

    def several_predictors(split: Split) -> Solver | None:
        own = gaussian(split)
        return own if own and not own.is_exact and not one_predictor(split) else None

    def with_gradient(split: Split) -> Solver | None:
        return swept(split) or members(split)

    def mostly_solved(split: Split) -> Solver | None:
        """Integrating a short plate would leave the many members of a long one to the points."""
        numbers = sum(volume(unknowns[name].axes, problem.analysis.sizes) for name in split.rest)
        return None if split.plate and numbers < coordinates[split].size else with_gradient(split)

    # Each row is a solver, the range of sizes of g, whether g has the shape of a funnel, and its rule.
    for build, fewest, most, is_funnel, uses_gradient in (
        (exact, 0, FEW, False, False),
        (members, 0, FEW, False, False),
        (one_predictor, 0, FEW, False, False),
        (mostly_solved, 1, np.inf, False, True),
        (exact, FEW + 1, SEVERAL, False, False),
        (members, FEW + 1, SEVERAL, False, False),
        (one_predictor, FEW + 1, SEVERAL, False, False),
        (several_predictors, 0, SEVERAL, False, False),
        (with_gradient, 1, np.inf, True, True),
        (with_gradient, 1, np.inf, False, True),
    ):
        for split, own in coordinates.items():
            is_due = fewest <= own.size <= most and split.is_nested == is_funnel
            if is_due and (solver := build(split)) and (route := Route(split, own, solver, uses_gradient)) not in tried:
                tried.append(route)
                yield route
