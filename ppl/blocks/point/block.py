"""Points, set to maximise the ELBO: in closed form where their statistics allow, and else by Newton steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from ppl.blocks.base.block import Block, Refusal, Sizes
from ppl.blocks.base.patterns import abstracted, known_parts, patterns_of, slot_of
from ppl.blocks.point.factor import PointFactor
from ppl.conjugacy.gradient import NotDifferentiable, pulled_back
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.markov_blanket import Occurrence
from ppl.conjugacy.precisions import noise_precisions
from ppl.conjugacy.terms import Term, collect, placed, sum_of
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.constraints import POSITIVE, POSITIVE_DEFINITE, PROPORTION, SIMPLEX
from ppl.ir.bindings import Environment
from ppl.ir.matrices import inverse, logdet
from ppl.ir.nodes import Axis, Expr, Pow, log, total
from ppl.ir.rewrite import substitute
from ppl.ir.statistics import Statistic, ValueOf
from ppl.ir.variational import ExpectedStatistic


@dataclass(frozen=True)
class PointBlock(Block):
    """Point estimates θ = argmax λ · t(θ), where t is whatever functions of them the log joint holds."""

    statistics: Mapping[str, tuple[Expr, tuple[Axis, ...]]]
    """Each function of the points that the log joint is linear in, and its axes."""
    closed_form: Expr | None
    """The one variable's maximiser. There and in the gradients, an `ExpectedStatistic` stands for a coefficient."""
    gradients: Mapping[str, Expr]
    is_noise: bool = False
    """Whether it is the spread of data about its mean."""

    tag = "Point"
    presenter = "ppl.blocks.point.equations:PointPresenter"
    is_conjugate = False
    takes_points = True

    @classmethod
    def match(
        cls, unknowns: tuple[Unknown, ...], occurrences: list[Occurrence], joint: LogJoint, sizes: Sizes
    ) -> Self | Refusal | None:
        if not all(u.is_point and not u.is_drawn and not u.support.discrete for u in unknowns):
            return None
        if isinstance(statistics := patterns_of(unknowns, occurrences, joint), Refusal):
            return statistics
        coefficients = {
            pattern: ExpectedStatistic("", Statistic(key), axes) for key, (pattern, axes) in statistics.items()
        }
        if len(unknowns) == 1 and (formula := _closed_form(unknowns[0], coefficients, joint)):
            is_noise = any(unknowns[0].name in precision.names for _, precision in noise_precisions(joint))
            return cls(unknowns, (), statistics, formula, {}, is_noise)
        if any(unknown.support is POSITIVE_DEFINITE for unknown in unknowns):
            return Refusal("a matrix needs a maximum in closed form", occurrences[0])
        try:
            return cls(unknowns, (), statistics, None, {u.name: _gradient(u, coefficients) for u in unknowns})
        except NotDifferentiable:
            return Refusal("its derivative is not known", occurrences[0])

    @property
    def family(self) -> str:
        return "Point"

    def joins(
        self, parts: tuple[Block, ...], occurrences: list[Occurrence], joint: LogJoint
    ) -> tuple[int, str] | Refusal:
        if any(isinstance(part, PointBlock) and part.closed_form is None for part in parts):
            return 1, "one needs Newton steps, which go further when they move both"
        return Refusal("each has a maximum in closed form, given the other")

    def slot(self, atoms: tuple[Expr, ...]) -> ExpectedStatistic:
        return slot_of(atoms, self, self.statistics)

    def axes(self, statistic: Statistic) -> tuple[Axis, ...]:
        return (
            self.unknown(statistic.variable).axes
            if isinstance(statistic, ValueOf)
            else self.statistics[statistic.name][1]
        )

    def prepare(self, data: Environment) -> PointFactor:
        formulas = [
            total(ExpectedStatistic("", Statistic(key), axes) * pattern, axes)
            for key, (pattern, axes) in self.statistics.items()
        ]
        known, sizes = known_parts(self.statistics, self.unknowns, data)
        return PointFactor(
            batch_axes=(),
            shape=(),
            variables={unknown.name: (unknown.axes, unknown.support) for unknown in self.unknowns},
            natural_axes={Statistic(key): axes for key, (_, axes) in self.statistics.items()},
            objective=sum(formulas[1:], formulas[0]),
            closed_form=self.closed_form,
            gradients=self.gradients,
            is_noise=self.is_noise,
            known=known,
            sizes=sizes,
        )


def _closed_form(unknown: Unknown, coefficients: Mapping[Expr, ExpectedStatistic], joint: LogJoint) -> Expr | None:
    """Where the derivative of a log x + b f(x) is 0, for the f that a scale or a probability brings."""
    x, event = unknown.ref, unknown.axes[len(unknown.batch_axes) :]

    def only(*statistics: Expr) -> list[Expr] | None:
        found = [abstracted((joint.expander.normal_form(statistic),), (unknown,)) for statistic in statistics]
        if {pattern for pattern, _, _ in found} != coefficients.keys():
            return None
        return [coefficients[pattern].rebuild(at) for pattern, _, at in found]

    if unknown.support is POSITIVE:
        for exponent in sorted({1.0, *(pattern.exponent for pattern in coefficients if isinstance(pattern, Pow))}):
            if found := only(log(x), x**exponent):
                return (-found[0] / (exponent * found[1])) ** (1 / exponent)
    if unknown.support is PROPORTION and (found := only(log(x), log(1 - x))):
        return found[0] / (found[0] + found[1])
    if unknown.support is SIMPLEX and (found := only(log(x))):
        return found[0] / total(found[0], event)
    if unknown.support is POSITIVE_DEFINITE:
        transposed = dict(zip(event, reversed(event), strict=True))
        if found := only(logdet(x, *event), inverse(x, *event)):
            return (found[1] + substitute(found[1], transposed)) / (2 * found[0])
        if found := only(logdet(x, *event), x):
            return -2 * found[0] * inverse(found[1] + substitute(found[1], transposed), *event)
    return None


def _gradient(unknown: Unknown, coefficients: Mapping[Expr, ExpectedStatistic]) -> Expr:
    terms = [
        placed(term, ref.at, unknown.axes)
        for pattern, coefficient in coefficients.items()
        for ref, term in pulled_back(pattern, Term.of(coefficient).over(sorted(coefficient.axes)), [unknown.name])
    ]
    return sum_of(collect(terms, unknown.axes))
