"""The functions that users apply to expressions."""

from functools import partial

from ppl.errors import ModelError
from ppl.graph.expression import Expression, combine, require_known, sum_over
from ppl.graph.names import plate_of
from ppl.graph.plates import Plate
from ppl.ir import nodes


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
