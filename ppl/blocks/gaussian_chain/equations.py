"""The printed update of a Gaussian chain: the quadratic form of one step, and a pass each way along the chain."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.base.chain_equations import ChainPresenter, recursions, step_back, step_value
from ppl.blocks.gaussian.equations import GaussianPresenter
from ppl.blocks.gaussian_chain.block import GaussianChainBlock
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import PI, ZERO, Apply, Axis, Expr, Ref, Size, add, log, mul, total
from ppl.ir.rewrite import fresh_axes, replace_nodes, substitute
from ppl.ir.variational import ExpectedStatistic
from ppl.render.derivation.document import CONSTANT, Equation, Paragraph, Sign
from ppl.render.derivation.presenter import GIVE
from ppl.render.derivation.story import FIRST, LAST, LATER


@dataclass(frozen=True)
class GaussianChainPresenter(ChainPresenter):
    block: GaussianChainBlock

    @cached_property
    def step(self) -> GaussianPresenter:
        return GaussianPresenter(
            self.block.step, self.averages, self.terms, self.block, along=self.block.timeline.along
        )

    @property
    def _is_one_vector(self) -> bool:
        """Whether a step is one number or one vector. The smoother is written out only then."""
        is_plain = self.block.timeline.is_first_order and not self.block.constraints
        return is_plain and len(self.block.unknowns) == 1 and len(self.step.inner(self.step.unknowns[0])) <= 1

    def paragraphs(self) -> list[Paragraph]:
        step, timeline, form = self.step, self.block.timeline, []

        def summed(coefficient: Expr, *values: Expr) -> Expr:
            gates = [timeline.gate(timeline.along)] * any(not set(value.children) <= value.axes for value in values)
            return total(product := mul(coefficient, *gates, *values), sorted(product.axes))

        parts = [equation for equation in step.parts() if equation.right != ZERO]
        for x in step.unknowns:
            form.append(summed(step.potential(x), step_value(x, timeline)))
        for x, y in (map(step.block.unknown, names) for names in step.precisions):
            other = substitute(step_value(y, timeline), dict(zip(step.inner(y), step.sides(x, y)[1], strict=True)))
            form.append(summed(step.matrix("P", x, y), step_value(x, timeline), other) * (-0.5 if x is y else -1))
        zeros = {equation.left: ZERO for equation in step.parts() if equation.right == ZERO}
        law = Equation(
            log(self.whole_density), add(*(self.tidy(replace_nodes(part, zeros)) for part in form), CONSTANT)
        )
        band = "block tridiagonal" if timeline.is_first_order else "banded"
        words = (
            *(f"Its precision is {band}, so a Kalman smoother finds the means ", step.whole("m", ())),
            *(" and the parts of the covariance ", step.whole("S", ())),
            f" that pair a step with itself and with {'the last' if timeline.is_first_order else 'those it reads'}.",
            " Where a step has no noise, a Lagrange multiplier holds it to its mean." * bool(self.block.constraints),
        )
        smoother = self._smoother([part.left for part in parts]) if self._is_one_vector else []
        return [
            Paragraph((GIVE, "a Gaussian chain:"), (law, *parts), "update"),
            Paragraph(words, role="update"),
            *smoother,
        ]

    def _smoother(self, given: Collection[Expr]) -> list[Paragraph]:
        """The Kalman smoother in information form. Given the steps so far, the state has the precision J.

        Its linear coefficient is g. Given the next state too, it has the covariance C, and its mean moves with that
        state by the gain G.
        """
        step, timeline = self.step, self.block.timeline
        (name,) = self.block.variables
        x, last = step.block.unknown(name), step.block.unknown(timeline.lagged[name])
        (i, j), inner = step.sides(x, x), step.inner(x)
        k = tuple(fresh_axes(inner, {*x.axes, *j}).values())

        def at(sign: Expr, *sides: tuple[Axis, ...]) -> Expr:
            return substitute(sign, dict(zip((*i, *j), (axis for side in sides for axis in side), strict=False)))

        def before(sign: Expr, *sides: tuple[Axis, ...]) -> Expr:
            return step_back(at(sign, *sides), timeline)

        def inverted(matrix: Expr) -> Expr:
            return inverse(matrix, *i, *j) if inner else 1 / matrix

        def line(left: Expr, right: Expr, *note: str | Expr) -> Equation:
            return Equation(left, self.tidy(right), step.vector(a for a in (*i, *j) if a in left.axes), note=note)

        parts = [step.matrix("P", *pair) for pair in ((x, x), (x, last), (last, last))]
        own, cross, earlier, h, pull = (p if p in given else ZERO for p in (*parts, *map(step.potential, (x, last))))
        spread, paired, mean = step.matrix("S", x, x), step.matrix("S", x, last), step.mean(x)
        J, C = (replace(spread, letter=letter, owners=(name,)) for letter in "JC")
        G, g, c = (
            replace(C, letter="G", symmetric=False),
            Sign("g", (name,), x.axes),
            Sign("c", (name,), x.axes),
        )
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
        return recursions("It", forward, back)

    def moment(self, moment: ExpectedStatistic) -> Expr:
        """An expected statistic. That of previous values alone is that of the present ones, a step back."""
        current = {lagged: name for name, lagged in self.block.timeline.lagged.items()}
        stepping = [name for name in moment.statistic.variables if name in current or name in current.values()]
        if not stepping or not set(stepping) <= current.keys():
            return self.step.moment(moment)
        axes = self.block.axes(moment.statistic)
        entry = self.moment(
            ExpectedStatistic(
                moment.block,
                type(moment.statistic)(
                    *(current.get(name, name) for name in moment.statistic.variables), *moment.statistic.shared
                ),
                axes,
            )
        )
        return substitute(step_back(entry, self.block.timeline), dict(zip(axes, moment.at, strict=True)))

    def start(self) -> list[Equation]:
        """Steps that are independent of one another."""
        previous = set(self.lagged.values())
        starts = self.step.start()
        return [each for each in starts if not (isinstance(each.left, Sign) and each.left.owners[0] in previous)]

    def entropy(self) -> Expr:
        """The entropy of the first step, plus that of each later one given the one before."""
        step, timeline = self.step, self.block.timeline
        if not self._is_one_vector:
            return Apply("gaussian_entropy", (step.whole("S", self.block.batch_axes),))
        x, last = step.unknowns
        i, j = step.sides(x, x)
        spread, paired = step.matrix("S", x, x), step.matrix("S", x, last)
        before, along = step_back(spread, timeline), timeline.along
        if i:
            k, m = fresh_axes((*i, *j), {*x.axes, *j}).values()
            gain = substitute(paired, {j[0]: k}) * substitute(inverse(before, *i, *j), {i[0]: k, j[0]: m})
            explained = total(gain * substitute(paired, {i[0]: j[0], j[0]: m}), (k, m))
            sizes = [logdet(matrix, *i, *j) for matrix in (spread, spread - explained)]
        else:
            sizes = [log(spread), log(spread - paired**2 / before)]
        constant = mul(*(Size(axis.plate) for axis in i), 1 + log(2 * PI))
        each = constant + Ref(along.plate, (along,), "first") * sizes[0] + timeline.gate(along) * sizes[1]
        return self.over_steps(each) / 2
