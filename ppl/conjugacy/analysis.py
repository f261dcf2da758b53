"""A model's whole symbolic solution: terms, blocks, updates and the ELBO."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.blocks.base.block import Block, Sizes, volume
from ppl.conjugacy.bounds import with_bounds
from ppl.conjugacy.bounds.links import QUADRATURE
from ppl.conjugacy.bounds.restaurant import TABLE_COUNTS
from ppl.conjugacy.choices import Choices
from ppl.conjugacy.complete_conditional import NaturalParameters, constant_terms
from ppl.conjugacy.elbo import elbo
from ppl.conjugacy.expectation import Expectation
from ppl.conjugacy.explain import Unmatched
from ppl.conjugacy.limits import check_states
from ppl.conjugacy.log_joint import LogJoint, Pattern, log_joint
from ppl.conjugacy.marking import marked
from ppl.conjugacy.natural_parameters import natural_parameters
from ppl.conjugacy.nonzeros import on_nonzeros
from ppl.conjugacy.partition import Decision, Partitioner
from ppl.conjugacy.refinement import stand_ins
from ppl.conjugacy.terms import Term, collect
from ppl.errors import ModelError, NotConjugateError
from ppl.graph.model import Graph
from ppl.ir.nodes import Ref
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.ir.variational import LocalBound


@dataclass(frozen=True, eq=False)
class Analysis:
    """A log joint with its blocks of q, from which the coordinate updates and the ELBO follow."""

    joint: LogJoint
    blocks: tuple[Block, ...]
    """The blocks of q, in the order of a sweep."""
    decisions: tuple[Decision, ...]
    choices: Choices
    sizes: Sizes
    """The sizes of the plates that the blocks were chosen for."""

    @property
    def graph(self) -> Graph:
        return self.joint.graph

    @property
    def is_exact(self) -> bool:
        """Whether q is the true posterior given the Params: it is split nowhere, and no term spans two blocks."""
        if self.choices.method.takes_minibatches or any(u.is_point and u.prior for u in self.joint.unknowns.values()):
            return False
        block_of = {u.name: block.name for block in self.blocks for u in block.unknowns if not u.is_point}
        spans = any(len({block_of[name] for name in term.names & block_of.keys()}) > 1 for term in self.terms)
        return (
            not spans
            and not any(map(self.joint.expander.uncertain, self.bounds))
            and not any(block.split for block in self.blocks)
        )

    @cached_property
    def terms(self) -> list[Term]:
        return collect(term for terms in self.joint.terms.values() for term in terms)

    @cached_property
    def bounds(self) -> list[LocalBound]:
        """The local bounds that stand for what is not conjugate."""
        return [atom for term in self.terms for atom in term.atoms if isinstance(atom, LocalBound)]

    @cached_property
    def bounded(self) -> frozenset[str]:
        """The variables under a true local bound, which may bias and narrow them as quadrature does not."""
        return frozenset[str]().union(*(bound.names for bound in self.bounds if bound.rule != QUADRATURE))

    @cached_property
    def overshooting(self) -> frozenset[str]:
        """The blocks whose update may lower the ELBO."""
        curved = frozenset[str]().union(*(bound.names for bound in self.bounds if bound.rule == QUADRATURE))
        # A bound touches where it is tightest on average, but not once one of its own unknowns weighs it.
        for term in self.terms:
            for bound in (atom for atom in term.atoms if isinstance(atom, LocalBound)):
                is_weighed = not term.without([bound]).names.isdisjoint(bound.names & self.joint.unknowns.keys())
                curved |= bound.names if is_weighed else set()
        return frozenset(block.name for block in self.blocks if block.split or not curved.isdisjoint(block.variables))

    def reads_itself(self, block: Block) -> bool:
        """Whether a block's update depends on where it stands."""
        return bool(block.split) or any(block.is_in(bound) for bound in self.bounds)

    @cached_property
    def flops(self) -> float:
        """A rough count for one sweep."""
        passes = sum(volume(on_nonzeros(term, self.sizes).summed, self.sizes) for _, term in self.joint.products)
        return passes + sum(block.cost(self.sizes).flops for block in self.blocks)

    @cached_property
    def expectation(self) -> Expectation:
        return Expectation(self.joint.expander, self.blocks)

    @cached_property
    def updates(self) -> Mapping[str, NaturalParameters]:
        """Each block's expected natural parameters, by its name."""
        return {block.name: natural_parameters(block, self.terms, self.expectation) for block in self.blocks}

    @cached_property
    def _couplings(self) -> set[tuple[str, str]]:
        return {(a, b) for term in self.terms for a in term.names for b in term.names}

    def coupled(self, left: Block, right: Block) -> bool:
        """Whether two different blocks share a term."""
        return left is not right and any((a, b) in self._couplings for a in left.variables for b in right.variables)

    def elbo(self, without: tuple[Block, ...] = ()) -> list[Term]:
        """The terms of the ELBO, less those that the log normalisers of these blocks stand for."""
        terms = self.terms
        for block in without:
            terms = constant_terms(block, terms, self.expectation)
        return elbo(terms, (block for block in self.blocks if block not in without), self.joint, self.expectation)


