"""q(z) q(x | z): the inner block for each state, whose log normaliser then joins the selector's logits."""

from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.conditional.block import ConditionalBlock
from ppl.blocks.enumerated.equations import EnumeratedPresenter
from ppl.blocks.family.equations import FamilyPresenter
from ppl.blocks.gaussian.equations import GaussianPresenter
from ppl.blocks.normal_wishart.equations import NormalWishartPresenter
from ppl.ir.nodes import BIT, ONE, ZERO, Axis, Delta, ExpectedStatistic, Expr, add, total
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import IndicatorOf
from ppl.render.derivation.document import Call, Paragraph, array
from ppl.render.derivation.presenter import GIVE, Presenter


@dataclass(frozen=True)
class ConditionalPresenter(Presenter):
    block: ConditionalBlock

    @cached_property
    def selector(self) -> EnumeratedPresenter:
        return EnumeratedPresenter(self.block.selector, self.averages, self.terms, self.block)

    @cached_property
    def gated(self) -> GaussianPresenter | FamilyPresenter | NormalWishartPresenter:
        presenter = self.presenter_of(self.block.inner, self.block)
        assert isinstance(presenter, GaussianPresenter | FamilyPresenter | NormalWishartPresenter)
        return presenter

    @property
    def state(self) -> Axis:
        return self.block.inner.batch_axes[len(self.block.batch_axes)]

    def _for_state(self, each: Expr, state: Expr) -> Expr:
        """The sum over the inner copies that one state of one selector governs."""
        return substitute(
            total(each, self.block.inner.batch_axes[len(self.block.batch_axes) + 1 :]), {self.state: state}
        )

    def paragraphs(self) -> list[Paragraph]:
        chosen, (first,) = Delta(self.block.selector.unknowns[0].ref, self.state), self.gated.paragraphs()
        if isinstance(self.gated, NormalWishartPresenter):
            first = replace(first, words=("Take ", chosen, ". ", *first.words))
        else:
            values = tuple(array(self.block.unknown(x.name).ref, self.gated.inner(x)) for x in self.gated.unknowns)
            law = (Call("q", values, given=(chosen,)), " = ", self.gated.law())
            first = replace(first, words=(GIVE, *law, *self.gated.layout()))
        update = self.selector.update(self._for_state(self.gated.log_normaliser(), *self.selector.states.values()))
        return [
            first,
            Paragraph(("Its log normaliser joins the logits of ", *self.selector.meaning(), ":"), (update,), "update"),
        ]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        return (self.selector if isinstance(moment.what, IndicatorOf) else self.gated).moment(moment)

    def entropy(self) -> Expr:
        def share(state: Expr) -> Expr:
            chosen = ExpectedStatistic(
                self.block.name, IndicatorOf(*self.block.selector.variables), (*self.block.batch_axes, state)
            )
            return self.selector.moment(chosen) * self._for_state(self.gated.entropy(), state)

        inner = add(share(ZERO), share(ONE)) if self.state.plate == BIT else total(share(self.state), [self.state])
        return self.selector.entropy() + inner
