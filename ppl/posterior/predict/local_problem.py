"""The problem that new data poses: its blocks, given those of the fit."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ppl.blocks.base.block import Block
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import Pattern
from ppl.conjugacy.method import MEAN_FIELD
from ppl.data.given import plates_of
from ppl.errors import DataError, ModelError, listed
from ppl.graph.model import Graph
from ppl.inference.pattern import gaps_of
from ppl.inference.problem import Problem
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior


def local_problem(fitted: Problem, posterior: JointPosterior) -> Problem:
    if any(unknown.is_drawn for unknown in fitted.analysis.joint.unknowns.values()):  # none of its draws is held
        fitted = variational(fitted)
    choices = posterior.remember(("choices", fitted.analysis), lambda: _choices(fitted, posterior))
    require_known_records(fitted, posterior, choices.kept)
    try:
        return Problem(fitted.compiler, posterior.dataset, choices)
    except ModelError:
        points = {name for part in posterior.factors for name in part.block.fixed_points}
        if points.isdisjoint(name for group in choices.blocks for name in group):
            raise
        return Problem(fitted.compiler, posterior.dataset, _without_joint_points(fitted, posterior, choices, points))


def _without_joint_points(fitted: Problem, posterior: JointPosterior, choices: Choices, points: set[str]) -> Choices:
    """Points that Newton's method found together cannot move apart. So their new members get a posterior instead."""
    graph = posterior.graph
    grown = {name for name in points if graph[name].kind == "latent" and not posterior.covers(name).all()}
    estimates = (u.name for u in fitted.analysis.joint.unknowns.values() if u.is_point and u.name not in grown)
    together = [group for group in choices.blocks if points.isdisjoint(group)]
    alone = [(name,) for group in choices.blocks if group not in together for name in group]
    return replace(choices, method=MEAN_FIELD, point=tuple(sorted(estimates)), blocks=(*together, *alone))


def require_known_records(fitted: Problem, posterior: JointPosterior, blocks: Sequence[Block]) -> None:
    """Refuse a kind of censoring that the fit never met, if it would bring new statistics to one of these blocks."""
    graph = posterior.graph
    for name, case in sorted(
        fitted.pattern.unmet - gaps_of(graph, posterior.dataset).unmet if fitted.pattern.unmet else ()
    ):
        read = graph.inline(graph[name].log_density()).names if name in posterior.observed else frozenset()
        if fixed := read.intersection(n for block in blocks for n in block.variables if n not in block.anchored):
            raise DataError(
                f"The new data has {name!r} censored {case}, which no row of the fit was, so the posterior of "
                f"{listed(sorted(fixed))} has no place for it. Fit all the rows together."
            )


def variational(sampled: Problem) -> Problem:
    """A sampler's problem, with the blocks that variational Bayes would have."""
    problem, choices = copy.copy(sampled), replace(sampled.analysis.choices, method=MEAN_FIELD, collapse=False, kept=())
    problem.analysis = sampled.compiler.analysis(Pattern(), sampled.dataset.sizes, choices)
    return problem


def _choices(fitted: Problem, posterior: JointPosterior) -> Choices:
    """The fit's own blocks, except where one joins what is held to what is new: that one is taken apart."""
    graph, kept, groups = posterior.graph, list[Block](), list[tuple[str, ...]]()
    unplaced = {name for name in graph.ancestry(posterior.observed) if graph[name].kind != "observed"}
    split = dict(fitted.analysis.choices.independent)
    for part in posterior.factors:
        block = part.solvable
        is_intact = part.names == block.variables and {*part.covered} <= {*block.plates}
        if is_intact and unplaced >= {*block.variables} and not block.fixed_points:
            kept.append(block)
        else:
            names = [name for name in block.variables if name in unplaced]
            groups += _taken_apart(graph, part, names)
            for name in (name for name in names if name in part.names and not graph[name].first):
                split[name] = (*split.get(name, ()), *filter(part.covered.__contains__, plates_of(graph[name])))
        unplaced -= {*block.variables}
    # What made the fit split a block may be missing from the new data, so only a split that was asked for is kept.
    fresh = (block for block in fitted.analysis.blocks if not block.split or split.keys() & block.variables)
    kept += [block for block in fresh if unplaced >= {*block.variables} and not block.fixed_points]
    choices = replace(fitted.analysis.choices, blocks=tuple(groups), independent=tuple(split.items()), kept=tuple(kept))
    return replace(choices, deflated=tuple(name for name in choices.deflated if not split.get(name)))


def _taken_apart(graph: Graph, part: FittedFactor, names: list[str]) -> list[tuple[str, ...]]:
    """Variables stay together if they have new members along the same plates. Each that has none stands alone."""
    groups = defaultdict[object, list[str]](list)
    for name in names:
        growing = frozenset(
            plate for plate in plates_of(graph[name]) if name not in part.names or plate in part.covered
        )
        groups[growing or (None if name in part.solvable.fixed_points else name)].append(name)
    return list(map(tuple, groups.values()))
