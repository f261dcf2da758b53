"""Finding the terms that expectation propagation approximates, and the Gaussian model that has sites in their place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.bounds.links import PREDICTOR
from ppl.conjugacy.expand import Expander, multiply_into
from ppl.conjugacy.terms import Term, collect, sum_of
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph, Variable
from ppl.ir import nodes
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import replace_nodes
from ppl.ir.variational import LocalBound, Residual


@dataclass(frozen=True)
class ScalarTerms:
    """Terms ∑_n w_n f_n(η_n) of one variable's density, where each predictor η_n is linear in the Gaussians."""

    variable: str
    predictor: Expr
    function: Expr
    """f, as an expression in `PREDICTOR`."""
    rows: Term
    """The sum over n, with the weights w."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.rows.summed

    def terms_with(self, site: Expr, expander: Expander) -> list[Term]:
        """Return the terms with a quadratic in place of f."""
        return multiply_into(self.rows, [expander.expand(site)])


def scalar_terms(analysis: Analysis) -> list[ScalarTerms]:
    """Return the terms that are not Gaussian, by predictor. A model that has any other kind of term is refused."""
    _require_gaussian(analysis)
    expander, groups = analysis.joint.expander, defaultdict[tuple[str, Expr, Term], list[Expr]](list)
    for variable, terms in analysis.joint.terms.items():
        for term in (term for term in terms if not is_gaussian(term)):
            weights = [atom for atom in term.atoms if isinstance(atom, Ref) and atom.role == "weight"]
            atoms = (atom.exact if isinstance(atom, LocalBound) else atom for atom in term.without(weights).atoms)
            exact = nodes.mul(term.coefficient, *atoms)
            parts = {part: _split(part, expander) for part in _linear_parts(exact, expander)}
            if len(predictors := {predictor for predictor, _ in parts.values()}) != 1 or None in predictors:
                raise _refusal(f"the density of {variable!r} is not a function of one linear predictor")
            function = replace_nodes(exact, {part: line for part, (_, line) in parts.items()})
            groups[variable, predictors.pop() or exact, Term(1.0, tuple(weights), term.summed)].append(function)
    return [ScalarTerms(name, eta, nodes.add(*parts), rows) for (name, eta, rows), parts in groups.items()]


def is_gaussian(term: Term) -> bool:
    return not any(isinstance(atom, LocalBound) for atom in term.atoms)


def _require_gaussian(analysis: Analysis) -> None:
    unknowns = analysis.joint.unknowns.values()
    if points := [unknown.name for unknown in unknowns if unknown.is_point]:
        raise _refusal(f"it cannot keep a point estimate of {listed(points)}")
    gaussians = {name for block in analysis.blocks for name in block.anchored}
    if others := [unknown.name for unknown in unknowns if unknown.name not in gaussians]:
        raise _refusal(f"the posterior of {listed(others)} is not of that kind")
    for block in analysis.blocks:
        partners = [name for other in analysis.blocks if analysis.coupled(block, other) for name in other.variables]
        if partners or block.split:
            raise _refusal(f"{listed([*block.variables, *partners])} cannot be solved as one joint Gaussian")


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"Expectation propagation fits Gaussian variables under terms that each read one linear predictor, but "
        f"{reason}. Leave out `method=`."
    )


def _linear_parts(expr: Expr, expander: Expander) -> Iterator[Expr]:
    """Yield the largest parts that are linear in the unknowns, and any other part that cannot be taken apart."""
    if not expander.mentions_unknown(expr):
        return
    is_entrywise = isinstance(expr, nodes.Apply | nodes.Add | nodes.Mul | nodes.Pow | Residual)
    if _split(expr, expander)[0] or not is_entrywise:
        yield expr
    else:
        for child in expr.children:
            yield from _linear_parts(child, expander)


def _split(expr: Expr, expander: Expander) -> tuple[Expr | None, Expr]:
    """Write a linear expression as a + b η, with b = ±1. Return η, or `None` if it is not linear, and the line."""
    terms = [part for term in expander.expand(expr) for part in expander.opened(term)]
    unknown = [[atom for atom in term.atoms if expander.mentions_unknown(atom)] for term in terms]
    if any(len(atoms) > 1 or not all(isinstance(atom, Ref) for atom in atoms) for atoms in unknown) or not any(unknown):
        return None, expr
    varying = collect((term for term, atoms in zip(terms, unknown, strict=True) if atoms), expr.axes)
    offset = sum_of(term for term, atoms in zip(terms, unknown, strict=True) if not atoms)
    sign = 1.0 if varying[0].coefficient > 0 else -1.0
    return sum_of(Term(sign) * term for term in varying), offset + sign * PREDICTOR


def site_names(number: int) -> tuple[str, ...]:
    """Name the known arrays of a site g (η - c) - τ (η - c)² / 2: its centre c, slope g and precision τ."""
    return tuple(f"site {number} {part}" for part in ("centre", "slope", "precision"))


def with_sites(analysis: Analysis, found: Iterable[ScalarTerms]) -> Analysis:
    """Return the analysis of the Gaussian model in which sites replace these terms. Its blocks are the same."""
    joint, variables = analysis.joint, dict(analysis.graph.variables)
    factors = {name: list(filter(is_gaussian, terms)) for name, terms in joint.terms.items()}
    for number, likelihood in enumerate(found):
        plates, names = tuple(axis.plate for axis in likelihood.axes), site_names(number)
        variables |= {name: Variable(name, "data", plates, likelihood.axes, anonymous=True) for name in names}
        centre, slope, precision = (Ref(name, likelihood.axes) for name in names)
        residual = Residual(likelihood.predictor - centre)
        site = slope * residual - precision * residual * residual / 2
        factors[likelihood.variable] += likelihood.terms_with(site, joint.expander)
    graph = Graph(analysis.graph.name, analysis.graph.plates, variables)
    collected = {name: tuple(collect(terms)) for name, terms in factors.items()}
    return replace(analysis, joint=replace(joint, graph=graph, terms=collected))
