"""Putting the derivation in order: the story, the log joint, q, each block, the sweep and the ELBO."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.batches import batching_of
from ppl.conjugacy.collapse import collapse_of
from ppl.conjugacy.refinement import Split
from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import Apply, Delta, Expr, Ref, add, log
from ppl.ir.rewrite import walk
from ppl.render.derivation import methods, overview
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.collapsed import CollapsedPresenter
from ppl.render.derivation.counts import Counts
from ppl.render.derivation.document import (
    CONSTANT,
    Call,
    Equation,
    Lead,
    Paragraph,
    Section,
    Sentence,
    Sign,
    listing,
    sides,
)
from ppl.render.derivation.expectations import Expectations
from ppl.render.derivation.mirrors import written_once
from ppl.render.derivation.notation import Notation, role_sign, symmetric_matrices
from ppl.render.derivation.others import Coincidences
from ppl.render.derivation.predictors import with_named_predictors
from ppl.render.derivation.presenter import Presenter, presenter_for
from ppl.render.derivation.refinement import refinement
from ppl.render.derivation.rewrites import Rewrites
from ppl.render.derivation.stochastic import estimated, minibatches
from ppl.render.derivation.story import declared, story
from ppl.render.derivation.subject import Subject

_TAKEN = Lead("The updates take from it", alone="Its expectations are")
_SPECIAL_FUNCTIONS = {
    "digamma": "Here ψ is the digamma function, the derivative of log Γ.",
    "multidigamma": "Here Γ with a subscript is the multivariate gamma function, and ψ the derivative of its log.",
    "log1mexp": "Here log1mexp(x) is log(1 − exp x).",
    "log_gamma_cdf": "Here log_gamma_cdf(a, u) is log P(X ≤ exp u) for X ∼ Gamma(a, 1).",
    "log_gamma_sf": "Here log_gamma_sf(a, u) is log P(X > exp u) for X ∼ Gamma(a, 1).",
    "log_beta_cdf": "Here log_beta_cdf(a, b, u) is log P(X ≤ sigmoid u) for X ∼ Beta(a, b).",
}


@dataclass(frozen=True)
class Document:
    """A derivation, ready for any of its writers."""

    subject: Subject
    sections: tuple[Section, ...]
    """Every equation, in full. The writers of code read these."""
    printed: tuple[Section, ...]
    """The same sections for a reader: a block that mirrors another only says so, and long predictors have names."""
    notation: Notation
    expectations: Expectations
    expected_log_joint: Expr
    start: tuple[Equation, ...]
    """A first value for each parameter of q."""
    ruled_out: tuple[Expr, ...]
    """Known arrays that the equations take to be 0 everywhere."""

    @property
    def title(self) -> str:
        return self.subject.analysis.graph.name


def compose(subject: Subject, split: Split | None = None) -> Document:
    """Derive everything that a document says. With a `split`, that ends in a refinement."""
    analysis, joint = subject.analysis, subject.analysis.joint
    graph = analysis.graph
    algebra = Algebra(graph, _vector_plates(analysis), symmetric_matrices(graph), joint.weighted | joint.unused)
    presenters: dict[str, Presenter] = {}
    averages = Averages(analysis, algebra, presenters, Coincidences(graph, subject.data))
    # A rewrite may read a selector's probabilities, whose names do not depend on the rewritten terms.
    presenters |= {block.name: presenter_for(block, averages, []) for block in analysis.blocks}
    own = analysis.choices.method.presenter
    rewrites: Rewrites = resolve_name(own)(averages) if own else Rewrites(averages)
    batching = batching_of(analysis) if analysis.choices.method.takes_minibatches else None
    for block in analysis.blocks:
        terms = estimated(rewrites.terms, block, batching) if batching else rewrites.terms
        presenters[block.name] = presenter_for(block, averages, terms)
    body = [
        overview.log_joint(analysis, algebra),
        *rewrites.sections(),
        *([minibatches(batching)] if batching else []),
        *(_collapsed if analysis.choices.method.collapses else _uncollapsed)(presenters, averages, rewrites),
    ]
    expected = algebra.tidy(averages.of(rewrites.terms))
    expectations = Expectations(averages, [*_right_sides(body, "names", "update", "bounds", "bound"), expected])
    ruled_out = tuple(averages.coincidences.ruled_out)
    opening = story(graph, subject.numbers, [*subject.notes, *map(_assumption, ruled_out)])
    sections = (opening, *_explained(_with_expectations(body, expectations, expected, averages)))
    printed = tuple(with_named_predictors(written_once(sections, algebra), averages))
    printed += (refinement(split, graph),) if split else ()
    start = tuple(equation for presenter in presenters.values() for equation in presenter.start())
    signs = [sign for section in (*sections, *printed) for sign in _signs(section)]
    lagged = {name: lag for presenter in presenters.values() for name, lag in presenter.lagged.items()}
    notation = Notation(algebra, signs, lagged, subject.letters([equation.left for equation in start]))
    return Document(subject, sections, printed, notation, expectations, expected, start, (*subject.zeros, *ruled_out))


def _uncollapsed(presenters: Mapping[str, Presenter], averages: Averages, rewrites: Rewrites) -> Iterator[Section]:
    yield from methods.opening(averages, presenters.values())
    yield from _blocks(presenters, averages)
    yield rewrites.closing(presenters.values())


def _collapsed(presenters: Mapping[str, Presenter], averages: Averages, rewrites: Rewrites) -> Iterator[Section]:
    collapsed = CollapsedPresenter(collapse_of(averages.analysis), averages, rewrites.terms)
    yield collapsed.opening()
    yield from collapsed.updates()
    yield from _blocks({block.name: presenters[block.name] for block in collapsed.collapse.others}, averages)
    yield collapsed.closing()


def _blocks(presenters: Mapping[str, Presenter], averages: Averages) -> Iterator[Section]:
    """A section for each block: its complete conditional, and its update."""
    analysis = averages.analysis
    updates = {name: Section((), tuple(presenter.paragraphs())) for name, presenter in presenters.items()}
    counts = Counts(statement for update in updates.values() for statement in update.statements("update"))
    for name, presenter in presenters.items():
        refs = declared(analysis.graph, presenter.block.variables)
        read = frozenset[str]().union(*(term.names for term in presenter.own_terms)) - {*presenter.block.variables}
        blanket = declared(analysis.graph, read & {*analysis.joint.terms, *analysis.joint.unknowns})
        words: Sentence = ("The Markov blanket is ", *listing(blanket), ", and the") if blanket else ("The",)
        own_terms = add(presenter.tidy(sum_of(presenter.own_terms)), CONSTANT)
        conditional = Equation(log(Call("p", refs, given=(Call("rest", ()),))), own_terms)
        paragraphs = [Paragraph((*words, " complete conditional is"), (conditional,), "terms")]
        paragraphs += [
            replace(each, statements=tuple(counts.shortened(each.statements))) if each.role == "update" else each
            for each in updates[name].paragraphs
        ]
        title = methods.heading(presenter.block, analysis), *listing(refs, ", "), f": {presenter.block.family}"
        yield Section(title, tuple(paragraphs), name, refs)


def _with_expectations(
    sections: list[Section], expectations: Expectations, expected_log_joint: Expr, averages: Averages
) -> Iterator[Section]:
    """Work each expectation out under its block or, if it spans several, in the first section that needs it.

    Those that no update needs come after the ELBO.
    """
    needed = [expectations.needed_by(_right_sides([section], "names", "update")) for section in sections]
    pending = {each: averages.blocks_in(each.left.children[0]) for definitions in needed for each in definitions}
    in_bound = [expected_log_joint, *_right_sides(sections, "bounds", "bound")]
    last = tuple(each for each in expectations.needed_by(in_bound) if each not in pending)
    for section, definitions in zip(sections, needed, strict=True):
        mixed = [each for each in definitions if each in pending and len(pending[each]) != 1]
        own = sorted((each for each in pending if pending[each] == {section.block}), key=lambda each: each.left.extent)
        more = []
        for words, equations in (("where", mixed), (_TAKEN, own)):
            more += [Paragraph((words,), tuple(equations), "expectations")] if equations else []
            pending = {each: blocks for each, blocks in pending.items() if each not in equations}
        if last and any(section.statements("bound")):
            more.append(Paragraph(("Besides the expectations above, it takes",), last, "bound terms"))
        yield replace(section, paragraphs=(*section.paragraphs, *more))


def _explained(sections: Iterable[Section]) -> Iterator[Section]:
    """The sections, with a line on each special function after the first block that uses it."""
    unexplained = dict(_SPECIAL_FUNCTIONS)
    for section in sections:
        nodes = (node for side in _right_sides([section]) if section.block for node in walk(side))
        applied = {node.function for node in nodes if isinstance(node, Apply)}
        lines = (Paragraph((unexplained.pop(function),)) for function in sorted(applied & unexplained.keys()))
        yield replace(section, paragraphs=(*section.paragraphs, *lines))


def _right_sides(sections: Iterable[Section], *roles: str) -> list[Expr]:
    statements = (statement for section in sections for statement in section.statements(*roles))
    return [statement.right for statement in statements if isinstance(statement, Equation)]


def _assumption(zero: Expr) -> Sentence:
    """The words that say that a coincidence never occurs."""
    if isinstance(zero, Delta):
        return "The updates take it that ", zero.left, " and ", zero.right, " differ in every row."
    return "The updates take it that ", zero, " = 0."


def _vector_plates(analysis: Analysis) -> frozenset[str]:
    """The plates that a multivariate distribution is over, and those of coordinates along which a Gaussian is joint.

    A plate whose members are picked out, or hold rows of data, is not one of coordinates.
    """
    graph, variables = analysis.graph, analysis.graph.variables.values()
    real = ((block, unknown) for block in analysis.blocks for unknown in block.unknowns if unknown.is_real)
    joint = {axis.plate for block, unknown in real for axis in unknown.axes if axis not in block.batch_axes}
    events = {d.event[0].plate for v in variables for d in v.distributions if len(d.event) == 2}
    rows = {plate for variable in graph.of_kind("observed") for plate in variable.plates}
    picked = {v.ranges_over for v in variables}
    picked |= {axis.plate for each in analysis.joint.unknowns.values() if each.is_selector for axis in each.axes}
    ordered = {v.plates[-1] for v in variables if v.first} | {p.name for p in graph.plates.values() if p.within}
    return frozenset((joint - rows - picked | events) - ordered - {plate.within for plate in graph.plates.values()})


def _signs(section: Section) -> Iterator[Sign]:
    exprs = [part for paragraph in section.paragraphs for part in paragraph.words if isinstance(part, Expr)]
    exprs += [side for statement in section.statements() for side in sides(statement)]
    for node in (node for expr in exprs for node in walk(expr)):
        if sign := node if isinstance(node, Sign) else role_sign(node) if isinstance(node, Ref) else None:
            yield sign
