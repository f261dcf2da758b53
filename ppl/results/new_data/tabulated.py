"""Sweeps in which some blocks never change. What depends on those alone is worked out once, and no bound is taken."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.codegen.plan import Plan
from ppl.conjugacy.terms import Term
from ppl.factors.base import PER_COPY, Array, Statistic
from ppl.inference.problem import Factors, Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Apply, Axis, Expr, Member, Moment, Ref
from ppl.ir.rewrite import replace_nodes, walk
from ppl.results.beliefs.belief import SPARE


@dataclass(frozen=True)
class _Table:
    """A function of held moments, at every member that a map could pick. In a plan it stands where a block would."""

    expr: Expr
    copies: tuple[Axis, ...]
    variables: tuple[str, ...]

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return self.copies


@dataclass(frozen=True)
class _Values:
    """And this stands where its factor would."""

    array: Array

    def expect(self, *statistic: str, summed: tuple[int, ...] = ()) -> Array:
        return self.array.sum(summed) if summed else self.array


@dataclass(frozen=True)
class _Held:
    """The environment in which tables are evaluated."""

    q: Factors
    size: Callable[[str], int]

    def array(self, leaf: Ref | Moment | Member) -> Array:
        assert isinstance(leaf, Moment)
        return self.q[leaf.block].expect(*leaf.what)


def held_sweep(problem: Problem, q: Factors, held: frozenset[str]) -> Callable[[Problem, Factors], Factors]:
    """A sweep for this problem, or for some of its members, that leaves the `held` factors as they are in `q`."""
    compiler, analysis = problem.compiler, problem.analysis
    plan, tables = compiler.once((analysis, "tabulated", held), lambda: _tabulated(compiler.plan(analysis, held), held))
    environment: Any = _Held(q, problem.data.size)
    values = {n: _Values(np.ascontiguousarray(evaluate(t.expr, t.copies, environment))) for n, t in tables.items()}

    def sweep(problem: Problem, q: Factors) -> Factors:
        following = problem.runner(plan)({**q, **values})  # type: ignore[dict-item]
        return {name: following[name] for name in q}

    return sweep


def _tabulated(plan: Plan, held: frozenset[str]) -> tuple[Plan, Mapping[str, _Table]]:
    names: dict[_Table, str] = {}

    def looked_up(node: Expr) -> Expr:
        if isinstance(node, Apply) and (found := _as_table(node, plan, held)):
            table, at = found
            return Moment(names.setdefault(table, f"\0table {len(names)}"), ("table",), at)
        return node.rebuild(tuple(map(looked_up, node.children)))

    def rewritten(term: Term) -> Term:
        return replace(term, atoms=tuple(map(looked_up, term.atoms)))

    free = {name: natural for name, natural in plan.naturals.items() if name not in held}
    naturals = {name: {key: list(map(rewritten, terms)) for key, terms in each.items()} for name, each in free.items()}
    read = {term for natural in free.values() for terms in natural.values() for term in terms}
    transient_terms = {rewritten(term): tiling for term, tiling in plan.transient_terms.items() if term in read}
    steps = tuple(replace(step, scores=None) for step in plan.steps if step.local or step.shared)
    tables: dict[str, Any] = {name: table for table, name in names.items()}
    blocks = {**plan.blocks, **tables}
    return replace(plan, steps=steps, naturals=naturals, blocks=blocks, transient_terms=transient_terms), tables


def _as_table(node: Expr, plan: Plan, held: frozenset[str]) -> tuple[_Table, tuple[Expr, ...]] | None:
    """With its subscripts, if the node reads one held moment and nothing else, so that the table is no larger."""
    moments = {each for each in walk(node) if isinstance(each, Moment)}
    if len(moments) != 1 or (moment := moments.pop()).block not in held:
        return None
    block = plan.blocks[moment.block]
    own = zip(moment.at, block.copies if moment.what in PER_COPY else block.axes(moment.what), strict=True)
    picked = {at: Axis(axis.plate, SPARE + n) for n, (at, axis) in enumerate(own) if not isinstance(at, Axis)}
    expr = replace_nodes(node, picked)
    if any(isinstance(each, Ref | Member) for each in walk(expr)) or not all(at.axes <= node.axes for at in picked):
        return None
    rest = sorted(expr.axes.difference(picked.values()))
    if not picked or not {*rest} <= {*moment.at}:
        return None
    return _Table(expr, (*picked.values(), *rest), block.variables), (*picked, *rest)
