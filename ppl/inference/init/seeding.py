"""Seeding the states of a selector from a clustering of the data that its rows hold or point to."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ppl.conjugacy.unknown import Unknown, states_of
from ppl.data.nonzeros import Nonzeros
from ppl.graph.model import Variable
from ppl.inference.init.components import ComponentPlate
from ppl.inference.init.context import InitContext
from ppl.inference.init.groups import groups_of, standardised_within
from ppl.inference.problem import Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.numerics.kmeans import ROWS_CLUSTERED, clustered
from ppl.numerics.spectral import leading

POWER_STEPS = 4
# The first start takes the best of several clusterings, as many as this work allows. Later ones should differ.
MOST_CLUSTERINGS, CLUSTERING_WORK = 6, 2e7
# A member starts with this much of its shares spread over the states other than its cluster's.
SPREAD_SHARE = 0.05
# Every other start clusters rows by their place within their group, if a group has this many rows for each state.
FEWEST_ROWS = 4


class Seeding:
    """Clusters the rows of each tied selector, or the members that have their own shares of its states."""

    def __init__(self, context: InitContext, seed: int) -> None:
        self.context, self.problem, self.seed = context, context.problem, seed

    @cached_property
    def features(self) -> dict[str, list[Array]]:
        """The numbers by which each selector's rows are clustered. One that is partly seen is told apart already."""
        rng, problem = np.random.default_rng(self.seed), self.problem
        with_shares = {z.name for each in self.context.components if self._shares(each) for z in each.selectors}
        passed_over = with_shares | problem.pattern.missing | problem.plan.factored
        return {z.name: x for z in self.context.tied if z.name not in passed_over and (x := _features(problem, z, rng))}

    @cached_property
    def profiles(self) -> dict[str, list[Array]]:
        """A summary of each member's rows, such as the words of a document, for each variable of shares."""
        rng, found = np.random.default_rng(self.seed), {}
        for each in self.context.components:
            for u in (self.context.unknowns[name] for name in self._shares(each) if each.positions[name] == (1,)):
                if len(u.axes) == 2 and (
                    x := _features(self.problem, replace(u, axes=u.axes[:1], states=each.plate), rng)
                ):
                    found[u.name] = x
        return found

    def _shares(self, components: ComponentPlate) -> list[str]:
        """The members' shares of states that they have in common. A group's weights of its own states are not such."""
        axes = {name: {*self.context.unknowns[name].axes} for name in components.positions}
        parameters = [axes[name] for name in components.parameters]
        return [name for name in components.shares if not any(axes[name] <= each for each in parameters)]

    def seeds(self, rng: np.random.Generator, attempt: int) -> dict[str, Array]:
        """Return labels for the selectors, and values for the shares. A block's selectors are all seeded, or none."""
        context, seeds = self.context, {}

        def labels(arrays: list[Array], shape: tuple[int, ...], states: int) -> Array:
            work = states * min(math.prod(shape), ROWS_CLUSTERED) * sum(x.size for x in arrays) / math.prod(shape)
            tries = 1 if attempt else int(np.clip(CLUSTERING_WORK / work, 1, MOST_CLUSTERINGS))
            return clustered(arrays, shape, states, rng, attempt, tries)

        for z, arrays in ((context.unknowns[name], arrays) for name, arrays in self.features.items()):
            states, groups = context.values.size(states_of(z)), None if attempt % 2 else groups_of(self.problem, z)
            if groups is not None and len(groups) >= FEWEST_ROWS * states * (groups.max() + 1):
                arrays = [standardised_within(array, groups) for array in arrays]
            seeds[z.name] = labels(arrays, context.values.shape(z), states)
            if not z.states:  # a switch's two states need not be alike, so attempts take each way round in turn
                seeds[z.name] = seeds[z.name] ^ ((int(seeds[z.name].flat[0]) + attempt) % 2)
        for u, arrays in ((context.unknowns[name], arrays) for name, arrays in self.profiles.items()):
            members, states = context.values.shape(u)
            shares = np.eye(states)[labels(arrays, (members,), states)] * (1 - SPREAD_SHARE) + SPREAD_SHARE / states
            seeds[u.name] = np.log(shares) - np.log(shares).mean() if u.is_real else shares
        whole = (b for b in context.blocks if all(u.name in seeds for u in b.unknowns if u.is_selector))
        return {name: seeds[name] for block in whole for name in block.variables if name in seeds}


