"""The log predictive density of each new member, as an expression.

A member's own selectors are summed over. Given those, and given the few numbers that its values share, such as a
precision or a group's effect, the values are most often independent. The shared numbers are integrated out last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ppl.data.given import support_of
from ppl.distributions import Distribution
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.graph.model import Variable
from ppl.ir import nodes
from ppl.ir.nodes import ONE, Axis, Delta, Expr, Ref, add, log, same, total, where
from ppl.ir.plates import BIT
from ppl.ir.rewrite import fresh_axes, replace_nodes, substitute, walk
from ppl.posterior.algebra.densities import entries_read, log_predictive, over_entry, require_separable, scales_in
from ppl.posterior.algebra.elliptical import log_sum_exp
from ppl.posterior.algebra.inexact import Inexact, attempt
from ppl.posterior.algebra.integrals import nesting, unknown
from ppl.posterior.algebra.moments import MomentAlgebra
from ppl.posterior.algebra.nonlinear import is_normal
from ppl.posterior.joint.posterior import SPARE, JointPosterior
from ppl.posterior.marginals.closed_form import inlined

Rule = Callable[[Variable, Distribution, Expr], Expr]
"""The log density of a variable's value, given a distribution in which the member's selectors are at their states."""
_UNFITTED = (["prior"], ["data", "prior"])


@dataclass
class NewMembers:
    """The members of new data, which lie along `axes`."""

    posterior: JointPosterior
    axes: tuple[Axis, ...]
    target: str | None = None
    """A selector that is not summed over."""
    only: str | None = None
    """The one observed variable to score, given the others. By default all are."""

    @cached_property
    def own(self) -> list[Variable]:
        """The unknowns that belong to one member each, and that something observed depends on."""
        graph = self.posterior.graph
        read = graph.ancestry(parent for name in self.posterior.observed for parent in graph[name].parents)
        return [
            variable
            for variable in graph.of_kind("latent", "observed")
            if variable.name in read
            and self.posterior.origins(variable.name) in _UNFITTED
            and {axis.plate for axis in self.axes} <= set(variable.plates)
        ]

    @cached_property
    def states(self) -> dict[str, Axis]:
        """An axis for each selector of which a member has just one."""
        selectors = (v for v in self.own if support_of(v) in (MEMBER, BINARY) and v.axes == self.axes and not v.first)
        return {v.name: Axis(v.ranges_over or BIT, 2 * SPARE + number) for number, v in enumerate(selectors)}

    @property
    def has_gaps_to_fill(self) -> bool:
        """Whether an observed value depends on one that is missing, other than a selector that is summed over."""
        graph, gaps = self.posterior.graph, self.posterior.dataset.seen.keys() - self.states.keys()
        return any(graph[name].first for name in gaps) or any(variable.name in gaps for variable in self.own)

    @property
    def are_tied(self) -> bool:
        """Whether the members are the steps of a chain that no factor covers, so that none can be scored apart."""
        graph, plates = self.posterior.graph, {axis.plate for axis in self.axes}
        chains = (graph[name] for name in graph.ancestry(self.posterior.observed) if graph[name].first)
        return any(v.plates[-1] in plates and self.posterior.origins(v.name) in _UNFITTED for v in chains)

    @property
    def has_other_latents(self) -> bool:
        return self.has_gaps_to_fill or any(variable.name not in self.states for variable in self.own)

    def density(self, rule: Rule) -> Expr:
        """The log density, over the members' axes and the target's states, of values that are independent."""
        return self._summed(add(*(self._by_member(variable, density) for variable, density in self._values(rule))))

    def closed_form(self, most_integrals: int = 2) -> Expr | None:
        """The log predictive density over the members' axes and the target's states, for `integrals.value_of`."""
        derive = partial(self._conditional, MomentAlgebra(self.posterior, matched=True), {})
        question = ("density", self.axes, self.target, self.only)
        found = None if self.has_gaps_to_fill else attempt(self.posterior, question, derive)
        return self._summed(found) if found and nesting(found) <= most_integrals else None

    def _summed(self, density: Expr) -> Expr:
        return log_sum_exp(density, [state for name, state in self.states.items() if name != self.target])

    def _scored(self) -> list[Variable]:
        observed = [self.only] if self.only else self.posterior.observed
        return [self.posterior.graph[name] for name in dict.fromkeys([*self.states, *observed])]

    def _distributions(self, variable: Variable) -> list[Distribution]:
        """A variable's distributions, with the member's selectors at their states."""
        rows = self.posterior.graph.ancestors_of_rows(variable.batch_axes)
        states = {Ref(name, tuple(rows.get(a, a) for a in self.axes)): state for name, state in self.states.items()}
        at_states = partial(replace_nodes, replacements=states)
        found = [inlined(self.posterior.graph, each, at_states) for each in variable.distributions]
        if not _arguments(found).names.isdisjoint(self.states):
            raise Inexact
        return found

    def _values(self, rule: Rule) -> Iterator[tuple[Variable, Expr]]:
        """The log density of each value of each variable that is scored. A gap has none."""
        for variable in self._scored():
            given, seen = Ref(variable.name, variable.axes, "given"), self.posterior.seen(variable.ref)
            x = self.states.get(variable.name, given)
            first, *later = (rule(variable, each, x) for each in self._distributions(variable))
            density = where(variable.is_opening, first, *later) if later else first
            if variable.name not in self.states and seen != ONE:
                density = where(total(seen, variable.axes[len(variable.batch_axes) :]), density, 0)
            elif variable.name in self.states and variable.name in self.posterior.dataset.values:
                density += log(where(seen, same(x, given), 1))
            yield variable, density

    def _by_member(self, variable: Variable, density: Expr) -> Expr:
        for axis in (axis for axis in variable.batch_axes if axis not in self.axes):
            lineage = self.posterior.graph.lineage(axis.plate)
            while axis not in self.axes and len(lineage) > 1:
                density = nodes.SumWithin((axis,), density, (Axis(lineage[-2]),))
                axis, lineage = Axis(lineage[-2]), lineage[:-1]
            density = density if axis in self.axes else total(density, [axis])
        return density

    def _conditional(self, moments: MomentAlgebra, shared: dict[str, Ref]) -> Expr:
        """The log density given the selectors' states and the `shared` entries, read as their `unknown`s."""
        dependent = sorted(set(self._dependent(moments)))
        if not dependent:
            return add(*(self._by_member(v, self._sharing(v, d, shared)) for v, d in self._values(self._rule(moments))))
        reading = add(*(_arguments(self._distributions(variable)) for variable in self._scored()))
        for name in (*dependent, *sorted(set(scales_in(moments, reading)))):
            if ref := self._one_for_each(name):
                require_separable(moments, name, reading)
                body = self._conditional(replace(moments, given=moments.given | {name}), {**shared, name: ref})
                return substitute(over_entry(moments, ref, body), {each: unknown(n) for n, each in shared.items()})
        raise Inexact

    def _rule(self, moments: MomentAlgebra) -> Rule:
        def rule(variable: Variable, distribution: Distribution, x: Expr) -> Expr:
            axes = (*variable.axes, *self.states.values())
            return log_predictive(moments, distribution, x, axes, self.posterior.seen(variable.ref))

        return rule

    def _sharing(self, variable: Variable, density: Expr, shared: dict[str, Ref]) -> Expr:
        """A variable's log density, with the `unknown` of each shared entry in its place."""
        rows = self.posterior.graph.ancestors_of_rows(variable.batch_axes)
        density = substitute(density, {substitute(ref, rows): unknown(name) for name, ref in shared.items()})
        if not density.names.isdisjoint(shared):
            raise Inexact
        return density

    def _one_for_each(self, name: str) -> Ref | None:
        """The one entry of a variable that all the values of a member read, given its states, if there is one."""
        variable, found = self.posterior.graph[name], set[Expr]()
        for each in self._scored():
            parents = {at: axis for axis, at in self.posterior.graph.ancestors_of_rows(each.batch_axes).items()}
            reads = entries_read(self.posterior, _arguments(self._distributions(each)), name)
            found |= {substitute(ref, parents) for ref in reads}
        ref, *others = found or [variable.ref]
        is_one = not others and ref.axes <= {*self.axes, *self.states.values()} and not variable.first
        is_known = not self.posterior.sources(ref.names - {name})
        return ref if is_one and is_known and isinstance(ref, Ref) else None

    def _dependent(self, moments: MomentAlgebra) -> Iterator[str]:
        """The variables through which two values of one member depend on one another."""
        readers: dict[int | str, list[tuple[str, str]]] = {}
        for variable in self._scored():
            inner = [axis for axis in variable.batch_axes if axis not in self.axes]
            arguments = _arguments(self._distributions(variable))
            for ref in {node for node in walk(arguments) if isinstance(node, Ref) and node.role == "value"}:
                for source in self.posterior.sources(frozenset([ref.name]), moments.given):
                    readers.setdefault(source, []).append((variable.name, ref.name))
                if inner and not _is_independent(moments, ref, inner):
                    yield ref.name
        for pairs in readers.values():
            if len({reader for reader, _ in pairs}) > 1:
                yield from (name for _, name in pairs)


