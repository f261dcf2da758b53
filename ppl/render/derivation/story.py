"""The model as a generative story, as its author wrote it."""

from collections.abc import Iterable, Iterator

from ppl.distributions import Distribution
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import Axis, Const, Ref, Size
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, array, series

FIRST, LATER, LAST = "at the first ", "after it", "at the last "
"""The notes that say at which steps of a chain an equation holds."""


def story(graph: Graph) -> Section:
    plates = [plate for plate in graph.plates if any(plate in _plates_of(v, graph) for v in graph.variables.values())]
    words: Sentence = ()
    if plates:
        words += ("The indices are ", *series(_index(plate, graph) for plate in plates), ". ")
    for kinds, phrase in (
        (("data", "index"), "Known: "),
        (("param",), "With no prior: "),
        (("observed",), "Observed: "),
    ):
        if names := [(Ref(variable.name),) for variable in graph.variables.values() if variable.kind in kinds]:
            words += (phrase, *series(names), ". ")
    steps = tuple(step for variable in graph.variables.values() for step in _steps(variable))
    return Section(("The model",), (Paragraph((*words, "The story, for every value of the indices, is"), steps),))


def declared(graph: Graph, names: Iterable[str]) -> tuple[Ref, ...]:
    """These variables, whole, in the order declared. Any that the model does not declare come last."""
    position = {name: number for number, name in enumerate(graph.variables)}
    return tuple(map(Ref, sorted(names, key=lambda name: (position.get(name, len(position)), name))))


def _plates_of(variable: Variable, graph: Graph) -> set[str | None]:
    return {variable.ranges_over, *(plate for axis in variable.axes for plate in graph.lineage(axis.plate))}


def _index(plate: str, graph: Graph) -> Sentence:
    info = graph.plates[plate]
    if info.within:
        return Axis(plate), f" ({plate}, within each {info.within})"
    extent = Call("range", (Axis(plate), Size(plate), *([Const(info.size)] if info.size else [])))
    return (extent,) if len(plate) == 1 else (extent, f" ({plate})")


def _steps(variable: Variable) -> Iterator[Equation]:
    value = array(variable.ref, variable.axes[len(variable.batch_axes) :])
    if variable.expression is not None:
        yield Equation(variable.ref, variable.expression)
    if variable.first:
        along = Axis(variable.plates[-1])
        yield Equation(value, _law(variable.first), relation="∼", note=(FIRST, along))
    if variable.distribution:
        yield Equation(value, _law(variable.distribution), relation="∼", note=(LATER,) if variable.first else ())


def _law(distribution: Distribution) -> Call:
    positional = [name for name, parameter in distribution.parameters().items() if not parameter.keyword]
    names = sorted(distribution.arguments, key=lambda name: name not in positional)
    arguments = tuple(array(distribution.arguments[name], distribution.event) for name in names)
    return Call(type(distribution).__name__, arguments, tuple(name for name in names if name not in positional))
