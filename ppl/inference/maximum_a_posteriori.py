"""The joint posterior mode, by iterated conditional modes (Besag, 1986): coordinate ascent on point estimates."""

from collections.abc import Iterable

from ppl.conjugacy.method import Method
from ppl.graph.model import Graph, Variable
from ppl.inference.driver import Driver
from ppl.inference.run import ascend


def latents(graph: Graph) -> Iterable[Variable]:
    return graph.of_kind("latent")


MAP = Driver(Method("map", estimates=latents), ascend)
