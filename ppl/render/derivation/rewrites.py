"""Terms that are not conjugate: the value that the bound takes for each, and names for what their surrogates read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.bounds.links import QUADRATURE
from ppl.ir.functions import HERMITE_NODES
from ppl.ir.nodes import NODES, Apply, Bound, Expr, Max, Mean, Ref, Sum
from ppl.ir.rewrite import transform, walk
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.averages import standardised
from ppl.render.derivation.document import Equation, Paragraph, Relation, Section, Sign


class Rewrites:
    def __init__(self, analysis: Analysis, algebra: Algebra) -> None:
        self.algebra = algebra
        self.signs: dict[Expr, Sign] = {}
        self.terms = [replace(term, atoms=tuple(map(self._with_names, term.atoms))) for term in analysis.terms]
        """Those of the log joint."""

    def _with_names(self, atom: Expr) -> Expr:
        if not isinstance(atom, Bound):
            return atom
        return replace(atom, value=transform(atom.value, self._named), surrogate=transform(atom.surrogate, self._named))

    def _named(self, node: Expr) -> Expr:
        letter = _letter(node)
        if letter is None:
            return node
        definition, axes = standardised(self.algebra.tidy(node))
        if definition not in self.signs:
            number = 1 + sum(sign.letter == letter for sign in self.signs.values())
            self.signs[definition] = Sign(letter, (str(number),), tuple(axes.values()))
        return self.signs[definition].rebuild(tuple(axes))

    def sections(self) -> Iterator[Section]:
        rules: dict[str, dict[Equation, None]] = defaultdict(dict)
        for term in self.terms:
            for bound in (atom for atom in term.atoms if isinstance(atom, Bound)):
                relation: Relation = "≈" if bound.rule == QUADRATURE else "≥" if term.coefficient > 0 else "≤"
                sides = (self.algebra.tidy(side) for side in (Mean(bound.exact), bound.value))
                rules[bound.rule][Equation(next(sides), next(sides), relation=relation)] = None
        if not rules:
            return
        paragraphs = [
            Paragraph((f"By the {rule} rule, the bound takes",), tuple(found)) for rule, found in rules.items()
        ]
        words = (
            "An update takes a conjugate term with the same mean and slope at the current q, "
            "so its right side reads q as it stood before."
        )
        if QUADRATURE in rules:
            words += f" The {HERMITE_NODES} nodes and weights are Gauss-Hermite's, for a standard normal."
        names = tuple(Equation(sign, definition) for definition, sign in self.signs.items())
        paragraphs.append(Paragraph((words + " These are read from that q:" * bool(names),), names, "names"))
        yield Section(("Terms that are not conjugate",), tuple(paragraphs))


def _letter(node: Expr) -> str | None:
    """f for the mean of a predictor, v for a spread about that, g for a quadrature, and M for a maximum."""
    match node:
        case Mean(Ref() | Apply("log")):
            return None
        case Mean(body):
            return "v" if any(isinstance(part, Sign | Mean) for part in walk(body)) else "f"
        case Sum(bound) if any(axis.plate == NODES for axis in bound):
            return "g"
    return "M" if isinstance(node, Max) else None
