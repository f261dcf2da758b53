"""Selectors whose prior leaves each member one state, such as the author of a text that has only one."""

from __future__ import annotations

from ppl.conjugacy.unknown import Unknown, states_of
from ppl.inference.problem import Problem
from ppl.ir.evaluate import evaluate
from ppl.ir.functions import LOG_IMPOSSIBLE
from ppl.ir.rewrite import fresh_axis, replace_nodes
from ppl.numerics.arrays import Array


def certain_states(problem: Problem) -> dict[str, Array]:
    """Return the states of each kept block that is one such selector. No sweep could change them, so none need try."""
    found = {}
    for block in problem.analysis.blocks:
        unknown, *others = block.unknowns
        is_kept = not others and block.name not in problem.plan.transient
        if is_kept and (states := _only_states(problem, unknown)) is not None:
            found[block.name] = states
    # Results solve the blocks that the usual plan does not keep, so this one must drop the same ones.
    is_alike = (
        problem.compiler.plan(problem.analysis, frozenset(found)).transient.keys() == problem.plan.transient.keys()
    )
    return found if is_alike else {}


def _only_states(problem: Problem, unknown: Unknown) -> Array | None:
    if not unknown.is_selector or unknown.is_point or unknown.is_drawn or unknown.name in problem.dataset.values:
        return None
    state = fresh_axis(states_of(unknown), unknown.axes)
    density = replace_nodes(problem.graph.inline(problem.graph[unknown.name].log_density()), {unknown.ref: state})
    if not density.names.isdisjoint(problem.analysis.joint.unknowns) or not density.axes <= {*unknown.axes, state}:
        return None
    allowed = evaluate(density, [*unknown.axes, state], problem.data) > LOG_IMPOSSIBLE
    return allowed.argmax(-1) if allowed.shape[-1] > 1 and (allowed.sum(-1) == 1).all() else None
