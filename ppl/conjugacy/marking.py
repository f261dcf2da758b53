"""Which unknowns a method gives a single value, in place of a posterior."""

from __future__ import annotations

from dataclasses import replace

from ppl.conjugacy.choices import Choices
from ppl.conjugacy.log_joint import LogJoint
from ppl.conjugacy.terms import Term
from ppl.errors import ModelError, listed
from ppl.graph.model import Graph, Variable


def marked(joint: LogJoint, choices: Choices) -> LogJoint:
    """A gap in the data is never a point estimate: it is summed out."""
    if choices.method == "gibbs":
        return _drawn(joint, choices)
    latents = joint.graph.of_kind("latent")
    by_method = {"map": latents, "em": [v for v in latents if not _is_hidden(v, joint.graph)]}
    points = {*choices.point, *(variable.name for variable in by_method.get(choices.method, ()))}
    unknowns = {name: replace(u, is_point=True) if name in points else u for name, u in joint.unknowns.items()}
    return replace(joint, unknowns=unknowns) if points else joint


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
        for name, terms in joint.factors.items()
    }
    unknowns = {name: replace(unknown, is_point=True, is_drawn=True) for name, unknown in joint.unknowns.items()}
    return replace(joint, unknowns=unknowns, factors=factors)


def _is_hidden(variable: Variable, graph: Graph) -> bool:
    """Whether EM averages over it: it is discrete, a chain, or has a copy for each row of the data."""
    assert variable.distribution
    rows = {graph.lineage(observed.plates[0])[0] for observed in graph.of_kind("observed") if observed.plates}
    plates = {outer for plate in variable.plates for outer in graph.lineage(plate)}
    return variable.distribution.support.discrete or variable.first is not None or not rows.isdisjoint(plates)
