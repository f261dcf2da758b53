"""Drawing categories, by inverting their distribution function at uniform `levels`. The states lie on the last axis."""

from collections.abc import Sequence

import numpy as np

from ppl.numerics.arrays import Array
from ppl.numerics.linalg import compact

# A row that serves many draws is bisected if it has more states than this.
FEW_STATES = 16


def categories(p: Array, levels: Array) -> Array:
    """Give the category at which each row of `p` reaches its level. `p` may be a view that repeats its rows."""
    table = compact(p, p.ndim - 1)
    if p.shape[-1] > FEW_STATES and 4 * table.size <= p.size:
        return from_rows(table, np.indices(table.shape[:-1], sparse=True), levels)
    cumulative = table.cumsum(-1)
    thresholds = levels * cumulative[..., -1]
    if p.shape[-1] > FEW_STATES:
        return np.asarray((cumulative <= thresholds[..., None]).sum(-1))
    # NumPy is slow to reduce a short axis.
    return sum((below <= thresholds for below in np.moveaxis(cumulative, -1, 0)[:-1]), np.zeros(levels.shape, np.intp))


def from_rows(table: Array, rows: Sequence[Array], levels: Array) -> Array:
    """Draw categories from the picked `rows` of a table by bisection, so that no draw costs a pass over its row."""
    cumulative, states = table.reshape(-1, table.shape[-1]).cumsum(-1), table.shape[-1]
    ladder = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
    row = np.ravel_multi_index([codes.astype(np.intp) for codes in rows], table.shape[:-1]) if rows else 0
    heights = np.minimum(row + levels, np.nextafter(row + 1, 0))
    return np.asarray(np.searchsorted(ladder.ravel(), heights, side="right") - row * states)
