"""New members whose Dirichlet counts the states of their own rows' selector, and hears nothing else.

If the selector's other logits are a held table that each row picks from, one kernel takes a member to its fixed point.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.family.block import FamilyBlock
from ppl.codegen.plan.sweep import blocks_read
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import Term, sum_of
from ppl.distributions import Dirichlet
from ppl.inference.problem import Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Delta, ExpectedStatistic, Expr, mul
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array
from ppl.numerics.dense import plain
from ppl.posterior.predict.fixed import FixedFactor, known_to

LOG_X = Statistic("log x")
# In rows times states: less than this is not worth a thread.
THREAD_WORK = 2**22


@dataclass(frozen=True)
class Counting:
    block: Block
    prior: Expr
    """The coefficient of log x that no row gives."""
    row: Axis
    owner: Expr
    weight: Expr
    logits: ExpectedStatistic
    """The held table, which one subscript picks a column or a row of."""

    @staticmethod
    def of(analysis: Analysis, free: Sequence[Block]) -> Counting | None:
        """`None` unless the free blocks are just such a selector and its Dirichlet."""
        match free:
            case [EnumeratedBlock(batch_axes=(row,)) as selector, FamilyBlock(batch_axes=(_,)) as block] if (
                block.kind is Dirichlet and len(selector.unknowns) == 1
            ):
                naturals, (member, state) = analysis.updates[selector.name], block.axes(LOG_X)
            case _:
                return None
        terms = analysis.updates[block.name][LOG_X]
        heard = [term for term in terms if not blocks_read(term).isdisjoint([selector.name, block.name])]
        if len(naturals) != 1 or len(heard) != 1 or heard[0].summed != (row,) or block.unknowns[0].is_point:
            return None
        ((statistic, logits),), (counted,) = naturals.items(), heard
        by_member = [atom for atom in counted.atoms if not atom.axes <= {row}]
        owners = [at for atom in by_member for at in atom.children if at.axes == {row} and atom == Delta(member, at)]
        if (
            len(owners) != 1
            or len(by_member) != 2
            or ExpectedStatistic(selector.name, statistic, (row, state)) not in by_member
        ):
            return None
        own = Term.of(ExpectedStatistic(block.name, LOG_X, (owners[0], state)))
        table, weight = sum_of(term for term in logits if term != own), counted.without(by_member)
        if (
            own not in logits
            or not isinstance(table, ExpectedStatistic)
            or table.block == block.name
            or blocks_read(weight)
        ):
            return None
        if len(table.at) != 2 or {at if at == state else at.axes for at in table.at} != {state, frozenset([row])}:
            return None
        prior = sum_of(term for term in terms if term is not counted)
        return Counting(block, prior, row, owners[0], mul(weight.coefficient, *weight.atoms), table)

    def solved(
        self, problem: Problem, held: Mapping[str, FixedFactor], tolerance: float, steps: int
    ) -> tuple[Factor, bool]:
        """The Dirichlet's factor, and whether every member has settled."""
        from ppl.numerics.kernels.settle import LOWEST_LOG, settle

        known, axes = known_to(held, problem.data), self.block.axes(LOG_X)
        along = self.logits.at.index(axes[1])

        def exponentiated() -> Array:
            logits = np.moveaxis(known.array(self.logits), along, 1)
            return np.exp((logits - logits.max(1, keepdims=True)).clip(LOWEST_LOG), dtype=np.float32, order="C")

        table = held[self.logits.block].once((Counting, self.logits.what, along), exponentiated)
        exprs = self.owner, self.logits.at[1 - along], self.weight
        owners, codes, weights = (evaluate(expr, [self.row], known) for expr in exprs)
        order, natural = np.argsort(owners, kind="stable"), evaluate(self.prior, axes, known)
        codes, weights, prior = codes[order].astype(np.intp), weights[order].astype(float), plain(natural + 1.0)
        ends, counts = np.searchsorted(owners[order], np.arange(len(prior) + 1)), np.zeros(prior.shape)

        def run(span: tuple[int, int]) -> bool:
            own, some = ends[span[0] : span[1] + 1], slice(*span)
            return settle(table, codes, weights, own, prior[some], tolerance, steps, counts[some])

        pieces = min(len(prior), 1 + len(codes) * table.shape[1] // THREAD_WORK)
        spans = pairwise(np.linspace(0, len(prior), pieces + 1).astype(int).tolist())
        have_settled = all(list((problem.data.map if pieces > 1 else map)(run, spans)))
        # Each member's counts add up to its weight again, after the rounding.
        counts *= (np.bincount(owners[order], weights, len(prior)) / counts.sum(1).clip(1e-300))[:, None]
        return held[self.block.name].blank.updated({LOG_X: natural + counts}), have_settled
