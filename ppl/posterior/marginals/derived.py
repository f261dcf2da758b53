"""The marginal of an expression or of a predicted variable: exact where the algebra allows, otherwise from draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TypeVar

import numpy as np

from ppl.blocks.base.marginals import Marginal
from ppl.ir.nodes import Axis, Const, Delta, Expr
from ppl.ir.rewrite import fresh_axis, replace_nodes, substitute
from ppl.numerics.arrays import Array
from ppl.numerics.diagnostics import half_sample_mode
from ppl.posterior.algebra.inexact import attempt
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import INFINITY
from ppl.posterior.joint.draws import batches
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior

MOST_DRAWS, FEWEST_DRAWS = 4096, 512
# Past this many numbers in all, there are fewer draws.
MOST_NUMBERS = 2**25

T = TypeVar("T")


@dataclass
class Derived(Marginal):
    """The marginal of an expression under a joint posterior."""

    posterior: JointPosterior
    expr: Expr
    """Inlined."""
    axes: tuple[Axis, ...]
    matched: bool = False
    """The option of the same name in `MomentAlgebra`."""
    _tails: dict[int, Array] = field(default_factory=dict, init=False, repr=False)
    """The low draw and the high one, by rank from each end."""

    family = "Derived"
    params = MappingProxyType[str, Array]({})

    def attempt(self, question: str, derive: Callable[[], T]) -> T | None:
        return attempt(self.posterior, (question, type(self), self.expr, self.axes, self.matched), derive)

    def _exactly(self, question: str, axes: tuple[Axis, ...], formula: Callable[[MomentAlgebra], Expr]) -> Array | None:
        found = self.attempt(question, lambda: formula(MomentAlgebra(self.posterior, matched=self.matched)))
        if found is None:
            return None
        evaluator = Evaluator(self.posterior)
        value = evaluator.value(found, axes).astype(float, copy=False)
        if np.isnan(value).any():
            # An infinite moment that has a weight of 0 counts for nothing, which a finite stand-in shows.
            small, large = (
                evaluator.value(replace_nodes(found, {INFINITY: Const(size)}), axes) for size in (0.0, 1e150)
            )
            value = np.where(np.isnan(value), np.where(np.abs(large - small) > 0, np.inf, small), value)
        return value

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return Evaluator(self.posterior).shape(self.axes)

    @property
    def count(self) -> int:
        """How many draws stand in for what is not exact."""
        entries, whole = math.prod(self.shape), MOST_DRAWS
        for part in self.posterior.factors:
            if part.sample:  # its draws each count equally often, if that is affordable
                stored = part.sample.count(part.names)
                entries, whole = max(entries, part.entries), stored * math.ceil(MOST_DRAWS / stored)
        return min(whole, max(FEWEST_DRAWS, MOST_NUMBERS // entries))

    def _batches(self, expr: Expr, count: int | None = None) -> Iterator[Array]:
        return (np.asarray(x, float) for (x,) in batches(self.posterior, [(expr, self.axes)], count or self.count, 0))

    def _average(self, batches: Iterator[Array]) -> Array:
        return np.asarray(sum(batch.sum(0) for batch in batches)) / self.count

    @property
    def smoothed(self) -> Expr:
        """An expression with the same mean and less noise."""
        return self.expr

    @cached_property
    def _mean(self) -> Array:
        exact = self._exactly("mean", self.axes, lambda moments: moments.mean(self.expr))
        return self._average(self._batches(self.smoothed)) if exact is None else exact

    def mean(self) -> Array:
        return self._mean

    def var(self) -> Array:
        exact = self._exactly("var", self.axes, lambda moments: moments.covariance(self.expr, self.expr))
        if exact is not None:
            return np.maximum(exact, 0.0)
        return self._average((draws - self.mean()) ** 2 for draws in self._batches(self.expr))

    def cov(self) -> Array:
        other = fresh_axis(self.axes[-1].plate, self.axes)
        twin = substitute(self.expr, {self.axes[-1]: other})
        exact = self._exactly("cov", (*self.axes, other), lambda moments: moments.covariance(self.expr, twin))
        if exact is not None:
            return exact
        centred = (np.moveaxis(draws - self.mean(), 0, -1) for draws in self._batches(self.expr))
        return np.asarray(sum(draws @ draws.swapaxes(-1, -2) for draws in centred)) / self.count

    def quantile(self, probability: float) -> Array:
        """A quantile of the draws, of which only those in the two tails are kept."""
        if isinstance(self.expr, Delta):
            return np.asarray(1 - self.mean() < probability, dtype=float)
        rank = int(min(probability, 1 - probability) * self.count + 1e-9)
        if rank not in self._tails:
            tails = np.empty((*self.shape, 0))
            for draws in self._batches(self.expr):
                tails = np.concatenate([tails, np.moveaxis(draws, 0, -1)], -1)
                if tails.shape[-1] > 4 * (rank + 1):
                    tails.sort()
                    tails = np.concatenate([tails[..., : rank + 1], tails[..., -rank - 1 :]], -1)
            self._tails[rank] = np.sort(tails)[..., [rank, -rank - 1]]
        return self._tails[rank][..., int(probability > 0.5)]

    def mode(self) -> Array:
        count = min(self.count, max(32, MOST_NUMBERS // 2 // math.prod(self.shape)))
        return half_sample_mode(np.concatenate(list(self._batches(self.expr, count))))
