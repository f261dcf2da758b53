"""What is known of each entry of each variable: its data, a factor of q, or only its own distribution."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.blocks.base.marginals import Marginal
from ppl.blocks.base.sample import Sample
from ppl.codegen.runtime.workspace import Workspace
from ppl.data.dataset import Dataset
from ppl.graph.model import Graph
from ppl.inference.problem import Solution
from ppl.ir.nodes import ONE, Expr, Member, Ref, mul, where
from ppl.ir.statistics import Statistic
from ppl.ir.variational import ExpectedStatistic
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.completion import Completion
from ppl.posterior.joint.groups import DependentGroup, SampledGroup
from ppl.posterior.joint.refined import RefinedFactor

T = TypeVar("T")

SPARE = 100
"""Copies of an axis from this one up are in no model's expressions."""
COMPUTED = "\0computed"
"""The block of an `ExpectedStatistic` whose array is a function of the whole posterior, which `memory` holds."""


class CoveredMembers(Statistic):
    """`CoveredMembers(plate)` is 1 at the members of a plate that a fitted factor speaks for."""

    __slots__ = ()
    tag = ("covered",)


class NeededEntries(Statistic):
    """`NeededEntries(x)` is 1 at the entries of x that some observation depends on."""

    __slots__ = ()
    tag = ("needed",)


@dataclass(frozen=True, eq=False)
class FittedFactor:
    """A block of q, and the members that it speaks for."""

    block: Block | DependentGroup
    cache: FactorCache
    names: tuple[str, ...]
    covered: Mapping[str, Array] = field(default_factory=dict)
    """A mask for each plate of which it covers only some members. The factor's own members lead."""
    source: Solution | None = field(default=None, repr=False)
    """The fit that it is a part of, unless it was made from marginals."""
    needed: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """A mask for each variable of which it covers only the entries that some observation depends on."""
    own: tuple[FittedFactor, ...] = field(default=(), repr=False)
    """The factors of q's own blocks, if this one joins them by refinement or by linear response."""

    def only(self, names: Collection[str]) -> FittedFactor:
        """The fitted factor of just these of its variables."""
        kept = tuple(name for name in self.names if name in names)
        plates = {axis.plate for name in kept for axis in self.block.unknown(name).axes}
        return replace(self, names=kept, covered={p: mask for p, mask in self.covered.items() if p in plates})

    @property
    def entries(self) -> int:
        """How many numbers the means of its variables have."""
        return sum(self.marginal(name).mean().size for name in self.names)

    @property
    def sample(self) -> Sample | None:
        if self.source is None or not isinstance(self.block, SampledGroup):
            return None
        return self.source.refinement.sample if self.source.refinement else self.source.sample

    @property
    def solvable(self) -> Block:
        """The block, for a sweep. Sweeps run only on posteriors that are `untied`, and at one draw at a time."""
        assert isinstance(self.block, Block)
        return self.block

    @property
    def factor(self) -> Factor:
        return self.cache.factor

    def marginal(self, name: str) -> Marginal:
        return self.cache.marginal(name)

    def mask(self, plates: tuple[str, ...]) -> Array:
        """The entries that it covers of an array on these plates, with length 1 along those that it covers whole."""
        mask = np.ones((1,) * len(plates), bool)
        for position, plate in enumerate(plates):
            if plate in self.covered:
                mask = mask & self.covered[plate].reshape(-1, *(1,) * (len(plates) - position - 1))
        return mask

    def entries_of(self, name: str, plates: tuple[str, ...]) -> Array:
        """The `mask` of one of its variables, which lies on these plates."""
        mask = self.mask(plates)
        if (needed := self.needed.get(name)) is None:
            return mask
        needed = padded(needed, tuple(map(max, needed.shape, mask.shape)))
        return np.asarray(mask & needed.reshape(needed.shape + (1,) * (len(plates) - needed.ndim)))


def padded(array: Array, shape: tuple[int, ...]) -> Array:
    """A factor's array, with zeros for the members that follow its own along the leading axes."""
    missing = [(0, size - own) for size, own in zip(shape, array.shape, strict=False)]
    return np.pad(array, missing + [(0, 0)] * (array.ndim - len(missing))) if np.any(missing) else array


Origin: TypeAlias = int | Literal["data", "prior"]
"""The number of a factor; or the data; or the variable's own distribution, given its parents."""


@dataclass(frozen=True)
class Case:
    """One source of an entry's value, unless an earlier case applies."""

    origin: Origin
    applies: Expr
    at: tuple[Expr, ...]
    """The entry's subscripts, kept inside the origin's arrays wherever it does not apply."""


