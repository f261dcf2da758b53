"""Probabilities inside a Dirichlet's concentration, by the counts of tables in a Chinese restaurant.

Let x ~ Dirichlet(c) be drawn from N times, with n[j] draws of entry j, and let c be a sum of products of positive
unknowns, such as alpha * beta + kappa. With x integrated out, the log probability of the draws is

    log G(C) - log G(C + N) + sum_j [log G(c[j] + n[j]) - log G(c[j])],

where G is the gamma function and C is the sum of c. The first part is convex in C, and the second in the logs of the
unknowns (Antoniak, 1974; Teh, Kurihara and Welling, 2008). So the ELBO may take C at its mean, and c at g, which has
each unknown at its geometric mean. That leaves x an ordinary Dirichlet(g) prior. The slope in log c[j] is the expected
number of tables that serve entry j, which each unknown in c[j] takes as a count.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ppl.conjugacy.bounds.convex import geometric_mean
from ppl.conjugacy.bounds.naming import UNNAMED, BoundRule, Namer
from ppl.conjugacy.log_joint import LogJoint, weights_of
from ppl.conjugacy.terms import Term, collect, placed, sum_of
from ppl.conjugacy.unknown import Unknown
from ppl.distributions import Dirichlet
from ppl.distributions.constraints import SIMPLEX
from ppl.ir.nodes import ONE, Expr, Pow, Ref, add, apply, digamma, lgamma, log, mul, total
from ppl.ir.rewrite import walk
from ppl.ir.variational import LocalBound, Mean

TABLE_COUNTS = "table counts"
# A concentration is kept above this, where an entry has long ceased to matter.
LEAST_CONCENTRATION = 1e-12


def with_table_counts(joint: LogJoint) -> LogJoint:
    """Replace the density of each latent Dirichlet whose concentration holds unknown probabilities."""
    factors = dict(joint.terms)
    for x in joint.unknowns.values():
        if bound := _table_counts(x, joint):
            weights = weights_of(x.batch_axes, joint.graph, joint.weighted | joint.unused)
            factors[x.name] = tuple(collect([Term.of(*weights, bound).over(x.batch_axes)]))
    return joint if factors == joint.terms else replace(joint, terms=factors)


def _table_counts(x: Unknown, joint: LogJoint, name: Namer = UNNAMED) -> LocalBound | None:
    """Return the bound on the log density of x, at its own axes, if it applies."""
    if not (parts := _parts(x, joint)) or (draws := _draws(x, joint)) is None:
        return None

    def mean(expr: Expr) -> Expr:
        return Mean(expr) if joint.expander.mentions_unknown(expr) else expr

    def centred(expr: Expr) -> Expr:
        return expr - mean(expr) if name.keeps_digits else expr

    entry, strength, n = x.axes[-1], add(*_strength(x, parts, joint)), name("n", mean(draws))
    unknowns = [list(filter(joint.expander.mentions_unknown, part.atoms)) for part in parts]
    shares = [
        mul(part.coefficient, *part.without(own).atoms, geometric_mean(own, name))
        for part, own in zip(parts, unknowns, strict=True)
    ]
    g = add(*(total(share, part.summed) for share, part in zip(shares, parts, strict=True)))
    g = name("g", apply("maximum", g, LEAST_CONCENTRATION), entry)
    logs, after_draws = Mean(log(x.ref)), total(g, [entry]) + n
    value = total((g - 1) * logs - lgamma(g), [entry]) + lgamma(after_draws)
    value += lgamma(mean(strength)) - lgamma(mean(strength) + n)
    # This is digamma(g + n[j]) - digamma(g), read from q(x) = Dirichlet(g + n[j]).
    slope, gains = apply("maximum", logs + digamma(after_draws) - digamma(g), 0.0), [(g - 1) * centred(log(x.ref))]
    for part, own, share in zip(parts, unknowns, shares, strict=True):
        if own:
            tables = name("m", share * slope, entry, *part.summed)
            gains.append(total(tables * add(*(centred(log(each)) for each in own)), part.summed))
    surrogate = value + total(add(*gains), [entry])
    if joint.expander.mentions_unknown(strength):
        surrogate -= name("ρ", digamma(mean(strength) + n) - digamma(mean(strength))) * centred(strength)
    return LocalBound(TABLE_COUNTS, joint.graph.inline(joint.graph[x.name].log_density()), value, surrogate)


def _parts(x: Unknown, joint: LogJoint) -> list[Term]:
    """List the products that add up to the concentration, if this bound applies to it."""
    variable = joint.graph[x.name]
    if not isinstance(x.prior, Dirichlet) or x.is_point or variable.kind != "latent" or variable.first:
        return []
    concentration = joint.graph.inline(x.prior.concentration)
    read = [joint.unknowns[name] for name in concentration.names & joint.unknowns.keys()]
    if any(u.is_selector for u in read) or not any(u.support is SIMPLEX for u in read):
        return []
    parts = joint.expander.expand(concentration)
    atoms = (atom for part in parts for atom in part.atoms if joint.expander.mentions_unknown(atom))
    are_positive = all(isinstance(atom, Ref | Pow) and joint.expander.is_positive(atom) for atom in atoms)
    # Data may rule an entry out, unless one of the products has no data in it.
    has_every_entry = x.prior.allowed == ONE or any(part.names <= joint.unknowns.keys() for part in parts)
    return parts if are_positive and has_every_entry and all(part.coefficient > 0 for part in parts) else []


def _draws(x: Unknown, joint: LogJoint) -> Expr | None:
    """Return N for each member of x, unless its children do something other than draw from it."""
    own_plates = {plate for axis in x.batch_axes for plate in joint.graph.lineage(axis.plate)}
    counts = []
    for term in (t for name, terms in joint.terms.items() if name != x.name for t in terms if x.name in t.names):
        atom, *others = (atom for atom in term.atoms if x.name in atom.names)
        ref = next(node for node in walk(atom) if isinstance(node, Ref) and node.name == x.name)
        if others or atom != log(ref):
            return None
        # A member's weight repeats the whole of it, and adds nothing to its own draws.
        repeats = [a for a in term.atoms if isinstance(a, Ref) and a.role == "weight" and a.name in own_plates]
        counts.append(placed(term.without([atom, *repeats]), ref.at[:-1], x.batch_axes))
    return sum_of(collect(counts, x.axes))


def _strength(x: Unknown, parts: list[Term], joint: LogJoint) -> Iterator[Expr]:
    """Yield the parts of C. Probabilities that lie along the entries add up to 1."""
    entry = x.axes[-1]
    for part in parts:
        along = [atom for atom in part.atoms if entry in atom.axes]
        ref = along[0] if len(along) == 1 else None
        unknown = joint.unknowns.get(ref.name) if isinstance(ref, Ref) and ref.at[-1] == entry else None
        yield part.without(along).expr if unknown and unknown.support is SIMPLEX else total(part.expr, [entry])


def _restated(bound: LocalBound, _: Term, joint: LogJoint, name: Namer) -> LocalBound:
    x = next(unknown for unknown in reversed(list(joint.unknowns.values())) if unknown.name in bound.exact.names)
    return _table_counts(x, joint, name) or bound


RULES = {
    TABLE_COUNTS: BoundRule(
        "Chinese-restaurant counts (Teh, Kurihara and Welling, 2008). The Dirichlet is drawn from {n} times. It takes "
        "the concentration {g}, with each unknown at its geometric mean, and those unknowns take the expected number "
        "of tables, {m}, as a count. The inequality holds for the whole ELBO, where the Dirichlet meets its draws.",
        _restated,
    )
}
