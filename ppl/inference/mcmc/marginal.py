"""Sampling a state-space model with its Gaussian chain integrated out.

Given a path, the scales of its noise are all but known, so drawing the two in turn creeps. Here the few other numbers g
take Metropolis-Hastings steps on p(g | data), whose density the Kalman filter gives exactly, and then the path is drawn
given each g that is kept. The proposals do not depend on the state (Tierney, 1994), so those of all chains and of many
steps are solved at once along the batch axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl.inference.coordinates import Coordinates
from ppl.inference.mcmc.chain import Chain, Stretch
from ppl.inference.problem import Problem
from ppl.inference.refine.density import Density
from ppl.inference.refine.few_numbers import points_by_value
from ppl.inference.refine.importance import WeightedPoints
from ppl.inference.refine.laplace import Gaussian
from ppl.inference.refine.merging import merged
from ppl.inference.refine.swept import Swept
from ppl.numerics.arrays import Array

MOST_NUMBERS = 12
STEPS_A_DRAW, DRAWS_AT_ONCE = 4, 100
# The points to which the proposal is fitted take at most this many solves.
MOST_SOLVES = 8000
# The proposal has this many narrow components, of this width. A chain would stick wherever they are too thin, as in the
# long tail of a scale's log, so wide components in the middle cover the rest.
NARROW, BANDWIDTH, DEGREES_OF_FREEDOM = 200, 0.5, 4
WIDE = np.repeat([1.2, 3.0], 40)


@dataclass(frozen=True)
class Proposal:
    """An even mixture of Student-t distributions, which follows skew and ridges. It is held in whitened coordinates."""

    whole: Gaussian
    centres: Array
    widths: Array

    @staticmethod
    def fitted(found: WeightedPoints, rng: np.random.Generator) -> Proposal:
        mean, size = found.weights @ found.points, found.points.shape[1]
        axes = np.linalg.cholesky((found.weights * (found.points - mean).T) @ (found.points - mean))
        narrow = np.linalg.solve(axes, (rng.choice(found.points, NARROW, p=found.weights) - mean).T).T
        centres = np.vstack([math.sqrt(1 - BANDWIDTH**2) * narrow, np.zeros((len(WIDE), size))])
        return Proposal(Gaussian(mean, axes), centres, np.append(np.full(NARROW, BANDWIDTH), WIDE))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        picks, df = rng.integers(len(self.widths), size=count), DEGREES_OF_FREEDOM
        lengths = self.widths[picks] * np.sqrt(df / rng.chisquare(df, count))
        return self.whole.at(self.centres[picks] + lengths[:, None] * rng.normal(size=self.centres[picks].shape))

    def logs(self, points: Array) -> Array:
        """Return the log densities, up to a constant."""
        z, df = np.linalg.solve(self.whole.axes, (points - self.whole.centre).T).T, DEGREES_OF_FREEDOM
        squares = ((z[:, None] - self.centres) ** 2).sum(-1) / self.widths**2
        each = -z.shape[1] * np.log(self.widths) - (df + z.shape[1]) / 2 * np.log1p(squares / df)
        return np.asarray(special.logsumexp(each, 1))


class MarginalSampler:
    """All the chains of a fit, each at a point of the unconstrained coordinates of g."""

    def __init__(self, density: Density, proposal: Proposal, points: Array, rng: np.random.Generator) -> None:
        self._density, self._proposal, self._points, self._rng = density, proposal, points, rng
        self._logs = density.logs(points)

    @staticmethod
    def of(chains: Sequence[Chain], paths: frozenset[str]) -> MarginalSampler | None:
        """Go on from some chains, if these variables can be integrated out and p(g | data) has a clear peak."""
        problem, states = chains[0].problem, [chain.values() for chain in chains]
        unknowns, rng = problem.analysis.joint.unknowns, np.random.default_rng([*chains[0].streams.seed, 5])
        coordinates = Coordinates([u for name, u in unknowns.items() if name not in paths], problem.data)
        given, rest = ({name: states[0][name] for name in names} for names in (coordinates.names, paths))
        if not (solver := Swept.of(problem.compiler, merged(problem.compiler, problem.dataset, unknowns), given, rest)):
            return None
        density = Density(solver, coordinates, MOST_SOLVES * solver.work)
        points = np.array([coordinates.vectors(state) for state in states])
        guess = Gaussian(np.median(points, 0), 0.1 * np.eye(coordinates.size))
        found = points_by_value(density, guess, int(rng.integers(2**31)))
        density.forget()
        return MarginalSampler(density, Proposal.fitted(found, rng), points, rng) if found else None

    def _advance(self, count: int) -> tuple[Array, Array]:
        """Return so many more points of each chain, and their log densities, as draws x chains."""
        chains, steps = len(self._points), count * STEPS_A_DRAW
        proposed = self._proposal.draw(steps * chains, self._rng)
        points, logs = np.vstack([self._points, proposed]), np.concatenate([self._logs, self._density.logs(proposed)])
        weights = logs - self._proposal.logs(points)
        at, visited = np.arange(chains), []
        for step, slack in enumerate(self._rng.standard_exponential((steps, chains)), 1):
            tried = step * chains + np.arange(chains)
            visited.append(at := np.where(weights[tried] + slack > weights[at], tried, at))
        self._points, self._logs, kept = points[at], logs[at], np.array(visited[STEPS_A_DRAW - 1 :: STEPS_A_DRAW])
        return points[kept], logs[kept]

    def warm_up(self) -> None:
        self._advance(DRAWS_AT_ONCE // 4)

    def draws(self, count: int, most: float) -> Iterator[Stretch]:
        """Yield so many draws of each chain, at `most` so many at a time."""
        solver, chains = self._density.solver, len(self._points)
        size = max(1, min(DRAWS_AT_ONCE, solver.chunk // chains))
        for done in range(0, count, size):
            points, logs = self._advance(min(size, count - done))
            values = self._density.coordinates.values(points.reshape(logs.size, -1))[0]
            values |= solver.solve(values, logs.size).draw(np.arange(logs.size), self._rng)
            runs = [{name: draws[chain::chains] for name, draws in values.items()} for chain in range(chains)]
            for start in range(0, len(logs), step := int(min(most, size))):
                part = slice(start, start + step)
                yield Stretch([{name: draws[part] for name, draws in run.items()} for run in runs], logs[part])


def paths_to_integrate(problem: Problem) -> frozenset[str]:
    """Name the Gaussian chains, if few other numbers are left. No one set of coordinates removes all their funnels."""
    analysis = problem.analysis
    blocks = [block for block in analysis.blocks if block.is_conjugate and block.anchored]
    chains = (block for block in blocks if any(problem.graph[name].first for name in block.variables))
    paths = frozenset(name for block in chains for name in block.variables)
    others = [unknown for name, unknown in analysis.joint.unknowns.items() if name not in paths]
    numbers = sum(math.prod(problem.data.size(axis.plate) for axis in unknown.axes) for unknown in others)
    is_plain = analysis.choices.likelihood_power == 1 and not any(
        unknown.support.discrete for unknown in analysis.joint.unknowns.values()
    )
    return paths if is_plain and 0 < numbers <= MOST_NUMBERS else frozenset()