@dataclass(frozen=True)
class LikelihoodSites:
    """All that an update needs of a fit's rows, if these variables are `kept`."""

    kept: frozenset[str]
    natural: Mapping[str, Mapping[Statistic, Array]]
    """The coefficient that the rows give each statistic of each block."""
    constant: float


@dataclass(frozen=True, eq=False)
class JointPosterior:
    """The joint law of all of a model's variables after a fit. Expressions read the factors' arrays through it."""

    graph: Graph
    dataset: Dataset
    factors: tuple[FittedFactor, ...] = ()
    memory: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """Algebra that has been done, shared by all posteriors that stem from one fit."""
    sites: LikelihoodSites | None = field(default=None, repr=False)
    """What a fit that was saved without its rows has in their place."""
    endings: Mapping[str, JointPosterior] = field(default_factory=dict, repr=False)
    """The posterior on the last steps of the chains along each plate, from which such a fit's forecasts go on."""

    @staticmethod
    def of(solution: Solution) -> JointPosterior:
        refinement = solution.refinement
        factors = (_refined_factor(solution, refinement.sample),) if refinement else fitted_factors(solution)
        return JointPosterior(solution.problem.graph, solution.problem.dataset, factors)

    def stems_from(self, solution: Solution) -> bool:
        """Whether this solution gave every factor, so that none is held fixed from an earlier one."""
        return all(fitted.source is solution for fitted in self.factors)

    @property
    def observed(self) -> list[str]:
        """The observed variables that have data."""
        return [variable.name for variable in self.graph.of_kind("observed") if variable.name in self.dataset.values]

    @property
    def is_sampled(self) -> bool:
        return any(fitted.sample for fitted in self.factors)

    @cached_property
    def outline(self) -> Hashable:
        """All that algebra may depend on, besides the model."""
        factors = tuple((fitted.cache.identity, fitted.names, tuple(fitted.covered)) for fitted in self.factors)
        ends = tuple(hash(mask.tobytes()) for fitted in self.factors for mask in fitted.needed.values())
        return factors, ends, frozenset(self.dataset.values), frozenset(self.dataset.seen)

    def remember(self, question: Hashable, answer: Callable[[], T]) -> T:
        key = (len(self.graph.variables), self.outline, question)
        found: T = self.memory[key] if key in self.memory else self.memory.setdefault(key, answer())
        return found

    def untied(self) -> JointPosterior:
        """Return the posterior with q's own factors in place of any that joins them, for sweeps over new data."""

        def apart(joined: FittedFactor) -> list[FittedFactor]:
            masked = (replace(own, covered=joined.covered, needed=joined.needed) for own in joined.own)
            return [own for each in masked if (own := each.only(joined.names)).names] if joined.own else [joined]

        return replace(self, factors=tuple(own for factor in self.factors for own in apart(factor)))

    def forgetting(self, name: str) -> JointPosterior:
        """The posterior with no data and no factor for a variable, so that it is a replicate."""
        values, seen = ({k: v for k, v in d.items() if k != name} for d in (self.dataset.values, self.dataset.seen))
        factors = (
            replace(fitted, names=tuple(other for other in fitted.names if other != name)) for fitted in self.factors
        )
        return replace(self, dataset=replace(self.dataset, values=values, seen=seen), factors=tuple(factors))

    def seen(self, ref: Ref) -> Expr:
        """1 where the data has no gap."""
        return Ref(ref.name, ref.at, "seen") if ref.name in self.dataset.seen else ONE

    def cases(self, ref: Ref) -> list[Case]:
        """The sources of a variable's entry, in order of precedence. The last one applies everywhere."""
        cases = [Case("data", self.seen(ref), ref.at)] if ref.name in self.dataset.values else []
        for number, fitted in enumerate(self.factors):
            if ref.name in fitted.names:
                covered = () if self.graph[ref.name].kind == "param" else fitted.covered  # it has no prior to go by
                masks = [
                    ExpectedStatistic(str(number), CoveredMembers(axis.plate), (at,)) if axis.plate in covered else ONE
                    for axis, at in zip(self.graph[ref.name].axes, ref.at, strict=True)
                ]
                inside = tuple(where(mask, at, 0) for mask, at in zip(masks, ref.at, strict=True))
                if ref.name in fitted.needed:
                    at = inside[: fitted.needed[ref.name].ndim]
                    masks.append(ExpectedStatistic(str(number), NeededEntries(ref.name), at))
                cases.append(Case(number, mul(*masks), inside))
        cases.append(Case("prior", ONE, ref.at))
        return cases[: 1 + [case.applies for case in cases].index(ONE)]

    def origins(self, name: str) -> list[Origin]:
        return [case.origin for case in self.cases(self.graph[name].ref)]

    def covers(self, name: str) -> Array:
        """A mask over a variable's plates, of the values that the data or a factor gives. The rest are predicted."""
        variable, origins = self.graph[name], self.origins(name)
        plates = tuple(axis.plate for axis in variable.batch_axes)
        mask = np.array("prior" not in origins)
        for origin in origins[:-1] if origins[-1] == "prior" else ():
            if isinstance(origin, int):
                mask = mask | self.factors[origin].entries_of(name, plates)
            else:
                mask = mask | self.dataset.seen[name].any(tuple(range(len(plates), len(variable.axes))))
        return np.broadcast_to(mask, tuple(map(self.size, plates)))

    def is_proper(self, name: str) -> bool:
        """Whether a variable has a distribution: from data, from a factor, or from proper priors all the way up."""
        variable = self.graph[name]
        if self.origins(name) != ["prior"]:
            return True
        has_law = variable.kind != "param" and all(prior.is_proper for prior in variable.distributions)
        return has_law and all(map(self.is_proper, variable.parents))

    def is_point(self, name: str, origin: Origin) -> bool:
        """A selector is read through the indicators of its states, even where one of them is certain."""
        unknown = self.factors[origin].block.unknown(name) if isinstance(origin, int) else None
        return unknown is not None and unknown.is_point and not unknown.is_selector

    def sources(self, names: frozenset[str], given: frozenset[str] = frozenset()) -> frozenset[int | str]:
        """The independent random things that these variables are made of: factors, and variables' own noise.

        The variables that are `given` count as known.
        """
        return frozenset[int | str]().union(*map(self._sources(given).__getitem__, names))

    def _sources(self, given: frozenset[str]) -> dict[str, frozenset[int | str]]:
        def find() -> dict[str, frozenset[int | str]]:
            found: dict[str, frozenset[int | str]] = {}
            for name, variable in self.graph.variables.items():
                origins = [] if name in given else self.origins(name)
                own: set[int | str] = {o for o in origins if isinstance(o, int) and not self.is_point(name, o)}
                if "prior" in origins:
                    own = own.union(*(found[parent] for parent in variable.parents))
                    own |= {name} if variable.distribution else set()
                found[name] = frozenset(own)
            return found

        return self.remember(("sources", given), find)

    @cached_property
    def _known(self) -> Workspace:
        return Workspace(self.graph, self.dataset)

    @cached_property
    def _computed(self) -> dict[str, Array]:
        return {}

    def size(self, plate: str) -> int:
        return self._known.size(plate)

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        if not isinstance(leaf, ExpectedStatistic):
            return self._known.array(leaf)
        if leaf.block == COMPUTED:
            if leaf.statistic.name not in self._computed:
                self._computed[leaf.statistic.name] = self.memory[COMPUTED, leaf.statistic.name](self)
            return self._computed[leaf.statistic.name]
        fitted = self.factors[int(leaf.block)]
        if isinstance(leaf.statistic, CoveredMembers | NeededEntries):
            masks = fitted.covered if isinstance(leaf.statistic, CoveredMembers) else fitted.needed
            return masks[leaf.statistic.variable]
        return fitted.cache[leaf.statistic]


