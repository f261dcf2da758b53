"""Names for the quantities that a local bound reads from the current q."""

from __future__ import annotations

from dataclasses import dataclass, field

from ppl.conjugacy.bounds.naming import Namer
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import Axis, Expr, Sum, factors_of, mul, total
from ppl.ir.rewrite import substitute, walk
from ppl.ir.variational import Mean
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Sign
from ppl.render.derivation.expectations import deviation
from ppl.render.derivation.matching import standardised, without_lookups


@dataclass
class Names(Namer):
    """Gives each quantity a sign, and the same one to any that has the same definition."""

    averages: Averages
    signs: dict[Expr, Sign] = field(default_factory=dict)
    """The sign of each quantity, by its definition. Each reads only earlier ones."""
    given: list[Sign] = field(default_factory=list)
    """Every sign that was handed out, in order."""

    keeps_digits = False

    def __call__(self, letter: str, definition: Expr, *last: Axis, symmetric: bool = False) -> Expr:
        """The name of a quantity. Its subscripts are in the order of the plates, but for those that come `last`."""
        graph, algebra = self.averages.analysis.graph, self.averages.algebra
        # The two outcomes of a binary variable have the predictors f and -f, which share one mean.
        body = algebra.tidy(self.averaged(definition))
        direction, body = algebra.oriented(body) if isinstance(definition, Mean) else (1, body)
        body, lookups = without_lookups(body, graph)
        plates = list(graph.plates)
        at = (*sorted(body.axes - set(last), key=lambda axis: (plates.index(axis.plate), axis.copy)), *last)
        body, renamed = standardised(body)
        number = 1 + sum(sign.letter == letter for sign in self.signs.values())
        new = Sign(letter, (str(number),), tuple(renamed[axis] for axis in at if axis in renamed), symmetric)
        original = {standard: lookups.get(axis, axis) for axis, standard in renamed.items()}
        sign = self.signs.setdefault(body, new)
        self.given.append(sign.rebuild(tuple(substitute(axis, original) for axis in sign.at)))
        return direction * self.given[-1]

    def mean(self, expr: Expr) -> Expr:
        """E_q of an expression, with a bracket for each part that q makes independent."""
        return self.averages.of(self.averages.analysis.joint.expander.expand(expr))

    def averaged(self, expr: Expr) -> Expr:
        """An expression with each of its means in the brackets that a derivation has. A covariance stays whole."""
        if not isinstance(expr, Mean):
            return expr.rebuild(tuple(map(self.averaged, expr.children))) if expr.children else expr
        if not any(isinstance(node, Mean) for node in walk(expr.body)):
            return self.mean(expr.body)
        if isinstance(expr.body, Sum):
            return total(self.averaged(Mean(expr.body.body)), expr.body.bound)
        known = [factor for factor in factors_of(expr.body) if not factor.names]
        rest = Term.of(*(factor for factor in factors_of(expr.body) if factor.names))
        if known:
            return mul(*known, self.averaged(Mean(rest.expr)))
        sides = [self.averages.algebra.oriented(self._random_part(each)) for each in rest.atoms]
        return mul(*(sign for sign, _ in sides), Mean(mul(*(deviation(side) for _, side in sides))))

    def _random_part(self, side: Expr) -> Expr:
        """One side of a covariance without its known offset, since Cov[c + x, y] = Cov[x, y]."""
        terms = self.averages.algebra.terms(self.averages.algebra.centred(side) or side)
        return sum_of([term for term in terms if self.averages.blocks_in(term.expr)] or terms)
