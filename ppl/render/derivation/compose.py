"""Putting the derivation in order: the story, the log joint, q, each block, the sweep and the bound."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.batches import batching_of
from ppl.conjugacy.collapse import collapse_of
from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import Apply, Axis, Expr, Mean, Ref, add, log
from ppl.ir.rewrite import walk
from ppl.render.derivation import methods, overview
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.collapsed import Collapsed
from ppl.render.derivation.counts import Counts
from ppl.render.derivation.document import CONSTANT, Call, Equation, Paragraph, Section, Sign, Statement, listing
from ppl.render.derivation.formulas import role_sign
from ppl.render.derivation.notation import Notation, symmetric_matrices
from ppl.render.derivation.presenter import Presenter, presenter_for
from ppl.render.derivation.rewrites import Rewrites
from ppl.render.derivation.stochastic import estimated, minibatches
from ppl.render.derivation.story import story
from ppl.render.derivation.writers import Document

_SPECIAL_FUNCTIONS = {
    "digamma": "Here ψ is the digamma function, the derivative of log Γ.",
    "multidigamma": "Here Γ with a subscript is the multivariate gamma function, and ψ the derivative of its log.",
}


def compose(analysis: Analysis) -> Document:
    algebra = Algebra(_vector_plates(analysis), symmetric_matrices(analysis.graph))
    presenters: dict[str, Presenter] = {}
    averages = Averages(analysis, algebra, presenters)
    # A rewrite may read a selector's probabilities, whose names do not depend on the rewritten terms.
    presenters |= {block.name: presenter_for(block, averages, []) for block in analysis.blocks}
    rewrites = Rewrites(averages)
    batching = batching_of(analysis) if analysis.choices.method.takes_minibatches else None
    for block in analysis.blocks:
        terms = estimated(rewrites.terms, block, batching) if batching else rewrites.terms
        presenters[block.name] = presenter_for(block, averages, terms)
    sections = (
        story(analysis.graph),
        overview.log_joint(analysis, algebra),
        *rewrites.sections(),
        *([minibatches(batching)] if batching else []),
        *(_collapsed if analysis.choices.method.collapses else _uncollapsed)(presenters, averages, rewrites),
    )
    signs = (sign for section in sections for sign in _signs(section))
    lagged = {name: lag for presenter in presenters.values() for name, lag in presenter.lagged.items()}
    return Document(analysis.graph.name, sections, Notation(analysis.graph, algebra, signs, lagged))


def _uncollapsed(presenters: Mapping[str, Presenter], averages: Averages, rewrites: Rewrites) -> Iterator[Section]:
    yield from methods.opening(averages, presenters.values())
    yield from _blocks(presenters, averages, rewrites)
    yield methods.closing(averages, presenters.values())


def _collapsed(presenters: Mapping[str, Presenter], averages: Averages, rewrites: Rewrites) -> Iterator[Section]:
    collapsed = Collapsed(collapse_of(averages.analysis), averages, rewrites.terms)
    yield collapsed.opening()
    yield from collapsed.updates()
    yield from _blocks({block.name: presenters[block.name] for block in collapsed.collapse.others}, averages, rewrites)
    yield collapsed.closing()


def _blocks(presenters: Mapping[str, Presenter], averages: Averages, rewrites: Rewrites) -> Iterator[Section]:
    """An expectation is worked out under its block, or under the first update that needs it if it spans several."""
    updates = {name: Section((), tuple(presenter.paragraphs())) for name, presenter in presenters.items()}
    counts = Counts(statement for update in updates.values() for statement in update.statements())
    needed = {name: _means(update.statements(), averages) for name, update in updates.items()}
    named = [mean for definition in rewrites.definitions for mean in averages.used_in(definition)]
    for mean in named:
        needed[next(name for name in presenters if name in averages.blocks_in(mean.body))].append(mean)
    for_bound = averages.used_in(averages.of(rewrites.terms))
    pending = dict.fromkeys([*(mean for means in needed.values() for mean in means), *for_bound])
    unexplained = dict(_SPECIAL_FUNCTIONS)
    for name, presenter in presenters.items():
        refs = presenter.whole_density.arguments
        own_terms = add(presenter.tidy(sum_of(presenter.own_terms)), CONSTANT)
        terms = Equation(log(Call("p", refs, given=(Call("rest", ()),))), own_terms)
        paragraphs = [Paragraph(("The terms that mention ", *listing(refs), " are"), (terms,), "terms")]
        paragraphs += [replace(p, statements=tuple(counts.shortened(p.statements))) for p in updates[name].paragraphs]
        mixed = [mean for mean in pending if mean in needed[name] and len(averages.blocks_in(mean.body)) > 1]
        own = [mean for mean in pending if averages.blocks_in(mean.body) == {name}]
        pending = {mean: None for mean in pending if mean not in mixed + own}
        for words, means in (("where", mixed), ("The other blocks and the bound take from it", own)):
            if equations := tuple(_expectations(means, averages)):
                paragraphs.append(Paragraph((words,), equations, "expectations"))
        applied = {
            n.function for p in paragraphs for e in _sides(p.statements) for n in walk(e) if isinstance(n, Apply)
        }
        paragraphs += [Paragraph((unexplained.pop(function),)) for function in sorted(applied & unexplained.keys())]
        title = methods.heading(presenter.block, averages.analysis), *listing(refs, ", "), f": {presenter.block.family}"
        yield Section(title, tuple(paragraphs), name)


def _sides(statements: Iterable[Statement]) -> Iterator[Expr]:
    return (statement.right for statement in statements if isinstance(statement, Equation))


def _means(statements: Iterable[Statement], averages: Averages) -> list[Mean]:
    return list(dict.fromkeys(mean for side in _sides(statements) for mean in averages.used_in(side)))


def _expectations(means: list[Mean], averages: Averages) -> Iterator[Equation]:
    for mean in sorted(means, key=lambda mean: sum(1 for _ in walk(mean))):
        if (value := averages.value(mean)) is not None:
            blocks = (block for block in averages.analysis.blocks if block.name in averages.blocks_in(mean.body))
            plates = averages.algebra.vectors - {plate for block in blocks for plate in block.plates}
            axes = dict.fromkeys(node for node in walk(mean) if isinstance(node, Axis) and node in mean.axes)
            vector = tuple(axis for axis in axes if axis.plate in plates)
            yield Equation(mean, value, vector if len(vector) <= 2 else ())


def _vector_plates(analysis: Analysis) -> frozenset[str]:
    """Those along which a Gaussian is joint, unless their members are picked out one at a time."""
    variables = analysis.graph.variables.values()
    real = ((block, unknown) for block in analysis.blocks for unknown in block.unknowns if unknown.is_real)
    joint = {axis.plate for block, unknown in real for axis in unknown.axes if axis not in block.batch_axes}
    joint |= {d.event[0].plate for v in variables for d in v.distributions if len(d.event) == 2}
    picked = {v.ranges_over for v in variables} | {v.plates[-1] for v in variables if v.first}
    picked |= {
        axis.plate for unknown in analysis.joint.unknowns.values() if unknown.is_selector for axis in unknown.axes
    }
    return frozenset(joint - picked - {plate.name for plate in analysis.graph.plates.values() if plate.within})


def _signs(section: Section) -> Iterator[Sign]:
    exprs = [part for paragraph in section.paragraphs for part in paragraph.words if isinstance(part, Expr)]
    for s in section.statements():
        exprs += [s.left, s.right] if isinstance(s, Equation) else [s.mean, s.covariance, s.precision, s.potential]
    for node in (node for expr in exprs for node in walk(expr)):
        if sign := node if isinstance(node, Sign) else role_sign(node) if isinstance(node, Ref) else None:
            yield sign
