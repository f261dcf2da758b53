"""The variational family: q(z) = ∏_j q_j(z_j), a product over blocks of unknowns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ppl.blocks.base.block import Block
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.passes.self_coupling import twin_of, untwinned
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Expr


class Factorisation:
    """Which block of q each unknown is in, and so which atoms of a term are independent of one another."""

    def __init__(self, expander: Expander, blocks: Iterable[Block]) -> None:
        self.expander = expander
        self.block_of = {name: block for block in blocks for name in block.variables}
        self.block_names = {name: block.name for name, block in self.block_of.items()}

    def blocks_in(self, term: Term) -> list[Block]:
        """The blocks that a term mentions."""
        blocks = (self.block_of[name] for name in sorted(term.names & self.block_of.keys()))
        return list({block.name: block for block in blocks}.values())

    def block_reading(self, atom: Expr) -> Block:
        """The block whose variables an atom reads."""
        return self.block_of[min(atom.names & self.block_of.keys())]

    def unknown_atoms(self, term: Term) -> list[Expr]:
        """The atoms of a term that are random under q."""
        return [atom for atom in term.atoms if self.expander.mentions_unknown(atom)]

    def independent_groups(self, atoms: Iterable[Expr]) -> list[tuple[Expr, ...]]:
        """The atoms in groups that are independent under q. The product of each group is one sufficient statistic."""
        groups = defaultdict(list)
        for atom in atoms:
            groups[self.block_reading(atom).name, twin_of(atom)].append(atom)
        return [tuple(group) for _, group in sorted(groups.items())]


def without_statistic(term: Term, statistic: tuple[Expr, ...], block: Block) -> Term:
    """The coefficient of a block's statistic in a term, less any axes that are summed inside the statistic."""
    slot = block.slot(tuple(map(untwinned, statistic)))
    inside, implied = Term(1.0, statistic).axes - slot.axes, block.implied(slot)
    rest = term.without([*statistic, *(atom for atom in term.atoms if atom in implied)])
    return Term(rest.coefficient, rest.atoms, tuple(axis for axis in term.summed if axis not in inside))
