"""What point estimates and sampling say in place of the factorisation and the ELBO."""

from collections.abc import Collection

from ppl.blocks.base.block import Block
from ppl.conjugacy.analysis import Analysis
from ppl.ir.nodes import log
from ppl.ir.variational import Mean
from ppl.render.derivation import overview
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, listing, series
from ppl.render.derivation.presenter import Presenter
from ppl.render.derivation.story import declared


def _has_steps(analysis: Analysis) -> bool:
    """Whether point estimates were asked for. Params alone are presented as part of the ELBO."""
    return bool(analysis.choices.method.estimates or analysis.choices.point)


def _is_sampler(analysis: Analysis) -> bool:
    return any(unknown.is_drawn for unknown in analysis.joint.unknowns.values())


def _is_all_points(analysis: Analysis) -> bool:
    return all(unknown.is_point for unknown in analysis.joint.unknowns.values())


def opening(averages: Averages, presenters: Collection[Presenter]) -> tuple[Section, ...]:
    """What the method seeks."""
    analysis = averages.analysis
    graph, unknowns = analysis.graph, analysis.joint.unknowns.values()
    points = declared(graph, (unknown.name for unknown in unknowns if unknown.is_point))
    if _is_sampler(analysis):
        words = "Each block is drawn from its complete conditional, given the latest values of the rest."
        joins = tuple(overview.reasons(analysis, (each for each in analysis.decisions if each.joined)))
        return (Section(("The sampler",), (Paragraph((words,), items=joins),)),)
    if not _has_steps(analysis):
        return (overview.factorisation(analysis, presenters),)
    if _is_all_points(analysis):
        goal = ("The log joint is maximised over ", *listing(points), ", one block at a time.")
        return (Section(("The objective",), (Paragraph(goal),)),)
    if not points:
        return (overview.factorisation(analysis, presenters),)
    joint = Mean(log(Call("p", declared(graph, analysis.joint.terms))))
    expected = averages.of(term for term in analysis.terms if any(ref.names <= term.names for ref in points))
    steps = "The E step finds q with the points held. The M step holds q, and maximises the terms of "
    objective = Equation(Call("Q", points), averages.algebra.tidy(expected))
    paragraph = Paragraph((steps, joint, " in ", *listing(points), ":"), (objective,))
    return overview.factorisation(analysis, presenters), Section(("The Q function",), (paragraph,))


def heading(block: Block, analysis: Analysis) -> str:
    """What goes before the names of a block's variables."""
    if _is_sampler(analysis):
        return "Complete conditional of "
    if not _has_steps(analysis) or _is_all_points(analysis):
        return "Block "
    kinds = {unknown.is_point for unknown in block.unknowns}
    return "E and M steps for " if len(kinds) > 1 else "M step for " if True in kinds else "E step for "


def closing(averages: Averages, presenters: Collection[Presenter]) -> Section:
    analysis = averages.analysis
    if not (_is_sampler(analysis) or (_has_steps(analysis) and _is_all_points(analysis))):
        return overview.bound(analysis, averages.algebra, presenters)
    steps = series((listing(p.whole_density.arguments, " with ") for p in presenters), " and then ")
    words: Sentence = ("A sweep draws " if _is_sampler(analysis) else "A sweep sets ", *steps, ".")
    for presenter in (presenter for presenter in presenters if presenter.block.split and _is_sampler(analysis)):
        names = listing(presenter.whole_density.arguments)
        words += (" Members of ", *names, " that share a term are drawn one after another.")
    return Section(("The sweep",), (Paragraph(words),))
