"""A softmax down the columns of a matrix or along its rows, in one pass."""

from typing import Any

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.kernels.compile import kernel
from ppl.numerics.kernels.elementary import exp_within_range
from ppl.numerics.kernels.lanes import WIDTH, load, load_rest, room, spread, store

# A state with a logit this low in one column is likely to be ruled out in its neighbours, and then needs no `exp`.
RULED_OUT = -1e20


@kernel
def softmax_columns(logits: Array, lowest: float, out: Array, totals: Array) -> None:
    """Fill `out` with each column's softmax. A logit `lowest` or more below its column's highest gets probability 0.

    The three rows of `totals` get the highest logit, the sum of exp(logit - highest), and the mean of logit - highest.
    """
    for n in range(0, logits.shape[1], WIDTH):
        top, total, moment = spread(-np.inf), spread(0.0), spread(0.0)
        for k in range(len(logits)):
            top = max(top, load_rest(logits, (k, n)))
        for k in range(len(logits)):
            gap = max(load_rest(logits, (k, n)) - top, lowest)
            is_possible: Any = gap > lowest
            is_skipped = logits[k, n] <= RULED_OUT and not sum(is_possible)
            weight = is_possible if is_skipped else exp_within_range(gap) * is_possible
            store(out, (k, n), weight)
            total, moment = total + weight, moment + weight * gap
        share = 1.0 / total
        for k in range(len(logits)):
            store(out, (k, n), load_rest(out, (k, n)) * share)
        store(totals, (0, n), top)
        store(totals, (1, n), total)
        store(totals, (2, n), moment * share)


@kernel
def softmax_rows(logits: Array, lowest: float, out: Array, totals: Array) -> None:
    """Do the same for each row, by turning a few rows at a time into columns."""
    turned, weights, own = room(logits.shape[1], WIDTH, 0.0), room(logits.shape[1], WIDTH, 0.0), room(3, WIDTH, 0.0)
    for start in range(0, len(logits), WIDTH):
        part, target = logits[start : start + WIDTH], out[start : start + WIDTH]
        for n in range(len(part)):
            for k in range(len(turned)):
                turned[k, n] = part[n, k]
        softmax_columns(turned, lowest, weights, own)
        for n in range(len(part)):
            for k in range(len(turned)):
                target[n, k] = weights[k, n]
        for k in range(3):
            store(totals, (k, start), load(own, (k, 0)))
