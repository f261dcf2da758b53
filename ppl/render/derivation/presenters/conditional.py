"""q(z) q(x | z): the inner block for each state, whose log normaliser then joins the selector's logits."""

from dataclasses import dataclass, replace
from functools import cached_property

from ppl.conjugacy.kinds.conditional import ConditionalBlock
from ppl.conjugacy.kinds.family import FamilyBlock
from ppl.conjugacy.kinds.gaussian import GaussianBlock
from ppl.conjugacy.kinds.scaled import ScaledBlock
from ppl.ir.nodes import BIT, ONE, ZERO, Axis, Expr, Moment, Same, add, total
from ppl.ir.rewrite import substitute
from ppl.render.derivation.document import Call, Paragraph, array
from ppl.render.derivation.presenters.base import GIVE, Presenter
from ppl.render.derivation.presenters.enumerated import EnumeratedPresenter
from ppl.render.derivation.presenters.family import FamilyPresenter
from ppl.render.derivation.presenters.gaussian import GaussianPresenter
from ppl.render.derivation.presenters.scaled import ScaledPresenter


@dataclass(frozen=True)
class ConditionalPresenter(Presenter):
    block: ConditionalBlock

    @cached_property
    def selector(self) -> EnumeratedPresenter:
        return EnumeratedPresenter(self.block.selector, self.averages, self.terms, self.block)

    @cached_property
    def gated(self) -> GaussianPresenter | FamilyPresenter | ScaledPresenter:
        if isinstance(self.block.inner, ScaledBlock):
            return ScaledPresenter(self.block.inner, self.averages, self.terms, self.block)
        if isinstance(self.block.inner, GaussianBlock):
            return GaussianPresenter(self.block.inner, self.averages, self.terms, self.block)
        assert isinstance(self.block.inner, FamilyBlock)
        return FamilyPresenter(self.block.inner, self.averages, self.terms, self.block)

    @property
    def state(self) -> Axis:
        return self.block.inner.copies[len(self.block.copies)]

    def _for_state(self, each: Expr, state: Expr) -> Expr:
        """The sum over the inner copies that one state of one selector governs."""
        return substitute(total(each, self.block.inner.copies[len(self.block.copies) + 1 :]), {self.state: state})

    def paragraphs(self) -> list[Paragraph]:
        chosen, (first,) = Same(self.block.selector.unknowns[0].ref, self.state), self.gated.paragraphs()
        if isinstance(self.gated, ScaledPresenter):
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

    def moment(self, moment: Moment) -> Expr:
        return (self.selector if moment.what[0] == "p" else self.gated).moment(moment)

    def entropy(self) -> Expr:
        def share(state: Expr) -> Expr:
            chosen = Moment(self.block.name, ("p", *self.block.selector.variables), (*self.block.copies, state))
            return self.selector.moment(chosen) * self._for_state(self.gated.entropy(), state)

        inner = add(share(ZERO), share(ONE)) if self.state.plate == BIT else total(share(self.state), [self.state])
        return self.selector.entropy() + inner
