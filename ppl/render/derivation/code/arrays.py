"""An expression as NumPy code. An index becomes an axis of an array, and a sum over indices an `einsum`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_letters
from typing import NamedTuple

from ppl.errors import ModelError
from ppl.ir import nodes
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.nodes import Apply, Axis, Const, Delta, Expr, Pow, Ref, Sum, factors_of, mul, total
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.ir.rewrite import fresh_axis, substitute
from ppl.ir.variational import Mean, Residual
from ppl.render.derivation.code.identifiers import Identifiers
from ppl.render.derivation.document import Call, End, Sign
from ppl.render.derivation.notation import Notation

SUM, PRODUCT, POWER, ATOM = range(4)
"""How tightly the outermost operator of some code binds."""

_FUNCTIONS = {name: f"np.{name}({{}})" for name in ("exp", "cos", "sin", "tanh")} | {
    "pi": "np.pi",
    "log": "log({})",
    "power": "np.float_power({}, {})",
    "arctan2": "np.arctan2({}, {})",
    "minimum": "np.minimum({}, {})",
    "equal": "(1.0 * np.equal({}, {}))",
    "maximum": "np.maximum({}, {})",
    "where": "np.where({}, {}, {})",
    "less": "(1.0 * np.less({}, {}))",
    "less_equal": "(1.0 * np.less_equal({}, {}))",
    "digamma": "digamma({})",
    "lgamma": "gammaln({})",
    "multilgamma": "multigammaln({}, {})",
    "multidigamma": "multidigamma({}, {})",
    "gamma_ratio": "(1 / poch({}, 0.5))",
    "sigmoid": "expit({})",
    "log_sigmoid": "log_expit({})",
    "normal_cdf": "ndtr({})",
    "log_normal_cdf": "log_ndtr({})",
    "arcsinh": "np.arcsinh({})",
    "floor": "np.floor({})",
    "log1mexp": "np.log(-np.expm1(np.minimum({}, -1e-200)))",
    "hazard": "np.exp(np.minimum(({}) - ({}), 460))",
    "log_gamma_cdf": "log(gammainc({}, np.exp({})))",
    "log_gamma_sf": "log(gammaincc({}, np.exp({})))",
    "log_beta_cdf": "log(betainc({}, {}, expit({})))",
    "log_laplace_cdf": "np.where(({0}) < 0, ({0}) - np.log(2), np.log1p(-np.exp(-np.abs({0})) / 2))",
    "normal_hazard": "(np.sqrt(2 / np.pi) / erfcx(-({}) / np.sqrt(2)))",
    "log_bessel": "(np.log(i0e({0})) + np.abs({0}))",
    "bessel_ratio": "(i1e({0}) / i0e({0}))",
    "hermite_node": "NODES",
    "hermite_weight": "WEIGHTS",
}


class NoArrayForm(ModelError):
    """A part of the derivation cannot be written as array code."""


class ArrayCode(NamedTuple):
    """Code whose value is an array with these axes."""

    code: str
    axes: tuple[Axis, ...] = ()
    binding: int = ATOM

    def within(self, binding: int) -> str:
        """The code as an operand of an operator that binds this tightly."""
        return self.code if self.binding >= binding else f"({self.code})"

    def aligned(self, axes: Sequence[Axis]) -> ArrayCode:
        """The array in this order of axes, ready to be broadcast along those that it lacks."""
        order, value = [self.axes.index(axis) for axis in axes if axis in self.axes], self
        if order != sorted(order):
            turn = "T" if order == sorted(order, reverse=True) else f"transpose({', '.join(map(str, order))})"
            value = ArrayCode(f"{value.within(ATOM)}.{turn}")
        index = re.sub("^(None, )*", "", "".join(":, " if axis in self.axes else "None, " for axis in axes))
        if "None" in index:
            value = ArrayCode(f"{value.within(ATOM)}[{re.sub('(:, )*$', '', index)[:-2]}]")
        return value._replace(axes=tuple(axes))


@dataclass(frozen=True)
class ArrayWriter:
    """Writes the expressions of one equation."""

    notation: Notation
    names: Identifiers
    leaf: Callable[[Expr], tuple[str, Sequence[Expr]]]
    """The code of the array that a variable, a sign or an expectation is an entry of, and the entry's subscripts."""
    order: Sequence[Axis] = ()
    """The axes of the result. Temporaries keep them in this order, after other rows and before other vectors."""
    fixed: Mapping[Axis, str] = field(default_factory=dict)
    """The axes that enclosing loops run over, with the loops' variables."""

    def over(self, expr: Expr, axes: Sequence[Axis]) -> str:
        """The whole array along these axes."""
        value = self.write(expr)
        code = value.aligned(axes).code
        return code if len(value.axes) == len(axes) else f"np.full({self.shape(axes)}, {code})"

    def shape(self, axes: Iterable[Axis]) -> str:
        sizes = [self.size(axis.plate) for axis in axes]
        return sizes[0] if len(sizes) == 1 else f"({', '.join(sizes)})"

    def size(self, plate: str) -> str:
        return str(BUILT_IN_SIZES[plate]) if plate in BUILT_IN_SIZES else self.names.size(plate)

    def write(self, expr: Expr) -> ArrayCode:
        """The array of an expression's values, along those of its free axes that no loop has fixed."""
        match expr:
            case Const(value):
                return ArrayCode(_number(value), binding=SUM if value < 0 else ATOM)
            case Axis(plate):
                whole = ArrayCode(f"np.arange({self.size(plate)})", (expr,))
                return ArrayCode(self.fixed[expr]) if expr in self.fixed else whole
            case nodes.Size(plate):
                return ArrayCode(self.size(plate))
            case End(plate, is_last):
                return ArrayCode(f"{self.size(plate)} - 1", binding=SUM) if is_last else ArrayCode("0")
            case Ref() | Sign() | Mean() | nodes.Member():
                return self.entry(*self.leaf(expr))
            case Residual(body):
                return self.write(body)
            case nodes.Add(terms):
                signs = [-1 if nodes.constant_and_factors([term])[0] < 0 else 1 for term in terms]
                axes, parts = self._together(map(mul, signs, terms))
                signed = (
                    f"+ {p.code}" if s > 0 else f"- {p.within(PRODUCT)}" for s, p in zip(signs, parts, strict=True)
                )
                return ArrayCode(re.sub(r"^\+ |(?<=^-) ", "", " ".join(signed)), axes, SUM)
            case Pow(base, exponent) if exponent > 0:
                raised = self.write(base)
                return ArrayCode(f"{raised.within(ATOM)} ** {_number(exponent)}", raised.axes, POWER)
            case nodes.Mul() | Pow():
                return self._product(factors_of(expr))
            case Delta(Axis() as left, Axis() as right) if self.fixed.keys().isdisjoint(expr.axes):
                return ArrayCode(f"np.eye({self.size(left.plate)})", self._sorted((left, right)))
            case Delta():
                return self._call(_FUNCTIONS["equal"], expr.children)
            case Call("uniform" | "normal" as law):
                axes = self._sorted(expr.axes)
                return ArrayCode(f"rng.{law}(size={self.shape(axes)})" if axes else f"rng.{law}()", axes)
            case Apply("log", (Sum(bound, Apply("exp", (logits,))),)):
                return self._reduced("logsumexp({}, axis={})", bound, logits)
            case Apply("gaussian_entropy", (covariance,)):
                code, axes, _ = self.write(covariance)
                return ArrayCode(f"np.linalg.slogdet(2 * np.pi * np.e * {code})[1] / 2", axes, PRODUCT)
            case Apply(function, arguments) if function in _FUNCTIONS:
                return self._call(_FUNCTIONS[function], arguments)
            case nodes.Binder():
                return self._binder(expr)
        raise NoArrayForm(f"NumPy and SciPy have no {getattr(expr, 'function', type(expr).__name__)!r}")

    def entry(self, array: str, at: Sequence[Expr]) -> ArrayCode:
        """An array read at these subscripts. Plain indices cost nothing, and looked-up ones are gathered."""
        plain = [index for index in at if isinstance(index, Axis) and index not in self.fixed]
        picks = {place: self.write(index) for place, index in enumerate(at) if index not in plain}
        gathered = [axis for pick in picks.values() for axis in pick.axes]
        if gathered and (len(picks) > 1 or not set(plain).isdisjoint(gathered)):
            axes, parts = self._together(at)
            return ArrayCode(f"{array}[{', '.join(part.code for part in parts)}]", axes)
        code = array + subscripts([picks[place].code if place in picks else ":" for place in range(len(at))])
        found = [picks[place] if place in picks else self.write(index) for place, index in enumerate(at)]
        value = ArrayCode(code, tuple(axis for each in found for axis in each.axes))
        return value if len(set(plain)) == len(plain) else self._einsum([value], self._sorted(value.axes))

    def _sorted(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        plates, order = list(self.notation.indices), list(self.order)
        outside = {a: len(order) if a.plate in self.notation.algebra.vectors else -1 for a in axes}
        ranks = {
            a: (order.index(a) if a in order else n, plates.index(a.plate), abs(a.copy), a) for a, n in outside.items()
        }
        return tuple(sorted(ranks.keys() - self.fixed.keys(), key=ranks.__getitem__))

    def _together(self, exprs: Iterable[Expr]) -> tuple[tuple[Axis, ...], list[ArrayCode]]:
        """The arrays of some expressions, lined up for broadcasting."""
        values = list(map(self.write, exprs))
        axes = self._sorted(axis for value in values for axis in value.axes)
        return axes, [value.aligned(axes) for value in values]

    def _call(self, template: str, arguments: Iterable[Expr]) -> ArrayCode:
        axes, parts = self._together(arguments)
        return ArrayCode(template.format(*(part.code for part in parts)), axes)

    def _product(self, factors: Sequence[Expr]) -> ArrayCode:
        is_negative = isinstance(factors[0], Const) and factors[0].value < 0
        factors = factors_of(-mul(*factors)) if is_negative else factors
        below = [factor**-1 for factor in factors if isinstance(factor, Pow) and factor.exponent < 0]
        above = [factor for factor in factors if not (isinstance(factor, Pow) and factor.exponent < 0)] or [nodes.ONE]
        axes, parts = self._together([*above, *below])
        code = " * ".join(part.within(PRODUCT) for part in parts[: len(above)])
        code += "".join(f" / {part.within(POWER)}" for part in parts[len(above) :])
        return ArrayCode(f"-{code}", axes, SUM) if is_negative else ArrayCode(code, axes, PRODUCT)

    def _binder(self, expr: nodes.Binder) -> ArrayCode:
        if captured := [axis for axis in expr.bound if axis in self.fixed]:
            new = fresh_axis(captured[0].plate, [*self.fixed, *expr.body.axes, *expr.bound])
            bound = tuple(new if axis == captured[0] else axis for axis in expr.bound)
            return self._binder(type(expr)(bound, substitute(expr.body, {captured[0]: new}), expr.at))
        kept = self._sorted(expr.body.axes - set(expr.bound))
        match expr:
            case Sum(bound, body):
                return self._scattered(expr) or self._sum(bound, body)
            case nodes.SumWithin((row,), body, (at,)):
                parent = fresh_axis(self.notation.graph.plates[row.plate].within or "", [*self.fixed, *body.axes])
                weight = self.notation.algebra.tidy(Ref(row.plate, (row,), "weight"))
                sums = total(mul(Delta(parent, Ref(row.plate, (row,), "parent")), weight, body), [row])
                return self.entry(self.write(sums).aligned((*kept, parent)).within(ATOM), (*kept, at))
            case Inverse(bound, body, at):
                return self.entry(f"np.linalg.inv({self.over(body, (*kept, *bound))})", (*kept, *at))
            case LogDet(bound, body):
                return self._reduced("np.linalg.slogdet({})[1]", bound, body)
            case nodes.Max(bound, body):
                return self._reduced("np.max({}, axis={})", bound, body)
        raise NoArrayForm(f"NumPy has no {type(expr).__name__!r}")

    def _reduced(self, template: str, bound: tuple[Axis, ...], body: Expr) -> ArrayCode:
        """A function of the last axes of an array."""
        kept, last = self._sorted(body.axes - set(bound)), tuple(range(-len(bound), 0))
        return ArrayCode(template.format(self.over(body, (*kept, *bound)), last if len(last) > 1 else -1), kept)

    def _sum(self, bound: Sequence[Axis], body: Expr) -> ArrayCode:
        if unused := [axis for axis in bound if axis not in body.axes]:
            rest = total(body, (axis for axis in bound if axis not in unused))
            return self.write(mul(*(nodes.Size(axis.plate) for axis in unused), rest))
        values, kept = list(map(self.write, factors_of(body))), self._sorted(body.axes - set(bound))
        if len(values) > 1:
            return self._einsum(values, kept)
        places = tuple(sorted(map(values[0].axes.index, bound)))
        along = "" if not kept else f"axis={places if len(places) > 1 else places[0]}"
        return ArrayCode(f"{values[0].within(ATOM)}.sum({along})", tuple(a for a in values[0].axes if a in kept))

    def _scattered(self, expr: Sum) -> ArrayCode | None:
        """A sum over the rows that belong to each member, which adds each row in at its own member."""
        lookups, factors = dict[Axis, Expr](), []
        for factor in factors_of(expr.body):
            for member, lookup in (factor.children, factor.children[::-1]) if isinstance(factor, Delta) else ():
                is_free = member in expr.axes and member not in self.fixed and member not in lookups
                if (
                    isinstance(member, Axis)
                    and is_free
                    and isinstance(lookup, Ref)
                    and set() < lookup.axes <= {*expr.bound}
                ):
                    lookups[member] = lookup
                    break
            else:
                factors.append(factor)
        if not lookups:
            return None
        rows, codes = self._together(lookups.values())
        each = total(substitute(mul(*factors), lookups), (axis for axis in expr.bound if axis not in rows))
        others = self._sorted(each.axes - set(rows))
        index = codes[0].code if len(codes) == 1 else f"({', '.join(code.code for code in codes)})"
        values = self.write(each).aligned((*rows, *others)).code
        return ArrayCode(f"sum_by({index}, {values}, {self.shape((*lookups, *others))})", (*lookups, *others))

    def _einsum(self, values: Sequence[ArrayCode], kept: tuple[Axis, ...]) -> ArrayCode:
        letters: dict[Axis, str] = {}
        for axis in dict.fromkeys(axis for value in values for axis in value.axes):
            own = self.notation.indices[axis.plate].base[0]
            free = (each for each in own + own.upper() + ascii_letters if each not in letters.values())
            letters[axis] = next(each for each in free if each in ascii_letters)
        *inputs, output = ("".join(map(letters.__getitem__, axes)) for axes in (*(v.axes for v in values), kept))
        return ArrayCode(f'einsum("{",".join(inputs)}->{output}", {", ".join(v.code for v in values)})', kept)


def subscripts(index: Sequence[str]) -> str:
    """An index in brackets, without the whole slices at its end. It is empty if nothing else is left."""
    kept = re.sub(r"(^:|, :)(, :)*$", "", ", ".join(index))
    return f"[{kept}]" if kept else ""


def _number(value: float) -> str:
    """A number without the last digits, which hold only the rounding of sums such as (0.01 - 1) + 1."""
    return f"{value:.13g}"
