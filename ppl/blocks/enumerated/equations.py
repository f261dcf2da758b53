"""Discrete variables: a table of probabilities for each member."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ppl.blocks.enumerated.block import EnumeratedBlock
from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import ONE, ZERO, Axis, Delta, Expr, apply, exp, log, total
from ppl.ir.plates import BIT
from ppl.ir.rewrite import fresh_axes, substitute
from ppl.ir.statistics import IndicatorOf, Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import PROBABILITY, Call, Equation, Paragraph, Sentence, Sign, noise
from ppl.render.derivation.presenter import GIVE, Presenter
from ppl.render.derivation.tables import logits


@dataclass(frozen=True)
class EnumeratedPresenter(Presenter):
    block: EnumeratedBlock

    @cached_property
    def states(self) -> dict[str, Axis]:
        names = [unknown.name for unknown in self.unknowns]
        return dict(zip(names, self.block.axes(IndicatorOf(*names))[len(self.block.batch_axes) :], strict=True))

    @property
    def is_binary(self) -> bool:
        """Whether the block is one Bernoulli, whose table is one number: the probability of 1."""
        return [axis.plate for axis in self.states.values()] == [BIT]

    @property
    def table(self) -> Sign:
        states = () if self.is_binary else tuple(self.states.values())
        return Sign(PROBABILITY, tuple(self.states), self.block.batch_axes + states)

    def logits(self, statistics: Iterable[Statistic]) -> Expr:
        return logits(self.block, {statistic: self.naturals[statistic] for statistic in statistics}, self.states)

    def meaning(self) -> Sentence:
        values = [ONE] if self.is_binary else list(self.states.values())
        event = (Delta(unknown.ref, value) for unknown, value in zip(self.unknowns, values, strict=True))
        return Call("q", tuple(event)), " = ", self.table

    def update(self, evidence: Expr = ZERO) -> Equation:
        """The table's update, with some more evidence for each state. Terms that are the same in all of them cancel."""
        sums, states = (
            self.logits(key for key in self.naturals if isinstance(key, IndicatorOf)) + evidence,
            self.states.values(),
        )
        if self.is_binary:
            on, off = (substitute(sums, dict.fromkeys(states, value)) for value in (ONE, ZERO))
            return Equation(self.table, apply("sigmoid", self.tidy(on - off)))
        varying = (term for term in self.averages.algebra.terms(sums) if not term.expr.axes.isdisjoint(states))
        return Equation(self.table, exp(self.tidy(sum_of(varying))), relation="∝", normalised=tuple(states))

    def paragraphs(self) -> list[Paragraph]:
        return [Paragraph((GIVE, *self.meaning(), ", with"), (self.update(),), "update")]

    def start(self) -> list[Equation]:
        if self.is_binary:
            return [Equation(self.table, noise("uniform", self.table))]
        return [
            Equation(self.table, noise("uniform", self.table), relation="∝", normalised=tuple(self.states.values()))
        ]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        if not self.is_binary:
            return margin(self.table, self.states, moment)
        on, state = self.table.rebuild(moment.at[:-1]), moment.at[-1]
        return Delta(state, ONE) * on + Delta(state, ZERO) * (1 - on) if state.axes else on if state == ONE else 1 - on

    def entropy(self) -> Expr:
        if self.is_binary:
            return -self.table * log(self.table) - (1 - self.table) * log(1 - self.table)
        return -total(self.table * log(self.table), self.states.values())


def margin(table: Sign, states: Mapping[str, Axis], moment: ExpectedStatistic) -> Expr:
    """The entry of a table for a moment's states, summed over those of the other variables."""
    lead = len(table.at) - len(states)
    at = dict(zip(moment.statistic.variables, moment.at[lead:], strict=True))
    others = fresh_axes((axis for name, axis in states.items() if name not in at), moment.axes)
    entry = table.rebuild((*moment.at[:lead], *(at.get(name) or others[axis] for name, axis in states.items())))
    return total(entry, others.values())
