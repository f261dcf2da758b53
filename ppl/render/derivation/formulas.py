"""Writing an expression as a book would. Indices that can be are hidden in vector and matrix notation."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ppl.conjugacy.terms import is_indicator
from ppl.ir import nodes
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Add, Apply, Axis, Const, Delta, Expr, Mul, Pow, Ref, Sum, factors_of, is_comparison, mul
from ppl.ir.rewrite import fresh_axis, walk
from ppl.ir.variational import Mean, Residual
from ppl.render.derivation import calls
from ppl.render.derivation import typeset as t
from ppl.render.derivation.document import Array, Call, End, Sign
from ppl.render.derivation.gates import (
    complement,
    differing,
    first_step,
    is_condition,
    is_equality,
    is_gate,
    opposite,
    two_residuals,
)
from ppl.render.derivation.indices import Indices
from ppl.render.derivation.matrices import Link, NoMatrixForm, chains, is_identity
from ppl.render.derivation.notation import parent_of, role_sign, written
from ppl.render.derivation.typeset import Math, fenced, mark, word
from ppl.render.names import Symbol

Hidden = tuple[Axis, ...]
"""The axes of the rows, and then of the columns, of the vector or matrix that an expression is written as."""

_LONG = 3


@dataclass(frozen=True)
class Printer(Indices):
    """Writes expressions in one model's notation."""

    def show(self, expr: Expr, hidden: Hidden = ()) -> Math:
        """An expression, as the vector or matrix along the hidden axes. It raises `NoMatrixForm` if it is none."""
        if isinstance(expr, Add) and not differing(expr):
            first, *rest = (self._signed(term, hidden) for term in expr.terms)
            tail = (piece for negative, size in rest for piece in ((t.MINUS if negative else t.PLUS) + size).pieces)
            return (t.NEGATIVE if first[0] else Math()) + first[1] + Math(tuple(tail))
        negative, size = self._signed(expr, hidden)
        return t.NEGATIVE + size if negative else size

    def whole(self, expr: Expr, axes: Hidden) -> Math:
        """The array along these axes: as a vector or a matrix if it can be, and else by its entries."""
        # The rows of a ragged plate are those of the parent that is already in hand.
        parents = {
            Ref(a.plate, (a,), "parent"): Axis(parent_of(self.notation.graph, a.plate) or a.plate, 0) for a in axes
        }
        known: dict[Expr, Math] = {row: self.scope[parent] for row, parent in parents.items() if parent in self.scope}
        inner, new = replace(self, scope={**self.scope, **known}).opening(axes)
        with suppress(NoMatrixForm):
            return inner._entry(expr, axes) if isinstance(expr, Ref | Sign) else inner.show(expr, axes)
        return t.subscripted(fenced(inner.show(expr)), new)

    def _signed(self, term: Expr, hidden: Hidden) -> tuple[bool, Math]:
        first, *rest = factors_of(term)
        negative = isinstance(first, Const) and first.value < 0
        return negative, self._product(factors_of(-term) if negative else (first, *rest), hidden)

    def _product(self, factors: Sequence[Expr], hidden: Hidden, summed: Hidden = ()) -> Math:
        """The scalars, as one fraction, and then the vectors and matrices, contracted along the summed axes."""
        arrays = [factor for factor in factors if not factor.axes.isdisjoint((*hidden, *summed))]
        scalars = sorted((factor for factor in factors if factor not in arrays), key=_position)
        below = [factor for factor in scalars if isinstance(factor, Pow) and factor.exponent < 0]
        above = [
            factor
            for factor in scalars
            if factor not in below and (factor != nodes.ONE or (len(factors) == 1 and not hidden))
        ]
        if tuple(factors) == (nodes.ZERO,):
            return mark("0")
        tail = self._arrays(arrays, hidden, summed)
        parts = [self._operand(factor, (), factor is above[-1] and not tail) for factor in above]
        if below:
            lead = sum(_position(factor)[0] < _LONG for factor in above)
            divisor = mul(*(factor**-1 for factor in below))
            if not lead and len(above) == 1 and not isinstance(above[0], Sum | Residual) and not tail:
                lead = 1
            if above[:1] == [Const(0.5)]:
                divisor, parts, lead = 2 * divisor, parts[1:], lead - 1
            top = t.TIMES.join(parts[:lead]) or mark("1")
            parts[:lead] = [
                t.fraction(top, self.show(divisor), isinstance(divisor, Add | Mul | Sum) or self.show(divisor).tall)
            ]
        return t.TIMES.join(parts + tail) if len(parts + tail) > 1 else t.bare(*parts, *tail)

    def _arrays(self, arrays: list[Expr], hidden: Hidden, summed: Hidden) -> list[Math]:
        """A product of vectors and matrices. Those that lie along the same free axes multiply entry by entry."""
        if len(hidden) == 1 and not arrays:
            return [mark(r"\mathbf{1}", "𝟏")]
        if not summed and not any(isinstance(f, Delta) and self._as_number(f) is None for f in arrays):
            groups = [
                [f for f in arrays if f.axes.intersection(hidden) == own] for own in ({*hidden}, *({a} for a in hidden))
            ]
            if len(groups[0]) == len(arrays) > 1:
                return [t.ENTRYWISE.join(self._operand(factor, hidden, factor is arrays[-1]) for factor in arrays)]
            if len(hidden) == 2 and not groups[0]:
                arrays = [Residual(mul(*group)) for group in groups if group]
        return [self._chain(chain, summed) for chain in chains(arrays, hidden, summed)]

    def _chain(self, chain: list[Link], summed: Hidden) -> Math:
        parts, is_trace = [], chain[0].row in summed
        for link in [link for link in chain if not is_identity(link)] or chain[:1]:
            axes = tuple(dict.fromkeys(axis for axis in (link.row, link.column) if axis))
            if link.row == link.column:
                parts.append(self._diagonal(link.factor, axes, may_index=any(map(is_identity, chain))))
            else:
                part = self._operand(link.factor, axes, link is chain[-1] and link.row is not None)
                parts.append(part if link.row else t.transposed(part))
        return word("tr") + fenced(t.TIMES.join(parts)) if is_trace else t.TIMES.join(parts)

    def _diagonal(self, entry: Expr, axes: Hidden, may_index: bool) -> Math:
        """diag(a), or diag_j(1/a[j]) where the entries are no vector's and the index spares a whole matrix its own."""
        try:
            return word("diag") + fenced(self.show(entry, axes))
        except NoMatrixForm:
            if not may_index:
                raise
        inner, (*_, index) = self.opening(axes)
        return word("diag") + mark(f"_{{{index.latex}}}", f"_{index.text}") + fenced(inner.show(entry))

    def _operand(self, expr: Expr, hidden: Hidden = (), is_last: bool = False) -> Math:
        """A factor, in brackets if it would otherwise take in what follows."""
        if isinstance(expr, Residual):
            return self._operand(expr.body, hidden, is_last)
        if isinstance(denied := complement(expr), Apply) and is_comparison(denied):
            return self._operand(opposite(denied), hidden, is_last)
        if first_step(expr) or differing(expr) or (denied and is_equality(denied)):
            if not expr.axes.isdisjoint(hidden):
                raise NoMatrixForm
            return calls.indicator(self.condition(expr))
        if (plain := self._as_number(expr)) is not None:
            return self._operand(plain, hidden, is_last)
        if isinstance(expr, Add | Mul):
            return fenced(self.show(expr, hidden))
        shown = self._atom(expr, hidden)
        is_open = isinstance(expr, Sum | nodes.SumWithin) and (shown.tall or bool(hidden)) and shown.text[0] != "∏"
        is_open |= isinstance(expr, Apply) and expr.function == "log" and shown.pieces[-1].text != ")"
        return fenced(shown) if is_open and not is_last else shown

    def _atom(self, expr: Expr, hidden: Hidden) -> Math:
        match expr:
            case Ref() | Sign() if expr not in self.scope:
                return self._entry(expr, hidden)
            case Apply("where", (Ref(role="seen"), Ref(role="given"), Ref() as latent)):
                return self._entry(latent, hidden, [word("all")])
            case Mean(body):
                return self._mean(body, hidden)
            case Sum(bound, body):
                return self._sum(bound, factors_of(body), hidden)
            case nodes.SumWithin((row,), Const(1), (parent,)):
                return t.subscripted(self.notation.lengths[row.plate], self.indices(parent))
            case nodes.SumWithin((row,), body, (parent,)):
                return self._sum((row,), (Delta(parent, Ref(row.plate, (row,), "parent")), *factors_of(body)), hidden)
            case Delta(left, right) if hidden and set(hidden) == {left, right}:
                return self.notation.identity
            case Inverse(bound, body, at) if set(at) == set(hidden) or not hidden:
                matrix = self.whole(body, bound)
                inverse = t.powered(matrix if isinstance(body, Ref | Sign) else fenced(matrix), -1)
                return inverse if hidden else t.subscripted(fenced(inverse), [self.show(index) for index in at])
        if hidden:
            raise NoMatrixForm
        return self._scalar(expr)

    def _mean(self, body: Expr, hidden: Hidden) -> Math:
        """An expectation. That of a product of two deviations is a variance or a covariance."""
        left, right = map(self.notation.algebra.centred, two_residuals(body) or (nodes.ONE, nodes.ONE))
        if not (left and right):
            return mark(r"\mathbb{E}", "E", 0.7) + fenced(self.show(body, hidden), "[")
        if left == right and not hidden:
            return word("Var") + fenced(self.show(left), "[")
        if hidden[:1] and hidden[0] not in left.axes:
            left, right = right, left
        if hidden and [side.axes.intersection(hidden) for side in (left, right)] != [{axis} for axis in hidden]:
            raise NoMatrixForm
        return word("Cov") + fenced(self.show(left, hidden[:1]) + t.COMMA + self.show(right, hidden[1:]), "[")

    def _as_number(self, gate: Expr) -> Expr | None:
        """A Bernoulli's indicator as the variable itself: 1[z = 1] is z, and 1[z = 0] is 1 - z."""
        match gate:
            case Delta(Ref() as z, Const(value)) if (
                variable := self.notation.graph.read_by(z)
            ) and variable.distribution:
                return None if variable.ranges_over else z if value else 1 - z
        return None

    def _scalar(self, expr: Expr) -> Math:
        match expr:
            case Const(value):
                return t.number(value)
            case nodes.Size(plate):
                return self.notation.sizes[plate]
            case nodes.Member() | End():
                return self.indices(expr)[-1]
            case Delta():
                return calls.indicator(self.condition(expr))
            case Pow(base, exponent):
                base = base.body if isinstance(base, Residual) else base
                is_closed = isinstance(base, Ref | Sign | Mean | Add | nodes.Size | Delta)
                is_closed |= isinstance(base, nodes.SumWithin) and base.body == nodes.ONE
                return t.powered(self._operand(base) if is_closed else fenced(self.show(base)), exponent)
            case Array(bound, body):
                return self.whole(body, bound)
            case LogDet(bound, body):
                return calls.LOG + fenced(self.whole(body, bound), "|")
            case nodes.Max(bound, body):
                inner, new = self.opening(bound)
                return t.big_operator(r"\max", "max", mark(",").join(new)) + fenced(inner.show(body))
            case Apply():
                return self._apply(expr)
            case Call(_, arguments, _, given):
                return calls.call(expr, list(map(self._argument, arguments)), list(map(self._argument, given)))
        return self.scope[expr]

    def _entry(self, expr: Ref | Sign, hidden: Hidden, above: Sequence[Math] = ()) -> Math:
        if isinstance(expr, Ref) and expr.role in ("previous", "parent"):
            return self.indices(expr)[-1]
        at = self.subscripts(expr) if isinstance(expr, Ref) else expr.at
        own = [index for index in at if not index.axes.isdisjoint(hidden)]
        if sorted(own) != sorted(hidden):
            raise NoMatrixForm
        # Only the last subscripts are ever left out. Before another, a dot marks the place of a hidden one.
        dot = [mark(r"{\cdot}", "·")] * (list(at[len(at) - len(own) :]) != own)
        indices = [
            part for index in at for part in (self.indices(index)[:-1] + dot if index in own else self.indices(index))
        ]
        if isinstance(expr, Sign):
            shown = self.notation.sign(expr, indices, bool(hidden))
        elif sign := role_sign(expr):
            shown = self.notation.sign(sign, indices, bool(hidden))
        else:
            above = [word("obs")] if expr.role == "given" else above
            shown = written(self.notation.variables[expr.name], indices, bool(hidden), above)
        if tuple(own) == hidden or len(own) > 2:
            return shown
        is_symmetric = self.notation.algebra.is_symmetric(expr) and tuple(own) == at[-2:]
        return shown if is_symmetric else t.transposed(shown)

    def _sum(self, bound: Hidden, factors: Sequence[Expr], hidden: Hidden) -> Math:
        if len(factors) == 1 and isinstance(factors[0], Sum) and set(bound).isdisjoint(factors[0].bound):
            return self._sum(bound + factors[0].bound, factors_of(factors[0].body), hidden)
        matrices = (_off_diagonal(factors[0], axis) for axis in bound if len(factors) == 1 and not hidden)
        if matrix := next(filter(None, matrices), None):
            others = tuple(axis for axis in bound if axis not in matrix.bound)
            return self._sum_hiding((), others, [Call("tr", (matrix,))], ())
        plates = self.notation.algebra.vectors | {axis.plate for axis in hidden}
        vector = tuple(
            axis for axis in bound if axis.plate in plates and sum(axis in factor.axes for factor in factors) > 1
        )
        has_tensor = any(self._is_tensor(node) for factor in factors for node in walk(factor))
        if vector and (not has_tensor or (hidden and len(vector) == 1)):
            with suppress(NoMatrixForm):
                return self._sum_hiding(vector, bound, factors, hidden)
            if {axis.plate for axis in vector} & {axis.plate for axis in hidden}:
                raise NoMatrixForm  # a sum over a matrix's columns reads worse than its entries
        return self._sum_hiding((), bound, factors, hidden)

    def _is_tensor(self, node: Expr) -> bool:
        """Whether an entry has more axes of vectors than a matrix has. Products with it are clearer with indices."""
        axes = {at for at in node.at if isinstance(at, Axis)} if isinstance(node, Ref | Sign) else set()
        return sum(axis.plate in self.notation.algebra.vectors for axis in axes) > 2

    def _sum_hiding(self, vector: Hidden, bound: Hidden, factors: Sequence[Expr], hidden: Hidden) -> Math:
        """Conditions on the rows go under the sign. One on a row's parent needs no words: its index says it."""
        shown = [axis for axis in bound if axis not in vector]
        scope = {key: index for key, index in self.scope.items() if key.axes.isdisjoint(bound)}
        conditions, rest = [], []
        for factor in factors:
            if isinstance(factor, Delta) and factor.right.axes.isdisjoint(shown) and not is_indicator(factor):
                factor = Delta(factor.right, factor.left)
            is_lookup = isinstance(factor, Delta) and isinstance(factor.right, Ref) and factor.right.axes & set(shown)
            match factor:
                case Delta(left, Ref(plate, _, "parent") as parent) if is_lookup and left in scope:
                    if not left.axes.isdisjoint(hidden):
                        raise NoMatrixForm  # each entry sums over its own rows
                    ancestors = self.lineage(parent, parent_of(self.notation.graph, plate) or "")
                    scope |= zip((part for part, _ in ancestors), self.indices(left), strict=True)
                case _ if (
                    is_condition(factor) and factor.axes & set(shown) and factor.axes.isdisjoint((*hidden, *vector))
                ):
                    conditions.append(factor)
                case _:
                    rest.append(factor)
        inner, new = replace(self, scope=scope).opening(shown)
        inner, _ = inner.opening(vector)
        body = inner._product(rest or [nodes.ONE], hidden, vector)
        if not shown:
            return body
        below = mark(",").join(new)
        clauses = inner.conditions(conditions, shown)
        stated = t.COMMA.join(clauses)
        if len(new) == len(clauses) == 1 and stated.text.startswith(f"{below.text} "):
            below = stated
        elif conditions:
            below += mark(r":\, ", ": ", 0.7) + stated
        elif not rest and len(new) == 1 and shown[0].plate in self.notation.lengths:
            return t.subscripted(self.notation.lengths[shown[0].plate], inner.indices(shown[0])[:-1])
        is_product = all(isinstance(factor, Call) and factor.name == "q" for factor in rest) and bool(rest)
        return t.big_operator(*((r"\prod", "∏") if is_product else (r"\sum", "∑")), below) + body

    def _apply(self, expr: Apply) -> Math:
        match expr:
            case Apply("pi"):
                names = (name for name, sign in self.notation.variables.items() if sign == Symbol("π"))
                is_taken = any(not self.notation.graph[name].axes for name in names)
                return mark("3.14159") if is_taken else mark(r"{\pi}", "π")
            case Apply("log", (Ref() | Sign() | Const() | Call() | nodes.Size() as plain,)):
                shown = self.show(plain)
                return calls.LOG + fenced(shown) if "/" in shown.text else calls.SPACED_LOG + shown
            case Apply("where", (condition, *choices)):
                return calls.function("where", [self._argument(condition), *map(self.show, choices)])
        if is_comparison(expr) or is_equality(expr):
            return calls.indicator(self.condition(expr))
        return calls.function(expr.function, list(map(self.show, expr.arguments)))

    def _argument(self, expr: Expr) -> Math:
        return (
            self.condition(expr)
            if isinstance(expr, Delta) or is_comparison(expr) or is_equality(expr)
            else self.show(expr)
        )


def _off_diagonal(entry: Expr, axis: Axis) -> Array | None:
    """The matrix whose diagonal this is, if it is one."""
    inner = entry.body if isinstance(entry, Mean) else entry
    if not isinstance(inner, Ref | Sign) or inner.at[-2:] != (axis, axis):
        return None
    column = fresh_axis(axis.plate, entry.axes)
    matrix = inner.rebuild((*inner.at[:-1], column))
    return Array((axis, column), Mean(matrix) if isinstance(entry, Mean) else matrix, ())


def _position(factor: Expr) -> tuple[int, bool]:
    """Numbers, sizes and gates lead. Long factors follow, and last comes what would need brackets to end it."""
    if isinstance(factor, Const | nodes.Size):
        return 0, isinstance(factor, nodes.Size)
    if isinstance(factor, Sum):
        return _LONG + 2, False
    if isinstance(factor, Apply | LogDet) and not is_comparison(factor) and not is_equality(factor):
        return _LONG + 1, not isinstance(factor, Apply) or factor.function == "log"
    if any(isinstance(node, Residual | Sum) for node in walk(factor)):
        return _LONG, False
    return (1 if is_gate(factor) else 2), any(isinstance(node, Mean | Pow) for node in walk(factor))
