"""The equations of a derivation in the order that a sweep carries them out, for the writers of code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ppl.ir.matrices import Inverse
from ppl.ir.nodes import ZERO, Axis, Expr, Pow, Ref, add, mul, same, total
from ppl.ir.rewrite import fresh_axes, substitute, walk
from ppl.ir.variational import Mean
from ppl.render.derivation.compose import Document
from ppl.render.derivation.document import Call, Definition, Equation, Part, Section, Sign, Solve, Statement, sides
from ppl.render.derivation.expectations import means_in


def assignment(equation: Equation) -> Equation | None:
    """An equation with one array's entry on the left: W⁻¹ = A becomes W = A⁻¹. A density's equation is none."""
    match equation.left:
        case Inverse(bound, Sign() | Ref() as matrix, at):
            return replace(equation, left=matrix, right=Inverse(bound, equation.right, at))
        case Pow(Sign() | Ref() as base, exponent):
            return replace(equation, left=base, right=equation.right ** (1 / exponent))
    return equation if isinstance(equation.left, Sign | Ref) else None


def counts(document: Document) -> dict[Expr, Definition]:
    """The definition of each count, under its sign with no subscripts."""
    statements = (statement for section in document.sections for statement in section.statements("update"))
    return {each.left.rebuild(()): each for each in statements if isinstance(each, Definition)}


def updates(section: Section) -> list[Statement]:
    """A block's own equations, without its counts and without the recursions of a chain."""
    return [statement for statement in section.statements("update") if not isinstance(statement, Definition)]


def objective(section: Section) -> Expr | None:
    """The function that a block of points maximises, where that is all that its update says."""
    match updates(section):
        case [Equation(Call("f"), function)]:
            return function
    return None


def recursions(section: Section) -> tuple[list[Equation], list[Equation]]:
    """The equations that go forward along a chain, and those that come back."""
    forward, back = ([e for e in section.statements(role) if isinstance(e, Equation)] for role in ("forward", "back"))
    return forward, back


def chain_axis(forward: list[Equation]) -> Axis:
    """The steps of a chain, which the note on its first equation names."""
    along = forward[0].note[-1]
    assert isinstance(along, Axis)
    return along


def linear_system(system: Solve) -> Iterator[Equation]:
    """P m = h and P S = I, as an equation for each part. S pairs only the variables that have a spread."""
    pairs = {(pair.first, pair.second): pair for pair in system.pairs}

    def entry(x: Part, rows: Sequence[Axis], y: Part, columns: Sequence[Axis], is_precision: bool) -> Expr:
        if (x, y) not in pairs:
            return entry(y, columns, x, rows, is_precision)
        sign = pairs[x, y].precision if is_precision else pairs[x, y].covariance
        return substitute(sign or ZERO, dict(zip((*x.axes, *pairs[x, y].columns), (*rows, *columns), strict=True)))

    def apart(part: Part, *taken: Axis) -> tuple[Axis, ...]:
        return tuple(fresh_axes(part.axes, [*system.mean.axes, *taken]).values())

    for x in system.parts:
        inner = [(y, apart(y, *x.axes)) for y in system.parts]
        means = (substitute(y.mean, dict(zip(y.axes, at, strict=True))) for y, at in inner)
        sums = (total(entry(x, x.axes, y, at, True) * mean, at) for (y, at), mean in zip(inner, means, strict=True))
        yield Equation(add(*sums), x.potential)
    for x, z in (key for key, pair in pairs.items() if pair.covariance):
        columns = apart(z, *x.axes)
        inner = [(y, apart(y, *x.axes, *columns)) for y in system.parts]
        sums = (total(entry(x, x.axes, y, at, True) * entry(y, at, z, columns, False), at) for y, at in inner)
        yield Equation(add(*sums), mul(*map(same, x.axes, columns)) if x == z else ZERO)


class ExpectationEntry(NamedTuple):
    """An entry of the array of a defined expectation."""

    mean: Mean
    at: tuple[Expr, ...]


def is_alias(definition: Definition) -> bool:
    """Whether a definition says only that an expectation is a parameter of q, as E[w] = m does."""
    return isinstance(definition.left, Mean) and isinstance(definition.right, Sign)


def as_entry(mean: Mean, document: Document) -> ExpectationEntry | Sign | None:
    """An expectation as an entry of a defined array, or of a parameter of q. One with no closed form is neither."""
    if (definition := document.expectations.definition_of(mean)) is None:
        return None
    found, parameter = document.expectations.subscripts(definition.left, mean) or {}, definition.right
    if isinstance(parameter, Sign):
        return parameter.rebuild(tuple(substitute(at, found) for at in parameter.at))
    assert isinstance(definition.left, Mean)
    return ExpectationEntry(definition.left, tuple(found[axis] for axis in axes_of(definition, document)))


def axes_of(definition: Definition, document: Document) -> tuple[Axis, ...]:
    """The axes of the array that a definition names: as they appear, or rows first if it reads several variables."""
    left, plates = definition.left, list(document.notation.indices)
    found = tuple(dict.fromkeys(node for node in walk(left) if isinstance(node, Axis) and node in left.axes))
    if isinstance(left, Mean) and len(left.body.names) > 1:
        return tuple(sorted(found, key=lambda a: (a.plate in document.notation.algebra.vectors, plates.index(a.plate))))
    return found


def prerequisites(statements: Iterable[Statement | Expr], document: Document) -> list[Definition]:
    """The counts, expectations and named quantities that some statements rest on, each after those that it rests on."""
    named = (each for section in document.sections for each in section.statements("names"))
    signs = counts(document) | {each.left.rebuild(()): each for each in named if isinstance(each, Definition)}

    def direct(expr: Expr) -> Iterator[Definition | None]:
        yield from (signs.get(node.rebuild(())) for node in walk(expr) if isinstance(node, Sign))
        yield from map(document.expectations.definition_of, means_in(expr))

    found: dict[Definition, None] = {}

    def visit(expr: Expr) -> None:
        for definition in filter(None, direct(expr)):
            if definition not in found:
                visit(definition.right)
                found[definition] = None

    for statement in statements:
        for expr in [statement] if isinstance(statement, Expr) else sides(statement):
            visit(expr)
    return list(found)
