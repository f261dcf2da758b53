"""Solving for new members, with everything that the fit knows held fixed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.blocks.base.block import Block
from ppl.data.dataset import Dataset
from ppl.data.subsets import Subsets
from ppl.errors import ConvergenceWarning, DataError
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem, Solution
from ppl.inference.run import check_bound, climb, running
from ppl.ir.nodes import Axis, Ref
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.posterior import JointPosterior, fitted_factors
from ppl.posterior.marginals.corrected import untied
from ppl.posterior.predict.counting import Counting
from ppl.posterior.predict.fixed import FixedFactor, fixed_factors
from ppl.posterior.predict.local_problem import local_problem
from ppl.posterior.predict.per_draw import at_each_draw, pooled
from ppl.posterior.predict.tabulated import bound_given, held_sweep

# The steps of each round. Rounds lengthen as members leave, since each has a fixed cost.
ROUNDS = (5, 5, 5, 5, 10, 10, 20, 20, *[40] * 48)
# A member is settled once, over a round, no mean of its has moved by more than this many standard deviations a step.
SETTLED = 1e-2

Round = Callable[[Problem, Factors, int], Factors]


def infer(fitted: Problem, posterior: JointPosterior) -> tuple[Solution, JointPosterior]:
    """The solution for a carried belief's data, and the belief with it. The bound is that of the new data alone."""
    if not posterior.observed:
        raise DataError("The new data has no observed value to learn from. To go by the priors, use fit.predict.")
    if posterior.is_sampled:
        return pooled(posterior, (infer(*each) for each in at_each_draw(fitted, posterior)))
    plain = untied(posterior)
    problem = local_problem(fitted, plain)
    held = fixed_factors(problem, plain)
    whole = {name: hold for name, hold in held.items() if hold.is_whole}
    with running(problem):
        q, converged = _solved(problem, held, whole)
        bound = bound_given(problem, whole, q)
    check_bound(bound)
    if not converged:
        warnings.warn("Some new members had not settled when inference stopped.", ConvergenceWarning, stacklevel=3)
    solution = Solution(problem, q, (bound,), converged)
    for hold in (hold for hold in held.values() if hold.factors and not hold.is_whole):
        bound -= float((share(solution, hold.block.variables, hold.block.plates) * hold.mask).sum())
    solution = replace(solution, history=(bound,))
    parts = (part for part in fitted_factors(solution) if part.solvable.name not in whole)
    return solution, replace(posterior, factors=(*posterior.factors, *parts), sites=None)


def _solved(
    problem: Problem, held: Mapping[str, FixedFactor], whole: Mapping[str, FixedFactor]
) -> tuple[Factors, bool]:
    """Plain coordinate ascent from a fixed start, so that no member's course depends on another's."""
    free = [hold for name, hold in held.items() if name not in whole]
    if any(hold.factors for hold in free):
        q = {name: hold.start() for name, hold in held.items()}
        return _until_settled(problem, q, partial(_block_by_block, free), free, None)
    plan = problem.compiler.plan(problem.analysis, frozenset(whole))
    q = {name: hold.blank if name in plan.transient else hold.start() for name, hold in held.items()}
    if any(hold.block.split for hold in free):
        *_, last = climb(CoordinateAscent(problem, q, frozenset(whole)), Options())
        return last.factors, last.converged
    analysis, blocks = problem.analysis, [hold.block for hold in free]
    if counting := problem.compiler.once((analysis, Counting, *whole), lambda: Counting.of(analysis, blocks)):
        q[counting.block.name], converged = counting.solved(problem, held, SETTLED, sum(ROUNDS))
        return q, converged
    sweep, alternates = held_sweep(problem, whole), any(step.alternates for step in plan.steps)
    is_coupled = _is_coupled(problem, free)

    def one_round(problem: Problem, q: Factors, steps: int) -> Factors:
        for _ in range(steps if is_coupled and not alternates else 1):
            q = sweep(problem, q, steps)
        return q

    moving = [hold for hold in free if is_coupled and hold.block.name not in plan.transient]
    return _until_settled(problem, q, one_round, moving, _separable(problem, free))


