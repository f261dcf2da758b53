"""Gauss-Hermite quadrature. Through a variable's quantiles, it gives the mean of a function of any one variable."""

import numpy as np
from scipy import special

from ppl.blocks.base.algebra import (
    OfMarginal,
)
from ppl.blocks.base.marginals import Marginal
from ppl.ir.nodes import Axis
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.numerics.quadrature import gauss_hermite

_scores, _weights = gauss_hermite(96)
# Further out, the level of a score rounds to 1, and its weight is under 1e-14.
_kept = np.abs(_scores) < 8
SCORES, WEIGHTS = _scores[_kept], _weights[_kept] / _weights[_kept].sum()
LEVELS = special.ndtr(SCORES)

NODES = "\0level"
"""The plate of the nodes. Like `FIXED`, it is a name that no declaration has."""
FIXED = "\0fixed"
"""The block of an `ExpectedStatistic` that reads an array which belongs to no factor."""


class MarginalQuantiles(OfMarginal):
    """`MarginalQuantiles(x)` has the quantile of x at each of the `LEVELS`, on one more axis."""

    __slots__ = ()
    tag = ("marginal quantiles",)

    def of(self, marginal: Marginal) -> Array:
        return np.stack([np.asarray(marginal.quantile(level)) for level in LEVELS], -1)


def score(node: Axis) -> ExpectedStatistic:
    return ExpectedStatistic(FIXED, Statistic("score"), (node,))


def weight(node: Axis) -> ExpectedStatistic:
    return ExpectedStatistic(FIXED, Statistic("weight"), (node,))
