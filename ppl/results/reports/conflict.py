"""Priors that fight the data.

If the data came from the model, the posterior mean would differ from the prior mean by noise whose variance is the
prior variance less the posterior variance. A move of many such standard deviations is a conflict. That holds too where
a learned noise level has swallowed an offset: the mean then moves very little, but its variance falls even less.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.factors.base import Array
from ppl.factors.marginals import Elliptical, Marginal
from ppl.graph.model import Variable
from ppl.ir.nodes import Expr
from ppl.ir.rewrite import transform
from ppl.results.beliefs.belief import Belief
from ppl.results.beliefs.scene import Scene, fixed
from ppl.results.beliefs.withheld import is_readable

# A conflict is this share of the entries beyond this many standard deviations. By Chebyshev's inequality, effects
# whose scale is learned from themselves cannot have so many so far out.
SHARE, DEVIATIONS = 1 / 20, 4.5
# A skewed prior reaches further, so there the entries must also lie in a tail of this probability.
TAIL = 1e-9
# Under a fixed prior, the data alone must put an entry this far out. Less is the shrinkage that was asked for.
BEYOND_SHRINKAGE = 8
MOST_ENTRIES, MOST_JOINT = 10_000, 32
LEAST_FALL = 1e-14


def conflict(belief: Belief) -> str | None:
    """A message that names each variable whose prior fights the data, if there is one."""
    with np.errstate(all="ignore"):
        found = [words for v in belief.graph.of_kind("latent") if _is_judged(belief, v) for words in _judge(belief, v)]
    return " ".join([*found, "Widen or move the prior, or centre and scale the data."]) if found else None


def _is_judged(belief: Belief, variable: Variable) -> bool:
    """Only numbers that have units can be on the wrong scale. Large arrays are left out, to keep this cheap."""
    prior = variable.distribution
    if not prior or not prior.is_proper or variable.first or prior.support.discrete or prior.support.high < math.inf:
        return False
    read = [variable, *_unknown_parents(belief, variable)]
    return (
        prior.support.rank < 2
        and is_readable(belief.forgetting(variable.name), variable.name)
        and all(
            not each.ranges_over
            and is_readable(belief, each.name)
            and isinstance(belief.origins(each.name)[0], int)
            and math.prod(Scene(belief).shape(each.axes)) <= MOST_ENTRIES
            for each in read
        )
    )


def _unknown_parents(belief: Belief, variable: Variable) -> list[Variable]:
    assert variable.distribution
    names = {name for each in variable.distribution.arguments.values() for name in belief.graph.inline(each).names}
    return [belief.graph[name] for name in sorted(names) if belief.origins(name) != ["data"]]


def _marginal(belief: Belief, variable: Variable) -> Marginal:
    """For a member that no data speaks of, the factor echoes the prior, which is no conflict."""
    return belief.parts[int(belief.origins(variable.name)[0])].marginal(variable.name)


def _judge(belief: Belief, variable: Variable) -> Iterator[str]:
    prior, marginal = variable.distribution, _marginal(belief, variable)
    assert prior
    means = {parent.name: _marginal(belief, parent).mean() for parent in _unknown_parents(belief, variable)}
    scene = Scene(belief).given({f"mean of {name}": mean for name, mean in means.items()})

    def at_mean(node: Expr) -> Expr:
        read = belief.graph.read_by(node)
        return fixed(f"mean of {read.name}", *node.children) if read and read.name in means else node

    def value(expr: Expr) -> Array:
        return scene.whole(transform(belief.graph.inline(expr), at_mean), variable.axes)

    centre, variance = map(value, prior.moments())
    sd = np.sqrt(variance)
    move = (marginal.mean() - centre) / sd
    is_far, pull = np.abs(move) > DEVIATIONS, move
    if prior.support.low > -math.inf:
        parameters = [value(getattr(prior, name)) for name in prior.parameters()] if is_far.any() else []
        edge = prior.quantile(1 - TAIL, *parameters) if parameters and not prior.event_rank() else None
        is_far &= edge is not None and (move < 0) | (marginal.mean() > edge)
    elif not means:
        if isinstance(marginal, Elliptical) and (not prior.support.rank or prior.entries()):
            is_far, pull = _against_the_fall(marginal, move, sd, is_vector=bool(prior.support.rank))
        is_far = is_far & (np.abs(pull) > BEYOND_SHRINKAGE)
    if is_far.mean() >= SHARE:
        worst = np.unravel_index(np.nan_to_num(np.abs(pull)).argmax(), move.shape)
        place = belief.dataset.describe([axis.plate for axis in variable.axes], list(map(int, worst)))
        yield (
            f"The prior of {variable.name!r} fights the data{place}: it expects {centre[worst]:.3g} give or take "
            f"{sd[worst]:.3g}, but the data points to about {(centre + sd * pull)[worst]:.4g}."
        )


def _against_the_fall(marginal: Elliptical, move: Array, sd: Array, is_vector: bool) -> tuple[Array, Array]:
    """Which values have moved too far for their fall in variance, and where the data alone would put each entry."""
    if is_vector and move.shape[-1] <= MOST_JOINT:
        kept = marginal.cov() / sd[..., None] / sd[..., None, :]
    else:
        kept = (marginal.var() / sd**2)[..., None, None]
    remaining, directions = np.linalg.eigh(np.nan_to_num(kept, nan=0.0, posinf=0.0))
    fall = np.where(remaining > 1 + LEAST_FALL, 1.0, np.maximum(1 - remaining, LEAST_FALL))
    along = np.einsum("...ij,...i->...j", directions, move.reshape(remaining.shape))
    is_far = np.abs(along) > DEVIATIONS * np.sqrt(fall)
    pull = np.einsum("...ij,...j->...i", directions, np.where(is_far, along / fall, along))
    return np.broadcast_to(is_far.any(-1, keepdims=True), pull.shape).reshape(move.shape), pull.reshape(move.shape)
