"""The loop that iterates to convergence, and the estimate of how many nats of the ELBO are still to be gained."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from ppl.numerics.arrays import Array

State = TypeVar("State")


def default_tolerance(observations: float, parameters: float, sweeps: int) -> float:
    """The default tolerance is a millionth of a nat for each number fitted, and less where sweeps are cheap.

    Digits that no inference depends on are only worth having while they come quickly, so over the first 250 sweeps
    this loosens to a ten-thousandth.
    """
    polished = 1e-6 * (parameters + observations / 10) * min(1.0, observations / 1e4) ** 1.5
    return max(polished, 1e-4 * parameters * min(1.0, sweeps / 250) ** 4)


def only_creeps(history: Sequence[float], parameters: float) -> bool:
    """Say whether the last quarter of a long run gained under a thousandth of a nat for each of very many numbers.

    Among so many, a few are always on the move, so the gains never shrink as a geometric series does. That gain moves
    the average number by a twentieth of its posterior standard deviation.
    """
    return len(history) >= 50 and history[-1] - history[-1 - len(history) // 4] < 1e-3 * (parameters - 1e4)


def rounding(bound: float, observations: float) -> float:
    """Return the largest change in the ELBO that may be no more than rounding."""
    return 2e-14 * (abs(bound) + 10 * observations + 100)


def remaining_gain(history: Sequence[float], noise: float) -> float:
    """The gain that is left is a geometric series through the gains of two windows of sweeps, the latest included.

    The windows grow with the run, so that a slow creep shows as one, whatever the latest few sweeps did.
    """
    if len(history) >= 3 and history[-1] - history[-3] <= noise:
        return 0.0
    window = max(2, len(history) // 10)
    if len(history) <= 2 * window:
        return math.inf
    if history[-1] - history[-2] > max(history[-2] - history[-3], noise):  # it may be leaving a saddle
        return math.inf
    earlier, later = history[-1 - window] - history[-1 - 2 * window], history[-1] - history[-1 - window]
    return later / (1 - later / earlier) if later < earlier else math.inf


def iterations(
    step: Callable[[State, int], State],
    state: State,
    moving: Callable[[State, State], bool | Array],
    most: int,
    narrow: Callable[[State, Array], State] | None = None,
) -> Iterator[tuple[State, bool]]:
    """Iterate to convergence, and yield each new state with whether it has converged.

    Args:
        step: Gives the next state from a state and the number of steps so far.
        state: Where the iteration starts.
        moving: Tells from the states before and after a step whether to go on: one answer, or one for each member.
        most: The most steps to take.
        narrow: Gives the state of only those members that a mask says are moving, so that each member stops apart.
    """
    for count in range(most):
        before, state = state, step(state, count)
        is_moving = np.asarray(moving(before, state))
        del before  # it may be as large as the state, and the next step makes a third
        converged = not is_moving.any()
        if narrow and not converged and not is_moving.all():
            state = narrow(state, is_moving)
        yield state, converged
        if converged:
            return


def iterate(
    step: Callable[[State, int], State],
    state: State,
    moving: Callable[[State, State], bool | Array],
    most: int,
    narrow: Callable[[State, Array], State] | None = None,
) -> tuple[State, bool]:
    """Return the last of the `iterations`: the final state, and whether it has converged."""
    return deque(chain([(state, False)], iterations(step, state, moving, most, narrow)), maxlen=1)[0]
