"""A residual of the form rows[n, d] - table[k, d] need not be built: its quadratic sums are matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ppl.codegen.emit.program import Value
from ppl.codegen.lower.reader import Reader
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import Axis, Expr, Ref, add, mul, terms_of
from ppl.ir.rewrite import substitute
from ppl.ir.variational import Residual
from ppl.thresholds import thresholds

# The products of a row's entries are only worth listing if the table has a member for every so many entries.
ENTRIES_FOR_A_MEMBER = 8


@dataclass(frozen=True)
class _Match:
    rows: Expr
    table: Expr
    n: Axis
    k: Axis
    entry: list[Axis]
    degree: int
    weight: Expr
    """What multiplies the residuals inside their sum, which is over the rows or else over the entries."""
    seen: Sequence[Expr]
    """The mark of the rows' entries that are not gaps, if they have one."""
    is_sum_of_rows: bool
    rest: Term


def through_differences(lower: Reader, term: Term) -> tuple[Term, Value] | None:
    """Give what is left of the term, and the value that stands for its residuals and their weights."""
    found = _match(lower, term)
    return (found.rest, _lowered(lower, found)) if found else None


def as_polynomial(
    lower: Reader, term: Term, others: Sequence[Term], states: Axis | None = None
) -> tuple[Value, list[Term]] | None:
    """Give the distances plus those other terms that are the same for every row, and the terms that are left.

    If all the terms together are the logits of a softmax over `states`, the dead among those may be left out.
    """
    found = _match(lower, term)
    if not found or found.is_sum_of_rows or found.rest != Term():
        return None
    constants = [other for other in others if other.expr.axes <= {found.k} and lower.cut.isdisjoint(other.axes)]
    left = [other for other in others if other not in constants]
    return _lowered(lower, found, constants, "logits" if found.k == states and not left else "distances"), left


def _match(lower: Reader, term: Term) -> _Match | None:
    residuals = [atom for atom in term.atoms if isinstance(atom, Residual)]
    if (
        not residuals
        or len(residuals[0].axes) != 3
        or lower.volume(residuals[0].axes) < thresholds.fewest_unbuilt_residuals
    ):
        return None
    n = max(sorted(residuals[0].axes), key=lower.length)
    rows, table = (add(*(t for t in terms_of(residuals[0].body) if (n in t.axes) is kind)) for kind in (True, False))
    if len(rows.axes) != 2 or len(table.axes) != 2 or len(rows.axes & table.axes) != 1:
        return None
    (d,), (k,) = rows.axes - {n}, table.axes - rows.axes
    entry = list(dict.fromkeys(axis for residual in residuals for axis in residual.axes - {n, k}))
    if len(entry) > 2 or substitute(residuals[0], {d: entry[-1]}) != residuals[-1]:
        return None
    if len(entry) == 2 and lower.length(d) > ENTRIES_FOR_A_MEMBER * lower.length(k):
        return None
    is_sum_of_rows = n in term.summed
    if not is_sum_of_rows and (len(residuals) != 2 or not set(entry) <= set(term.summed)):
        return None
    marks = (atom for atom in term.atoms if isinstance(atom, Ref) and atom.role == "seen")
    seen = [atom for atom in marks if atom.axes == {n, *entry} and len(entry) == 1][:1]
    consumed, others = {n} if is_sum_of_rows else set(entry), term.without([*residuals, *seen])
    # What scales a whole row of distances is cheaper to put into their form.
    weights = [atom for atom in others.atoms if atom.axes & consumed or (not is_sum_of_rows and atom.axes <= {k})]
    inside, outside = (1.0, term.coefficient) if is_sum_of_rows else (term.coefficient, 1.0)
    if not (weight := mul(inside, *weights)).axes <= {k, *consumed}:
        return None
    rest = Term(outside, others.without(weights).atoms, tuple(axis for axis in term.summed if axis not in consumed))
    return _Match(rows, table, n, k, entry, len(residuals), weight, seen, is_sum_of_rows, rest)


def _lowered(lower: Reader, found: _Match, constants: Sequence[Term] = (), result: str = "distances") -> Value:
    n, k, entry = found.n, found.k, found.entry
    left, right, weight = (lower.gathered(lower.value(expr)) for expr in (found.rows, -found.table, found.weight))
    centres = lower.assign("centres", f"Centres({lower.aligned(right, [k, entry[0]])})", [], right)
    seen = [lower.gathered(lower.value(mark)) for mark in found.seen]
    rows, *marks = (lower.aligned(value, [n, entry[0]]) for value in (left, *seen))
    code = f"DifferencesWithGaps({rows}, {centres}, {marks[0]})" if marks else f"Differences({rows}, {centres})"
    differences, work = lower.assign("differences", code, [], left, centres, *seen), lower.volume([k, n, *entry]) / 16
    if found.is_sum_of_rows:
        method = "sums" if found.degree == 1 else "squares" if len(entry) == 1 else "products"
        code = f"{differences}.weighed({lower.aligned(weight, [k, n], leading=True)})"
        weighed = lower.assign("weighed", code, [], differences, weight)
        return lower.assign(method, f"{weighed}.{method}()", [k, *entry], weighed, work=work)
    plus = [lower.gathered(lower.value(sum_of(constants)))] if constants else []
    arguments = ", ".join([lower.aligned(weight, [k, *entry], leading=True), *(f"plus={value}" for value in plus)])
    form = lower.assign("form", f"{centres}.form({arguments})", [], centres, weight, *plus)
    return lower.assign(result, f"{differences}.{result}({form})", [k, n], differences, form, work=work)
