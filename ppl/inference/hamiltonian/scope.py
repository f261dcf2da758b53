"""Which unknowns a Hamiltonian move changes, which it sums out, and which it holds."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ppl.blocks.base.block import Block, volume
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import Term, collect, is_indicator, placed, sum_of
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.distributions import Dirichlet
from ppl.distributions.constraints import SIMPLEX
from ppl.ir.nodes import ONE, Axis, Binder, Const, Expr, Ref, add, exp, log, total
from ppl.ir.rewrite import fresh_axis, walk
from ppl.thresholds import thresholds

LEAST_CONCENTRATION = 0.5


@dataclass(frozen=True)
class MoveScope:
    """The unknowns of one move, parents first."""

    analysis: Analysis
    moving: tuple[Unknown, ...]
    summed: tuple[Unknown, ...]
    """Selectors that are summed out during the move, and must be drawn again before anything reads them."""

    @property
    def held(self) -> frozenset[str]:
        """The unknowns that the move is conditional on. With none, it samples the posterior by itself."""
        return frozenset(self.analysis.joint.unknowns.keys() - {u.name for u in (*self.moving, *self.summed)})

    def _terms(self, without_prior: Collection[str] = ()) -> list[Term]:
        factors = self.analysis.joint.terms
        return collect(self._counted(term) for name in factors if name not in without_prior for term in factors[name])

    def log_density(self, without_prior: Collection[str] = ()) -> Expr:
        """Return the terms of the log joint that the move changes, less the densities of some variables."""
        terms, gone = self._terms(without_prior), {selector.name for selector in self.summed}
        parts = [_summed_out(selector, terms) for selector in self.summed]
        parts += [self._with_shares(term).expr for term in terms if gone.isdisjoint(term.names)]
        return add(*(part for part in parts if any(unknown.name in part.names for unknown in self.moving)))

    def logits(self, selector: Unknown) -> tuple[Expr, tuple[Axis, ...]]:
        """Return the log probabilities of a summed selector's states given the rest, up to a constant, with axes."""
        return _logits(selector, self._terms())

    def _counted(self, term: Term) -> Term:
        """A sweep gives weight 0 to members that no observation depends on. A move of everything needs their priors."""
        unused = frozenset() if self.held else self.analysis.joint.unused - self.analysis.joint.weighted
        return term.without([a for a in term.atoms if isinstance(a, Ref) and a.role == "weight" and a.name in unused])

    def _with_shares(self, term: Term) -> Term:
        """A selector that stands for several repeats is read as the shares of their states."""
        repeated = {name for block in self.analysis.blocks if block.repeats_drawn != ONE for name in block.variables}
        indicators = [atom for atom in term.atoms if is_indicator(atom) and atom.names & repeated]
        return term.without(indicators).times(sum_of(self.analysis.expectation.of(Term.of(*indicators))))


def scope_of(analysis: Analysis) -> MoveScope:
    """Move whatever is not conjugate, and with it each continuous block that adds little to the cost of a gradient.

    A block that shares a term with a selector which cannot be summed out is left to its exact draws.
    So is a chain with singular noise.
    """
    joint = analysis.joint
    required = [block for block in analysis.blocks if not block.is_conjugate]
    summed = [block for block in analysis.blocks if _can_sum_out(block, analysis)]
    selectors = {name for name, unknown in joint.unknowns.items() if unknown.support.discrete}
    selectors -= {block.variables[0] for block in summed}

    def may_join(block: Block) -> bool:
        own = [term for term in analysis.terms if block.is_in(term)]
        added = [term for term in own if not any(other.is_in(term) for other in required)]
        entries = sum(volume(unknown.axes, analysis.sizes) for unknown in block.unknowns)
        return (
            all(_suits_gradients(unknown, analysis) for unknown in block.unknowns)
            and joint.constraints.keys().isdisjoint(block.variables)
            and not any(term.names & selectors for term in own)
            and max(_largest_array(added, analysis), 20 * entries) <= thresholds.most_for_joint_move
        )

    joining = [block for block in analysis.blocks if block.is_conjugate and may_join(block)]
    if analysis.choices.method.collapses:
        joining = summed = []
    elif len(required) + len(joining) + len(summed) < len(analysis.blocks):
        joining, summed = ([b for b in blocks if not _has_idle_members(b, analysis)] for blocks in (joining, summed))
    moving, gone = ({name for b in blocks for name in b.variables} for blocks in (required + joining, summed))
    unknowns = [joint.unknowns[name] for name in analysis.graph.variables if name in joint.unknowns]
    return MoveScope(analysis, *(tuple(u for u in unknowns if u.name in names) for names in (moving, gone)))


def _suits_gradients(unknown: Unknown, analysis: Analysis) -> bool:
    """A simplex with a small concentration spans hundreds of orders of magnitude, and is better drawn exactly."""
    if unknown.support is not SIMPLEX or not isinstance(unknown.prior, Dirichlet):
        return not unknown.support.discrete and unknown.support is not SIMPLEX
    concentration = analysis.graph.inline(unknown.prior.concentration)
    if isinstance(concentration, Const):
        return concentration.value >= LEAST_CONCENTRATION
    return not concentration.names.isdisjoint(analysis.joint.unknowns)


def _has_idle_members(block: Block, analysis: Analysis) -> bool:
    plates = (outer for u in block.unknowns for axis in u.axes for outer in analysis.graph.lineage(axis.plate))
    return not analysis.joint.unused.isdisjoint(plates)


def _largest_array(terms: Iterable[Term], analysis: Analysis) -> float:
    nodes = (node for term in terms for node in walk(term.expr))
    return max((volume(n.body.axes, analysis.sizes) for n in nodes if isinstance(n, Binder)), default=1.0)


def _can_sum_out(block: Block, analysis: Analysis) -> bool:
    """Whether the block is one selector whose members are independent given the continuous unknowns.

    A sweep draws selectors first, but split blocks take their turns before it, and would read a stale value.
    """
    (selector, *others), joint = block.unknowns, analysis.joint
    if others or not block.conditional.is_enumerated or block.repeats_drawn != ONE:
        return False
    own = [term for term in analysis.terms if block.is_in(term)]
    for term in own:
        discrete = [
            a for a in term.atoms if any(joint.unknowns[n].is_selector for n in a.names & joint.unknowns.keys())
        ]
        if len(discrete) != 1 or not is_indicator(discrete[0]) or discrete[0].children[1].names & joint.unknowns.keys():
            return False
    if any(other.split for other in analysis.blocks):
        return False
    return _largest_array([Term.of(_summed_out(selector, own))], analysis) <= thresholds.most_for_joint_move


def _logits(selector: Unknown, terms: Iterable[Term]) -> tuple[Expr, tuple[Axis, ...]]:
    """Return η_ik and its axes, where the terms in a selector add up to ∑_ik 1[z_i = k] η_ik."""
    axes, logits = (*selector.axes, fresh_axis(states_of(selector), selector.axes)), []
    for term in (term for term in terms if selector.name in term.names):
        (indicator,) = (atom for atom in term.atoms if selector.name in atom.names)
        read, state = indicator.children
        logits.append(placed(term.without([indicator]), (*read.children, state), axes))
    return sum_of(collect(logits, axes)), axes


def _summed_out(selector: Unknown, terms: Iterable[Term]) -> Expr:
    """Return ∑_i log ∑_k exp η_ik."""
    logits, axes = _logits(selector, terms)
    return total(log(total(exp(logits), axes[-1:])), selector.axes)
