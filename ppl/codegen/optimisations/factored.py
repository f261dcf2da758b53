"""A softmax of gathered tables stays factored, so that `exp` leaves the loop over rows.

If a row's logits are f[i(row), k] + g[j(row), k], its probabilities are F[i, k] G[j, k] / Z(row). The sums that other
blocks need are then sparse-dense products, and no rows x states array is ever made.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ppl.blocks.base.block import Block
from ppl.conjugacy.complete_conditional import NaturalParameters
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import Axis, ExpectedStatistic, Expr, Max, Ref, add, apply, exp, log, mul, total
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import LOG_NORMALISER

# The product of the tables' smallest entries must not underflow.
LOWEST_LOG_PRODUCT = -690.0


@dataclass(frozen=True)
class Factored:
    block: Block
    axes: tuple[Axis, ...]
    probability: Expr
    log_normaliser: Expr

    def into(self, term: Term) -> Term:
        """The term with the block's moments written out."""
        moments = [atom for atom in term.atoms if isinstance(atom, ExpectedStatistic) and atom.block == self.block.name]
        formulas = (self.log_normaliser if moment.what == LOG_NORMALISER else self.probability for moment in moments)
        placed = (
            substitute(formula, dict(zip(self.axes, m.at, strict=False)))
            for formula, m in zip(formulas, moments, strict=True)
        )
        return term.without(moments).times(*placed)


def factored(block: Block, naturals: NaturalParameters) -> Factored | None:
    if len(naturals) != 1 or len(block.unknowns) != 1 or len(block.batch_axes) != 1 or block.unknowns[0].is_point:
        return None
    ((statistic, terms),) = naturals.items()
    row, state = axes = block.axes(statistic)
    by_map: dict[Expr | None, list[Term]] = defaultdict(list)
    for term in terms:
        maps = {found for atom in term.atoms for found in _maps(atom, row)}
        if len(maps) > 1 or row in maps or term.summed:
            return None
        by_map[maps.pop() if maps else None].append(term)
    shared = by_map.pop(None, [])
    if len(by_map) < 2:
        return None
    logits = [sum_of(group + (shared if position == 0 else [])) for position, group in enumerate(by_map.values())]
    highest = [Max((state,), table, ()) for table in logits]
    floor = LOWEST_LOG_PRODUCT / len(logits)
    product = mul(*(exp(apply("maximum", table - top, floor)) for table, top in zip(logits, highest, strict=True)))
    normaliser = total(product, [state])
    return Factored(block, axes, product / normaliser, add(log(normaliser), *highest))


def _maps(expr: Expr, row: Axis) -> Iterator[Expr]:
    """The subscripts through which an expression depends on the row."""
    if isinstance(expr, Ref | ExpectedStatistic):
        yield from (at for at in expr.at if row in at.axes)
    elif expr == row:
        yield row
    else:
        for child in expr.children:
            yield from _maps(child, row)
