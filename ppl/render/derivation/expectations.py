"""The equations that say what each expectation in a derivation equals. A long one is built from shorter ones."""

from collections.abc import Iterable, Iterator
from itertools import product

from ppl.conjugacy.expand import multiply_into
from ppl.conjugacy.terms import Term, sum_of
from ppl.ir.nodes import ZERO, Add, Axis, Expr, Ref, add
from ppl.ir.rewrite import fresh_axis, replace_nodes, walk
from ppl.ir.variational import Mean, Residual
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Call, Definition
from ppl.render.derivation.gates import differing, two_residuals
from ppl.render.derivation.matching import Found, free_axes, standardised, subscripts_of

_SHORT = 8
"""A variance of this many nodes or fewer needs no line of its own."""


def means_in(expr: Expr) -> Iterator[Mean]:
    """The expectations that an expression takes, but not those inside another, nor that of a named density."""
    if isinstance(expr, Mean):
        yield from [] if any(isinstance(node, Call) for node in walk(expr)) else [expr]
    else:
        for child in expr.children:
            yield from means_in(child)


def deviation(expr: Expr) -> Expr:
    """x - E[x]. The expected product of two of these is printed as a variance or a covariance."""
    return Residual(expr - Mean(expr))


class Expectations:
    """A definition for each expectation that some expressions take. One that is a case of another has none."""

    def __init__(self, averages: Averages, exprs: Iterable[Expr]) -> None:
        self._averages, self._tidy = averages, averages.algebra.tidy
        values: dict[Mean, Expr | None] = {}
        pending = [mean for expr in exprs for mean in means_in(expr)][::-1]
        while pending:
            if (mean := self._general(pending.pop())) not in values:
                values[mean] = value = self._value(mean)
                pending += means_in(value or ZERO)
        self._definitions: list[Definition] = []
        for mean, value in values.items():
            if value is not None and not self.definition_of(mean):
                new = Definition(mean, value, self._vector(mean))
                self._definitions = [*(old for old in self._definitions if not self._defines(new, old.left)), new]

    def definition_of(self, mean: Mean) -> Definition | None:
        """The definition that an expectation is a case of. One with no closed form has none."""
        return next((each for each in self._definitions if self._defines(each, mean)), None)

    def _defines(self, definition: Definition, mean: Expr) -> bool:
        """Whether an expectation is a case of a definition, and not one that it rests on, as E[x x′] may on E[x²]."""
        cases = (each for each in means_in(definition.right) if self.subscripts(definition.left, each) is not None)
        is_case = self.subscripts(definition.left, mean) is not None
        return is_case and (mean == definition.left or all(self.subscripts(each, mean) is None for each in cases))

    def subscripts(self, general: Expr, mean: Expr) -> Found | None:
        """The subscripts at which one expectation is another, if the second is a case of the first."""
        reads_no_more = general.children[0].names <= mean.children[0].names
        return subscripts_of(general, mean, self._averages.algebra.is_symmetric) if reads_no_more else None

    def needed_by(self, exprs: Iterable[Expr]) -> list[Definition]:
        """The definitions that some expressions rest on, each before those that it rests on itself."""
        direct = dict.fromkeys(filter(None, (self.definition_of(mean) for e in exprs for mean in means_in(e))))
        return list(dict.fromkeys(part for each in direct for part in (each, *self.needed_by([each.right]))))

    def _general(self, mean: Mean) -> Mean:
        """An expected statistic at any member: a subscript that is looked up in the data becomes an index."""
        body, unknowns = mean.body, self._averages.analysis.joint.unknowns
        reads = list(dict.fromkeys(n for n in walk(body) if isinstance(n, Ref) and n.name in unknowns and n.names))
        subscripts = frozenset[str]().union(*(at.names for ref in reads for at in ref.at))
        is_statistic = not isinstance(body, Add) and not any(isinstance(node, Residual) for node in walk(body))
        if is_statistic and body.names - subscripts <= unknowns.keys():
            free: dict[object, Axis] = {}
            taken = [node for node in walk(body) if isinstance(node, Axis)]

            def index(axis: Axis, at: Expr) -> Expr:
                is_step = isinstance(at, Ref) and at.role == "previous" and len(reads) > 1
                if not at.axes <= body.axes or (len(reads) > 1 and (at.axes & steps or at in taken)) or is_step:
                    return at
                key = at if len(reads) > 1 else axis
                return free.setdefault(key, fresh_axis(axis.plate, [*taken, *steps, *free.values()]))

            steps = {a for n in walk(body) if isinstance(n, Ref) and n.role == "previous" for a in n.axes}
            general = {ref: ref.rebuild(tuple(map(index, unknowns[ref.name].axes, ref.at))) for ref in reads}
            body = replace_nodes(body, general)
        return Mean(self._tidy(standardised(body)[0]))

    def _value(self, mean: Mean) -> Expr | None:
        """The shortest form of an expectation: in the parameters of q, or in other expectations."""
        averages, pair = self._averages, two_residuals(mean.body)
        if len(blocks := averages.blocks_in(mean.body)) == 1 and not averages.formulas[min(blocks)].has_closed_forms:
            return None
        if pair and not all(map(self._is_linear, pair)):
            left, right = map(averages.algebra.centred, pair)
            if left and right:
                return self._covariance(left, right)
            if pair[0] == pair[1]:
                return self._mean_square(pair[0])
        value, raw = averages.value(mean), self._tidy(averages.expected(mean.body))
        if mean in map(self._general, means_in(raw)) or (value and pair and all(map(self._is_linear, pair))):
            return value
        return raw if any(map(differing, walk(raw))) else _shortest(value, raw)

    def _is_linear(self, residual: Expr) -> bool:
        """Whether a residual is linear in joint Gaussians. Then its square has a short form in their covariances."""
        joint = (block for block in self._averages.analysis.blocks if not block.split)
        anchored = frozenset[str]().union(*(block.anchored for block in joint))
        randoms = (list(filter(self._averages.blocks_in, term.atoms)) for term in self._monomials(residual))
        return all(
            len(atoms) <= 1 and all(isinstance(a, Ref) and a.name in anchored for a in atoms) for atoms in randoms
        )

    def _monomials(self, expr: Expr) -> list[Term]:
        return self._averages.analysis.joint.expander.expand(expr.body if isinstance(expr, Residual) else expr)

    def _mean_square(self, residual: Expr) -> Expr:
        """E[(y - f)²] as (y - E[f])² + Var[f], or as y² - 2 y E[f] + E[f²] if that is shorter in all."""
        terms = self._monomials(residual)
        random = [term for term in terms if self._averages.blocks_in(term.expr)]
        known, f = self._tidy(sum_of(t for t in terms if t not in random)), self._tidy(-sum_of(random))
        square = self._tidy(self._averages.expected(Residual(f) * Residual(f)))
        variance = self._covariance(f, f)
        if square.extent[1] <= variance.extent[1] and variance.extent[1] > _SHORT:
            return add(self._tidy(known**2), self._tidy(-2 * known * Mean(f)), square)
        spread = variance if variance.extent[1] <= _SHORT else Mean(deviation(f) * deviation(f))
        return add(self._tidy(Residual(known - Mean(f)) ** 2), spread)

    def _covariance(self, left: Expr, right: Expr) -> Expr:
        """The sum of the covariances of each pair of monomials, each in its shortest form."""
        averages, algebra, parts = self._averages, self._averages.algebra, []
        for a, b in product(*([term.expr for term in self._monomials(side)] for side in (left, right))):
            if averages.blocks_in(a) & averages.blocks_in(b):
                means = sum_of(multiply_into(Term(), [algebra.terms(averages.expected(x)) for x in (a, b)]))
                raw = self._tidy(averages.expected(Residual(a) * Residual(b), over_others=False) - means)
                parts.append(_shortest(averages.value(Mean(deviation(a) * deviation(b))), raw))
        return self._tidy(add(*parts))

    def _vector(self, mean: Mean) -> tuple[Axis, ...]:
        """The free axes of an expectation that are written as a vector's or a matrix's."""
        averages = self._averages
        blocks = (block for block in averages.analysis.blocks if block.name in averages.blocks_in(mean.body))
        plates = averages.algebra.vectors - {plate for block in blocks for plate in block.plates}
        vector = tuple(axis for axis in free_axes(mean) if axis.plate in plates)
        return vector if len(vector) <= 2 else ()


def _shortest(first: Expr | None, second: Expr) -> Expr:
    return first if first is not None and first.extent[1] <= 1.5 * second.extent[1] else second
