"""Sweeps in which some blocks never change. What depends on those alone is worked out once for a fit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl.blocks.base.factor import PER_MEMBER
from ppl.codegen.plan.sweep import Plan, plan_sweep
from ppl.conjugacy.terms import Term, canonical_binders
from ppl.inference.problem import Factors, Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Apply, Axis, Expr, Max, Member, Ref
from ppl.ir.rewrite import replace_nodes, substitute, walk
from ppl.ir.statistics import ENTROPY, Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import SPARE
from ppl.posterior.predict.fixed import FixedFactor, known_to


@dataclass(frozen=True)
class _Table:
    """A function of held moments, at every member that a map could pick. In a plan it stands where a block would."""

    expr: Expr
    block: str
    batch_axes: tuple[Axis, ...]
    variables: tuple[str, ...]

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.batch_axes


@dataclass(frozen=True)
class _Values:
    """And this stands where its factor would."""

    array: Array

    def expect(self, statistic: Statistic, summed: tuple[int, ...] = ()) -> Array:
        return self.array.sum(summed) if summed else self.array


def sweep_given(problem: Problem, held: Mapping[str, FixedFactor]) -> Callable[..., Factors]:
    """A sweep of the other blocks, for this problem or for some of its members. It takes no ELBO."""
    analysis, names = problem.analysis, frozenset(held)

    def plan() -> Plan:
        whole = problem.compiler.plan(analysis, names)
        steps = tuple(replace(step, scores=None) for step in whole.steps if step.local or step.shared)
        return replace(whole, steps=steps, elbo=[])

    run = _runner(problem, held, (analysis, "held sweep", names), plan)
    return lambda problem, q, steps: {name: factor for name, factor in run(problem, q, steps).items() if name in q}


def elbo_given(problem: Problem, held: Mapping[str, FixedFactor], q: Factors) -> float:
    """The ELBO without the priors and the entropies of the held blocks."""
    analysis, solved = problem.analysis, frozenset(name for name in q if q[name].arrays)

    def plan() -> Plan:
        names = {name for hold in held.values() for name in hold.block.variables}
        joint = replace(analysis.joint, terms={n: t for n, t in analysis.joint.terms.items() if n not in names})
        whole = plan_sweep(replace(analysis, joint=joint), solved)
        entropies = {ExpectedStatistic(name, ENTROPY, hold.block.batch_axes) for name, hold in held.items()}
        return replace(whole, elbo=[term for term in whole.elbo if entropies.isdisjoint(term.atoms)])

    return float(_runner(problem, held, (analysis, "bound given", frozenset(held), solved), plan)(problem, q)[1].elbo)


def _runner(
    problem: Problem, held: Mapping[str, FixedFactor], key: Hashable, make: Callable[[], Plan]
) -> Callable[..., Any]:
    plan, tables = problem.compiler.once(key, lambda: _tabulated(make(), frozenset(held)))

    def tabulate(table: _Table) -> Array:
        return np.ascontiguousarray(evaluate(table.expr, table.batch_axes, known_to(held, problem.data)))

    values: dict[str, Any] = {n: _Values(held[t.block].once(t, partial(tabulate, t))) for n, t in tables.items()}
    return lambda problem, q, local_steps=1: problem.runner(plan)({**q, **values}, local_steps=local_steps)


def _tabulated(plan: Plan, held: frozenset[str]) -> tuple[Plan, Mapping[str, _Table]]:
    names: dict[_Table, str] = {}

    def looked_up(node: Expr) -> Expr:
        if isinstance(node, Apply | Max) and (found := _as_table(node, plan, held)):
            table, at = found
            return ExpectedStatistic(names.setdefault(table, f"\0table {len(names)}"), Statistic("table"), at)
        return node.rebuild(tuple(map(looked_up, node.children)))

    def rewritten(term: Term) -> Term:
        return replace(term, atoms=tuple(map(looked_up, term.atoms)))

    free = {name: natural for name, natural in plan.naturals.items() if name not in held}
    naturals = {name: {key: list(map(rewritten, terms)) for key, terms in each.items()} for name, each in free.items()}
    read = {*plan.elbo, *(term for natural in free.values() for terms in natural.values() for term in terms)}
    passing = {rewritten(term): tiling for term, tiling in plan.transient_terms.items() if term in read}
    plan = replace(plan, naturals=naturals, elbo=list(map(rewritten, plan.elbo)), transient_terms=passing)
    tables: dict[str, Any] = {name: table for table, name in names.items()}
    return replace(plan, blocks={**plan.blocks, **tables}), tables


def _as_table(node: Expr, plan: Plan, held: frozenset[str]) -> tuple[_Table, tuple[Expr, ...]] | None:
    """Give a node's table and subscripts, if it reads one held statistic and nothing else, and is no larger."""
    moments = sorted({each for each in walk(node) if isinstance(each, ExpectedStatistic)})
    if len({(each.block, each.statistic) for each in moments}) != 1 or moments[0].block not in held:
        return None
    moment = max(moments, key=lambda each: len(each.axes & node.axes))
    block = plan.blocks[moment.block]
    own = zip(
        moment.at, block.batch_axes if moment.statistic in PER_MEMBER else block.axes(moment.statistic), strict=True
    )
    picked = {at: Axis(axis.plate, SPARE + n) for n, (at, axis) in enumerate(own) if not isinstance(at, Axis)}
    expr = replace_nodes(node, picked)
    if any(isinstance(each, Ref | Member) for each in walk(expr)) or not all(at.axes <= node.axes for at in picked):
        return None
    rest = sorted(expr.axes.difference(picked.values()))
    if not (picked or isinstance(node, Max)) or not {*rest} <= {*moment.at}:
        return None
    # One table serves all the terms that read it, however they number their axes.
    names = {axis: Axis(axis.plate, SPARE + len(moment.at) + n) for n, axis in enumerate(rest)}
    expr = canonical_binders(substitute(expr, names))
    return _Table(expr, block.name, (*picked.values(), *names.values()), block.variables), (*picked, *rest)
