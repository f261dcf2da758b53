"""Lowering expressions to array code."""

from __future__ import annotations

from collections.abc import Iterable

from ppl.codegen.emit.program import Value, maps, named
from ppl.codegen.lower.contraction import contract
from ppl.codegen.lower.reader import Reader
from ppl.codegen.lower.terms import as_term, is_count_table
from ppl.conjugacy.terms import Term
from ppl.ir import nodes
from ppl.ir.matrices import LogDet
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.plates import cells_of
from ppl.ir.variational import ExpectedStatistic, Residual

READERS = {"value": "values", "given": "values", "parent": "parents", "weight": "weights"}


class Lowering(Reader):
    """A `Lowering` turns expressions into array code, for the whole data or for the tile that is being written."""

    def _value(self, expr: Expr) -> Value:
        match expr:
            case nodes.Const(number):
                return Value(repr(number))
            case nodes.Size(plate):
                return Value(f"data.size({plate!r})")
            case nodes.Member(plate, label):
                return Value(f"data.code({plate!r}, {str(label)!r})")
            case Axis(plate):
                return self._indexed(
                    self.assign("codes", f"np.arange(data.size({plate!r}))", [expr]), (expr,), (plate,)
                )
            case Ref(name, at, role):
                array = Value(f"data.{READERS.get(role, role)}({name!r})", label=name)
                of_variable = role in ("value", "given", "seen", "needed", "diagonal")
                own = cells_of(name) if role in ("count", "row", "column") else name
                plates = [axis.plate for axis in self.graph[name].axes[: len(at)]] if of_variable else [own]
                return self._indexed(array, at, plates, hint=name if role == "value" else f"{name} {role}")
            case ExpectedStatistic():
                return self.moment(expr)
            case nodes.Add(terms):
                return self.sum([as_term(term) for term in terms])
            case Residual(body):
                return self.sum([as_term(term) for term in nodes.terms_of(body)], "residual")
            case nodes.Sum() if is_count_table(expr):
                return self.constant(Term.of(expr.body).over(expr.bound))
            case nodes.Mul() | nodes.Sum():
                return contract(self, as_term(expr))
            case nodes.SumWithin((row,), body, (member,)):
                target = Axis(self.parent_of(row.plate), -99)
                membership = nodes.Delta(target, Ref(row.plate, (row,), "parent"))
                sums = contract(self, Term.of(body, membership, Ref(row.plate, (row,), "weight")).over([row]))
                return self.read_at(sums, {target: member})
            case nodes.Binder():
                return self._reduced(expr)
        return self._function(expr, self.compatible([self.value(child) for child in expr.children]))

    def constant(self, term: Term) -> Value:
        current, cut = self.program.current, self.cut
        self.program.current, self.cut = None, frozenset()
        whole = self.gathered(contract(self, term))
        self.program.current, self.cut = current, cut
        return self.read_at(whole, {dim: dim for dim in whole.dims if isinstance(dim, Axis)})

    def _function(self, expr: Expr, arguments: list[Value]) -> Value:
        if isinstance(expr, nodes.Pow) and expr.exponent == -1:
            inverse = self.entrywise(named("inverse", *arguments), "1 / {}", *arguments)
            self.program.inverses[inverse.code] = arguments[0]
            return inverse
        if isinstance(expr, nodes.Pow):
            return self.entrywise(named("power", *arguments), f"power({{}}, {expr.exponent})", *arguments)
        if isinstance(expr, nodes.Delta):
            return self.entrywise("same", "1.0 * np.equal({}, {})", *arguments)
        assert isinstance(expr, nodes.Apply)
        return self.entrywise(
            named(expr.function, *arguments[:1]), f"{expr.function}({', '.join(['{}'] * len(arguments))})", *arguments
        )

    def _reduced(self, expr: nodes.Binder) -> Value:
        body = self.value(expr.body)
        if any(not dim.axes.isdisjoint(expr.bound) for dim in maps(body)):
            body = self.gathered(body)
        kept = [dim for dim in body.dims if dim not in expr.bound]
        if isinstance(expr, nodes.Max):
            return self.summed(body, kept, "max")
        matrix = self.aligned(body, [*kept, *expr.bound])
        if isinstance(expr, LogDet):
            return self.assign("logdet", f"np.linalg.slogdet({matrix})[1]", kept, body)
        inverse = self.assign("inverse", f"inverse_of({matrix})", [*kept, *expr.bound], body)
        return self.read_at(inverse, dict(zip(expr.bound, expr.at, strict=True)))

    def sum(self, terms: Iterable[Term], hint: str = "") -> Value:
        terms = list(terms)
        signs = [-1 if term.coefficient < 0 else 1 for term in terms]
        values = [contract(self, Term(sign) * term) for sign, term in zip(signs, terms, strict=True)]
        signed = list(zip(signs, values, strict=True))
        return self.total(signed, hint) if self.are_compatible(values) else self.total_by_row(signed, hint)