def _is_coupled(problem: Problem, free: list[FixedFactor]) -> bool:
    """Blocks that share no term are solved in one step."""
    analysis = problem.analysis
    return any(analysis.reads_itself(a.block) or analysis.coupled(a.block, b.block) for a in free for b in free)


def _block_by_block(free: list[FixedFactor], problem: Problem, q: Factors, steps: int) -> Factors:
    q = dict(q)
    for hold in free * (steps if _is_coupled(problem, free) else 1):
        q[hold.block.name] = hold.imposed(problem.update(hold.block, q))
    return q


def _separable(problem: Problem, free: list[FixedFactor]) -> str | None:
    """A plate whose members can be solved apart from one another."""
    graph = problem.graph
    selected = {outer for v in graph.variables.values() if v.ranges_over for outer in graph.lineage(v.ranges_over)}
    for plate in graph.plates:
        is_alone = plate not in selected and all(other.like != plate for other in graph.plates.values())
        is_local = all(any(plate in graph.lineage(inner) for inner in hold.block.plates) for hold in free)
        is_rows = all(plate in v.plates for v in graph.of_kind("observed") if v.name in problem.dataset.values)
        if is_alone and is_local and is_rows and not any(variable.first for variable in graph.variables.values()):
            return plate
    return None


def _until_settled(
    problem: Problem, q: Factors, one_round: Round, moving: list[FixedFactor], plate: str | None
) -> tuple[Factors, bool]:
    """Along a plate that separates, each member leaves as it settles."""
    q, names = one_round(problem, q, ROUNDS[0]), [hold.block.name for hold in moving]
    plate = plate if names and all(plate in q[name].batch_axes for name in names) else None
    members, settled = np.arange(problem.data.size(plate) if plate else 1), list[tuple[Array, Factors]]()
    first, is_moving = q, np.full(len(members), bool(names))
    for steps in ROUNDS[1:] if names else ():
        before, q = q, one_round(problem, q, steps)
        is_moving = np.any([_moved(before, q, hold.block, plate, SETTLED * steps) for hold in moving], 0)
        if not is_moving.any():
            break
        if plate and not is_moving.all():
            gone, left = np.flatnonzero(~is_moving), np.flatnonzero(is_moving)
            settled.append((members[gone], {name: q[name].take(plate, gone) for name in names}))
            problem, members = problem.on(_subset(problem, plate, left)), members[left]
            blanks = {b.name: b.prepare(problem.data) for b in problem.analysis.blocks if not q[b.name].arrays}
            q = {**q, **blanks, **{name: q[name].take(plate, left) for name in names}}
    if plate and settled:
        order = np.argsort(np.concatenate([members, *(rows for rows, _ in settled)]))
        q = {**first, **{n: q[n].joined(plate, [each[n] for _, each in settled]).take(plate, order) for n in names}}
    return q, not is_moving.any()


def _moved(before: Factors, q: Factors, block: Block, plate: str | None, sds: float) -> Array:
    after = q[block.name]
    moved = np.zeros(after.shape[after.batch_axes.index(plate)] if plate else 1, bool)
    for unknown in block.unknowns:
        old, new = before[block.name].marginal(unknown.name).mean(), after.marginal(unknown.name)
        mean = new.mean()
        far = np.abs(mean - old) > sds * np.sqrt(new.var()) + 1e-12 * np.abs(mean)
        along = unknown.axes.index(Axis(plate)) if plate else None
        moved |= far.any(tuple(axis for axis in range(far.ndim) if axis != along))
    return moved


def _subset(problem: Problem, plate: str, members: Array) -> Dataset:
    graph = problem.graph
    ragged = {inner: Ref(inner, role="parent") for inner in graph.plates if plate in graph.lineage(inner)[:-1]}
    return Subsets(graph, problem.data.dataset, plate, ragged).of(members)[0]
