"""Sums over the rows whose keys lie beyond each of some thresholds, with no table of all the comparisons."""

from typing import Any

import numpy as np

from ppl.numerics.arrays import Array


class Beyond:
    """`Beyond` holds the keys in falling order, and how many of them lie above each threshold."""

    def __init__(self, keys: Array, thresholds: Array, is_strict: bool) -> None:
        self.order = np.argsort(keys, kind="stable")[::-1]
        self.counts = len(keys) - np.searchsorted(keys[self.order[::-1]], thresholds, "right" if is_strict else "left")

    def sums(self, rows: Any = 1.0) -> Array:
        """Sum, for each threshold, the rows beyond it. The rows lie along the first axis."""
        if not np.ndim(rows):
            return self.counts * rows
        running = np.zeros((len(rows) + 1, *rows.shape[1:]))
        np.cumsum(rows[self.order], 0, out=running[1:])
        return running[self.counts]
