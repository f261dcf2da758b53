"""Collapsed Gibbs sampling (Griffiths and Steyvers, 2004): the same counts as CVB0, of drawn states."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from ppl.conjugacy.log_joint import weights_of
from ppl.errors import DataError
from ppl.inference.collapsed.counting import IMPOSSIBLE, Counting
from ppl.inference.collapsed.rows import CountedRows
from ppl.inference.mcmc.chain import Chain
from ppl.inference.problem import Factors
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import mul
from ppl.numerics.arrays import Array

NO_PROBABILITIES = np.empty(0, np.float32)


class CollapsedChain(Chain):
    """The tables are drawn only to be recorded, from their conditionals. No other draw depends on that."""

    def __init__(self, counting: Counting, start: Factors, seed: Sequence[int]) -> None:
        super().__init__(counting.problem, start, seed)
        self.counting, self.counts = counting, counting.tables.flat(counting.priors)
        self.states = [_States(rows, counting) for rows in counting.rows]
        self._opening: Array | None = counting.opening(start)
        self._logits = counting.first_logits
        self._rest_of_log_joint = 0.0
        if not all(block.is_conjugate for block in counting.collapse.others):
            self.step()  # a Hamiltonian move comes before the first sweep, and needs states

    def step(self) -> None:
        from ppl.numerics.kernels.collapsed import visit

        counting = self.counting
        if counting.collapse.others:
            rest = counting.rest(self.q)
            self.q, self._logits, self._rest_of_log_joint = self.q | rest.others, counting.logits(rest), rest.elbo
        read, self._opening = self.counts if self._opening is None else self._opening, None
        for states, logits in zip(self.states, self._logits, strict=True):
            draws = states.drawn, states.first_members, self.rng.random(len(states.drawn))
            if math.isnan(visit(read, self.counts, NO_PROBABILITIES, *draws, logits, *states.rows.arguments())):
                raise DataError(IMPOSSIBLE)
        if counting.collapse.others:
            drawn = counting.selectors([states.shares() for states in self.states])
            self.q |= {name: replace(self.q[name], arrays=factor.arrays) for name, factor in drawn.items()}

    def values(self) -> dict[str, Array]:
        """The current values. Reading them sets `log_joint`, with the tables integrated out, up to a constant."""
        tables = self.counting.posteriors(self.counts)
        cells = (table.arrays["concentration"] for table in tables.values())
        integrated = sum(gammaln(a[a > 0]).sum() - gammaln(a.sum(-1)).sum() for a in cells)
        self.log_joint = self._rest_of_log_joint + float(integrated)
        factors = (*tables.values(), *(self.q[block.name] for block in self.counting.collapse.others))
        values = {name: draws[0] for factor in factors for name, draws in factor.draw(self.rng, 1).items()}
        return values | {name: value for states in self.states for name, value in states.values(self.rng).items()}


class _States:
    """A state for each repeat of each row, numbered along the row's options."""

    def __init__(self, rows: CountedRows, counting: Counting) -> None:
        from ppl.numerics.kernels.collapsed import UNDRAWN

        problem, axes = counting.problem, rows.group.blocks[0].batch_axes
        weights = evaluate(mul(*weights_of(axes, problem.graph, problem.analysis.joint.weighted)), axes, problem.data)
        self.rows, self.repeats = rows, np.maximum(weights, 1).astype(np.intp).ravel()
        self.first_members = np.concatenate([[0], self.repeats.cumsum()])
        self.drawn = np.full(self.first_members[-1], UNDRAWN, np.int32)

    def shares(self) -> Array:
        """How each row's repeats are divided among its states."""
        first = np.repeat(self.rows.options[:-1] * self.rows.width, self.repeats)
        return np.bincount(first + self.drawn, np.repeat(1 / self.repeats, self.repeats), self.rows.states_in_all)

    def values(self, rng: np.random.Generator) -> dict[str, Array]:
        """The current values. A row that stands for several members gives those of any one of them."""
        option, inner = np.divmod(self.drawn[self.first_members[:-1] + rng.integers(self.repeats)], self.rows.width)
        values = {name: states[self.rows.options[:-1] + option] for name, states in self.rows.states.items()}
        values |= {self.rows.group.inner: inner} if self.rows.group.inner else {}
        return {name: value.reshape(self.rows.shape) for name, value in values.items()}
