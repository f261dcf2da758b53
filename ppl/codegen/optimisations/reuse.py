"""The ELBO reuses the natural parameters of the blocks that are updated last.

The expected log joint is linear in a block's expected statistics, and their coefficients are its natural parameters:

    E[log p] = sum over t of eta_t . E[t(x)], plus the terms without the block

So the sums over the data that gave a noise precision its rate need not be taken again.
"""

from __future__ import annotations

from collections.abc import Sequence

from ppl.blocks.base.block import Block, volume
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.elbo import sum_over_members
from ppl.conjugacy.terms import Term
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds


def through_naturals(block: Block, last: Sequence[Block], analysis: Analysis) -> dict[tuple[str, Statistic], Term]:
    """Give what multiplies each natural parameter in the ELBO, if that holds for this block and saves work."""
    naturals, names = analysis.updates[block.name], {other.name for other in last}
    terms = [term for terms in naturals.values() for term in terms]
    is_linear = not (block.anchored or analysis.reads_itself(block) or any(u.is_selector for u in block.unknowns))
    if not terms or not is_linear or any(term.expr.blocks & names for term in terms):
        return {}
    work = max(volume(term.axes, analysis.sizes) for term in terms)
    if work < thresholds.least_tiled or any(2 * volume(block.axes(key), analysis.sizes) > work for key in naturals):
        return {}
    own = (part for term in analysis.terms if block.is_in(term) for part in analysis.expectation.of(term))
    for term in own:
        read = [atom for atom in term.atoms if block.name in atom.blocks]
        if len(read) != 1 or not isinstance(read[0], ExpectedStatistic) or read[0].statistic not in naturals:
            return {}
    weights = sum_over_members(block, analysis.joint).atoms
    statistics = (ExpectedStatistic(block.name, key, block.axes(key)) for key in naturals)
    return {
        (block.name, each.statistic): Term.of(each, *weights).over(block.axes(each.statistic)) for each in statistics
    }
