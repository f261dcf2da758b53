"""Discrete variables: a table of probabilities for each copy."""

from dataclasses import dataclass
from functools import cached_property

from ppl.conjugacy.kinds.enumerated import EnumeratedBlock
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import BIT, ONE, ZERO, Axis, Expr, Moment, Same, add, apply, exp, log, total
from ppl.ir.rewrite import fresh_axes, substitute
from ppl.render.derivation.algebra import PROBABILITY
from ppl.render.derivation.document import Call, Equation, Paragraph, Sign
from ppl.render.derivation.presenters.base import Presenter


@dataclass(frozen=True)
class EnumeratedPresenter(Presenter):
    block: EnumeratedBlock

    @cached_property
    def states(self) -> dict[str, Axis]:
        names = [unknown.name for unknown in self.unknowns]
        return dict(zip(names, self.block.axes(("p", *names))[len(self.block.copies) :], strict=True))

    @property
    def is_binary(self) -> bool:
        """Then one number is enough: the probability of 1."""
        return [axis.plate for axis in self.states.values()] == [BIT]

    @property
    def table(self) -> Sign:
        states = () if self.is_binary else tuple(self.states.values())
        return Sign(PROBABILITY, tuple(self.states), self.block.copies + states)

    def logits(self) -> Expr:
        """Terms that are the same in every state cancel."""
        parts = []
        for statistic, coefficient in self.naturals.items():
            own = self.block.axes(statistic)[len(self.block.copies) :]
            parts.append(
                substitute(coefficient, {a: self.states[name] for a, name in zip(own, statistic[1:], strict=True)})
            )
        if self.is_binary:
            on, off = (substitute(add(*parts), dict.fromkeys(self.states.values(), value)) for value in (ONE, ZERO))
            return self.tidy(on - off)
        varying: list[Term] = [
            term for term in self.averages.algebra.terms(add(*parts)) if term.expr.axes & set(self.states.values())
        ]
        return self.tidy(sum_of(varying))

    def paragraphs(self) -> list[Paragraph]:
        values = [ONE] if self.is_binary else list(self.states.values())
        event = Call("q", tuple(Same(unknown.ref, value) for unknown, value in zip(self.unknowns, values, strict=True)))
        if self.is_binary:
            update = Equation(self.table, apply("sigmoid", self.logits()))
        else:
            update = Equation(self.table, exp(self.logits()), relation="∝", normalised=tuple(self.states.values()))
        return [
            Paragraph(("Averaged over the rest, they give ", event, " = ", self.table, ", with"), (update,), "update")
        ]

    def moment(self, moment: Moment) -> Expr:
        copies, chosen = moment.at[: len(self.block.copies)], moment.at[len(self.block.copies) :]
        if self.is_binary:
            on = self.table.rebuild(copies)
            return on if chosen[0] == ONE else 1 - on
        at = dict(zip(moment.what[1:], chosen, strict=True))
        others = fresh_axes((axis for name, axis in self.states.items() if name not in at), moment.axes)
        entry = self.table.rebuild((*copies, *(at.get(name) or others[axis] for name, axis in self.states.items())))
        return total(entry, others.values())

    def entropy(self) -> Expr:
        if self.is_binary:
            return -self.table * log(self.table) - (1 - self.table) * log(1 - self.table)
        return -total(self.table * log(self.table), self.states.values())