def _arguments(distributions: Sequence[Distribution]) -> Expr:
    return add(*(argument for each in distributions for argument in each.arguments.values()))


def _is_independent(moments: MomentAlgebra, ref: Ref, inner: Sequence[Axis]) -> bool:
    """Whether the entries that are read at different places along the `inner` axes are independent."""
    posterior, variable = moments.posterior, moments.posterior.graph[ref.name]
    sources = posterior.sources(frozenset([ref.name]), moments.given)

    def is_apart(source: int | str) -> bool:
        batch_axes = posterior.factors[source].block.batch_axes if isinstance(source, int) else variable.batch_axes
        own = {at for axis, at in zip(variable.axes, ref.at, strict=True) if axis in batch_axes}
        return (source == ref.name or source in posterior.origins(ref.name)) and own.issuperset(inner)

    if not sources or (not variable.first and all(map(is_apart, sources))):
        return True
    if variable.first or not is_normal(moments, ref) or any(scales_in(moments, ref)):
        return False
    twins = fresh_axes(inner, [*inner, *ref.axes])
    terms = nodes.terms_of(moments.covariance(ref, substitute(ref, twins)))
    pairs = [{Delta(axis, twin), Delta(twin, axis)} for axis, twin in twins.items()]
    return all(pair.intersection(nodes.factors_of(term)) for term in terms for pair in pairs)
