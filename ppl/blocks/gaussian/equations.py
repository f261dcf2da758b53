"""A Gaussian block: a precision, and a mean that solves a linear system."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

from ppl.blocks.gaussian.block import GaussianBlock, label
from ppl.conjugacy.unknown import Unknown
from ppl.ir import nodes
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import ZERO, Apply, Axis, Expr, Ref, add, log, mul, same, total
from ppl.ir.rewrite import fresh_axes, substitute
from ppl.ir.statistics import ProductOfDeviations, Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import (
    Call,
    Equation,
    Lead,
    Pair,
    Paragraph,
    Part,
    Sentence,
    Sign,
    Solve,
    Statement,
    array,
    noise,
    series,
)
from ppl.render.derivation.presenter import GIVE, Presenter

_UNIT_ENTROPY = (1 + log(2 * nodes.PI)) / 2


@dataclass(frozen=True)
class GaussianPresenter(Presenter):
    """One number has a precision β, and one vector a covariance S. Anything larger is written in parts."""

    block: GaussianBlock
    event: tuple[Axis, ...] = ()
    """A batch axis that still reads best as a vector's."""
    along: Axis | None = None
    """The axis of a chain, on which the two variables of a pair always agree."""

    def inner(self, unknown: Unknown) -> tuple[Axis, ...]:
        return tuple(axis for axis in super().inner(unknown) if axis != self.along)

    @property
    def is_stacked(self) -> bool:
        return len(self.unknowns) > 1 or len(self.inner(self.unknowns[0])) > 1

    @property
    def is_scalar(self) -> bool:
        return not self.is_stacked and not self.inner(self.unknowns[0])

    def sides(self, x: Unknown, y: Unknown) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
        """The axes of the rows and of the columns of the part of a matrix that pairs two variables."""
        return self.inner(x), tuple(fresh_axes(self.inner(y), x.axes).values())

    def _read(self, statistic: Statistic, at: tuple[Expr, ...]) -> tuple[list[Expr], list[Expr]]:
        """The subscripts of each of the two variables in a slot for their product."""
        x, y = map(self.block.unknown, statistic.variables)
        named = dict(zip(self.block.axes(statistic), at, strict=True))
        own = [axis for axis in y.axes if axis not in self.block.batch_axes and label(axis) not in statistic.shared]
        right = named | dict(zip(own, at[len(at) - len(own) :], strict=True))
        return [named[axis] for axis in self.inner(x)], [right[axis] for axis in self.inner(y)]

    def _precision(self, x: Unknown, y: Unknown) -> Expr:
        """Minus the coefficient of x y, and of y x."""
        targets, parts = [axis for side in self.sides(x, y) for axis in side], []
        for statistic in self._products.get(frozenset((x.name, y.name)), ()):
            axes = self.block.axes(statistic)
            apart = fresh_axes((a for a in axes if a not in (*self.block.batch_axes, self.along)), [*axes, *targets])
            left, right = self._read(statistic, tuple(apart.get(axis, axis) for axis in axes))
            for names, at in ((statistic.variables, left + right), (statistic[2:0:-1], right + left)):
                if names == (x.name, y.name):
                    entries = nodes.terms_of(substitute(self.naturals[statistic], apart))
                    parts += [total(mul(entry, *map(same, targets, at)), apart.values()) for entry in entries]
        return self.tidy(-add(*parts))

    @cached_property
    def _products(self) -> dict[frozenset[str], list[Statistic]]:
        """The statistics that pair two variables, by those variables."""
        found = defaultdict[frozenset[str], list[Statistic]](list)
        for statistic in (key for key in self.naturals if isinstance(key, ProductOfDeviations)):
            found[frozenset(statistic.variables)].append(statistic)
        return found

    @cached_property
    def precisions(self) -> dict[tuple[str, str], Expr]:
        """The parts of the precision that some term gives, by the two variables that each pairs."""
        pairs = combinations_with_replacement(self.unknowns, 2)
        met = ((x, y) for x, y in pairs if x is y or frozenset((x.name, y.name)) in self._products)
        return {(x.name, y.name): part for x, y in met if (part := self._precision(x, y)) != ZERO or x is y}

    @cached_property
    def varying(self) -> tuple[Axis, ...]:
        """The axes along which the members' covariances differ."""
        return tuple(axis for axis in self.block.batch_axes if any(axis in p.axes for p in self.precisions.values()))

    def linear(self, x: Unknown) -> Expr:
        return self.tidy(self.naturals.get(ValueOf(x.name), ZERO))

    def mean(self, x: Unknown) -> Sign | Ref:
        return x.ref if x.is_point else Sign("m", (x.name,), x.axes)

    def potential(self, x: Unknown) -> Sign:
        return Sign("h", (x.name,), x.axes)

    def matrix(self, letter: str, x: Unknown, y: Unknown) -> Sign:
        """The part of a matrix that pairs two variables. Axes that are written as a vector's come last."""
        rows, columns = self.sides(x, y)
        owners = (x.name, y.name) if len(self.unknowns) > 1 else (x.name,)
        step = (self.along,) if self.along and self.along in x.axes + y.axes else ()
        inner = sorted(rows + columns, key=lambda axis: axis.plate in self.averages.algebra.vectors)
        return Sign(letter, owners, (*self.varying, *step, *inner), symmetric=x is y and len(rows) == 1)

    def whole(self, letter: str, at: tuple[Axis, ...]) -> Sign:
        return Sign(letter, self.block.variables, at, whole=True)

    def stacked(self, letter: str) -> Expr:
        """The whole vector of means or of linear coefficients."""
        x, *others = self.unknowns
        return (
            self.whole(letter, self.block.batch_axes)
            if others
            else array(Sign(letter, (x.name,), x.axes), self.inner(x))
        )

    def law(self) -> Call:
        x = self.unknowns[0]
        if self.is_stacked:
            return Call("Normal", (self.stacked("m"), self.whole("S", self.varying)), ("covariance",))
        mean = array(self.mean(x), self.inner(x) + self.event)
        if self.is_scalar:
            return Call("Normal", (mean, self.matrix("β", x, x)), ("precision",))
        (row,), (column,) = self.sides(x, x)
        return Call("Normal", (mean, array(self.matrix("S", x, x), (row, column))), ("covariance",))

    def layout(self) -> Sentence:
        if not self.is_stacked:
            return (", with",)
        precision, potential = self.whole("P", self.varying), self.stacked("h")
        is_sparse = len(self.precisions) < math.comb(len(self.unknowns) + 1, 2)
        parts = " have these parts" if len(self.unknowns) > 1 else " have these entries"
        parts += ", and 0 elsewhere:" if is_sparse else ":"
        return ". The precision ", precision, " and the linear coefficient ", potential, parts

    def paragraphs(self) -> list[Paragraph]:
        points = [(array(x.ref, self.inner(x)),) for x in self.unknowns if x.is_point]
        if len(points) == len(self.unknowns):
            peak = (self.whole("m", self.block.batch_axes),) if len(points) > 1 else points[0]
            words: Sentence = (
                Lead("Averaged over the rest, it is a quadratic that peaks at ", "The maximum is at "),
                *peak,
            )
        else:
            words = (GIVE, self.density, " = ", self.law())
            words += (", where the mean also holds the new ", *series(points)) if points else ()
        return [Paragraph((*words, *self.layout()), tuple(self.updates()), "update")]

    def updates(self) -> list[Statement]:
        x = self.unknowns[0]
        if self.is_stacked:
            return [*self.parts(), self._solve()]
        if self.is_scalar and x.is_point:
            return [Equation(x.ref, self.tidy(self.linear(x) / self.precisions[x.name, x.name]), self.event)]
        if self.is_scalar:
            precision = self.matrix("β", x, x)
            solved = Equation(self.mean(x), self.tidy(self.linear(x) / precision), self.event)
            return [Equation(precision, self.precisions[x.name, x.name]), solved]
        ((row,), (column,)), covariance = self.sides(x, x), self.matrix("S", x, x)
        factors = nodes.factors_of(substitute(self.linear(x), {row: column}))
        vector = mul(covariance, *(factor for factor in factors if column in factor.axes))
        product = mul(*(factor for factor in factors if column not in factor.axes), total(vector, [column]))
        return [
            Equation(inverse(covariance, row, column), self.precisions[x.name, x.name], (row, column)),
            Equation(self.mean(x), product, (row,)),
        ]

    def _solve(self) -> Solve:
        parts = {x.name: Part(x.ref, self.inner(x), self.potential(x), self.mean(x)) for x in self.unknowns}
        pairs = tuple(
            Pair(
                parts[x.name],
                parts[y.name],
                self.sides(x, y)[1],
                self.matrix("P", x, y) if (x.name, y.name) in self.precisions else None,
                None if x.is_point or y.is_point else self.matrix("S", x, y),
            )
            for x, y in combinations_with_replacement(self.unknowns, 2)
        )
        precision, covariance = (self.whole(letter, self.varying) for letter in "PS")
        potential, mean = (self.whole(letter, self.block.batch_axes) for letter in "hm")
        return Solve(precision, potential, covariance, mean, tuple(parts.values()), pairs)

    def start(self) -> list[Equation]:
        """Random means, and unit variances."""
        means = [Equation(self.mean(x), noise("normal", x.ref)) for x in self.unknowns]
        spreads = [
            Equation(
                self.matrix("β" if self.is_scalar else "S", x, y),
                mul(*map(same, *self.sides(x, y))) if x is y else ZERO,
            )
            for x, y in combinations_with_replacement(self.unknowns, 2)
            if not (x.is_point or y.is_point)
        ]
        return means + spreads

    def parts(self) -> list[Equation]:
        equations = []
        for names, precision in self.precisions.items():
            x, y = map(self.block.unknown, names)
            vector = self.vector(axis for side in self.sides(x, y) for axis in side)
            equations.append(Equation(self.matrix("P", x, y), precision, vector))
        return equations + [
            Equation(self.potential(x), self.linear(x), self.vector(self.inner(x))) for x in self.unknowns
        ]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        if isinstance(moment.statistic, ValueOf):
            return self.mean(self.block.unknown(moment.statistic.variable)).rebuild(moment.at)
        (x, y), (left, right) = (
            map(self.block.unknown, moment.statistic.variables),
            self._read(moment.statistic, moment.at),
        )
        names = [unknown.name for unknown in self.unknowns]
        if names.index(x.name) > names.index(y.name):
            x, y, left, right = y, x, right, left
        matrix = self.matrix("β" if self.is_scalar else "S", x, y)
        named: dict[Expr, Expr] = dict(zip(self.block.axes(moment.statistic), moment.at, strict=True))
        named |= zip((axis for side in self.sides(x, y) for axis in side), left + right, strict=True)
        entry = matrix.rebuild(tuple(named[axis] for axis in matrix.at))
        return 1 / entry if self.is_scalar else entry

    def entropy(self) -> Expr:
        x = self.unknowns[0]
        if self.is_stacked:
            return Apply("gaussian_entropy", (self.whole("S", self.varying),))
        if self.is_scalar:
            return _UNIT_ENTROPY - log(self.matrix("β", x, x)) / 2
        (row,), (column,) = self.sides(x, x)
        return nodes.Size(row.plate) * _UNIT_ENTROPY + logdet(self.matrix("S", x, x), row, column) / 2

    def log_normaliser(self) -> Expr:
        """The log normaliser of one member's factor, up to a constant."""
        x = self.unknowns[0]
        if self.is_stacked:
            peak = add(*(total(self.potential(x) * self.mean(x), self.inner(x)) for x in self.unknowns))
        elif self.is_scalar:
            peak = self.matrix("β", x, x) * self.mean(x) ** 2
        else:
            ((row,), (column,)), mean = self.sides(x, x), self.mean(x)
            precision = inverse(self.matrix("S", x, x), row, column)
            peak = total(mean * precision * substitute(mean, {row: column}), (row, column))
        return peak / 2 + self.entropy()