def _known_reads(problem: Problem, selector: Unknown) -> list[Ref]:
    """List the data in the terms that the selector gates."""
    terms = (term for term in problem.analysis.terms if selector.name in term.names)
    refs = {node for term in terms for atom in term.atoms for node in walk(atom) if isinstance(node, Ref)}
    unknowns = problem.analysis.joint.unknowns
    return sorted(ref for ref in refs if ref.role == "given" or (ref.role == "value" and ref.name not in unknowns))


def _features(problem: Problem, selector: Unknown, rng: np.random.Generator) -> list[Array]:
    """Return the numbers that lie on each member of a selector, or else a summary of the rows that point to it."""
    found = {}
    for variable in (problem.graph[ref.name] for ref in _known_reads(problem, selector)):
        if selector.axes and set(selector.axes) <= set(variable.axes) and not variable.ranges_over:
            positions = [variable.axes.index(axis) for axis in selector.axes]
            values = problem.dataset.values[variable.name]
            if isinstance(values, Nonzeros) and len(positions) == 1:
                table = values.matrix.T if positions[0] else values.matrix
                found[variable.name] = _leading_directions(table, problem, selector, rng)
            else:
                found[variable.name] = np.moveaxis(np.asarray(values), positions, range(len(positions)))
    arrays = list(found.values()) or [
        _leading_directions(table, problem, selector, rng) for table in _tables(problem, selector)
    ]
    arrays = [array for array in arrays if array.size]
    # One yes or no for each row cannot be clustered: it would only be copied into the states.
    is_one_bit = len(arrays) == len(found) == 1 and arrays[0].ndim == 1 and np.isin(arrays[0], (0, 1)).all()
    return [] if is_one_bit else arrays


def _tables(problem: Problem, selector: Unknown) -> list[Any]:
    """Cross-tabulate the observed values by the selector's member and by each other member that their rows point to."""
    from scipy.sparse import coo_array

    tables: dict[str, Any] = {}
    for variable in problem.graph.of_kind("observed") if len(selector.axes) == 1 else ():
        if len(variable.axes) != 1 or variable.name not in problem.dataset.values:
            continue
        refs = _reads(variable, problem)
        parents = (problem.graph[ref.name] for ref in refs if ref.name in problem.analysis.joint.unknowns)
        refs = refs.union(
            *[_reads(parent, problem) for parent in parents if parent.axes == variable.axes and parent.distribution]
        )
        owners = sorted({ref.at[0] for ref in refs if ref.name == selector.name and isinstance(ref.at[0], Ref)})
        maps = [
            ref for ref in sorted(refs) if ref.name in problem.dataset.values and problem.graph[ref.name].ranges_over
        ]
        weights = problem.data.weights(variable.axes[0].plate) * problem.dataset.seen.get(variable.name, True)
        values = weights if variable.ranges_over else weights * problem.dataset.values[variable.name]
        for owner, other in product(owners, [variable.ref] if variable.ranges_over else maps):
            if (
                owner != other
                and owner.names | other.names <= problem.dataset.values.keys()
                and other.axes == set(variable.axes)
            ):
                plate = problem.graph[other.name].ranges_over or ""
                codes = [evaluate(at, variable.axes, problem.data) for at in (owner, other)]
                shape = (problem.data.size(selector.axes[0].plate), problem.data.size(plate))
                tables[plate] = coo_array((values, codes), shape).tocsr() + tables.get(plate, 0)
    return list(tables.values())


def _reads(variable: Variable, problem: Problem) -> set[Ref]:
    return {node for node in walk(problem.graph.inline(variable.log_density())) if isinstance(node, Ref)}


def _leading_directions(table: Any, problem: Problem, selector: Unknown, rng: np.random.Generator) -> Array:
    """Return each row's direction in the span of the top singular vectors."""
    left, singular, _ = leading(table, problem.data.size(states_of(selector)), rng, POWER_STEPS)
    scores = left * singular
    return scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), np.finfo(float).tiny)
