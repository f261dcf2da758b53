"""The log predictive density of each new member, by the best route that the model allows.

1. `members`: a closed form, with adaptive quadrature over the few numbers that have none.
2. `evidence`: if the fit is exact, the ratio of the evidences with and without the member.
3. `monte_carlo`: an average over seeded draws, with more of them for a member that few draws explain.
4. `evidence`: a lower bound, where the member has latents that cannot be integrated out.

The route depends on the fit and on the member, and never on how many members are scored together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from ppl.data.given import plates_of, support_of
from ppl.distributions.constraints import BINARY, MEMBER
from ppl.errors import DataError, listed
from ppl.graph.model import Variable
from ppl.inference.problem import Solution
from ppl.ir.nodes import Axis, Expr, Ref, mul
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.integrals import at_entries, value_of
from ppl.posterior.joint.draws import require_drawable
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.predict.evidence import log_evidence_ratios, lower_bounds
from ppl.posterior.predict.members import NewMembers
from ppl.posterior.predict.monte_carlo import FEW_DRAWS, MANY_DRAWS, MOST_DRAWS, MonteCarlo

TOLERATED_ERROR = 0.01
"""The standard error, in nats, above which a member is given more draws."""
FEWEST_EFFECTIVE = 30
"""An average that rests on fewer draws than this has missed where the integrand is."""
ENOUGH_EFFECTIVE = 400
"""A member is given the most draws if it rests on fewer than this."""
MOST_OWN_LATENTS = 40
MOST_FOR_RATIOS = 2000
"""An exact fit of more observations than this is so sure that draws, which are far quicker, score most members well."""


def member_axes(posterior: JointPosterior, inherited: Mapping[str, int]) -> tuple[Axis, ...]:
    """The outermost new plate of the observed variables. With none, each of their values is scored."""
    found = {}
    for name in posterior.observed or posterior.dataset.blank:
        variable = posterior.graph[name]
        found[name] = tuple(Axis(plate) for plate in variable.plates if not inherited[plate])[:1] or variable.batch_axes
    if not found:
        raise DataError("The new data has no observed value to score.")
    if len(set(found.values())) > 1:
        raise DataError(
            f"{listed(found)} lie on different plates, so they have no members in common. Score each alone."
        )
    return next(iter(found.values()))


def score(solution: Solution, posterior: JointPosterior, inherited: Mapping[str, int]) -> Array:
    """The log predictive density of each member of the data that a fit's posterior was carried to."""
    axes, evaluator = member_axes(posterior, inherited), Evaluator(posterior)
    if not posterior.observed:
        return np.zeros(evaluator.shape(axes))
    for variable in map(posterior.graph.__getitem__, posterior.graph.ancestry(posterior.observed)):
        if posterior.origins(variable.name)[-1] == "prior" and variable.kind == "latent" and not variable.first:
            require_drawable(variable)
    members, new = NewMembers(posterior, axes), [axis for axis in axes if not inherited[axis.plate]]
    if is_whole := members.are_tied:
        members, new, axes = NewMembers(posterior, ()), [], ()
    plate = new[0].plate if new else None
    if (found := _densities(solution, members, plate, is_whole)) is None:
        return lower_bounds(solution.problem, posterior, axes, plate)
    counts = mul(*(Ref(axis.plate, (axis,), "weight") for axis in new))
    return np.asarray(found.reshape(evaluator.shape(axes)) * evaluator.value(counts, axes))


def _has_ratios(solution: Solution, members: NewMembers) -> bool:
    """Whether the fit is exact and leaves something uncertain. If it leaves nothing, `infer` gives the evidence."""
    sources = members.posterior.sources(frozenset(members.posterior.graph.variables))
    return solution.is_exact and any(isinstance(source, int) for source in sources)


