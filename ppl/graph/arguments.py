"""Turning what a user passed to a distribution into checked expressions over the variable's axes."""

from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.distributions.building import options_of, with_options
from ppl.distributions.censored import Censored
from ppl.distributions.constraints import (
    CONCENTRATION,
    CORRELATION,
    POSITIVE_DEFINITE,
    PROBABILITIES,
    SIMPLEX,
    Constraint,
)
from ppl.distributions.truncated import Truncated
from ppl.errors import ModelError, listed, suggestion
from ppl.graph.expression import Expression, as_number
from ppl.graph.model import Graph, Variable
from ppl.graph.names import plate_of
from ppl.graph.scope import Scope
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ONE, Apply, Axis, Const, Delta, Expr, Member, Ref, Size, Sum, apply, factors_of, mul
from ppl.ir.rewrite import fresh_axis, substitute, transform, walk
from ppl.ir.variational import ExpectedStatistic


def name_arguments(
    family: type[Distribution], title: str, positional: tuple[object, ...], keywords: Mapping[str, object]
) -> dict[str, object]:
    """Map each parameter to its argument, under the one name by which it was given."""
    keywords = {key: value for key, value in keywords.items() if not _is_no_option(family, key, value)}
    for name in (name for name in keywords if name in (*Truncated.OPTIONS, *Censored.OPTIONS)):
        if name not in (*options_of(family), *family.constraints()):
            raise ModelError(f"{title} takes no `{name}=`, which needs a distribution of one number that has a CDF.")
    family = with_options(family, keywords)
    parameters = [parameter for parameter in family.declared().values() if parameter.constraints]
    by_position = [parameter.name for parameter in parameters if not parameter.keyword]
    if len(positional) > len(by_position):
        named = [f"`{name}=`" for parameter in parameters if parameter.keyword for name in parameter.constraints]
        advice = f" Give the scale by keyword: {' or '.join(named)}." if named else ""
        raise ModelError(f"{title} takes only {listed(by_position)} by position, but got {len(positional)}.{advice}")
    for name in keywords:
        if name not in family.constraints():
            raise ModelError(f"{title} has no argument {name!r}. {suggestion(name, family.constraints())}")
    given = [*zip(by_position, positional, strict=False), *(item for item in keywords.items() if item[1] is not None)]
    arguments: dict[str, object] = {}
    for parameter in parameters:
        found = [(name, value) for name, value in given if name in parameter.constraints]
        if len(found) != 1 and (found or not parameter.optional):
            wanted = ("exactly one of " if parameter.spellings else "") + listed(parameter.constraints)
            raise ModelError(f"{title} needs {wanted}, but got {listed(name for name, _ in found)}.")
        arguments.update(found)
    for name, spelling in (item for parameter in parameters for item in parameter.spellings.items()):
        for partner in (partner for partner in spelling.partners if partner in arguments):
            if not any(partner in s.partners and n in arguments for p in parameters for n, s in p.spellings.items()):
                raise ModelError(f"{title} takes `{partner}=` only together with `{name}=`.")
    return arguments


def _is_no_option(family: type[Distribution], key: str, value: object) -> bool:
    """Whether a keyword is a bound or a censoring that says nothing: `None`, or a bound that the support implies."""
    if key not in options_of(family):
        return False
    if key not in Truncated.OPTIONS or not isinstance(value, Real):
        return value is None
    return float(value) <= family.support.low if key == "lower" else float(value) >= family.support.high


