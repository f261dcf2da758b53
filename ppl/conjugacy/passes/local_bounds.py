"""Local bounds in a term (Bishop 2006, section 10.5).

A `LocalBound` stands for a function f that is not conjugate. The ELBO takes its value, which is E_q[f] or a lower bound
on it. An update takes its surrogate, a conjugate function with the same expectation and slope at the current q.
`ppl.conjugacy.bounds` makes them, and this pass chooses which of the two a term needs.
"""

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.factorisation import Factorisation
from ppl.conjugacy.passes.spelling import is_as_declared
from ppl.conjugacy.terms import Term
from ppl.ir.variational import LocalBound


def with_surrogates(term: Term, block: Block, expander: Expander) -> list[Term]:
    """The term for a block's update: each local bound that mentions the block is replaced by its surrogate."""
    return expander.with_surrogates(term, [bound for bound in _bounds_in(term) if block.is_in(bound)])


def disentangled(term: Term, q: Factorisation) -> list[Term]:
    """The term for an expectation. E[c f] is not E[c] E[f] if both read one unknown, so f is then its surrogate."""

    def is_entangled(bound: LocalBound) -> bool:
        shared = bound.names & term.without([bound]).names & q.block_of.keys()
        return any(not q.expander.unknowns[name].is_point for name in shared)

    entangled = list(filter(is_entangled, _bounds_in(term)))
    return q.expander.with_surrogates(term, entangled) if entangled else [term]


def tightened(term: Term, q: Factorisation) -> Term:
    """The term with each local bound as tight as its blocks can make it. A surrogate hides what it read."""
    bounds = _bounds_in(term)
    for block in q.blocks_in(term) if bounds else ():
        if any(map(block.is_in, bounds)) and is_as_declared(term, block):
            term = block.with_own_bounds(term)
    return term


def _bounds_in(term: Term) -> list[LocalBound]:
    return [atom for atom in term.atoms if isinstance(atom, LocalBound)]
