"""Coordinate ascent on the blocks of new members, in which each member stops as soon as it has converged.

The ascent is plain and has a fixed start, so that no member's course depends on what else is in the batch. Only where
plain steps overshoot, as Newton's do towards a count far above its prior mean, are they damped by the ELBO of all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Improper, Score
from ppl.codegen.runtime.updates import Update, coordinate_update
from ppl.data.subsets import Subsets
from ppl.inference.cavi import CoordinateAscent
from ppl.inference.options import Options
from ppl.inference.problem import Factors, Problem
from ppl.inference.run import climb
from ppl.inference.stopping import iterate
from ppl.ir.nodes import Axis, Ref
from ppl.numerics.arrays import Array
from ppl.posterior.predict.fixed import FixedFactor
from ppl.posterior.predict.fixed_sweep import elbo_given, sweep_given
from ppl.thresholds import thresholds

# The updates in each round. Rounds lengthen as members leave, since each has a fixed cost.
ROUNDS = (5, 5, 5, 5, 10, 10, 20, 20, *[40] * 48)

Round = Callable[[Problem, Factors, int], Factors]
"""A round gives the factors after so many updates of each free block."""


def solve_local(problem: Problem, fixed: Mapping[str, FixedFactor]) -> tuple[Factors, bool]:
    """Return the factors of all blocks, with the fit's members fixed, and whether the new members have converged."""
    free = [each for each in fixed.values() if not each.is_whole]
    if problem.analysis.overshooting.isdisjoint(each.block.name for each in free):
        return _plain_ascent(problem, fixed)
    if any(each.factors for each in free) or not any(each.block.split for each in free):
        with suppress(Improper):
            q, converged = _plain_ascent(problem, fixed)
            means = (q[each.block.name].marginal(n).mean() for each in free for n in each.block.anchored)
            if converged and all(np.isfinite(mean).all() for mean in means):
                return q, True
    return _damped_ascent(problem, fixed)


def _start(problem: Problem, fixed: Mapping[str, FixedFactor]) -> Factors:
    """The first factors. Where the fit has no member of a free block, sweeps need not keep the transient ones."""
    whole = frozenset(name for name, each in fixed.items() if each.is_whole)
    is_mixed = any(each.factors and not each.is_whole for each in fixed.values())
    transient = () if is_mixed else problem.compiler.plan(problem.analysis, whole).transient
    return {name: each.blank if name in transient else each.start() for name, each in fixed.items()}


def _damped_ascent(problem: Problem, fixed: Mapping[str, FixedFactor]) -> tuple[Factors, bool]:
    whole, q = frozenset(name for name, each in fixed.items() if each.is_whole), _start(problem, fixed)
    if any(each.factors and not each.is_whole for each in fixed.values()):
        problem = _PartlyFixed(problem, fixed)
    *_, last = climb(CoordinateAscent(problem, q, whole), Options())
    return last.factors, last.converged


class _PartlyFixed(Problem):
    """A problem in which some blocks have fixed members beside new ones, and every sweep leaves those as they are."""

    def __init__(self, problem: Problem, fixed: Mapping[str, FixedFactor]) -> None:
        self._set_up(problem.outline, problem.dataset, problem.data.dataset)
        self.fixed = fixed

    def sweep(
        self, q: Factors, held: frozenset[str] = frozenset(), update: Update = coordinate_update, local_steps: int = 1
    ) -> tuple[Factors, Score]:
        q = _block_by_block([each for name, each in self.fixed.items() if name not in held], self, q, 1, update)
        return q, Score(elbo_given(self, {name: each for name, each in self.fixed.items() if each.is_whole}, q), q)


def _plain_ascent(problem: Problem, fixed: Mapping[str, FixedFactor]) -> tuple[Factors, bool]:
    free, q = [each for each in fixed.values() if not each.is_whole], _start(problem, fixed)
    whole = {name: each for name, each in fixed.items() if each.is_whole}
    blocks, analysis = [each.block for each in free], problem.analysis
    # Blocks that share no term are solved in one step.
    is_coupled = any(analysis.reads_itself(a) or analysis.coupled(a, b) for a in blocks for b in blocks)
    if any(each.factors for each in free):
        one_round = partial(_block_by_block, free)
        return _converged(problem, q, one_round, blocks, None) if is_coupled else (one_round(problem, q, 1), True)
    plan = problem.compiler.plan(analysis, frozenset(whole))
    sweep, kept = sweep_given(problem, whole), [block for block in blocks if block.name not in plan.transient]
    if not (is_coupled and kept):
        return sweep(problem, q, 1), True
    alternates = any(step.alternates for step in plan.steps)
    return _converged(problem, q, sweep if alternates else partial(_repeated, sweep), kept, _separable(problem, blocks))


