"""Priors that fight the data.

If the data came from the model, the posterior mean would differ from the prior mean by noise whose variance is the
prior variance less the posterior variance. A move of many such standard deviations is a conflict. That holds too where
a learned noise level has swallowed an offset: the mean then moves very little, but its variance falls even less.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.blocks.base.marginals import Elliptical, Marginal
from ppl.graph.model import Variable
from ppl.ir.nodes import Expr
from ppl.ir.rewrite import transform
from ppl.numerics.arrays import Array
from ppl.posterior.joint.evaluator import Evaluator, fixed
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.joint.withheld import is_readable

# A conflict is this share of the entries beyond this many standard deviations. By Chebyshev's inequality, effects
# whose scale is learned from themselves cannot have so many so far out.
SHARE, DEVIATIONS = 1 / 20, 4.5
# A skewed prior reaches further, so there the entries must also lie in a tail of this probability.
TAIL = 1e-9
# Under a fixed prior, the data alone must put an entry this far out. Less is the shrinkage that was asked for.
BEYOND_SHRINKAGE = 8
MOST_ENTRIES, MOST_JOINT = 10_000, 32
LEAST_FALL = 1e-14


def conflict(posterior: JointPosterior) -> str | None:
    """A message that names each variable whose prior fights the data, if there is one."""
    with np.errstate(all="ignore"):
        found = [
            words
            for v in posterior.graph.of_kind("latent")
            if _is_judged(posterior, v)
            for words in _judge(posterior, v)
        ]
    return " ".join([*found, "Widen or move the prior, or centre and scale the data."]) if found else None


def _is_judged(posterior: JointPosterior, variable: Variable) -> bool:
    """Only numbers that have units can be on the wrong scale. Large arrays are left out, to keep this cheap."""
    prior = variable.distribution
    if not prior or not prior.is_proper or variable.first or prior.support.discrete or prior.support.high < math.inf:
        return False
    read = [variable, *_unknown_parents(posterior, variable)]
    return (
        prior.support.rank < 2
        and is_readable(posterior.forgetting(variable.name), variable.name)
        and all(
            not each.ranges_over
            and is_readable(posterior, each.name)
            and isinstance(posterior.origins(each.name)[0], int)
            and math.prod(Evaluator(posterior).shape(each.axes)) <= MOST_ENTRIES
            for each in read
        )
    )


def _unknown_parents(posterior: JointPosterior, variable: Variable) -> list[Variable]:
    assert variable.distribution
    names = {name for each in variable.distribution.arguments.values() for name in posterior.graph.inline(each).names}
    return [posterior.graph[name] for name in sorted(names) if posterior.origins(name) != ["data"]]


def _marginal(posterior: JointPosterior, variable: Variable) -> Marginal:
    """A variable's marginal. Where no data speaks of a member it echoes the prior, which is no conflict."""
    return posterior.factors[int(posterior.origins(variable.name)[0])].marginal(variable.name)


def _judge(posterior: JointPosterior, variable: Variable) -> Iterator[str]:
    prior, marginal = variable.distribution, _marginal(posterior, variable)
    assert prior
    means = {parent.name: _marginal(posterior, parent).mean() for parent in _unknown_parents(posterior, variable)}
    evaluator = Evaluator(posterior).given({f"mean of {name}": mean for name, mean in means.items()})

    def at_mean(node: Expr) -> Expr:
        read = posterior.graph.read_by(node)
        return fixed(f"mean of {read.name}", *node.children) if read and read.name in means else node

    def value(expr: Expr) -> Array:
        return evaluator.value(transform(posterior.graph.inline(expr), at_mean), variable.axes)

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
    else:
        # The mean of a precision with a heavy tail stands for a far tighter prior than most of its draws give.
        is_far &= np.abs(marginal.mean() - centre) > np.sqrt(marginal.var())
    if is_far.mean() >= SHARE:
        worst = np.unravel_index(np.nan_to_num(np.abs(pull)).argmax(), move.shape)
        place = posterior.dataset.describe([axis.plate for axis in variable.axes], list(map(int, worst)))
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
