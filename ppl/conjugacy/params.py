"""The support of each `Param`, which follows from the arguments that it is used in."""

from collections.abc import Iterator

from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import (
    CORRELATION,
    INCREASING,
    POSITIVE,
    POSITIVE_DEFINITE,
    PROPORTION,
    REAL,
    SEMIDEFINITE,
    SIMPLEX,
    Constraint,
)
from ppl.errors import ModelError
from ppl.graph.model import Graph, Variable
from ppl.ir import nodes
from ppl.ir.nodes import Expr, Ref
from ppl.ir.rewrite import walk

# Each is narrower than those before it.
_NARROWING = (REAL, POSITIVE, PROPORTION, INCREASING, SIMPLEX, POSITIVE_DEFINITE, CORRELATION)


def param_unknowns(graph: Graph, kept: list[Variable]) -> dict[str, Unknown]:
    supports: dict[str, Constraint] = {}
    for variable in kept:
        for distribution in variable.distributions:
            for key, argument in distribution.written.items():
                constraint = distribution.constraints()[key]
                for name, support in _uses(
                    graph.inline(argument), constraint, distribution.axes_of(key, distribution.event), graph
                ):
                    if constraint.discrete:
                        raise ModelError(f"Param {name!r} cannot be `{key}` of {variable.name!r}, a whole number.")
                    supports[name] = max(supports.get(name, REAL), support, key=_NARROWING.index)
    params = [variable for variable in graph.of_kind("param") if variable.name in supports]
    for param in (param for param in params if param.is_simplex):
        if supports[param.name] not in (REAL, POSITIVE, PROPORTION, SIMPLEX):
            raise ModelError(f"Param {param.name!r} is declared a simplex, but its use needs other values.")
        supports[param.name] = SIMPLEX
    return {param.name: Unknown(param.name, param.axes, supports[param.name], is_point=True) for param in params}


def _uses(
    expr: Expr, constraint: Constraint, event: tuple[Expr, ...], graph: Graph
) -> Iterator[tuple[str, Constraint]]:
    """Each Param in an argument, with a support that keeps the argument valid."""
    variable = graph.read_by(expr)
    if isinstance(expr, Ref):
        if variable and variable.kind == "param":
            yield (
                variable.name,
                _support(constraint, spans_event=expr.at[-constraint.rank :] == event[: constraint.rank]),
            )
        return
    for divisor in walk(expr) if constraint.rank == 2 else ():  # such as a kernel's length scale
        if isinstance(divisor, nodes.Pow) and divisor.exponent < 0:
            yield from _uses(divisor.base, POSITIVE, event, graph)
    for position, child in enumerate(expr.children):
        is_branch = isinstance(expr, nodes.Apply) and expr.function == "where" and position > 0
        keeps_sign = isinstance(expr, nodes.Add | nodes.Mul | nodes.Pow | nodes.Sum | nodes.SumWithin)
        is_logged = isinstance(expr, nodes.Apply) and expr.function == "log"
        is_rooted = isinstance(expr, nodes.Pow) and not expr.exponent.is_integer()
        inner = constraint if is_branch or keeps_sign else REAL
        yield from _uses(child, POSITIVE if is_logged or (is_rooted and inner.low < 0) else inner, event, graph)


def _support(constraint: Constraint, spans_event: bool) -> Constraint:
    if constraint in (POSITIVE_DEFINITE, SEMIDEFINITE):
        return POSITIVE_DEFINITE if spans_event else POSITIVE
    if constraint in (CORRELATION, INCREASING):
        return constraint if spans_event else REAL
    if constraint.high == 1:
        return SIMPLEX if constraint.rank and spans_event else PROPORTION
    return POSITIVE if constraint.low == 0 else REAL