def _repeated(sweep: Round, problem: Problem, q: Factors, steps: int) -> Factors:
    for _ in range(steps):
        q = sweep(problem, q, 1)
    return q


def _block_by_block(
    free: Sequence[FixedFactor], problem: Problem, q: Factors, steps: int, update: Update = coordinate_update
) -> Factors:
    """A block that has fixed members beside new ones is solved whole, and the fixed ones are then put back."""
    q = dict(q)
    for each in [*free] * steps:
        q[each.block.name] = each.imposed(problem.update(each.block, q, update))
    return q


def _separable(problem: Problem, blocks: Sequence[Block]) -> str | None:
    """Return a plate whose members can be solved apart from one another, if there is one."""
    graph = problem.graph
    selected = {outer for v in graph.variables.values() if v.ranges_over for outer in graph.lineage(v.ranges_over)}
    for plate in graph.plates:
        is_alone = plate not in selected and all(other.like != plate for other in graph.plates.values())
        is_local = all(any(plate in graph.lineage(inner) for inner in block.plates) for block in blocks)
        is_rows = all(plate in v.plates for v in graph.of_kind("observed") if v.name in problem.dataset.values)
        if is_alone and is_local and is_rows and not any(variable.first for variable in graph.variables.values()):
            return plate
    return None


@dataclass(frozen=True)
class _Active:
    """The members that have yet to converge, as a problem of their own, and the factors of those that have."""

    problem: Problem
    q: Factors
    members: Array
    """Their positions among all the members."""
    steps: int = 0
    """The updates in the latest round."""
    finished: tuple[tuple[Array, Factors], ...] = ()


def _converged(
    problem: Problem, q: Factors, one_round: Round, blocks: Sequence[Block], plate: str | None
) -> tuple[Factors, bool]:
    """Run rounds until these blocks stop moving. Along a separable `plate`, each member leaves once it has."""
    names, first = [block.name for block in blocks], one_round(problem, q, ROUNDS[0])
    along = plate if plate and all(plate in first[name].batch_axes for name in names) else None

    def step(active: _Active, count: int) -> _Active:
        return replace(active, q=one_round(active.problem, active.q, ROUNDS[count + 1]), steps=ROUNDS[count + 1])

    def moving(before: _Active, after: _Active) -> Array:
        sds = thresholds.least_local_move * after.steps
        return np.asarray(np.any([_moved(before.q, after.q, block, along, sds) for block in blocks], 0))

    start = _Active(problem, first, np.arange(problem.data.size(along) if along else 1))
    last, converged = iterate(step, start, moving, len(ROUNDS) - 1, partial(_narrowed, names, along) if along else None)
    if not (along and last.finished):
        return last.q, converged
    order = np.argsort(np.concatenate([last.members, *(members for members, _ in last.finished)]))
    joined = {name: last.q[name].joined(along, [q[name] for _, q in last.finished]) for name in names}
    return {**first, **{name: factor.take(along, order) for name, factor in joined.items()}}, converged


def _moved(before: Factors, q: Factors, block: Block, plate: str | None, sds: float) -> Array:
    """Return, for each member of the plate, whether a mean in the block has moved by this many standard deviations."""
    after = q[block.name]
    moved = np.zeros(after.shape[after.batch_axes.index(plate)] if plate else 1, bool)
    for unknown in block.unknowns:
        old, new = before[block.name].marginal(unknown.name).mean(), after.marginal(unknown.name)
        mean = new.mean()
        far = np.abs(mean - old) > sds * np.sqrt(new.var()) + 1e-12 * np.abs(mean)
        along = unknown.axes.index(Axis(plate)) if plate else None
        moved |= far.any(tuple(axis for axis in range(far.ndim) if axis != along))
    return moved


def _narrowed(names: Sequence[str], plate: str, active: _Active, is_moving: Array) -> _Active:
    gone, left, graph = np.flatnonzero(~is_moving), np.flatnonzero(is_moving), active.problem.graph
    ragged = {inner: Ref(inner, role="parent") for inner in graph.plates if plate in graph.lineage(inner)[:-1]}
    problem = active.problem.on(Subsets(graph, active.problem.data.dataset, plate, ragged).of(left)[0])
    blanks = {b.name: b.prepare(problem.data) for b in problem.analysis.blocks if not active.q[b.name].arrays}
    q = {**active.q, **blanks, **{name: active.q[name].take(plate, left) for name in names}}
    finished = active.members[gone], {name: active.q[name].take(plate, gone) for name in names}
    return _Active(problem, q, active.members[left], active.steps, (*active.finished, finished))