def fitted_factors(solution: Solution) -> tuple[FittedFactor, ...]:
    """The factors of a fit. An unused member is left out, since there q only echoes the prior, and too narrowly."""
    problem, factors, needed = solution.problem, [], solution.problem.data.dataset.needed
    used = {
        plate: (problem.data.weights(plate) > 0) | (problem.dataset.weights.get(plate, 1.0) == 0)
        for plate in sorted(problem.analysis.joint.unused)
    }
    if solution.sample:
        whole = SampledGroup.of(problem.graph, solution.sample.variables)
        tables = FactorCache((problem.analysis, "draws"), partial(attrgetter("sample"), solution))
        return (FittedFactor(whole, tables, whole.variables, used, solution, needed),)
    for block in problem.analysis.blocks:
        covered = {plate: used[plate] for plate in block.plates if plate in used}
        completion = Completion(solution, block)
        tables = FactorCache((problem.analysis, block.name), completion, completion.marginal)
        own = {name: needed[name] for name in block.variables if name in needed}
        factors.append(FittedFactor(block, tables, block.variables, covered, solution, own))
    return tuple(factors)


def _refined_factor(solution: Solution, sample: Sample) -> FittedFactor:
    """The one factor of a refined fit. A model that is not conjugate has no factors of its own under it."""
    analysis = solution.problem.analysis
    (whole,), own = fitted_factors(replace(solution, sample=sample)), fitted_factors(solution)
    own = () if analysis.choices.governing else own
    caches = {name: factor.cache for factor in own for name in factor.names}
    cache = FactorCache((analysis, "refined"), partial(RefinedFactor.of, sample, caches))
    return replace(whole, cache=cache, source=solution, own=own)
