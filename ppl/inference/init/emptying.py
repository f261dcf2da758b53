"""Trying a fit without each of its smallest states. Sweeps alone seldom give up one that shares a cluster."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np

from ppl.blocks.base.factor import Improper, Natural
from ppl.codegen.runtime.updates import adjusting
from ppl.conjugacy.unknown import Unknown
from ppl.inference.cavi import WARM_STEPS, CoordinateAscent
from ppl.inference.init.base import InitContext
from ppl.inference.init.racing import RACE_SWEEPS, chase
from ppl.inference.init.seeding import are_exchangeable
from ppl.ir.functions import LOG_ZERO
from ppl.ir.statistics import IndicatorOf
from ppl.numerics.arrays import Array

MOST_FAILURES = 3
# A state with fewer expected rows than this is out of use.
EMPTY = 0.5
# A state that is wanted is back after so many sweeps.
SWEEPS_TO_RETURN = 2


def with_states_emptied(context: InitContext, ascent: CoordinateAscent, selector: Unknown) -> CoordinateAscent:
    problem, block, failed = ascent.problem, context.block_of(selector), list[int]()
    if not may_shrink(context, selector):
        return ascent
    chase(ascent, sweeps=2 * RACE_SWEEPS)

    def counts(run: CoordinateAscent) -> Array:
        return shares(context, run, selector).sum(0)

    sizes = counts(ascent)
    while len(failed) < MOST_FAILURES:
        used = [int(state) for state in np.argsort(sizes) if sizes[state] > EMPTY]
        if len(used) < 2 or (state := next((state for state in used if state not in failed), None)) is None:
            break
        barred = adjusting([block.name], partial(_without, selector.name, state, len(sizes)))
        failed.append(state)
        # Clusters that are very far apart may leave no digits for one state that spans both.
        with suppress(Improper, np.linalg.LinAlgError):
            trial = CoordinateAscent(problem, context.swept(ascent.q, update=barred, local_steps=WARM_STEPS))
            if counts(chase(trial, sweeps=SWEEPS_TO_RETURN))[state] > EMPTY:
                continue
            if chase(trial, ascent.score.bound).score.bound > ascent.score.bound and counts(trial)[state] < EMPTY:
                ascent, sizes, failed = trial, counts(trial), failed[:-1]
    return ascent


def shares(context: InitContext, ascent: CoordinateAscent, selector: Unknown) -> Array:
    """The probability of each state, with a row for each of the selector's copies."""
    factor = context.problem.completed(ascent.score.q)[context.block_of(selector).name]
    probabilities = factor.marginal(selector.name).mean()
    return probabilities.reshape(-1, probabilities.shape[-1])


def may_shrink(context: InitContext, selector: Unknown) -> bool:
    """Whether the bound could prefer fewer states: it does not when only points tell them apart."""
    problem, block = context.problem, context.block_of(selector).name
    is_solved = block not in problem.plan.factored and IndicatorOf(selector.name) in problem.analysis.updates[block]
    is_free = bool(selector.states and selector.axes) and selector.name not in problem.pattern.missing
    has_spread = any(not unknown.is_point for unknown in context.picked(selector))
    return is_free and is_solved and has_spread and are_exchangeable(problem, selector)


def _without(name: str, state: int, states: int, block: str, natural: Natural) -> Natural:
    return {
        **natural,
        IndicatorOf(name): natural[IndicatorOf(name)] + np.where(np.arange(states) == state, LOG_ZERO, 0.0),
    }
