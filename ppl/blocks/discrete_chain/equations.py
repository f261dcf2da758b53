"""The printed update of a discrete chain: the factors of a step and of a move, and the forward-backward algorithm."""

from dataclasses import dataclass
from functools import cached_property

from ppl.blocks.base.chain_equations import ChainPresenter, recursions, step_back, step_value
from ppl.blocks.discrete_chain.block import DiscreteChainBlock
from ppl.blocks.enumerated.equations import EnumeratedPresenter, margin
from ppl.ir.nodes import Axis, Delta, Expr, Ref, add, exp, log, mul, total
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import CONSTANT, PAIRS, PROBABILITY, Call, Equation, Paragraph, Sign, noise, series
from ppl.render.derivation.presenter import GIVE
from ppl.render.derivation.story import FIRST, LAST, LATER


@dataclass(frozen=True)
class DiscreteChainPresenter(ChainPresenter):
    block: DiscreteChainBlock

    @cached_property
    def step(self) -> EnumeratedPresenter:
        return EnumeratedPresenter(self.block.step, self.averages, self.terms, self.block)

    @cached_property
    def states(self) -> dict[str, Axis]:
        return {name: axis for name, axis in self.step.states.items() if name in self.block.variables}

    @cached_property
    def moves(self) -> dict[str, Axis]:
        """The previous states, and then the present ones."""
        return {
            name: self.step.states[name] for name in map(self.block.timeline.lagged.__getitem__, self.states)
        } | self.states

    def table(self, letter: str, states: dict[str, Axis]) -> Sign:
        return Sign(letter, tuple(self.states), (*self.block.step.batch_axes, *states.values()))

    def _event(self, states: dict[str, Axis]) -> tuple[Expr, ...]:
        return tuple(
            Delta(step_value(self.block.step.unknown(name), self.block.timeline), at) for name, at in states.items()
        )

    def paragraphs(self) -> list[Paragraph]:
        timeline, rows = self.block.timeline, self.block.step.batch_axes
        alone = [key for key in self.naturals if set(key.variables) <= self.states.keys()]
        moving = [key for key in self.naturals if key not in alone]
        steps, moves = (self.tidy(self.step.logits(keys)) for keys in (alone, moving))
        each = self.table("u", self.states)
        between = Sign("v", tuple(self.states), (*(axis for axis in rows if axis in moves.axes), *self.moves.values()))
        form = (
            total(mul(*self._event(self.states), each), (*rows, *self.states.values())),
            total(mul(timeline.gate(timeline.along), *self._event(self.moves), between), (*rows, *self.moves.values())),
        )
        law = Equation(log(self.whole_density), add(*map(self.tidy, form), CONSTANT))
        marginals = (
            (Call("q", self._event(states)), " = ", self.table(letter, states))
            for letter, states in ((PROBABILITY, self.states), (PAIRS, self.moves))
        )
        return [
            Paragraph((GIVE, "a Markov chain:"), (law, Equation(each, steps), Equation(between, moves)), "update"),
            Paragraph(("Its marginals are ", *series(marginals), "."), role="update"),
            *self._forward_backward(each, between),
        ]

    def _forward_backward(self, each: Sign, between: Sign) -> list[Paragraph]:
        """F is the state's probability given the steps so far, and G its weight given the earlier ones."""
        states, along = tuple(self.states.values()), self.block.timeline.along
        f, g, r = (self.table(letter, self.states) for letter in ("F", "G", PROBABILITY))
        pairs, earlier = self.table(PAIRS, self.moves), list(self.moves.values())[: len(states)]
        move = self._before(f) * exp(between)
        forward = [
            Equation(f, exp(each), relation="∝", normalised=states, note=(FIRST, along)),
            Equation(g, total(move, earlier), note=(LATER,)),
            Equation(f, g * exp(each), relation="∝", normalised=states, note=(LATER,)),
        ]
        back = [
            Equation(r, f, note=(LAST, along)),
            Equation(pairs, r * move / g),
            Equation(self._before(r), total(pairs, states)),
        ]
        return recursions("The forward-backward algorithm", forward, back)

    def start(self) -> list[Equation]:
        """Steps that are independent of one another."""
        r, pairs = self.table(PROBABILITY, self.states), self.table(PAIRS, self.moves)
        drawn = Equation(r, noise("uniform", r), relation="∝", normalised=tuple(self.states.values()))
        return [drawn, Equation(pairs, self._before(r) * r)]

    def _before(self, table: Sign) -> Expr:
        """The table of the step before, at the previous states."""
        at = self.table(PAIRS, self.moves).at[: len(table.at)]
        return step_back(table.rebuild(at), self.block.timeline)

    def moment(self, moment: ExpectedStatistic) -> Expr:
        letter, states = (
            (PROBABILITY, self.states) if set(moment.statistic.variables) <= self.states.keys() else (PAIRS, self.moves)
        )
        return margin(self.table(letter, states), states, moment)

    def entropy(self) -> Expr:
        """The entropy of the first step, plus that of each later one given the one before."""
        timeline, each, pairs = self.block.timeline, self.table(PROBABILITY, self.states), self.table(PAIRS, self.moves)
        later = timeline.gate(timeline.along) * total(
            pairs * (log(pairs) - log(self._before(each))), self.moves.values()
        )
        first = Ref(timeline.along.plate, (timeline.along,), "first") * total(each * log(each), self.states.values())
        return -self.over_steps(first + later)
