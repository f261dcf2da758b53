"""Quadratic forms of rows[n] - table[k], evaluated as the sweeps do, without building the differences."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ppl.codegen.optimisations.differences import ENTRIES_FOR_A_MEMBER
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import Named, evaluate, evaluate_named
from ppl.ir.nodes import Axis, Expr, Residual, Sum, add, factors_of, mul, terms_of, total
from ppl.ir.rewrite import substitute
from ppl.numerics.differences import Centres, Differences
from ppl.thresholds import thresholds


def quadratic_form(matrix: Expr, residual: Expr, row: Axis, column: Axis) -> Expr:
    """`residual` lies along `row`."""
    return total(total(matrix * substitute(residual, {row: column}), [column]) * residual, [row])


class Distances(NamedTuple):
    rows: Expr
    table: Expr
    matrix: Expr
    n: Axis
    k: Axis
    entries: tuple[Axis, Axis]


@lru_cache(maxsize=256)
def distances_in(expr: Expr) -> Distances | None:
    """The parts of a `quadratic_form` whose matrix is the same for all rows."""
    match sorted(factors_of(expr.body), key=lambda f: isinstance(f, Sum)) if isinstance(expr, Sum) else ():
        case [Residual(body) as residual, Sum((column,), inner)] if len(expr.axes) == 2 and len(body.axes) == 3:
            (row,), matrix = body.axes - expr.axes, mul(*(f for f in factors_of(inner) if not isinstance(f, Residual)))
            for n in expr.axes - matrix.axes if expr == quadratic_form(matrix, residual, row, column) else ():
                rows, table = (add(*(t for t in terms_of(body) if (n in t.axes) is own)) for own in (True, False))
                if rows.axes == {n, row}:
                    return Distances(rows, -table, matrix, n, min(expr.axes - {n}), (row, column))
    return None


def evaluated(expr: Expr, evaluator: Environment) -> Named:
    if found := distances_in(expr):
        rows, table, matrix, n, k, (d, e) = found
        count, members, entries = (evaluator.size(axis.plate) for axis in (n, k, d))
        if (
            count * members * entries >= thresholds.fewest_unbuilt_residuals
            and entries <= ENTRIES_FOR_A_MEMBER * members
        ):
            centres = Centres(evaluate(table, (k, d), evaluator))
            form = centres.form(evaluate(matrix, (k, d, e), evaluator))
            return Named(Differences(evaluate(rows, (n, d), evaluator), centres).distances(form), (k, n))
    return evaluate_named(expr, evaluator)
