"""One chain of the No-U-Turn sampler, NUTS (Hoffman and Gelman, 2014). Its trajectories run in a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl.blocks.base.factor import Factor
from ppl.inference.hamiltonian.metric import Metric
from ppl.inference.hamiltonian.target import Records, Target, Watched
from ppl.ir.bindings import Bindings
from ppl.ir.evaluate import evaluate
from ppl.ir.functions import LOG_IMPOSSIBLE
from ppl.numerics.arrays import Array
from ppl.numerics.programs import Machine, Vector

MOST_TRIES = 2000
SEARCH_GAINS = np.geomspace(3.0, 0.5, 12)


@dataclass(frozen=True)
class PathPlan:
    """The number and the length of the paths, or trajectories, between one recorded draw and the next."""

    paths: int = 1
    depth: int = 10
    """A path doubles at most this many times."""
    acceptance: float = 0.8
    """The mean acceptance probability that the step is tuned for."""


class NoUTurnChain:
    """One chain's position, with the step size and the metric of the No-U-Turn sampler that moves it."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self._machine, self._inverse = Machine(target.program), Machine(target.inverse)
        self.position, self.metric, self.step = np.zeros(target.size), Metric.diagonal(np.ones(target.size)), 0.5
        self.paths = self.leapfrogs = self.divergences = 0
        self._apply(target.first_settings)

    def place(self, values: Mapping[str, Array], q: Mapping[str, Factor]) -> None:
        """Take up the values of all the unknowns, and the factors that hold them."""
        target, state = self.target, Bindings(self.target.data, values=values, factors=q)
        for machine, given in ((self._machine, target.given), (self._inverse, target.given_to_inverse)):
            for node, (expr, axes) in given.items():
                machine[node][:] = evaluate(expr, axes, state).ravel()
        self._locate(values)

    def _locate(self, values: Mapping[str, Array]) -> None:
        from ppl.numerics.kernels.tape import run

        for name, node in self.target.inputs.items():
            self._inverse[node][:] = self.target.coordinates[name].of(values[name])
        run(self._inverse.whole)
        self.position = np.concatenate([self._inverse[node] for node in self.target.scores])
        run(self._machine.whole)

    def _apply(self, settings: Mapping[Vector, Array | float]) -> None:
        for node, value in settings.items():
            self._machine[node][:] = self._inverse[node][:] = value

    def restandardise(self, settings: Mapping[Vector, Array | float]) -> None:
        """Change the sites, and with them the position, so that the values stay as they are."""
        values = {name: draws[0] for name, draws in self.target.values(self.here()).items()}
        self._apply(settings)
        self._locate(values)

    def find_start(self) -> bool:
        """Search at random, on every scale, for a position where the density is not 0. Return whether there is one.

        Each observation that a position rules out lowers its log density alike, which guides the search.
        """
        best = np.nan_to_num(self.here()[Watched.LOG_DENSITY].item(), nan=-np.inf, neginf=-np.inf)
        for _ in range(MOST_TRIES):
            if best > LOG_IMPOSSIBLE:
                return True
            before, size = self.position, len(self.position)
            reach = np.where(self.target.is_log, 30.0, 1e9) ** self.rng.uniform(-0.3, 1)
            self.position = before + reach * self.rng.standard_normal(size) * (
                self.rng.random(size) < self.rng.random()
            )
            tried = self.here()[Watched.LOG_DENSITY].item()
            best, self.position = (tried, self.position) if best < tried < -LOG_IMPOSSIBLE else (best, before)
        return False

    def find_step(self) -> None:
        """Take single leapfrog steps, and quickly bring their length to the right order of magnitude."""
        self.move(len(SEARCH_GAINS), PathPlan(depth=1, acceptance=0.6), SEARCH_GAINS)

    def here(self) -> Records:
        """Return the record of the present position."""
        return self.move(1, PathPlan(paths=0), np.empty(0))

    def move(self, count: int, plan: PathPlan, gains: Array) -> Records:
        """Return so many more draws. `gains` says how fast the step adapts after each path."""
        from ppl.numerics.kernels.nuts import advance

        target, table = self.target, np.empty((count, len(self.target.watched)))
        tape, limits = (
            (self._machine.arguments, target.density, target.gradient),
            (plan.paths, plan.depth, plan.acceptance),
        )
        with np.errstate(all="ignore"):
            self.step, leapfrogs, divergences = advance(
                tape, tuple(self.metric), self.position, self.step, limits, self.rng, gains, target.watched, table
            )
        self.paths += count * plan.paths
        self.leapfrogs += leapfrogs
        self.divergences += divergences
        return Records(target.columns, table)

    def advance(self, count: int, plan: PathPlan, gains: Array) -> Records:
        """Return so many more draws of the whole chain, which a subclass may sweep between its moves."""
        return self.move(count, plan, gains)
