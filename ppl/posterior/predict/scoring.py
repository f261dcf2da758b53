"""The log predictive density of each new member.

A member's own selectors are summed over. Given those, its values are most often independent, and each has a density in
closed form. If they share a parameter, that is averaged over by draws. If the member has latents that cannot be summed
over, they are inferred, and its share of the bound stands for its density.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ppl.data.given import support_of
from ppl.distributions import Distribution
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.errors import DataError, listed
from ppl.graph.model import Variable
from ppl.inference.problem import Problem
from ppl.inference.run import running
from ppl.ir import nodes
from ppl.ir.nodes import BIT, ONE, Axis, Expr, Ref, add, log, same, total, where
from ppl.ir.rewrite import replace_nodes, walk
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.densities import log_predictive
from ppl.posterior.algebra.elliptic import log_sum_exp
from ppl.posterior.algebra.inexact import Inexact, attempt
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.draws import DRAW, draw_batches, drawn, require_drawable
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.given import with_factor
from ppl.posterior.joint.posterior import SPARE, JointPosterior
from ppl.posterior.marginals.closed_form import inlined
from ppl.posterior.marginals.corrected import untied
from ppl.posterior.predict.fixed import fixed_factors
from ppl.posterior.predict.inference import infer
from ppl.posterior.predict.local_problem import local_problem
from ppl.posterior.predict.per_draw import at_each_draw
from ppl.posterior.update.sites import natural_parameters_from

DRAWS = 512

Rule = Callable[[Variable, Distribution, Expr], Expr]
"""The log density of a variable's value, given a distribution in which the member's selectors are at their states."""


def member_axes(posterior: JointPosterior, inherited: Mapping[str, int]) -> tuple[Axis, ...]:
    """The outermost new plate of the observed variables. With none, each of their values is scored."""
    found = {}
    for name in posterior.observed:
        variable = posterior.graph[name]
        found[name] = tuple(Axis(plate) for plate in variable.plates if not inherited[plate])[:1] or variable.batch_axes
    if not found:
        raise DataError("The new data has no observed value to score.")
    if len(set(found.values())) > 1:
        raise DataError(
            f"{listed(found)} lie on different plates, so they have no members in common. Score each alone."
        )
    return next(iter(found.values()))


@dataclass
class Members:
    posterior: JointPosterior
    axes: tuple[Axis, ...]
    target: str | None = None
    """A selector that is not summed over."""

    @cached_property
    def _own(self) -> list[Variable]:
        """The unknowns that belong to one member each, and that something observed depends on."""
        graph = self.posterior.graph
        read = graph.ancestry(parent for name in self.posterior.observed for parent in graph[name].parents)
        return [
            variable
            for variable in graph.of_kind("latent", "observed")
            if variable.name in read
            and self.posterior.origins(variable.name) in (["prior"], ["data", "prior"])
            and {axis.plate for axis in self.axes} <= set(variable.plates)
        ]

    @cached_property
    def states(self) -> dict[str, Axis]:
        """An axis for each selector of which a member has just one."""
        selectors = (v for v in self._own if support_of(v) in (MEMBER, BINARY) and v.axes == self.axes and not v.first)
        return {v.name: Axis(v.ranges_over or BIT, 2 * SPARE + number) for number, v in enumerate(selectors)}

    @property
    def has_other_latents(self) -> bool:
        chained = any(self.posterior.graph[name].first for name in self.posterior.dataset.seen)
        return chained or any(variable.name not in self.states for variable in self._own)

    def _at_states(self, variable: Variable, expr: Expr) -> Expr:
        rows = self.posterior.graph.ancestors_of_rows(variable.batch_axes)
        own = tuple(rows.get(axis, axis) for axis in self.axes)
        expr = replace_nodes(expr, {Ref(name, own): state for name, state in self.states.items()})
        if not expr.names.isdisjoint(self.states):
            raise Inexact
        return expr

    def _scored(self) -> list[Variable]:
        return [self.posterior.graph[name] for name in dict.fromkeys([*self.states, *self.posterior.observed])]

    def density(self, rule: Rule) -> Expr:
        """Over the members' axes, and the target's states."""
        parts = []
        for variable in self._scored():
            given, seen = Ref(variable.name, variable.axes, "given"), self.posterior.seen(variable.ref)
            x = self.states.get(variable.name, given)
            first, *later = (
                rule(variable, inlined(self.posterior.graph, each, partial(self._at_states, variable)), x)
                for each in variable.distributions
            )
            along = variable.plates[-1] if later else ""
            density = where(Ref(along, (Axis(along),), "first"), first, *later) if later else first
            if variable.name not in self.states:
                density = where(
                    total(seen, variable.axes[len(variable.batch_axes) :]) if seen != ONE else ONE, density, 0
                )
            elif variable.name in self.posterior.dataset.values:
                density += log(where(seen, same(x, given), 1))
            parts.append(self._by_member(variable, density))
        return log_sum_exp(add(*parts), [state for name, state in self.states.items() if name != self.target])

    def _by_member(self, variable: Variable, density: Expr) -> Expr:
        for axis in (axis for axis in variable.batch_axes if axis not in self.axes):
            lineage = self.posterior.graph.lineage(axis.plate)
            while axis not in self.axes and len(lineage) > 1:
                density = nodes.SumWithin((axis,), density, (Axis(lineage[-2]),))
                axis, lineage = Axis(lineage[-2]), lineage[:-1]
            density = density if axis in self.axes else total(density, [axis])
        return density

    def closed_form(self) -> Expr | None:
        return attempt(self.posterior, ("density", self.axes, self.target), self._closed_form)

    def _closed_form(self) -> Expr:
        used: dict[int | str, str] = {}

        def rule(variable: Variable, distribution: Distribution, x: Expr) -> Expr:
            arguments = add(*distribution.arguments.values())
            for source in self.posterior.sources(arguments.names):
                if used.setdefault(source, variable.name) != variable.name:
                    raise Inexact
            self._require_independent(arguments, [axis for axis in variable.batch_axes if axis not in self.axes])
            axes = (*variable.axes, *self.states.values())
            return log_predictive(self.posterior, distribution, x, axes, self.posterior.seen(variable.ref))

        return self.density(rule)

    def _require_independent(self, arguments: Expr, inner: Sequence[Axis]) -> None:
        """Each of a member's values must read copies of its own."""
        for ref in (node for node in walk(arguments) if isinstance(node, Ref) and node.role == "value" and inner):
            variable = self.posterior.graph[ref.name]
            for source in self.posterior.sources(frozenset([ref.name])):
                batch_axes = (
                    self.posterior.factors[source].block.batch_axes if isinstance(source, int) else variable.batch_axes
                )
                is_direct = source == ref.name or source in self.posterior.origins(ref.name)
                own = {at for axis, at in zip(variable.axes, ref.at, strict=True) if axis in batch_axes}
                if not is_direct or variable.first or not own.issuperset(inner):
                    raise Inexact

    def by_draws(self) -> Array | None:
        def exact(variable: Variable, distribution: Distribution, x: Expr) -> Expr:
            seen = self.posterior.dataset.seen.get(variable.name, np.ones((), bool))
            event = tuple(range(len(variable.batch_axes), seen.ndim))
            if (seen.any(event) != seen.all(event)).any():
                raise Inexact
            return distribution.log_density(x)

        try:
            density = self.density(exact)
        except Inexact:
            return None
        spelled, axes, evaluator = drawn(self.posterior, density), (DRAW, *self.axes), Evaluator(self.posterior)
        total = np.full(evaluator.shape(self.axes), -np.inf)
        for evaluator in draw_batches(self.posterior, density.names, DRAWS, 0, total.size):
            total = np.logaddexp(total, special.logsumexp(evaluator.value(spelled, axes), axis=0))
        return np.asarray(total - np.log(DRAWS))


