"""Naming a long predictor f, so that its expectations read E[f], Var[f] and E[(y - f)²]."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import Apply, Expr, add, terms_of
from ppl.ir.rewrite import substitute, walk
from ppl.ir.variational import Mean, Residual
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import (
    FRAGMENT,
    Definition,
    Equation,
    Lead,
    Paragraph,
    Section,
    Sign,
    Statement,
    sides,
)
from ppl.render.derivation.factoring import in_reading_order
from ppl.render.derivation.matching import Matcher, free_axes, standardised

PREDICTOR = "f"
_LONG, _OFTEN = 9, 3
"""A predictor earns a name if it has this many nodes, and is written this many times."""
_IN_FULL = ("joint", "terms")
"""The roles of the paragraphs that keep it in full, because they are there to show the variables."""


def with_named_predictors(sections: Sequence[Section], averages: Averages) -> list[Section]:
    """The sections with a name for each long predictor, which is defined after the paragraph that first uses it."""
    paragraphs = [paragraph for section in sections for paragraph in section.paragraphs]
    exprs = [side for p in paragraphs if p.role not in _IN_FULL for s in p.statements for side in sides(s)]
    uses = Counter(found for side in exprs for found in _predictors(side, averages))
    often = (f for f in uses if uses[f] >= _OFTEN and not isinstance(f, Apply))
    long = sorted((f for f in often if f.extent[1] >= _LONG), key=lambda f: -f.extent[1])
    graph, algebra = averages.analysis.graph, averages.algebra
    plates = [*(axis.plate for variable in graph.of_kind("observed") for axis in variable.axes), *graph.plates]
    pending = {}
    for number, body in enumerate(long, 1):
        at = sorted(
            free_axes(body), key=lambda axis: (axis.plate in averages.algebra.vectors, plates.index(axis.plate))
        )
        pending[Sign(PREDICTOR, (str(number),), tuple(at))] = body
    definitions = [Definition(sign, body) for sign, body in pending.items()]

    def shortened(paragraph: Paragraph) -> Paragraph:
        if paragraph.role in _IN_FULL or not paragraph.role:
            return paragraph
        return replace(paragraph, statements=tuple(_with_names(s, definitions, algebra) for s in paragraph.statements))

    short = [[shortened(paragraph) for paragraph in section.paragraphs] for section in sections]
    in_updates = {sign for own in short for each in own if each.role in FRAGMENT for sign in _signs_in(each)}

    def with_definitions(paragraph: Paragraph) -> Iterator[Paragraph]:
        yield paragraph
        for sign in [sign for sign in pending if sign.rebuild(()) in _signs_in(paragraph)]:
            words = Lead("with the predictor", alone="with the predictor" if paragraph.role in FRAGMENT else "Write")
            role = "names" if sign.rebuild(()) in in_updates else paragraph.role
            yield Paragraph((words,), (Definition(sign, pending.pop(sign)),), role)

    paired = zip(sections, short, strict=True)
    return [replace(section, paragraphs=tuple(chain(*map(with_definitions, own)))) for section, own in paired]


def _signs_in(paragraph: Paragraph) -> set[Expr]:
    exprs = (side for statement in paragraph.statements for side in sides(statement))
    return {node.rebuild(()) for expr in exprs for node in walk(expr) if isinstance(node, Sign)}


def _predictors(expr: Expr, averages: Averages) -> Iterator[Expr]:
    """The random part of each sum that stands in an expectation or a residual."""
    for node in walk(expr):
        if isinstance(node, Mean | Residual):
            terms = [term for term in averages.algebra.terms(node.body) if averages.blocks_in(term.expr)]
            is_plain = not any(isinstance(part, Residual | Mean) for term in terms for part in walk(term.expr))
            if terms and is_plain and (isinstance(node, Residual) or len(terms) > 1 or terms[0].summed):
                yield standardised(averages.algebra.oriented(sum_of(terms))[1])[0]


def _with_names(statement: Statement, definitions: list[Definition], algebra: Algebra) -> Statement:
    """A statement with each predictor's name in its place, in whatever way its terms were arranged."""

    def named(expr: Expr) -> Expr:
        if isinstance(expr, Mean | Residual):
            terms = [term.expr for term in algebra.terms(expr.body)]
            for definition, sign in product(definitions, (1, -1)):
                parts = [sign * term.expr for term in algebra.terms(definition.right)]
                for found, rest in Matcher().among(parts, terms, {}):
                    if isinstance(expr, Residual) and not rest:
                        return sign * Residual(substitute(definition.left, found))
                    others = map(named, terms_of(algebra.tidy(add(*rest))))
                    return expr.rebuild((in_reading_order([sign * substitute(definition.left, found), *others]),))
        return expr.rebuild(tuple(map(named, expr.children))) if expr.children else expr

    if not definitions or not isinstance(statement, Equation):
        return statement
    return replace(statement, left=named(statement.left), right=named(statement.right))
