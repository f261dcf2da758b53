"""The distributive law, used backwards: a X + a Y becomes a (X + Y), wherever that is less work.

Taking expectations multiplies out every second moment, and every sum over the other members of a plate. This puts them
back together. Terms that differ only in what they read from one block become one term, so that a Gram matrix
sum_n (cov[n] + mean[n] mean[n]') is formed before anything multiplies it, and so is the sum over all less one's own.
Then a multiplier that several terms share is taken outside their sum, as in Horner's rule.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from ppl.blocks.base.block import Sizes, volume
from ppl.codegen.lower.terms import appearing, nodes_in_sweeps
from ppl.codegen.optimisations.work import Work
from ppl.codegen.plan.tiling import sends
from ppl.conjugacy.terms import Term, canonical_binders, sum_of
from ppl.ir.nodes import Axis, Delta, Expr, Ref, is_comparison
from ppl.ir.rewrite import fresh_axes
from ppl.ir.variational import ExpectedStatistic, Residual
from ppl.thresholds import thresholds


def factorised(terms: Sequence[Term], sizes: Sizes, tiled: Collection[str] = ()) -> list[Term]:
    """Give fewer terms with the same sum. A sum over a `tiled` plate stays outermost, where tiles can cut it."""
    if len(terms) < 2 or max(volume(term.axes, sizes) for term in terms) < thresholds.least_factorised:
        return list(terms)
    plain = [term for term in terms if _is_plain(term)]
    return [*_Factoriser(Work(sizes), tiled, terms).run(plain), *(term for term in terms if term not in plain)]


def _is_plain(term: Term) -> bool:
    """Say whether a term is a dense product. Other rules must see the others as they are."""
    for node in nodes_in_sweeps(term.atoms):
        joins_rows = isinstance(node, Delta) and any(isinstance(side, Ref) for side in node.children)
        maps_a_sum = isinstance(node, Ref | ExpectedStatistic) and any(
            isinstance(at, Ref) and not at.axes.isdisjoint(term.summed) for at in node.at
        )
        if joins_rows or is_comparison(node) or maps_a_sum or (isinstance(node, Residual) and len(node.axes) > 2):
            return False
    return bool(term.expr.blocks) and not sends(term)


class _Factoriser:
    def __init__(self, work: Work, tiled: Collection[str], terms: Sequence[Term]) -> None:
        self.work, self.tiled = work, tiled
        self.free = frozenset[Axis]().union(*(term.expr.axes for term in terms))

    def run(self, terms: list[Term]) -> list[Term]:
        while len(terms) > 1 and (fewer := self._joined(terms) or self._taken_out(terms)):
            terms = fewer
        return terms

    def _joined(self, terms: list[Term]) -> list[Term] | None:
        """Join each group of terms that agree but for one block's statistics, the largest groups first."""
        groups: dict[Term, dict[int, Term]] = defaultdict(dict)
        for number, term in enumerate(terms):
            for part in self._parts(term):
                common, own = self._apart(term, part)
                groups[common][number] = own
        joined, used = [], set[int]()
        for common, owns in sorted(groups.items(), key=lambda group: -len(group[1])):
            members = [number for number in owns if number not in used]
            if len(members) > 1 and common.atoms:
                whole = common.times(self._sum([owns[number] for number in members]))
                if self.work.of(whole) < self.work.of_sum(terms[number] for number in members):
                    joined.append(whole)
                    used.update(members)
        return [*joined, *(term for number, term in enumerate(terms) if number not in used)] if joined else None

    def _parts(self, term: Term) -> Iterator[list[Expr]]:
        """Give each block's atoms: all of them, and those that lie inside a sum."""
        inner = {axis for axis in term.summed if axis.plate not in self.tiled}
        for name in sorted(term.expr.blocks):
            yield (own := [atom for atom in term.atoms if atom.blocks == {name}])
            yield [atom for atom in own if atom.axes & inner]

    def _taken_out(self, terms: list[Term]) -> list[Term] | None:
        """Take out the most frequent multiplier that is worth it."""
        groups: dict[Term, dict[int, Term]] = defaultdict(dict)
        for number, term in enumerate(terms):
            for atom in term.atoms:
                if all(axis.plate in self.tiled for axis in atom.axes.intersection(term.summed)):
                    common, own = self._apart(term, term.without([atom]).atoms)
                    groups[common][number] = own
        for common, count in Counter({common: len(owns) for common, owns in groups.items()}).most_common():
            if count > 1:
                whole = common.times(self._sum(list(groups[common].values())))
                if self.work.of(whole) < self.work.of_sum(terms[number] for number in groups[common]):
                    return [whole, *(term for number, term in enumerate(terms) if number not in groups[common])]
        return None

    def _sum(self, terms: list[Term]) -> Expr:
        return canonical_binders(sum_of(_Factoriser(self.work, (), terms).run(terms)))

    def _apart(self, term: Term, part: Sequence[Expr]) -> tuple[Term, Term]:
        """Split off some atoms, with the coefficient and the sums that only they need. The rest is made canonical."""
        seen = appearing(rest := term.without(part).atoms)
        outer = [axis for axis in dict.fromkeys([*seen, *term.summed]) if axis in term.summed]
        outer = [axis for axis in outer if axis in seen or axis.plate in self.tiled]
        inner = [axis for axis in term.summed if axis not in outer]
        names = fresh_axes([*outer, *inner], self.free)
        common = Term(1.0, tuple(rest), tuple(outer)).renamed({axis: names[axis] for axis in outer})
        own = Term(term.coefficient, tuple(part), tuple(inner)).renamed(names)
        return Term(1.0, tuple(sorted(common.atoms)), tuple(sorted(common.summed))), own