def score(fitted: Problem, posterior: JointPosterior, inherited: Mapping[str, int]) -> Array:
    axes = member_axes(posterior, inherited)
    for name in posterior.graph.ancestry(posterior.observed):
        if (
            posterior.origins(name)[-1] == "prior"
            and posterior.graph[name].kind == "latent"
            and not posterior.graph[name].first
        ):
            require_drawable(posterior.graph[name])
    members, evaluator = Members(posterior, axes), Evaluator(posterior)
    closed = members.closed_form()
    found = evaluator.value(closed, axes) if closed else None if members.has_other_latents else members.by_draws()
    if found is not None:
        counts = (Ref(axis.plate, (axis,), "weight") for axis in axes if not inherited[axis.plate])
        return np.asarray(found * evaluator.value(nodes.mul(*counts), axes))
    if posterior.is_sampled:
        bounds = [_bounds(*each, axes) for each in at_each_draw(fitted, posterior)]
        return np.asarray(np.logaddexp.reduce(bounds) - np.log(len(bounds)))
    return _bounds(fitted, posterior, axes)


def _bounds(fitted: Problem, posterior: JointPosterior, axes: Sequence[Axis]) -> Array:
    posterior = _others_at_priors(fitted, posterior, axes)
    solution, _ = infer(fitted, posterior)
    held = {name for part in posterior.factors for name in part.names}
    try:
        return share(solution, solution.problem.analysis.joint.factors.keys() - held, [axis.plate for axis in axes])
    except Inexact:
        return np.asarray(solution.history[-1])


def _others_at_priors(fitted: Problem, posterior: JointPosterior, axes: Sequence[Axis]) -> JointPosterior:
    """New members of other plates learn nothing, or one member's score would depend on the others."""
    graph, plates = posterior.graph, {axis.plate for axis in axes}
    read = frozenset(posterior.observed).union(*(graph[name].parents for name in posterior.observed))
    shared = {name for name in posterior.sources(read) if isinstance(name, str) and not plates <= {*graph[name].plates}}
    if not shared:
        return posterior
    problem = local_problem(fitted, untied(posterior))
    q, parts = {name: hold.start() for name, hold in fixed_factors(problem, untied(posterior)).items()}, []
    with running(problem):
        for block in (block for block in reversed(problem.analysis.blocks) if shared.intersection(block.variables)):
            prior = natural_parameters_from(problem, q, block, frozenset(block.variables))
            parts.append(with_factor(block, q[block.name].updated(prior)))
    return replace(posterior, factors=(*posterior.factors, *parts))
