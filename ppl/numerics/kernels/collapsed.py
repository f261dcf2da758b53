"""A sweep over rows whose tables of probabilities are integrated out, and kept as counts.

All tables lie in one flat array, each cell a prior plus its counts. A row has a run of `options`, and an option has
`width` states side by side. An option has a run of `entries`, each of which places it in a table. An entry that starts
below `wide` has a cell for each state; any other has one cell, which its states share.

Given the other rows, a state's probability is a product over its entries of x (x + 1) ... (x + amount - 1), where x is
the cell without the row's own share. An entry with a negative amount is in a table's totals, and divides.
"""

import math
from typing import Any

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel

# This many factors cannot overflow, and cost less than two log gammas.
MOST_FACTORS = 16
UNDRAWN = -1


@kernel
def visit(
    read: Array,
    counts: Array,
    r: Array,
    drawn: Array,
    first_members: Array,
    uniforms: Array,
    logits: Array,
    options: Array,
    entries: Array,
    starts: Array,
    amounts: Array,
    loads: Array,
    width: Any,
    wide: Any,
    most_states: int,
) -> float:
    """Update each row in turn. Gives the sum of |change in r|, or NaN if a row has no possible state.

    CVB0 keeps each row's probabilities in `r`. Where a row stands for several alike, the tables hold its `loads`, and
    just one of them is left out. Gibbs keeps a state in `drawn` for each member, a row's from `first_members` on.
    Probabilities come from `read`, which is `counts` itself in every sweep but the first.
    """
    # The parts are closures, which Numba writes in place: passing arrays to a function costs more than their work.
    # Subscripts are unsigned, or its test for negative ones would keep the loops from being vectorised.
    zero: Any = np.uint64(0)
    one: Any = np.uint64(1)
    p, logs, old = np.empty(most_states), np.empty(most_states), np.zeros(most_states)

    def own(entry: Any) -> Any:
        return min(abs(amounts[entry]), loads[entry])

    def add_old(entry: Any, scale: Any, at: Any) -> None:
        start = starts[entry]
        if start < wide:
            for k in range(width):
                counts[start + k] += scale * old[at + k]
        else:
            total = 0.0
            for k in range(width):
                total += old[at + k]
            counts[start] += scale * total

    def multiply(entry: Any, at: Any, held: Any, step: Any) -> None:
        """One factor of an entry, whose cells still hold `held` times the row's old probabilities."""
        start = starts[entry]
        if start >= wide:
            x = max(read[start] - held + step, 0.0)
            x = 1 / x if amounts[entry] < 0 else x
            for k in range(width):
                p[at + k] *= x
        elif amounts[entry] < 0:
            for k in range(width):
                p[at + k] /= read[start + k] + step - held * old[at + k]
        else:
            for k in range(width):
                p[at + k] *= max(read[start + k] + step - held * old[at + k], 0.0)

    def multiply_by_gammas(entry: Any, at: Any, held: Any) -> None:
        start, amount = starts[entry], abs(amounts[entry])
        for k in range(width):
            x = max(read[start + k] - held * old[at + k] if start < wide else read[start] - held, 0.0)
            logs[at + k] += np.sign(amounts[entry]) * (math.lgamma(x + amount) - math.lgamma(x))

    def weigh(first: Any, last: Any, is_held: bool) -> Any:
        """Set `p` in proportion to the probabilities of a row's states, and give its sum."""
        states = (last - first) * width
        in_logs = len(logits) > 0 and (logits.shape[1] > 1 or states > width)
        in_logs |= entries[last] - entries[first] > MOST_FACTORS
        for entry in range(entries[first], entries[last]):
            in_logs |= abs(amounts[entry]) != 1
        for state in range(states):
            p[state] = 1.0
        for option in range(first, last):
            at, factors = (option - first) * width, 0
            for k in range(width if in_logs else zero):
                logs[at + k] = logits[option, k if logits.shape[1] > 1 else zero] if len(logits) else 0.0
            for entry in range(entries[option], entries[option + one]):
                amount, held = abs(amounts[entry]), own(entry) if is_held else 0.0
                if not in_logs:
                    multiply(entry, at, held, 0.0)
                elif amount > MOST_FACTORS or amount != int(amount):
                    multiply_by_gammas(entry, at, held)
                else:
                    for step in range(int(amount)):
                        for k in range(width if factors == MOST_FACTORS else zero):
                            logs[at + k], p[at + k] = logs[at + k] + math.log(p[at + k]), 1.0
                        factors = factors % MOST_FACTORS + 1
                        multiply(entry, at, held, step)
        if in_logs:
            most = -math.inf
            for state in range(states):
                most = max(most, logs[state] if p[state] > 0 else -math.inf)
            for state in range(states):
                p[state] *= math.exp(min(logs[state] - most, 0.0))
        total = 0.0
        for state in range(states):
            total += p[state]
        return total

    def average(first: Any, last: Any) -> Any:
        states, mine, moved = (last - first) * width, first * width, 0.0
        for state in range(states):
            old[state] = r[mine + state]
        # Options may share cells, so several must leave the tables first. A lone one is subtracted as it is read.
        is_held = states == width
        for option in range(first, first if is_held else last):
            for entry in range(entries[option], entries[option + one]):
                add_old(entry, -own(entry), (option - first) * width)
        scale = 1 / weigh(first, last, is_held)
        for option in range(first, first if is_held else last):
            for entry in range(entries[option], entries[option + one]):
                add_old(entry, own(entry), (option - first) * width)
        for state in range(states):
            r[mine + state] = new = np.float32(p[state] * scale)
            old[state] = new - old[state]
            moved += abs(old[state])
        for option in range(first, last):
            for entry in range(entries[option], entries[option + one]):
                add_old(entry, loads[entry], (option - first) * width)
        return moved

    def count(first: Any, state: Any, sign: Any) -> None:
        option, k = first + state // width, state % width
        for entry in range(entries[option], entries[option + one]):
            counts[starts[entry] + (k if starts[entry] < wide else zero)] += sign * own(entry)

    def draw(first: Any, last: Any, copy: Any) -> Any:
        if drawn[copy] != UNDRAWN:
            count(first, np.uint64(drawn[copy]), -1.0)
        total, chosen = weigh(first, last, False), zero
        left = uniforms[copy] * total
        for state in range((last - first) * width):
            chosen, left = state if p[state] > 0 else chosen, left - p[state]
            if left < 0:
                break
        drawn[copy] = chosen
        count(first, chosen, 1.0)
        return 0.0 if total > 0 else math.nan

    moved = 0.0
    for row in range(len(options) - 1):
        if len(first_members):
            for copy in range(first_members[row], first_members[row + 1]):
                moved += draw(options[row], options[row + 1], copy)
        else:
            moved += average(options[row], options[row + 1])
    return moved
