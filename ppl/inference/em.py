"""Expectation maximisation (Dempster, Laird and Rubin, 1977), as coordinate ascent on the ELBO (Neal and Hinton, 1998).

The hidden variables keep their posteriors, and the parameters get point estimates.
"""

from ppl.conjugacy.method import Method
from ppl.graph.model import Graph, Variable
from ppl.inference.driver import Driver
from ppl.inference.run import ascend


def parameters(graph: Graph) -> list[Variable]:
    """The parameters are the latent variables that are not discrete, not chains, and not repeated for each row."""
    rows = {graph.lineage(observed.plates[0])[0] for observed in graph.of_kind("observed") if observed.plates}

    def is_hidden(variable: Variable) -> bool:
        assert variable.distribution
        plates = {outer for plate in variable.plates for outer in graph.lineage(plate)}
        return variable.distribution.support.discrete or variable.first is not None or not rows.isdisjoint(plates)

    return [variable for variable in graph.of_kind("latent") if not is_hidden(variable)]


EM = Driver(Method("em", estimates=parameters), ascend)
