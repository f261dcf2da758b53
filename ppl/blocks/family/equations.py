"""A block in a declared family. Every formula comes from the distribution's own class."""

from dataclasses import dataclass
from functools import cached_property

from ppl.blocks.family.block import FamilyBlock
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.matrices import Inverse, inverse
from ppl.ir.nodes import ONE, ZERO, Axis, Expr, factors_of
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import Call, Equation, Paragraph, Sentence, Sign, array
from ppl.render.derivation.gates import given
from ppl.render.derivation.notation import letter_of
from ppl.render.derivation.presenter import GIVE, Presenter
from ppl.render.derivation.starts import typical


@dataclass(frozen=True)
class FamilyPresenter(Presenter):
    block: FamilyBlock

    @property
    def event(self) -> tuple[Axis, ...]:
        return self.inner(self.unknowns[0])

    @cached_property
    def parameters(self) -> dict[str, Sign]:
        return {
            name: Sign(
                letter_of(parameter.symbol or name),
                self.block.variables,
                self.block.batch_axes + self.event[: parameter.constraint.rank],
                symmetric=parameter.constraint.rank == 2,
            )
            for name, parameter in self.block.kind.parameters().items()
        }

    def paragraphs(self) -> list[Paragraph]:
        return [Paragraph((GIVE, self.density, " = ", self.law(), *self.layout()), tuple(self.updates()), "update")]

    def layout(self) -> Sentence:
        return (", with",)

    def law(self) -> Call:
        keywords = tuple(name for name, parameter in self.block.kind.parameters().items() if parameter.keyword)
        return Call(self.block.family, tuple(array(sign, self.event) for sign in self.parameters.values()), keywords)

    def updates(self) -> list[Equation]:
        natural = {key: self.naturals.get(Statistic(key), ZERO) for key in self.block.statistics}
        family, equations = self.block.kind({}, self.event), []
        gate = self.tidy(family.has_parameters())
        note: Sentence = () if gate == ONE else ("for ", Call("", (gate,)))
        for name, value in family.from_natural(natural).items():
            left: Expr = self.parameters[name]
            event = left.children[len(self.block.batch_axes) :]
            if any(isinstance(factor, Inverse) for factor in factors_of(value)):
                left, value = inverse(left, *self.event), inverse(value, *self.event)
            value = self.tidy(given(self.tidy(value), gate))
            equations.append(Equation(left, value, () if note else self.vector(self.event[: len(event)]), note=note))
        return equations

    def start(self) -> list[Equation]:
        declared = self.block.kind.parameters()
        return [
            Equation(sign, typical(declared[name].constraint, sign, self.event))
            for name, sign in self.parameters.items()
        ]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        mean = self.block.kind(self.parameters, self.event).expectations().get(moment.statistic.name, ZERO)
        return substitute(mean, dict(zip(self.block.axes(moment.statistic), moment.at, strict=True)))

    def _log_density(self) -> list[Term]:
        density = self.block.kind(self.parameters, self.event).log_density(self.unknowns[0].ref)
        return self.averages.analysis.joint.expander.expand(density)

    def entropy(self) -> Expr:
        """Minus the mean of the log density. A part of a larger block has its means only given the rest of that."""
        family, x = self.block.kind(self.parameters, self.event), self.unknowns[0].ref
        if family.has_parameters() != ONE:
            return family.entropy(x, family.expectations())
        if self.within is None:
            return -self.averages.of(self._log_density())
        terms = [(term, tuple(atom for atom in term.atoms if atom.names)) for term in self._log_density()]
        return -sum_of(
            term.without(own).times(self.moment(self.block.slot(own))) if own else term for term, own in terms
        )

    def log_normaliser(self) -> Expr:
        return -sum_of(term for term in self._log_density() if not term.names)
