"""A Gaussian block: a precision, and a mean that solves a linear system."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.gaussian import GaussianBlock, label
from ppl.factors.base import Statistic
from ppl.ir.nodes import PI, ZERO, Apply, Axis, Expr, Moment, Size, add, inverse, log, logdet, mul, same, total
from ppl.ir.rewrite import fresh_axes, substitute
from ppl.render.derivation.document import Call, Equation, Paragraph, Sentence, Sign, Solve, Statement, array
from ppl.render.derivation.presenters.base import Presenter


@dataclass(frozen=True)
class GaussianPresenter(Presenter):
    """One number has a precision β, and one vector a covariance S. Anything larger is written in parts."""

    block: GaussianBlock
    event: tuple[Axis, ...] = ()
    """An axis of the copies that still reads best as a vector's."""

    @property
    def is_scalar(self) -> bool:
        return not self.is_stacked and not self.inner(self.unknowns[0])

    @property
    def is_stacked(self) -> bool:
        return len(self.unknowns) > 1 or len(self.inner(self.unknowns[0])) > 1

    def sides(self, x: Unknown, y: Unknown) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
        """The axes of the rows and of the columns of the part of a matrix that pairs two variables."""
        return self.inner(x), tuple(fresh_axes(self.inner(y), x.axes).values())

    def _read(self, statistic: Statistic, at: tuple[Expr, ...]) -> tuple[list[Expr], list[Expr]]:
        """The subscripts of each of the two variables in a slot for their product."""
        x, y = map(self.block.unknown, statistic[1:3])
        named = dict(zip(self.block.axes(statistic), at, strict=True))
        own = [axis for axis in self.inner(y) if label(axis) not in statistic[3:]]
        right = named | dict(zip(own, at[len(at) - len(own) :], strict=True))
        return [named[axis] for axis in self.inner(x)], [right[axis] for axis in self.inner(y)]

    @cached_property
    def precisions(self) -> dict[tuple[str, str], Expr]:
        """Minus the coefficient of x y, and of y x."""
        found = {}
        for x, y in combinations_with_replacement(self.unknowns, 2):
            targets, parts = [axis for side in self.sides(x, y) for axis in side], []
            for statistic, coefficient in self.naturals.items():
                if statistic[0] == "cov":
                    axes = self.block.axes(statistic)
                    apart = fresh_axes(axes[len(self.block.copies) :], [*axes, *targets])
                    left, right = self._read(statistic, tuple(apart.get(axis, axis) for axis in axes))
                    for names, at in ((statistic[1:3], left + right), (statistic[2:0:-1], right + left)):
                        if names == (x.name, y.name):
                            parts.append(
                                total(mul(substitute(coefficient, apart), *map(same, targets, at)), apart.values())
                            )
            found[x.name, y.name] = self.tidy(-add(*parts))
        return found

    @cached_property
    def varying(self) -> tuple[Axis, ...]:
        """The axes along which the copies' covariances differ."""
        return tuple(axis for axis in self.block.copies if any(axis in p.axes for p in self.precisions.values()))

    def mean(self, x: Unknown) -> Sign:
        return Sign("m", (x.name,), x.axes)

    def matrix(self, letter: str, x: Unknown, y: Unknown) -> Sign:
        rows, columns = self.sides(x, y)
        owners = (x.name, y.name) if self.is_stacked else (x.name,)
        return Sign(letter, owners, self.varying + rows + columns, symmetric=x == y and len(rows) == 1)

    def whole(self, letter: str, at: tuple[Axis, ...]) -> Sign:
        return Sign(letter, self.block.variables, at, whole=True)

    def law(self) -> Call:
        x = self.unknowns[0]
        if self.is_stacked:
            return Call("Normal", (self.whole("m", self.block.copies), self.whole("S", self.varying)), ("covariance",))
        mean = array(self.mean(x), self.inner(x) + self.event)
        if self.is_scalar:
            return Call("Normal", (mean, self.matrix("β", x, x)), ("precision",))
        (row,), (column,) = self.sides(x, x)
        return Call("Normal", (mean, array(self.matrix("S", x, x), (row, column))), ("covariance",))

    def layout(self) -> Sentence:
        if not self.is_stacked:
            return (", with",)
        precision, potential = self.whole("P", self.varying), self.whole("h", self.block.copies)
        return (". The precision ", precision, " and the linear coefficient ", potential, " have these parts:")

    def paragraphs(self) -> list[Paragraph]:
        words = ("Averaged over the rest, they give ", self.density, " = ", self.law(), *self.layout())
        return [Paragraph(words, tuple(self.updates()), "update")]

    def updates(self) -> list[Statement]:
        linear = {x.name: self.naturals.get(("mean", x.name), ZERO) for x in self.unknowns}
        if self.is_stacked:
            return self._in_parts(linear)
        (x,) = self.unknowns
        if self.is_scalar:
            precision = self.matrix("β", x, x)
            mean = self.tidy(self.tidy(linear[x.name]) / precision)
            return [Equation(precision, self.precisions[x.name, x.name]), Equation(self.mean(x), mean, self.event)]
        ((row,), (column,)), covariance = self.sides(x, x), self.matrix("S", x, x)
        mean = self.tidy(total(covariance * substitute(self.tidy(linear[x.name]), {row: column}), [column]))
        return [
            Equation(inverse(covariance, row, column), self.precisions[x.name, x.name], self.vector((row, column))),
            Equation(self.mean(x), mean, self.vector((row,))),
        ]

    def _in_parts(self, linear: dict[str, Expr]) -> list[Statement]:
        statements: list[Statement] = []
        for x, y in combinations_with_replacement(self.unknowns, 2):
            vector = self.vector(axis for side in self.sides(x, y) for axis in side)
            statements.append(Equation(self.matrix("P", x, y), self.precisions[x.name, y.name], vector))
        for x in self.unknowns:
            potential = replace(self.mean(x), letter="h")
            statements.append(Equation(potential, self.tidy(linear[x.name]), self.vector(self.inner(x))))
        wholes = (self.whole(letter, self.varying if letter in "PS" else self.block.copies) for letter in "PhSm")
        precision, potential, covariance, mean = wholes
        return [*statements, Solve(precision, potential, covariance, mean, tuple(x.ref for x in self.unknowns))]

    def moment(self, moment: Moment) -> Expr:
        if moment.what[0] == "mean":
            return self.mean(self.block.unknown(moment.what[1])).rebuild(moment.at)
        (x, y), (left, right) = map(self.block.unknown, moment.what[1:3]), self._read(moment.what, moment.at)
        if self.unknowns.index(x) > self.unknowns.index(y):
            x, y, left, right = y, x, right, left
        copies = [moment.at[self.block.copies.index(axis)] for axis in self.varying]
        entry = self.matrix("β" if self.is_scalar else "S", x, y).rebuild((*copies, *left, *right))
        return 1 / entry if self.is_scalar else entry

    def entropy(self) -> Expr:
        x, unit = self.unknowns[0], (1 + log(2 * PI)) / 2
        if self.is_stacked:
            return Apply("gaussian_entropy", (self.whole("S", self.varying),))
        if self.is_scalar:
            return unit - log(self.matrix("β", x, x)) / 2
        (row,), (column,) = self.sides(x, x)
        return Size(row.plate) * unit + logdet(self.matrix("S", x, x), row, column) / 2
