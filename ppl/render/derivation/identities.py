"""Identities between terms, and between the indices of one term, that a person would use without remark."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, permutations, product

from ppl.conjugacy.terms import Term, collect, resolved
from ppl.graph.model import Graph
from ppl.ir.nodes import Apply, Axis, Const, Delta, Expr, Ref, Size, log, terms_of, where
from ppl.ir.rewrite import substitute
from ppl.render.derivation.document import PROBABILITY, End, Sign
from ppl.render.derivation.gates import complement, first_step, given
from ppl.render.derivation.matching import shape

_MOST_RELABELLINGS = 128


def pinned(term: Term, graph: Graph) -> Term:
    """A term with one index put in that a factor pins down, or the same object if there is none.

    The sum over t = 1 of x[t] is x[1], the sum over t > 1 of 1 is T - 1, and 1[k = l] x[l] is 1[k = l] x[k]. The
    probabilities of a variable's states sum to 1, and a comparison that gates a term holds inside it.
    """
    for atom in term.atoms:
        rest = term.without([atom])
        if (unguarded := tuple(given(each, atom) for each in rest.atoms)) != rest.atoms:
            return replace(rest, atoms=()).times(*unguarded, atom)
        match first_step(atom) or atom:
            case Ref(plate, (Axis() as step,), "first") if step in term.summed and not graph.plates[plate].within:
                if isinstance(atom, Ref):
                    return rest.fixing(step, End(plate))
                if all(step not in other.axes for other in rest.atoms):
                    return rest.fixing(step, End(plate)).times(Size(plate) - 1)
            case Apply("less_equal", (last, Axis() as member)) if member in term.summed:
                plates = {member.plate, graph.plates[member.plate].members} if member.plate in graph.plates else ()
                if any(set(terms_of(last)) == {Size(plate), Const(-1.0)} for plate in plates):
                    return rest.fixing(member, End(member.plate, is_last=True))
            case Apply("less", (member, End(plate, True))):
                return rest.times(Apply("less", (member, Size(plate) - 1)))
            case Sign(letter, (owner,), (*member, Axis() as state)) if letter == PROBABILITY and state in term.summed:
                is_state = owner in graph.variables and len(member) == len(graph[owner].axes)
                if is_state and all(state not in other.axes for other in (*rest.atoms, *member)):
                    return rest.fixing(state, state)
            case Delta(Axis() as member, Ref(role="value") as lookup) if member not in term.summed:
                if (direct := tuple(substitute(each, {lookup: member}) for each in rest.atoms)) != rest.atoms:
                    return replace(rest, atoms=()).times(atom, *direct)
            case Delta(Axis() as left, Axis() as right) if {left, right}.isdisjoint(term.summed):
                kept, other = sorted((left, right))
                if any(other in each.axes for each in rest.atoms):
                    atoms = (substitute(each, {other: kept}) for each in rest.atoms)
                    return replace(rest, atoms=()).times(atom, *atoms)
    return term


def complements_joined(terms: list[Term]) -> list[Term]:
    """g x + (1 - g) x is x. The data where it is seen, plus the latent value where it is not, is one value too."""
    for term in terms:
        for atom in term.atoms:
            if gate := complement(atom):
                rest = term.without([atom])
                other = rest.times(gate)
                if isinstance(gate, Ref) and gate.role == "seen" and (latent := Ref(gate.name, gate.at)) in rest.atoms:
                    given, rest = replace(gate, role="given"), rest.without([latent])
                    other, rest = rest.times(gate, given), rest.times(where(gate, given, latent))
                other = replace(other, atoms=tuple(sorted(other.atoms)))
                if other in terms:
                    return complements_joined([rest, *(each for each in terms if each not in (term, other))])
    return terms


def logs_joined(terms: list[Term]) -> list[Term]:
    """The terms, with the log of a number taken into another log: x log ½ + x log y is x log(½ y)."""
    logs = [
        (term, term.without([atom]), atom.arguments[0])
        for term in terms
        for atom in term.atoms
        if isinstance(atom, Apply) and atom.function == "log"
    ]
    for (first, rest, number), (second, other_rest, value) in permutations(logs, 2):
        if isinstance(number, Const) and value.names and rest == other_rest:
            others = (term for term in terms if term not in (first, second))
            return logs_joined([rest.times(log(number * value)), *others])
    return terms


def halves_joined(terms: list[Term], ordered: Callable[[Expr], Expr]) -> list[Term]:
    """The terms, added where they differ only in the names of their summed indices, as the halves of a square do.

    `ordered` puts the parts of an expression that commute in a standard order.
    """
    alike = defaultdict(list)
    for term in terms:
        alike[tuple(sorted(map(shape, term.atoms))), term.summed].append(term)
    joined: list[Term] = []
    for group in alike.values():
        classes: dict[tuple[Expr, ...], Term] = {}
        for term in group:
            key = min(_relabelled(term, ordered)) if len(group) > 1 else ()
            first = classes.get(key, replace(term, coefficient=0.0))
            classes[key] = replace(first, coefficient=first.coefficient + term.coefficient)
        joined += classes.values()
    return terms if len(joined) == len(terms) else collect(joined, {a for term in terms for a in term.expr.axes})


def _relabelled(term: Term, ordered: Callable[[Expr], Expr]) -> Iterator[tuple[Expr, ...]]:
    """A term's atoms under each way to exchange its summed indices on one plate."""
    by_plate = defaultdict(list)
    for axis in term.summed:
        by_plate[axis.plate].append(axis)
    if math.prod(math.factorial(len(axes)) for axes in by_plate.values()) > _MOST_RELABELLINGS:
        by_plate.clear()
    for orders in product(*map(permutations, by_plate.values())):
        names = dict(zip(chain(*by_plate.values()), chain(*orders), strict=True))
        # Resolving reads what two rows of one parent share through the same row of the two.
        renamed = resolved(Term.of(*(ordered(substitute(atom, names)) for atom in term.atoms)))
        yield tuple(sorted(map(ordered, renamed.atoms)))
