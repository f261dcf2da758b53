"""Tables over the states of discrete variables."""

from collections.abc import Mapping

from ppl.blocks.base.block import Block
from ppl.ir.nodes import Axis, Expr, add
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic


def logits(block: Block, naturals: Mapping[Statistic, Expr], states: Mapping[str, Axis]) -> Expr:
    """The sum of these natural parameters, each at the states of its own variables."""
    parts = []
    for statistic, natural in naturals.items():
        own = zip(block.axes(statistic)[len(block.batch_axes) :], statistic.variables, strict=True)
        parts.append(substitute(natural, {axis: states[name] for axis, name in own}))
    return add(*parts)
