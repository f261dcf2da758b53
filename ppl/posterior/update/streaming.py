"""Sequential Bayes: a new fit in which sites stand for the rows seen so far."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.conjugacy.choices import Choices
from ppl.data.given import plates_of
from ppl.distributions import Distribution, Parameter
from ppl.distributions.constraints import REAL
from ppl.errors import ConvergenceWarning, DataError, ModelError, listed, warn
from ppl.graph.model import Variable
from ppl.inference.cavi import FRESH_STEPS, CoordinateAscent
from ppl.inference.damping import Damper
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Problem, Solution
from ppl.inference.run import climb, running
from ppl.ir.nodes import ZERO, Axis, Expr, Ref, add, total
from ppl.numerics.arrays import Array
from ppl.posterior.joint.posterior import JointPosterior, LikelihoodSites, fitted_factors, padded
from ppl.posterior.predict.fixed import known_means
from ppl.posterior.predict.local_problem import require_known_records
from ppl.posterior.update.likelihood_sites import learning, likelihood_sites


class Potential(Distribution):
    """A term of the log joint that belongs to no value. Its one argument is the term."""

    tag = "Potential"
    support = REAL
    term = Parameter(REAL)

    def log_density(self, x: Expr) -> Expr:
        return self.term

    def moments(self) -> tuple[Expr, Expr]:
        return ZERO, ZERO

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        return np.zeros(())


def update(earlier: Solution, posterior: JointPosterior) -> tuple[Solution, JointPosterior]:
    """`posterior` is carried to the new rows."""
    if not posterior.observed:
        raise DataError("The new data has no observed value to learn from.")
    if earlier.elbo is None:
        raise ModelError("An update needs a fit that has a bound. Fit with method='vb', and without `collapse=`.")
    if governing := earlier.problem.analysis.choices.governing:
        raise ModelError(
            f"An update needs conjugate sums of the earlier rows, and {listed(governing)} have none. Fit all the rows "
            "together; `init=fit` starts from this fit."
        )
    require_known_records(earlier.problem, posterior, earlier.problem.analysis.blocks)
    kept = frozenset(name for part in posterior.factors for name in part.names)
    summed = posterior.sites if posterior.sites and posterior.sites.kept == kept else likelihood_sites(earlier, kept)
    problem = _posed(earlier.problem, posterior, summed)
    with running(problem):
        *_, last = climb(_ascent(problem, posterior), Options())
    if not last.converged:
        warn(f"The update has not converged after {len(last.history)} sweeps.", ConvergenceWarning)
    solution = replace(last, history=tuple(bound + summed.constant for bound in last.history))
    return solution, replace(posterior, factors=fitted_factors(solution), sites=None)


def _posed(earlier: Problem, posterior: JointPosterior, summed: LikelihoodSites) -> Problem:
    graph, dataset = posterior.graph, posterior.dataset
    known: dict[str, tuple[tuple[Axis, ...], Array]] = {}
    potentials, seen, terms = {}, {}, defaultdict[str, list[Expr]](list)
    for part in (part for part in learning(posterior.factors) if summed.natural[part.solvable.name]):
        block, name = part.solvable, f"earlier rows for {part.solvable.name}"
        anchors = {n: f"earlier mean of {n}" for n in block.anchored}
        known |= {anchors[n]: (graph[n].axes, part.marginal(n).mean()) for n in part.names if n in block.anchored}
        for number, (statistic, site) in enumerate(summed.natural[block.name].items()):
            known[f"{name} {number}"] = block.axes(statistic), site
            term = block.site_term(statistic, Ref(f"{name} {number}", block.axes(statistic)), anchors)
            terms[name].append(total(term, sorted(term.axes - {*block.batch_axes})))
        plates = tuple(outer for plate in block.plates for outer in graph.lineage(plate))
        potentials[name] = Variable(name, "observed", plates, block.batch_axes, Potential({"term": add(*terms[name])}))
        if part.covered.keys() & {*plates}:
            seen[name] = np.broadcast_to(part.mask(block.plates), block.shape(posterior))
    shapes = {name: tuple(posterior.size(axis.plate) for axis in axes) for name, (axes, _) in known.items()}
    values = {
        name: np.ascontiguousarray(padded(array, shapes[name])).reshape(shapes[name])
        for name, (_, array) in known.items()
    }
    values |= {name: np.zeros([posterior.size(plate) for plate in plates_of(v)]) for name, v in potentials.items()}
    arrays = {name: Variable(name, "data", (), axes, anonymous=True) for name, (axes, _) in known.items()}
    key = ("update", *(term for each in terms.values() for term in each))
    if key not in posterior.memory:
        posterior.memory[key] = Compiler(replace(graph, variables={**graph.variables, **arrays, **potentials}))
    whole = replace(dataset, values={**dataset.values, **values}, seen={**dataset.seen, **seen})
    return Problem(posterior.memory[key], whole, _choices(earlier, posterior))


def _choices(earlier: Problem, posterior: JointPosterior) -> Choices:
    """The fit's blocks, but with Params apart from the rest, so that they can be held."""
    points = {name for block in earlier.analysis.blocks for name in block.fixed_points}
    staying = {name for part in posterior.factors for name in part.names}
    kept = (
        block
        for block in earlier.analysis.blocks
        if points.isdisjoint(block.variables)
        and len({name in staying for name in block.variables}) == 1
        and all(posterior.graph[name].kind == "latent" for name in block.variables)
        and not any(block.name == part.solvable.name and part.names != block.variables for part in posterior.factors)
    )
    groups = filter(None, (block.fixed_points for block in earlier.analysis.blocks))
    # EM tells estimates from hidden variables by the observed plates, to which the sites add, so they go by name.
    unknowns = earlier.analysis.joint.unknowns
    estimates = tuple(
        v.name for v in posterior.graph.of_kind("latent") if v.name in unknowns and unknowns[v.name].is_point
    )
    return replace(earlier.analysis.choices, blocks=tuple(groups), kept=tuple(kept), point=estimates)


def _ascent(problem: Problem, posterior: JointPosterior) -> CoordinateAscent:
    """An ascent from the earlier factors, under which what is wholly new is solved first."""
    values, q = known_means(problem, posterior), {}
    for block in problem.analysis.blocks:
        blank = block.prepare(problem.data)
        same = (
            part.factor
            for part in posterior.factors
            if part.block == block and part.names == block.variables and not part.covered
        )
        q[block.name] = next(same, None) or blank.at(values)
    staying = {name for part in posterior.factors for name in part.names}
    points = frozenset(block.name for block in problem.analysis.blocks if block.fixed_points)
    old = frozenset(block.name for block in problem.analysis.blocks if staying >= {*block.variables})
    if not problem.analysis.is_exact and len(old) < len(q):
        q = dict(Damper(problem, old).first_sweep(q, FRESH_STEPS)[0])
    transient = problem.compiler.plan(problem.analysis, points).transient
    return CoordinateAscent(problem, {**q, **{name: q[name].having() for name in transient}}, points)
