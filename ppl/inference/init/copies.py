"""Finding a fit that has stopped where components are copies of one another, and split their rows evenly."""

from __future__ import annotations

import numpy as np

from ppl.blocks.base.block import volume
from ppl.conjugacy.terms import Term, sum_of
from ppl.inference.init.components import ComponentPlate
from ppl.inference.init.context import all_components
from ppl.inference.problem import Problem, Solution
from ppl.ir.bindings import Bindings
from ppl.ir.nodes import same
from ppl.ir.rewrite import fresh_axis
from ppl.numerics.arrays import Array

# Copies have means within this many posterior standard deviations, or this share of their size.
CLOSE_SDS, CLOSE_SHARE = 1e-2, 1e-4
# A state is in use if it has this much of an even share of the rows. Empty states are all copies of their prior.
IN_USE = 0.5
# With fewer rows than this for each state, the data cannot be expected to tell them apart.
FEWEST_ROWS = 4
# Beyond this many rows times states, their probabilities are not built, and only a fit with no two distinct is found.
MOST_PROBABILITIES = 2**20


def copied_components(solution: Solution) -> str | None:
    """Name a plate of states, if there is one, of which two are in use and have the same parameters."""
    problem = solution.problem
    for components in all_components(problem):
        if not _could_differ(problem, components) or (alike := _alike(solution, components)) is None:
            continue
        is_copy = alike.sum(0) > 1
        if len(alike) > 1 and alike.all():
            return components.plate
        if is_copy.any() and len(alike) * problem.observations <= MOST_PROBABILITIES:
            rows = _rows_of_states(solution, components)
            is_used = rows > IN_USE * rows.mean()
            if (alike[is_used][:, is_used].sum(0) > 1).any():
                return components.plate
    return None


def _could_differ(problem: Problem, components: ComponentPlate) -> bool:
    """States that no data descends from, or that have hardly any rows, are rightly all as their prior has them."""
    if not components.selectors or components.is_labelled:
        return False
    rows = volume(components.selectors[0].axes, problem.analysis.sizes) / problem.data.size(components.plate)
    observed = (variable.name for variable in problem.graph.of_kind("observed"))
    return rows >= FEWEST_ROWS and not problem.graph.ancestry(observed).isdisjoint(components.parameters)


def _alike(solution: Solution, components: ComponentPlate) -> Array | None:
    """Say for each pair of components whether they are copies, by the parameters that all rows share."""
    problem, alike = solution.problem, None
    local = problem.plan.transient.keys() | problem.partitioned
    for name in components.parameters:
        if (block := problem.analysis.expectation.block_of[name].name) in local:
            return None
        marginal, position = solution.factors[block].marginal(name), components.positions[name][0]
        means, variances = (
            np.moveaxis(np.nan_to_num(x, posinf=0), position, 0) for x in (marginal.mean(), marginal.var())
        )
        means, sds = means.reshape(len(means), -1), np.sqrt(np.abs(variances)).reshape(len(means), -1)
        alike = np.ones((len(means),) * 2, bool) if alike is None else alike
        for k in np.flatnonzero(alike.sum(0) > 1):
            # A few entries rule out most pairs.
            for entries in (slice(16), slice(None)):
                others, own = np.flatnonzero(alike[k]), means[k, entries]
                slack = CLOSE_SDS * sds[k, entries] + CLOSE_SHARE * np.abs(own)
                alike[k, others] = (np.abs(means[others, entries] - own) <= slack).all(1)
        alike &= alike.T
        if alike.sum() <= len(alike):
            return None
    return alike


def _rows_of_states(solution: Solution, components: ComponentPlate) -> Array:
    """The expected number of rows in each state."""
    problem, selector = solution.problem, components.selectors[0]
    state = fresh_axis(selector.states or components.plate, selector.axes)
    rows = sum_of(problem.analysis.expectation.of(Term.of(same(selector.ref, state)).over(selector.axes)))
    return np.asarray(
        problem.evaluate(rows, [state], Bindings(problem.data, factors=problem.completed(solution.factors)))
    )
