"""A model as JSON: plates, variables, and expressions as nested lists. It holds declarations, and no algebra."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from ppl.distributions import Distribution
from ppl.graph.model import Graph, Kind, PlateInfo, Variable
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.nodes import Axis, Expr
from ppl.results.beliefs.withheld import Withheld
from ppl.results.storage.shelf import Record, Shelf, name_or_none, names, require, typed

_BINDER = ("axes", "expr", "exprs")
# The name of each node in a file, its class, and what its parts are. An entry never changes.
NODES: dict[str, tuple[type[Expr], tuple[str, ...]]] = {
    "number": (nodes.Const, ("number",)),
    "axis": (nodes.Axis, ("name", "integer")),
    "member": (nodes.Member, ("name", "label")),
    "size": (nodes.Size, ("name",)),
    "entry": (nodes.Ref, ("name", "exprs", "role")),
    "add": (nodes.Add, ("exprs",)),
    "multiply": (nodes.Mul, ("exprs",)),
    "power": (nodes.Pow, ("expr", "number")),
    "apply": (nodes.Apply, ("function", "exprs")),
    "same": (nodes.Same, ("expr", "expr")),
    "residual": (nodes.Residual, ("expr",)),
    "sum": (nodes.Sum, _BINDER),
    "sum within": (nodes.SumWithin, _BINDER),
    "max": (nodes.Max, _BINDER),
    "log determinant": (nodes.LogDet, _BINDER),
    "inverse": (nodes.Inverse, _BINDER),
}
_TAGS = {kind: tag for tag, (kind, _) in NODES.items()}


def write_model(graph: Graph, shelf: Shelf) -> Record:
    plates = [
        {
            "name": plate.name,
            "size": plate.size,
            "labels": plate.labels and list(map(shelf.put_label, plate.labels)),
            "within": plate.within,
            "like": plate.like,
        }
        for plate in graph.plates.values()
    ]
    variables = [_write_variable(variable, shelf) for variable in graph.variables.values()]
    return {"name": graph.name, "plates": plates, "variables": variables}


def read_model(record: Record, shelf: Shelf) -> Graph:
    graph = Graph(typed(record["name"], str))
    for each in record["plates"]:
        size = None if each["size"] is None else typed(each["size"], int)
        labels = None if each["labels"] is None else tuple(map(shelf.get_label, each["labels"]))
        plate = PlateInfo(
            typed(each["name"], str), size, labels, name_or_none(each["within"]), name_or_none(each["like"])
        )
        require({plate.within, plate.like} <= {None, *graph.plates}, f"plate {plate.name!r} lies in no earlier one")
        graph.plates[plate.name] = plate
    for each in record["variables"]:
        variable = _read_variable(each, shelf)
        plates = {*variable.plates, *(axis.plate for axis in variable.axes), variable.ranges_over} - {None}
        is_known = variable.parents <= graph.variables.keys() and plates <= graph.plates.keys()
        require(is_known and variable.name not in graph.variables, f"{variable.name!r} is out of place")
        graph.variables[variable.name] = variable
    return graph


def _write_variable(variable: Variable, shelf: Shelf) -> Record:
    """An array that was given in a declaration is in the data, so only a single value is kept here."""
    return {
        "name": variable.name,
        "kind": variable.kind,
        "plates": list(variable.plates),
        "axes": write_axes(variable.axes),
        "distribution": variable.distribution and _write_distribution(variable.distribution, shelf),
        "first": variable.first and _write_distribution(variable.first, shelf),
        "expression": variable.expression and _write_expr(variable.expression, shelf),
        "ranges over": variable.ranges_over,
        "declared": variable.value is not None and variable.kind != "param",
        "constant": shelf.put_label(variable.value if np.isscalar(variable.value) else None),
        "anonymous": variable.anonymous,
    }


def _read_variable(record: Record, shelf: Shelf) -> Variable:
    require(record["kind"] in get_args(Kind), "a variable is of no known kind")
    name, constant = typed(record["name"], str), shelf.get_label(record["constant"])
    return Variable(
        name,
        record["kind"],
        names(record["plates"]),
        read_axes(record["axes"]),
        _read_distribution(record["distribution"], shelf),
        _read_distribution(record["first"], shelf),
        None if record["expression"] is None else _read_expr(record["expression"], shelf),
        name_or_none(record["ranges over"]),
        Withheld(f"the value that {name!r} was declared with") if record["declared"] and constant is None else constant,
        typed(record["anonymous"], bool),
    )


def _write_distribution(distribution: Distribution, shelf: Shelf) -> Record:
    return {
        "family": shelf.put_family(type(distribution)),
        "arguments": {name: _write_expr(argument, shelf) for name, argument in distribution.arguments.items()},
        "event": write_axes(distribution.event),
        "allowed": _write_expr(distribution.allowed, shelf),
    }


def _read_distribution(record: Record | None, shelf: Shelf) -> Distribution | None:
    if record is None:
        return None
    kind = shelf.get_family(record["family"])
    arguments = {name: _read_expr(argument, shelf) for name, argument in record["arguments"].items()}
    return kind(arguments, read_axes(record["event"]), _read_expr(record["allowed"], shelf))


def write_axes(axes: Iterable[Axis]) -> list[Any]:
    return [[axis.plate, axis.copy] for axis in axes]


def read_axes(record: Any) -> tuple[Axis, ...]:
    return tuple(Axis(typed(plate, str), typed(copy, int)) for plate, copy in typed(record, list))


def _write_expr(expr: Expr, shelf: Shelf) -> list[Any]:
    def part(kind: str, value: Any) -> Any:
        match kind:
            case "expr":
                return _write_expr(value, shelf)
            case "exprs":
                return [_write_expr(each, shelf) for each in value]
            case "axes":
                return write_axes(value)
            case "label":
                return shelf.put_label(value)
            case "number":
                return float(value) if np.isfinite(value) else str(value)
        return value

    tag = _TAGS[type(expr)]
    return [tag, *map(part, NODES[tag][1], (getattr(expr, field.name) for field in fields(expr)))]


def _read_expr(record: Any, shelf: Shelf) -> Expr:
    """Nodes are built as they were, with no folding, so that the user's own expressions still match them."""

    def part(kind: str, value: Any) -> Any:
        match kind:
            case "expr":
                return _read_expr(value, shelf)
            case "exprs":
                return tuple(_read_expr(each, shelf) for each in typed(value, list))
            case "axes":
                return read_axes(value)
            case "label":
                return shelf.get_label(value)
            case "number":
                return float(value)
            case "integer":
                return typed(value, int)
            case "role" | "function":
                require(value in (FUNCTIONS if kind == "function" else get_args(nodes.Role)), f"an unknown {kind}")
        return typed(value, str)

    tag, *values = typed(record, list)
    node, kinds = NODES[tag]
    return node(*(part(kind, value) for kind, value in zip(kinds, values, strict=True)))
