"""Which unknowns a method gives a single value, in place of a posterior."""

from __future__ import annotations

from dataclasses import replace

from ppl.conjugacy.choices import Choices
from ppl.conjugacy.joint import Joint
from ppl.graph.model import Graph, Variable


def marked(joint: Joint, choices: Choices) -> Joint:
    """A gap in the data is never a point estimate: it is summed out."""
    latents = joint.graph.of_kind("latent")
    by_method = {"map": latents, "em": [v for v in latents if not _is_hidden(v, joint.graph)]}
    points = {*choices.point, *(variable.name for variable in by_method.get(choices.method, ()))}
    unknowns = {name: replace(u, is_point=True) if name in points else u for name, u in joint.unknowns.items()}
    return replace(joint, unknowns=unknowns) if points else joint


def _is_hidden(variable: Variable, graph: Graph) -> bool:
    """Whether EM averages over it: it is discrete, a chain, or has a copy for each row of the data."""
    assert variable.distribution
    rows = {graph.lineage(observed.plates[0])[0] for observed in graph.of_kind("observed") if observed.plates}
    plates = {outer for plate in variable.plates for outer in graph.lineage(plate)}
    return variable.distribution.support.discrete or variable.first is not None or not rows.isdisjoint(plates)
