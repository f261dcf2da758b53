"""A collapsed derivation: the tables' counts, and the selectors' updates from the counts of all other rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ppl.blocks.base.block import Block
from ppl.conjugacy.collapse import Collapse, Count, Group
from ppl.conjugacy.terms import Term, collect, placed, sum_of
from ppl.ir.nodes import ONE, Add, Apply, Axis, Delta, Expr, Ref, add, exp, lgamma, log, mul, total
from ppl.ir.rewrite import fresh_axes, fresh_axis, substitute
from ppl.render.derivation.averages import Averages
from ppl.render.derivation.document import (
    CONSTANT,
    PROBABILITY,
    Call,
    Equation,
    Paragraph,
    Section,
    Sentence,
    Sign,
    listing,
    series,
)
from ppl.render.derivation.notation import COUNT
from ppl.render.derivation.presenter import presenter_for
from ppl.render.derivation.story import declared
from ppl.render.derivation.tables import logits


@dataclass(frozen=True)
class CollapsedPresenter:
    """The sections of a derivation in which Dirichlet tables are integrated out."""

    collapse: Collapse
    averages: Averages
    terms: list[Term]
    """The terms of the whole log joint."""

    @property
    def is_sampler(self) -> bool:
        return self.collapse.rest.choices.method.draws

    def _refs(self, blocks: Iterable[Block]) -> tuple[Ref, ...]:
        return declared(self.collapse.rest.graph, (name for block in blocks for name in block.variables))

    def _states(self, group: Group) -> dict[str, Axis]:
        states: dict[str, Axis] = {}
        for ref in self._refs(group.blocks):
            states[ref.name] = fresh_axis(group.states[ref.name], [*group.blocks[0].batch_axes, *states.values()])
        return states

    def _prior(self, table: Block, cell: Iterable[Expr]) -> Expr:
        """A table's prior, with the counts that no latent variable decides."""
        (unknown,), joint = table.unknowns, self.collapse.rest.joint
        assert unknown.prior is not None
        below = (term for name, terms in joint.terms.items() if name != unknown.name for term in terms)
        known = presenter_for(table.conditional, self.averages, [t for t in below if unknown.name in t.names])
        prior = add(joint.graph.inline(unknown.prior.arguments["concentration"]), *known.naturals.values())
        return substitute(prior, dict(zip(unknown.axes, cell, strict=True)))

    def _filled(self, table: Block, cell: tuple[Expr, ...]) -> Expr:
        return self._prior(table, cell) + Sign(COUNT, table.variables, cell)

    def opening(self) -> Section:
        counts, integrals, tidy = [], [], self.averages.algebra.tidy
        for table in self.collapse.tables:
            axes = table.unknowns[0].axes
            added = (placed(self._held(*each), each[1].table.at, axes) for each in self.collapse.counts(table))
            counts.append(Equation(Sign(COUNT, table.variables, axes), tidy(sum_of(collect(added, axes)))))
            cell = self._filled(table, axes)
            integrals += [total(lgamma(tidy(cell)), axes), -total(lgamma(tidy(total(cell, axes[-1:]))), axes[:-1])]
        tables, selectors = self._refs(self.collapse.tables), self._refs(self.collapse.selectors)
        words: Sentence = ("Apart from the priors, the log joint has ", *listing(tables), " only with counts")
        words += (":",) if self.is_sampler else (", of which these are the means:",)
        integral = Equation(log(Call("f", selectors)), add(*integrals, CONSTANT))
        after = "A Dirichlet integrates to gamma functions of its counts, so these terms of the log joint become"
        return Section(
            ("Integrating out ", *listing(tables)),
            (Paragraph(words, tuple(counts), "names"), Paragraph((after,), (integral,))),
        )

    def _held(self, group: Group, count: Count) -> Term:
        """What all rows add to a table."""
        if self.is_sampler:
            chosen = [Delta(Ref(name, count.member), state) for name, state in count.states.items()]
            return Term.of(count.load, *chosen).over([*count.rows, *count.states.values()])
        states = self._states(group)
        others = fresh_axes((axis for name, axis in states.items() if name not in count.states), count.term.axes)
        at = [count.states.get(name) or others[axis] for name, axis in states.items()]
        return Term.of(count.load, Sign(PROBABILITY, tuple(states), (*count.member, *at))).over([*count.rows, *at])

    def updates(self) -> Iterator[Section]:
        for group in self.collapse.groups:
            states, batch_axes, refs = self._states(group), group.blocks[0].batch_axes, self._refs(group.blocks)
            event = tuple(Delta(Ref(name, batch_axes), state) for name, state in states.items())
            factors, logs, owned = [], [self._evidence(group, states)], []
            for table in self.collapse.tables:
                counts = [count for count in group.counts if count.table.name in table.variables]
                if len(counts) == 1 and _is_single(counts[0]):
                    factors.append(self._ratio(table, counts[0], batch_axes, states))
                elif counts:
                    owned.append(_owned(table, counts, batch_axes, states))
                    logs.append(self._gammas(table, owned[-1].left, states))
            left: Expr = Sign(PROBABILITY, tuple(states), (*batch_axes, *states.values()))
            words: Sentence = ("Take the member's own share out of each ", Sign(COUNT, ()), ". ")
            if self.is_sampler:
                left, words = Call("p", event, given=(Call("rest", ()),)), (*words, "Then draw from")
            else:
                words += ("With each count at its mean (CVB0), ", Call("q", event), " = ", left, ", where")
            right = mul(*factors, _exponential(add(*logs)))
            update = Equation(left, right, relation="∝", normalised=tuple(states.values()))
            paragraphs = [Paragraph(("One member owns the counts",), tuple(owned))] if owned else []
            yield Section(
                ("Collapsed update of ", *listing(refs, ", ")), (*paragraphs, Paragraph(words, (update,), "update"))
            )

    def _ratio(self, table: Block, count: Count, batch_axes: tuple[Axis, ...], states: dict[str, Axis]) -> Expr:
        """One more count multiplies the gamma functions by this. A total that no state changes cancels."""
        names = dict(zip(count.member, batch_axes, strict=True)) | {
            count.states[name]: states[name] for name in count.states
        }
        *row, last = (substitute(at, names) for at in count.table.at)
        cell, tidy = self._filled(table, (*row, last)), self.averages.algebra.tidy
        if all(at.axes.isdisjoint(states.values()) for at in row):
            return tidy(cell)
        each = fresh_axis(table.unknowns[0].axes[-1].plate, [*batch_axes, *states.values()])
        return tidy(cell) / tidy(total(self._filled(table, (*row, each)), [each]))

    def _gammas(self, table: Block, owned: Expr, states: dict[str, Axis]) -> Expr:
        cell, tidy = owned.children[-len(table.unknowns[0].axes) :], self.averages.algebra.tidy
        free = [at for at in cell if isinstance(at, Axis) and at not in states.values()]
        filled, last = self._filled(table, cell), free[-1:] if cell[-1] in free else []
        gain = total(lgamma(tidy(filled + owned)) - lgamma(tidy(filled)), free)
        whole, own = tidy(total(filled, last)), total(owned, last)
        return gain - total(lgamma(whole + own) - lgamma(whole), free[:-1])

    def _evidence(self, group: Group, states: dict[str, Axis]) -> Expr:
        """The evidence for some states, from the terms that are not counts."""
        tables = {name for table in self.collapse.tables for name in table.variables}
        terms, parts = [term for term in self.terms if tables.isdisjoint(term.names)], list[Expr]()
        for block in (each.conditional for each in group.blocks):
            parts.append(logits(block, presenter_for(block, self.averages, terms).naturals, states))
        varying = (term for term in self.averages.algebra.terms(add(*parts)) if term.expr.axes & {*states.values()})
        return self.averages.algebra.tidy(sum_of(varying))

    def closing(self) -> Section:
        steps = [listing(self._refs([block]), " with ") for block in self.collapse.others]
        steps += [(*listing(self._refs(g.blocks), " with "), ", one member at a time") for g in self.collapse.groups]
        words: Sentence = ("A sweep draws " if self.is_sampler else "A sweep updates ", *series(steps, " and then "))
        words += (". The posterior of each table is the Dirichlet of its prior plus its counts.",)
        words += () if self.is_sampler else (" There is no ELBO, so the fit stops when the probabilities stop moving.",)
        return Section(("The sweep",), (Paragraph(words),))


