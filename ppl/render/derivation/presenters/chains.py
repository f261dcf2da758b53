"""Chains: the factors of one step and of one move, from which a pass each way finds the marginals."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.conjugacy.expand import Unknown
from ppl.conjugacy.kinds.chain import Timeline
from ppl.conjugacy.kinds.discrete_chain import DiscreteChainBlock
from ppl.conjugacy.kinds.gaussian_chain import GaussianChainBlock
from ppl.ir.nodes import ZERO, Apply, Axis, Expr, Moment, Ref, Same, add, exp, inverse, log, mul, total
from ppl.ir.rewrite import fresh_axes, replace_nodes, substitute
from ppl.render.derivation.algebra import PAIRS, PROBABILITY
from ppl.render.derivation.document import CONSTANT, Call, Equation, Paragraph, Sign, series
from ppl.render.derivation.presenters.base import GIVE, Presenter
from ppl.render.derivation.presenters.enumerated import EnumeratedPresenter, margin
from ppl.render.derivation.presenters.gaussian import GaussianPresenter
from ppl.render.derivation.story import FIRST, LAST, LATER


def _step_back(expr: Expr, timeline: Timeline) -> Expr:
    return substitute(expr, {timeline.along: Ref(timeline.along.plate, (timeline.along,), "previous")})


def _recursions(name: str, forward: list[Equation], back: list[Equation]) -> list[Paragraph]:
    return [
        Paragraph((f"{name} goes forward, taking in one step at a time,",), tuple(forward), "forward"),
        Paragraph(("and then back:",), tuple(back), "back"),
    ]


def _value(unknown: Unknown, timeline: Timeline) -> Expr:
    """A variable of one step, which may be a previous value."""
    current = {lagged: name for name, lagged in timeline.lagged.items()}
    return _step_back(Ref(current[unknown.name], unknown.axes), timeline) if unknown.name in current else unknown.ref


@dataclass(frozen=True)
class DiscreteChainPresenter(Presenter):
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
        return Sign(letter, tuple(self.states), (*self.block.step.copies, *states.values()))

    def _event(self, states: dict[str, Axis]) -> tuple[Expr, ...]:
        return tuple(
            Same(_value(self.block.step.unknown(name), self.block.timeline), at) for name, at in states.items()
        )

    def paragraphs(self) -> list[Paragraph]:
        timeline, rows = self.block.timeline, self.block.step.copies
        alone = [key for key in self.naturals if set(key[1:]) <= self.states.keys()]
        moving = [key for key in self.naturals if key not in alone]
        steps, moves = (self.tidy(self.step.logits(keys)) for keys in (alone, moving))
        each = self.table("u", self.states)
        between = Sign("v", tuple(self.states), (*(axis for axis in rows if axis in moves.axes), *self.moves.values()))
        form = total(mul(*self._event(self.states), each), (*rows, *self.states.values())) + total(
            mul(timeline.gate(timeline.along), *self._event(self.moves), between), (*rows, *self.moves.values())
        )
        law = Equation(log(self.whole_density), add(self.tidy(form), CONSTANT))
        marginals = (
            (Call("q", self._event(states)), " = ", self.table(letter, states))
            for letter, states in ((PROBABILITY, self.states), (PAIRS, self.moves))
        )
        return [
            Paragraph((GIVE, "a Markov chain:"), (law, Equation(each, steps), Equation(between, moves)), "update"),
            Paragraph(("Its marginals are ", *series(marginals), ".")),
            *self._forward_backward(each, between),
        ]

    def _forward_backward(self, each: Sign, between: Sign) -> list[Paragraph]:
        """f is the state's probability given the steps so far, and g its weight given the earlier ones."""
        states, along = tuple(self.states.values()), self.block.timeline.along
        f, g, r = (self.table(letter, self.states) for letter in ("f", "g", PROBABILITY))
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
        return _recursions("The forward-backward algorithm", forward, back)

    def _before(self, table: Sign) -> Expr:
        """The table of the step before, at the previous states."""
        at = self.table(PAIRS, self.moves).at[: len(table.at)]
        return _step_back(table.rebuild(at), self.block.timeline)

    def moment(self, moment: Moment) -> Expr:
        letter, states = (
            (PROBABILITY, self.states) if set(moment.what[1:]) <= self.states.keys() else (PAIRS, self.moves)
        )
        return margin(self.table(letter, states), states, moment)

    def entropy(self) -> Expr:
        """That of the first step, and of each later one given the last."""
        timeline, each, pairs = self.block.timeline, self.table(PROBABILITY, self.states), self.table(PAIRS, self.moves)
        later = timeline.gate(timeline.along) * total(pairs * log(pairs / self._before(each)), self.moves.values())
        first = Ref(timeline.along.plate, (timeline.along,), "first") * total(each * log(each), self.states.values())
        parent = Ref(timeline.along.plate, (timeline.along,), "parent")
        own = [Same(timeline.parent, parent)] if timeline.parent and timeline.parent in self.block.copies else []
        return -add(*(total(mul(*own, part), [timeline.along]) for part in (first, later)))


