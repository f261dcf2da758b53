"""What a presenter offers, and the presentation that is right for any kind of block."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name

from ppl.blocks.base.block import Block
from ppl.conjugacy.complete_conditional import complete_conditional
from ppl.conjugacy.markov_blanket import markov_blanket
from ppl.conjugacy.terms import Term
from ppl.conjugacy.unknown import Unknown
from ppl.ir.nodes import Axis, Expr, Ref, mul
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Call, Equation, Lead, Paragraph, Sign, array
from ppl.render.derivation.story import declared

GIVE = Lead("Averaged over the rest, it gives ", alone="The update gives ")


@dataclass(frozen=True)
class Presenter:
    """The printed equations of one block. This class gives the natural parameters, and each kind its usual ones."""

    block: Block
    averages: Averages
    terms: list[Term]
    """The terms of the log joint."""
    within: Block | None = None
    """The block that this one is a part of, which finds the slots."""

    @property
    def has_closed_forms(self) -> bool:
        """Whether expectations under this factor have formulas, as they do if its kind defines `moment`."""
        return type(self).moment is not Presenter.moment

    @property
    def lagged(self) -> Mapping[str, str]:
        """The name that the equations give to each variable's value one step earlier, if the block is a chain."""
        return {}

    def presenter_of(self, part: Block, within: Block | None = None) -> "Presenter":
        """The presenter of a block that this one solves on the way."""
        return presenter_for(part, self.averages, self.terms, within)

    def paragraphs(self) -> list[Paragraph]:
        """The family, and the update in its usual parameters."""
        examples: dict[Statistic, Expr] = {}
        for _, term in self.averages.analysis.joint.products:
            if atoms := tuple(atom for atom in term.atoms if not atom.names.isdisjoint(self.block.variables)):
                examples.setdefault(self.block.slot(atoms).statistic, mul(*atoms))
        equations = [
            Equation(
                Sign("η", (*self.block.variables, str(number)), self.block.axes(statistic)),
                self.tidy(coefficient),
                note=("for ", self.tidy(examples[statistic])) if statistic in examples else (),
            )
            for number, (statistic, coefficient) in enumerate(self.naturals.items(), 1)
        ]
        words = f"So its factor of q is {self.block.family}. Each natural parameter is the mean of a coefficient:"
        return [Paragraph((words,), tuple(equations), "update")]

    def moment(self, moment: ExpectedStatistic) -> Expr | None:
        """An expected statistic in the usual parameters."""
        return None

    def entropy(self) -> Expr | None:
        """The entropy of one member's factor, in the usual parameters."""
        return None

    def start(self) -> list[Equation]:
        """A first value for each usual parameter, from which a sweep can begin. Those that the law names come first."""
        return []

    @cached_property
    def naturals(self) -> dict[Statistic, Expr]:
        """The expected coefficient of each statistic."""
        raw = complete_conditional(
            self.within or self.block, self.terms, self.averages.analysis.expectation, centred=False
        )
        return {statistic: self.averages.coefficient(terms) for statistic, terms in raw.items()}

    @cached_property
    def unknowns(self) -> list[Unknown]:
        """The block's variables, in the order declared."""
        return [self.block.unknown(ref.name) for ref in declared(self.averages.analysis.graph, self.block.variables)]

    @property
    def density(self) -> Call:
        """The factor q of one member of the block."""
        return Call("q", tuple(array(u.ref, self.inner(u)) for u in self.unknowns if not u.is_point))

    @property
    def whole_density(self) -> Call:
        """The factor q of the whole block."""
        return Call("q", tuple(Ref(unknown.name) for unknown in self.unknowns))

    @property
    def own_terms(self) -> list[Term]:
        """The terms of the block's Markov blanket."""
        return markov_blanket(self.block.named.keys(), self.terms)

    def inner(self, unknown: Unknown) -> tuple[Axis, ...]:
        """The axes of a variable along which the block is joint."""
        return tuple(axis for axis in unknown.axes if axis not in self.block.batch_axes)

    def tidy(self, expr: Expr) -> Expr:
        return self.averages.algebra.tidy(expr)

    def vector(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        """The axes, of these, to hide in matrix notation."""
        return self.averages.algebra.vector(axes)


def presenter_for(block: Block, averages: Averages, terms: list[Term], within: Block | None = None) -> Presenter:
    """The presenter that a block's kind names, or else the one that suits any kind."""
    kind: type[Presenter] = resolve_name(block.presenter) if block.presenter else Presenter
    return kind(block, averages, terms, within)
