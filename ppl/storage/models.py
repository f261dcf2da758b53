"""A model as JSON: plates, variables, and expressions as nested lists. It holds declarations, and no algebra."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from ppl.distributions.building import built
from ppl.graph.limits import HIGHEST_ORDER
from ppl.graph.model import Graph, Kind, PlateInfo, Variable
from ppl.ir import nodes
from ppl.ir.functions import FUNCTIONS
from ppl.ir.matrices import Inverse, LogDet
from ppl.ir.variational import Residual
from ppl.posterior.joint.withheld import Withheld
from ppl.storage import forms
from ppl.storage.array_store import require
from ppl.storage.forms import BOOLEAN, INTEGER, LABEL, NAMES, TEXT, Field, Form, many, one_of, optional, record, row

# Nodes are built as they were, with no folding, so that the user's own expressions still match them.
EXPR: Form = Form(
    lambda expr, store: [TAGS[type(expr)], *NODES[TAGS[type(expr)]].write(expr, store)],
    lambda stored, store: NODES[stored[0]].read(stored[1:], store),
)
NUMBER = Form(lambda value, _: float(value) if np.isfinite(value) else str(value), lambda stored, _: float(stored))
EXPRS, AXES = many(EXPR), many(row(nodes.Axis, plate=TEXT, copy=INTEGER))
_BINDER = {"bound": AXES, "body": EXPR, "at": EXPRS}
# The tag of each node in a file, its class, and its parts. A tag, and the order of the parts, never change.
_NODES: dict[str, tuple[type, dict[str, Form]]] = {
    "number": (nodes.Const, {"value": NUMBER}),
    "axis": (nodes.Axis, {"plate": TEXT, "copy": INTEGER}),
    "member": (nodes.Member, {"plate": TEXT, "label": LABEL}),
    "size": (nodes.Size, {"plate": TEXT}),
    "entry": (nodes.Ref, {"name": TEXT, "at": EXPRS, "role": one_of("role", get_args(nodes.Role))}),
    "add": (nodes.Add, {"terms": EXPRS}),
    "multiply": (nodes.Mul, {"factors": EXPRS}),
    "power": (nodes.Pow, {"base": EXPR, "exponent": NUMBER}),
    "apply": (nodes.Apply, {"function": one_of("function", FUNCTIONS), "arguments": EXPRS}),
    "same": (nodes.Delta, {"left": EXPR, "right": EXPR}),
    "residual": (Residual, {"body": EXPR}),
    "sum": (nodes.Sum, _BINDER),
    "sum within": (nodes.SumWithin, _BINDER),
    "max": (nodes.Max, _BINDER),
    "log determinant": (LogDet, _BINDER),
    "inverse": (Inverse, _BINDER),
}
NODES: dict[str, Form] = {tag: row(kind, **parts) for tag, (kind, parts) in _NODES.items()}
TAGS: dict[type, str] = {kind: tag for tag, (kind, _) in _NODES.items()}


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


PLATE = record(
    PlateInfo,
    name=Field("name", TEXT),
    size=Field("size", optional(INTEGER)),
    labels=Field("labels", optional(many(LABEL))),
    within=Field("within", optional(TEXT)),
    like=Field("like", optional(TEXT)),
)
DISTRIBUTION = record(
    built,
    family=Field("family", forms.FAMILY, lambda distribution: distribution.plain()),
    arguments=Field("arguments", forms.by_name(EXPR)),
    event=Field("event", AXES),
    allowed=Field("allowed", EXPR),
)
VARIABLE = record(
    _variable,
    name=Field("name", TEXT),
    kind=Field("kind", one_of("kind of variable", get_args(Kind))),
    plates=Field("plates", NAMES),
    axes=Field("axes", AXES),
    distribution=Field("distribution", optional(DISTRIBUTION)),
    first=Field("first", optional(DISTRIBUTION)),
    expression=Field("expression", optional(EXPR)),
    ranges_over=Field("ranges over", optional(TEXT)),
    declared=Field("declared", BOOLEAN, lambda variable: variable.value is not None and variable.kind != "param"),
    constant=Field("constant", LABEL, lambda variable: variable.value if np.isscalar(variable.value) else None),
    anonymous=Field("anonymous", BOOLEAN),
    is_simplex=Field("simplex", BOOLEAN, optional=True),
    order=Field(
        "order", one_of("order of a chain", range(1, HIGHEST_ORDER + 1))._replace(write=INTEGER.write), optional=True
    ),
)
MODEL = record(
    _graph,
    name=Field("name", TEXT),
    plates=Field("plates", many(PLATE), lambda graph: graph.plates.values()),
    variables=Field("variables", many(VARIABLE), lambda graph: graph.variables.values()),
)
