"""What rows that are put away have told each block, as terms of a log density.

Their terms are linear in the block's statistics, so the sum of their coefficients can stand for them all: a site.
Priors stay in the model as they were, and go on learning.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.blocks.family.block import FamilyBlock
from ppl.blocks.gaussian.block import GaussianBlock
from ppl.blocks.normal_wishart.block import NormalWishartBlock
from ppl.blocks.point_mass.block import PointMassBlock
from ppl.codegen.plan.sweep import Plan, Step
from ppl.codegen.runtime.updates import Recording
from ppl.conjugacy.natural_parameters import natural_parameters
from ppl.distributions.scales import ScaleFamily
from ppl.errors import ModelError, listed
from ppl.inference.problem import Factors, Problem
from ppl.ir.nodes import ZERO, Axis, Delta, Expr, Ref, Residual, mul
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.statistics import Statistic
from ppl.numerics.arrays import Array

Sites = dict[Statistic, Array]


def natural_parameters_from(problem: Problem, q: Factors, block: Block, names: frozenset[str]) -> Sites:
    """The natural parameters that the densities of some variables give a block, about its present means."""
    analysis = problem.analysis

    def plan() -> Plan:
        terms = [term for name, own in analysis.joint.factors.items() if name in names for term in own]
        naturals = natural_parameters(block, terms, analysis.expectation)
        blocks = {other.name: other for other in analysis.blocks}
        return Plan((Step(shared=(block,)),), {block.name: naturals}, [], {}, blocks, analysis.sizes)

    run = problem.runner(problem.compiler.once((analysis, "heard", block.name, names), plan))
    run(q, recording := Recording([block.name]))
    return {
        key: np.broadcast_to(value, [problem.data.size(axis.plate) for axis in block.axes(key)])
        for key, value in recording.naturals[block.name].items()
    }


def anchor(name: str) -> str:
    return f"earlier mean of {name}"


def term_of(block: Block, statistic: Statistic, coefficient: str) -> tuple[Expr, tuple[Axis, ...]]:
    """A statistic times its coefficient, which is read from the variable of this name; and its free axes."""
    axes = block.axes(statistic)
    own: Expr = Ref(coefficient, axes)
    block = block.inner if isinstance(block, PointMassBlock) else block
    if isinstance(block, NormalWishartBlock) and statistic.name in block.scale.statistics:
        block = block.scale
    if isinstance(block, FamilyBlock):
        return own * block.statistics[statistic.name], axes
    if isinstance(block, EnumeratedBlock):
        states = zip(statistic.variables, axes[len(block.batch_axes) :], strict=True)
        return mul(own, *(Delta(block.unknown(name).ref, state) for name, state in states)), axes
    if isinstance(block, GaussianBlock):
        return mul(own, *_deviations(block, statistic, axes)), axes
    assert isinstance(block, NormalWishartBlock)
    *first, last = _deviations(block.unit, statistic, axes)
    assert issubclass(block.scale.kind, ScaleFamily)
    precision = block.scale.statistics[block.scale.kind.precision_key]
    if block.event is None:
        return mul(own, precision, *first, last), axes
    # A matrix acts between two entries, and the coefficient of a product is the same for all.
    other = fresh_axis(block.event.plate, axes)
    own = substitute(own, {block.event: ZERO}) if first else own
    matrix = substitute(precision, {block.scale.unknowns[0].axes[-1]: other})
    return mul(own, matrix, *first, substitute(last, {block.event: other})), (*axes, other)


def _deviations(block: GaussianBlock, statistic: Statistic, axes: tuple[Axis, ...]) -> Iterator[Expr]:
    """Those of a statistic's one or two variables from their earlier means."""
    kind, *names = statistic[:3]
    left, right = block.unknown(names[0]).axes, block.unknown(names[-1]).axes
    yield Residual(Ref(names[0], left) - Ref(anchor(names[0]), left))
    if kind == "cov":
        unshared = iter(axes[len(left) :])
        shared = (*block.batch_axes, *axes[len(block.batch_axes) :][: len(statistic) - 3])
        at = tuple(axis if axis in shared else next(unshared) for axis in right)
        yield Residual(Ref(names[1], at) - Ref(anchor(names[1]), at))


def require_site(block: Block, kept: Collection[str]) -> None:
    whole = block.inner if isinstance(block, PointMassBlock) else block
    is_whole = len(kept) == len(block.variables)
    is_summable = isinstance(whole, FamilyBlock | EnumeratedBlock | GaussianBlock | NormalWishartBlock)
    if not (is_summable if is_whole else isinstance(block, GaussianBlock | NormalWishartBlock)):
        raise ModelError(
            f"`update` cannot sum up what the earlier rows say of {listed(kept)}, whose block of q is a "
            f"{block.family} over {listed(block.variables)}. Fit all the rows together."
        )
