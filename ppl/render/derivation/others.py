"""Sums over the other members of a block, written as sums over k′ ≠ k.

Where q makes a block's members independent, the analyser writes a term that reads two of them as the sum over all
pairs, less the pairs that coincide, plus their second moments. Since T = T 1[k′ ≠ k] + T 1[k′ = k], and the second part
cancels what was taken away, no update then seems to read its own result.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

from ppl.blocks.base.block import Block
from ppl.conjugacy.passes.self_coupling import members_read, twin_of
from ppl.conjugacy.terms import Term, each, resolved
from ppl.errors import DataError
from ppl.graph.model import Graph
from ppl.ir.bindings import Environment
from ppl.ir.evaluate import evaluate_named
from ppl.ir.nodes import ONE, ZERO, Delta, Expr, Ref, mul, same
from ppl.render.derivation.matching import standardised


@dataclass(frozen=True)
class Coincidences:
    """Which coincidences of indices never occur, such as the two ends of an edge in a graph without loops."""

    graph: Graph
    data: Environment | None = None
    """The data. Without it, two columns of indices are taken never to agree in a row."""
    ruled_out: dict[Expr, None] = field(default_factory=dict)
    """The factors that were taken to be 0 everywhere, which the derivation must state."""

    def never(self, atom: Expr) -> bool:
        """Whether a factor is 0 everywhere because it needs such a coincidence."""
        if isinstance(atom, Delta):
            columns = [self.graph.read_by(side) for side in atom.children]
            if not all(column and column.kind == "index" for column in columns) or atom.left.axes != atom.right.axes:
                return False
            if len({side.children for side in atom.children}) > 1:
                return False
            atom = Delta(*sorted(atom.children))
        elif not (isinstance(atom, Ref) and atom.role == "seen" and len(set(atom.at)) < len(atom.at) and self.data):
            return False
        atom, _ = standardised(atom)
        # Where there is data but its rows are not at hand, nothing is ruled out.
        with suppress(DataError):
            if atom not in self.ruled_out and (self.data is None or not evaluate_named(atom, self.data).array.any()):
                self.ruled_out[atom] = None
        return atom in self.ruled_out


def over_the_others(term: Term, block: Block, coincidences: Coincidences) -> list[Term]:
    """A term that reads several members of a block, in parts where each two of them either differ or are the same.

    Each further member is marked as a twin. If the term holds no first, it is a part of that member's own update.
    """
    terms, twins = [term], {twin_of(atom) for atom in term.atoms if block.is_in(atom)}
    for pair in combinations(sorted({0, *twins}), 2):
        terms = each(terms, _apart_and_together, block, pair, coincidences)
    return terms


def _apart_and_together(term: Term, block: Block, twins: tuple[int, int], coincidences: Coincidences) -> list[Term]:
    """The part of a term in which two twins are different members, and the part in which they are the same."""
    reads = (Term.of(*(atom for atom in term.atoms if twin_of(atom) == twin)) for twin in twins)
    firsts, seconds = (list(members_read(read, block.unknowns, block.split)) for read in reads)
    if len(seconds) != 1 or len(firsts) > 1 or (twins[0] and not firsts):
        return [term]
    looked_up = {
        atom.left: atom.right for atom in term.atoms if isinstance(atom, Delta) and isinstance(atom.right, Ref)
    }
    first = firsts[0] if firsts else [looked_up.get(axis, axis) for axis in block.split]
    equalities = [same(*sorted(pair)) for pair in zip(first, seconds[0], strict=True)]
    if (coincide := mul(*equalities)) in (ZERO, ONE) or any(map(coincidences.never, equalities)):
        return [term]
    return [part for part in (term.times(1 - coincide), resolved(term.times(coincide))) if part.coefficient]
