"""Writing expectations as a person would: one bracket for each set of factors that q does not separate.

This module only places the brackets. What a bracket equals comes from `ppl.conjugacy.expectation`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.expand import multiply_into
from ppl.conjugacy.passes.self_coupling import members_read, separated, twin_of, untwinned
from ppl.conjugacy.terms import Term, each, is_indicator, sum_of
from ppl.graph.dependence import linked
from ppl.ir.nodes import Axis, Expr, Ref, mul, total
from ppl.ir.rewrite import transform, walk
from ppl.ir.statistics import ValueOf
from ppl.ir.variational import ExpectedStatistic, LocalBound, Mean, Residual
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.gates import is_gate
from ppl.render.derivation.others import Coincidences, over_the_others


class Formulas(Protocol):
    """The expectations under one factor of q, in its usual parameters."""

    @property
    def has_closed_forms(self) -> bool: ...

    def moment(self, moment: ExpectedStatistic) -> Expr | None: ...


@dataclass(frozen=True)
class Averages:
    """The operator E_q, whose results are left as brackets such as E[log θ]."""

    analysis: Analysis
    algebra: Algebra
    formulas: Mapping[str, Formulas]
    """The formulas of each block, by its name."""
    coincidences: Coincidences
    held: str | None = None
    """A block that is not averaged over."""

    def blocks_in(self, expr: Expr) -> set[str]:
        """The names of the blocks that an expression is averaged over. A point needs no average."""
        block_of, unknowns = self.analysis.expectation.block_of, self.analysis.joint.unknowns
        blocks = (block_of[name].name for name in expr.names if name in block_of and not unknowns[name].is_point)
        return {block for block in blocks if block != self.held}

    def of(self, terms: Iterable[Term], over_others: bool = True) -> Expr:
        """E_q of a sum of terms.

        A term that reads two independent members of a block becomes a sum over k′ ≠ k and a sum over k alone. Without
        `over_others`, it becomes a sum over all pairs, with a correction where they coincide.
        """
        return sum_of(each([part for term in terms for part in self._by_members(term, over_others)], self._bracketed))

    def coefficient(self, terms: Iterable[Term]) -> Expr:
        """E_q of a natural parameter. An entry of a matrix of second moments, such as E[z[k] z[k′]], stays whole."""
        return sum_of(each(each(terms, self._by_members, True, True), self._bracketed))

    def expected(self, expr: Expr, over_others: bool = True) -> Expr:
        """E_q of an expression, with its residuals multiplied out."""
        expander = self.analysis.joint.expander
        return self.of(each(expander.expand(expr), expander.opened), over_others)

    def value(self, mean: Mean) -> Expr | None:
        """An expectation in the parameters of q, if it has a closed form."""
        if not all(self.formulas[block].has_closed_forms for block in self.blocks_in(mean.body)):
            return None
        raw = sum_of(each(self.analysis.joint.expander.expand(mean.body), self.analysis.expectation.of))
        values: dict[Expr, Expr | None] = {
            node: self._moment(node) for node in walk(raw) if isinstance(node, ExpectedStatistic)
        }
        if None in values.values():
            return None
        return self.algebra.tidy(transform(raw, lambda node: values.get(node) or node))

    def _by_members(self, term: Term, over_others: bool, keep_entries: bool = False) -> list[Term]:
        """A term as declared, in parts that tell apart the independent members of each block."""
        atoms = (atom.value if isinstance(atom, LocalBound) else atom for atom in term.atoms)
        terms = [replace(term, atoms=()).times(*(transform(atom, self._as_declared) for atom in atoms))]
        for block in (block for block in self.analysis.expectation.blocks_in(terms[0]) if block.split):
            if self._can_separate(terms[0], block) and not (keep_entries and _is_entry(terms[0], block)):
                terms = each(terms, separated, block.unknowns, block.split)
            if over_others:
                terms = each(terms, over_the_others, block, self.coincidences)
        return [part for part in terms if not any(map(self.coincidences.never, part.atoms))]

    def _can_separate(self, term: Term, block: Block) -> bool:
        """Whether a block is averaged over, and stands outside every residual. A residual keeps one bracket."""
        residuals = (atom for atom in term.atoms if isinstance(atom, Residual))
        return block.name in self.blocks_in(term.expr) and not any(map(block.is_in, residuals))

    def _as_declared(self, node: Expr) -> Expr:
        """A variable that is solved for each state of a selector loses that subscript, which its indicator says."""
        if isinstance(node, Ref) and node.role == "value":
            block = self.analysis.expectation.block_of.get(node.name)
            return block.declared(node) if block else node
        return node

    def _bracketed(self, term: Term) -> list[Term]:
        """A term with a bracket around each group of its factors. A product of vectors is summed inside its bracket."""
        random, sums = [atom for atom in term.atoms if self.blocks_in(atom)], []
        for group in linked(random, self._members_in):
            others = term.without(group).atoms
            inside = [
                axis
                for axis in term.summed
                if axis.plate in self.algebra.vectors
                and sum(axis in atom.axes for atom in set(group)) > 1
                and not any(axis in atom.axes for atom in others)
            ]
            term = replace(term, summed=tuple(axis for axis in term.summed if axis not in inside))
            mean = self._of_product(list(map(untwinned, group)), inside)
            sums.append([Term.of(mean)] if is_gate(mean) or isinstance(mean, Residual) else self.algebra.terms(mean))
        known = term.without(random)
        return multiply_into(replace(known, atoms=tuple(map(untwinned, known.atoms))), sums)

    def _members_in(self, atom: Expr) -> set[tuple[str, int]]:
        """The factors of q that an atom reads. A twin is another member of its block, and so another factor."""
        reads = (node for node in walk(atom) if isinstance(node, Ref) and node.name in atom.names)
        return {(block, twin_of(ref)) for ref in reads for block in self.blocks_in(ref.rebuild(()))}

    def _of_product(self, atoms: list[Expr], summed: list[Axis]) -> Expr:
        first, *others = atoms
        if isinstance(first, Residual) and not others:
            return Residual(self.of(self.analysis.joint.expander.expand(first.body)))
        mean = Mean(self.algebra.tidy(total(mul(*atoms), summed)))
        block = self.analysis.expectation.block_reading(first) if all(map(is_indicator, atoms)) else None
        is_probability = block and len(members_read(Term.of(*atoms), block.unknowns, block.split)) == 1
        return (self.value(mean) if is_probability else None) or mean

    def _moment(self, moment: ExpectedStatistic) -> Expr | None:
        unknown = (
            self.analysis.joint.unknowns.get(moment.statistic.variable)
            if isinstance(moment.statistic, ValueOf)
            else None
        )
        if unknown and unknown.is_point:
            return Ref(unknown.name, moment.at)
        return self.formulas[moment.block].moment(moment)


def _is_entry(term: Term, block: Block) -> bool:
    """Whether a term reads two members of a block, and sums over neither of the indices that tell them apart."""
    members = list(members_read(term, block.unknowns, block.split))
    differing = (at for pair in zip(*members, strict=True) if len(set(pair)) > 1 for at in pair)
    return len(members) == 2 and all(at.axes.isdisjoint(term.summed) for at in differing)
