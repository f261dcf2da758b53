"""Putting the derivation in order: the story, the log joint, q, each block, the sweep and the bound."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ppl.conjugacy.analysis import Analysis
from ppl.conjugacy.terms import sum_of
from ppl.ir.nodes import Axis, Expr, Moment, Ref, add, log, mul, total
from ppl.ir.rewrite import walk
from ppl.render.derivation.algebra import Algebra
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.counts import Counts
from ppl.render.derivation.document import Call, Equation, Mean, Paragraph, Section, Sentence, Sign, Solve, series
from ppl.render.derivation.formulas import role_sign
from ppl.render.derivation.notation import Notation, symmetric_matrices
from ppl.render.derivation.presenters import presenter_for
from ppl.render.derivation.presenters.base import Presenter
from ppl.render.derivation.story import story
from ppl.render.derivation.writers import Document

CONSTANT, REST, BOUND = Call("const", ()), Call("rest", ()), Call("bound", ())


def compose(analysis: Analysis) -> Document:
    composer = _Composer(analysis)
    sections = (
        story(analysis.graph),
        composer.log_joint(),
        composer.factorisation(),
        *composer.blocks(),
        composer.bound(),
    )
    signs = (sign for section in sections for sign in _signs(section))
    return Document(analysis.graph.name, sections, Notation(analysis.graph, composer.algebra, signs))


class _Composer:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.algebra = Algebra(_vector_plates(analysis), symmetric_matrices(analysis.graph))
        self.averages = Averages(analysis, self.algebra, self._moment)
        self.presenters = {block.name: presenter_for(block, self.averages) for block in analysis.blocks}

    def _moment(self, moment: Moment) -> Expr | None:
        return self.presenters[moment.block].moment(moment)

    def _in_order(self, names: Iterable[str]) -> tuple[Ref, ...]:
        declared = list(self.analysis.graph.variables)
        return tuple(
            map(Ref, sorted(names, key=lambda name: declared.index(name) if name in declared else len(declared)))
        )

    def _group(self, names: Iterable[str]) -> Sentence:
        refs = self._in_order(names)
        return refs if len(refs) == 1 else ("(", *series(((ref,) for ref in refs), ", "), ")")

    def log_joint(self) -> Section:
        joint, equations = self.analysis.joint, []
        for name, terms in joint.factors.items():
            read = frozenset[str]().union(*(term.names for term in terms))
            density = Call("p", (Ref(name),), given=self._in_order(read & joint.factors.keys() - {name}))
            equations.append(Equation(log(density), self.algebra.tidy(sum_of(terms))))
        words: Sentence = ()
        random = (variable.name for variable in joint.graph.of_kind("latent", "observed"))
        if dropped := [(Ref(name),) for name in random if name not in joint.factors]:
            words += ("No observation depends on ", *series(dropped), ", which can be left out. ")
        refs = (node for equation in equations for node in walk(equation.right) if isinstance(node, Ref))
        for ref in {(ref.role, ref.name): ref for ref in refs if role_sign(ref)}.values():
            meaning = (" is 1 where ", Ref(ref.name), " is seen, and 0 in its gaps. ")
            words += (
                Ref(ref.name, (), ref.role),
                *(meaning if ref.role == "seen" else (f" weighs each {ref.name}. ",)),
            )
        return Section(
            ("The log joint",), (Paragraph((*words, "The log joint is the sum of"), tuple(equations), "joint"),)
        )

    def factorisation(self) -> Section:
        factors = (total(presenter.density, presenter.block.copies) for presenter in self.presenters.values())
        whole = Equation(Call("q", self._in_order(self.analysis.joint.unknowns)), mul(*factors))
        pairs: dict[tuple[bool, str], list[Sentence]] = defaultdict(list)
        for decision in self.analysis.decisions:
            link = " with " if decision.joined else " from "
            pairs[decision.joined, decision.reason].append(
                (*self._group(decision.left), link, *self._group(decision.right))
            )
        items = tuple(
            ("It joins " if joined else "It splits ", *series(found), ", because ", *self._quoted(reason), ".")
            for (joined, reason), found in pairs.items()
        )
        paragraphs = [Paragraph(("The posterior is sought in the form",), (whole,), items=items)]
        if not self.presenters:
            paragraphs = [Paragraph(("Nothing is latent, so there is no q.",))]
        elif self.analysis.is_exact:
            paragraphs.append(Paragraph(("No term spans two of its factors, so q is the exact posterior.",)))
        return Section(("The factorisation",), tuple(paragraphs))

    def _quoted(self, reason: str) -> Sentence:
        """A sentence that quotes variables, with their symbols in place."""
        refs = {repr(name): Ref(name) for name in self.analysis.joint.unknowns}
        return tuple(refs.get(part, part) for part in re.split(f"({'|'.join(map(re.escape, refs))})", reason))

    def blocks(self) -> Iterator[Section]:
        updates = {name: presenter.paragraphs() for name, presenter in self.presenters.items()}
        statements = [s for paragraphs in updates.values() for paragraph in paragraphs for s in paragraph.statements]
        counts = Counts(statements)
        sides = [statement.right for statement in statements if isinstance(statement, Equation)]
        sides.append(self.averages.of(self.analysis.terms))
        means = dict.fromkeys(mean for side in sides for mean in self.averages.used_in(side))
        for name, presenter in self.presenters.items():
            refs = self._in_order(presenter.block.variables)
            terms = Equation(log(Call("p", refs, given=(REST,))), add(presenter.own_terms, CONSTANT))
            paragraphs = [
                Paragraph(("The terms that mention ", *series((ref,) for ref in refs), " are"), (terms,), "terms")
            ]
            paragraphs += [replace(p, statements=tuple(counts.shortened(p.statements))) for p in updates[name]]
            used = (s.right for p in updates[name] for s in p.statements if isinstance(s, Equation))
            mixed = [m for side in used for m in self.averages.used_in(side) if len(self.averages.blocks_in(m)) > 1]
            own = [mean for mean in means if self.averages.blocks_in(mean) == {name}]
            for words, group in (("where", mixed), ("The other blocks and the bound take from it", own)):
                group = [mean for mean in dict.fromkeys(group) if mean in means]
                means = {mean: None for mean in means if mean not in group}
                if equations := tuple(self._expectations(group)):
                    paragraphs.append(Paragraph((words,), equations, "expectations"))
            title = ("Block ", *series(((ref,) for ref in refs), ", "), f": {presenter.block.family}")
            yield Section(title, tuple(paragraphs), name)

    def _expectations(self, means: list[Mean]) -> Iterator[Equation]:
        for mean in sorted(means, key=lambda mean: sum(1 for _ in walk(mean))):
            if (value := self.averages.value(mean)) is not None:
                copies = {a.plate for name in self.averages.blocks_in(mean) for a in self.presenters[name].block.copies}
                axes = dict.fromkeys(node for node in walk(mean) if isinstance(node, Axis) and node in mean.axes)
                vector = tuple(axis for axis in axes if axis.plate in self.algebra.vectors - copies)
                yield Equation(mean, value, vector if len(vector) <= 2 else ())

    def bound(self) -> Section:
        order = series(((self._short(presenter),) for presenter in self.presenters.values()), " and then ")
        entropies = {Call("H", (self._short(presenter),)): presenter for presenter in self.presenters.values()}
        joint = Mean(log(Call("p", self._in_order(self.analysis.joint.factors))))
        equations = [Equation(BOUND, add(joint, *entropies))]
        for left, presenter in entropies.items():
            if (each := presenter.entropy()) is not None:
                equations.append(
                    Equation(left, self.analysis.weights(presenter.block).times(self.algebra.tidy(each)).expr)
                )
        words = (
            *(("A sweep updates ", *order, ". No update lowers the bound. ") if order else ()),
            "The bound's first term is the log joint with the expectations above put in, and the rest are entropies:",
        )
        return Section(("The sweep and the bound",), (Paragraph(words, tuple(equations), "bound"),))

    def _short(self, presenter: Presenter) -> Call:
        return Call("q", self._in_order(presenter.block.variables))


def _vector_plates(analysis: Analysis) -> frozenset[str]:
    """Those along which a Gaussian is joint, unless their members are picked out one at a time."""
    variables = analysis.graph.variables.values()
    joint = {a.plate for b in analysis.blocks for u in b.unknowns if u.is_real for a in u.axes if a not in b.copies}
    joint |= {d.event[0].plate for v in variables for d in v.distributions if len(d.event) == 2}
    picked = {v.ranges_over for v in variables} | {v.plates[-1] for v in variables if v.first}
    return frozenset(joint - picked - {plate.name for plate in analysis.graph.plates.values() if plate.within})


def _signs(section: Section) -> Iterator[Sign]:
    exprs = [part for paragraph in section.paragraphs for part in paragraph.words if isinstance(part, Expr)]
    for statement in section.statements():
        exprs += (
            [statement.mean, statement.covariance]
            if isinstance(statement, Solve)
            else [statement.left, statement.right]
        )
    for node in (node for expr in exprs for node in walk(expr)):
        if sign := node if isinstance(node, Sign) else role_sign(node) if isinstance(node, Ref) else None:
            yield sign
