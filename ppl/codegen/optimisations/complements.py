"""A sum over the zeros of a binary table is the sum over all of its cells, less that over its ones.

    sum_ij (1 - x[i, j]) a[i] b[j]  =  (sum_i a[i]) (sum_j b[j])  -  sum_ij x[i, j] a[i] b[j]

The last sum is one that other terms need too, so the table is read half as often.
"""

from __future__ import annotations

from ppl.blocks.base.block import volume
from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import Ref
from ppl.ir.rewrite import walk
from ppl.ir.variational import ExpectedStatistic
from ppl.thresholds import thresholds


def without_complements(term: Term, analysis: Analysis) -> list[Term]:
    """Give terms that add up to this one. The difference leaves rounding, so nothing may multiply it by log 0."""
    if any(unknown.is_point for block in analysis.blocks for unknown in block.unknowns):
        return [term]
    for atom in (atom for atom in term.atoms if len(atom.axes) > 1 and not atom.axes.isdisjoint(term.summed)):
        tables = [table for table in walk(atom) if isinstance(table, Ref) and atom == 1 - table]
        rest = term.without([atom])
        are_means = all(
            isinstance(a, ExpectedStatistic) or (isinstance(a, Ref) and a.role == "weight") for a in rest.atoms
        )
        is_apart = are_means and not any(atom.axes <= other.axes for other in rest.atoms)
        if tables and is_apart and volume(atom.axes, analysis.sizes) >= thresholds.least_factorised:
            return [rest, Term(-1.0) * rest.times(*tables)]
    return [term]
