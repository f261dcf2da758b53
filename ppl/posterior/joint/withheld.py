"""What stands for the training rows in a fit that was saved without them."""

from typing import Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from ppl.data.given import plates_of
from ppl.errors import DataError
from ppl.graph.model import Graph
from ppl.posterior.joint.posterior import JointPosterior


class Withheld(NDArrayOperatorsMixin):
    """A stand-in for an array or a factor. It may be passed around, and any use of it says why it is not there."""

    def __init__(self, what: str) -> None:
        self.what = what

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DataError(
            f"This needs {self.what}, but the fit was saved with `data=False`, which leaves out the training rows and "
            "what is recomputed from them. Give rows to `predict` or `infer`, or save the fit with its data."
        )

    __array__ = __array_ufunc__ = __call__ = __getitem__ = __len__ = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()


def row_plates(graph: Graph) -> set[str]:
    """The outermost plates of the observed variables, and those that are ragged within them."""
    outermost = {variable.plates[0] for variable in graph.of_kind("observed") if variable.plates}
    return {plate for plate in graph.plates if graph.lineage(plate)[0] in outermost}


def on_rows(graph: Graph) -> frozenset[str]:
    """The variables on the rows, less those of whole sequences that forecasts read, such as a shop's level."""
    rows, variables = row_plates(graph), graph.variables.values()
    found = {variable.name for variable in variables if not rows.isdisjoint(plates_of(variable))}
    for along in {variable.plates[-1] for variable in variables if variable.first}:
        for step in (variable for variable in graph.of_kind("latent", "observed") if along in variable.plates):
            outer = {*step.plates[: step.plates.index(along)]}
            read = (graph[name] for name in graph.ancestry([step.name]))
            found -= {v.name for v in read if along not in v.plates and outer >= rows.intersection(v.plates)}
    return frozenset(found | {variable.name for variable in graph.of_kind("observed")})


def is_readable(posterior: JointPosterior, name: str) -> bool:
    """Whether nothing that a variable's posterior is made of was withheld."""
    for origin in posterior.origins(name):
        if origin == "prior":
            return all(is_readable(posterior, parent) for parent in posterior.graph[name].parents)
        if isinstance(
            posterior.factors[origin].cache.solve if origin != "data" else posterior.dataset.values[name], Withheld
        ):
            return False
    return True
