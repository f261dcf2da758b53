"""A slice step for variables whose conditional is in no family."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.blocks.base.drawing import Drawing
from ppl.blocks.base.factor import Improper, Natural
from ppl.blocks.base.slicing import SliceSampler
from ppl.blocks.point.factor import PointFactor
from ppl.distributions.transforms import unconstrain
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr
from ppl.numerics.arrays import Array, spread_to

# No data holds a draw this many times from 1.
FURTHEST = 1e30


class Rows(NamedTuple):
    """Some terms of a variable's log density, row by row."""

    density: Expr
    axes: tuple[Axis, ...]
    owners: Array
    """For each row, the one independent copy of the variable that it reads."""


class Conditional(NamedTuple):
    independent: tuple[int, ...]
    """The positions of the axes along which all entries may move at once."""
    rows: Sequence[Rows]


@dataclass(frozen=True, kw_only=True)
class SliceFactor(Drawing, PointFactor):
    """Entries move in unconstrained coordinates, one after another, each for all independent copies at once."""

    conditionals: Mapping[str, Conditional] = field(repr=False)
    flat: frozenset[str]
    """The variables with improper priors, whose draws may wander off for ever."""
    widths: Mapping[str, Array] = field(default_factory=dict, repr=False)

    def updated(self, natural: Natural) -> SliceFactor:
        natural = {key: spread_to(natural.get(key, 0.0), self._shape(axes)) for key, axes in self.natural_axes.items()}
        values, widths = dict(self.arrays), dict(self.widths)
        for name, (_, support) in self.variables.items():
            density = partial(self._log_density, name, natural, values)
            sampler = SliceSampler(support, density, self.conditionals[name].independent)
            width = widths.get(name, np.ones(np.shape(values[name])))
            values[name], tuned = sampler.step(values[name], width, self.streams.of(name))
            reach = math.log(FURTHEST) if support.low == 0 else FURTHEST
            if name in self.flat and np.abs(unconstrain(values[name], support)).max() > reach:
                raise Improper([name])
            if self.streams.is_warming_up:
                widths[name] = tuned
        return replace(self, arrays=values, widths=widths)

    def _log_density(self, name: str, natural: Natural, values: Mapping[str, Array], value: Array) -> Array:
        """Return the log of the complete conditional at a value, for each independent member of a variable."""
        (independent, terms), bindings = self.conditionals[name], self._bindings(natural, {**values, name: value})
        total = np.zeros([value.shape[axis] for axis in independent])
        for density, axes, owners in terms:
            rows = evaluate(density, axes, bindings)
            total += np.bincount(owners, rows.ravel(), total.size).reshape(total.shape) if independent else rows
        return total
