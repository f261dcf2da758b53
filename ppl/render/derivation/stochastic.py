"""What stochastic inference adds to a derivation: sums over a batch that stand for the whole, and partial steps."""

from ppl.blocks.base.block import Block
from ppl.conjugacy.batches import Batching
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Axis, Size
from ppl.render.derivation.document import Equation, Paragraph, Section, Sentence, Sign, listing
from ppl.render.derivation.story import declared

BATCH, RATE, STEP = Sign("B", ()), Sign("ρ", ()), "η"


def estimated(terms: list[Term], block: Block, batching: Batching) -> list[Term]:
    """The log joint as a block sees it on one batch."""
    scale = Size(batching.plate) / BATCH
    return [t.times(scale) if block in batching.shared and batching.cuts(t.axes) else t for t in terms]


def minibatches(batching: Batching) -> Section:
    graph = batching.whole.graph
    local, shared = (
        listing(declared(graph, (name for block in blocks for name in block.variables)))
        for blocks in (batching.local, batching.shared)
    )
    words: Sentence = ("Each step draws ", BATCH, " of the ", Size(batching.plate), " values of ", Axis(batching.plate))
    words += (". In the updates below, sums run over just those and their rows. ",)
    words += ("It solves ", *local, " for them. ") if local else ()
    words += ("The updates of ", *shared, " then estimate their natural parameters, and go a share ", RATE)
    old, new, estimate = (Sign(STEP, (label,)) for label in ("old", "new", "batch"))
    step = Equation(new, (1 - RATE) * old + RATE * estimate)
    return Section(("Minibatches",), (Paragraph((*words, " of the way, which is a natural-gradient step:"), (step,)),))
