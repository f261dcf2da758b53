"""The functions that users apply to expressions."""

import math
from functools import partial

from ppl.errors import ModelError
from ppl.graph import scope
from ppl.graph.expression import Expression, combine, require_known, sum_over
from ppl.graph.names import plate_of
from ppl.graph.plates import Plate
from ppl.ir import nodes
from ppl.ir.rewrite import substitute


def exp(x: Expression | float) -> Expression:
    """The exponential of each entry."""
    return combine(nodes.exp, x)


def log(x: Expression | float) -> Expression:
    """The natural logarithm of each entry."""
    if isinstance(x, int | float) and x <= 0:
        raise ModelError(f"ppl.log needs a positive number, but got {x}.")
    return combine(nodes.log, x)


def sqrt(x: Expression | float) -> Expression:
    """The square root of each entry."""
    return combine(nodes.lift, x) ** 0.5


def sigmoid(x: Expression | float) -> Expression:
    """The logistic function 1 / (1 + exp(-x)) of each entry."""
    return combine(partial(nodes.apply, "sigmoid"), x)


def sin(x: Expression | float) -> Expression:
    """The sine of each entry, in radians."""
    return combine(partial(nodes.apply, "sin"), x)


def cos(x: Expression | float) -> Expression:
    """The cosine of each entry, in radians."""
    return combine(partial(nodes.apply, "cos"), x)


def identity(plate: Plate, other: Plate) -> Expression:
    """The identity matrix: 1 where a member of a plate is the member of another plate `like` it, and else 0."""
    graph = getattr(plate, "graph", None) or scope.current("ppl.identity").graph
    rows, columns = (plate_of(graph, each, "An argument of ppl.identity") for each in (plate, other))
    if rows.members != columns.members or rows == columns:
        raise ModelError(f"ppl.identity takes a plate and another like it, such as Plate('other', like={rows.name}).")
    axes = nodes.Axis(rows.name), nodes.Axis(columns.name)
    return Expression(graph, nodes.Delta(*axes), axes)


def survival(variable: Expression, value: Expression | float) -> Expression:
    """The probability that a variable exceeds a value, given its parents. Along a plate of times it is a curve."""
    declared = variable.variable if isinstance(variable, Expression) else None
    distribution = declared.distribution if declared and not declared.first else None
    if declared is None or distribution is None or not (distribution.is_proper and distribution.has_cdf()):
        raise ModelError(f"ppl.survival takes a variable whose distribution has a CDF, but got {variable!r}.")

    def above(entry: nodes.Expr, x: nodes.Expr) -> nodes.Expr:
        whole, step = distribution.support, float(distribution.support.discrete)
        place = nodes.Ref("\0value")
        formula = substitute(distribution.log_sf(place), dict(zip(declared.axes, entry.children, strict=True)))
        x = nodes.apply("floor", x) if step else x
        x = nodes.apply("maximum", x, whole.low - step) if whole.low > -math.inf else x
        return nodes.exp(
            substitute(formula, {place: nodes.apply("minimum", x, whole.high) if whole.high < math.inf else x})
        )

    return combine(above, variable, value)


def sum(x: Expression, over: Plate | tuple[Plate, ...]) -> Expression:
    """The sum over one plate or several. Over a ragged plate there is one sum for each member of its parent."""
    result = combine(nodes.lift, x)
    for plate in over if isinstance(over, tuple) else (over,):
        result = sum_over(result, plate_of(result.graph, plate, "`over=` of ppl.sum"))
    return result


def where(condition: Expression, yes: Expression | float, no: Expression | float) -> Expression:
    """`yes` where the condition is 1, else `no`. The condition is a Bernoulli, a comparison or known data."""
    require_known(combine(nodes.lift, condition), "The condition of ppl.where")
    return combine(nodes.where, condition, yes, no)
