"""A term as one block reads it. A kind of block may need its variables spelled otherwise than they were declared."""

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.passes.centring import peeled
from ppl.conjugacy.passes.self_coupling import separated
from ppl.conjugacy.terms import Term, each
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk


def spelled_for(term: Term, block: Block, expander: Expander) -> list[Term]:
    """The term with the block's independent members told apart, and in the block's own spelling."""
    terms = [term]
    if block.split and is_as_declared(term, block):
        opened = peeled(term, lambda part: ([], [part]) if block.is_in(part) else ([part], []), expander)
        terms = each(opened, separated, block.unknowns, block.split)
    return each(terms, block.rewritten)


def is_as_declared(term: Term, block: Block) -> bool:
    """Whether the term has yet to be put in the block's own spelling."""
    reads = (node for node in walk(term.expr) if isinstance(node, Ref) and node.role == "value")
    return all(block.declared(ref) == ref for ref in reads if ref.name in block.variables)
