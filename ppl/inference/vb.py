"""Mean-field variational Bayes: coordinate ascent on the ELBO, with a posterior for every latent variable."""

from ppl.conjugacy.method import MEAN_FIELD
from ppl.inference.backend import Backend
from ppl.inference.driver import Driver, Watch
from ppl.inference.options import Options
from ppl.inference.problem import Problem, Solution
from ppl.inference.refine.refinement import fitted_by_refinement, is_refinable, refined
from ppl.inference.run import ascend
from ppl.numerics.kernels.lazy import expecting

REFINING_CALLS = 2000


def solve(problem: Problem, options: Options, watch: Watch, backend: Backend) -> Solution:
    """Fit the blocks, and then refine their product where that is wanted and affordable."""
    if problem.analysis.choices.governing:
        return fitted_by_refinement(problem, options)
    # Refinement will run the blocks' loops at thousands of points, so they may as well be compiled from the start.
    with expecting(REFINING_CALLS if not problem.analysis.is_exact and is_refinable(problem) else 0):
        return refined(ascend(problem, options, watch, backend), options)


VB = Driver(MEAN_FIELD, solve)
