"""A quantity at just the first members of its first plate, so that showing a few rows costs only what they do."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ppl.blocks.base.block import Block
from ppl.blocks.base.factor import Factor
from ppl.data.given import plates_of
from ppl.data.labels import as_array
from ppl.data.subsets import Subsets
from ppl.graph.model import Graph
from ppl.ir import nodes
from ppl.ir.nodes import Axis, Expr, Ref
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.posterior.joint.cache import FactorCache
from ppl.posterior.joint.posterior import FittedFactor, JointPosterior
from ppl.posterior.joint.withheld import Withheld
from ppl.posterior.marginals.quantity import Quantity
from ppl.thresholds import thresholds


def leading(quantity: Quantity, entries: int) -> Quantity | None:
    """Return the quantity on enough members to hold its first entries, if those do not depend on the other members."""
    posterior, graph = quantity.posterior, quantity.posterior.graph
    sizes = [posterior.size(plate) for plate in quantity.dims]
    if not quantity.axes or math.prod(sizes) < thresholds.fewest_for_preview:
        return None
    plate, count = quantity.dims[0], min(sizes[0], max(1, math.ceil(entries / math.prod(sizes[1:]))))
    ragged = {inner: Ref(inner, role="parent") for inner in graph.plates if plate in graph.lineage(inner)[:-1]}
    exprs, cut = list(_formulas(posterior, quantity.expr)), {plate, *ragged}
    names = frozenset[str]().union(*(expr.names for expr in exprs))
    read = [fitted.only(names) for fitted in posterior.factors if not names.isdisjoint(fitted.names)]
    if (
        not cut.isdisjoint(quantity.dims[1:])
        or any(_reads_across(graph, node, cut) for expr in exprs for node in walk(expr))
        or not all(_can_be_cut(fitted, cut) for fitted in read)
        or any(isinstance(array, Withheld) for array in posterior.dataset.values.values())
    ):
        return None
    dataset, rows = Subsets(graph, posterior.dataset, plate, ragged).of(np.arange(count))
    dataset = replace(dataset, labels={**dataset.labels, plate: as_array(posterior.dataset.labels[plate][:count])})
    factors = tuple(_taken(fitted, rows) for fitted in read)
    return replace(quantity, posterior=replace(posterior, dataset=dataset, factors=factors))


def _formulas(posterior: JointPosterior, expr: Expr) -> Iterator[Expr]:
    """Yield the expression, and the arguments of each distribution through which it is predicted."""
    yield expr
    names = set(expr.names)
    for variable in reversed(posterior.graph.variables.values()):
        if variable.name in names and "prior" in posterior.origins(variable.name):
            for distribution in variable.distributions:
                for argument in map(posterior.graph.inline, distribution.arguments.values()):
                    names |= argument.names
                    yield argument


def _reads_across(graph: Graph, node: Expr, cut: Collection[str]) -> bool:
    """Whether a node lets one member of these plates depend on another, or on how many there are."""
    if isinstance(node, nodes.Binder):
        return any(axis.plate in cut for axis in node.bound)
    if isinstance(node, nodes.Size | nodes.Member):
        return node.plate in cut
    if (variable := graph.read_by(node)) is None:
        return False
    subscripts = (at for plate, at in zip(plates_of(variable), node.children, strict=True) if plate in cut)
    is_own = (
        (isinstance(at, Axis) and at.plate in cut) or (isinstance(at, Ref) and at.role == "parent") for at in subscripts
    )
    return variable.ranges_over in cut or not all(is_own)


def _can_be_cut(fitted: FittedFactor, cut: set[str]) -> bool:
    """Whether a factor lies off these plates, or is independent along them and covers them whole."""
    plates = {axis.plate for unknown in fitted.block.unknowns for axis in unknown.axes} & cut
    is_whole = not fitted.needed and plates.isdisjoint(fitted.covered)
    return not plates or (is_whole and isinstance(fitted.block, Block) and plates <= {*fitted.block.plates})


def _taken(fitted: FittedFactor, rows: Mapping[str, Array]) -> FittedFactor:
    plates = [axis.plate for axis in fitted.block.batch_axes if axis.plate in rows]

    def solve() -> Factor:
        factor = fitted.factor
        for plate in plates:
            factor = factor.take(plate, rows[plate])
        return factor

    return replace(fitted, cache=FactorCache(fitted.cache.identity, solve)) if plates else fitted