def analyse(graph: Graph, pattern: Pattern, sizes: Sizes | None = None, choices: Choices | None = None) -> Analysis:
    """Choose the blocks of q for a model. With no sizes, every merge is taken to be affordable.

    If the model is not conjugate and is to be refined, a few numbers are sought given which it is.
    """
    joint, known = log_joint(graph, pattern), {**assumed_sizes(graph), **(sizes or {})}
    choices = choices or Choices()
    try:
        return _analysed(joint, sizes, known, choices)
    except NotConjugateError as error:
        fewest = known if sizes else {**dict.fromkeys(known, 2), **_declared_sizes(graph)}
        is_open = choices.refine and not (choices.point or choices.governing)
        for governing in stand_ins(joint, fewest) if is_open else ():
            with suppress(ModelError, NotConjugateError):
                return _analysed(joint, sizes, known, replace(choices, governing=governing, blocks=(governing,)))
        raise (error.explained() if isinstance(error, Unmatched) else error) from None


def _analysed(joint: LogJoint, sizes: Sizes | None, known: Sizes, choices: Choices) -> Analysis:
    graph, joint = joint.graph, marked(joint, choices)
    joint = joint if choices.method.draws else with_bounds(joint)
    check_states(joint, known if sizes else {**dict.fromkeys(known, 1), **_declared_sizes(graph)})
    blocks, decisions = Partitioner(joint, known, sizes is not None, choices).partition()
    return Analysis(
        _weigh_only_independent_members(joint, blocks),
        _in_sweep_order(blocks, joint, known),
        tuple(decisions),
        choices,
        known,
    )


def assumed_sizes(graph: Graph) -> dict[str, int]:
    """Declared sizes, and otherwise those typical of a plate's role."""
    sizes = dict.fromkeys(graph.plates, 16)
    sizes |= {variable.ranges_over: 1024 for variable in graph.of_kind("index") if variable.ranges_over}
    sizes |= {plate.within: 1024 for plate in graph.plates.values() if plate.within}
    for variable in graph.of_kind("observed"):
        sizes |= {axis.plate: 65536 for axis in variable.batch_axes[:1] if sizes[axis.plate] == 16}
    return sizes | _declared_sizes(graph)


def _declared_sizes(graph: Graph) -> dict[str, int]:
    return {plate.name: plate.size for plate in graph.plates.values() if plate.size} | BUILT_IN_SIZES


def _weigh_only_independent_members(joint: LogJoint, blocks: list[Block]) -> LogJoint:
    """Unused members get weight 0, unless a block is joint along their plate: then it sums them out exactly."""
    inner = {
        plate
        for block in blocks
        for unknown in block.unknowns
        if unknown.prior is not None
        for axis in set(unknown.axes) - (set(block.batch_axes) & set(unknown.batch_axes))
        for plate in joint.graph.lineage(axis.plate)
    }
    dropped = (joint.unused & inner) - joint.weighted

    def unweighted(term: Term) -> Term:
        return term.without([a for a in term.atoms if isinstance(a, Ref) and a.role == "weight" and a.name in dropped])

    factors = {name: tuple(map(unweighted, terms)) for name, terms in joint.terms.items()}
    return replace(joint, terms=factors, unused=joint.unused - dropped) if dropped else joint


def _in_sweep_order(blocks: list[Block], joint: LogJoint, sizes: Sizes) -> tuple[Block, ...]:
    """The blocks from the data upwards: selectors first, and precisions after what they govern."""
    height: dict[str, int] = {}
    for variable in reversed(joint.graph.variables.values()):
        for parent in variable.parents:
            height[parent] = max(height.get(parent, 0), height.get(variable.name, 0) + bool(variable.distribution))

    # A step by table counts raises the ELBO only once the Dirichlet that they belong to has followed it.
    for name, terms in joint.terms.items():
        if any(isinstance(a, LocalBound) and a.rule == TABLE_COUNTS for term in terms for a in term.atoms):
            height |= dict.fromkeys(joint.graph.inline(joint.graph[name].log_density()).names - {name}, -1)

    # The mean of other numbers' prior must wait until they differ, or its scale would collapse about their one start.
    others = {u.name for b in blocks for u in b.unknowns if not u.is_selector and not b.anchored and not u.is_point}
    waiting = {
        parent for name in others for expr in joint.graph[name].reads for parent in joint.graph.inline(expr).names
    }

    def position(block: Block) -> tuple[object, ...]:
        is_selector = any(unknown.is_selector for unknown in block.unknowns)
        lowest = min(height.get(name, 0) for name in block.variables)
        # What all rows share, such as an overall mean, goes before the members that would otherwise absorb it.
        is_early = bool(block.anchored - waiting)
        return not is_selector, not is_early, lowest, bool(block.batch_axes), -block.cost(sizes).flops, block.name

    return tuple(sorted(blocks, key=position))
