"""Writing expectations as a person would: one bracket for each set of factors that q does not separate."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.expand import multiply_into
from ppl.conjugacy.passes.self_coupling import untwinned
from ppl.conjugacy.terms import Term, canonical_binders, is_indicator, sum_of
from ppl.ir.nodes import Axis, ExpectedStatistic, Expr, LocalBound, Mean, Ref, Residual, mul, total
from ppl.ir.rewrite import fresh_axes, fresh_axis, replace_nodes, substitute, transform, walk
from ppl.ir.statistics import ValueOf
from ppl.render.derivation.algebra import Algebra, connected, is_gate


class Formulas(Protocol):
    """The expectations under one factor of q, in its usual parameters."""

    has_closed_forms: ClassVar[bool]

    def moment(self, moment: ExpectedStatistic) -> Expr | None: ...


@dataclass(frozen=True)
class Averages:
    analysis: Analysis
    algebra: Algebra
    formulas: Mapping[str, Formulas]
    """The formulas of each block, by its name."""
    held: str | None = None
    """A block that is not averaged over."""

    def blocks_in(self, expr: Expr) -> set[str]:
        block_of, unknowns = self.analysis.expectation.block_of, self.analysis.joint.unknowns
        blocks = (block_of[name].name for name in expr.names if name in block_of and not unknowns[name].is_point)
        return {block for block in blocks if block != self.held}

    def of(self, terms: Iterable[Term]) -> Expr:
        return sum_of(part for term in terms for part in self._of_term(term))

    def _of_term(self, term: Term) -> list[Term]:
        term = Term(term.coefficient, (), term.summed).times(*(_for_mean(atom) for atom in term.atoms))
        # The twins that are left in a coefficient are all one copy, so they need no mark.
        term = replace(term, atoms=tuple(transform(untwinned(atom), self._as_declared) for atom in term.atoms))
        sums = []
        for group in connected(filter(self.blocks_in, term.atoms), self.blocks_in):
            others = term.without(group).atoms
            inside = [
                axis
                for axis in term.summed
                if axis.plate in self.algebra.vectors
                and sum(axis in atom.axes for atom in set(group)) > 1
                and not any(axis in atom.axes for atom in others)
            ]
            term = replace(term, summed=tuple(axis for axis in term.summed if axis not in inside))
            mean = self._of_product(group, inside)
            sums.append([Term.of(mean)] if is_gate(mean) or isinstance(mean, Residual) else self.algebra.terms(mean))
        return multiply_into(term.without(filter(self.blocks_in, term.atoms)), sums)

    def _as_declared(self, node: Expr) -> Expr:
        """A variable that is solved for each state of a selector loses that subscript, which its indicator says."""
        if isinstance(node, Ref) and node.role == "value":
            block = self.analysis.expectation.block_of.get(node.name)
            return block.declared(node) if block else node
        return node

    def _of_product(self, atoms: list[Expr], summed: list[Axis]) -> Expr:
        first, *others = atoms
        if isinstance(first, Residual) and not others:
            return Residual(self.of(self.analysis.joint.expander.expand(first.body)))
        mean = Mean(self.algebra.tidy(total(mul(*atoms), summed)))
        return (self.value(mean) if all(map(is_indicator, atoms)) else None) or mean

    def value(self, mean: Mean) -> Expr | None:
        """An expectation in the parameters of q. One that is a sum over a grid has no such form."""
        if not all(self.formulas[block].has_closed_forms for block in self.blocks_in(mean.body)):
            return None
        terms = self.analysis.joint.expander.expand(mean.body)
        raw = sum_of(part for term in terms for part in self.analysis.expectation.of(term))
        values: dict[Expr, Expr | None] = {
            node: self._moment(node) for node in walk(raw) if isinstance(node, ExpectedStatistic)
        }
        if None in values.values():
            return None
        return self.algebra.tidy(transform(raw, lambda node: values.get(node) or node))

    def _moment(self, moment: ExpectedStatistic) -> Expr | None:
        unknown = self.analysis.joint.unknowns.get(moment.what[-1])
        is_point = isinstance(moment.what, ValueOf) and unknown is not None and unknown.is_point
        return Ref(moment.what.variable, moment.at) if is_point else self.formulas[moment.block].moment(moment)

    def used_in(self, expr: Expr) -> Iterator[Mean]:
        """The expectations that an expression takes, each in its most general form."""
        for node in walk(expr):
            if isinstance(node, Mean):
                is_plain = not any(isinstance(part, Residual) for part in walk(node))
                body, _ = standardised(self._at_any_member(node.body) if is_plain else node.body)
                yield Mean(self.algebra.tidy(body))

    def _at_any_member(self, body: Expr) -> Expr:
        """A subscript that is looked up in the data becomes an index."""
        if isinstance(body, Ref):
            return self.analysis.joint.unknowns[body.name].ref
        unknowns, free = self.analysis.joint.unknowns, dict[Expr, Expr]()
        reads = [
            node for node in walk(body) if isinstance(node, Ref) and node.role == "value" and node.name in unknowns
        ]
        for ref in reads:
            for axis, at in zip(unknowns[ref.name].axes, ref.at, strict=True):
                is_step = isinstance(at, Ref) and at.role == "previous"
                if not (isinstance(at, Axis) or is_step or at in free) and at.axes <= body.axes:
                    free[at] = fresh_axis(axis.plate, mul(body, *free.values()).axes)
        return replace_nodes(body, {ref: ref.rebuild(tuple(free.get(at, at) for at in ref.at)) for ref in reads})


def _for_mean(atom: Expr) -> Expr:
    return atom.value if isinstance(atom, LocalBound) else atom


def standardised(expr: Expr) -> tuple[Expr, Mapping[Axis, Axis]]:
    """The expression with its free axes numbered in order of appearance, and the new name of each."""
    expr = canonical_binders(expr)
    names = fresh_axes(dict.fromkeys(node for node in walk(expr) if isinstance(node, Axis) and node in expr.axes), ())
    return canonical_binders(substitute(expr, names)), names
