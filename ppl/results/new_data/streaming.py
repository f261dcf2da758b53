"""Sequential Bayes: a new fit in which sites stand for the rows seen so far."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.conjugacy.choices import Choices
from ppl.conjugacy.joint import weights_of
from ppl.data.given import plates_of
from ppl.distributions import Distribution, Parameter
from ppl.distributions.constraints import REAL
from ppl.errors import ConvergenceWarning, DataError, ModelError
from ppl.factors.base import Array, summed_to
from ppl.graph.model import Variable
from ppl.inference.ascent import FRESH_STEPS, Ascent
from ppl.inference.options import Options
from ppl.inference.problem import Compiler, Problem, Solution
from ppl.inference.run import climb, running
from ppl.ir.nodes import ZERO, Axis, Expr, add, mul, total
from ppl.results.algebra.shares import share
from ppl.results.beliefs.belief import Belief, Part, parts_of
from ppl.results.beliefs.draws import padded
from ppl.results.beliefs.scene import Scene
from ppl.results.new_data.holding import fixed_in, known_means, observed_in
from ppl.results.new_data.marginalising import marginalised
from ppl.results.new_data.sites import Site, anchor, heard, require_site, term_of


class Potential(Distribution):
    """A term of the log joint that belongs to no value. Its one argument is the term."""

    support = REAL
    term = Parameter(REAL)

    def log_density(self, x: Expr) -> Expr:
        return self.term

    def moments(self) -> tuple[Expr, Expr]:
        return ZERO, ZERO

    @staticmethod
    def draw(rng: np.random.Generator, *parameters: Any) -> Array:
        return np.zeros(())


def update(earlier: Solution, belief: Belief) -> tuple[Solution, Belief]:
    """`belief` is carried to the new rows. Params keep their values, since a point has no statistics to sum."""
    if not observed_in(belief):
        raise DataError("The new data has no observed value to learn from.")
    if earlier.bound is None:
        raise ModelError("An update needs a fit that has a bound. Fit with method='vb', and without `collapse=`.")
    parts = [part for part in belief.parts if {*part.names} - {*fixed_in(part.solvable)}]
    if belief.parts and not parts:
        raise ModelError("An update holds each Param at its value, and the model has nothing else to learn. Fit again.")
    with running(earlier.problem):
        q = {**earlier.factors, **{part.solvable.name: part.factor for part in parts_of(earlier)}}
        sites, constant = _sites(replace(earlier, factors=q), belief, parts)
    problem = _posed(earlier.problem, belief, parts, sites)
    with running(problem):
        *_, last = climb(_ascent(problem, belief), Options())
    if not last.converged:
        warnings.warn(
            f"The update has not converged after {len(last.history)} sweeps.", ConvergenceWarning, stacklevel=3
        )
    solution = replace(last, history=tuple(bound + constant for bound in last.history))
    return solution, replace(belief, parts=parts_of(solution))


def _sites(earlier: Solution, belief: Belief, parts: list[Part]) -> tuple[dict[str, list[Site]], float]:
    """Those of each block, and the constant with which they give the earlier bound at the earlier factors."""
    problem, q = earlier.problem, earlier.factors
    kept = frozenset(name for part in belief.parts for name in part.names)
    retired = frozenset(problem.analysis.joint.factors) - kept
    sites, constant = {}, earlier.history[-1] - float(share(earlier, kept))
    scene = Scene(Belief(problem.graph, problem.data.dataset))
    for part in parts:
        block, joint = part.solvable, problem.analysis.joint
        require_site(block, part.names)
        own = heard(problem, q, block, retired)
        weights = scene.value(mul(*weights_of(block.copies, problem.graph, joint.weighted | joint.idle)), block.copies)
        if part.names != block.variables or fixed_in(block):
            own, entropy = marginalised(problem, part, own, heard(problem, q, block, kept))
            constant -= float((weights * entropy).sum()) * (part.names != block.variables)
        for site in (site for site in own if site.statistic[0] != "deviation"):
            mean = site.coefficient * part.factor.expect(*site.statistic)
            constant -= float((weights * summed_to(mean, len(block.copies))).sum())
        sites[block.name] = own
    return sites, constant


def _posed(earlier: Problem, belief: Belief, parts: list[Part], sites: Mapping[str, list[Site]]) -> Problem:
    graph, dataset = belief.graph, belief.dataset
    known: dict[str, tuple[tuple[Axis, ...], Array]] = {}
    potentials, seen, terms = {}, {}, defaultdict[str, list[Expr]](list)
    for part in (part for part in parts if sites[part.solvable.name]):
        block, name = part.solvable, f"earlier rows for {part.solvable.name}"
        known |= {anchor(n): (graph[n].axes, part.marginal(n).mean()) for n in part.names if n in block.anchored}
        for number, site in enumerate(sites[block.name]):
            known[f"{name} {number}"] = site.axes, site.coefficient
            term, axes = term_of(block, site, f"{name} {number}")
            terms[name].append(total(term, [axis for axis in axes if axis not in block.copies]))
        plates = tuple(outer for plate in block.plates for outer in graph.lineage(plate))
        potentials[name] = Variable(name, "observed", plates, block.copies, Potential({"term": add(*terms[name])}))
        if part.covered.keys() & {*plates}:
            seen[name] = np.broadcast_to(part.mask(block.plates), block.shape(belief))
    shapes = {name: tuple(belief.size(axis.plate) for axis in axes) for name, (axes, _) in known.items()}
    values = {
        name: np.ascontiguousarray(padded(array, shapes[name])).reshape(shapes[name])
        for name, (_, array) in known.items()
    }
    values |= {name: np.zeros([belief.size(plate) for plate in plates_of(v)]) for name, v in potentials.items()}
    arrays = {name: Variable(name, "data", (), axes, anonymous=True) for name, (axes, _) in known.items()}
    key = ("update", *(term for each in terms.values() for term in each))
    if key not in belief.memory:
        belief.memory[key] = Compiler(replace(graph, variables={**graph.variables, **arrays, **potentials}))
    whole = replace(dataset, values={**dataset.values, **values}, seen={**dataset.seen, **seen})
    return Problem(belief.memory[key], whole, _choices(earlier, belief))


def _choices(earlier: Problem, belief: Belief) -> Choices:
    """The fit's blocks, but with Params apart from the rest, so that they can be held."""
    points = {name for block in earlier.analysis.blocks for name in fixed_in(block)}
    staying = {name for part in belief.parts for name in part.names}
    kept = (
        block
        for block in earlier.analysis.blocks
        if points.isdisjoint(block.variables)
        and len({name in staying for name in block.variables}) == 1
        and all(belief.graph[name].kind == "latent" for name in block.variables)
        and not any(block.name == part.solvable.name and part.names != block.variables for part in belief.parts)
    )
    groups = filter(None, map(fixed_in, earlier.analysis.blocks))
    # EM tells estimates from hidden variables by the observed plates, to which the sites add, so they go by name.
    unknowns = earlier.analysis.joint.unknowns
    estimates = tuple(
        v.name for v in belief.graph.of_kind("latent") if v.name in unknowns and unknowns[v.name].is_point
    )
    return replace(earlier.analysis.choices, blocks=tuple(groups), kept=tuple(kept), point=estimates)


def _ascent(problem: Problem, belief: Belief) -> Ascent:
    """From the earlier factors, under which what is wholly new is solved first."""
    values, q = known_means(problem, belief), {}
    for block in problem.analysis.blocks:
        blank = block.prepare(problem.data)
        same = (
            part.factor
            for part in belief.parts
            if part.block == block and part.names == block.variables and not part.covered
        )
        q[block.name] = next(same, None) or blank.at(values)
    staying = {name for part in belief.parts for name in part.names}
    points = frozenset(block.name for block in problem.analysis.blocks if fixed_in(block))
    old = frozenset(block.name for block in problem.analysis.blocks if staying >= {*block.variables})
    if not problem.analysis.is_exact and len(old) < len(q):
        problem.data.local_steps = FRESH_STEPS
        q = dict(problem.sweep(q, old)[0])
    transient = problem.compiler.plan(problem.analysis, points).transient
    return Ascent(problem, {**q, **{name: q[name].having() for name in transient}}, points)
