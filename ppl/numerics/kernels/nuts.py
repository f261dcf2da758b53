"""The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial choice along the path (Betancourt, 2017).

The target is a tape. The position x is the start of its memory, and `density` and `gradient` say where it leaves
log p(x) and its gradient. The dynamics run in whitened coordinates y, where x = A y and

    A = diag(scales) (I + directions' diag(stretches) directions).
"""

import math
from typing import Any

import numpy as np

from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.tape import run

# A path has diverged once its energy has risen by this much.
DIVERGENCE = 1000.0
# Only a stand-in for log 0 with a negative coefficient gives a log density above this.
HIGHEST = 1e20
# Steps vary by this factor either way, so that no path length resonates with the target's period.
JITTER = 1.2
# The rows of a point of a path.
POSITION, MOMENTUM, FORCE = range(3)


@kernel
def _stretch(x: Any, directions: Any, stretches: Any) -> None:
    """Multiply x by I + directions' diag(stretches) directions. The directions are orthonormal, so each acts alone."""
    for k in range(len(stretches)):
        along = 0.0
        for i in range(len(x)):
            along += directions[k, i] * x[i]
        along *= stretches[k]
        for i in range(len(x)):
            x[i] += along * directions[k, i]


@kernel
def _run_at(program: Any, x: Any) -> None:
    """Run the tape at a position, unless its memory is there already, as it often is between two paths."""
    memory, moved = program[1], 0
    for i in range(len(x)):
        moved += memory[i] != x[i]
        memory[i] = x[i]
    if moved:
        run(program)


@kernel
def _evaluate(target: Any, metric: Any, point: Any, scratch: Any) -> float:
    """Return the log density at a point, and set its force: the gradient in whitened coordinates."""
    (program, density, gradient), (scales, directions, stretches) = target, metric
    memory = program[1]
    _run_at(program, point[POSITION])
    for i in range(len(scales)):
        scratch[i] = scales[i] * memory[gradient[i]]
    _stretch(scratch, directions, stretches)
    for i in range(len(scales)):
        point[FORCE, i] = scratch[i]
    return memory[density] if memory[density] < HIGHEST else -np.inf


@kernel
def _leapfrog(target: Any, metric: Any, point: Any, step: float, scratch: Any) -> float:
    """Move a point by one step, and return its energy."""
    scales, directions, stretches = metric
    for i in range(len(scales)):
        point[MOMENTUM, i] += step / 2 * point[FORCE, i]
        scratch[i] = point[MOMENTUM, i]
    _stretch(scratch, directions, stretches)
    for i in range(len(scales)):
        point[POSITION, i] += step * scales[i] * scratch[i]
    energy = -_evaluate(target, metric, point, scratch)
    for i in range(len(scales)):
        point[MOMENTUM, i] += step / 2 * point[FORCE, i]
        energy += point[MOMENTUM, i] ** 2 / 2
    return energy if energy < np.inf else np.inf


@kernel
def _copy(source: Any, to: Any) -> None:
    for i in range(len(source)):
        to[i] = source[i]


@kernel
def _has_turned(first: Any, last: Any, total: Any, before: Any) -> bool:
    """Whether a stretch of path has begun to double back. Its momenta add up to `total - before`."""
    at_first = at_last = 0.0
    for i in range(len(total)):
        span = total[i] - before[i] - (first[i] + last[i]) / 2
        at_first += span * first[i]
        at_last += span * last[i]
    return not (at_first > 0 and at_last > 0)


@kernel
def _transition(target: Any, metric: Any, x: Any, step: float, depth: int, rng: Any, room: Any) -> Any:
    """Move x by one path. Return the mean acceptance probability, the number of steps, and whether it diverged."""
    ends, firsts, befores, scratch, candidate, total, own, zero = room
    _copy(x, ends[0, POSITION])
    start = -_evaluate(target, metric, ends[0], scratch)
    for i in range(len(x)):
        total[i] = ends[0, MOMENTUM, i] = rng.standard_normal()
        start += total[i] ** 2 / 2
    for row in range(3):
        _copy(ends[0, row], ends[1, row])
    log_weight, accepted, steps = 0.0, 0.0, 0
    for doubling in range(depth):
        side = 1 if rng.random() < 0.5 else 0
        end, own_log_weight = ends[side], -np.inf
        momentum = end[MOMENTUM]
        _copy(zero, own)
        for leaf in range(1 << doubling):
            gain = start - _leapfrog(target, metric, end, step if side else -step, scratch)
            steps += 1
            if not gain > -DIVERGENCE:
                # A path that runs into a wall where the density is 0 keeps an ordinary momentum, and shows no fault.
                kinetic = 0.0
                for i in range(len(x)):
                    kinetic += momentum[i] ** 2 / 2
                return accepted / steps, steps, not (gain < -HIGHEST and kinetic < len(x) + DIVERGENCE)
            gain = min(gain, HIGHEST)
            accepted += math.exp(min(gain, 0.0))
            own_log_weight = np.logaddexp(own_log_weight, gain)
            if leaf == 0 or rng.random() < math.exp(gain - own_log_weight):
                _copy(end[POSITION], candidate)
            # The new leaves form a binary tree. Each subtree is noted at its first leaf and checked at its last.
            for level in range(1, doubling + 1):
                if leaf % (1 << level) == 0:
                    _copy(momentum, firsts[level])
                    _copy(own, befores[level])
            for i in range(len(x)):
                own[i] += momentum[i]
            for level in range(1, doubling + 1):
                if (leaf + 1) % (1 << level) == 0 and _has_turned(firsts[level], momentum, own, befores[level]):
                    return accepted / steps, steps, False
        if rng.random() < math.exp(min(own_log_weight - log_weight, 0.0)):
            _copy(candidate, x)
        log_weight = np.logaddexp(log_weight, own_log_weight)
        for i in range(len(x)):
            total[i] += own[i]
        if _has_turned(ends[0, MOMENTUM], ends[1, MOMENTUM], total, zero):
            break
    return accepted / steps, steps, False


@kernel
def advance(
    target: Any, metric: Any, x: Any, step: float, plan: Any, rng: Any, gains: Any, watched: Any, records: Any
) -> Any:
    """Fill each row of `records` with the `watched` entries of the tape's memory, after some more paths from x.

    `plan` has the number of paths for each row, the greatest depth, and the acceptance probability to aim for. After
    each path the log of the step moves towards that aim by its entry of `gains` (Robbins and Monro, 1951).
    Return the step, and how many leapfrog steps and divergences there were.
    """
    (paths, depth, aim), size, memory = plan, len(x), target[0][1]
    rows, levels = np.zeros((5, size)), np.zeros((2, depth + 1, size))
    ends = np.zeros((2, 3, size))
    room = ends, levels[0], levels[1], rows[0], rows[1], rows[2], rows[3], rows[4]
    all_steps = divergences = 0
    for row in range(len(records)):
        for path in range(paths):
            jittered = step * JITTER ** (2 * rng.random() - 1)
            accepted, steps, diverged = _transition(target, metric, x, jittered, depth, rng, room)
            step *= math.exp(gains[row * paths + path] * (accepted - aim))
            all_steps, divergences = all_steps + steps, divergences + diverged
        _run_at(target[0], x)
        for i in range(len(watched)):
            records[row, i] = memory[watched[i]]
    return step, all_steps, divergences