def _exponential(exponent: Expr) -> Expr:
    """The exponential of a sum, with each plain log taken out as a factor."""
    parts = exponent.terms if isinstance(exponent, Add) else (exponent,)
    logs = [part for part in parts if isinstance(part, Apply) and part.function == "log"]
    return mul(*(part.arguments[0] for part in logs), exp(add(*(part for part in parts if part not in logs))))


def _is_single(count: Count) -> bool:
    """Whether each member owns exactly one count."""
    return count.amount == ONE and sorted(count.member) == sorted(count.rows)


def _owned(table: Block, counts: list[Count], batch_axes: tuple[Axis, ...], states: dict[str, Axis]) -> Equation:
    """What one member adds to each cell, in each state. An axis that only ever holds a state is written as that."""
    axes, cell = table.unknowns[0].axes, list[Axis]()
    for position, axis in enumerate(axes):
        held = (state for name, state in states.items() if all(c.position(name) == position for c in counts))
        taken = [*batch_axes, *states.values(), *cell]
        cell.append((next(held, None) if position < len(axes) - 1 else None) or fresh_axis(axis.plate, taken))
    targets = (*batch_axes, *states.values(), *cell)
    free, terms = tuple(dict.fromkeys(targets)), []
    for count in counts:
        term = Term.of(count.amount).over([*count.rows, *count.states.values()])
        at = dict(zip(batch_axes, count.member, strict=True)) | {states[name]: s for name, s in count.states.items()}
        at |= dict(zip(cell, count.table.at, strict=True))
        terms.append(placed(term, list(at.values()), list(at)))
    left = Sign("m", table.variables, (*batch_axes, *(s for s in states.values() if s not in cell), *cell))
    return Equation(left, sum_of(collect(terms, free)))
