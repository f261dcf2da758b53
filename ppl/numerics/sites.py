"""Gaussian sites: the quadratics that stand in for terms of a log joint that are not Gaussian."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.numerics.arrays import Array


class QuadraticSites(NamedTuple):
    """The log of each row's site, b'(η - c) - (η - c)' W (η - c) / 2, as a function of the row's predictors η."""

    centres: Array
    """c, of shape (predictors, ..., rows). Any axes between are for several problems at once."""
    slopes: Array
    """b, of the same shape."""
    precisions: Array
    """W, of shape (predictors, predictors, ..., rows)."""

    @staticmethod
    def of_one_predictor(centres: Array, slopes: Array, precisions: Array) -> QuadraticSites:
        """The sites with these numbers c, b and W, one of each for each row."""
        return QuadraticSites(centres[None], slopes[None], precisions[None, None])

    def about(self, centres: Array) -> tuple[Array, QuadraticSites]:
        """Each log site at other centres, and the same quadratics written about those, less that height."""
        shift = centres - self.centres
        slopes = self.slopes - (self.precisions * shift).sum(1)
        return ((self.slopes + slopes) * shift).sum(0) / 2, QuadraticSites(centres, slopes, self.precisions)

    def towards(self, other: QuadraticSites, share: Array | float) -> QuadraticSites:
        """The sites that lie a share of the way to others, in natural parameters. That is a damped update."""
        if np.all(share == 1):
            return other
        own = self.about(other.centres)[1]
        return QuadraticSites(other.centres, *(a + share * (b - a) for a, b in zip(own[1:], other[1:], strict=True)))

    def take(self, problems: Array) -> QuadraticSites:
        """The sites of some of the problems along the axis before the rows."""
        return QuadraticSites(*(array.take(problems, -2) for array in self))
