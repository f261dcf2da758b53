"""Fitting again, by deflation, where rounding has spoiled a Gaussian block."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ppl.blocks.base.factor import Factor
from ppl.codegen.runtime.updates import starting_from
from ppl.conjugacy.analysis import Analysis
from ppl.errors import Error
from ppl.inference.problem import Factors, Problem, Solution


def ill_conditioned(solution: Solution) -> list[str]:
    """The Gaussian variables whose covariance is too near singular for its digits to be trusted."""
    factors = ((block, solution.factors[block.name]) for block in solution.problem.analysis.blocks)
    spoiled = (block for block, q in factors if isinstance(q, Factor) and q.arrays and not q.is_well_conditioned)
    return [name for block in spoiled for name in sorted(block.anchored)]


def drawn_in_rounding(problem: Problem, q: Factors) -> list[str]:
    """The Gaussian variables whose complete conditional, at a sampler's current draws, is as ill-conditioned."""
    spoiled: list[str] = []
    for block in (b for b in problem.analysis.blocks if b.anchored and b.conditional is not b):
        at_draw = block.conditional.prepare(problem.data).at(q[block.name].modes())
        conditional = problem.update(block, problem.completed(q), starting_from(at_draw))
        spoiled += [] if conditional.is_well_conditioned else sorted(block.anchored)
    return spoiled


def deflated(problem: Problem, names: Iterable[str]) -> Problem | None:
    """The problem with the Gaussian blocks of these variables deflated, or `None` if no more of them can be."""
    choices, block_of = problem.analysis.choices, problem.analysis.expectation.block_of
    blocks = [block_of[name] for name in names if name in block_of and name in block_of[name].anchored]
    groups = {tuple(sorted(b.anchored)) for b in blocks if b.anchored and not b.split and b not in choices.kept}
    if not (new := {name for group in groups for name in group}.difference(choices.deflated)):
        return None
    others = (kept for group in choices.blocks if (kept := tuple(name for name in group if name not in new)))
    forced = (*others, *sorted(group for group in groups if new.issuperset(group)))
    try:
        return problem.with_choices(replace(choices, blocks=forced, deflated=(*choices.deflated, *sorted(new))))
    except Error:  # as when members have weights, or the rows lie in partitions
        return None


def undeflated(problem: Problem) -> Analysis:
    """The analysis with the same blocks in their ordinary form. Deflation changes the arithmetic, not the equations."""
    analysis = problem.analysis
    if not analysis.choices.deflated:
        return analysis
    return problem.compiler.analysis(problem.pattern, analysis.sizes, replace(analysis.choices, deflated=()))
