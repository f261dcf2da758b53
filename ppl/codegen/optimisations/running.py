"""A comparison of two vectors that is summed over one of them is a running sum along that one, in sorted order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ppl.codegen.emit.program import Value, named
from ppl.codegen.lower.reader import Reader
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Apply, Axis, Const, Expr, is_comparison
from ppl.ir.rewrite import replace_nodes, walk

Contract = Callable[[Term, Sequence[Value]], Value]


def through_running_sums(lower: Reader, term: Term, given: Sequence[Value], contract: Contract) -> Value | None:
    """The term is taken in two parts: over the rows where the comparison holds, and over the others."""
    busy = {axis for value in given for dim in value.dims for axis in dim.axes}
    for test in (node for atom in term.atoms if len(atom.axes) > 1 for node in walk(atom) if _compares_vectors(node)):
        assert isinstance(test, Apply)
        cases = [
            Term.of(Const(term.coefficient), *(replace_nodes(a, {test: Const(x)}) for a in term.atoms))
            for x in (1.0, 0.0)
        ]
        for (thresholds, keys), is_above in ((test.children, True), (test.children[::-1], False)):
            (row,), (kept,) = keys.axes, thresholds.axes
            is_apart = not any(test.axes <= atom.axes for case in cases for atom in case.atoms)
            if row in set(term.summed) - busy and kept in term.axes and is_apart:
                sides, parts = [lower.gathered(lower.value(side)) for side in (keys, thresholds)], []
                for case, holds in zip(cases, (True, False), strict=True):
                    sign, is_strict = "" if holds is is_above else "-", holds is (test.function == "less")
                    code = f"Beyond({sign}{sides[0]}, {sign}{sides[1]}, is_strict={is_strict})"
                    if case.coefficient:
                        rest = Term(case.coefficient, case.atoms, tuple(a for a in term.summed if a != row))
                        parts.append(
                            (1, _part(lower, rest, row, lower.assign("beyond", code, [kept], *sides), given, contract))
                        )
                return lower.total(parts)
    return None


def _part(lower: Reader, term: Term, row: Axis, beyond: Value, given: Sequence[Value], contract: Contract) -> Value:
    inside = [atom for atom in term.atoms if row in atom.axes]
    rows = lower.gathered(contract(Term.of(*inside), ()))
    entry = [dim for dim in rows.dims if dim != row]
    code = f"{beyond}.sums({lower.aligned(rows, [row, *entry])})"
    sums = lower.assign(named("sum", rows), code, [*beyond.dims, *entry], beyond, rows)
    return lower.gathered(contract(term.without(inside), [*given, sums]))


def _compares_vectors(node: Expr) -> bool:
    return is_comparison(node) and len(node.axes) == 2 and all(len(side.axes) == 1 for side in node.children)
