"""Trying a fit without each of its smallest states. Sweeps alone seldom give up one that shares a cluster."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np

from ppl.conjugacy.expand import Unknown
from ppl.factors.adjusted import Adjusted
from ppl.factors.base import Array, Improper, Natural
from ppl.inference.ascent import Ascent
from ppl.inference.damping import Damper
from ppl.ir.functions import LOG_ZERO

MOST_FAILURES = 3


def with_states_emptied(ascent: Ascent, selector: Unknown, sweeps: int) -> Ascent:
    problem, failed = ascent.problem, list[int]()
    block = problem.analysis.expectation.block_of[selector.name]

    def counts(run: Ascent) -> Array:
        probabilities = problem.completed(run.score.q)[block.name].marginal(selector.name).mean()
        return probabilities.reshape(-1, probabilities.shape[-1]).sum(0)

    while len(failed) < MOST_FAILURES:
        sizes = counts(ascent)
        used = [int(state) for state in np.argsort(sizes) if sizes[state] > 0.5]
        if len(used) < 2 or (state := next((state for state in used if state not in failed), None)) is None:
            break
        barred = Adjusted.by(partial(_without, selector.name, state, len(sizes)), ascent.q[block.name])
        failed.append(state)
        # Clusters that are very far apart may leave no digits for one state that spans both.
        with suppress(Improper, np.linalg.LinAlgError):
            q = Damper(problem).first_sweep({**ascent.q, block.name: barred})[0]
            trial = Ascent(problem, {**q, block.name: ascent.q[block.name]} if q[block.name] is barred else q)
            if trial.run(sweeps).score.bound > ascent.score.bound and counts(trial)[state] < 0.5:
                ascent, failed = trial, failed[:-1]
    return ascent


def _without(name: str, state: int, states: int, natural: Natural) -> Natural:
    return {**natural, ("p", name): natural["p", name] + np.where(np.arange(states) == state, LOG_ZERO, 0.0)}
