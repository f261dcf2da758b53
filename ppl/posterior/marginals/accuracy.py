"""How far a posterior can be trusted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

from ppl.blocks.base.block import Block
from ppl.inference.problem import Solution
from ppl.posterior.joint.groups import ResponseGroup
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior

Accuracy: TypeAlias = Literal["exact", "sampled", "refined", "moment matched", "linear response", "mean field", "point"]
BEST_FIRST: tuple[Accuracy, ...] = get_args(Accuracy)


def accuracy_of(posterior: JointPosterior, names: Iterable[str]) -> Accuracy:
    """The accuracy of a function of these variables is that of the least accurate posterior which it rests on.

    A point estimate counts only where there is nothing else, since every posterior is given the points.
    """
    found, needed = set[Accuracy](), set(names)
    for variable in reversed(posterior.graph.variables.values()):
        if variable.name in needed:
            origins = posterior.origins(variable.name)
            found |= {_of_factor(posterior.factors[each], variable.name) for each in origins if isinstance(each, int)}
            if "prior" in origins:
                needed |= variable.parents
    has_noise = any(isinstance(source, str) for source in posterior.sources(frozenset(names)))
    return max(found - {"point"} or (set() if has_noise else found) or {"exact"}, key=BEST_FIRST.index)


def _of_factor(factor: FittedFactor, name: str) -> Accuracy:
    if factor.sample:
        return "refined" if factor.source and factor.source.refinement else "sampled"
    if factor.block.unknown(name).is_point:
        return "point"
    if isinstance(factor.block, ResponseGroup):
        if name in factor.block.response.names:
            return "linear response"
        factor = next(own for own in factor.own if name in own.block.variables)
    if factor.source and _is_exact(factor.source, factor):
        return "exact"
    return "moment matched" if factor.source and factor.source.estimate is not None else "mean field"


def _is_exact(solution: Solution, factor: FittedFactor) -> bool:
    """A block that shares no term with another is exact, whatever the rest of the model is."""
    if not solution.converged or solution.is_exact:
        return solution.converged
    analysis = solution.problem.analysis
    if (
        not isinstance(block := factor.block, Block)
        or not solution.history
        or analysis.choices.method.takes_minibatches
    ):
        return False
    is_alone = not analysis.reads_itself(block) and not any(analysis.coupled(block, other) for other in analysis.blocks)
    return (
        is_alone and not analysis.is_exact and not any(u.is_point for u in block.unknowns) and factor.factor.is_resolved
    )
