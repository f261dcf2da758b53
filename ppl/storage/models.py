"""A model as JSON: plates, variables, and expressions as nested lists. It holds declarations, and no algebra."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from ppl.graph.model import Graph, Kind, PlateInfo, Variable
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.posterior.joint.withheld import Withheld
from ppl.storage import forms
from ppl.storage.array_store import require
from ppl.storage.forms import BOOLEAN, INTEGER, LABEL, NAMES, TEXT, Form, many, one_of, optional, record, row

# Nodes are built as they were, with no folding, so that the user's own expressions still match them.
EXPR: Form = Form(
    lambda expr, store: [TAGS[type(expr)], *NODES[TAGS[type(expr)]].write(expr, store)],
    lambda stored, store: NODES[stored[0]].read(stored[1:], store),
)
NUMBER = Form(lambda value, _: float(value) if np.isfinite(value) else str(value), lambda stored, _: float(stored))
EXPRS, AXES = many(EXPR), many(row(nodes.Axis, TEXT, INTEGER))
# The name of each node in a file, its class, and its parts. An entry never changes.
_NODES: dict[str, tuple[Any, ...]] = {
    "number": (nodes.Const, NUMBER),
    "axis": (nodes.Axis, TEXT, INTEGER),
    "member": (nodes.Member, TEXT, LABEL),
    "size": (nodes.Size, TEXT),
    "entry": (nodes.Ref, TEXT, EXPRS, one_of("role", get_args(nodes.Role))),
    "add": (nodes.Add, EXPRS),
    "multiply": (nodes.Mul, EXPRS),
    "power": (nodes.Pow, EXPR, NUMBER),
    "apply": (nodes.Apply, one_of("function", FUNCTIONS), EXPRS),
    "same": (nodes.Delta, EXPR, EXPR),
    "residual": (nodes.Residual, EXPR),
    "sum": (nodes.Sum, AXES, EXPR, EXPRS),
    "sum within": (nodes.SumWithin, AXES, EXPR, EXPRS),
    "max": (nodes.Max, AXES, EXPR, EXPRS),
    "log determinant": (nodes.LogDet, AXES, EXPR, EXPRS),
    "inverse": (nodes.Inverse, AXES, EXPR, EXPRS),
}
NODES: dict[str, Form] = {tag: row(*entry) for tag, entry in _NODES.items()}
TAGS: dict[type, str] = {entry[0]: tag for tag, entry in _NODES.items()}


def _variable(declared: bool, constant: Any, **fields: Any) -> Variable:
    """An array that was given in a declaration is in the data, so only a single value is kept here."""
    gone = Withheld(f"the value that {fields['name']!r} was declared with")
    return Variable(**fields, value=gone if declared and constant is None else constant)


def _graph(name: str, plates: tuple[PlateInfo, ...], variables: tuple[Variable, ...]) -> Graph:
    graph = Graph(name)
    for plate in plates:
        require({plate.within, plate.like} <= {None, *graph.plates}, f"plate {plate.name!r} lies in no earlier one")
        graph.plates[plate.name] = plate
    for variable in variables:
        own = {*variable.plates, *(axis.plate for axis in variable.axes), variable.ranges_over} - {None}
        is_known = variable.parents <= graph.variables.keys() and own <= graph.plates.keys()
        require(is_known and variable.name not in graph.variables, f"{variable.name!r} is out of place")
        graph.variables[variable.name] = variable
    return graph


_NAME = optional(TEXT)
PLATE = record(
    PlateInfo,
    {"name": TEXT, "size": optional(INTEGER), "labels": optional(many(LABEL)), "within": _NAME, "like": _NAME},
)
DISTRIBUTION = record(
    lambda family, **fields: family(**fields),
    {"family": forms.FAMILY, "arguments": forms.by_name(EXPR), "event": AXES, "allowed": EXPR},
    family=type,
)
VARIABLE = record(
    _variable,
    {"name": TEXT, "kind": one_of("kind of variable", get_args(Kind)), "plates": NAMES, "axes": AXES}
    | {"distribution": optional(DISTRIBUTION), "first": optional(DISTRIBUTION), "expression": optional(EXPR)}
    | {"ranges_over": _NAME, "declared": BOOLEAN, "constant": LABEL, "anonymous": BOOLEAN},
    declared=lambda variable: variable.value is not None and variable.kind != "param",
    constant=lambda variable: variable.value if np.isscalar(variable.value) else None,
)
MODEL = record(
    _graph,
    {"name": TEXT, "plates": many(PLATE), "variables": many(VARIABLE)},
    plates=lambda graph: graph.plates.values(),
    variables=lambda graph: graph.variables.values(),
)
