"""Terms that are not conjugate: a step for each rewrite, and the log joint in the names that those steps define."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from ppl.conjugacy.bounds import RULES
from ppl.conjugacy.bounds.links import LOG_NORMAL, QUADRATURE
from ppl.conjugacy.terms import Term
from ppl.ir.nodes import add, factors_of, terms_of
from ppl.ir.rewrite import replace_nodes, walk
from ppl.ir.variational import LocalBound, Mean
from ppl.render.derivation import methods
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.designs import Designs
from ppl.render.derivation.document import CONSTANT, Definition, Equation, Lead, Paragraph, Relation, Section
from ppl.render.derivation.gates import given
from ppl.render.derivation.presenter import Presenter
from ppl.render.derivation.quantities import Names

_OPENING = (
    "For each of these, the ELBO takes another value in place of its mean, and an update takes a conjugate stand-in. "
    "The quantities named here are read from q as it stands before that update."
)
_WHERE = Lead("where", alone="For a term that is not conjugate, each update first reads from q")


class Rewrites:
    """The terms of the log joint, with each local bound in named quantities, and the section that defines those."""

    def __init__(self, averages: Averages) -> None:
        self._names, self._algebra, self._tidy = Names(averages), averages.algebra, averages.algebra.tidy
        self._steps: dict[Equation, list[Paragraph]] = {}
        self._rules: set[str] = set()
        self._designs = Designs(averages)
        self.terms = [
            replace(term, atoms=tuple(self._restated(a, term) if isinstance(a, LocalBound) else a for a in term.atoms))
            for term in map(_gated_outside, map(self._designs.gathered, averages.analysis.terms))
        ]
        """The local bounds of the log joint."""

    def _restated(self, bound: LocalBound, term: Term) -> LocalBound:
        known, asked = len(self._names.signs), len(self._names.given)
        joint, rule = self._names.averages.analysis.joint, RULES.get(bound.rule)
        stated = rule.formula(bound, term, joint, self._names) if rule else self._as_written(bound)
        named = self._names.averaged(stated.value)
        varying = add(*filter(joint.expander.mentions_unknown, terms_of(stated.surrogate)))
        sign = -1 if Term.of(self._tidy(bound.exact)).coefficient < 0 else 1
        relation: Relation = "≈" if bound.rule == QUADRATURE else "≥" if sign * term.coefficient > 0 else "≤"
        exact, value, conjugate = (self._tidy(sign * side) for side in (bound.exact, named, varying))
        mean = Equation(Mean(exact), value, relation="=" if stated.rule == LOG_NORMAL else relation)
        stand_in = Equation(exact, add(conjugate, CONSTANT), relation=relation)
        new = list(self._names.signs.items())[known:]
        names = tuple(Definition(sign, body, self._algebra.vector(sign.at)) for body, sign in new)
        signs = {f"{{{each.letter}}}": each for each in reversed(self._names.given[asked:])}
        text = (
            "Likewise," if stated.rule in self._rules else RULES[stated.rule].words if rule else f"By the {bound.rule},"
        )
        words = tuple(signs.get(part, part) for part in re.split(r"({.})", text))
        self._rules.add(stated.rule)
        step = [Paragraph(words, (mean,), "bounds"), Paragraph(("The stand-in is",), (stand_in,), "stand-in")]
        self._steps.setdefault(
            mean, step + [Paragraph((Lead("where", alone="and") if known else _WHERE,), names, "names")] * bool(names)
        )
        return replace(bound, value=named, surrogate=bound.value + varying - Mean(varying))

    def _as_written(self, bound: LocalBound) -> LocalBound:
        """A bound that has no rule, with a name for each mean that it reads from q."""
        means = {node: self._names("μ", node) for node in walk(bound.surrogate) if isinstance(node, Mean)}
        return replace(bound, value=replace_nodes(bound.value, means), surrogate=replace_nodes(bound.surrogate, means))

    def sections(self) -> Iterator[Section]:
        if vectors := self._designs.definitions:
            words = "The members that a predictor picks by name are read through"
            yield Section(("The design",), (Paragraph((words,), vectors, "names"),))
        if self._steps:
            steps = (paragraph for step in self._steps.values() for paragraph in step)
            yield Section(("Terms that are not conjugate",), (Paragraph((_OPENING,)), *steps))

    def closing(self, presenters: Collection[Presenter]) -> Section:
        """The last section. A method that names a `presenter` of its own supplies `terms`, `sections` and this."""
        return methods.closing(self._names.averages, presenters)


def _gated_outside(term: Term) -> Term:
    """A term with the comparisons that gate its local bounds taken out of them, so that their guards can go."""
    for bound in (atom for atom in term.atoms if isinstance(atom, LocalBound)):
        gates = [factor for factor in factors_of(bound.exact) if given(factor, factor) != factor]
        term = term.without([bound]).times(*gates, given(bound, *gates))
    return term
