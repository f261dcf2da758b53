"""Trying each state on half of another's rows. Sweeps cannot carry a state from one cluster to a distant one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import permutations

import numpy as np

from ppl.blocks.base.factor import Improper
from ppl.conjugacy.unknown import Unknown
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.init.base import Candidate, InitContext
from ppl.inference.init.emptying import EMPTY, may_shrink, shares
from ppl.inference.init.racing import chase
from ppl.inference.init.seeding import features, seeded
from ppl.numerics.arrays import Array

MOST_MOVES = 48
# A smaller gain, in nats, is the same optimum again.
LEAST_GAIN = 1.0


def with_states_moved(
    context: InitContext,
    ascent: CoordinateAscent,
    selector: Unknown,
    formed: Callable[[Candidate], CoordinateAscent],
    rng: np.random.Generator,
) -> CoordinateAscent:
    if not may_shrink(context, selector) or not (arrays := features(context.problem, selector, rng)):
        return ascent
    current = shares(context, ascent, selector)
    points, moves = [array.reshape(len(current), -1) for array in arrays], _moves(current, rng)
    for attempt in range(MOST_MOVES):
        if not moves:
            break
        state, host = moves.pop()
        # The state's own rows go to their second choices.
        codes = np.where(np.arange(current.shape[1]) == state, -1.0, current).argmax(1)
        rows = np.flatnonzero(codes == host)
        codes[rows[seeded([array[rows] for array in points], rows.shape, 2, rng, attempt, tries=1) == 1]] = state
        candidate = Candidate(rng, is_alone=False, seeds={selector.name: codes.reshape(context.values.shape(selector))})
        with suppress(Improper, np.linalg.LinAlgError):
            to_beat = ascent.score.bound + LEAST_GAIN
            if (trial := chase(formed(candidate), to_beat)).score.bound > to_beat:
                ascent, current = trial, shares(context, trial, selector)
                moves = _moves(current, rng)
    return ascent


def _moves(current: Array, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Pairs of a state to move and a host for it. A spare state tries every host; otherwise half of all pairs do."""
    sizes = current.sum(0)
    hosts = np.unique(current.argmax(1)).tolist()
    if sizes.min() < EMPTY:
        return [(int(sizes.argmin()), host) for host in hosts if host != sizes.argmin()]
    pairs = list(permutations(hosts, 2)) if len(hosts) > 2 else []
    return [pairs[n] for n in rng.permutation(len(pairs))[::2]]
