"""q(z) q(x | z): the inner block for each state, whose log normaliser then joins the selector's logits."""

from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.enumerated.equations import EnumeratedPresenter
from ppl.blocks.family.equations import FamilyPresenter
from ppl.blocks.gaussian.equations import GaussianPresenter
from ppl.blocks.grid.equations import GridPresenter
from ppl.blocks.mixture.over_grid import GridMixture
from ppl.blocks.mixture.over_states import StateMixture
from ppl.blocks.normal_wishart.equations import NormalWishartPresenter
from ppl.ir.nodes import ONE, ZERO, Axis, Delta, Expr, Ref, add, total
from ppl.ir.plates import BIT
from ppl.ir.rewrite import substitute, transform
from ppl.ir.statistics import IndicatorOf
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import Call, Equation, Paragraph, Sentence, Sign, array
from ppl.render.derivation.matching import subscripts_of
from ppl.render.derivation.presenter import GIVE, Presenter, presenter_for


@dataclass(frozen=True)
class StateMixturePresenter(Presenter):
    block: StateMixture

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
        """The sum over the inner members that one state of one selector governs."""
        return substitute(
            total(each, self.block.inner.batch_axes[len(self.block.batch_axes) + 1 :]), {self.state: state}
        )

    @cached_property
    def _inner(self) -> Paragraph:
        """The update of the inner block, for any state."""
        (paragraph,) = self.gated.paragraphs()
        return paragraph

    @cached_property
    def _cases(self) -> list[Equation] | None:
        """A Bernoulli's inner updates, written out for 1 and for 0. A mean that is then 0 is left out of the rest."""
        equations = [each for each in self._inner.statements if isinstance(each, Equation)]
        if self.state.plate != BIT or len(equations) < len(self._inner.statements):
            return None
        cases = (
            replace(each, left=substitute(each.left, at), right=self.tidy(substitute(each.right, at)))
            for at in ({self.state: ONE}, {self.state: ZERO})
            for each in equations
        )
        return list(dict.fromkeys(cases))

    def _without_zeros(self, expr: Expr) -> Expr:
        zeros = [each.left for each in self._cases or () if each.right == ZERO]
        return transform(expr, lambda node: ZERO if any(_is_entry(node, zero) for zero in zeros) else node)

    def paragraphs(self) -> list[Paragraph]:
        chosen, first = Delta(self.block.selector.unknowns[0].ref, self.state), self._inner
        if isinstance(self.gated, NormalWishartPresenter):
            first = replace(first, words=("Take ", chosen, ". ", *first.words))
        else:
            values = tuple(array(self.block.unknown(x.name).ref, self.gated.inner(x)) for x in self.gated.unknowns)
            law = (Call("q", values, given=(chosen,)), " = ", self.gated.law())
            first = replace(first, words=(GIVE, *law, *self.gated.layout()))
        update = self.selector.update(self._for_state(self.gated.log_normaliser(), *self.selector.states.values()))
        update = replace(update, right=self.tidy(self._without_zeros(update.right)))
        return [
            replace(first, statements=tuple(self._cases or first.statements)),
            Paragraph(("Its log normaliser joins the logits of ", *self.selector.meaning(), ":"), (update,), "update"),
        ]

    def start(self) -> list[Equation]:
        return [*self.selector.start(), *self.gated.start()]

    def moment(self, moment: ExpectedStatistic) -> Expr:
        if isinstance(moment.statistic, IndicatorOf):
            return self.selector.moment(moment)
        value = self.gated.moment(moment)
        state = next((axis for axis in value.axes if axis.plate == BIT and self._cases), None)
        cases = (Delta(state, bit) * substitute(value, {state: bit}) for bit in (ONE, ZERO)) if state else [value]
        return self._without_zeros(add(*cases))

    def entropy(self) -> Expr:
        def share(state: Expr) -> Expr:
            chosen = ExpectedStatistic(
                self.block.name, IndicatorOf(*self.block.selector.variables), (*self.block.batch_axes, state)
            )
            return self.selector.moment(chosen) * self._for_state(self.gated.entropy(), state)

        inner = add(share(ZERO), share(ONE)) if self.state.plate == BIT else total(share(self.state), [self.state])
        return self.selector.entropy() + inner


def _is_entry(node: Expr, of: Expr) -> bool:
    return isinstance(node, Sign) and subscripts_of(of, node) is not None


@dataclass(frozen=True)
class GridMixturePresenter(GridPresenter):
    block: GridMixture

    def paragraphs(self) -> list[Paragraph]:
        """The joint density, and then the update of the rest for any one value of the number."""
        (law, method), number = super().paragraphs(), Ref(self.block.grid.variables[0])
        inner = presenter_for(self.block.inner, replace(self.averages, held=self.block.name), self.terms)
        conditional = replace(inner.density, given=(number,))
        (update,) = inner.paragraphs()
        words = (conditional if word == inner.density else word for word in update.words if word is not GIVE)
        return [law, replace(update, words=("Given ", number, " it is conjugate: ", *words)), method]

    def _method(self) -> Sentence:
        number = Ref(self.block.grid.variables[0])
        return "That is solved for each value of ", number, " on a grid, and its normaliser weighs the value."
