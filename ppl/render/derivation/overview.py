"""The sections that concern the whole model: the log joint, the form of q, and the sweep with its ELBO."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.elbo import sum_over_members
from ppl.conjugacy.partition import Decision
from ppl.conjugacy.terms import sum_of
from ppl.graph.model import Graph
from ppl.ir.nodes import Axis, Expr, Ref, add, log, mul, total, where
from ppl.ir.rewrite import walk
from ppl.ir.variational import Mean
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, listing, series
from ppl.render.derivation.presenter import Presenter
from ppl.render.derivation.story import declared

BOUND = Call("bound", ())


def log_joint(analysis: Analysis, algebra: Algebra) -> Section:
    """The log joint, one variable's density a line."""
    graph, factors, equations = analysis.graph, analysis.joint.terms, []
    for name, terms in factors.items():
        read = frozenset[str]().union(*(term.names for term in terms))
        parents = declared(graph, read & {*factors, *analysis.joint.unknowns} - {name})
        equations.append(Equation(log(Call("p", (Ref(name),), given=parents)), algebra.tidy(sum_of(terms))))
    words: Sentence = ()
    if dropped := [Ref(v.name) for v in graph.of_kind("latent", "observed") if v.name not in factors]:
        words += ("No observation depends on ", *listing(dropped), ", which can be left out. ")
    words += tuple(_legend(equation.right for equation in equations))
    paragraph = Paragraph((*words, "The log joint is the sum of"), tuple(equations), "joint")
    return Section(("The log joint",), (paragraph,))


def _legend(sides: Iterable[Expr]) -> Iterator[str | Expr]:
    refs = (node for side in sides for node in walk(side) if isinstance(node, Ref))
    for ref in dict.fromkeys(ref.rebuild(()) for ref in refs):
        match ref:
            case Ref(name, _, "seen"):
                yield from (ref, " is 1 where ", Ref(name), " is seen, and 0 in its gaps. ")
            case Ref(name, _, "needed"):
                yield from (ref, " is 1 where some observation depends on ", Ref(name), ". Elsewhere it is predicted ")
                yield from ("after the fit, and a fixed density holds its place. ",)
            case Ref(name, _, "given"):
                yield from (where(Ref(name, (), "seen"), ref, Ref(name)), " is the data ", ref, " where it is seen, ")
                yield from ("and the latent ", Ref(name), " in its gaps. ")
            case Ref(plate, _, "weight"):
                yield from (ref, f" is how many times each {plate} counts. ")


def factorisation(analysis: Analysis, presenters: Collection[Presenter]) -> Section:
    """The form of q, and why its blocks are as they are."""
    graph, unknowns = analysis.graph, analysis.joint.unknowns.values()
    paragraphs = []
    if latent := declared(graph, (unknown.name for unknown in unknowns if not unknown.is_point)):
        factors = (total(p.density, p.block.batch_axes) for p in presenters if p.density.arguments)
        form = Equation(Call("q", latent), mul(*factors))
        if isinstance(form.right, Call):
            opening = Paragraph(("The posterior ", form.left, " is sought as one factor."))
        else:
            opening = Paragraph(("The posterior is sought in the form",), (form,))
        paragraphs.append(replace(opening, items=(*reasons(analysis, analysis.decisions), *_splits(analysis))))
        if analysis.is_exact:
            paragraphs.append(Paragraph(("It cuts no dependence, so q is the exact posterior.",)))
    else:
        paragraphs.append(Paragraph(("Nothing has a spread, so the ELBO is the log joint itself.",)))
    if governing := declared(graph, analysis.choices.governing):
        paragraphs.append(Paragraph(("All of that is for a given ", *listing(governing), ".")))
    if points := declared(graph, {each.name for each in unknowns if each.is_point} - {*analysis.choices.governing}):
        paragraphs.append(Paragraph(("The ELBO is maximised over ", *listing(points), " too." if latent else ".")))
    return Section(("The factorisation",), tuple(paragraphs))


def reasons(analysis: Analysis, decisions: Iterable[Decision]) -> Iterator[Sentence]:
    """A sentence for each reason that variables were joined in one block, or kept apart."""
    graph, unknowns = analysis.graph, analysis.joint.unknowns
    pairs: dict[tuple[bool, str], list[Sentence]] = defaultdict(list)
    for decision in decisions:
        sides = (decision.left, decision.right)
        if decision.joined or not any(all(unknowns[name].is_point for name in side) for side in sides):
            left, right = (_group(graph, side) for side in sides)
            pairs[decision.joined, decision.reason].append((*left, " with " if decision.joined else " from ", *right))
    refs = {repr(name): Ref(name) for name in unknowns}
    for (joined, reason), found in pairs.items():
        why = (refs.get(part, part) for part in re.split(f"({'|'.join(map(re.escape, refs))})", reason))
        yield ("It joins " if joined else "It splits ", *series(found), ", because ", *why, ".")


def _splits(analysis: Analysis) -> Iterator[Sentence]:
    graph = analysis.graph
    for block in (block for block in analysis.blocks if block.split):
        along: Sentence = listing(Axis(axis.plate) for axis in block.split)
        yield ("It splits ", *_group(graph, block.variables), " along ", *along, ", although terms couple its members.")


def _group(graph: Graph, names: Iterable[str]) -> Sentence:
    refs = declared(graph, names)
    return refs if len(refs) == 1 else ("(", *listing(refs, ", "), ")")


def bound(analysis: Analysis, algebra: Algebra, presenters: Collection[Presenter]) -> Section:
    """The order of a sweep, and the ELBO with each block's entropy."""
    steps: list[Sentence] = []
    entropies: dict[Expr, Expr | None] = {}
    for presenter in presenters:
        points = [unknown.ref.rebuild(()) for unknown in presenter.unknowns if unknown.is_point]
        latent = tuple(ref for ref in presenter.whole_density.arguments if ref not in points)
        steps.append(listing([*([Call("q", latent)] if latent else []), *points], " with "))
        if latent:
            each = presenter.entropy()
            whole = each and algebra.tidy(
                sum_over_members(presenter.block, analysis.joint).times(algebra.tidy(each)).expr
            )
            entropies[Call("H", (Call("q", latent),))] = whole
    joint = log(Call("p", declared(analysis.graph, analysis.joint.terms)))
    equations = [Equation(BOUND, add(Mean(joint) if entropies else joint, *entropies))]
    equations += [Equation(left, right) for left, right in entropies.items() if right is not None]
    words: Sentence = ("A sweep updates ", *series(steps, " and then "), ". ") if steps else ()
    if analysis.overshooting:
        words += ("Where a whole update would lower the ELBO, only part of the step is taken. ",)
    words += ("The ELBO is the expected log joint, plus the entropies:",)
    return Section(("The sweep and the bound",), (Paragraph(words, tuple(equations), "bound"),))
