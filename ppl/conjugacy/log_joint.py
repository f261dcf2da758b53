"""The log joint density of a model, for one pattern of observation:

    log p(x, z) = ∑ over the variables v, and over the members of their plates, of log p(v | parents of v)

Each density is multiplied out into `Term`s, so that a block's conjugacy can be read off them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ppl.conjugacy.expand import Expander
from ppl.conjugacy.params import param_unknowns
from ppl.conjugacy.passes.gaps import by_entry, is_seen, placeholder_density, tie_to_data, with_gaps_filled
from ppl.conjugacy.terms import Term, collect
from ppl.conjugacy.unknown import Unknown
from ppl.distributions.censored import Censored
from ppl.distributions.singular import Singular
from ppl.graph.dependence import connected
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Axis, Expr, Ref, add, mul, total


@dataclass(frozen=True)
class Pattern:
    """What the analyser needs to know of the data, short of its values."""

    absent: frozenset[str] = frozenset()
    """Observed variables with no data at all."""
    missing: frozenset[str] = frozenset()
    """Observed variables with some values missing."""
    partly_missing: frozenset[str] = frozenset()
    """Observed variables in which part of a vector is missing."""
    weighted: frozenset[str] = frozenset()
    """Plates whose members have weights."""
    unused: frozenset[str] = frozenset()
    """Plates with members that no observation depends on."""
    partly_needed: frozenset[str] = frozenset()
    """Unknowns along a chain with entries that no observation depends on, such as the steps after the last one."""
    unmet: frozenset[tuple[str, str]] = frozenset()
    """Each censored variable with each kind of record that its data does not have."""


@dataclass(frozen=True)
class LogJoint:
    """The terms of log p(x, z), and the unknowns z that q is over."""

    graph: Graph
    unknowns: Mapping[str, Unknown]
    terms: Mapping[str, tuple[Term, ...]]
    """The terms of each variable's log density, summed over its plates."""
    weighted: frozenset[str] = frozenset()
    unused: frozenset[str] = frozenset()
    densities: Mapping[str, Expr] = field(default_factory=dict)
    """The same log densities as they were declared, before they were multiplied out."""
    constraints: Mapping[str, Expr] = field(default_factory=dict)
    """An expression that is always 0, over the axes of each chain whose steps have no noise in some direction."""
    expander: Expander = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "expander", Expander(self.unknowns))

    @cached_property
    def products(self) -> list[tuple[str, Term]]:
        """The terms that mention an unknown, with residuals multiplied out: what blocks are matched to."""
        return [
            (name, product)
            for name, terms in self.terms.items()
            for product in collect(part for term in terms for part in self.expander.opened(term))
            if not self.unknowns.keys().isdisjoint(product.names)
        ]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {name: [] for name in self.unknowns}
        for number, (_, product) in enumerate(self.products):
            for name in places.keys() & product.names:
                places[name].append(number)
        return places

    def products_of(self, names: Iterable[str]) -> list[tuple[str, Term]]:
        """The products that any of these unknowns is in."""
        return [self.products[number] for number in sorted({n for name in names for n in self._places[name]})]

    @cached_property
    def neighbours(self) -> dict[str, set[str]]:
        """The variables that share a product with each unknown."""
        return {name: set[str]().union(*(term.names for _, term in self.products_of([name]))) for name in self.unknowns}

    def inseparable(self, names: Collection[str]) -> list[tuple[str, ...]]:
        """The smallest groups of these unknowns: each alone, but for points that lie inside one function together."""
        points = {name for name in names if self.unknowns[name].is_point}
        atoms = (atom for _, product in self.products_of(points) for atom in product.atoms)
        return connected([*([name] for name in names), *(atom.names & points for atom in atoms)])


def log_joint(graph: Graph, pattern: Pattern) -> LogJoint:
    """The log joint of a model.

    Variables that no observation depends on are left out. They integrate to 1, and under mean field they would only
    narrow the others' posteriors.
    """
    kept = [by_entry(v) if v.name in pattern.partly_missing else v for v in relevant(graph, pattern)]
    kept = [_with_cases_met(variable, pattern) for variable in kept]
    partly_missing = {v.name for v in kept if v.name in pattern.partly_missing and v.axes != v.batch_axes}
    read = {parent for variable in kept for parent in graph.inline(variable.log_density()).names - {variable.name}}
    # A gap is simply dropped, unless something depends on it or the rest of its vector is seen.
    imputed = {
        v.name for v in kept if v.name in pattern.missing and (v.name in read or v.name in partly_missing or v.first)
    }
    unknowns = param_unknowns(graph, kept) | {
        v.name: Unknown(v.name, v.axes, v.distribution.support, v.distribution, v.ranges_over)
        for v in kept
        if v.distribution and (v.kind == "latent" or v.name in pattern.absent | imputed)
    }
    filled = {name for name in imputed if not unknowns[name].is_selector}
    expander, by_variable, densities = Expander(unknowns), {}, {}
    for variable in kept:
        parts = [with_gaps_filled(graph.inline(part), filled) for part in _cases(variable)]
        counts = weights_of(variable.batch_axes, graph, pattern.weighted | pattern.unused)
        if variable.name in pattern.partly_needed:
            needed = Ref(variable.name, variable.batch_axes, "needed")
            parts = [*(needed * part for part in parts), (1 - needed) * placeholder_density(unknowns[variable.name])]
        if variable.name in imputed:
            parts.append(tie_to_data(unknowns[variable.name]))
        elif variable.name in pattern.missing:
            counts.append(is_seen(variable))
        terms = (term for part in parts for term in expander.expand(mul(part, *counts)))
        by_variable[variable.name] = tuple(collect(term.over(variable.batch_axes) for term in terms))
        densities[variable.name] = total(mul(add(*parts), *counts), variable.batch_axes)
    constraints = {
        v.name: with_gaps_filled(graph.inline(v.distribution.constraint(v.ref)), filled)
        * (1 - v.is_opening)
        * (Ref(v.name, v.batch_axes, "needed") if v.name in pattern.partly_needed else 1)
        for v in kept
        if isinstance(v.distribution, Singular)
    }
    return LogJoint(graph, unknowns, by_variable, pattern.weighted, pattern.unused, densities, constraints)


def relevant(graph: Graph, pattern: Pattern) -> list[Variable]:
    """The random variables that are observed, or ancestors of one that is. With no observation, all of them."""
    observed = {variable.name for variable in graph.of_kind("observed")}
    needed = graph.ancestry(observed - pattern.absent)
    return [variable for variable in graph.of_kind("latent", "observed") if variable.name in needed or not observed]


def _with_cases_met(variable: Variable, pattern: Pattern) -> Variable:
    if not isinstance(variable.distribution, Censored):
        return variable
    unmet = frozenset(case for name, case in pattern.unmet if name == variable.name)
    return replace(variable, distribution=replace(variable.distribution, unmet=unmet))


def _cases(variable: Variable) -> list[Expr]:
    """Parts that add up to a log density. A chain's first step is kept apart, so that no previous state gates it."""
    density = variable.log_density()
    if variable.first is None:
        return [density]
    first, opening, following = density.children
    return [first * opening, (1 - first) * following]


def weights_of(axes: tuple[Axis, ...], graph: Graph, weighted: frozenset[str]) -> list[Expr]:
    """The weights of the members at these axes, and of their ragged ancestors."""
    subscripts: dict[Axis, Expr] = {axis: axis for axis in axes} | graph.ancestors_of_rows(axes)
    return [Ref(axis.plate, (at,), "weight") for axis, at in subscripts.items() if axis.plate in weighted]
