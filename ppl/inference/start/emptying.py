"""Trying a fit without each of its smallest states. Sweeps alone seldom give up one that shares a cluster."""

from __future__ import annotations

from functools import partial

import numpy as np

from ppl.conjugacy.expand import Unknown
from ppl.factors.adjusted import Adjusted
from ppl.factors.base import Natural
from ppl.inference.ascent import Ascent
from ppl.inference.damping import Damper
from ppl.ir.functions import LOG_ZERO

MOST_FAILURES = 3


def with_states_emptied(ascent: Ascent, selector: Unknown, sweeps: int) -> Ascent:
    problem, failed = ascent.problem, list[int]()
    block = problem.analysis.expectation.block_of[selector.name]
    while len(failed) < MOST_FAILURES:
        probabilities = problem.completed(ascent.score.q)[block.name].marginal(selector.name).mean()
        counts = probabilities.reshape(-1, probabilities.shape[-1]).sum(0)
        used = [int(state) for state in np.argsort(counts) if counts[state] > 0.5]
        if len(used) < 2 or (state := next((state for state in used if state not in failed), None)) is None:
            break
        barred = Adjusted.by(partial(_without, selector.name, state, len(counts)), ascent.q[block.name])
        q = Damper(problem).first_sweep({**ascent.q, block.name: barred})[0]
        trial = Ascent(problem, {**q, block.name: ascent.q[block.name]} if q[block.name] is barred else q).run(sweeps)
        counts = problem.completed(trial.score.q)[block.name].marginal(selector.name).mean()[..., state]
        if trial.score.bound > ascent.score.bound and counts.sum() < 0.5:
            ascent = trial
        else:
            failed.append(state)
    return ascent


def _without(name: str, state: int, states: int, natural: Natural) -> Natural:
    return {**natural, ("p", name): natural["p", name] + np.where(np.arange(states) == state, LOG_ZERO, 0.0)}
