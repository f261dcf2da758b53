"""A residual of the form rows[n, d] - table[k, d] need not be built: its quadratic sums are matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ppl.codegen.program import Value
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Residual, add, mul, terms_of
from ppl.ir.rewrite import substitute

if TYPE_CHECKING:
    from ppl.codegen.lower import Lowering

# A residual with fewer entries than this is quicker to build.
FEWEST_ENTRIES = 20_000


def through_differences(lower: Lowering, term: Term) -> tuple[Term, Value] | None:
    """What is left of the term, and the value that stands for its residuals and their weights."""
    residuals = [atom for atom in term.atoms if isinstance(atom, Residual)]
    if not residuals or len(residuals[0].axes) != 3 or lower.volume(residuals[0].axes) < FEWEST_ENTRIES:
        return None
    n = max(sorted(residuals[0].axes), key=lower.length)
    rows, table = (add(*(t for t in terms_of(residuals[0].body) if (n in t.axes) is kind)) for kind in (True, False))
    if len(rows.axes) != 2 or len(table.axes) != 2 or len(rows.axes & table.axes) != 1:
        return None
    (d,), (k,) = rows.axes - {n}, table.axes - rows.axes
    entry = list(dict.fromkeys(axis for residual in residuals for axis in residual.axes - {n, k}))
    if len(entry) > 2 or substitute(residuals[0], {d: entry[-1]}) != residuals[-1]:
        return None
    # The products of a row's entries are only worth listing if enough members of the table share them.
    if len(entry) == 2 and lower.length(d) > 2 * lower.length(k):
        return None
    others = term.without(residuals).atoms
    is_sum_of_rows = n in term.summed
    consumed: list[Axis] = [n] if is_sum_of_rows else entry
    weights = [atom for atom in others if atom.axes & set(consumed)]
    if not mul(*weights).axes <= {k, *consumed} or not (
        is_sum_of_rows or (len(residuals) == 2 and set(entry) <= set(term.summed))
    ):
        return None
    left, right, weight = (lower.gathered(lower.value(expr)) for expr in (rows, -table, mul(*weights)))
    centres = lower.assign("centres", f"Centres({lower.aligned(right, [k, d])})", [], right)
    differences = lower.assign(
        "differences", f"Differences({lower.aligned(left, [n, d])}, {centres})", [], left, centres
    )
    lower.note_temporary(lower.volume([n, *entry]) / len(entry), differences)
    argument = lower.aligned(weight, [k, *consumed], leading=True)
    if is_sum_of_rows:
        method = "sums" if len(residuals) == 1 else "squares" if len(entry) == 1 else "products"
        value = lower.assign(method, f"{differences}.{method}({argument})", [k, *entry], differences, weight)
    else:
        form = lower.assign("form", f"{centres}.form({argument})", [], centres, weight)
        value = lower.assign("distances", f"{differences}.distances({form})", [k, n], differences, form)
    rest = term.without(residuals + weights)
    return Term(rest.coefficient, rest.atoms, tuple(axis for axis in rest.summed if axis not in consumed)), value
