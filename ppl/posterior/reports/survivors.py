"""Which components of a mixture, or terms of a sum of products, the fit still uses."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.conjugacy.log_joint import weights_of
from ppl.data.given import plates_of
from ppl.data.labels import label_at
from ppl.graph.model import Variable
from ppl.ir.nodes import Axis, Ref, Sum, factors_of, mul
from ppl.ir.plates import BUILT_IN_SIZES
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable
from ppl.posterior.marginals.quantity import Quantity

# A selector with more probabilities than this is not solved just to count its members.
MOST_PROBABILITIES = 10**8


def survivors(posterior: JointPosterior) -> dict[str, list[object]]:
    """Their labels, for each plate of components."""
    alive: dict[str, Array] = {}
    for plate, mask in (*_chosen(posterior), *_varying(posterior)):
        members = posterior.graph.plates[plate].members
        alive[members] = alive.get(members, False) | mask
    return {
        plate: [label_at(posterior.dataset.labels[plate], k) for k in np.flatnonzero(mask).tolist()]
        for plate, mask in alive.items()
    }


def _chosen(posterior: JointPosterior) -> Iterator[tuple[str, Array]]:
    """A state of a repeated latent category survives if about one member or more is expected to be in it."""
    for variable in (v for v in posterior.graph.of_kind("latent") if is_readable(posterior, v.name)):
        if variable.ranges_over and variable.axes and 0 < _probabilities(posterior, variable) <= MOST_PROBABILITIES:
            weights = mul(*weights_of(variable.axes, posterior.graph, frozenset(posterior.dataset.weights)))
            probabilities = Quantity.named(posterior, variable.name).marginal().mean()
            counts = np.tensordot(Evaluator(posterior).value(weights, variable.axes), probabilities, len(variable.axes))
            yield variable.ranges_over, counts >= 0.5


def _probabilities(posterior: JointPosterior, selector: Variable) -> float:
    """How many numbers it takes to read a selector's probabilities; 0 if it has no factor."""
    blocks = [posterior.factors[origin].block for origin in posterior.origins(selector.name) if isinstance(origin, int)]
    sizes = BUILT_IN_SIZES | posterior.dataset.sizes
    own = math.prod(map(posterior.size, plates_of(selector)))
    return max((max(own, block.working_numbers(sizes)) for block in blocks), default=0)


def _varying(posterior: JointPosterior) -> Iterator[tuple[str, Array]]:
    """A term of a sum of products of latents survives if one of them varies by more than its own uncertainty."""
    graph, found = posterior.graph, dict[tuple[str, int], Axis]()
    latent = {variable.name for variable in graph.of_kind("latent")}
    for variable in graph.of_kind("latent", "observed"):
        for node in (node for node in walk(graph.inline(variable.log_density())) if isinstance(node, Sum)):
            refs = [f for f in factors_of(node.body) if isinstance(f, Ref) and f.names and f.name in latent]
            for axis in node.bound:
                along = {(ref.name, ref.at.index(axis)): axis for ref in refs if axis in ref.at}
                found |= along if len({name for name, _ in along}) > 1 else {}
    for (name, position), axis in found.items():
        if posterior.origins(name) != ["prior"] and is_readable(posterior, name):
            marginal = Quantity.named(posterior, name).marginal()
            mean, var = (
                np.moveaxis(a, position, 0).reshape(posterior.size(axis.plate), -1)
                for a in (marginal.mean(), marginal.var())
            )
            with np.errstate(invalid="ignore", over="ignore"):  # a heavy tail may have no moments to judge by
                is_dead = (mean.var(1) if mean.shape[1] > 1 else mean[:, 0] ** 2) <= np.nan_to_num(var).mean(1)
            yield axis.plate, ~is_dead
