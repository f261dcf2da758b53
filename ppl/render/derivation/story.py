"""The model as a generative story, as its author wrote it."""

from collections.abc import Iterable, Iterator, Mapping

from ppl.conjugacy.terms import Term
from ppl.distributions import Distribution
from ppl.distributions.ordinal import Ordered
from ppl.distributions.relative import Relative
from ppl.graph.model import Graph, Variable
from ppl.ir.nodes import ONE, Axis, Const, Expr, Ref, Size, Sum, SumWithin, factors_of
from ppl.ir.rewrite import transform
from ppl.render.derivation.document import Call, Equation, Paragraph, Section, Sentence, array, listing, series
from ppl.render.derivation.notation import counted_from_zero

FIRST, LATER, LAST = "at the first ", "after it", "at the last "
"""The notes that say at which steps of a chain an equation holds."""


def story(graph: Graph, numbers: Mapping[str, Expr], assumptions: Iterable[Sentence]) -> Section:
    """The indices, what is known, and each variable's distribution, with the values of the priors' symbols."""
    plates = [plate for plate in graph.plates if any(plate in _plates_of(v, graph) for v in graph.variables.values())]
    words: Sentence = ()
    if plates:
        words += ("The indices, which count from 1, are ", *series(_index(plate, graph) for plate in plates), ". ")
    for kinds, phrase in (
        (("data", "index"), "Known: "),
        (("param",), "With no prior: "),
        (("observed",), "Observed: "),
    ):
        if names := [Ref(v.name) for v in graph.variables.values() if v.kind in kinds and v.name not in numbers]:
            words += (phrase, *listing(names), ". ")
    steps = tuple(step for variable in graph.variables.values() for step in _steps(variable))
    paragraphs = [Paragraph((*words, "The story, for every value of the indices, is"), steps)]
    values = [(Call("=", tuple(array(x, graph[n].axes) for x in (graph[n].ref, numbers[n]))),) for n in numbers]
    notes = [("The numbers in the priors are ", *series(values), ".")] * bool(values) + list(assumptions)
    return Section(("The model",), (*paragraphs, *(Paragraph(note, role="symbols") for note in notes)))


def declared(graph: Graph, names: Iterable[str]) -> tuple[Ref, ...]:
    """The named variables, whole, in the order declared. Any that the model does not declare come last."""
    position = {name: number for number, name in enumerate(graph.variables)}
    return tuple(map(Ref, sorted(names, key=lambda name: (position.get(name, len(position)), name))))


def _plates_of(variable: Variable, graph: Graph) -> set[str | None]:
    return {variable.ranges_over, *(plate for axis in variable.axes for plate in graph.lineage(axis.plate))}


def _index(plate: str, graph: Graph) -> Sentence:
    info = graph.plates[plate]
    if info.within:
        length = SumWithin((Axis(plate),), ONE, (Axis(info.within),))
        return Call("range", (Axis(plate), length)), f" ({plate}, within each {info.within})"
    if plate in counted_from_zero(graph):
        return Call("bit", (Axis(plate),)), f" ({plate})"
    extent = Call("range", (Axis(plate), Size(plate), *([Const(info.size)] if info.size else [])))
    return (extent,) if len(plate) == 1 else (extent, f" ({plate})")


def _steps(variable: Variable) -> Iterator[Equation]:
    value = array(variable.ref, variable.axes[len(variable.batch_axes) :])
    if variable.expression is not None:
        yield Equation(variable.ref, _unnested(variable.expression))
    if variable.first:
        along = Axis(variable.plates[-1])
        yield Equation(
            value,
            _law(variable.first),
            relation="∼",
            note=(FIRST + f"{variable.order} values of " * (variable.order > 1), along),
        )
    if variable.distribution:
        later = (LATER if variable.order == 1 else "after them",)
        yield Equation(value, _law(variable.distribution), relation="∼", note=later if variable.first else ())


def _law(distribution: Distribution) -> Call:
    if isinstance(distribution, Ordered | Relative):
        return Call("Ordered" if isinstance(distribution, Ordered) else "PositionIn", (_law(distribution.inner),))
    positional = [name for name, parameter in distribution.declared().items() if not parameter.keyword]
    names = sorted(distribution.written, key=lambda name: name not in positional)
    arguments = tuple(array(_unnested(distribution.arguments[name]), distribution.event) for name in names)
    return Call(type(distribution).__name__, arguments, tuple(name for name in names if name not in positional))


def _unnested(expr: Expr) -> Expr:
    """An expression in which a product of products, such as (g @ a) @ b, is one sum."""

    def merged(node: Expr) -> Expr:
        if not isinstance(node, Sum):
            return node
        product = Term()
        for factor in factors_of(node.body):
            product *= Term.of(factor.body).over(factor.bound) if isinstance(factor, Sum) else Term.of(factor)
        return product.over(node.bound).expr

    return transform(expr, merged)