def bind_distribution(
    family: type[Distribution],
    name: str,
    given: Mapping[str, object],
    over: object,
    scope: Scope,
    is_checked: bool = True,
) -> tuple[Distribution, list[Variable]]:
    """The distribution of a variable declared here, and the bare arrays that it needs."""
    title = f"{family.__name__} {name!r}"
    event: list[Axis] = []
    if family.event_rank():
        plate = _event_plate(title, given, over, scope)
        for _ in range(family.event_rank()):
            event.append(fresh_axis(plate, [*map(Axis, scope.plates), *event]))
        event += [
            _own_axis(title, p.name, given[p.name], over, scope) for p in family.declared().values() if p.has_own_plate
        ]
    elif over is not None:
        raise ModelError(f"{title} is a single number and takes no `over=`. Declare it inside `with plate:`.")
    arguments, arrays = {}, []
    for key, value in given.items():
        constraint, what = family.constraints()[key], f"`{key}` of {title}"
        axes = list(family.axes_of(key, event))
        if isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0:
            arrays.append(_bare_array(f"{name}.{key}", value, axes, what, scope.graph))
            node, used = arrays[-1].ref, len(arrays[-1].axes)
            arguments[key] = _as_matrix(node, used, constraint, event)
        else:
            try:
                expression = as_number(value, scope.graph)
            except ModelError as error:
                raise ModelError(f"{what}: {error}") from None
            arguments[key] = _as_matrix(*_placed(expression, axes, what, scope), constraint, event)
        if is_checked:
            _check(arguments[key], constraint, axes, what, _Declared(scope.graph, arrays))
    declared = _Declared(scope.graph, arrays)
    concentrations = (argument for key, argument in arguments.items() if family.constraints()[key] is CONCENTRATION)
    distribution = family(arguments, tuple(event), mul(*(_allowed(argument, declared) for argument in concentrations)))
    for sentence, margin in distribution.conditions().items() if is_checked else ():
        if declared.knows(margin) and not (evaluate(margin, sorted(margin.axes), declared) > 0).all():
            raise ModelError(f"{title}: {sentence}.")
    return distribution, arrays


def _event_plate(title: str, given: Mapping[str, object], over: object, scope: Scope) -> str:
    if over is not None:
        plate = plate_of(scope.graph, over, f"`over=` of {title}").name
    else:
        axes = [axis for value in given.values() if isinstance(value, Expression) for axis in value.axes]
        spare = list(dict.fromkeys(axis.plate for axis in axes if axis.copy or axis.plate not in scope.plates))
        if len(spare) != 1:
            raise ModelError(
                f"{title} needs `over=plate`, or arguments with exactly one plate that is not open; "
                f"they have {listed(spare)}."
            )
        plate = spare[0]
    if scope.graph.plates[plate].within:
        raise ModelError(f"{title} cannot range over {plate!r}, which is ragged.")
    return plate


def _own_axis(title: str, key: str, value: object, over: object, scope: Scope) -> Axis:
    """The axis of an argument that is a vector along another plate than the variable's values."""
    spare = [axis for axis in getattr(value, "axes", ()) if isinstance(axis, Axis) and axis.plate not in scope.plates]
    if over is None or len(spare) != 1 or spare[0].plate == plate_of(scope.graph, over, f"`over=` of {title}").name:
        raise ModelError(
            f"{title} needs `over=`, the plate of its values, and `{key}` along one other plate that is not open, as "
            "a ppl.Ordered is, or a ppl.Data with `over=`."
        )
    return spare[0]


def _placed(expression: Expression, event: list[Axis], what: str, scope: Scope) -> tuple[Expr, int]:
    """The argument over the variable's own axes, and how many event axes it has."""
    own = [axis for axis in expression.axes if event and axis.plate == event[0].plate][-len(event) :]
    if len(event) == 2 and len(own) < 2:  # a matrix may have its columns, or both axes, on plates like the event's
        members = scope.graph.plates[event[0].plate].members
        alike = [a for a in expression.axes if scope.graph.plates[a.plate].members == members]
        alike = [axis for axis in alike if axis in own or axis.plate not in scope.plates]
        own = sorted(alike, key=lambda axis: axis not in own) if len(alike) == 2 else own
    for axis in expression.axes:
        if axis not in own and (axis.copy or axis.plate not in scope.plates):
            raise ModelError(
                f"{what} has an axis over plate {axis.plate!r}, which is not open here (open: {listed(scope.plates)}). "
                "Open that plate, select a member of it, or sum over it."
            )
    placed = dict(zip(own, event, strict=False))
    return substitute(expression.node, scope.graph.ancestors_of_rows(scope.axes) | placed), len(own)


def _as_matrix(node: Expr, rank: int, constraint: Constraint, event: list[Axis]) -> Expr:
    return node * Delta(*event) if constraint.rank == 2 and rank < 2 else node


def _bare_array(name: str, value: object, event: list[Axis], what: str, graph: Graph) -> Variable:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must hold plain numbers in a regular shape. Select variables from a plate.") from None
    size = graph.plates[event[0].plate].size if event else None
    if array.ndim > len(event) or any(length != (size or len(array)) for length in array.shape):
        expected = f"shape {(size or 'n',) * len(event)}" if event else "a single number"
        raise ModelError(
            f"{what} is a bare array of shape {array.shape}, where {expected} is expected. "
            "Declare it with ppl.Data(name, value, over=...), which names its axes."
        )
    while name in graph.variables:
        name += "'"
    return Variable(name, "data", (), tuple(event[: array.ndim]), value=array, anonymous=True)


