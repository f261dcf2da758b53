"""Marking the unknowns to which a method gives a single value, in place of a posterior."""

from __future__ import annotations

from dataclasses import replace

from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term
from ppl.errors import ModelError, listed


def marked(joint: LogJoint, choices: Choices) -> LogJoint:
    """Return the log joint with its point estimates and draws marked. A gap in the data is never a point estimate."""
    if choices.method.draws:
        return _drawn(joint, choices)
    if choices.governing:
        governing = {
            n: replace(u, is_point=True, is_governing=True) for n, u in joint.unknowns.items() if n in choices.governing
        }
        return replace(joint, unknowns={**joint.unknowns, **governing})
    estimated = choices.method.estimates(joint.graph) if choices.method.estimates else ()
    points = {*choices.point, *(variable.name for variable in estimated)}
    unknowns = {
        name: replace(u, is_point=u.is_point or name in points, is_deflated=name in choices.deflated)
        for name, u in joint.unknowns.items()
    }
    return replace(joint, unknowns=unknowns) if points or choices.deflated else joint


def _drawn(joint: LogJoint, choices: Choices) -> LogJoint:
    """An estimate that chased each draw would leave the chain with no distribution to settle in."""
    if points := sorted({*choices.point, *(name for name, unknown in joint.unknowns.items() if unknown.is_point)}):
        raise ModelError(
            f"Gibbs sampling draws every unknown, so it cannot keep a point estimate of {listed(points)}. Give each "
            "Param a prior, or a known value with ppl.Data, and leave out `point=`."
        )
    observed = {variable.name for variable in joint.graph.of_kind("observed")}
    factors = {
        name: tuple(Term(choices.likelihood_power if name in observed else 1.0) * term for term in terms)
        for name, terms in joint.terms.items()
    }
    unknowns = {name: replace(unknown, is_point=True, is_drawn=True) for name, unknown in joint.unknowns.items()}
    return replace(joint, unknowns=unknowns, terms=factors)
