"""Multiplying a log density out into terms. Only the parts that mention an unknown are opened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from ppl.conjugacy.identities import Gate, Identities, Summand
from ppl.conjugacy.terms import Term, canonical_binders, collect, sum_of
from ppl.conjugacy.unknown import Unknown, states_of
from ppl.errors import ModelError, listed
from ppl.ir import nodes
from ppl.ir.nodes import ONE, ZERO, Apply, Binder, Delta, Expr, Pow, Ref, base_and_exponent, log, power
from ppl.ir.rewrite import replace_nodes
from ppl.ir.variational import LocalBound, Residual

MOST_TERMS = 100_000
# A few selectors gate a whole density. More stay within its sums and products, where they meet two at a time.
FEW_SELECTORS = 3
# Any other function of Bernoullis is written out for each of their joint states.
MOST_SWITCHES = 10
_POLYNOMIAL = (nodes.Add, nodes.Mul, nodes.Sum, nodes.SumWithin, Residual)


class Expander(Identities):
    """Multiplies out expressions in the unknowns of one log joint, and remembers the results."""

    def __init__(self, unknowns: Mapping[str, Unknown]) -> None:
        self.unknowns = unknowns
        self._expanded: dict[Expr, list[Term]] = {}

    def mentions_unknown(self, expr: Expr) -> bool:
        return not self.unknowns.keys().isdisjoint(expr.names)

    def is_selector(self, ref: Ref) -> bool:
        return ref.role == "value" and ref.name in self.unknowns and self.unknowns[ref.name].is_selector

    def states(self, selector: Ref) -> str:
        return states_of(self.unknowns[selector.name])

    def uncertain(self, expr: Expr) -> bool:
        """Whether it mentions an unknown that is no point."""
        return any(not self.unknowns[name].is_point for name in expr.names & self.unknowns.keys())

    def expand(self, expr: Expr) -> list[Term]:
        """Terms whose atoms are known expressions, indicators, whole residuals and functions of unknowns."""
        if expr not in self._expanded:
            selectors = list(dict.fromkeys(self.selectors(expr)))
            is_crowded = len(selectors) > FEW_SELECTORS and isinstance(expr, _POLYNOMIAL)
            terms = self._gated(expr, selectors) if selectors and not is_crowded else self._open(expr)
            self._expanded[expr] = collect(map(self._merge_powers, terms), expr.axes)
        return self._expanded[expr]

    def normal_form(self, expr: Expr) -> Expr:
        return canonical_binders(sum_of(self.expand(expr)))

    def opened(self, term: Term) -> list[Term]:
        """The term with its surrogates and residuals multiplied out."""
        if bounds := [atom for atom in term.atoms if isinstance(atom, LocalBound)]:
            return [part for whole in self.with_surrogates(term, bounds) for part in self.opened(whole)]
        residuals = [atom for atom in term.atoms if isinstance(atom, Residual) and self.mentions_unknown(atom)]
        return multiply_into(term.without(residuals), [self.expand(residual.body) for residual in residuals])

    def with_surrogates(self, term: Term, bounds: list[LocalBound]) -> list[Term]:
        return multiply_into(term.without(bounds), [self.expand(bound.surrogate) for bound in bounds])

    def _gated(self, expr: Expr, selectors: list[Ref]) -> list[Term]:
        """Gate on the first selector. A Bernoulli's two states are written out, and what they share is not gated."""
        switches = [ref.name for ref in selectors if self.unknowns[ref.name].states is None]
        if len(switches) > MOST_SWITCHES:
            raise ModelError(
                f"One function reads {len(switches)} Bernoulli variables ({listed(switches)}), and the joint states of "
                f"at most {MOST_SWITCHES} are summed over. Put them on a plate, and use ppl.sum."
            )
        if (selector := selectors[0]).name not in switches:
            gate = self.gate(selector, expr.axes)
            return [(Term.of(gate.indicator) * term).over(gate.axes) for term in self.expand(gate.given(expr))]
        is_off, is_on = Gate(selector, ZERO), Gate(selector, ONE)
        off, on = (collect(self.expand(gate.given(expr)), expr.axes) for gate in (is_off, is_on))
        gated = [Term.of(is_off.indicator) * term for term in off if term not in on]
        return gated + [term if term in off else Term.of(is_on.indicator) * term for term in on]

    def _open(self, expr: Expr) -> list[Term]:
        if isinstance(expr, nodes.Mul):
            return multiply_into(Term(), [self.expand(factor) for factor in expr.factors])
        if not self.mentions_unknown(expr):
            return [Term.of(expr)]
        if isinstance(expr, Residual):
            return [Term.of(Residual(self.normal_form(expr.body)))]
        if self.is_linear(expr):
            return [term for summand in self.summands(expr) for term in self._open_summand(summand)]
        if branches := self._branches(expr):
            return self.expand(branches)
        match expr:
            case Pow(base, exponent):
                return self._open_power(base, exponent)
            case Apply("log", (argument,)):
                return self._open_log(argument)
            case Apply(function, arguments):
                return [Term.of(nodes.apply(function, *map(self.normal_form, arguments)))]
        return [Term.of(expr)]

    def _open_summand(self, summand: Summand) -> list[Term]:
        body, over, parent = summand
        if parent is not None:
            body *= Delta(parent, Ref(over[0].plate, over, "parent")) * Ref(over[0].plate, over, "weight")
        return [term.over(over) for term in self.expand(body)] if over else self.expand(body)

    def _branches(self, expr: Expr) -> Expr | None:
        """f(where(c, a, b)) as where(c, f(a), f(b)), if a known condition chooses between unknowns."""
        pending = list(expr.children) if isinstance(expr, Pow | Apply | Binder) else []
        while pending:
            node = pending.pop()
            if isinstance(node, Apply) and node.function == "where" and self.mentions_unknown(node):
                condition, *choices = node.arguments
                if condition.axes <= expr.axes and not self.mentions_unknown(condition):
                    return nodes.where(condition, *(replace_nodes(expr, {node: choice}) for choice in choices))
            pending += node.children
        return None

    def _monomial(self, expr: Expr) -> tuple[Expr, list[Expr]] | None:
        """The known part and the other factors, if `expr` is one product."""
        terms = self.expand(expr)
        if len(terms) != 1 or terms[0].summed:
            return None
        unknown = [atom for atom in terms[0].atoms if self.mentions_unknown(atom)]
        return terms[0].without(unknown).expr, unknown

    def is_positive(self, atom: Expr) -> bool:
        if isinstance(atom, Pow):
            return self.is_positive(atom.base)
        if isinstance(atom, Ref):
            return self.unknowns[atom.name].support.low >= 0
        if isinstance(atom, nodes.Sum):
            return self.is_positive(atom.body)
        return isinstance(atom, Apply) and atom.function == "exp"

    def _open_power(self, base: Expr, exponent: float) -> list[Term]:
        monomial = self._monomial(base)
        if monomial and all(map(self.is_positive, monomial[1])):
            known, unknown = monomial
            raised = [power(own, times * exponent) for own, times in map(base_and_exponent, unknown)]
            return [Term.of(power(known, exponent), *raised)]
        if exponent == 2:
            return multiply_into(Term(), [self.expand(base)] * 2)
        return [Term.of(power(self.normal_form(base), exponent))]

    def _open_log(self, argument: Expr) -> list[Term]:
        monomial = self._monomial(argument)
        if not monomial or not all(map(self.is_positive, monomial[1])):
            return [Term.of(log(self.normal_form(argument)))]
        terms = [Term.of(log(monomial[0]))]
        for base, exponent in map(base_and_exponent, monomial[1]):
            logs = self.expand(base.arguments[0]) if isinstance(base, Apply) else [Term.of(log(base))]
            terms += [Term(exponent) * term for term in logs]
        return terms

    def _merge_powers(self, term: Term) -> Term:
        """Real unknowns stay repeated, since a product of two is one statistic whatever their subscripts."""
        merged = [
            atom
            for atom in term.atoms
            if self.mentions_unknown(atom)
            and isinstance(atom, Ref | Pow | Apply)
            and not (isinstance(atom, Ref) and self.unknowns[atom.name].is_real)
        ]
        exponents = defaultdict[Expr, float](float)
        for base, exponent in map(base_and_exponent, merged):
            exponents[base] += exponent
        rates = [base for base in exponents if isinstance(base, Apply) and base.function == "exp"]
        if [exponents[rate] for rate in rates] not in ([], [1.0]):
            joined = nodes.add(*(exponents.pop(rate) * rate.children[0] for rate in rates))
            exponents[nodes.exp(self.normal_form(joined))] = 1.0
        return term.without(merged).times(*(power(base, exponent) for base, exponent in exponents.items()))


def multiply_into(term: Term, sums: Iterable[list[Term]]) -> list[Term]:
    """Multiply sums of terms into `term`, inside its summed axes."""

    def multiply(left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > MOST_TERMS:
            names = listed(sorted(frozenset[str]().union(*(part.names for part in right))), most=6)
            raise ModelError(
                f"A density that reads {names} multiplies out to over {MOST_TERMS:,} terms. Put like variables on a "
                "plate, and use ppl.sum."
            )
        return [a * b for a in left for b in right]

    return [product.over(term.summed) for product in reduce(multiply, sums, [replace(term, summed=())])]
