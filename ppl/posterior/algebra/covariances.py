"""The covariance of two entries that one factor of q holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ppl.blocks.base.block import Block
from ppl.blocks.conditional.block import ConditionalBlock
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.conjugacy.terms import Term
from ppl.distributions import Dirichlet
from ppl.ir.nodes import ONE, Axis, Delta, Deviation, ExpectedStatistic, Expr, Ref, inverse, same, total, where
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.statistics import Statistic
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.joint.groups import DependentGroup, ResponseGroup

if TYPE_CHECKING:
    from ppl.posterior.algebra.moments import MomentAlgebra


@dataclass(frozen=True)
class Entry:
    """An entry of a variable, or the indicator that it is in a state."""

    ref: Ref
    state: Expr | None = None

    @property
    def expr(self) -> Expr:
        return self.ref if self.state is None else Delta(self.ref, self.state)

    @property
    def sign(self) -> Expr:
        """The slope of a binary variable's indicator in the variable."""
        return ONE if self.state is None else 2 * self.state - 1

    def moved(self, at: tuple[Expr, ...]) -> Entry:
        return replace(self, ref=replace(self.ref, at=at))


def covariance_in(moments: MomentAlgebra, number: int, a: Entry, b: Entry) -> list[Term]:
    block = moments.posterior.factors[number].block
    if isinstance(block, ResponseGroup) and {a.ref.name, b.ref.name} <= set(block.response.names):
        return [
            Term.of(
                ExpectedStatistic(
                    str(number), Statistic("expect", "cov", a.ref.name, b.ref.name), (*a.ref.at, *b.ref.at)
                )
            )
        ]
    if isinstance(block, ResponseGroup) and block.are_apart(a.ref.name, b.ref.name):
        return []
    unit = block.unit if isinstance(block, NormalWishartBlock) and {a.ref.name, b.ref.name} <= block.anchored else block
    left, right = (dict(zip(block.unknown(e.ref.name).axes, e.ref.at, strict=True)) for e in (a, b))
    together = Term.of(*(same(left[axis], right[axis]) for axis in block.batch_axes if axis in left))
    b = b.moved(tuple(left[axis] if axis in block.batch_axes else at for axis, at in right.items()))
    if isinstance(block, NormalWishartBlock) and unit is not block:
        return [together * term for term in _scaled(moments, number, block, a.ref, b.ref)]
    if isinstance(block, GaussianBlock):
        return [together * term for term in _gaussian(number, block, a.ref, b.ref)]
    if isinstance(block, ConditionalBlock) and (a.ref.name in block.anchored) != (b.ref.name in block.anchored):
        return [together * _gated(number, block, *((a, b) if b.ref.name in block.anchored else (b, a)))]
    return [together * term for term in _from_marginals(number, block, a, b)]


def _gaussian(number: int, block: GaussianBlock, x: Ref, y: Ref) -> list[Term]:
    """Within one copy."""

    def stored(other: Ref) -> Term:
        slot = block.slot((Deviation(x), Deviation(other)))
        return Term.of(ExpectedStatistic(str(number), Statistic("expect", *slot.what), slot.at))

    left, right = block.subscripts(x)[1], block.subscripts(y)[1]
    axis = block.eliminated
    if axis not in left or axis not in right or left[axis] == right[axis]:
        return [stored(y)]
    # Different members of the eliminated plate covary only through the dense part.
    column, own = Axis(f"\0columns {number} {x.name}"), replace(y, at=tuple((right | {axis: left[axis]}).values()))

    def through(other: Ref) -> Term:
        ends = (
            ExpectedStatistic(str(number), Statistic("column", r.name, m), (column, *r.at))
            for r, m in ((x, "B"), (other, "slopes"))
        )
        return Term.of(*ends).over([column])

    together = Term.of(same(left[axis], right[axis]))
    return [together * stored(own), together * through(own), Term(-1.0) * through(y)]


def _scaled(moments: MomentAlgebra, number: int, block: NormalWishartBlock, x: Ref, y: Ref) -> list[Term]:
    """The covariance at a precision of 1, times the mean of the precision's inverse."""
    left, right = block.subscripts(x)[1], block.subscripts(y)[1]
    (scale,), at = block.scale.unknowns, {axis: left[axis] for axis in block.batch_axes}
    shared = [axis for axis in block.unit.batch_axes if axis != block.event]
    if block.event:
        row, column = scale.axes[-2:]
        matrix = inverse(scale.ref, row, column) if block.power > 0 else scale.ref
        spread = substitute(matrix, at | {row: left[block.event], column: right[block.event]})
    else:
        spread = substitute(scale.ref, at) ** -block.power
    y = replace(y, at=tuple(left[axis] if axis in block.unit.batch_axes else each for axis, each in right.items()))
    common = Term.of(moments.mean(spread), *(same(left[axis], right[axis]) for axis in shared if axis not in at))
    return [common * term for term in _gaussian(number, block.unit, x, y)]


def _gated(number: int, block: ConditionalBlock, selector: Entry, gaussian: Entry) -> Term:
    """A state's probability, times how far the mean given that state lies from the overall mean."""
    name, at, state = gaussian.ref.name, block.subscripts(gaussian.ref)[1], selector.state or ONE
    inner = tuple(at.get(axis, state) for axis in block.inner.unknown(name).axes)
    offset = ExpectedStatistic(str(number), Statistic("expect", "mean", name), inner) - ExpectedStatistic(
        str(number), Statistic("mean", name), gaussian.ref.at
    )
    return Term.of(
        ExpectedStatistic(str(number), Statistic("expect", "p", selector.ref.name), (*selector.ref.at, state)), offset
    )


def _from_marginals(number: int, block: Block | DependentGroup, a: Entry, b: Entry) -> list[Term]:
    def table(what: str, entry: Entry, *more: Expr) -> ExpectedStatistic:
        return ExpectedStatistic(str(number), Statistic(what, entry.ref.name), (*entry.ref.at, *more))

    def probability(entry: Entry) -> Expr:
        if block.unknown(entry.ref.name).states and entry.state:
            return table("mean", entry, entry.state)
        return where(entry.state or ONE, table("mean", entry), 1 - table("mean", entry))

    unknown = block.unknown(a.ref.name)
    if a.ref == b.ref and not unknown.states:
        return [Term.of(table("var", a), a.sign, b.sign)]
    if a.ref == b.ref and a.state and b.state:
        return [Term.of(same(a.state, b.state), probability(a)), Term.of(-probability(a), probability(b))]
    if isinstance(block, EnumeratedBlock) and any({a.ref.name, b.ref.name} <= set(c) for c in block.cliques.values()):
        slot = block.slot(tuple(Delta(entry.ref, entry.state or ONE) for entry in (a, b)))
        joint = ExpectedStatistic(str(number), Statistic("expect", *slot.what), slot.at)
        return [Term.of(joint), Term.of(-probability(a), probability(b))]
    if a.ref.name == b.ref.name and a.ref.at[:-1] == b.ref.at[:-1]:
        if isinstance(unknown.prior, Dirichlet):
            along = fresh_axis(unknown.axes[-1].plate, a.ref.axes)
            entries = ExpectedStatistic(
                str(number), Statistic("parameter", a.ref.name, "concentration"), (*a.ref.at[:-1], along)
            )
            own = Term.of(table("mean", a), 1 / (total(entries, [along]) + 1))
            return [own.times(same(a.ref.at[-1], b.ref.at[-1])), own.times(-table("mean", b))]
        if unknown.is_real and unknown.support.rank:
            return [Term.of(table("cov", a, b.ref.at[-1]))]
    raise Inexact
