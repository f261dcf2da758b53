"""Rewrites that bring a term which is not conjugate back into the pipeline.

Each replaces an atom by a `LocalBound`. Its value is the atom's mean under q, or a lower bound on that, so the ELBO
stays a lower bound. Its surrogate is a conjugate expression that has the same mean and the same slope at the current
q, and the updates are derived from that. To add a rewrite, write a function from a factor's terms to new terms, and
list it here.
"""

from collections.abc import Callable
from dataclasses import replace

from ppl.conjugacy.bounds import convex, links, restaurant
from ppl.conjugacy.bounds.convex import split_sums, tangents
from ppl.conjugacy.bounds.links import local_bounds, quadrature, softmax_bounds
from ppl.conjugacy.bounds.restaurant import with_table_counts
from ppl.conjugacy.expand import Expander
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term, collect

REWRITES: list[Callable[[list[Term], Expander], list[Term]]] = [
    tangents,
    split_sums,
    softmax_bounds,
    quadrature,
    local_bounds,
]
RULES = convex.RULES | links.RULES | restaurant.RULES
"""How a derivation states each bound, by its `rule`. One that is not here is printed as it is written."""


def with_bounds(joint: LogJoint) -> LogJoint:
    joint, factors = with_table_counts(joint), {}
    for name, exact in joint.terms.items():
        terms = list(exact)
        for rewrite in REWRITES:
            terms = rewrite(terms, joint.expander)
        factors[name] = exact if terms == list(exact) else tuple(collect(terms))
    return joint if factors == joint.terms else replace(joint, terms=factors)
