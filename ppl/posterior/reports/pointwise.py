"""The log likelihood of each observation given a draw, from which ArviZ estimates leave-one-out scores.

An effect that one observation alone informs follows that observation, so draws of it say nothing of the fit without
it. Such effects are integrated out under their priors (Vehtari and others, 2016; Merkle, Furr and Rabe-Hesketh, 2019).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ppl.conjugacy.log_joint import weights_of
from ppl.data.given import plates_of, support_of
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.graph.model import Variable
from ppl.ir.evaluate import evaluate
from ppl.ir.nodes import Axis, Expr, Ref, mul
from ppl.ir.rewrite import walk
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.inexact import Inexact
from ppl.posterior.algebra.integrals import value_of
from ppl.posterior.joint.draws import DRAW, drawn
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.predict.members import NewMembers
from ppl.posterior.predict.monte_carlo import given_a_draw, whole_values


@dataclass(frozen=True)
class Pointwise:
    """The log `density` of each observation of a variable, over `axes` and a draw, under a `posterior`."""

    posterior: JointPosterior
    axes: tuple[Axis, ...]
    density: Expr

    @staticmethod
    def of(posterior: JointPosterior, variable: Variable) -> Pointwise | None:
        """An observation is one value, or all the values that share a selector. `None` if it has no density."""
        graph, is_alone = posterior.graph, posterior.observed == [variable.name]
        selectors = (graph[name] for name in graph.ancestry(variable.parents) if is_alone and _is_selector(graph[name]))
        shared = [v.axes for v in selectors if v.axes and v.axes == variable.batch_axes[: len(v.axes)]]
        axes = min([variable.batch_axes, *shared], key=len)
        counts = mul(*weights_of(axes, graph, frozenset(posterior.dataset.weights)))
        apart = _without_private_effects(posterior, variable, axes) if is_alone else posterior
        if density := given_a_draw(NewMembers(apart, axes, only=variable.name), lambda _, name: f"draws of {name}"):
            return Pointwise(apart, axes, counts * density)
        try:
            density = NewMembers(posterior, axes, only=variable.name).density(whole_values(posterior))
        except Inexact:
            return None
        return Pointwise(posterior, axes, counts * drawn(posterior, density))

    def at(self, draws: Evaluator) -> Array:
        """The log densities at a batch of draws, draws first."""
        return value_of(replace(draws, posterior=self.posterior), self.density, (DRAW, *self.axes))


def _is_selector(variable: Variable) -> bool:
    return variable.kind == "latent" and not variable.first and support_of(variable) in (BINARY, MEMBER)


def _without_private_effects(posterior: JointPosterior, variable: Variable, axes: tuple[Axis, ...]) -> JointPosterior:
    """The posterior with no factor for the latents of one observation, nor for the groups that have only one."""
    graph, dataset = posterior.graph, posterior.dataset
    latents = [v for v in graph.of_kind("latent") if not any(graph[name].first for name in graph.ancestry([v.name]))]
    own = {v.name for v in latents if axes and {*axes} <= {*v.batch_axes}}
    is_seen = posterior.covers(variable.name).any(tuple(range(len(axes), len(variable.batch_axes))))
    shared: dict[str, Array] = {}
    for ref in {n for n in walk(graph.inline(variable.log_density())) if isinstance(n, Ref) and n.role == "value"}:
        groups = graph[ref.name].batch_axes
        if graph[ref.name] in latents and ref.name not in own and len(groups) == 1:
            (at, *_), plate = ref.at, groups[0].plate
            if at.axes and at.axes <= {*axes} and not posterior.sources(at.names):
                codes = np.broadcast_to(evaluate(at, axes, dataset), is_seen.shape).astype(np.intp)[is_seen]
                shared[plate] = shared.get(plate, False) | (np.bincount(codes, minlength=dataset.size(plate)) > 1)
    factors = []
    for fitted in (fitted.only({*fitted.names} - own) for fitted in posterior.factors):
        plates = {plate for name in fitted.names for plate in plates_of(graph[name])}
        masks = {p: mask & fitted.covered.get(p, True) for p, mask in shared.items() if p in plates and not mask.all()}
        factors.append(replace(fitted, covered={**fitted.covered, **masks}))
    return replace(posterior, factors=tuple(factors))