@dataclass(frozen=True)
class GaussianChainPresenter(Presenter):
    block: GaussianChainBlock

    @cached_property
    def step(self) -> GaussianPresenter:
        return GaussianPresenter(
            self.block.step, self.averages, self.terms, self.block, along=self.block.timeline.along
        )

    def paragraphs(self) -> list[Paragraph]:
        step, timeline, form = self.step, self.block.timeline, []

        def summed(coefficient: Expr, *values: Expr) -> Expr:
            gates = [timeline.gate(timeline.along)] * any(not set(value.children) <= value.axes for value in values)
            return total(product := mul(coefficient, *gates, *values), sorted(product.axes))

        parts = [equation for equation in step.parts() if equation.right != ZERO]
        for x in step.unknowns:
            form.append(summed(step.potential(x), _value(x, timeline)))
        for x, y in (map(step.block.unknown, names) for names in step.precisions):
            other = substitute(_value(y, timeline), dict(zip(step.inner(y), step.sides(x, y)[1], strict=True)))
            form.append(summed(step.matrix("P", x, y), _value(x, timeline), other) * (-0.5 if x is y else -1))
        zeros = {equation.left: ZERO for equation in step.parts() if equation.right == ZERO}
        law = Equation(log(self.whole_density), add(self.tidy(replace_nodes(add(*form), zeros)), CONSTANT))
        words = (
            *("Its precision is block tridiagonal, so a Kalman smoother finds the means ", step.whole("m", ())),
            *(" and the parts of the covariance ", step.whole("S", ())),
            " that pair a step with itself and with the last.",
        )
        smoother = self._smoother([part.left for part in parts]) if len(self.block.unknowns) == 1 else []
        return [Paragraph((GIVE, "a Gaussian chain:"), (law, *parts), "update"), Paragraph(words), *smoother]

    def _smoother(self, given: Collection[Expr]) -> list[Paragraph]:
        """In information form. Given the steps so far, the state has the precision J and the linear coefficient g.

        Given the next state too, it has the covariance C, and its mean moves with that state by the gain G.
        """
        step, timeline = self.step, self.block.timeline
        (name,) = self.block.variables
        x, last = step.block.unknown(name), step.block.unknown(timeline.lagged[name])
        (i, j), inner = step.sides(x, x), step.inner(x)
        k = tuple(fresh_axes(inner, {*x.axes, *j}).values())

        def at(sign: Expr, *sides: tuple[Axis, ...]) -> Expr:
            return substitute(sign, dict(zip((*i, *j), (axis for side in sides for axis in side), strict=False)))

        def before(sign: Expr, *sides: tuple[Axis, ...]) -> Expr:
            return _step_back(at(sign, *sides), timeline)

        def inverted(matrix: Expr) -> Expr:
            return inverse(matrix, *i, *j) if inner else 1 / matrix

        def line(left: Expr, right: Expr, *note: str | Expr) -> Equation:
            return Equation(left, self.tidy(right), step.vector(a for a in (*i, *j) if a in left.axes), note=note)

        parts = [step.matrix("P", *pair) for pair in ((x, x), (x, last), (last, last))]
        own, cross, earlier, h, pull = (p if p in given else ZERO for p in (*parts, *map(step.potential, (x, last))))
        spread, paired, mean = step.matrix("S", x, x), step.matrix("S", x, last), step.mean(x)
        J, C = (replace(spread, letter=letter, owners=(name,)) for letter in "JC")
        G, g, c = replace(C, letter="G", symmetric=False), Sign("g", (name,), x.axes), Sign("c", (name,), x.axes)
        forward = [
            line(J, own, FIRST, timeline.along),
            line(g, h, FIRST, timeline.along),
            line(C, inverted(before(J) + earlier), LATER),
            line(G, -total(at(C, i, k) * at(cross, j, k), k), LATER),
            line(c, total(at(C, i, k) * (before(g, k) + at(pull, k)), k), LATER),
            line(J, own + total(at(cross, i, k) * at(G, k, j), k), LATER),
            line(g, h - total(at(cross, i, k) * at(c, k), k), LATER),
        ]
        back = [
            line(spread, inverted(J), LAST, timeline.along),
            line(mean, total(at(spread, i, k) * at(g, k), k), LAST, timeline.along),
            line(before(mean), c + total(at(G, i, k) * at(mean, k), k)),
            line(paired, total(at(spread, i, k) * at(G, j, k), k)),
            line(before(spread), C + total(at(G, i, k) * at(paired, k, j), k)),
        ]
        return _recursions("It", forward, back)

    def moment(self, moment: Moment) -> Expr:
        """Of previous values alone, it is that of the present ones a step back."""
        current = {lagged: name for name, lagged in self.block.timeline.lagged.items()}
        stepping = [name for name in moment.what[1:3] if name in current or name in current.values()]
        if not stepping or not set(stepping) <= current.keys():
            return self.step.moment(moment)
        axes = self.block.axes(moment.what)
        entry = self.step.moment(Moment(moment.block, tuple(current.get(name, name) for name in moment.what), axes))
        return substitute(_step_back(entry, self.block.timeline), dict(zip(axes, moment.at, strict=True)))

    def entropy(self) -> Expr:
        return Apply("gaussian_entropy", (self.step.whole("S", self.block.copies),))
