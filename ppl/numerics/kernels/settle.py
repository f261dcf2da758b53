"""The fixed point of counts[k] = the sum over rows of weight * softmax_k(digamma(prior + counts) + log table[code]).

Each member is iterated on its own rows, which stay in cache. Most states soon stop moving. They are then frozen, and
cost nothing until the rest have settled and all are tried again. Single precision is far finer than any tolerance.
"""

from typing import Any

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.softmax import _exp

LANES = 32
# Neither a table's entry nor a state's scale falls below this log, so that their product is still a single.
LOWEST_LOG = -40.0


@kernel
def _exp_digamma(x: float, shift: float) -> float:
    """exp(digamma(x) + shift), by eight steps of the recurrence and then the asymptotic series."""
    u, t = x * (x + 7), x + 7.5
    left, right = u * (u + 6), (u + 10) * (u + 12)
    reciprocal = 1 / (left * right * t)
    power = shift - (2 * x + 7) * ((2 * u + 6) * right + (2 * u + 22) * left) * t * reciprocal
    power = power if power > LOWEST_LOG else LOWEST_LOG
    r = left * right * reciprocal
    series = t + r * (1 / 24 - r * r * (37 / 5760 - r * r * (10313 / 2903040)))
    return series * _exp(power if power < -LOWEST_LOG else -LOWEST_LOG) if x > 0 else 0.0


@kernel
def _add(entries: Array, scales: Array, starts: Array, count: int, rows: int, out: Array) -> None:
    """Add to `out` the runs of entries at the first `count` of the `starts`, each times its scale."""
    scales[count] = scales[count + 1] = scales[count + 2] = 0.0
    for j in range(0, count, 4):
        a, b, c, d = starts[j], starts[j + 1], starts[j + 2], starts[j + 3]
        u, v, w, x = scales[j], scales[j + 1], scales[j + 2], scales[j + 3]
        for n in range(rows):
            out[n] += u * entries[a + n] + v * entries[b + n] + w * entries[c + n] + x * entries[d + n]


@kernel
def _dots(entries: Array, shares: Array, starts: Array, count: int, rows: int, out: Array) -> None:
    """The product of each of the same runs with `shares`."""
    for j in range(0, count, 4):
        a, b, c, d = starts[j], starts[j + 1], starts[j + 2], starts[j + 3]
        u = v = w = x = np.float32(0.0)
        for n in range(rows):
            u += entries[a + n] * shares[n]
            v += entries[b + n] * shares[n]
            w += entries[c + n] * shares[n]
            x += entries[d + n] * shares[n]
        out[j], out[j + 1], out[j + 2], out[j + 3] = u, v, w, x


@kernel
def settle(
    table: Array, codes: Array, weights: Array, ends: Array, prior: Array, tolerance: float, most_steps: int, out: Array
) -> bool:
    """Member m has the rows from ends[m] to ends[m + 1]. It starts at its prior mean, and `out` gets its counts.

    It has settled once a step of all states moves none by `tolerance` times its root. Returns whether all have.
    """
    size, room, have_settled = table.shape[1], -(-np.diff(ends).max() // LANES) * LANES, True
    entries, totals = np.zeros(size * room, np.float32), np.ones(size + 4)
    own, frozen, shares = np.empty(room, np.float32), np.empty(room, np.float32), np.empty(room, np.float32)
    # The states that still move come first in these. Unsigned subscripts need no test for counting from the end.
    states, starts, last_starts = np.zeros(size, np.uintp), np.zeros(size + 4, np.uintp), np.zeros(size + 4, np.uintp)
    scales, last_scales = np.zeros(size + 4, np.float32), np.zeros(size + 4, np.float32)
    dots = np.empty(size + 4, np.float32)
    for m in range(len(out)):
        length, moving, shift = ends[m + 1] - ends[m], 0, 0.0
        rows: Any = np.uintp(-(-length // LANES) * LANES)
        for n in range(rows):
            row = ends[m] + min(int(np.intp(n)), length - 1)
            code, own[n] = np.uintp(codes[row]), weights[row] * (n < length)
            for k in range(np.uintp(size)):
                entries[k * rows + n] = table[code, k]
        for step in range(most_steps):
            is_whole = moving == 0
            if is_whole:
                for j in range(size):
                    states[j], starts[j], totals[j] = j, np.uintp(j) * rows, prior[m, j] + out[m, j]
                moving, shift, frozen[:rows] = size, 1 / totals[:size].max(), 0.0
            for j in range((moving + 3) // 4 * 4):
                scales[j] = _exp_digamma(totals[j], shift) if step else totals[j] * shift
            for n in range(rows):
                shares[n] = frozen[n]
            _add(entries, scales, starts, moving, rows, shares)
            for n in range(rows):
                shares[n] = own[n] / shares[n]
            _dots(entries, shares, starts, moving, rows, dots)
            left = stopped = 0
            for j in range(moving):
                k, count = states[j], scales[j] * dots[j]
                move, total, out[m, k] = count - out[m, k], prior[m, k] + count, count
                goes_on = move * move > tolerance * tolerance * total
                last_starts[stopped], last_scales[stopped] = starts[j], scales[j]
                states[left], starts[left], totals[left] = k, starts[j], total
                left, stopped = left + goes_on, stopped + (not goes_on)
            if step and is_whole and not left:
                break
            _add(entries, last_scales, last_starts, stopped, rows, frozen)
            moving = left if step else 0
        else:
            have_settled = False
    return have_settled