def _has_few_latents(solution: Solution, members: NewMembers, is_small: bool) -> bool:
    """Whether the fit's own members had so few latents each that draws could find them, and draws are worth taking.

    They are after an accurate fit. After a small one, whose doubts make a bound loose, they are if each latent is a
    single value for a member or for a row of it, as a random effect is. An exact fit that leaves nothing uncertain
    needs none, since its bound is the evidence.
    """
    graph, plates = members.posterior.graph, {axis.plate for axis in members.axes}
    are_single = all(plates & {*graph.lineage(axis.plate)} for variable in members.own for axis in variable.axes)
    is_loose = is_small and are_single and not solution.is_exact
    if not (members.posterior.is_sampled or _has_ratios(solution, members) or is_loose):
        return False
    entries = sum(_entries(solution, variable) for variable in members.own)
    return entries <= MOST_OWN_LATENTS * math.prod(solution.problem.frame.size(axis.plate) for axis in members.axes)


def _entries(solution: Solution, variable: Variable) -> int:
    """How many entries a variable had in the fit."""
    return math.prod(map(solution.problem.frame.size, plates_of(variable)))


def _closed_form(members: NewMembers) -> Expr | None:
    """Under draws, only the probability of a category has one. A normal law would only match their moments."""
    posterior = members.posterior
    if not posterior.is_sampled:
        return members.closed_form()
    is_categorical = all(support_of(posterior.graph[name]) in (BINARY, MEMBER) for name in posterior.observed)
    return members.closed_form(most_integrals=0) if is_categorical else None


def _densities(solution: Solution, members: NewMembers, plate: str | None, is_whole: bool) -> Array | None:
    """Each member's log density, or `None` if there is only a bound.

    `plate` is that of the members, if it is new. If `is_whole`, all the data is one member.
    """
    posterior, evaluator = members.posterior, Evaluator(members.posterior)
    if closed := _closed_form(members):
        return value_of(evaluator, closed, members.axes)

    def ratios(some: Array) -> Array | None:
        return log_evidence_ratios(solution, posterior, plate, some) if plate or is_whole else None

    everyone, is_exact = np.arange(math.prod(evaluator.shape(members.axes))), _has_ratios(solution, members)
    values = sum(_entries(solution, posterior.graph[name]) for name in posterior.observed)
    is_sure = values > MOST_FOR_RATIOS and not members.has_other_latents
    if is_exact and not is_sure and (found := ratios(everyone)) is not None:
        return found
    if (average := MonteCarlo.of(members, _has_few_latents(solution, members, values <= MOST_FOR_RATIOS))) is None:
        return ratios(everyone) if is_exact else None
    found, effective, _ = first = average.estimate(everyone, FEW_DRAWS)
    rough = np.flatnonzero(first.error > TOLERATED_ERROR)
    if len(rough) and is_exact and is_sure and (exact := ratios(rough)) is not None:
        found[rough] = exact
        return found
    if len(hopeful := rough[effective[rough] * MANY_DRAWS / FEW_DRAWS >= FEWEST_EFFECTIVE]):
        found[hopeful], effective[hopeful], _ = average.estimate(hopeful, MANY_DRAWS)
    has_more = average.drawn or not posterior.is_sampled
    if has_more and len(noisy := hopeful[effective[hopeful] < ENOUGH_EFFECTIVE]):
        found[noisy], effective[noisy], _ = average.estimate(noisy, MOST_DRAWS)
    if len(missed := rough[effective[rough] < FEWEST_EFFECTIVE]):
        others = _in_the_tail(solution, members, plate, missed, ratios)
        found[missed] = np.maximum(found[missed], -np.inf if others is None else others)  # each errs low
    return found


def _in_the_tail(
    solution: Solution, members: NewMembers, plate: str | None, missed: Array, ratios: Callable[[Array], Array | None]
) -> Array | None:
    """The scores of members that lie beyond the draws, by the blocks' own factors, which have tails, or by a bound."""
    plain = members.posterior.untied()
    if closed := _closed_form(NewMembers(plain, members.axes)):
        return at_entries(Evaluator(plain), closed, members.axes, missed)
    if (found := ratios(missed)) is not None or not members.has_other_latents:
        return found
    bounds = lower_bounds(solution.problem, members.posterior, members.axes, plate)
    return bounds.ravel()[missed] if bounds.ndim == len(members.axes) else None
