"""Solving for new members, with everything that the fit knows held fixed."""

from __future__ import annotations

from dataclasses import replace

from ppl.errors import ConvergenceWarning, DataError, warn
from ppl.inference.problem import Problem, Solution
from ppl.inference.run import check_elbo, running
from ppl.posterior.algebra.shares import share
from ppl.posterior.joint.posterior import JointPosterior, fitted_factors
from ppl.posterior.predict.fixed import fixed_factors
from ppl.posterior.predict.fixed_sweep import elbo_given
from ppl.posterior.predict.local_ascent import solve_local
from ppl.posterior.predict.local_problem import local_problem
from ppl.posterior.predict.per_draw import at_each_draw, pooled


def infer(fitted: Problem, posterior: JointPosterior) -> tuple[Solution, JointPosterior]:
    """The solution for new data, and the carried posterior with it. The ELBO is that of the new data alone."""
    if not (posterior.observed or posterior.dataset.blank):
        raise DataError("The new data has no observed value to learn from. To go by the priors, use fit.predict.")
    if (plain := posterior.untied()).is_sampled:
        return pooled(posterior, (infer(*each) for each in at_each_draw(fitted, posterior)))
    problem = local_problem(fitted, plain)
    held = fixed_factors(problem, plain)
    whole = {name: hold for name, hold in held.items() if hold.is_whole}
    with running(problem):
        q, converged = solve_local(problem, held)
        elbo = elbo_given(problem, whole, q)
    check_elbo(elbo)
    if not converged:
        warn("Some new members had not settled when inference stopped.", ConvergenceWarning)
    solution = Solution(problem, q, (elbo,), converged)
    for hold in (hold for hold in held.values() if hold.factors and not hold.is_whole):
        elbo -= float((share(solution, hold.block.variables, hold.block.plates) * hold.mask).sum())
    solution = replace(solution, history=(elbo,))
    parts = (part for part in fitted_factors(solution) if part.solvable.name not in whole)
    return solution, replace(posterior, factors=(*posterior.factors, *parts), sites=None)
