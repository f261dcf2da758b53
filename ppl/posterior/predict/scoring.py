"""The log predictive density of each new member, by the best route that the model allows.

1. `members`: a closed form, with adaptive quadrature over the few numbers that have none.
2. `evidence`: if the fit is exact, the ratio of the evidences with and without the member.
3. `monte_carlo`: an average over seeded draws, with more of them for a member that few draws explain.
4. `evidence`: a lower bound, where the member has latents that cannot be integrated out.

The route depends on the fit and on the member, and never on how many members are scored together.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ppl.errors import DataError, listed
from ppl.inference.problem import Solution
from ppl.ir.nodes import Axis, Ref, mul
from ppl.numerics.arrays import Array
from ppl.posterior.algebra.integrals import at_entries, value_of
from ppl.posterior.joint.draws import require_drawable
from ppl.posterior.joint.evaluator import Evaluator
from ppl.posterior.joint.posterior import JointPosterior
from ppl.posterior.predict.evidence import log_evidence_ratios, lower_bounds
from ppl.posterior.predict.members import Members
from ppl.posterior.predict.monte_carlo import FEW_DRAWS, MANY_DRAWS, MonteCarlo

TOLERATED_ERROR = 0.01
"""The standard error, in nats, above which a member is given more draws."""
FEWEST_EFFECTIVE = 30
"""An average that rests on fewer draws than this has missed where the integrand is."""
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
    members, new = Members(posterior, axes), [axis for axis in axes if not inherited[axis.plate]]
    if members.are_tied:
        whole = log_evidence_ratios(solution, posterior, None, np.arange(1)) if _has_ratios(solution, members) else None
        return lower_bounds(solution.problem, posterior, axes) if whole is None else np.asarray(whole[0])
    if (found := _densities(solution, members, new[0].plate if new else None)) is None:
        return lower_bounds(solution.problem, posterior, axes)
    counts = mul(*(Ref(axis.plate, (axis,), "weight") for axis in new))
    return np.asarray(found.reshape(evaluator.shape(axes)) * evaluator.value(counts, axes))


def _has_ratios(solution: Solution, members: Members) -> bool:
    """Whether the fit is exact and leaves something uncertain. If it leaves nothing, `infer` gives the evidence."""
    sources = members.posterior.sources(frozenset(members.posterior.graph.variables))
    return solution.is_exact and any(isinstance(source, int) for source in sources)


def _densities(solution: Solution, members: Members, plate: str | None) -> Array | None:
    """Each member's log density, or `None` if there is only a bound. `plate` is that of the members, if it is new."""
    posterior, evaluator = members.posterior, Evaluator(members.posterior)
    if closed := members.closed_form():
        return value_of(evaluator, closed, members.axes)
    everyone, average = np.arange(math.prod(evaluator.shape(members.axes))), MonteCarlo.of(members)
    is_exact = plate is not None and _has_ratios(solution, members)
    if is_exact and not (average and solution.problem.observations > MOST_FOR_RATIOS):
        ratios = log_evidence_ratios(solution, posterior, plate, everyone)
        if ratios is not None:
            return ratios
    if average is None:
        return None
    first = average.estimate(everyone, FEW_DRAWS)
    found, rough = first.log_density, np.flatnonzero(first.error > TOLERATED_ERROR)
    if len(rough) and is_exact and (ratios := log_evidence_ratios(solution, posterior, plate, rough)) is not None:
        found[rough] = ratios
    elif len(rough):
        second = average.estimate(rough, MANY_DRAWS)
        found[rough], missed = second.log_density, rough[second.effective < FEWEST_EFFECTIVE]
        if len(missed) and (others := _in_the_tail(solution, members, plate, missed)) is not None:
            found[missed] = np.maximum(found[missed], others)  # each errs low
    return found


def _in_the_tail(solution: Solution, members: Members, plate: str | None, missed: Array) -> Array | None:
    """The scores of members that lie beyond the draws, by the blocks' own factors, which have tails."""
    plain = members.posterior.untied()
    if closed := Members(plain, members.axes).closed_form():
        return at_entries(Evaluator(plain), closed, members.axes, missed)
    return log_evidence_ratios(solution, plain, plate, missed) if plate else None