class _Declared:
    """The sizes and bare arrays that are known before any data."""

    def __init__(self, graph: Graph, arrays: list[Variable]) -> None:
        self.graph = graph
        self.arrays = {array.name: array.value for array in arrays}
        self.sizes = {array.axes[0].plate: len(array.value) for array in arrays}
        self.sizes |= {plate.name: plate.size for plate in graph.plates.values() if plate.size}

    def knows(self, expr: Expr) -> bool:
        plates = {node.plate for node in walk(expr) if isinstance(node, Axis | Size)}
        binders = [axis.plate for node in walk(expr) for axis in getattr(node, "bound", ())]
        return expr.names <= self.arrays.keys() and {*plates, *binders} <= self.sizes.keys()

    def size(self, plate: str) -> int:
        return self.sizes.get(plate, 1)

    def array(self, leaf: Ref | ExpectedStatistic | Member) -> Any:
        assert isinstance(leaf, Ref)
        return self.arrays[leaf.name]


def _allowed(concentration: Expr, declared: _Declared) -> Expr:
    """The indicator that a concentration is positive. Only known numbers and selectors can make it 0."""

    def typical(node: Expr) -> Expr:
        variable = declared.graph.read_by(node)
        if variable is None or variable.kind not in ("latent", "param"):
            return node
        return node if variable.distribution and variable.distribution.support.discrete else ONE

    known = transform(declared.graph.inline(concentration), typical)
    if not known.names or (declared.knows(known) and (evaluate(known, sorted(known.axes), declared) > 0).all()):
        return ONE
    return apply("less", 0, known)


def _check(argument: Expr, constraint: Constraint, event: list[Axis], what: str, declared: _Declared) -> None:
    """Refuse an argument that is wrong whatever the data. The rest is checked when the data arrives."""
    plain = not argument.names and all(isinstance(factor, Const | Delta) for factor in factors_of(argument))
    sized = all(axis.plate in declared.sizes for axis in event) or constraint is not PROBABILITIES
    if sized and (plain or declared.knows(argument)):
        # One entry of a number or of a multiple of the identity speaks for all.
        is_uniform = plain and constraint is not PROBABILITIES
        value = evaluate(argument, event, _Declared(Graph(""), []) if is_uniform else declared)
        if not constraint.holds(value).all():
            shown = value.flat[0] if plain else value.tolist()
            raise ModelError(f"{what} must be {constraint.description}, but got {shown}.")
    elif problem := _wrong_support(declared.graph.inline(argument), constraint, event, declared.graph):
        raise ModelError(f"{what} must be {constraint.description}, but {problem}.")


def _wrong_support(argument: Expr, constraint: Constraint, event: list[Axis], graph: Graph) -> str | None:
    if isinstance(argument, Apply) and argument.function == "where":
        problems = (_wrong_support(branch, constraint, event, graph) for branch in argument.arguments[1:])
        return next(filter(None, problems), None)
    factors = factors_of(argument)
    for factor in factors:
        variable = graph.read_by(factor)
        if variable is None or variable.kind != "latent" or variable.distribution is None:
            continue
        support, along_event = variable.distribution.support, set(event) <= factor.axes
        wrong = f"{variable.name!r} is {support.description}"
        if constraint is POSITIVE_DEFINITE:
            if support.rank < 2 and (along_event or support.low < 0):
                return wrong
        elif constraint is CORRELATION or constraint.increasing:
            if len(factors) == 1 and not (support.increasing if constraint.increasing else support is constraint):
                return wrong
        elif constraint is PROBABILITIES and not any(isinstance(node, Sum) for node in walk(argument)):
            if support is not SIMPLEX or len(factors) > 1 or factor.children[-1] != event[0]:
                return f"it is not a Dirichlet along {event[0].plate!r}"
        elif support.low < constraint.low or (len(factors) == 1 and support.high > constraint.high):
            return wrong
        if constraint.low == 0 and isinstance(factors[0], Const) and factors[0].value < 0 and len(factors) == 2:
            return "it is negative"
    return None
