"""The last step of a derivation: q(g) q(rest | g) in place of the product of the blocks."""

from ppl.conjugacy.refinement import Split
from ppl.graph.model import Graph
from ppl.ir.nodes import exp, log
from ppl.ir.variational import Mean
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, listing
from ppl.render.derivation.story import declared


def refinement(split: Split, graph: Graph) -> Section:
    """State the refined family, how its conditional is solved, and its best factor for the governing numbers."""
    g, rest = declared(graph, split.governing), declared(graph, split.rest)
    joint = log(
        Call("p", declared(graph, [*(v.name for v in graph.of_kind("observed")), *split.governing, *split.rest]))
    )
    conditional, paragraphs = Call("q", rest, given=g), []
    if rest:
        given: Sentence = ("Given ", *listing(g), ", the rest, which is ") if g else ("Taken together, ",)
        words = ("Where it is affordable, q is then refined. ", *given, *listing(rest), "," * bool(g), _how(split))
        paragraphs.append(Paragraph(words))
    if g:
        elbo = Call("L", g)
        equations = (
            Equation(elbo, Mean(joint) + Call("H", (conditional,)) if rest else joint),
            Equation(Call("q", g), exp(elbo), relation="∝"),
        )
        opening = "That has an ELBO of its own, which gives" if rest else "Where it is affordable, q is then refined to"
        held = "It is held on weighted points. The ELBO of the whole is the log of its normaliser."
        paragraphs += [Paragraph((opening, " the best factor for ", *listing(g), ":"), equations), Paragraph((held,))]
    return Section(("Refinement",), tuple(paragraphs))


def _how(split: Split) -> str:
    if split.plate:
        return f" can be integrated by quadrature, for each member of {split.plate!r} apart."
    if split.is_gaussian:
        return " can be solved as one Gaussian, with quadrature over the predictors of any term that is not quadratic."
    return " can be solved exactly, by the same update."
