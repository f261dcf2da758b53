"""Recognising the step of a chain whose covariance is singular, from the values that the model declares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions import Distribution, MvNormal, Normal
from ppl.distributions.constraints import Array
from ppl.distributions.singular import NULL, NoiselessNormal, SingularMvNormal
from ppl.graph.arguments import bind_distribution
from ppl.graph.expression import Expression
from ppl.graph.model import Graph, Variable
from ppl.graph.scope import Scope
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import ZERO, Axis, Delta, Expr, Member, Pow, Ref, factors_of, mul
from ppl.ir.rewrite import transform, walk


def singular_step(
    family: type[Distribution], name: str, given: Mapping[str, Any], over: object, scope: Scope
) -> tuple[Distribution, list[Variable]] | None:
    """The distribution of a step and the arrays that it needs, if it has no noise in some direction."""
    if family not in (Normal, MvNormal) or given.keys() & {"precision", "correlation"}:
        return None
    if family is MvNormal and "sd" in given:
        sd = given["sd"]
        given = {"mean": given["mean"], "covariance": sd**2 if isinstance(sd, Expression) else np.square(sd)}
    step, arrays = bind_distribution(
        NoiselessNormal if family is Normal else SingularMvNormal, name, given, over, scope, False
    )
    graph = Graph("", scope.graph.plates, scope.graph.variables | {array.name: array for array in arrays})
    covariance = graph.inline(step.covariance if isinstance(step, MvNormal) else step.moments()[1])
    is_diagonal = not step.event or covariance == ZERO or Delta(*step.event) in factors_of(covariance)
    axes = step.event[: 1 if is_diagonal else 2]
    factors = [f for f in factors_of(covariance) if not (step.event and f == Delta(*step.event))]
    if not is_diagonal and any(f.axes >= set(axes) and not _may_vanish(f, graph) for f in factors):
        return None  # an unknown matrix is positive definite
    vanishing = mul(*(f for f in factors if _may_vanish(f, graph) and (is_diagonal or f.axes & set(axes))))
    if (typical := _typical(vanishing, axes, graph)) is None or not np.isfinite(typical).all():
        return None
    if not (directions := np.array(typical == 0, float) if is_diagonal else _null_space(typical)).any():
        return None
    helper = Variable(f"{name}.noiseless", "data", (), axes, value=directions, anonymous=True)
    added = {"directions": helper.ref} | ({"covariance": covariance, "vanishing": vanishing} if step.event else {})
    return replace(step, arguments={**step.arguments, **added}), [*arrays, helper]


def _may_vanish(factor: Expr, graph: Graph) -> bool:
    variable = graph.read_by(factor.base if isinstance(factor, Pow) else factor)
    return variable is None or variable.kind == "data"


def _typical(expr: Expr, axes: tuple[Axis, ...], graph: Graph) -> Array | None:
    """An expression with 1 for each unknown number, or `None` if it varies by step or its data is yet to come."""
    values, sizes = {}, {plate.name: plate.size for plate in graph.plates.values() if plate.size}

    def known(node: Expr) -> Expr:
        variable = graph.read_by(node)
        if not (isinstance(node, Ref) and variable and variable.kind in ("latent", "param")):
            return node
        is_matrix = len(node.at) > 1 and len({graph.plates[a.plate].members for a in variable.axes[-2:]}) == 1
        return Delta(*node.at[-2:]) if is_matrix else mul()

    expr = transform(expr, known)
    for variable in map(graph.__getitem__, expr.names):
        array = np.asarray(variable.value if not isinstance(variable.value, Mapping) else None)
        if variable.kind != "data" or array.dtype.kind not in "biuf" or array.ndim != len(variable.axes):
            return None
        values[variable.name] = array.astype(float)
        sizes |= {graph.plates[axis.plate].members: size for axis, size in zip(variable.axes, array.shape, strict=True)}
    sizes |= {plate.name: sizes[plate.like] for plate in graph.plates.values() if plate.like and plate.like in sizes}
    plates = {axis.plate for node in walk(expr) for axis in (*node.axes, *getattr(node, "bound", ()), *axes)}
    if not expr.axes <= set(axes) or not plates <= sizes.keys() or any(isinstance(n, Member) for n in walk(expr)):
        return None
    return np.array(evaluate(expr, axes, Bindings(values=values, sizes=sizes)), float)


def _null_space(matrix: Array) -> Array:
    """Orthogonal rows that span the null space, as long as the matrix's largest sd, and then rows of zeros.

    The rank is judged as that of a correlation matrix, so that the units of each entry do not matter.
    """
    sd = np.sqrt(np.abs(np.diag(matrix)))
    unit = np.where(sd > 0, sd, 1.0)
    variances, vectors = np.linalg.eigh(matrix / unit / unit[:, None])
    basis = np.linalg.qr(vectors[:, np.abs(variances) <= NULL * variances.max()] / unit[:, None])[0].T
    return np.pad(basis * (sd.max() or 1.0), [(0, len(matrix) - len(basis)), (0, 0)])
