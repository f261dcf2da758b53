"""Design vectors. A predictor b["level"] + b["slope"] day[n] is written as x[n]ᵀ b, where x[n] = (1, day[n]).

Its precision is then a sum of x xᵀ, where it would otherwise have a term for each pair of members.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import Axis, Delta, Expr, Member, Ref, add, total
from ppl.ir.rewrite import fresh_axis, walk
from ppl.ir.variational import Residual
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Definition, Sign
from ppl.render.derivation.matching import standardised

DESIGN = "x"


@dataclass
class Designs:
    """Names the design vectors of a log joint."""

    averages: Averages
    _signs: dict[Expr, Sign] = field(default_factory=dict)

    @property
    def definitions(self) -> tuple[Definition, ...]:
        """The entries of each vector that `gathered` has named."""
        return tuple(Definition(sign, entry) for entry, sign in self._signs.items())

    def gathered(self, term: Term) -> Term:
        """A term whose residuals read the named members of each Gaussian vector through a design vector."""
        return replace(term, atoms=tuple(self._residual(a) if isinstance(a, Residual) else a for a in term.atoms))

    def _residual(self, residual: Residual) -> Residual:
        groups = defaultdict[Ref | None, list[tuple[Term, Term]]](list)
        taken = [node for node in walk(residual) if isinstance(node, Axis)]
        for term in self.averages.analysis.joint.expander.expand(residual.body):
            vector, entry = self._as_entry(term, taken)
            groups[vector].append((term, entry))
        if all(len(group) == 1 for vector, group in groups.items() if vector):
            return residual
        parts = []
        for vector, group in groups.items():
            if vector and len(group) > 1:
                (axis,) = vector.axes.difference(taken)
                parts.append(total(self._named(sum_of(entry for _, entry in group), axis) * vector, [axis]))
            else:
                parts.append(sum_of(term for term, _ in group))
        return Residual(add(*parts))

    def _as_entry(self, term: Term, taken: list[Axis]) -> tuple[Ref | None, Term]:
        """The vector that a term reads one named member of, and the term's entry in the design vector."""
        expectation = self.averages.analysis.expectation
        match expectation.unknown_atoms(term):
            case [Ref(name, at) as read] if not term.summed and name in expectation.block_of[name].anchored:
                block = expectation.block_of[name]
                for place, (axis, member) in enumerate(zip(block.unknown(name).axes, at, strict=True)):
                    if isinstance(member, Member) and axis not in block.batch_axes:
                        index = fresh_axis(axis.plate, taken)
                        vector = Ref(name, (*at[:place], index, *at[place + 1 :]))
                        return vector, term.without([read]).times(Delta(index, member))
        return None, term

    def _named(self, entry: Expr, axis: Axis) -> Expr:
        direction, entry = self.averages.algebra.oriented(entry)
        standard, renamed = standardised(entry)
        at = (*sorted(entry.axes - {axis}), axis)
        new = Sign(DESIGN, (str(len(self._signs) + 1),), tuple(map(renamed.__getitem__, at)))
        return direction * self._signs.setdefault(standard, new).rebuild(at)
