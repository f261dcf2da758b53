"""Finding a block whose equations are another's with some names exchanged, as a factorization's two sides are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import Axis, Expr, Ref, Size
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, Sign, listing, series
from ppl.render.derivation.matching import Found, Matcher, shape
from ppl.render.derivation.story import declared

_MOST_SUBSCRIPTS = 6


@dataclass(frozen=True)
class _Variable:
    name: str


@dataclass(frozen=True)
class _Plate:
    name: str


@dataclass(kw_only=True)
class _Exchanger(Matcher):
    """Matches expressions by exchanging variables with variables, and plates with plates."""

    algebra: Algebra

    def axis(self, axis: Axis, subscript: Expr, found: Found) -> Iterator[Found]:
        taken = (value for key, value in found.items() if isinstance(key, Axis) and key != axis)
        if isinstance(subscript, Axis) and subscript not in taken:
            for more in self._exchanging([(_Plate(axis.plate), _Plate(subscript.plate))], found):
                yield from super().axis(axis, subscript, more)

    def entry(self, pattern: Expr, expr: Expr, found: Found) -> Iterator[Found]:
        if not isinstance(pattern, Ref | Sign | Size):
            yield from super().entry(pattern, expr, found)
        elif len(names := self._names(pattern)) == len(self._names(expr)):
            for more in self._exchanging(list(zip(names, self._names(expr), strict=True)), found):
                for order in self._orders(expr.children):
                    yield from self.in_order(pattern.children, order, more)

    def equations(self, patterns: Sequence[Expr], exprs: Sequence[Expr], found: Found) -> Iterator[Found]:
        """Match each pattern with the expression in its place. The indices of each equation are its own."""
        if not patterns:
            yield found
            return
        ways = self.match(patterns[0], exprs[0], found)
        tried = []
        for names in ({key: value for key, value in way.items() if not isinstance(key, Axis)} for way in ways):
            if names not in tried:
                tried.append(names)
                yield from self.equations(patterns[1:], exprs[1:], names)

    def _names(self, node: Expr) -> list[_Variable | _Plate]:
        if isinstance(node, Sign):
            return list(map(_Variable, node.owners))
        if isinstance(node, Size):
            return [_Plate(node.plate)]
        assert isinstance(node, Ref)
        return [_Variable(node.name) if node.role in ("value", "given", "seen", "needed") else _Plate(node.name)]

    def _exchanging(self, pairs: list[tuple[_Variable | _Plate, _Variable | _Plate]], found: Found) -> Iterator[Found]:
        more, graph = dict(found), self.algebra.graph
        for left, right in pairs:
            declared = graph.plates if isinstance(left, _Plate) else graph.variables
            can_move = left == right or (left.name in declared and right.name in declared)
            if not can_move or more.setdefault(left, right) != right or more.setdefault(right, left) != left:
                return
        yield more

    def _orders(self, subscripts: tuple[Expr, ...]) -> Iterator[tuple[Expr, ...]]:
        """The orders in which an array's indices may be matched. Each keeps its place, which its plate tells."""
        yield subscripts
        plates = [self.algebra.members(at.plate) for at in subscripts if isinstance(at, Axis)]
        if len(plates) == len(subscripts) <= _MOST_SUBSCRIPTS:
            for order in list(permutations(range(len(plates))))[1:]:
                if all(a < b for n, a in enumerate(order) for b in order[n + 1 :] if plates[a] == plates[b]):
                    yield tuple(subscripts[position] for position in order)


def written_once(sections: Sequence[Section], algebra: Algebra) -> list[Section]:
    """The sections, where each block that mirrors an earlier one says so in place of its equations."""
    originals: dict[tuple[int, ...], list[Section]] = {}
    printed = []
    for section in sections:
        updates = _flat(section, algebra, "update", "forward", "back") if section.block else []
        alike = originals.setdefault(tuple(map(shape, updates)), []) if updates else []
        mirrored = next(filter(None, (_mirrored(section, original, algebra) for original in alike)), None)
        alike += [] if mirrored else [section]
        printed.append(mirrored or section)
    return printed


def _mirrored(section: Section, original: Section, algebra: Algebra) -> Section | None:
    """A section as the mirror of another, with only the expectations that the exchange does not give."""
    matcher, roles = _Exchanger(algebra=algebra), ("update", "forward", "back")
    exchange = next(matcher.equations(_flat(original, algebra, *roles), _flat(section, algebra, *roles), {}), None)
    families = [each.title[-1] for each in (section, original)]
    if exchange is None or families[0] != families[1]:
        return None
    known, rest = _flat(original, algebra, "expectations"), []
    for statement, flat in zip(
        section.statements("expectations"), _flat(section, algebra, "expectations"), strict=True
    ):
        ways = (
            way for each in known if shape(each) == shape(flat) for way in matcher.equations([each], [flat], exchange)
        )
        if (wider := next(ways, None)) is None:
            rest.append(statement)
        exchange = wider or exchange
    graph = algebra.graph
    pairs = [(key, value) for key, value in exchange.items() if key.name < value.name]
    variables = (declared(graph, (a.name, b.name)) for a, b in pairs if isinstance(a, _Variable))
    plates = [
        tuple(map(Axis, sorted((a.name, b.name), key=[*graph.plates].index))) for a, b in pairs if isinstance(a, _Plate)
    ]
    swaps = series(listing(pair, " with ") for pair in (*variables, *plates))
    words: Sentence = ("The equations for ", *listing(section.variables), " are those for ")
    words += (*listing(original.variables), ", after exchanging ", *swaps, ".")
    words += (" Each index keeps its place in an array's subscripts.",) if len(plates) > 1 else ()
    more = [Paragraph(("Besides those,",), tuple(rest), "expectations")] if rest else []
    return replace(section, paragraphs=(Paragraph(words, role="update"), *more))


def _flat(section: Section, algebra: Algebra, *roles: str) -> list[Expr]:
    """A section's equations as single expressions, whose sums are not nested."""
    equations = (statement for statement in section.statements(*roles) if isinstance(statement, Equation))
    return [Call(each.relation, (each.left, sum_of(algebra.terms(each.right)))) for each in equations]
